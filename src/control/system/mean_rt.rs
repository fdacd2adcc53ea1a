//! The mean response time of the calls that a rule has admitted.

use super::Gauge;
use crate::clock::{Nanos, SECOND};
use crate::control::{End, Outcome};
use crate::window::{Expiry, Span, Tally};

const BUCKETS: u32 = 10;
const SPAN: Span = Span::new(SECOND, BUCKETS, Expiry::BucketStart);

/// In nanoseconds, over the last second.
pub(crate) struct MeanRt;

pub(crate) struct Times {
    calls: Tally,
    time: Tally,
    /// Since when calls have been in flight with none ending.
    stalled_since: Option<Nanos>,
}

impl Default for Times {
    /// With room for a whole window, so that requests don't allocate.
    fn default() -> Self {
        let tally = || Tally::with_capacity(BUCKETS as usize + 2);
        Self { calls: tally(), time: tally(), stalled_since: None }
    }
}

impl Gauge for MeanRt {
    type Memory = Times;

    const EVERY: Nanos = SECOND / 10;
    const NEEDS_ALL_CALLS: bool = true;

    fn read(&self, times: &mut Times, now: Nanos, in_flight: u32) -> Option<f64> {
        let (calls, time) = (times.calls.expire(&SPAN, now), times.time.expire(&SPAN, now));
        let stalled_since =
            if in_flight > 0 { *times.stalled_since.get_or_insert(now) } else { now };
        // A service that has stopped answering is not fast: its calls take at least this long.
        Some(if calls > 0 { time as f64 / calls as f64 } else { (now - stalled_since) as f64 })
    }

    fn record_lag(times: &mut Times, now: Nanos, lag: Nanos) {
        times.time.add(&SPAN, now, lag.min(3600 * SECOND));
    }

    #[inline]
    fn record(times: &mut Times, now: Nanos, end: End) {
        times.stalled_since = None;
        if let End::Ran { rt, outcome, .. } = end
            && outcome != Some(Outcome::Ignored)
        {
            times.calls.add(&SPAN, now, 1);
            times.time.add(&SPAN, now, rt.min(3600 * SECOND));
        }
    }
}
