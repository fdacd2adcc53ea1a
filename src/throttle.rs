use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::clock::{Nanos, SECOND};

/// Allows a few log events in every ten seconds. Once they are used up, asking only reads.
#[derive(Default)]
pub(crate) struct Throttle {
    until: AtomicU64,
    used: AtomicU32,
}

impl Throttle {
    #[inline]
    pub(crate) fn allows(&self, now: Nanos, events: u32) -> bool {
        let until = self.until.load(Relaxed);
        if now >= until
            && self.until.compare_exchange(until, now + 10 * SECOND, Relaxed, Relaxed).is_ok()
        {
            self.used.store(0, Relaxed);
        }
        self.used.load(Relaxed) < events && self.used.fetch_add(1, Relaxed) < events
    }
}
