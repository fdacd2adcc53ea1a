//! Two short lists of a rule's clients: the most refused and the fullest. Tables know only hashes, so
//! these are also the only places that know who a client is.

use std::sync::Arc;

use super::budget::Share;
use super::{Budget, Room};
use crate::clock::{Nanos, SECOND};
use crate::rule::Label;

const MINUTE: Nanos = 60 * SECOND;
/// For how many minutes refusals count, the present one included.
const MINUTES: usize = 10;
const MOST_REFUSED: usize = 64;
const FULLEST: usize = 128;

#[derive(Clone)]
pub(crate) struct ClientName {
    /// The same on all replicas.
    pub(crate) id: u128,
    pub(crate) label: Label,
    /// The limit of its tier.
    pub(crate) limit: u64,
}

/// The keys that one thread has refused most. A new key wears down one of them, in turns, and takes its
/// place if nothing is left. So a key with over one refusal in 32 stays, whatever else comes.
#[derive(Default)]
pub(crate) struct MostRefused {
    /// A byte of each key, so that eight are compared at once.
    tags: [[u8; 32]; MOST_REFUSED / 32],
    entries: Vec<Refused>,
    next_worn: usize,
}

struct Refused {
    key: u64,
    weight: u32,
    minute: u64,
    /// By the minute's number, modulo their count.
    counts: [u32; MINUTES],
    name: Option<Box<ClientName>>,
}

impl Refused {
    #[inline]
    fn move_to(&mut self, minute: u64) {
        if self.minute < minute {
            self.age(minute);
        }
    }

    #[cold]
    fn age(&mut self, minute: u64) {
        self.minute = self.minute.max(minute.saturating_sub(MINUTES as u64));
        while self.minute < minute {
            self.minute += 1;
            self.counts[self.minute as usize % MINUTES] = 0;
            self.weight = (self.weight / 2).min(self.total());
        }
    }

    fn total(&self) -> u32 {
        self.counts.iter().fold(0, |sum, count| sum.saturating_add(*count))
    }
}

fn tag(key: u64) -> u8 {
    (key >> 8) as u8
}

impl MostRefused {
    #[inline]
    fn find(&self, key: u64) -> Option<usize> {
        const ONES: u64 = u64::MAX / 255;
        let words =
            self.tags.as_flattened().as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
        for (word, tags) in words.enumerate() {
            // The high bit of each byte that is the key's tag, and now and then of another.
            let differences = tags ^ (ONES * u64::from(tag(key)));
            let mut candidates = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
            while candidates != 0 {
                let at = 8 * word + candidates.trailing_zeros() as usize / 8;
                if self.entries.get(at).is_some_and(|entry| entry.key == key) {
                    return Some(at);
                }
                candidates &= candidates - 1;
            }
        }
        None
    }

    /// `find_name` is asked only for a key that gets a free place, so that a flood stays cheap. Says
    /// whether the key still needs a name, which in a flood it does only once it has come again.
    #[inline]
    pub(crate) fn add(
        &mut self,
        key: u64,
        now: Nanos,
        find_name: impl FnOnce() -> Option<ClientName>,
    ) -> bool {
        let (minute, is_crowded) = (now / MINUTE, self.entries.len() == MOST_REFUSED);
        let found = self.find(key);
        let Some(at) = found.or_else(|| self.make_room(key, minute, find_name)) else {
            return false;
        };
        let entry = &mut self.entries[at];
        entry.move_to(minute);
        let count = &mut entry.counts[entry.minute as usize % MINUTES];
        (*count, entry.weight) = (count.saturating_add(1), entry.weight.saturating_add(1));
        entry.name.is_none() && (found.is_some() || !is_crowded)
    }

    fn make_room(
        &mut self,
        key: u64,
        minute: u64,
        find_name: impl FnOnce() -> Option<ClientName>,
    ) -> Option<usize> {
        let new = |name: Option<ClientName>| Refused {
            key,
            weight: 0,
            minute,
            counts: [0; MINUTES],
            name: name.map(Box::new),
        };
        if self.entries.len() < MOST_REFUSED {
            self.tags.as_flattened_mut()[self.entries.len()] = tag(key);
            self.entries.push(new(find_name()));
            return Some(self.entries.len() - 1);
        }
        self.next_worn = (self.next_worn + 1) % MOST_REFUSED;
        let worn = &mut self.entries[self.next_worn];
        worn.move_to(minute);
        if worn.weight > 0 {
            worn.weight -= 1;
            return None;
        }
        *worn = new((worn.total() == 0).then(find_name).flatten());
        self.tags.as_flattened_mut()[self.next_worn] = tag(key);
        Some(self.next_worn)
    }

    /// Names the key, if it is on the list.
    pub(crate) fn name(&mut self, key: u64, name: impl FnOnce() -> ClientName) {
        if let Some(at) = self.find(key) {
            self.entries[at].name.get_or_insert_with(|| name().into());
        }
    }

    /// Each key with its refusals since it came onto the list, and its name if that is known.
    pub(crate) fn iter(
        &mut self,
        now: Nanos,
    ) -> impl Iterator<Item = (u64, u64, Option<&ClientName>)> {
        self.entries.iter_mut().map(move |entry| {
            entry.move_to(now / MINUTE);
            (entry.key, entry.total().into(), entry.name.as_deref())
        })
    }
}

/// The keys that were fullest when a request of theirs was sampled.
#[derive(Default)]
pub(crate) struct Fullest {
    /// Each with its fullness, and the time at which that has faded to nothing.
    keys: Vec<(u64, f32, Nanos)>,
    names: Vec<ClientName>,
    share: Option<Share>,
}

impl Fullest {
    /// Within `memory`, all that a key has used would be back.
    pub(crate) fn offer(
        &mut self,
        key: u64,
        fullness: f32,
        (now, memory): (Nanos, Nanos),
        budget: &Arc<Budget>,
        name: impl FnOnce() -> ClientName,
    ) {
        let new = (key, fullness, now.saturating_add(memory));
        let (mut least, mut least_at) = (f32::MAX, 0);
        for (at, &(known, fullness, fades_at)) in self.keys.iter().enumerate() {
            if known == key {
                return self.keys[at] = new;
            }
            let left = fullness * fades_at.saturating_sub(now) as f32;
            if left < least {
                (least, least_at) = (left, at);
            }
        }
        if self.keys.len() < self.keys.capacity() || self.grow(budget) {
            self.keys.push(new);
            self.names.push(name());
        } else if least < fullness * memory as f32 {
            (self.keys[least_at], self.names[least_at]) = (new, name());
        }
    }

    /// Says whether it did. Every rule may have a few, whatever the others have taken.
    fn grow(&mut self, budget: &Arc<Budget>) -> bool {
        let (share, more) =
            (self.share.get_or_insert_with(|| Share::new(budget.clone())), self.keys.len().max(2));
        let may_grow =
            self.keys.is_empty() || self.keys.len() < FULLEST && share.room() == Room::Plenty;
        if may_grow {
            share.resize(0, more * (size_of::<(u64, f32, Nanos)>() + size_of::<ClientName>()));
            self.keys.reserve_exact(more);
            self.names.reserve_exact(more);
        }
        may_grow
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &ClientName)> {
        self.keys.iter().map(|(key, ..)| *key).zip(&self.names)
    }
}
