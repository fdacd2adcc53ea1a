//! Counts for any number of keys in bounded memory, which may be too high but never too low.
//!
//! This is a count-min sketch with conservative update. A key has four counters, shared with other
//! keys, and its count is the least of them. Counters can't expire one by one, so there is a
//! generation of them for each quarter of a period, and each expires whole.

use std::array;
use std::collections::VecDeque;

use super::{Counting, History, Lookup, Policy};
use crate::clock::Nanos;
use crate::window::TallyBucket;

const GENERATIONS_IN_A_PERIOD: u64 = 4;
/// A longer period after a reload could otherwise keep more alive.
const MAX_GENERATIONS: usize = GENERATIONS_IN_A_PERIOD as usize + 1;

#[derive(Default)]
pub(super) struct Sketch {
    generations: VecDeque<Generation>,
    /// That of the rule's last version that counted.
    counting: Counting,
}

struct Generation {
    words: Box<[u64]>,
    /// The bits of a counter: as few as hold the rule's limit. A full counter is over any limit.
    width: u32,
    opened: Nanos,
    last: Nanos,
}

impl Generation {
    fn new(bytes: usize, most: u32, now: Nanos) -> Self {
        let width = (u64::from(most) + 2).next_power_of_two().ilog2().next_power_of_two();
        let words = vec![0; (bytes / 8).max(1)].into();
        Self { words, width: width.clamp(4, 32), opened: now, last: now }
    }

    fn full(&self) -> u64 {
        (1 << self.width) - 1
    }

    /// The word and the shift of each of the key's counters.
    fn counters(&self, key: u64) -> [(usize, u32); 4] {
        let counters = (self.words.len() * 64) as u64 / u64::from(self.width);
        let mut hash = key;
        array::from_fn(|_| {
            hash = (hash ^ hash >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let bit = (((hash >> 32) * counters) >> 32) * u64::from(self.width);
            ((bit / 64) as usize, (bit % 64) as u32)
        })
    }

    fn read(&self, (word, shift): (usize, u32)) -> u64 {
        self.words[word] >> shift & self.full()
    }

    fn count(&self, key: u64) -> u64 {
        self.counters(key).into_iter().map(|at| self.read(at)).fold(u64::MAX, u64::min)
    }

    fn add(&mut self, key: u64, added: u32) {
        let count = (self.count(key) + u64::from(added)).min(self.full());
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

    pub(super) fn expire(&mut self, counting: Option<Counting>, now: Nanos) {
        self.counting = counting.unwrap_or(self.counting);
        // One at a time, since freeing one takes a while.
        if self.generations.front().is_some_and(|oldest| oldest.last + self.counting.period <= now)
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
        let (Counting { period, most }, mut last) = (policy.counting().unwrap_or(self.counting), 0);
        for generation in self.generations.iter().filter(|it| lookup.now < it.last + period) {
            let count = match generation.count(lookup.key) {
                0 => continue,
                full if full == generation.full() => full.max(most.into()),
                count => count,
            };
            last = generation.last;
            policy.add_counted(state, history, TallyBucket { last, count }, lookup);
        }
        last
    }

    /// When what was counted up to `last` has expired, whatever is added for other keys.
    pub(super) fn clear_at(last: Nanos, counting: Counting) -> Nanos {
        last + counting.period / GENERATIONS_IN_A_PERIOD + counting.period
    }

    /// `bytes` is the size of a new generation, if one is due.
    pub(super) fn add(&mut self, key: u64, added: u32, now: Nanos, bytes: usize) {
        let length = self.counting.period / GENERATIONS_IN_A_PERIOD;
        if self.generations.len() < MAX_GENERATIONS
            && self.generations.back().is_none_or(|it| it.opened + length < now)
        {
            self.generations.push_back(Generation::new(bytes, self.counting.most, now));
        }
        if let Some(newest) = self.generations.back_mut() {
            newest.last = newest.last.max(now);
            newest.add(key, added);
        }
    }
}
