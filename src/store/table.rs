//! The allowances of one rule.
//!
//! A live key is never evicted, or a flood of new keys would reset everyone's limits. Keys for which
//! there is no room go to the [overflow](super::overflow).

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::budget::Share;
use super::overflow::Overflow;
use super::shard::{self, Shard};
use super::tree::{Leaf, Tree};
use super::{Allowance, Budget, History, Lookup, Place, Policy, Room, Spent, State, Visit};
use crate::clock::{Nanos, SECOND};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex};
use crate::window::Span;

/// The key of all requests to a rule without one, and of those that lack a rule's key.
pub(crate) const COMMON_KEY: u64 = 1;

pub(crate) const SWEEP_EVERY: Nanos = 10 * SECOND;
const SWEEP_WHEN_FULL_EVERY: Nanos = SECOND / 10;
/// A sweep that merges buckets takes longer, and there is less to gain by the next.
const SWEEP_WHEN_SHORT_EVERY: Nanos = 2 * SECOND;
/// More than the routes or upstreams that a breaker is kept for, and little memory.
const FEW_KEYS: usize = 10_000;
/// How many shards a new key may sweep to make room for itself.
const MAX_SWEEPS_FOR_A_KEY: usize = 4;

/// The key for a value with this hash, which must be one that clients can't predict.
#[inline]
pub(crate) fn table_key(hash: u64) -> u64 {
    hash | 1
}

pub(crate) struct Table<S> {
    pub(super) tree: Tree<S>,
    /// `None` for a rule without a key, whose one allowance always has room.
    bounds: Option<Box<Bounds<S>>>,
}

/// Apart from the tree, which requests only read.
struct Bounds<S> {
    share: Share,
    len: AtomicUsize,
    /// Locked after a shard.
    overflow: Mutex<Overflow<S>>,
    has_overflow: AtomicBool,
    /// The latest time that the overflow has seen, from any shard. A key that it has forgotten
    /// must not come back at an earlier one. Written under the overflow's lock.
    overflow_now: AtomicU64,
    /// The first key of the next shard to sweep, while a round of sweeps is under way.
    cursor: Mutex<Option<u64>>,
    /// When the last round began, once it is over.
    swept_at: AtomicU64,
    round_began: AtomicU64,
}

impl<S: State> Table<S> {
    /// A table for one allowance, under [`COMMON_KEY`].
    pub(crate) fn single() -> Self {
        // The second slot is the free one at which a search ends.
        let slots = [(COMMON_KEY, Allowance::default()), Default::default()].into();
        Self { tree: Tree::new(Shard { slots, ..Shard::default() }, 0), bounds: None }
    }

    pub(crate) fn keyed(budget: Arc<Budget>) -> Self {
        let bounds = Bounds {
            share: Share::new(budget),
            len: 0.into(),
            overflow: Mutex::default(),
            has_overflow: false.into(),
            overflow_now: 0.into(),
            cursor: Mutex::default(),
            swept_at: 0.into(),
            round_began: 0.into(),
        };
        Self { tree: Tree::new(Shard::default(), 0), bounds: Some(bounds.into()) }
    }

