//! The ring as rules use it: one counter, and only the buckets that are not empty.
//!
//! A million keys can't each have a whole ring, and a bucket that keeps its own time survives a
//! change of period.

use std::mem;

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
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed(4))]
pub(crate) struct Bucket {
    last: Nanos,
    count: u32,
}

#[derive(Debug)]
pub(crate) enum Tally {
    One(Bucket),
    Many(Box<Buckets>),
}

/// Most events touch only the first two fields, and so only one cache line.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Buckets {
    newest: Bucket,
    older_count: u64,
    /// Oldest first.
    older: SmallVec<[Bucket; 6]>,
}

impl Default for Tally {
    fn default() -> Self {
        Self::One(Bucket::default())
    }
}

impl Tally {
    /// A tally that will not allocate while it has up to `buckets` buckets.
    pub(crate) fn with_capacity(buckets: usize) -> Self {
        Self::Many(Box::new(Buckets {
            older: SmallVec::with_capacity(buckets),
            ..Buckets::default()
        }))
    }

    #[inline]
    fn newest(&self) -> Bucket {
        match self {
            Self::One(only) => *only,
            Self::Many(many) => many.newest,
        }
    }

    #[inline]
    fn newest_mut(&mut self) -> &mut Bucket {
        match self {
            Self::One(only) => only,
            Self::Many(many) => &mut many.newest,
        }
    }

    /// Oldest first.
    fn buckets(&self) -> impl Iterator<Item = Bucket> {
        let older = if let Self::Many(many) = self { &many.older[..] } else { &[] };
        older.iter().copied().chain([self.newest()])
    }

    /// `now`, or the time of the last event if `now` is stale.
    #[inline]
    pub(crate) fn latest(&self, now: Nanos) -> Nanos {
        now.max(self.newest().last)
    }

    /// No less than the count, and known without a look at any time.
    #[inline]
    pub(crate) fn upper_bound(&self) -> u64 {
        match self {
            Self::One(only) => only.count.into(),
            Self::Many(many) => many.older_count + u64::from(many.newest.count),
        }
    }

    pub(crate) fn count(&self, span: &Span, now: Nanos) -> u64 {
        let now = self.latest(now);
        let expired = self.buckets().take_while(|bucket| span.end_of(*bucket) <= now);
        self.upper_bound() - expired.map(|bucket| u64::from(bucket.count)).sum::<u64>()
    }

    #[inline]
    pub(crate) fn is_empty(&self, span: &Span, now: Nanos) -> bool {
        self.upper_bound() == 0 || span.end_of(self.newest()) <= now
    }

    /// When the count falls to `target` or less, if nothing is added.
    pub(crate) fn falls_to(&self, span: &Span, target: u64) -> Nanos {
        let (mut count, mut time) = (self.upper_bound(), 0);
        for bucket in self.buckets() {
            if count <= target {
                break;
            }
            count -= u64::from(bucket.count);
            time = span.end_of(bucket);
        }
        time
    }

    /// Counts `count` events now, and returns the time at which they were counted.
    #[inline]
    pub(crate) fn add(&mut self, span: &Span, now: Nanos, count: u32) -> Nanos {
        let added = Bucket { last: self.latest(now), count };
        if count > 0 && !self.newest_mut().absorb(span, added) {
            self.open_bucket(span, added);
        }
        added.last
    }

    /// Counts events that happened at `time`, which may be before the last event.
    pub(crate) fn add_at(&mut self, span: &Span, time: Nanos, count: u32) {
        let mut added = Bucket { last: time, count };
        let newest = self.newest_mut();
        if count == 0 || newest.absorb(span, added) {
            return;
        }
        if added.last > newest.last {
            mem::swap(newest, &mut added);
        }
        self.with_list(|many| many.insert_older(span, added));
    }

    /// Takes back `count` events that were counted at `time`, unless they are forgotten already.
    pub(crate) fn remove(&mut self, span: &Span, time: Nanos, count: u32) {
        // A later bucket must not pay for one that is gone.
        let times = time..span.next_edge(time);
        let take_from = |bucket: &mut Bucket| {
            let taken = times.contains(&{ bucket.last }).then_some(count.min(bucket.count))?;
            bucket.count -= taken;
            Some(u64::from(taken))
        };
        if take_from(self.newest_mut()).is_none()
            && let Self::Many(many) = self
        {
            many.older_count -= many.older.iter_mut().find_map(take_from).unwrap_or(0);
        }
    }

    fn open_bucket(&mut self, span: &Span, added: Bucket) {
        let closed = mem::replace(self.newest_mut(), added);
        if closed.count == 0 || span.end_of(closed) <= added.last {
            // So a client that seldom comes needs no list.
            return;
        }
        self.with_list(|many| {
            many.make_room(span);
            many.older_count += u64::from(closed.count);
            many.older.push(closed);
        });
    }

    fn with_list(&mut self, change: impl FnOnce(&mut Buckets)) {
        match self {
            Self::Many(many) => change(many),
            Self::One(newest) => {
                let mut many = Box::new(Buckets { newest: *newest, ..Buckets::default() });
                change(&mut many);
                *self = Self::Many(many);
            }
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
    /// Expired buckets do no harm and looking for them would miss the cache, so they stay until
    /// the list is full. Nothing is forgotten that is live at the time of the last event, which is
    /// what a stale time is taken for.
    #[inline]
    fn make_room(&mut self, span: &Span) {
        if self.older.len() < self.older.capacity() {
            return;
        }
        let now = self.newest.last;
        let expired = self.older.iter().take_while(|old| span.end_of(**old) <= now).count();
        self.older_count -=
            self.older.drain(..expired).map(|old| u64::from(old.count)).sum::<u64>();
    }

    fn insert_older(&mut self, span: &Span, added: Bucket) {
        self.make_room(span);
        let start = span.start(added.last);
        let at = self.older.iter().rposition(|old| old.last < start).map_or(0, |at| at + 1);
        if let Some(same) = self.older.get_mut(at) {
            let before = same.count;
            if same.absorb(span, added) {
                self.older_count += u64::from(same.count - before);
                return;
            }
        }
        self.older_count += u64::from(added.count);
        self.older.insert(at, added);
    }
}
