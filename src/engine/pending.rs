//! Operators' changes to clients that this replica can't find in its table yet.
//!
//! Replicas tell each other only a hash of a client's value, and each table has hashes of its own. So
//! such a change is made when the client next shows its value, before that request is decided.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Nanos;
use crate::control::Change;
use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct PendingChanges {
    /// When the last of them stops mattering.
    until: AtomicU64,
    /// A bit for each client, so that few others need the lock.
    filter: [AtomicU64; 8],
    /// With the time at which they stop mattering.
    by_client: Mutex<HashMap<u128, (Vec<Change>, Nanos)>>,
}

fn word_and_bit(client: u128) -> (usize, u64) {
    ((client >> 6) as usize % 8, 1 << (client % 64))
}

impl PendingChanges {
    #[inline]
    pub(super) fn are_any(&self, now: Nanos) -> bool {
        now < self.until.load(Relaxed)
    }

    #[cfg(feature = "dashboard")]
    pub(super) fn add(
        &self,
        client: u128,
        change: Change,
        until: Nanos,
        (now, memory): (Nanos, Nanos),
    ) {
        self.edit(now, |by_client| {
            let (changes, last) = by_client.entry(client).or_default();
            let ends_holds = matches!(change, Change::Release | Change::Reset);
            // A hold that was never made here leaves only what the rule itself remembers.
            if ends_holds
                && changes.extract_if(.., |it| matches!(it, Change::Hold { .. })).count() > 0
            {
                *last = until.min(now.saturating_add(memory));
            } else {
                *last = until.max(*last);
            }
            changes.push(change);
        });
    }

    pub(super) fn take(&self, client: u128, now: Nanos) -> Vec<Change> {
        let (word, bit) = word_and_bit(client);
        if self.filter[word].load(Relaxed) & bit == 0
            || !self.by_client.lock().contains_key(&client)
        {
            return Vec::new();
        }
        self.edit(now, |by_client| by_client.remove(&client)).unwrap_or_default().0
    }

    fn edit<T>(
        &self,
        now: Nanos,
        edit: impl FnOnce(&mut HashMap<u128, (Vec<Change>, Nanos)>) -> T,
    ) -> T {
        let (mut by_client, mut filter) = (self.by_client.lock(), [0; 8]);
        by_client.retain(|_, (_, until)| now < *until);
        let result = edit(&mut by_client);
        for (word, bit) in by_client.keys().copied().map(word_and_bit) {
            filter[word] |= bit;
        }
        self.filter.iter().zip(filter).for_each(|(word, bits)| word.store(bits, Relaxed));
        self.until.store(by_client.values().map(|(_, until)| *until).max().unwrap_or(0), Relaxed);
        result
    }
}
