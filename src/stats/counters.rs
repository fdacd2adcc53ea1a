//! The counters of one resource. They only grow, so there is no reset to race with.

use std::array;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::histogram::{RANGES, RtHistogram, range_of};
use crate::clock::Nanos;
use crate::sync::{AtomicU16, AtomicU32, AtomicU64};
use crate::window::Counts;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Observation {
    Pass,
    Block,
    Complete { rt: Nanos },
    Exception,
}

const PASS: usize = 0;
const BLOCK: usize = 1;
const EXCEPTION: usize = 2;

/// They wrap, because only their differences are used.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Counters<R> {
    rt_sum: AtomicU64,
    /// The complement of the least response time since the last reading, so that zero is "none".
    min_rt: AtomicU64,
    counts: [AtomicU32; 3],
    ranges: [R; RANGES],
}

/// Those that one thread writes, with no locked instructions. There may be a set for each resource on
/// each thread, so they are small.
pub(super) type OwnCounters = Counters<AtomicU16>;

/// Those that any thread may write.
pub(super) type SharedCounters = Counters<AtomicU32>;

/// The sum of some counters.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sums {
    rt_sum: Nanos,
    min_rt: Option<Nanos>,
    counts: [u32; 3],
    ranges: [u32; RANGES],
}

impl<R: Default> Default for Counters<R> {
    fn default() -> Self {
        let (rt_sum, min_rt, counts) = Default::default();
        Self { rt_sum, min_rt, counts, ranges: array::from_fn(|_| R::default()) }
    }
}

impl Default for Sums {
    fn default() -> Self {
        Self { rt_sum: 0, min_rt: None, counts: [0; 3], ranges: [0; RANGES] }
    }
}

impl<R> Counters<R> {
    /// The counter for an observation, or else its response time.
    #[inline(always)]
    fn counter(&self, observation: Observation) -> Result<&AtomicU32, Nanos> {
        match observation {
            Observation::Pass => Ok(&self.counts[PASS]),
            Observation::Block => Ok(&self.counts[BLOCK]),
            Observation::Exception => Ok(&self.counts[EXCEPTION]),
            Observation::Complete { rt } => {
                if !rt > self.min_rt.load(Relaxed) {
                    self.min_rt.fetch_max(!rt, Relaxed);
                }
                Err(rt)
            }
        }
    }

    fn add_with(&self, sums: &mut Sums, read: impl Fn(&R) -> u32) {
        // Ends are read before starts, so that no call seems to end without having begun.
        for (sum, range) in sums.ranges.iter_mut().zip(&self.ranges) {
            *sum = sum.wrapping_add(read(range));
        }
        for (sum, count) in sums.counts.iter_mut().zip(&self.counts).rev() {
            *sum = sum.wrapping_add(count.load(Acquire));
        }
        sums.rt_sum = sums.rt_sum.wrapping_add(self.rt_sum.load(Acquire));
        if self.min_rt.load(Relaxed) != 0 {
            let min_rt = !self.min_rt.swap(0, Relaxed);
            sums.min_rt = Some(sums.min_rt.map_or(min_rt, |least| least.min(min_rt)));
        }
    }
}

impl OwnCounters {
    /// Returns the range of a response time that is yet to be counted, by a [carry](Self::carry).
    #[inline]
    pub(super) fn record(&self, observation: Observation) -> Option<usize> {
        match self.counter(observation) {
            Ok(count) => count.store(count.load(Relaxed).wrapping_add(1), Release),
            Err(rt) => {
                self.rt_sum.store(self.rt_sum.load(Relaxed).wrapping_add(rt), Release);
                let range = range_of(rt);
                let Some(count) = self.ranges[range].load(Relaxed).checked_add(1) else {
                    return Some(range);
                };
                self.ranges[range].store(count, Release);
            }
        }
        None
    }

    /// Moves a range that is full, and one more, to `shared`. Nobody may read either meanwhile.
    pub(super) fn carry(&self, range: usize, shared: &SharedCounters) {
        self.ranges[range].store(0, Release);
        shared.ranges[range].fetch_add(u32::from(u16::MAX) + 1, Release);
    }

    pub(super) fn add_to(&self, sums: &mut Sums) {
        self.add_with(sums, |range| range.load(Acquire).into());
    }
}

impl SharedCounters {
    #[inline]
    pub(super) fn record(&self, observation: Observation) {
        let count = self.counter(observation).unwrap_or_else(|rt| {
            self.rt_sum.fetch_add(rt, Release);
            &self.ranges[range_of(rt)]
        });
        count.fetch_add(1, Release);
    }

    pub(super) fn add_to(&self, sums: &mut Sums) {
        self.add_with(sums, |range| range.load(Acquire));
    }
}

impl Sums {
    /// What has happened since `before`.
    pub(super) fn since(&self, before: &Self) -> (Counts, RtHistogram) {
        let gained = |at: usize| u64::from(self.counts[at].wrapping_sub(before.counts[at]));
        let mut complete = [0; RANGES];
        for ((gained, now), before) in complete.iter_mut().zip(&self.ranges).zip(&before.ranges) {
            *gained = now.wrapping_sub(*before).into();
        }
        let counts = Counts {
            pass: gained(PASS),
            block: gained(BLOCK),
            complete: complete.iter().sum(),
            exception: gained(EXCEPTION),
            rt_sum: Duration::from_nanos(self.rt_sum.wrapping_sub(before.rt_sum)),
            min_rt: self.min_rt.map(Duration::from_nanos),
        };
        (counts, RtHistogram(complete))
    }
}
