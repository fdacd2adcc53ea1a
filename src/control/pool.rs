//! How an allowance that all threads share stays out of their way.
//!
//! It lends each thread a batch of permits, and calls them all back before any decision that they
//! could change. It also posts a notice, such as "full until then", which needs no lock to read.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::clock::Nanos;
use crate::per_thread::Counter;
use crate::sync::{AtomicU64, Mutex};

/// What one thread keeps for one rule. Aligned, so that no two threads write to one cache line.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Seat {
    /// Locked after its rule's allowance, and before those of later rules.
    pub(super) batch: Mutex<Batch>,
    pub(crate) refused: Counter,
    pub(crate) refused_in_shadow: Counter,
    pub(crate) lacked_key: Counter,
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    left: u32,
    used: u32,
    last_use: Nanos,
    /// The next bucket edge, so that all the uses belong to one bucket.
    expires: Nanos,
    /// The version of the rules that lent it. A reload may have lowered the limit since.
    version: u64,
    /// Whether the pool knows this seat.
    enrolled: bool,
}

impl Batch {
    #[inline]
    pub(super) fn covers(&self, version: u64, now: Nanos, cost: u32) -> bool {
        cost <= self.left && now < self.expires && version == self.version
    }

    #[inline]
    pub(super) fn spend(&mut self, now: Nanos, cost: u32) {
        self.left -= cost;
        self.used += cost;
        self.last_use = self.last_use.max(now);
    }

    /// Reports the uses, and returns the size that the batch had.
    fn settle(&mut self, count: &mut impl FnMut(Nanos, u32)) -> u64 {
        let size = self.left + self.used;
        count(self.last_use, self.used);
        (self.left, self.used, self.expires) = (0, 0, 0);
        size.into()
    }
}

/// A number that one version of a rule can read without a lock. Zero means "ask under the lock".
#[derive(Clone, Default)]
pub(super) struct Notice(Arc<AtomicU64>);

impl Notice {
    #[inline]
    pub(super) fn read(&self) -> u64 {
        self.0.load(Acquire)
    }
}

#[derive(Default)]
pub(super) struct Pool {
    seats: Vec<Arc<Seat>>,
    lent: u64,
    posted: Option<Notice>,
}

impl Pool {
    /// The permits in batches that are not settled, used or not.
    pub(super) fn lent(&self) -> u64 {
        self.lent
    }

    /// Lends to a seat whose last batch is settled.
    pub(super) fn lend(
        &mut self,
        seat: &Arc<Seat>,
        version: u64,
        size: u32,
        from: Nanos,
        to: Nanos,
    ) {
        let mut batch = seat.batch.lock();
        if !batch.enrolled {
            self.seats.push(seat.clone());
        }
        *batch =
            Batch { left: size, used: 0, last_use: from, expires: to, version, enrolled: true };
        self.lent += u64::from(size);
    }

    /// Ends a seat's batch, and passes its last use and the number of uses to `count`.
    pub(super) fn settle(&mut self, seat: &Seat, mut count: impl FnMut(Nanos, u32)) {
        if self.lent > 0 {
            self.lent -= seat.batch.lock().settle(&mut count);
        }
    }

    pub(super) fn settle_all(&mut self, mut count: impl FnMut(Nanos, u32)) {
        for seat in &self.seats {
            if self.lent == 0 {
                break;
            }
            self.lent -= seat.batch.lock().settle(&mut count);
        }
    }

    pub(super) fn post(&mut self, notice: &Notice, value: u64) {
        if self.posted.as_ref().is_none_or(|posted| !Arc::ptr_eq(&posted.0, &notice.0)) {
            self.take_down();
            self.posted = Some(notice.clone());
        }
        notice.0.store(value, Release);
    }

    /// Must be called whenever the state changes in a way that could make a notice untrue.
    pub(super) fn take_down(&mut self) {
        if let Some(posted) = self.posted.as_ref().filter(|posted| posted.read() != 0) {
            posted.0.store(0, Release);
        }
    }
}
