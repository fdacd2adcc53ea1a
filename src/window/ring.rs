//! The lock-free ring under every `LeapArray`.
//!
//! A slot has several counters but compare-and-swap moves one word, so "claim the slot, then
//! clear it" would wipe what another thread adds in between. Instead each word carries the
//! generation of the slot that it was written for. Claiming a slot starts a new generation, which
//! makes all its counters read as zero in one step.

use std::array;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::Geometry;
use crate::clock::Nanos;
use crate::sync::AtomicU64;

/// The value at which a counter saturates.
pub(super) const MAX_VALUE: u64 = u64::MAX >> 8;

fn pack(value: u64, generation: u8) -> u64 {
    value.min(MAX_VALUE) << 8 | u64::from(generation)
}

fn unpack(word: u64) -> (u64, u8) {
    (word >> 8, word as u8)
}

fn value_in(word: u64, generation: u8) -> u64 {
    let (value, written_for) = unpack(word);
    if written_for == generation { value } else { 0 }
}

#[derive(Debug)]
pub(crate) struct Ring<const N: usize> {
    geometry: Geometry,
    newest: AtomicU64,
    slots: Box<[Slot<N>]>,
}

#[derive(Debug)]
struct Slot<const N: usize> {
    /// One more than the index of the bucket that the slot holds, or zero if it never held one.
    head: AtomicU64,
    counters: [AtomicU64; N],
}

impl<const N: usize> Ring<N> {
    pub(crate) fn new(geometry: Geometry) -> Self {
        let empty =
            |_| Slot { head: AtomicU64::new(0), counters: array::from_fn(|_| AtomicU64::new(0)) };
        Self {
            geometry,
            newest: AtomicU64::new(0),
            slots: (0..geometry.buckets()).map(empty).collect(),
        }
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// Replaces each counter of the bucket at `now` with `merge(its position, its value)`.
    pub(crate) fn update(&self, now: Nanos, merge: impl Fn(usize, u64) -> u64) {
        let mut index = self.geometry.index(now);
        let newest = self.newest.load(Acquire);
        if index > newest {
            self.newest.fetch_max(index, AcqRel);
        } else {
            index = newest;
        }

        let slot = &self.slots[self.geometry.slot_of(index)];
        let _ = slot.head.fetch_update(AcqRel, Acquire, |head| {
            let (held, generation) = unpack(head);
            (held <= index).then(|| pack(index + 1, generation.wrapping_add(1)))
        });
        // Every counter is visited, so none keeps a generation long enough for it to come round.
        for (position, counter) in slot.counters.iter().enumerate() {
            let _ = counter.fetch_update(AcqRel, Acquire, |word| {
                // Read after the counter, so that it is never the older of the two.
                let (_, generation) = unpack(slot.head.load(Acquire));
                let merged = pack(merge(position, value_in(word, generation)), generation);
                (merged != word).then_some(merged)
            });
        }
    }

    /// The start and counters of each bucket in the window that ends at `now`, oldest first.
    pub(crate) fn live(&self, now: Nanos) -> impl Iterator<Item = (Nanos, [u64; N])> {
        let last = self.geometry.index(now).max(self.newest.load(Acquire));
        let first = (last + 1).saturating_sub(self.geometry.buckets().into());
        (first..=last).filter_map(|index| {
            let slot = &self.slots[self.geometry.slot_of(index)];
            let head = slot.head.load(Acquire);
            let (held, generation) = unpack(head);
            if held != index + 1 {
                return None;
            }
            let mut values = [0; N];
            for (value, counter) in values.iter_mut().zip(&slot.counters) {
                *value = value_in(counter.load(Acquire), generation);
            }
            // A slot that was claimed meanwhile no longer holds this bucket.
            (slot.head.load(Acquire) == head).then(|| (self.geometry.start_of(index), values))
        })
    }
}
