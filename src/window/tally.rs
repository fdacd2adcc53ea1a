//! The sliding window that rules count in.
//!
//! Unlike the ring, it keeps only the buckets that are not empty, each with the time of its last
//! event. So a quiet key is small, and counts survive a change of period.

use std::collections::VecDeque;

use super::Span;
use crate::clock::{Nanos, SECOND};

/// No debt is put off for longer, or makes a count higher.
pub(crate) const LONGEST_DEBT: Nanos = 366 * 86_400 * SECOND;
const MAX_COUNT: u64 = 1 << 54;

/// The events of one bucket of time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TallyBucket {
    pub(crate) last: Nanos,
    pub(crate) count: u64,
}

/// Most requests need only the two ends of the window, so those are kept out of the list. That saves
/// a cache miss.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    total: u64,
    /// Empty only if the whole tally is.
    newest: TallyBucket,
    /// The last event of the first of `older`, if there is one.
    oldest: Nanos,
    /// Oldest first.
    older: VecDeque<TallyBucket>,
}

impl Tally {
    pub(crate) fn with_capacity(buckets: usize) -> Self {
        Self { older: VecDeque::with_capacity(buckets), ..Self::default() }
    }

    /// The count as of the last call of [`expire`](Self::expire), and so no less than it is now.
    #[inline]
    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    /// Oldest first.
    pub(crate) fn buckets(&self) -> impl DoubleEndedIterator<Item = TallyBucket> {
        self.older.iter().copied().chain((self.total > 0).then_some(self.newest))
    }

    pub(crate) fn newest(&self) -> TallyBucket {
        self.newest
    }

    pub(crate) fn older_buckets(&self) -> usize {
        self.older.len()
    }

    pub(crate) fn heap_size(&self) -> usize {
        self.older.capacity() * size_of::<TallyBucket>()
    }

    pub(crate) fn clear(&mut self) {
        (self.total, self.newest) = Default::default();
        self.older.clear();
    }

    #[inline]
    fn first_expiry(&self, span: &Span) -> Nanos {
        span.expiry(if self.older.is_empty() { self.newest.last } else { self.oldest })
    }

    /// Lets `change` work on all the buckets in one list. It keeps the total right.
    fn edit(&mut self, change: impl FnOnce(&mut VecDeque<TallyBucket>, &mut u64)) {
        if self.total > 0 {
            self.older.push_back(self.newest);
        }
        change(&mut self.older, &mut self.total);
        self.newest = self.older.pop_back().unwrap_or_default();
        self.oldest = self.older.front().map_or(0, |oldest| oldest.last);
    }

    /// Forgets the buckets that have expired by `now`, and returns the count of the others.
    #[inline]
    pub(crate) fn expire(&mut self, span: &Span, now: Nanos) -> u64 {
        if self.total > 0 && self.first_expiry(span) <= now {
            self.edit(|buckets, total| {
                while let Some(oldest) = buckets.front().filter(|it| span.expiry(it.last) <= now) {
                    *total -= oldest.count;
                    buckets.pop_front();
                }
            });
        }
        self.total
    }

    /// When the count falls to `target` or less, if nothing is added.
    #[inline]
    pub(crate) fn falls_to(&self, span: &Span, target: u64) -> Nanos {
        let mut count = self.total;
        match count.saturating_sub(target) {
            0 => 0,
            1 => self.first_expiry(span),
            _ => {
                let is_enough = |bucket: &TallyBucket| {
                    count -= bucket.count;
                    count <= target
                };
                self.buckets().find(is_enough).map_or(0, |bucket| span.expiry(bucket.last))
            }
        }
    }

    /// Counts events that happened at `time`, which may be before the last event.
    #[inline]
    pub(crate) fn add(&mut self, span: &Span, time: Nanos, count: u64) {
        let times = span.start(time)..span.next_edge(time);
        let merge =
            |it: &mut TallyBucket| (it.last, it.count) = (it.last.max(time), it.count + count);
        if count == 0 {
            return;
        }
        if self.total > 0 && times.contains(&self.newest.last) {
            self.total += count;
            return merge(&mut self.newest);
        }
        self.edit(|buckets, total| {
            *total += count;
            let after = buckets.iter().rposition(|it| it.last < times.end).map_or(0, |at| at + 1);
            match buckets.get_mut(after.wrapping_sub(1)).filter(|it| it.last >= times.start) {
                Some(same) => merge(same),
                None => buckets.insert(after, TallyBucket { last: time, count }),
            }
        });
    }

