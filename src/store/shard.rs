//! The allowances under one lock.
//!
//! They lie in one array, searched from a slot that the key gives. So a look-up is one cache miss,
//! where a general hash map has two, and the array can grow by less than doubling.

use std::mem;

use super::{Allowance, History, Loans, Policy, Room, State};
use crate::clock::Nanos;
use crate::window::Span;

/// No key is zero.
pub(super) const FREE: u64 = 0;
const MIN_SLOTS: usize = 8;

/// In this order, the fields that every request uses come first.
#[derive(Default)]
#[repr(C)]
pub(super) struct Shard<S> {
    /// The latest time seen. A key that was forgotten must not come back at a time when it was live.
    pub(super) now: Nanos,
    pub(super) slots: Box<[(u64, Allowance<S>)]>,
    pub(super) loans: Loans,
    pub(super) history: History,
    pub(super) len: usize,
}

impl<S: State> Shard<S> {
    /// The slot that holds `key`, or else the free one where it belongs.
    #[inline]
    fn seek(slots: &[(u64, Allowance<S>)], key: u64) -> Result<usize, usize> {
        // The high bits have chosen the shard.
        let mut at = (((key & 0xffff_ffff) * slots.len() as u64) >> 32) as usize;
        loop {
            match slots.get(at) {
                Some((held, _)) if *held == key => return Ok(at),
                Some((FREE, _)) => return Err(at),
                Some(_) => at += 1,
                None if at == 0 => return Err(at),
                None => at = 0,
            }
        }
    }

    #[inline]
    pub(super) fn find(&self, key: u64) -> Option<usize> {
        Self::seek(&self.slots, key).ok()
    }

    /// Adds a key that is not there yet, and returns its slot.
    pub(super) fn insert(&mut self, key: u64, allowance: Allowance<S>) -> usize {
        self.len += 1;
        if self.len * 4 > self.slots.len() * 3 {
            self.resize();
        }
        self.put(key, allowance)
    }

    fn put(&mut self, key: u64, allowance: Allowance<S>) -> usize {
        let (Ok(at) | Err(at)) = Self::seek(&self.slots, key);
        self.slots[at] = (key, allowance);
        at
    }

    /// Makes the array a little over half full.
    fn resize(&mut self) {
        let slots = (0..(self.len * 9 / 5).max(MIN_SLOTS)).map(|_| Default::default()).collect();
        for (key, allowance) in mem::replace(&mut self.slots, slots) {
            if key != FREE {
                self.put(key, allowance);
            }
        }
    }

    pub(super) fn allowances(&self) -> impl Iterator<Item = &Allowance<S>> {
        self.slots.iter().filter(|(key, _)| *key != FREE).map(|(_, allowance)| allowance)
    }

    /// The bytes of all but what the allowances point to.
    pub(super) fn own_size(&self) -> usize {
        size_of_val(&*self.slots) + self.history.heap_size
    }

    pub(super) fn size(&self) -> usize {
        self.own_size() + self.allowances().map(Allowance::heap_size).sum::<usize>()
    }

    pub(super) fn recall_loans(&mut self, policy: &impl Policy<State = S>) {
        let Self { slots, loans, history, .. } = self;
        let count = |key, uses| {
            if let Ok(at) = Self::seek(slots, key) {
                policy.add_uses(&mut slots[at].1, history, uses);
            }
        };
        loans.recall(|_, _| true, count);
    }

    /// Forgets the keys that are idle. Short of room, it merges the buckets of the others.
    pub(super) fn sweep(&mut self, policy: &impl Policy<State = S>, now: Nanos, is_crowded: bool) {
        self.recall_loans(policy);
        self.now = self.now.max(now);
        self.forget_idle(policy, is_crowded);
        if self.len * 3 < self.slots.len() && self.slots.len() > MIN_SLOTS {
            self.resize();
        }
        let Some(span) = &policy.span(self.now) else { return };
        self.history.expire(span, self.now);
        if self.history.room < Room::Plenty {
            let mut merged = History::with_room(self.history.room);
            for count in self.slots.iter_mut().flat_map(|(_, it)| it.counts()) {
                count.repack(&mut self.history, &mut merged, span, self.now);
            }
            self.history = merged;
        }
    }

    /// Cuts up the buckets into those of the span `fine`.
    pub(super) fn refine(&mut self, policy: &impl Policy<State = S>, fine: &Span, now: Nanos) {
        let Some(coarse) = &policy.span(now) else { return };
        self.recall_loans(policy);
        self.now = self.now.max(now);
        let mut refined = History::with_room(self.history.room);
        for count in self.slots.iter_mut().flat_map(|(_, it)| it.counts()) {
            count.refine(&mut self.history, &mut refined, [coarse, fine], self.now);
        }
        self.history = refined;
    }

    fn forget_idle(&mut self, policy: &impl Policy<State = S>, is_crowded: bool) {
        let Some(free) = self.slots.iter().position(|(key, _)| *key == FREE) else { return };
        // A search ends at a free slot, so the keys behind a new gap are put in again.
        let mut has_gap = false;
        for at in (free..self.slots.len()).chain(0..free) {
            let (key, allowance) = &mut self.slots[at];
            allowance.prune(self.now);
            if *key == FREE {
                has_gap = false;
            } else if is_idle(policy, allowance, self.now)
                && (is_crowded || !policy.is_worth_keeping(allowance))
            {
                (self.slots[at], self.len, has_gap) = (Default::default(), self.len - 1, true);
            } else if has_gap {
                let (key, allowance) = mem::take(&mut self.slots[at]);
                self.put(key, allowance);
            }
        }
    }

    /// Moves all the keys to the shards that `part_of` picks for them.
    pub(super) fn split(
        &mut self,
        policy: &impl Policy<State = S>,
        parts: usize,
        part_of: impl Fn(u64) -> usize,
    ) -> Vec<Self> {
        self.recall_loans(policy);
        let Self { now, slots, mut history, .. } = mem::take(self);
        let part = |_| Self { now, history: History::with_room(history.room), ..Self::default() };
        let (mut parts, span): (Vec<_>, _) = ((0..parts).map(part).collect(), policy.span(now));
        for (key, mut allowance) in slots.into_iter().filter(|(key, _)| *key != FREE) {
            let part = &mut parts[part_of(key)];
            if let Some(span) = &span {
                for count in allowance.counts() {
                    count.repack(&mut history, &mut part.history, span, now);
                }
            }
            part.insert(key, allowance);
        }
        parts
    }
}

#[inline]
pub(super) fn is_idle<P: Policy>(policy: &P, allowance: &Allowance<P::State>, now: Nanos) -> bool {
    policy.is_idle(allowance, now) && allowance.has_idle_extensions(now)
}
