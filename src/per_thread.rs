//! Storage that each thread writes alone and any thread can read.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::sync::{AtomicU64, Mutex};

/// One `T` for each thread number. A thread that starts takes over the number of one that has
/// ended, and with it that thread's counts.
#[derive(Debug, Default)]
pub(crate) struct PerThread<T>(Mutex<Vec<Option<Arc<T>>>>);

impl<T: Default> PerThread<T> {
    pub(crate) fn get(&self, thread: usize) -> Arc<T> {
        let mut all = self.0.lock();
        if all.len() <= thread {
            all.resize(thread + 1, None);
        }
        all[thread].get_or_insert_default().clone()
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&T)) {
        self.0.lock().iter().flatten().for_each(|each| visit(each));
    }
}

/// A count that only grows.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Adds without a locked instruction, which is right only on the thread that owns the counter.
    #[inline]
    pub(crate) fn add_alone(&self, amount: u64) {
        let value = self.0.load(Ordering::Relaxed).wrapping_add(amount);
        self.0.store(value, Ordering::Release);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Release);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }
}
