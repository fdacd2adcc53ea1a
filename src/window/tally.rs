//! The sliding window that rules count in.
//!
//! Unlike the ring, it keeps only the buckets that are not empty, each with the time of its last
//! event. So a quiet key is small, and counts survive a change of period.

use std::collections::VecDeque;

use super::Span;
use crate::clock::Nanos;

/// The events of one bucket of time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TallyBucket {
    pub(crate) last: Nanos,
    pub(crate) count: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    total: u64,
    /// Oldest first.
    buckets: VecDeque<TallyBucket>,
}

impl Tally {
    pub(crate) fn with_capacity(buckets: usize) -> Self {
        Self { total: 0, buckets: VecDeque::with_capacity(buckets) }
    }

    /// The count as of the last call of [`expire`](Self::expire), and so no less than it is now.
    #[inline]
    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    /// Oldest first.
    pub(crate) fn buckets(
        &self,
    ) -> impl DoubleEndedIterator<Item = TallyBucket> + ExactSizeIterator {
        self.buckets.iter().copied()
    }

    pub(crate) fn newest(&self) -> TallyBucket {
        self.buckets.back().copied().unwrap_or_default()
    }

    pub(crate) fn heap_size(&self) -> usize {
        self.buckets.capacity() * size_of::<TallyBucket>()
    }

    pub(crate) fn clear(&mut self) {
        self.total = 0;
        self.buckets.clear();
    }

    /// Forgets the buckets that have expired by `now`, and returns the count of the others.
    #[inline]
    pub(crate) fn expire(&mut self, span: &Span, now: Nanos) -> u64 {
        while let Some(oldest) = self.buckets.front().filter(|it| span.expiry(it.last) <= now) {
            self.total -= oldest.count;
            self.buckets.pop_front();
        }
        self.total
    }

    /// When the count falls to `target` or less, if nothing is added.
    #[inline]
    pub(crate) fn falls_to(&self, span: &Span, target: u64) -> Nanos {
        let (mut count, mut time) = (self.total, 0);
        for bucket in &self.buckets {
            if count <= target {
                break;
            }
            count -= bucket.count;
            time = span.expiry(bucket.last);
        }
        time
    }

    /// Counts events that happened at `time`, which may be before the last event.
    #[inline]
    pub(crate) fn add(&mut self, span: &Span, time: Nanos, count: u64) {
        if count == 0 {
            return;
        }
        self.total += count;
        let (start, end) = (span.start(time), span.next_edge(time));
        let mut after = self.buckets.len();
        while after > 0 && self.buckets[after - 1].last >= end {
            after -= 1;
        }
        let is_newest = after == self.buckets.len();
        match self.buckets.get_mut(after.wrapping_sub(1)).filter(|it| it.last >= start) {
            Some(same) => (same.last, same.count) = (same.last.max(time), same.count + count),
            None if is_newest => self.buckets.push_back(TallyBucket { last: time, count }),
            None => self.buckets.insert(after, TallyBucket { last: time, count }),
        }
    }

    /// Puts in a bucket that is older than all the others.
    pub(crate) fn add_oldest(&mut self, bucket: TallyBucket) {
        if bucket.count > 0 {
            self.total += bucket.count;
            self.buckets.push_front(bucket);
        }
    }

    /// Takes back events that were counted at `time`, unless they are forgotten already.
    pub(crate) fn remove(&mut self, span: &Span, time: Nanos, count: u64) {
        // A later bucket must not pay for one that is gone.
        let times = time..span.next_edge(time);
        let Some(at) = self.buckets.iter().rposition(|it| times.contains(&it.last)) else { return };
        let taken = count.min(self.buckets[at].count);
        self.total -= taken;
        self.buckets[at].count -= taken;
        match self.buckets[at].count {
            0 if at + 1 == self.buckets.len() => _ = self.buckets.pop_back(),
            0 => _ = self.buckets.remove(at),
            _ => {}
        }
    }
}
