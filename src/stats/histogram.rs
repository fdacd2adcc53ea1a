use std::array;
use std::ops::Add;
use std::time::Duration;

use crate::clock::Nanos;

/// The inclusive upper bound of each range but the last, in microseconds.
const BOUNDS: [u64; 18] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 25_000_000, 60_000_000,
];

pub(super) const RANGES: usize = BOUNDS.len() + 1;

/// A linear search, because the calls for which its time matters end it at once.
#[inline]
pub(super) fn range_of(rt: Nanos) -> usize {
    BOUNDS.iter().position(|bound| rt <= bound * 1_000).unwrap_or(BOUNDS.len())
}

/// How many response times fell in each of a fixed set of ranges, from 100 µs to 60 s.
///
/// Histograms add up, which gives percentiles over several resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RtHistogram(pub(super) [u64; RANGES]);

impl RtHistogram {
    /// Each range's inclusive upper bound, and the number of response times that fell in that
    /// range alone. The last range has no bound.
    pub fn ranges(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bounds = BOUNDS.iter().map(|micros| Some(Duration::from_micros(*micros)));
        bounds.chain([None]).zip(self.0)
    }

    /// Estimates the response time that `percent` of the calls stayed within, if there were any.
    ///
    /// The estimate lies in the same range as the true value, and is at most 60 s.
    pub fn percentile(&self, percent: f64) -> Option<Duration> {
        // Dividing last keeps a whole rank whole: 100 × 0.07 is a little more than 7.
        let calls = self.0.iter().sum::<u64>() as f64;
        let mut rank = (calls * percent / 100.0).clamp(0.0, calls);
        let mut lower = Duration::ZERO;
        for (bound, count) in self.ranges() {
            let upper = bound.unwrap_or(lower);
            if count > 0 && rank <= count as f64 {
                return Some(lower + (upper - lower).mul_f64(rank / count as f64));
            }
            rank -= count as f64;
            lower = upper;
        }
        None
    }
}

impl Add for RtHistogram {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(array::from_fn(|range| self.0[range].saturating_add(other.0[range])))
    }
}
