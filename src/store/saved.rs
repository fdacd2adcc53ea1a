//! A table as it lies in a state file. These types, and those in them, are that file's format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::holds::Holds;
use super::shard::{self, FREE};
use super::sketch::Sketch;
use super::{Policy, State, Table};
use crate::clock::Nanos;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedTable {
    /// Each [`SavedKey`] in turn. As bytes, they take a fraction of the memory.
    keys: Bytes,
    sketch: Sketch,
    holds: Holds,
    /// The latest of all the times in it.
    pub(crate) latest: Nanos,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SavedKey {
    #[serde(with = "postcard::fixint::le")]
    pub(crate) key: u64,
    pub(crate) held_until: Nanos,
    pub(crate) last_limit: Option<u64>,
    /// What its control has [saved](Policy::save).
    pub(crate) state: Vec<(i64, u64)>,
}

impl SavedTable {
    pub(crate) fn keys(&self) -> impl Iterator<Item = SavedKey> {
        let mut rest = &self.keys[..];
        std::iter::from_fn(move || {
            let key;
            (key, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(key)
        })
    }
}

impl<S: State> Table<S> {
    /// Locks one shard at a time, so requests go on meanwhile.
    pub(crate) fn save(&self, policy: &impl Policy<State = S>, now: Nanos) -> SavedTable {
        let (mut keys, mut saved, mut order, mut latest) =
            (Vec::new(), SavedKey::default(), Vec::new(), 0);
        let has_overflow = now < self.overflows_until();
        for mut leaf in self.tree.leaves() {
            let shard = &mut *leaf.shard;
            let before = shard.size();
            shard.recall_loans(policy);
            shard.now = shard.now.max(now);
            // In the order of their slots, they would pile up in the first slots of a new table.
            order
                .extend(shard.slots.iter().map(|(key, _)| *key).zip(0..).filter(|it| it.0 != FREE));
            order.sort_unstable();
            for (key, at) in order.drain(..) {
                let (_, allowance) = &mut shard.slots[at];
                if shard::is_idle(policy, allowance, shard.now) {
                    continue;
                }
                saved.state.clear();
                policy.save(allowance, &mut shard.history, shard.now, &mut saved.state);
                (saved.key, saved.held_until, saved.last_limit) =
                    (key, allowance.held_until(), allowance.last_limit());
                // A key that has nothing must not be given what the overflow says of it.
                if !saved.state.is_empty() || now < saved.held_until || has_overflow {
                    latest = latest
                        .max(saved.held_until)
                        .max(saved.state.last().map_or(0, |it| it.0.max(0) as Nanos));
                    postcard::to_io(&saved, &mut keys).expect("a vector takes any key");
                }
            }
            let after = shard.size();
            self.account(&mut shard.history, before, after);
        }
        let overflow =
            self.with_overflow(|it| (it.sketch.clone(), it.holds.clone(), it.empty_at()));
        let (sketch, holds, empty_at) = overflow.unwrap_or_default();
        SavedTable { keys: keys.into(), sketch, holds, latest: latest.max(empty_at) }
    }

    /// This comes before the keys, each of which replaces what the overflow gives it.
    pub(crate) fn restore_overflow(&self, saved: &SavedTable) {
        self.with_overflow(|it| {
            (it.sketch, it.holds) = (saved.sketch.clone(), saved.holds.clone())
        });
    }
}
