//! One thread's counters for one resource. They only grow, so there is no reset to race with.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::histogram::{RANGES, RtHistogram, range_of};
use crate::clock::Nanos;
use crate::sync::{AtomicU32, AtomicU64};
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
const COMPLETE: usize = 3;

/// They wrap, because only their differences are used. There may be one set for each resource on
/// each thread, so they are small.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Counters {
    rt_sum: AtomicU64,
    /// The complement of the least response time since the last reading, so that zero is "none".
    min_rt: AtomicU64,
    counts: [AtomicU32; COMPLETE + RANGES],
}

/// The sum of some threads' counters.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    rt_sum: Nanos,
    min_rt: Option<Nanos>,
    counts: [u32; COMPLETE + RANGES],
}

impl Counters {
    /// The thread that owns the counters needs no locked instructions.
    #[inline]
    pub(super) fn record<const IS_OWNER: bool>(&self, observation: Observation) {
        let count = &self.counts[match observation {
            Observation::Pass => PASS,
            Observation::Block => BLOCK,
            Observation::Exception => EXCEPTION,
            Observation::Complete { rt } => {
                if !rt > self.min_rt.load(Relaxed) {
                    self.min_rt.fetch_max(!rt, Relaxed);
                }
                if IS_OWNER {
                    self.rt_sum.store(self.rt_sum.load(Relaxed).wrapping_add(rt), Release);
                } else {
                    self.rt_sum.fetch_add(rt, Release);
                }
                COMPLETE + range_of(rt)
            }
        }];
        if IS_OWNER {
            count.store(count.load(Relaxed).wrapping_add(1), Release);
        } else {
            count.fetch_add(1, Release);
        }
    }

    pub(super) fn add_to(&self, sums: &mut Sums) {
        // Ends are read before starts, so that no call seems to end without having begun.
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

impl Sums {
    /// What has happened since `before`.
    pub(super) fn since(&self, before: &Self) -> (Counts, RtHistogram) {
        let gained = |at: usize| u64::from(self.counts[at].wrapping_sub(before.counts[at]));
        let complete = std::array::from_fn(|range| gained(COMPLETE + range));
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
