use std::time::Duration;

use super::Scope;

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
    scope: Scope,
    spec: SystemSpec,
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

common_settings!(System => System);
