use std::time::Duration;

use crate::clock::{Nanos, SECOND, nanos};

/// The shape of a [`LeapArray`](crate::LeapArray): how many buckets it has, and how long each is.
///
/// The default is one second, in two buckets of 500 ms.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::Geometry;
///
/// let at = Duration::from_millis(1700);
/// assert_eq!(Geometry::default().slot(at), 1);
/// assert_eq!(Geometry::default().bucket_start(at), Duration::from_millis(1500));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    buckets: u32,
    bucket_length: Nanos,
}

/// The error from [`Geometry::new`].
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "a window needs 1 to 100000 buckets, each from 1 microsecond to 1 day long, \
     not {buckets} of {bucket_length:?}"
)]
pub struct GeometryError {
    buckets: u32,
    bucket_length: Duration,
}

impl Geometry {
    /// A window of `buckets` buckets, each `bucket_length` long.
    ///
    /// # Errors
    ///
    /// Unless there are 1 to 100,000 buckets, each from a microsecond to a day long.
    pub fn new(buckets: u32, bucket_length: Duration) -> Result<Self, GeometryError> {
        let lengths = Duration::from_micros(1)..=Duration::from_secs(86_400);
        if (1..=100_000).contains(&buckets) && lengths.contains(&bucket_length) {
            Ok(Self::of(buckets, nanos(bucket_length)))
        } else {
            Err(GeometryError { buckets, bucket_length })
        }
    }

    pub(crate) const fn of(buckets: u32, bucket_length: Nanos) -> Self {
        Self { buckets, bucket_length }
    }

    /// The number of buckets.
    pub fn buckets(&self) -> u32 {
        self.buckets
    }

    /// The length of one bucket.
    pub fn bucket_length(&self) -> Duration {
        Duration::from_nanos(self.bucket_length)
    }

    /// The slot of the ring that `time` falls in.
    pub fn slot(&self, time: Duration) -> usize {
        self.slot_of(self.index(nanos(time)))
    }

    /// The start of the bucket that `time` falls in.
    pub fn bucket_start(&self, time: Duration) -> Duration {
        Duration::from_nanos(self.start_of(self.index(nanos(time))))
    }

    /// How many buckets have ended by `time`.
    #[inline]
    pub(crate) fn index(&self, time: Nanos) -> u64 {
        time / self.bucket_length
    }

    pub(crate) fn slot_of(&self, index: u64) -> usize {
        (index % u64::from(self.buckets)) as usize
    }

    #[inline]
    pub(crate) fn start_of(&self, index: u64) -> Nanos {
        index * self.bucket_length
    }

    /// The first bucket edge after `time`.
    #[inline]
    pub(crate) fn next_edge(&self, time: Nanos) -> Nanos {
        self.start_of(self.index(time) + 1)
    }
}

impl Default for Geometry {
    fn default() -> Self {
        Self::of(2, SECOND / 2)
    }
}
