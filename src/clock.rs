//! Where the engine gets its time.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

/// A point in time or a span of it, in nanoseconds.
pub(crate) type Nanos = u64;

pub(crate) const SECOND: Nanos = 1_000_000_000;

/// Saturates at 146 years, so that the sum of two times never overflows.
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().min(1 << 62) as Nanos
}

/// A date, as the time since 1970.
fn since_1970(date: SystemTime) -> Nanos {
    date.duration_since(SystemTime::UNIX_EPOCH).map_or(0, nanos)
}

/// The engine's source of monotonic time, and of the date.
///
/// The default is [`Clock::system`]. Tests use a [`ManualClock`] or [`Clock::tokio`].
#[derive(Clone, Debug)]
pub struct Clock {
    source: Source,
    /// Added with wrapping, so that the time can go on from where another process left it.
    offset: Nanos,
}

#[derive(Clone, Debug)]
enum Source {
    /// The counter's value at the origin, and its nanoseconds for each 2³² ticks.
    Counter {
        counter: &'static quanta::Clock,
        origin: u64,
        scale: u64,
    },
    System(Instant),
    /// With the date at the origin.
    Tokio(tokio::time::Instant, Nanos),
    Manual(ManualClock),
}

/// On some hosts the cores' time-stamp counters disagree by seconds. The CPU's flags don't tell,
/// but the kernel tests for it and then picks another clock source.
static TRUSTED_COUNTER: LazyLock<Option<quanta::Clock>> = LazyLock::new(|| {
    std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource")
        .is_ok_and(|source| source.trim() == "tsc")
        .then(quanta::Clock::new)
});

impl Clock {
    /// The system's monotonic clock.
    ///
    /// Where Linux itself keeps time by the CPU's time-stamp counter, this reads the counter
    /// directly. The first call in a process then takes up to 200 ms to calibrate it.
    pub fn system() -> Self {
        Self::of(match &*TRUSTED_COUNTER {
            Some(counter) => Source::Counter {
                counter,
                origin: counter.raw(),
                scale: counter.delta_as_nanos(0, 1 << 32),
            },
            None => Source::System(Instant::now()),
        })
    }

    /// Tokio's clock, which follows `tokio::time::pause` and `advance`.
    pub fn tokio() -> Self {
        Self::of(Source::Tokio(tokio::time::Instant::now(), since_1970(SystemTime::now())))
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        let time = match self.source {
            Source::Counter { counter, origin, scale } => {
                ((u128::from(counter.raw().saturating_sub(origin)) * u128::from(scale)) >> 32)
                    as Nanos
            }
            _ => self.read_other(),
        };
        time.wrapping_add(self.offset)
    }

    /// The same clock, set to show `now`.
    #[cfg(feature = "state")]
    pub(crate) fn set_to(self, now: Nanos) -> Self {
        Self { offset: self.offset.wrapping_add(now.wrapping_sub(self.now())), ..self }
    }

    fn of(source: Source) -> Self {
        Self { source, offset: 0 }
    }

    #[inline(never)]
    fn read_other(&self) -> Nanos {
        match &self.source {
            Source::Counter { .. } => self.now().wrapping_sub(self.offset),
            Source::System(origin) => nanos(origin.elapsed()),
            Source::Tokio(origin, _) => nanos(origin.elapsed()),
            Source::Manual(clock) => clock.0.now.load(Ordering::Acquire),
        }
    }

    /// The time since 1970, which can jump either way.
    pub(crate) fn date(&self) -> Nanos {
        match &self.source {
            Source::Counter { .. } | Source::System(_) => since_1970(SystemTime::now()),
            Source::Tokio(origin, date) => date + nanos(origin.elapsed()),
            Source::Manual(clock) => clock.date_in_nanos(),
        }
    }

    /// For how long the date may be worked out from one reading.
    pub(crate) fn date_holds_for(&self) -> Nanos {
        if matches!(self.source, Source::Manual(_)) { 0 } else { SECOND / 10 }
    }

    pub(crate) async fn sleep_until(&self, deadline: Nanos) {
        if let Source::Manual(clock) = &self.source {
            loop {
                // Made before the check, so that a move in between is not missed.
                let moved = pin!(clock.0.moved.notified());
                if self.now() >= deadline {
                    return;
                }
                moved.await;
            }
        }
        let left = deadline.saturating_sub(self.now());
        if left > 0 {
            tokio::time::sleep(Duration::from_nanos(left)).await;
        }
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::system()
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self::of(Source::Manual(clock))
    }
}

/// A clock that moves only when told to. Clones share one time.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Limit, ManualClock, Sentinel};
///
/// let clock = ManualClock::new();
/// let sentinel = Sentinel::builder(Limit::per_minute(1)).clock(clock.clone()).build()?;
///
/// assert!(sentinel.enter("job").is_ok());
/// assert!(sentinel.enter("job").is_err());
/// clock.advance(Duration::from_secs(60));
/// assert!(sentinel.enter("job").is_ok());
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<ManualTime>);

#[derive(Debug, Default)]
struct ManualTime {
    now: AtomicU64,
    /// Added to `now` with wrapping, it gives the date.
    date_offset: AtomicU64,
    moved: Notify,
}

impl ManualClock {
    /// A clock that stands at zero, and at the start of 1970 in UTC.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time since zero.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.now.load(Ordering::Acquire))
    }

    /// Moves the clock forward, and wakes the requests whose wait is over.
    pub fn advance(&self, by: Duration) {
        self.update(|now| Duration::from_nanos(now).saturating_add(by));
    }

    /// Puts the clock at `time`, which may be in its past.
    pub fn set(&self, time: Duration) {
        self.update(|_| time);
    }

    /// Sets the date, for [calendar windows](crate::Window::Calendar), as someone might set a
    /// machine's wall clock. No time passes. The date then moves on with the clock.
    pub fn set_date(&self, date: impl Into<SystemTime>) {
        let offset = since_1970(date.into()).wrapping_sub(self.0.now.load(Ordering::Acquire));
        self.0.date_offset.store(offset, Ordering::Release);
    }

    fn date_in_nanos(&self) -> Nanos {
        let offset = self.0.date_offset.load(Ordering::Acquire) as i64;
        self.0.now.load(Ordering::Acquire).saturating_add_signed(offset)
    }

    fn update(&self, next: impl Fn(Nanos) -> Duration) {
        let moved = |now| Some(nanos(next(now)));
        let _ = self.0.now.fetch_update(Ordering::AcqRel, Ordering::Acquire, moved);
        self.0.moved.notify_waiters();
    }
}
