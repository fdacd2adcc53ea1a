//! A key's sliding window, packed into two words.

use std::mem;

use super::history::Position;
use super::{History, Room};
use crate::clock::Nanos;
use crate::window::{Span, Tally, TallyBucket};

/// Enough that a list does not grow under the default windows.
const USUAL_BUCKETS: usize = 27;

/// A [`Tally`] in the least room. Adding to it touches nothing but itself and the log's tail.
#[derive(Clone, Debug)]
pub(crate) enum Count {
    /// A key that has come in one bucket.
    One { last: Nanos, count: u32 },
    /// The newest bucket, and a link to the others in the shard's [`History`]. `total` still
    /// includes those that have expired since it was last read.
    Linked { last: Nanos, count: u16, total: u16, previous: Position },
    /// A key that is read often, or whose counts are large.
    Unpacked(Box<Tally>),
}

impl Default for Count {
    fn default() -> Self {
        Self::One { last: 0, count: 0 }
    }
}

impl Count {
    /// No less than the count, and known without a look at the history.
    #[inline]
    pub(crate) fn upper_bound(&self) -> u64 {
        match self {
            Self::One { count, .. } => (*count).into(),
            Self::Linked { total, .. } => (*total).into(),
            Self::Unpacked(tally) => tally.total(),
        }
    }

