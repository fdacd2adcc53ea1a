use std::fmt;
use std::time::Duration;

use super::scope::{Scope, common_settings};
use super::sharing::sharing_settings;
use super::validate::{ratio, require, time};
use super::{Fault, Time};

/// Sentinel's system protection: while a signal is over its threshold, only as many requests are
/// in flight as the service has shown that it can carry.
///
/// The limit is found as for [`Adaptive`](crate::Adaptive). It is lifted once the signal is back
/// under the threshold and the demand fits again.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Rules, System};
///
/// let rules = Rules::builder().rule("*", System::mean_rt(Duration::from_millis(200))).build()?;
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct System {
    pub(super) scope: Scope,
    pub(super) spec: SystemSpec,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SystemSpec {
    pub(crate) signal: Signal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {
    MeanRt(Duration),
    Load(f64),
    Cpu(f64),
}

impl System {
    fn on(signal: Signal) -> Self {
        Self { scope: Scope::default(), spec: SystemSpec { signal } }
    }

    /// Sheds load while the mean response time of the last second is over `threshold`.
    pub fn mean_rt(threshold: Duration) -> Self {
        Self::on(Signal::MeanRt(threshold))
    }

    /// Sheds load while the host's one-minute load average is over `threshold`.
    ///
    /// Where that can't be read, as off Linux, the rule is an error when the engine is set up.
    pub fn load(threshold: f64) -> Self {
        Self::on(Signal::Load(threshold))
    }

    /// Sheds load while the container uses more than `ratio` of the CPU time that it may use: its
    /// cgroup's quota, or else the available cores.
    ///
    /// Where that can't be read, as off Linux, the rule is an error when the engine is set up.
    pub fn cpu(ratio: f64) -> Self {
        Self::on(Signal::Cpu(ratio))
    }
}

common_settings!(System);
sharing_settings!(System);

impl SystemSpec {
    pub(super) fn validate(&self) -> Result<(), Fault> {
        let Self { signal } = *self;
        match signal {
            Signal::MeanRt(threshold) => time("system.mean_rt", threshold, Duration::ZERO),
            Signal::Cpu(threshold) => ratio("system.cpu", threshold),
            Signal::Load(load) => {
                require(load.is_finite() && load >= 0.0, "system.load", "must be 0 or more")
            }
        }
    }
}

impl fmt::Display for SystemSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { signal } = *self;
        match signal {
            Signal::MeanRt(time) => write!(f, "shed while mean RT is over {}", Time(time)),
            Signal::Load(load) => write!(f, "shed while load is over {load}"),
            Signal::Cpu(ratio) => write!(f, "shed while CPU use is over {ratio}"),
        }
    }
}
