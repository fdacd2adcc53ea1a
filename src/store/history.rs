//! The closed buckets of all the keys of one shard.
//!
//! A list for each key would cost an allocation, and a cache miss whenever a bucket closes. Here a
//! bucket is appended to a log and linked to the key's one before, and the log expires from its
//! head. It is read only near a limit, or for a quota.

use std::collections::VecDeque;
use std::mem;

use super::Room;
use crate::clock::Nanos;
use crate::window::{Expiry, Span, Tally, TallyBucket};

const CHUNK: usize = 128;
/// Positions wrap at 24 bits, and a log stays far shorter than that.
const POSITIONS: u32 = 1 << 24;
const MAX_CHUNKS: usize = POSITIONS as usize / CHUNK / 4;
/// A record's time wraps after two years, and the longest period is one.
const TIMES: Nanos = 1 << 56;

/// The place of a record in the log.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position([u8; 3]);

#[derive(Clone, Copy)]
struct Record {
    last: [u8; 7],
    previous: Position,
    count: u16,
}

#[derive(Default)]
struct Chunk {
    records: Vec<Record>,
    last: Nanos,
}

/// In this order, the fields that every request uses come first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct History {
    /// What the table could afford when it last looked.
    pub(crate) room: Room,
    /// Whether a bucket was merged into a later one since the table last asked.
    pub(super) has_merged: bool,
    /// The position of the first record of `open`.
    open_at: u32,
    pub(super) heap_size: usize,
    open: Chunk,
    full: VecDeque<Chunk>,
    /// Where a key's buckets are laid out to be read.
    pub(super) scratch: Tally,
}

impl History {
    pub(super) fn with_room(room: Room) -> Self {
        Self { room, ..Self::default() }
    }

    pub(super) fn set_room(&mut self, room: Room) {
        self.room = if self.full.len() < MAX_CHUNKS { room } else { Room::Nothing };
    }

    /// Must be called when the log or the scratch tally may have changed in size.
    pub(super) fn measure(&mut self) {
        self.heap_size = (self.full.len() * CHUNK + self.open.records.capacity())
            * size_of::<Record>()
            + self.full.capacity() * size_of::<Chunk>()
            + self.scratch.heap_size();
    }

    /// The buckets that there is room for: the rule's own, two in a period, or one for all time.
    pub(super) fn affordable(&self, span: &Span) -> Span {
        match self.room {
            Room::Plenty => *span,
            Room::NewKeys | Room::OldKeys => Span::new(span.period, 2, Expiry::LastEvent),
            Room::Nothing => Span::new(1 << 62, 1, Expiry::LastEvent),
        }
    }

    /// Whether a lack of room puts events at `time` in the earlier bucket that ended at `last`.
    #[inline]
    pub(super) fn merges(&mut self, span: &Span, last: Nanos, time: Nanos) -> bool {
        self.room < Room::Plenty && self.merges_when_short(span, last, time)
    }

    #[cold]
    fn merges_when_short(&mut self, span: &Span, last: Nanos, time: Nanos) -> bool {
        let merges = (self.affordable(span).start(time)..span.start(time)).contains(&last);
        self.has_merged |= merges;
        merges
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        span: &Span,
        last: Nanos,
        count: u16,
        previous: Position,
    ) -> Position {
        if self.open.records.len() == self.open.records.capacity() {
            self.make_room(span, last);
        }
        let [position @ .., _] = (self.open_at + self.open.records.len() as u32).to_le_bytes();
        let [time @ .., _] = last.to_le_bytes();
        self.open.records.push(Record { last: time, previous, count });
        self.open.last = self.open.last.max(last);
        Position(position)
    }

    #[cold]
    fn make_room(&mut self, span: &Span, now: Nanos) {
        let len = self.open.records.len();
        if len < CHUNK {
            self.open.records.reserve_exact(len.max(4));
        } else {
            let mut records = self.take_expired(span, now.max(self.open.last)).unwrap_or_default();
            records.clear();
            records.reserve_exact(CHUNK);
            self.full.push_back(mem::replace(&mut self.open, Chunk { records, last: 0 }));
            self.open_at = (self.open_at + CHUNK as u32) % POSITIONS;
        }
        self.measure();
    }

    /// Frees the part of the log in which everything has expired.
    pub(super) fn expire(&mut self, span: &Span, now: Nanos) {
        self.take_expired(span, now);
        if self.full.is_empty() && self.open.last + span.period <= now {
            // The position moves on, so that no old link leads to a new record.
            self.open_at = (self.open_at + CHUNK as u32) % POSITIONS;
            (self.open, self.full) = Default::default();
        }
        self.measure();
    }

    /// Drops the full chunks that have expired, but for one that can be used again.
    fn take_expired(&mut self, span: &Span, now: Nanos) -> Option<Vec<Record>> {
        let expired = self.full.iter().take_while(|it| it.last + span.period <= now).count();
        self.full.drain(..expired).next_back().map(|chunk| chunk.records)
    }

    /// The bucket at `position`, which came before the time `later`, and the link to the next.
    #[inline]
    pub(super) fn get(&self, position: Position, later: Nanos) -> Option<(TallyBucket, Position)> {
        let [a, b, c] = position.0;
        let first = self.open_at.wrapping_sub((self.full.len() * CHUNK) as u32);
        let at = (u32::from_le_bytes([a, b, c, 0]).wrapping_sub(first) % POSITIONS) as usize;
        let record = match self.full.get(at / CHUNK) {
            Some(chunk) => chunk.records.get(at % CHUNK),
            None => self.open.records.get(at - self.full.len() * CHUNK),
        }?;
        let mut time = [0; 8];
        time[..7].copy_from_slice(&record.last);
        let last = later.checked_sub(later.wrapping_sub(Nanos::from_le_bytes(time)) % TIMES)?;
        Some((TallyBucket { last, count: record.count.into() }, record.previous))
    }
}