    /// Locks the allowance of `key`, in the usual case: it is in the table, nothing is lent, and
    /// memory is plentiful.
    #[inline(always)]
    pub(crate) fn find(&self, key: u64) -> Option<Found<'_, S>> {
        let leaf = self.tree.lock(key);
        let at = leaf.shard.find(key).filter(|_| leaf.shard.loans.is_empty())?;
        (leaf.shard.history.room == Room::Plenty).then_some(Found { table: self, leaf, at })
    }

    /// Locks an allowance for `work`. Says whether a lack of
    /// memory cost the key any precision.
    pub(crate) fn visit(
        &self,
        policy: &impl Policy<State = S>,
        lookup: &Lookup,
        work: &mut dyn FnMut(Visit<'_, S>) -> Spent,
    ) -> bool {
        let mut leaf = self.tree.lock(lookup.key);
        let mut found = leaf.shard.find(lookup.key).filter(|_| !lookup.in_overflow);
        if found.is_none()
            && !lookup.in_overflow
            && let Some(every) = self.wants_sweep(lookup)
        {
            drop(leaf);
            let sweeps = if every == SWEEP_WHEN_FULL_EVERY { MAX_SWEEPS_FOR_A_KEY } else { 1 };
            (0..sweeps).all(|_| {
                self.sweep(policy, lookup.now, every) && self.wants_sweep(lookup).is_some()
            });
            leaf = self.tree.lock(lookup.key);
            found = leaf.shard.find(lookup.key);
        }
        match found {
            Some(at) => {
                let mut found = Found { table: self, leaf, at };
                found.visit(lookup.now, |visit| _ = work(visit));
                let history = &mut found.leaf.shard.history;
                if history.room < Room::Plenty {
                    self.account(history, 0, 0);
                }
                mem::take(&mut history.has_merged)
            }
            None => self.visit_absent(leaf, policy, lookup, work),
        }
    }

    /// Like [`Self::visit`], but a key that is not in the table stays out of it.
    pub(crate) fn look(
        &self,
        policy: &impl Policy<State = S>,
        lookup: &Lookup,
        work: &mut dyn FnMut(Visit<'_, S>),
    ) {
        let leaf = self.tree.lock(lookup.key);
        match (leaf.shard.find(lookup.key), self.bounds.as_deref()) {
            (Some(at), _) => Found { table: self, leaf, at }.visit(lookup.now, work),
            (None, Some(bounds)) if bounds.has_overflow.load(Acquire) => {
                let lookup = &Lookup { in_overflow: true, ..*lookup };
                self.visit_absent(leaf, policy, lookup, &mut |visit| {
                    work(visit);
                    Spent::default()
                });
            }
            (None, _) => {
                let (allowance, history) = &mut Default::default();
                work(Visit { allowance, history, loans: None, now: lookup.now, place: Place::Own });
            }
        }
    }

    #[cfg(feature = "state")]
    pub(super) fn with_overflow<T>(&self, work: impl FnOnce(&mut Overflow<S>) -> T) -> Option<T> {
        self.bounds.as_ref().map(|bounds| bounds.with_overflow(work))
    }

    /// Until when a key that is forgotten could come back with counts or a hold from the overflow.
    pub(crate) fn overflows_until(&self) -> Nanos {
        self.bounds.as_ref().map_or(0, |bounds| bounds.overflow.lock().empty_at())
    }

    /// If a new key has no room and a sweep is due, the time between sweeps.
    fn wants_sweep(&self, lookup: &Lookup) -> Option<Nanos> {
        let bounds = self.bounds.as_deref()?;
        let room = bounds.share.room();
        let every =
            if room == Room::Plenty { SWEEP_WHEN_FULL_EVERY } else { SWEEP_WHEN_SHORT_EVERY };
        ((room < Room::NewKeys || bounds.is_full(lookup)) && bounds.is_due(lookup.now, every))
            .then_some(every)
    }

    fn visit_absent(
        &self,
        mut leaf: Leaf<'_, S>,
        policy: &impl Policy<State = S>,
        lookup: &Lookup,
        work: &mut dyn FnMut(Visit<'_, S>) -> Spent,
    ) -> bool {
        let bounds = self.bounds.as_deref().expect("a single allowance is never absent");
        let shard = &mut *leaf.shard;
        shard.now = shard.now.max(lookup.now);
        shard.history.set_room(bounds.share.room());
        let (lookup, before) = (&Lookup { now: shard.now, ..*lookup }, shard.own_size());
        let is_short = shard.history.room < Room::NewKeys;
        let allowance = match () {
            () if lookup.in_overflow || is_short || bounds.is_full(lookup) => None,
            // Only a key of this shard can matter, and it overflowed under this lock.
            () if !bounds.has_overflow.load(Acquire) => Some(Allowance::default()),
            () => bounds.overflow.lock().leave(policy, lookup, &mut shard.history),
        };
        let Some(mut allowance) = allowance else {
            bounds.with_overflow(|overflow| {
                overflow.uses += u64::from(!lookup.in_overflow);
                let lookup = &Lookup { now: bounds.advance_overflow(lookup.now), ..*lookup };
                overflow.visit(policy, lookup, &bounds.share, work);
            });
            return is_short && !lookup.in_overflow;
        };

        shard.now = shard.now.max(bounds.overflow_now.load(Relaxed));
        let (history, now) = (&mut shard.history, shard.now);
        work(Visit { allowance: &mut allowance, history, loans: None, now, place: Place::Own });
        let (mut heap_size, has_merged) = (0, mem::take(&mut history.has_merged));
        if !shard::is_idle(policy, &allowance, now) {
            heap_size = allowance.heap_size();
            shard.insert(lookup.key, allowance);
            bounds.len.fetch_add(1, Relaxed);
        }
        bounds.share.resize(before, shard.own_size() + heap_size);
        if let Some((before, after)) = leaf.split(policy) {
            bounds.share.resize(before, after);
        }
        has_merged
    }

    #[cold]
    pub(super) fn account(&self, history: &mut History, before: usize, after: usize) {
        if let Some(bounds) = &self.bounds {
            bounds.share.resize(before, after);
            history.set_room(bounds.share.room());
        }
    }

    /// Sweeps the next shard, unless the last round began less than `every` ago. Says if it did.
    pub(crate) fn sweep(&self, policy: &impl Policy<State = S>, now: Nanos, every: Nanos) -> bool {
        let Some(bounds) = self.bounds.as_deref() else { return false };
        let cursor = bounds.cursor.try_lock().filter(|_| bounds.is_due(now, every));
        let Some(mut cursor) = cursor else { return false };
        let key = cursor.unwrap_or_else(|| {
            bounds.round_began.store(now, Relaxed);
            0
        });
        let mut leaf = self.tree.lock(key);
        let (len, size) = (leaf.shard.len, leaf.shard.size());
        leaf.shard.history.set_room(bounds.share.room());
        let is_crowded = every < SWEEP_EVERY
            || bounds.has_overflow.load(Relaxed)
            || bounds.len.load(Relaxed) > FEW_KEYS;
        leaf.shard.sweep(policy, now, is_crowded);
        bounds.len.fetch_sub(len - leaf.shard.len, Relaxed);
        bounds.share.resize(size, leaf.shard.size());

        *cursor = leaf.first_key_after(key);
        drop(leaf);
        if cursor.is_none() {
            bounds.with_overflow(|overflow| overflow.sweep(policy, bounds.advance_overflow(now)));
            bounds.swept_at.store(bounds.round_began.load(Relaxed), Relaxed);
        }
        true
    }

    /// Spreads out the counts for a shorter period. A day's newest bucket would otherwise put an
    /// hour of requests in the last minute.
    pub(crate) fn refine(&self, policy: &impl Policy<State = S>, fine: &Span, now: Nanos) {
        for mut leaf in self.tree.leaves() {
            let before = leaf.shard.size();
            leaf.shard.refine(policy, fine, now);
            let after = leaf.shard.size();
            self.account(&mut leaf.shard.history, before, after);
        }
    }

    /// Frees the keys of up to so many shards, so that the last request to let go of the table does
    /// not have to. Says whether there were any.
    pub(crate) fn clear(&self, shards: usize) -> bool {
        let Some(bounds) = &self.bounds else { return false };
        let mut cleared = 0;
        for mut leaf in self.tree.leaves().filter(|leaf| leaf.shard.size() > 0).take(shards) {
            leaf.shard.loans.recall(|_, _| true, |_, _| {});
            let old = mem::take(&mut *leaf.shard);
            drop(leaf);
            bounds.len.fetch_sub(old.len, Relaxed);
            bounds.share.resize(old.size(), 0);
            cleared += 1;
        }
        if cleared < shards {
            drop(bounds.with_overflow(mem::take));
        }
        cleared > 0
    }

    /// The number of keys, and how often one had no room.
    pub(crate) fn key_counts(&self) -> Option<(u64, u64)> {
        let bounds = self.bounds.as_ref()?;
        Some((bounds.len.load(Relaxed) as u64, bounds.overflow.lock().uses))
    }

    /// Locks one shard after another, for `work` that only reads.
    pub(crate) fn look_at_all(
        &self,
        policy: &impl Policy<State = S>,
        now: Nanos,
        mut work: impl FnMut(u64, Visit<'_, S>),
    ) {
        for mut leaf in self.tree.leaves() {
            leaf.shard.recall_loans(policy);
            for at in 0..leaf.shard.slots.len() {
                let key = leaf.shard.slots[at].0;
                if key != shard::FREE {
                    let mut found = Found { table: self, leaf, at };
                    found.visit(now, |visit| work(key, visit));
                    leaf = found.leaf;
                }
            }
        }
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Allowance<S>)) {
        self.tree.leaves().for_each(|leaf| leaf.shard.allowances().for_each(&mut visit));
    }
}

/// An allowance that is in the table, locked.
pub(crate) struct Found<'a, S> {
    table: &'a Table<S>,
    leaf: Leaf<'a, S>,
    at: usize,
}

impl<S: State> Found<'_, S> {
    #[inline(always)]
    pub(crate) fn visit(&mut self, now: Nanos, work: impl FnOnce(Visit<'_, S>)) {
        let Shard { now: latest, slots, loans, history, .. } = &mut *self.leaf.shard;
        *latest = now.max(*latest);
        let allowance = &mut slots[self.at].1;
        let before = allowance.heap_size() + history.heap_size;
        work(Visit { allowance, history, loans: Some(loans), now: *latest, place: Place::Own });

        let after = allowance.heap_size() + history.heap_size;
        if after != before {
            self.table.account(history, before, after);
        }
    }
}

impl<S: State> Bounds<S> {
    fn is_full(&self, lookup: &Lookup) -> bool {
        self.len.load(Relaxed) >= lookup.max_keys as usize
    }

    /// A round that is under way is always due, since `swept_at` moves only when it ends.
    fn is_due(&self, now: Nanos, every: Nanos) -> bool {
        let swept_at = self.swept_at.load(Relaxed);
        now >= swept_at + every || self.round_began.load(Relaxed) != swept_at
    }

    /// The time for the overflow to use. The caller holds its lock.
    fn advance_overflow(&self, now: Nanos) -> Nanos {
        self.overflow_now.fetch_max(now, Relaxed).max(now)
    }

    fn with_overflow<T>(&self, work: impl FnOnce(&mut Overflow<S>) -> T) -> T {
        let mut overflow = self.overflow.lock();
        let before = overflow.size();
        let result = work(&mut overflow);
        self.share.resize(before, overflow.size());
        self.has_overflow.store(!overflow.is_empty(), Release);
        result
    }
}
