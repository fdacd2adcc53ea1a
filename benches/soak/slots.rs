//! A handler's own count of its calls in flight.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::sleep;

pub struct Slots {
    pub limit: u32,
    running: AtomicU32,
    most_running: AtomicU32,
}

impl Slots {
    pub const fn new(limit: u32) -> Self {
        Self { limit, running: AtomicU32::new(0), most_running: AtomicU32::new(0) }
    }

    pub async fn work(&self) {
        self.most_running.fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(Duration::from_millis(30)).await;
        self.running.fetch_sub(1, SeqCst);
    }

    /// The limit must have been reached, and never passed.
    pub fn check(&self) {
        assert_eq!(self.most_running.load(SeqCst), self.limit);
    }
}
