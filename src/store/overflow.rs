//! The keys that a table has no room for. They can be refused too early, but never pass a limit.
//!
//! Rules that count are kept to their bound by a [`Sketch`]. For the others, keys share a fixed
//! number of allowances. Either way a key takes what it has spent along when room comes free, and
//! from then on adds nothing here, so the overflow empties once a flood is over.

use foldhash::HashMap;

use super::budget::Share;
use super::holds::Holds;
use super::shard::Shard;
use super::sketch::Sketch;
use super::{Allowance, History, Lookup, Place, Policy, Room, SketchWindow, Spent, State, Visit};
use crate::clock::Nanos;
use crate::window::TallyBucket;

/// The size of a generation of the sketch, for each key that the table has room for.
const SKETCH_BYTES_PER_KEY: usize = 8;
const SKETCH_BYTES: (usize, usize) = (16 << 10, 16 << 20);
/// As many as one shard can hold without a pause.
const MAX_SHARED: usize = 8192;

#[derive(Default)]
pub(super) struct Overflow<S> {
    pub(super) sketch: Sketch,
    pub(super) holds: Holds,
    /// What counted keys may yet get back, since a sketch can't subtract. There is at most one for
    /// each request in flight. Of the allowance, only the extensions last.
    reserved: HashMap<u64, (Allowance<S>, TallyBucket)>,
    shared: Shard<S>,
    /// How many allowances keys are spread over. It changes only while none is in use.
    spread: u64,
    /// For the allowances that are made up from counts, and then dropped.
    scratch: History,
    pub(super) uses: u64,
}

impl<S: State> Overflow<S> {
    const SHARED_SIZE: usize = 3 * size_of::<(u64, Allowance<S>)>() + S::MAX_HEAP_SIZE + 256;

    pub(super) fn is_empty(&self) -> bool {
        self.sketch.is_empty()
            && self.reserved.is_empty()
            && self.spread == 0
            && self.holds.cells.is_empty()
    }

    /// When the counts and holds that it has now have all expired.
    pub(super) fn empty_at(&self) -> Nanos {
        self.sketch.empty_at().max(self.holds.latest)
    }

    /// Shared allowances are paid for in advance, since they can't be turned away.
    pub(super) fn size(&self) -> usize {
        self.sketch.heap_size()
            + size_of_val(&*self.holds.cells)
            + self.reserved.capacity() * size_of::<(u64, Allowance<S>, TallyBucket)>()
            + self.spread as usize * Self::SHARED_SIZE
    }

    fn shared_key(&self, key: u64) -> u64 {
        ((key >> 1) % self.spread.max(1) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// The allowance that a key takes into the table, unless it must stay here for now.
    pub(super) fn leave(
        &self,
        policy: &impl Policy<State = S>,
        lookup: &Lookup,
        history: &mut History,
    ) -> Option<Allowance<S>> {
        let mut state =
            self.unshared(policy, lookup).filter(|_| !self.reserved.contains_key(&lookup.key))?;
        self.sketch.apply(policy, lookup, &mut state, history);
        let mut allowance = Allowance::Bare(state);
        allowance.set_last_limit(lookup.noted_limit);
        allowance.hold(self.holds.until(lookup.key));
        Some(allowance)
    }

    /// The key's own copy of its shared allowance, if the control can make one.
    fn unshared(&self, policy: &impl Policy<State = S>, lookup: &Lookup) -> Option<S> {
        match self.shared.find(self.shared_key(lookup.key)) {
            Some(at) => {
                let shared = &self.shared.slots[at].1;
                policy.leave_shared(shared, shared.promised_time(), lookup.now)
            }
            None => Some(S::default()),
        }
    }

    /// Lets `work` decide on a key that has no room.
    pub(super) fn visit(
        &mut self,
        policy: &impl Policy<State = S>,
        lookup: &Lookup,
        share: &Share,
        work: impl FnOnce(Visit<'_, S>) -> Spent,
    ) {
        // A hold is the key's alone, even if its allowance is shared.
        let (held_until, mut new_hold) = (self.holds.until(lookup.key), 0);
        let work = |Visit { allowance, history, loans, now, place }: Visit<'_, S>| {
            allowance.hold(held_until);
            let spent = work(Visit { allowance, history, loans, now, place });
            new_hold = allowance.end_hold();
            spent
        };
        match policy.sketch_window(lookup.now) {
            Some(sketch_window) => self.visit_counted(policy, lookup, sketch_window, share, work),
            None => self.visit_shared(policy, lookup, share, work),
        }
        if new_hold > held_until {
            self.holds.hold(lookup.key, new_hold, sketch_bytes(lookup, share));
        }
    }

    fn visit_counted(
        &mut self,
        policy: &impl Policy<State = S>,
        lookup @ &Lookup { key, now, .. }: &Lookup,
        sketch_window: SketchWindow,
        share: &Share,
        work: impl FnOnce(Visit<'_, S>) -> Spent,
    ) {
        self.sketch.expire(Some(sketch_window), now);
        let (mut allowance, reserved) = self.reserved.remove(&key).unwrap_or_default();
        *allowance = self.unshared(policy, lookup).unwrap_or_default();
        allowance.set_last_limit(lookup.noted_limit);
        let history = &mut self.scratch;
        history.room = Room::Nothing;
        let last = self.sketch.apply(policy, lookup, &mut allowance, history);
        if reserved.count > 0 && now < sketch_window.expiry(reserved.last) {
            policy.add_estimate(&mut allowance, history, reserved, lookup);
        }
        let place = Place::Sketch { clear_at: Sketch::clear_at(last, sketch_window) };
        let spent = work(Visit { allowance: &mut allowance, history, loans: None, now, place });

        if let count @ 1.. = reserved.count.saturating_add_signed(spent.reserved) {
            let last = if spent.reserved > 0 { now } else { reserved.last };
            self.reserved.insert(key, (allowance, TallyBucket { last, count }));
        }
        if spent.for_good > 0 {
            self.sketch.add(key, spent.for_good, now, sketch_bytes(lookup, share));
        }
    }

    fn visit_shared(
        &mut self,
        policy: &impl Policy<State = S>,
        lookup: &Lookup,
        share: &Share,
        work: impl FnOnce(Visit<'_, S>) -> Spent,
    ) {
        if self.spread == 0 {
            self.spread = (share.spare() / Self::SHARED_SIZE).clamp(1, MAX_SHARED) as u64;
        }
        let (key, shard) = (self.shared_key(lookup.key), &mut self.shared);
        let at = shard.find(key).unwrap_or_else(|| shard.insert(key, Allowance::default()));
        shard.now = shard.now.max(lookup.now);
        let (allowance, history) = (&mut shard.slots[at].1, &mut shard.history);
        // The rule may have counted before a reload.
        self.sketch.apply(policy, lookup, allowance, history);
        work(Visit { allowance, history, loans: None, now: shard.now, place: Place::Shared });
    }

    pub(super) fn sweep(&mut self, policy: &impl Policy<State = S>, now: Nanos) {
        self.sketch.expire(policy.sketch_window(now), now);
        if self.holds.latest <= now {
            self.holds = Holds::default();
        }
        self.reserved.shrink_to_fit();
        self.shared.sweep(policy, now, true);
        if self.shared.len == 0 {
            (self.shared, self.spread) = (Shard::default(), 0);
        }
    }
}

fn sketch_bytes(lookup: &Lookup, share: &Share) -> usize {
    let wanted = lookup.max_keys as usize * SKETCH_BYTES_PER_KEY;
    wanted.clamp(SKETCH_BYTES.0, SKETCH_BYTES.1).min(share.spare())
}
