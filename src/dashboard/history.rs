//! Counts over a range of time, in steps that all replicas cut alike.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::journal::{self, Date, MILLISECOND};
use crate::{Bucket, Sentinel};

/// The length of the engine's buckets beyond the last minute, in seconds.
const BUCKET: u64 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Range {
    #[default]
    #[serde(rename = "1min")]
    Minute,
    #[serde(rename = "5min")]
    FiveMinutes,
    #[serde(rename = "15min")]
    FifteenMinutes,
    #[serde(rename = "1h")]
    Hour,
}

/// Passed, blocked, complete and exceptions, and the sum of the response times in nanoseconds.
pub(super) type Sums = [u64; 5];

impl Range {
    /// How many steps it has, and their length in seconds. A minute leaves out the second that is running.
    pub(super) fn steps(self) -> (usize, u64) {
        match self {
            Self::Minute => (59, 1),
            Self::FiveMinutes => (30, BUCKET),
            Self::FifteenMinutes => (90, BUCKET),
            Self::Hour => (120, 3 * BUCKET),
        }
    }

    /// When the last step ended, in seconds since 1970.
    pub(super) fn end(self, sentinel: &Sentinel, now: Date) -> i64 {
        let step = self.steps().1 as i64;
        match self {
            Self::Minute => {
                let origin = origin(sentinel, now);
                (now as i64 - origin).div_euclid(1000).min(sentinel.now().as_secs() as i64)
                    + nearest_second(origin)
            }
            // A bucket goes to the step that has its middle, so one may be open for half its length more.
            _ => (now as i64 / 1000 - BUCKET as i64 / 2).div_euclid(step) * step,
        }
    }

    /// The steps of some resources together, oldest first.
    pub(super) fn read<'a>(
        self,
        sentinel: &Sentinel,
        resources: impl Iterator<Item = &'a str>,
        now: Date,
    ) -> Vec<Sums> {
        let ((count, step), origin) = (self.steps(), nearest_second(origin(sentinel, now)));
        let (mut steps, start) =
            (vec![Sums::default(); count], self.end(sentinel, now) - count as i64 * step as i64);
        let middle = if self == Self::Minute { 0 } else { BUCKET / 2 };
        let mut add = |bucket: Bucket| {
            let at =
                ((bucket.start.as_secs() + middle) as i64 + origin - start).div_euclid(step as i64);
            if let Some(sums) = usize::try_from(at).ok().and_then(|at| steps.get_mut(at)) {
                add(sums, sums_of(bucket.counts));
            }
        };
        for resource in resources {
            match self {
                Self::Minute => sentinel.history(resource).into_iter().for_each(&mut add),
                _ => sentinel.hour(resource, &mut add),
            }
        }
        steps
    }
}

/// The date at which the engine's clock stood at zero, in milliseconds. If the asker's `now` is far from this
/// replica's date, it goes by that. A smaller difference is mostly the question's delay.
fn origin(sentinel: &Sentinel, now: Date) -> i64 {
    let (clock, bucket) = (sentinel.clock(), 1000 * BUCKET as i64);
    let (date, time) = (journal::date(clock) as i64, (clock.now() / MILLISECOND) as i64);
    date - time + (now as i64 - date + bucket / 2).div_euclid(bucket) * bucket
}

fn nearest_second(millis: i64) -> i64 {
    (millis + 500).div_euclid(1000)
}

pub(super) fn sums_of(counts: crate::Counts) -> Sums {
    let nanos = counts.rt_sum.as_nanos().try_into().unwrap_or(u64::MAX);
    [counts.pass, counts.block, counts.complete, counts.exception, nanos]
}

pub(super) fn counts_of([pass, block, complete, exception, nanos]: Sums) -> crate::Counts {
    crate::Counts {
        pass,
        block,
        complete,
        exception,
        rt_sum: Duration::from_nanos(nanos),
        min_rt: None,
    }
}

pub(super) fn add(sums: &mut Sums, more: Sums) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
}
