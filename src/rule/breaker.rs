use std::fmt;
use std::time::Duration;

use super::scope::{Scope, common_settings, key_settings};
use super::validate::{SHORTEST, ratio, require, time};
use super::{Fault, Time, Window};

/// A circuit breaker: it stops calls to a resource that is failing or slow, and later lets
/// probes find out whether it has recovered.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Breaker, Key, Rules};
///
/// let rules = Rules::builder()
///     .rule("/pay", Breaker::error_ratio(0.5).min_requests(20))
///     .rule("/api/*", Breaker::slow_ratio(0.8, Duration::from_secs(2)).by(Key::Resource))
///     .build()?;
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Breaker {
    pub(super) scope: Scope,
    pub(super) spec: BreakerSpec,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BreakerSpec {
    pub(crate) trigger: Trigger,
    pub(crate) min_requests: u32,
    pub(crate) over: Duration,
    pub(crate) window: Window,
    pub(crate) open_for: Duration,
    pub(crate) max_open_for: Option<Duration>,
    pub(crate) probes: u32,
    pub(crate) probe_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trigger {
    ErrorRatio(f64),
    ErrorCount(u32),
    ErrorStreak(u32),
    SlowRatio { ratio: f64, slower_than: Duration },
}

impl Breaker {
    fn on(trigger: Trigger) -> Self {
        Self { scope: Scope::default(), spec: BreakerSpec::new(trigger) }
    }

    /// Opens when more than `ratio` of the calls are exceptions, or all of them are.
    pub fn error_ratio(ratio: f64) -> Self {
        Self::on(Trigger::ErrorRatio(ratio))
    }

    /// Opens when `count` calls are exceptions.
    pub fn error_count(count: u32) -> Self {
        Self::on(Trigger::ErrorCount(count))
    }

    /// Opens when `calls` calls in a row are exceptions. This suits a service that has too few calls
    /// for a ratio. The calls must fall within [`over`](Self::over), which here is a day by default.
    pub fn error_streak(calls: u32) -> Self {
        Self::on(Trigger::ErrorStreak(calls))
    }

    /// Opens when more than `ratio` of the calls, or all of them, take longer than `slower_than`.
    ///
    /// A call counts as slow once it has run for that long, even if it hangs or is then cancelled.
    pub fn slow_ratio(ratio: f64, slower_than: Duration) -> Self {
        Self::on(Trigger::SlowRatio { ratio, slower_than })
    }

    /// Keeps the breaker closed until its window holds this many calls. The default is 10 for a
    /// ratio and 1 for a count.
    pub fn min_requests(mut self, requests: u32) -> Self {
        self.spec.min_requests = requests;
        self
    }

    /// Sets the period over which calls are counted. The default is 10 seconds.
    pub fn over(mut self, period: Duration) -> Self {
        self.spec.over = period;
        self
    }

    /// Chooses how old calls are forgotten.
    pub fn window(mut self, window: Window) -> Self {
        self.spec.window = window;
        self
    }

    /// Sets how long the breaker stays open before it lets a probe through. The default is 10
    /// seconds.
    pub fn open_for(mut self, time: Duration) -> Self {
        self.spec.open_for = time;
        self
    }

    /// Doubles the open time after each probe that fails, up to `cap`. It starts from
    /// [`open_for`](Self::open_for) again once the breaker has closed.
    pub fn max_open_for(mut self, cap: Duration) -> Self {
        self.spec.max_open_for = Some(cap);
        self
    }

    /// Sets how many probes are let through, all of which must go well to close the breaker. The
    /// default is 1.
    pub fn probes(mut self, probes: u32) -> Self {
        self.spec.probes = probes;
        self
    }

    /// Sets how long a probe may hang before another takes its place. The default is 10 seconds.
    pub fn probe_timeout(mut self, time: Duration) -> Self {
        self.spec.probe_timeout = time;
        self
    }
}

common_settings!(Breaker);
key_settings!(Breaker);

impl BreakerSpec {
    pub(crate) fn new(trigger: Trigger) -> Self {
        Self {
            trigger,
            min_requests: if matches!(trigger, Trigger::ErrorCount(_) | Trigger::ErrorStreak(_)) {
                1
            } else {
                10
            },
            over: Duration::from_secs(if matches!(trigger, Trigger::ErrorStreak(_)) {
                86_400
            } else {
                10
            }),
            window: Window::Sliding,
            open_for: Duration::from_secs(10),
            max_open_for: None,
            probes: 1,
            probe_timeout: Duration::from_secs(10),
        }
    }

    pub(super) fn validate(&self) -> Result<(), Fault> {
        let Self {
            trigger,
            min_requests,
            over,
            window,
            open_for,
            max_open_for,
            probes,
            probe_timeout,
        } = *self;
        match trigger {
            Trigger::ErrorRatio(threshold) => ratio("breaker.error_ratio", threshold)?,
            Trigger::ErrorCount(count) => {
                require(count >= 1, "breaker.error_count", "must be at least 1")?;
            }
            Trigger::ErrorStreak(calls) => {
                require(calls >= 1, "breaker.error_streak", "must be at least 1")?;
                require(min_requests == 1, "breaker.min_requests", "has no meaning for a streak")?;
            }
            Trigger::SlowRatio { ratio: threshold, slower_than } => {
                ratio("breaker.slow_ratio", threshold)?;
                time("breaker.slower_than", slower_than, Duration::ZERO)?;
            }
        }
        require(min_requests >= 1, "breaker.min_requests", "must be at least 1")?;
        require((1..=1000).contains(&probes), "breaker.probes", "must be from 1 to 1000")?;
        time("breaker.over", over, SHORTEST)?;
        time("breaker.open_for", open_for, SHORTEST)?;
        time("breaker.max_open_for", max_open_for.unwrap_or(open_for), open_for)?;
        time("breaker.probe_timeout", probe_timeout, SHORTEST)?;
        require(
            window != Window::Calendar,
            "breaker.window",
            "can be \"calendar\" only for a rate",
        )?;
        window.validate("breaker.window", over)
    }
}

impl fmt::Display for BreakerSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[rustfmt::skip]
        let Self {
            trigger, min_requests: _, over: _, window: _, open_for: _, probes: _, probe_timeout: _,
            max_open_for: _,
        } = self;
        match *trigger {
            Trigger::ErrorRatio(ratio) => write!(f, "breaker on an error ratio over {ratio}"),
            Trigger::ErrorCount(count) => write!(f, "breaker on an error count of {count}"),
            Trigger::ErrorStreak(calls) => write!(f, "breaker on {calls} errors in a row"),
            Trigger::SlowRatio { ratio, slower_than } => {
                write!(f, "breaker on over {ratio} of calls slower than {}", Time(slower_than))
            }
        }
    }
}
