use crate::clock::Nanos;

/// The moment from which a bucket lives for one period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "state", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Expiry {
    /// Nothing is forgotten before it is a whole period old, which makes a limit exact.
    LastEvent,
    /// Sentinel's way: an event late in a bucket is forgotten up to a bucket early.
    BucketStart,
}

/// How a sliding window is cut into buckets, and when they expire.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "state", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Span {
    pub(crate) period: Nanos,
    bucket_length: Nanos,
    /// How long before time zero a bucket starts.
    shift: Nanos,
    expiry: Expiry,
}

impl Span {
    pub(crate) const fn new(period: Nanos, buckets: u32, expiry: Expiry) -> Self {
        let bucket_length = if period > buckets as u64 { period / buckets as u64 } else { 1 };
        Self { period, bucket_length, shift: 0, expiry }
    }

    /// One bucket, which may have begun before time zero. Others of its length come before and after.
    pub(crate) fn fixed(began: i64, ends: Nanos) -> Self {
        let period = ends.saturating_add_signed(-began).max(1);
        let shift = (-began).rem_euclid(period as i64) as Nanos;
        Self { period, bucket_length: period, shift, expiry: Expiry::BucketStart }
    }

    /// The same buckets, kept for longer or shorter.
    pub(crate) fn with_period(self, period: Nanos) -> Self {
        Self { period, ..self }
    }

    #[inline]
    pub(crate) fn next_edge(&self, time: Nanos) -> Nanos {
        time + self.bucket_length - self.age_of_bucket(time)
    }

    #[inline]
    fn age_of_bucket(&self, time: Nanos) -> Nanos {
        (time + self.shift) % self.bucket_length
    }

    /// The start of the bucket that `time` falls in.
    #[inline]
    pub(crate) fn start(&self, time: Nanos) -> Nanos {
        time.saturating_sub(self.age_of_bucket(time))
    }

    /// When the bucket whose last event was at `last` stops counting.
    #[inline]
    pub(crate) fn expiry(&self, last: Nanos) -> Nanos {
        match self.expiry {
            Expiry::LastEvent => last + self.period,
            Expiry::BucketStart => (last + self.period).saturating_sub(self.age_of_bucket(last)),
        }
    }

    /// The time to give an event that is to happen at `time`. A calendar's edges move a little, so
    /// it keeps away from them.
    pub(super) fn planned(&self, time: Nanos) -> Nanos {
        match self.expiry {
            Expiry::LastEvent => time,
            Expiry::BucketStart => self.next_edge(time) - self.bucket_length.div_ceil(2),
        }
    }
}

/// Whether the buckets of an old rate, each taken as one event, would make a new one refuse steady
/// traffic. If the amount is no lower, they make it no stricter than the old rate was.
pub(crate) fn is_too_coarse(
    (old, old_amount): (Span, u64),
    (new, new_amount): (Span, u64),
) -> bool {
    new_amount < old_amount && new.period < old.period && old.bucket_length > new.period / 10
}
