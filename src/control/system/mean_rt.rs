//! The mean response time of the calls that a rule has admitted.

use super::Gauge;
use crate::clock::{Nanos, SECOND};
use crate::control::{End, Outcome};

const BUCKETS: u64 = 10;
const BUCKET: Nanos = SECOND / BUCKETS;

/// In nanoseconds, over the last second.
pub(crate) struct MeanRt;

#[derive(Default)]
pub(crate) struct Times {
    buckets: [Bucket; BUCKETS as usize],
    /// Since when calls have been in flight with none ending.
    stalled_since: Option<Nanos>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    number: u64,
    calls: u64,
    time: Nanos,
}

impl Gauge for MeanRt {
    type Memory = Times;

    const EVERY: Nanos = BUCKET;

    fn read(&self, times: &mut Times, now: Nanos, in_flight: u32) -> Option<f64> {
        let live = times.buckets.iter().filter(|bucket| bucket.number + BUCKETS > now / BUCKET);
        let (calls, time) =
            live.fold((0, 0.0), |(calls, time), it| (calls + it.calls, time + it.time as f64));
        let stalled_since =
            if in_flight > 0 { *times.stalled_since.get_or_insert(now) } else { now };
        // A service that has stopped answering is not fast: its calls take at least this long.
        Some(if calls > 0 { time / calls as f64 } else { now.saturating_sub(stalled_since) as f64 })
    }

    #[inline]
    fn record(times: &mut Times, now: Nanos, end: End) {
        times.stalled_since = None;
        if let End::Ran { rt, outcome } = end
            && outcome != Some(Outcome::Ignored)
        {
            let number = now / BUCKET;
            let bucket = &mut times.buckets[(number % BUCKETS) as usize];
            if bucket.number < number {
                *bucket = Bucket { number, ..Bucket::default() };
            }
            bucket.calls += 1;
            bucket.time = bucket.time.saturating_add(rt);
        }
    }
}