    /// Counts events that can't be refused. Those beyond the limit are given the later times at which
    /// they would have been admitted. They count from now on, so all others wait behind them.
    ///
    /// What is owed already gets its times anew, since there may be more room by now. `buckets` are
    /// those of `span`, or coarser.
    pub(crate) fn owe(&mut self, [span, buckets]: [&Span; 2], now: Nanos, count: u64, limit: u64) {
        let mut count = count.min(MAX_COUNT.saturating_sub(self.total));
        if limit == 0 {
            return self.add(buckets, now, count);
        }
        let future = self.buckets().rev().take_while(|it| it.last >= span.next_edge(now));
        let owed = future.map(|bucket| bucket.count).sum();
        self.remove_newest(owed);
        count += owed;

        let mut debt = count.saturating_sub(limit.saturating_sub(self.total));
        self.add(buckets, now, count - debt);
        let mut periods_ahead = 0;
        while debt > 0 {
            // Far ahead, one bucket stands for several periods, so that any debt takes few.
            let periods = (debt / limit).min(periods_ahead / 4).max(1);
            let part = debt.min(periods * limit);
            let time = self
                .falls_to(span, limit.saturating_sub(part))
                .saturating_add((periods - 1).saturating_mul(span.period));
            self.add(buckets, span.planned(time.clamp(now, now + LONGEST_DEBT)), part);
            (debt, periods_ahead) = (debt - part, periods_ahead + periods);
        }
    }

    /// Takes back the latest events.
    pub(crate) fn remove_newest(&mut self, mut count: u64) {
        self.edit(|buckets, total| {
            while let Some(mut newest) = buckets.pop_back() {
                let taken = count.min(newest.count);
                (newest.count, count, *total) =
                    (newest.count - taken, count - taken, *total - taken);
                if newest.count > 0 {
                    return buckets.push_back(newest);
                }
            }
        });
    }

    /// Puts in a bucket that is older than all the others.
    pub(crate) fn add_oldest(&mut self, bucket: TallyBucket) {
        if bucket.count > 0 && self.total == 0 {
            self.newest = bucket;
        } else if bucket.count > 0 {
            self.oldest = bucket.last;
            self.older.push_front(bucket);
        }
        self.total += bucket.count;
    }

    /// The same events in the buckets of `fine`. Those of each of its own buckets, which are those of
    /// `coarse`, are taken to have come evenly up to the last.
    pub(crate) fn refined(&self, coarse: &Span, fine: &Span, now: Nanos) -> Self {
        let (mut refined, mut buckets) = (Self::default(), self.buckets().rev().peekable());
        while let Some(TallyBucket { last, count }) = buckets.next() {
            // Some may still be the short ones of a period before that.
            let start =
                coarse.start(last).max(buckets.peek().map_or(0, |older| older.last + 1)).min(last);
            let (mut time, mut left) = (last, count);
            while left > 0 && now < fine.expiry(time) {
                // The nth of the events is at n / count of the way.
                let (length, count) = (u128::from(last - start), u128::from(count));
                let before = u128::from(fine.start(time).saturating_sub(start + 1)) * count;
                let earlier = before.checked_div(length).unwrap_or(0).min((left - 1).into());
                refined.add_oldest(TallyBucket { last: time, count: left - earlier as u64 });
                (time, left) = (start + (length * earlier / count) as Nanos, earlier as u64);
            }
            // Kept until it is read, in case the reload is undone.
            refined.add_oldest(TallyBucket { last: time, count: left });
        }
        refined
    }

    /// Takes back events that were counted at `time`, unless they are forgotten already.
    pub(crate) fn remove(&mut self, span: &Span, time: Nanos, count: u64) {
        // A later bucket must not pay for one that is gone.
        let times = time..span.next_edge(time);
        self.edit(|buckets, total| {
            let Some(at) = buckets.iter().rposition(|it| times.contains(&it.last)) else { return };
            let taken = count.min(buckets[at].count);
            *total -= taken;
            buckets[at].count -= taken;
            if buckets[at].count == 0 {
                buckets.remove(at);
            }
        });
    }
}