    #[inline]
    pub(crate) fn newest(&self) -> TallyBucket {
        match *self {
            Self::One { last, count } => TallyBucket { last, count: count.into() },
            Self::Linked { last, count, .. } => TallyBucket { last, count: count.into() },
            Self::Unpacked(ref tally) => tally.newest(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self, span: &Span, now: Nanos) -> bool {
        self.upper_bound() == 0 || span.expiry(self.newest().last) <= now
    }

    #[inline]
    pub(crate) fn heap_size(&self) -> usize {
        match self {
            Self::Unpacked(tally) => size_of::<Tally>() + tally.heap_size(),
            _ => 0,
        }
    }

    /// Counts events that happened at `time`.
    #[inline(always)]
    pub(crate) fn add(&mut self, history: &mut History, span: &Span, time: Nanos, added: u64) {
        if added == 0 || self.add_packed(history, span, time, added).is_some() {
            return;
        }
        self.edit(history, span, time, |tally, buckets| tally.add(buckets, time, added));
    }

    /// Gives `None`, and changes nothing, unless this is the usual case.
    #[inline(always)]
    fn add_packed(
        &mut self,
        history: &mut History,
        span: &Span,
        time: Nanos,
        added: u64,
    ) -> Option<()> {
        let added = u32::try_from(added).ok()?;
        let (last, count, total, previous) = match *self {
            Self::One { last, count } => (last, count, count, Position::default()),
            Self::Linked { last, count, total, previous } => {
                (last, count.into(), total.into(), previous)
            }
            Self::Unpacked(_) => return None,
        };
        if total == 0 || span.expiry(last) <= time {
            return self.set_packed(Self::One { last: time, count: added });
        }
        let is_open = last >= span.start(time) || history.merges(span, last, time);
        if is_open && count == total {
            return self
                .set_packed(Self::One { last: last.max(time), count: count.checked_add(added)? });
        }
        let total = u16::try_from(total.saturating_add(added)).ok()?;
        let (count, previous) = match count {
            _ if is_open => (count + added, previous),
            0 => (added, previous),
            _ => (added, history.push(span, last, count as u16, previous)),
        };
        self.set_packed(Self::Linked { last: last.max(time), count: count as u16, total, previous })
    }

    /// A packed count owns nothing, so this saves the call that would drop it.
    #[inline(always)]
    fn set_packed(&mut self, packed: Self) -> Option<()> {
        mem::forget(mem::replace(self, packed));
        Some(())
    }

    /// Takes back events that were counted at `time`, unless they are forgotten already.
    pub(crate) fn remove(
        &mut self,
        history: &mut History,
        span: &Span,
        [time, now]: [Nanos; 2],
        removed: u64,
    ) {
        let is_in_newest = (time..span.next_edge(time)).contains(&self.newest().last);
        match self {
            Self::One { count, .. } if is_in_newest => {
                *count -= removed.min((*count).into()) as u32
            }
            Self::One { .. } => {}
            Self::Linked { count, total, .. } if is_in_newest => {
                let taken = removed.min((*count).into()) as u16;
                (*count, *total) = (*count - taken, *total - taken);
            }
            _ => {
                self.edit(history, span, now, |tally, _| tally.remove(span, time, removed));
            }
        }
    }

    /// Counts events that can't be refused. What is beyond the limit is [owed](Tally::owe).
    pub(crate) fn owe(
        &mut self,
        history: &mut History,
        span: &Span,
        now: Nanos,
        added: u64,
        limit: u64,
    ) {
        if self.upper_bound().saturating_add(added) <= limit && self.newest().last <= now {
            return self.add(history, span, now, added);
        }
        self.edit(history, span, now, |tally, buckets| {
            tally.owe([span, buckets], now, added, limit)
        });
    }

    /// Counts an admission. That there was room for it means that any debt has room too.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        history: &mut History,
        span: &Span,
        now: Nanos,
        added: u64,
        limit: u64,
    ) {
        if added > 0 && self.add_packed(history, span, now, added).is_none() {
            self.edit(history, span, now, |tally, buckets| {
                tally.add(buckets, now, added);
                if tally.newest().last > now {
                    tally.owe([span, buckets], now, 0, limit);
                }
            });
        }
    }

    pub(crate) fn remove_newest(
        &mut self,
        history: &mut History,
        span: &Span,
        now: Nanos,
        removed: u64,
    ) {
        self.edit(history, span, now, |tally, _| tally.remove_newest(removed));
    }

    /// The buckets that are live at `now`.
    pub(crate) fn read<'a>(
        &'a mut self,
        history: &'a mut History,
        span: &Span,
        now: Nanos,
    ) -> &'a Tally {
        match self {
            Self::Unpacked(tally) => {
                tally.expire(span, now);
                tally
            }
            packed => {
                packed.lay_out(history, span, now);
                &history.scratch
            }
        }
    }

    /// The same, and the count forgets nothing.
    pub(crate) fn copy<'a>(&self, history: &'a mut History, span: &Span, now: Nanos) -> &'a Tally {
        if let Self::Unpacked(tally) = self {
            history.scratch.clear();
            let live = tally.buckets().rev().take_while(|it| now < span.expiry(it.last));
            live.for_each(|bucket| history.scratch.add_oldest(bucket));
            history.measure();
        } else {
            self.clone().lay_out(history, span, now);
        }
        &history.scratch
    }

    /// Gives the key a list of its own, which is quicker to read, if memory is plentiful.
    pub(crate) fn unpack(&mut self, history: &mut History, span: &Span, now: Nanos) {
        if !matches!(self, Self::Unpacked(_)) && history.room == Room::Plenty {
            let mut tally = Tally::with_capacity(USUAL_BUCKETS);
            self.read(history, span, now).buckets().rev().for_each(|it| tally.add_oldest(it));
            *self = Self::Unpacked(tally.into());
        }
    }

    /// Moves the buckets to another history, in which they are merged if it is short of room.
    pub(super) fn repack(&mut self, from: &mut History, to: &mut History, span: &Span, now: Nanos) {
        if !matches!(self, Self::One { .. }) {
            *self = Self::pack(self.read(from, span, now), to, span, now);
        }
    }

    /// Moves the buckets to another history, and from those of the first span to the second's.
    pub(super) fn refine(
        &mut self,
        from: &mut History,
        to: &mut History,
        [coarse, fine]: [&Span; 2],
        now: Nanos,
    ) {
        let refined = self.read(from, coarse, now).refined(coarse, fine, now);
        *self = Self::pack(&refined, to, &fine.with_period(coarse.period), now);
    }

    /// Replaces the count by these buckets, oldest first. Those of a `coarse` span are cut up.
    #[cfg(feature = "state")]
    pub(crate) fn restore(
        &mut self,
        history: &mut History,
        span: &Span,
        now: Nanos,
        buckets: impl DoubleEndedIterator<Item = TallyBucket>,
        coarse: Option<&Span>,
    ) {
        let mut tally = mem::take(&mut history.scratch);
        tally.clear();
        buckets.rev().for_each(|bucket| tally.add_oldest(bucket));
        let refined = coarse.map(|coarse| tally.refined(coarse, span, now));
        *self = Self::pack(refined.as_ref().unwrap_or(&tally), history, span, now);
        history.scratch = tally;
        history.measure();
    }

    /// Copies a packed count into the scratch tally, and drops what has expired from its total.
    fn lay_out(&mut self, history: &mut History, span: &Span, now: Nanos) {
        history.scratch.clear();
        let (mut bucket, bound) = (self.newest(), self.upper_bound());
        let mut link =
            if let Self::Linked { previous, .. } = *self { Some(previous) } else { None };
        while now < span.expiry(bucket.last) {
            history.scratch.add_oldest(bucket);
            // Links don't say where a key's buckets end. Its total does.
            let left = bound - history.scratch.total();
            let older = link.filter(|_| left > 0).and_then(|at| history.get(at, bucket.last));
            let Some((older, previous)) = older else { break };
            (bucket, link) =
                (TallyBucket { count: older.count.min(left), ..older }, Some(previous));
        }
        history.measure();
        match (history.scratch.total(), self) {
            (0, emptied) => *emptied = Self::default(),
            (live, Self::Linked { total, .. }) => *total = live as u16,
            _ => {}
        }
    }

    /// Lets `change` work on the whole tally, which it is given with the buckets to count in.
    #[inline(never)]
    fn edit(
        &mut self,
        history: &mut History,
        span: &Span,
        now: Nanos,
        change: impl FnOnce(&mut Tally, &Span),
    ) {
        let buckets = history.affordable(span);
        if let Self::Unpacked(tally) = self {
            tally.expire(span, now);
            history.merges(span, tally.newest().last, now);
            change(tally, &buckets);
            return;
        }
        self.lay_out(history, span, now);
        let mut tally = mem::take(&mut history.scratch);
        change(&mut tally, &buckets);
        *self = Self::pack(&tally, history, span, now);
        history.scratch = tally;
        history.measure();
    }

    fn pack(tally: &Tally, history: &mut History, span: &Span, now: Nanos) -> Self {
        // A packed count would put all that comes in its newest bucket, to expire with a debt.
        let has_debt = tally.newest().last > now;
        let mut packed = Self::default();
        for TallyBucket { last, count } in tally.buckets() {
            if has_debt || packed.add_packed(history, span, last, count).is_none() {
                let (mut list, buckets) = (Tally::default(), history.affordable(span));
                tally.buckets().for_each(|bucket| list.add(&buckets, bucket.last, bucket.count));
                return Self::Unpacked(Box::new(list));
            }
        }
        packed
    }
}
