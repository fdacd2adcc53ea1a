use std::time::Duration;

use super::ring::{MAX_VALUE, Ring};
use super::{Counts, Geometry};
use crate::clock::nanos;

/// The least response time is kept as its distance below the largest value, so that zero, which a
/// fresh bucket reads as, means "none yet".
const MIN_RT: usize = 5;

/// Sentinel's sliding window: a fixed, lock-free ring of time buckets.
///
/// With `S` buckets of length `B`, time `t` falls in slot `(t / B) % S`, whose bucket starts at
/// `t - t % B`. When time comes round to a slot again, the first writer claims it by
/// compare-and-swap and it is reused in place. Nothing is allocated after [`new`](Self::new), and
/// nothing that another thread adds at the same moment is lost.
///
/// Times are measured from any origin that the caller likes. One that is older than the newest
/// bucket counts as that bucket's. A bucket's counters saturate at 2<sup>56</sup> − 1.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Counts, LeapArray};
///
/// let ms = Duration::from_millis;
/// let passes = |pass| Counts { pass, ..Counts::default() };
///
/// let window = LeapArray::default(); // 2 × 500 ms
/// window.add(ms(1200), passes(5));
/// window.add(ms(1700), passes(3));
///
/// assert_eq!(window.sum(ms(1700)).pass, 8);
/// assert_eq!(window.sum(ms(2000)).pass, 3);
/// ```
#[derive(Debug)]
pub struct LeapArray(Ring<6>);

/// One bucket of a [`LeapArray`], as it stood when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// When the bucket starts.
    pub start: Duration,
    /// What was added to it.
    pub counts: Counts,
}

impl LeapArray {
    /// An empty ring of the given shape.
    pub fn new(geometry: Geometry) -> Self {
        Self(Ring::new(geometry))
    }

    /// The ring's shape.
    pub fn geometry(&self) -> Geometry {
        self.0.geometry()
    }

    /// Adds `counts` to the bucket that `now` falls in.
    pub fn add(&self, now: Duration, counts: Counts) {
        let added = [
            counts.pass,
            counts.block,
            counts.complete,
            counts.exception,
            nanos(counts.rt_sum),
            counts.min_rt.map_or(0, |rt| MAX_VALUE.saturating_sub(nanos(rt)).max(1)),
        ];
        self.0.update(nanos(now), |position, value| match position {
            MIN_RT => value.max(added[position]),
            _ => value.saturating_add(added[position]),
        });
    }

    /// The live buckets that were added to, oldest first. The live ones are the bucket that `now`
    /// falls in and the `S − 1` before it.
    pub fn buckets(&self, now: Duration) -> impl Iterator<Item = Bucket> {
        self.0.live(nanos(now)).map(|(start, values)| {
            let [pass, block, complete, exception, rt_sum, min_rt] = values;
            Bucket {
                start: Duration::from_nanos(start),
                counts: Counts {
                    pass,
                    block,
                    complete,
                    exception,
                    rt_sum: Duration::from_nanos(rt_sum),
                    min_rt: (min_rt > 0).then(|| Duration::from_nanos(MAX_VALUE - min_rt)),
                },
            }
        })
    }

    /// The sum of the live buckets.
    pub fn sum(&self, now: Duration) -> Counts {
        self.buckets(now).fold(Counts::default(), |sum, bucket| sum + bucket.counts)
    }
}

impl Default for LeapArray {
    fn default() -> Self {
        Self::new(Geometry::default())
    }
}
