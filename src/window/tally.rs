//! The ring as rules use it: one counter, and only the buckets that are not empty.
//!
//! A million keys can't each have a whole ring, and a bucket that keeps its own time survives a
//! change of period.

use std::slice;

use smallvec::SmallVec;

use super::Geometry;
use crate::clock::Nanos;

/// The moment from which a bucket lives for one period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expiry {
    /// Nothing is forgotten before it is a whole period old, which makes a limit exact.
    LastEvent,
    /// Sentinel's way: an event late in a bucket is forgotten up to a bucket early.
    BucketStart,
}

/// How a [`Tally`] is cut into buckets, and when they expire.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) period: Nanos,
    geometry: Geometry,
    expiry: Expiry,
}

impl Span {
    pub(crate) fn new(period: Nanos, buckets: u32, expiry: Expiry) -> Self {
        let geometry = Geometry::of(buckets, period / u64::from(buckets));
        Self { period, geometry, expiry }
    }

    #[inline]
    pub(crate) fn next_edge(&self, time: Nanos) -> Nanos {
        self.geometry.next_edge(time)
    }

    #[inline]
    fn start(&self, time: Nanos) -> Nanos {
        self.geometry.start_of(self.geometry.index(time))
    }

    #[inline]
    fn end_of(&self, bucket: Bucket) -> Nanos {
        match self.expiry {
            Expiry::LastEvent => bucket.last + self.period,
            Expiry::BucketStart => self.start(bucket.last) + self.period,
        }
    }
}

/// Packed, so that a whole [`Tally`] is two words.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub(crate) struct Bucket {
    last: Nanos,
    count: u32,
}

#[derive(Debug, Default)]
pub(crate) enum Tally {
    #[default]
    Empty,
    One(Bucket),
    Many(Box<Buckets>),
}

#[derive(Debug)]
pub(crate) struct Buckets {
    total: u64,
    /// Oldest first.
    list: SmallVec<[Bucket; 8]>,
}

impl Tally {
    /// A tally that will not allocate while it has up to `buckets` buckets.
    pub(crate) fn with_capacity(buckets: usize) -> Self {
        Self::Many(Box::new(Buckets { total: 0, list: SmallVec::with_capacity(buckets) }))
    }

    #[inline]
    fn buckets(&self) -> &[Bucket] {
        match self {
            Self::Empty => &[],
            Self::One(bucket) => slice::from_ref(bucket),
            Self::Many(many) => &many.list,
        }
    }

    /// `now`, or the time of the last event if `now` is stale.
    #[inline]
    pub(crate) fn latest(&self, now: Nanos) -> Nanos {
        self.buckets().last().map_or(now, |newest| now.max(newest.last))
    }

    /// No less than the count, and known without a look at any time.
    #[inline]
    pub(crate) fn upper_bound(&self) -> u64 {
        match self {
            Self::Empty => 0,
            Self::One(bucket) => bucket.count.into(),
            Self::Many(many) => many.total,
        }
    }

    pub(crate) fn count(&self, span: &Span, now: Nanos) -> u64 {
        let now = self.latest(now);
        let expired = self.buckets().iter().take_while(|bucket| span.end_of(**bucket) <= now);
        self.upper_bound() - expired.map(|bucket| u64::from(bucket.count)).sum::<u64>()
    }

    #[inline]
    pub(crate) fn is_empty(&self, span: &Span, now: Nanos) -> bool {
        self.buckets().last().is_none_or(|newest| span.end_of(*newest) <= now)
    }

    /// When the count falls to `target` or less, if nothing is added.
    pub(crate) fn falls_to(&self, span: &Span, target: u64) -> Nanos {
        let mut count = self.upper_bound();
        let mut time = 0;
        for bucket in self.buckets() {
            if count <= target {
                break;
            }
            count -= u64::from(bucket.count);
            time = span.end_of(*bucket);
        }
        time
    }

    /// Counts `count` events now, and returns the time at which they were counted.
    ///
    /// Only this forgets buckets. So nothing is forgotten that is live at the time of the last
    /// event, which is what a stale `now` is taken for.
    #[inline]
    pub(crate) fn add(&mut self, span: &Span, now: Nanos, count: u32) -> Nanos {
        let now = self.latest(now);
        match self {
            Self::One(only) if span.end_of(*only) <= now => *self = Self::Empty,
            Self::Many(many) if many.list.first().is_some_and(|old| span.end_of(*old) <= now) => {
                many.forget_expired(span, now);
            }
            _ => {}
        }
        self.add_at(span, now, count);
        now
    }

    /// Counts events that happened at `time`, which may be before the last event.
    #[inline]
    pub(crate) fn add_at(&mut self, span: &Span, time: Nanos, count: u32) {
        let added = Bucket { last: time, count };
        match self {
            _ if count == 0 => {}
            Self::Empty => *self = Self::One(added),
            Self::Many(many) => many.insert(span, added),
            Self::One(only) => {
                if !only.absorb(span, added) {
                    let list = SmallVec::from_slice(&[*only]);
                    let mut many = Box::new(Buckets { total: only.count.into(), list });
                    many.insert(span, added);
                    *self = Self::Many(many);
                }
            }
        }
    }

    /// Takes back `count` events that were counted at `time`, unless they are forgotten already.
    pub(crate) fn remove(&mut self, span: &Span, time: Nanos, count: u32) {
        // A later bucket must not pay for one that is gone.
        let holds_them = |bucket: &Bucket| (time..span.next_edge(time)).contains(&{ bucket.last });
        match self {
            Self::One(only) if holds_them(only) => {
                only.count = only.count.saturating_sub(count);
                if only.count == 0 {
                    *self = Self::Empty;
                }
            }
            Self::Many(many) => {
                if let Some(bucket) = many.list.iter_mut().find(|bucket| holds_them(bucket)) {
                    let count = count.min(bucket.count);
                    bucket.count -= count;
                    many.total -= u64::from(count);
                    many.list.retain(|bucket| bucket.count > 0);
                }
            }
            _ => {}
        }
    }
}

impl Bucket {
    /// Takes in `other` if both fall in the same bucket of time.
    #[inline]
    fn absorb(&mut self, span: &Span, other: Self) -> bool {
        let last = self.last.max(other.last);
        let same = self.last.min(other.last) >= span.start(last);
        if same {
            *self = Self { last, count: self.count.saturating_add(other.count) };
        }
        same
    }
}

impl Buckets {
    #[inline]
    fn insert(&mut self, span: &Span, added: Bucket) {
        let list = &mut self.list;
        let at = list.iter().rposition(|old| old.last <= added.last).map_or(0, |at| at + 1);
        for neighbour in list.iter_mut().skip(at.saturating_sub(1)).take(2) {
            let before = neighbour.count;
            if neighbour.absorb(span, added) {
                self.total += u64::from(neighbour.count - before);
                return;
            }
        }
        self.total += u64::from(added.count);
        list.insert(at, added);
    }

    fn forget_expired(&mut self, span: &Span, now: Nanos) {
        let expired = self.list.iter().take_while(|old| span.end_of(**old) <= now).count();
        self.total -= self.list.drain(..expired).map(|old| u64::from(old.count)).sum::<u64>();
    }
}
