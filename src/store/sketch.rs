//! Counts for any number of keys in bounded memory, which may be too high but never too low.
//!
//! This is a count-min sketch with conservative update. A key has four counters, shared with other
//! keys, and its count is the least of them. Counters can't expire one by one, so there is a
//! generation of them for each quarter of a period, and each expires whole.

use std::array;
use std::collections::VecDeque;

use super::{History, Lookup, Policy, SketchWindow};
use crate::clock::Nanos;
use crate::rule::MAX_AMOUNT;
use crate::window::TallyBucket;

const GENERATIONS_IN_A_PERIOD: u64 = 4;
/// A longer period after a reload could otherwise keep more alive.
const MAX_GENERATIONS: usize = GENERATIONS_IN_A_PERIOD as usize + 1;

#[derive(Clone, Default)]
#[cfg_attr(feature = "state", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Sketch {
    generations: VecDeque<Generation>,
    /// That of the rule's last version that counted.
    sketch_window: SketchWindow,
}

#[derive(Clone)]
#[cfg_attr(feature = "state", derive(serde::Serialize, serde::Deserialize))]
struct Generation {
    words: Box<[u64]>,
    /// The bits of a counter: as few as hold the rule's limit. A full counter is over any limit.
    width: u32,
    opened: Nanos,
    last: Nanos,
}

/// The places of a key, among so many.
pub(super) fn spread<const N: usize>(mut key: u64, places: u64) -> [u64; N] {
    array::from_fn(|_| {
        key = (key ^ key >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((key >> 32) * places) >> 32
    })
}

impl Generation {
    fn new(bytes: usize, most: u64, now: Nanos) -> Self {
        let width = (most + 2).next_power_of_two().ilog2().next_power_of_two();
        let words = vec![0; (bytes / 8).max(1)].into();
        Self { words, width: width.clamp(4, 64), opened: now, last: now }
    }

    fn full(&self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    /// The word and the shift of each of the key's counters.
    fn counters(&self, key: u64) -> [(usize, u32); 4] {
        let counters = (self.words.len() * 64) as u64 / u64::from(self.width);
        spread(key, counters).map(|counter| {
            let bit = counter * u64::from(self.width);
            ((bit / 64) as usize, (bit % 64) as u32)
        })
    }

    fn read(&self, (word, shift): (usize, u32)) -> u64 {
        self.words[word] >> shift & self.full()
    }

    fn count(&self, key: u64) -> u64 {
        self.counters(key).into_iter().map(|at| self.read(at)).fold(u64::MAX, u64::min)
    }

    fn add(&mut self, key: u64, added: u64) {
        let count = self.count(key).saturating_add(added).min(self.full());
        for at @ (word, shift) in self.counters(key) {
            self.words[word] += count.saturating_sub(self.read(at)) << shift;
        }
    }
}

impl Sketch {
    pub(super) fn is_empty(&self) -> bool {
        self.generations.is_empty()
    }

    pub(super) fn heap_size(&self) -> usize {
        self.generations.iter().map(|generation| size_of_val(&*generation.words)).sum()
    }

    /// When all that is counted so far has expired.
    pub(super) fn empty_at(&self) -> Nanos {
        self.generations.back().map_or(0, |newest| self.sketch_window.expiry(newest.last))
    }

    pub(super) fn expire(&mut self, sketch_window: Option<SketchWindow>, now: Nanos) {
        self.sketch_window = sketch_window.unwrap_or(self.sketch_window);
        // One at a time, since freeing one takes a while.
        if self
            .generations
            .front()
            .is_some_and(|oldest| self.sketch_window.expiry(oldest.last) <= now)
        {
            self.generations.pop_front();
        }
    }

    /// Has `state` spend all that its key may have spent, and returns when the last of it was.
    pub(super) fn apply<P: Policy>(
        &self,
        policy: &P,
        lookup: &Lookup,
        state: &mut P::State,
        history: &mut History,
    ) -> Nanos {
        let (sketch_window, mut last) =
            (policy.sketch_window(lookup.now).unwrap_or(self.sketch_window), 0);
        for generation in
            self.generations.iter().filter(|it| lookup.now < sketch_window.expiry(it.last))
        {
            let count = match generation.count(lookup.key) {
                0 => continue,
                full if full == generation.full() => {
                    full.max(sketch_window.most).max(lookup.limit).min(MAX_AMOUNT)
                }
                count => count.min(MAX_AMOUNT),
            };
            last = generation.last;
            policy.add_estimate(state, history, TallyBucket { last, count }, lookup);
        }
        last
    }

    /// When what was counted up to `last` has expired, whatever is added for other keys.
    pub(super) fn clear_at(last: Nanos, sketch_window: SketchWindow) -> Nanos {
        sketch_window.window.map_or(
            last + sketch_window.period / GENERATIONS_IN_A_PERIOD + sketch_window.period,
            |(_, ends)| ends,
        )
    }

    /// `bytes` is the size of a new generation, if one is due.
    pub(super) fn add(&mut self, key: u64, added: u64, now: Nanos, bytes: usize) {
        let (began, _) = self.sketch_window.window.unwrap_or_default();
        let now = now.max(began);
        let length = self.sketch_window.period / GENERATIONS_IN_A_PERIOD;
        if self.generations.len() < MAX_GENERATIONS
            && self.generations.back().is_none_or(|it| it.opened + length < now || it.last < began)
        {
            self.generations.push_back(Generation::new(bytes, self.sketch_window.most, now));
        }
        if let Some(newest) = self.generations.back_mut() {
            newest.last = newest.last.max(now);
            newest.add(key, added);
        }
    }
}
