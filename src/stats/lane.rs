//! One thread's counters for one resource. They only grow, so there is no reset to race with.

use std::sync::atomic::Ordering::Relaxed;

use super::histogram::{RANGES, range_of};
use crate::clock::Nanos;
use crate::per_thread::Counter;
use crate::sync::AtomicU64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Pass,
    Block,
    Complete { rt: Nanos },
    Exception,
}

/// Aligned, so that no two threads write to one cache line.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub(super) struct Lane {
    pass: Counter,
    block: Counter,
    exception: Counter,
    rt_sum: Counter,
    /// The complement of the least response time since the last reading, so that zero is "none".
    min_rt: AtomicU64,
    complete: [Counter; RANGES],
}

/// The sum of some lanes. It wraps, because only its differences are used.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub(super) pass: u64,
    pub(super) block: u64,
    pub(super) exception: u64,
    pub(super) rt_sum: Nanos,
    pub(super) min_rt: Option<Nanos>,
    pub(super) complete: [u64; RANGES],
}

impl Lane {
    #[inline]
    pub(super) fn record(&self, event: Event, add: impl Fn(&Counter, u64)) {
        match event {
            Event::Pass => add(&self.pass, 1),
            Event::Block => add(&self.block, 1),
            Event::Exception => add(&self.exception, 1),
            Event::Complete { rt } => {
                if !rt > self.min_rt.load(Relaxed) {
                    self.min_rt.fetch_max(!rt, Relaxed);
                }
                add(&self.rt_sum, rt);
                add(&self.complete[range_of(rt)], 1);
            }
        }
    }

    pub(super) fn read_into(&self, sum: &mut Reading) {
        sum.exception += self.exception.get();
        for (sum, complete) in sum.complete.iter_mut().zip(&self.complete) {
            *sum += complete.get();
        }
        sum.rt_sum = sum.rt_sum.wrapping_add(self.rt_sum.get());
        sum.pass += self.pass.get();
        sum.block += self.block.get();
        if self.min_rt.load(Relaxed) != 0 {
            let min_rt = !self.min_rt.swap(0, Relaxed);
            sum.min_rt = Some(sum.min_rt.map_or(min_rt, |least| least.min(min_rt)));
        }
    }
}
