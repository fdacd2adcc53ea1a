//! The adaptive limit and system protection.

mod adaptive;
mod crowd;
mod executor;
mod queues;
mod sharing;
mod sim;
mod system;
mod targets;

use std::time::Duration;

use sim::Guarded;
use tower_sentinel::{Entry, Outcome};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl Guarded {
    /// Offers `calls` at once, and holds those that are admitted.
    fn burst(&self, calls: usize) -> Vec<Entry> {
        (0..calls).filter_map(|_| self.sentinel.enter("/work").ok()).collect()
    }

    /// Offers `calls` at once, `times` over, to a service that ends them all after `rt`. Returns
    /// how many were admitted the last time.
    fn waves(&self, times: usize, calls: usize, rt: Duration, outcome: Outcome) -> usize {
        (0..times).fold(0, |_, _| {
            let held = self.burst(calls);
            self.clock.advance(rt);
            held.into_iter().map(|entry| entry.finish(outcome)).count()
        })
    }

    fn used(&self) -> Option<u32> {
        self.sentinel.rule_status()[0].used?.try_into().ok()
    }
}
