use std::ops::Add;
use std::time::Duration;

use crate::clock::{Nanos, SECOND};

/// The inclusive upper bounds that users see, in microseconds.
const BOUNDS: [u64; 18] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 25_000_000, 60_000_000,
];

pub(super) const RANGES: usize = 63;

/// The bounds that times are counted by, which include those above. Each is at most 1.38 times the one before.
const FINE_BOUNDS: [Nanos; RANGES - 1] = {
    const STEPS: [Nanos; 9] = [100, 135, 185, 250, 320, 400, 500, 630, 800];
    let (mut bounds, mut at) = ([1_000 * BOUNDS[BOUNDS.len() - 1]; RANGES - 1], 0);
    while at < bounds.len() - 1 {
        bounds[at] = STEPS[at % STEPS.len()] * 10_u64.pow(2 + (at / STEPS.len()) as u32);
        at += 1;
    }
    bounds
};

#[inline]
pub(super) fn range_of(rt: Nanos) -> usize {
    // The calls for which the time of a search would matter need none.
    if rt <= FINE_BOUNDS[0] { 0 } else { FINE_BOUNDS.partition_point(|bound| *bound < rt) }
}

/// How many response times fell in each of a fixed set of ranges.
///
/// Histograms add up, which gives percentiles over several resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RtHistogram(pub(super) [u64; RANGES]);

impl RtHistogram {
    /// Each range's inclusive upper bound, from 100 µs to 60 s, and the number of response times that fell in that
    /// range alone. The last range has no bound.
    pub fn ranges(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bounds = BOUNDS.iter().map(|micros| Some(micros * 1_000)).chain([None]);
        bounds.scan(0, |first, bound| {
            let end = bound.map_or(RANGES, |bound| range_of(bound) + 1);
            let count = self.0[std::mem::replace(first, end)..end].iter().sum();
            Some((bound.map(Duration::from_nanos), count))
        })
    }

    /// Estimates the response time that `percent` of the calls stayed within, if there were any.
    ///
    /// The estimate is within 16% of a true value from 10 µs to 60 s, and is never outside those.
    pub fn percentile(&self, percent: f64) -> Option<Duration> {
        // Dividing last keeps a whole rank whole: 100 × 0.07 is a little more than 7.
        let calls = self.0.iter().sum::<u64>() as f64;
        let (rank, mut so_far) = ((calls * percent / 100.0).clamp(0.0, calls), 0);
        let range = self.0.iter().position(|count| {
            so_far += count;
            *count > 0 && rank <= so_far as f64
        })?;
        let [lower, upper] =
            [range.saturating_sub(1), range.min(RANGES - 2)].map(|at| FINE_BOUNDS[at] as f64);
        // The harmonic mean is off by the same share at both ends.
        Some(Duration::from_nanos((2.0 * lower * upper / (lower + upper)) as Nanos))
    }

    /// The fine ranges that are not empty, by their numbers.
    #[cfg(feature = "dashboard")]
    pub(crate) fn to_sparse(self) -> Vec<(usize, u64)> {
        self.0.into_iter().enumerate().filter(|(_, count)| *count > 0).collect()
    }

    #[cfg(feature = "dashboard")]
    pub(crate) fn from_sparse(ranges: &[(usize, u64)]) -> Self {
        let mut histogram = Self::default();
        for &(range, count) in ranges {
            histogram.0[range.min(RANGES - 1)] += count;
        }
        histogram
    }
}

impl Default for RtHistogram {
    fn default() -> Self {
        Self([0; RANGES])
    }
}

impl Add for RtHistogram {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        self
    }
}

/// The response times of the last minute, in steps of ten seconds that each have their number.
#[derive(Debug)]
pub(super) struct MinuteOfRts([(u32, [u32; RANGES]); Self::STEPS]);

impl MinuteOfRts {
    const STEPS: usize = 6;

    fn step(time: Nanos) -> u32 {
        (time / (10 * SECOND)) as u32
    }

    /// `time` never goes back.
    pub(super) fn add(&mut self, time: Nanos, rts: &RtHistogram) {
        let number = Self::step(time);
        let step = &mut self.0[number as usize % Self::STEPS];
        if step.0 != number {
            *step = (number, [0; RANGES]);
        }
        step.1
            .iter_mut()
            .zip(rts.0)
            .for_each(|(sum, count)| *sum = sum.saturating_add(count as u32));
    }

    pub(super) fn sum(&self, now: Nanos) -> RtHistogram {
        let live =
            self.0.iter().filter(|(number, _)| Self::step(now) < number + Self::STEPS as u32);
        let mut all = RtHistogram::default();
        for (_, counts) in live {
            all.0.iter_mut().zip(counts).for_each(|(sum, count)| *sum += u64::from(*count));
        }
        all
    }
}

impl Default for MinuteOfRts {
    fn default() -> Self {
        Self([(0, [0; RANGES]); Self::STEPS])
    }
}
