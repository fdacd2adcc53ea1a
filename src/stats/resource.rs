//! A resource's windows, and how the threads' counters get into them.
//!
//! Requests write to their own thread's lane. The first event past a bucket edge, or a snapshot,
//! moves what the lanes have gained into the bucket that was open.

use std::array;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::histogram::RANGES;
use super::lane::{Event, Lane, Reading};
use super::{RtHistogram, Stats};
use crate::clock::{Nanos, SECOND};
use crate::per_thread::{Counter, PerThread};
use crate::sync::{AtomicU64, Mutex};
use crate::window::{Bucket, Counts, Geometry, LeapArray, Ring};

const MINUTE: Geometry = Geometry::of(60, SECOND);
const COARSE_MINUTE: Geometry = Geometry::of(6, 10 * SECOND);

#[derive(Debug)]
pub(crate) struct Resource {
    pub(crate) name: Arc<str>,
    /// The next bucket edge of any window.
    edge: AtomicU64,
    lanes: PerThread<Lane>,
    /// For events of requests that began on another thread.
    visitors: Lane,
    flushed: Mutex<Flushed>,
    second: LeapArray,
    minute: LeapArray,
    minute_rt: Ring<RANGES>,
}

#[derive(Debug, Default)]
struct Flushed {
    at: Nanos,
    reading: Reading,
    total: Counts,
}

impl Resource {
    pub(crate) fn new(name: Arc<str>, second: Geometry) -> Self {
        Self {
            name,
            edge: AtomicU64::new(0),
            lanes: PerThread::default(),
            visitors: Lane::default(),
            flushed: Mutex::default(),
            second: LeapArray::new(second),
            minute: LeapArray::new(MINUTE),
            minute_rt: Ring::new(COARSE_MINUTE),
        }
    }

    pub(crate) fn recorder(self: Arc<Self>, thread: usize) -> Recorder {
        Recorder { lane: self.lanes.get(thread), resource: self }
    }

    pub(crate) fn stats(&self, now: Nanos) -> Stats {
        let mut flushed = self.flushed.lock();
        self.flush(&mut flushed, now);
        let (total, total_rt) = (flushed.total, RtHistogram(flushed.reading.complete));
        drop(flushed);

        let add = |sum: [u64; RANGES], (_, more): (_, [u64; RANGES])| {
            array::from_fn(|range| sum[range] + more[range])
        };
        Stats {
            resource: self.name.clone(),
            in_flight: total.pass.saturating_sub(total.complete),
            second: self.second.sum(Duration::from_nanos(now)),
            minute: self.minute.sum(Duration::from_nanos(now)),
            total,
            minute_rt: RtHistogram(self.minute_rt.live(now).fold([0; RANGES], add)),
            total_rt,
        }
    }

    pub(crate) fn history(&self, now: Nanos) -> Vec<Bucket> {
        self.flush(&mut self.flushed.lock(), now);
        self.minute.buckets(Duration::from_nanos(now)).collect()
    }

    #[cold]
    fn cross_edge(&self, now: Nanos) {
        let mut flushed = self.flushed.lock();
        if now >= self.edge.load(Acquire) {
            self.flush(&mut flushed, now);
        }
    }

    fn flush(&self, flushed: &mut Flushed, now: Nanos) {
        let mut reading = Reading::default();
        self.visitors.read_into(&mut reading);
        self.lanes.for_each(|lane| lane.read_into(&mut reading));

        let before = &flushed.reading;
        let complete: [u64; RANGES] =
            array::from_fn(|range| reading.complete[range] - before.complete[range]);
        let gained = Counts {
            pass: reading.pass - before.pass,
            block: reading.block - before.block,
            complete: complete.iter().sum(),
            exception: reading.exception - before.exception,
            rt_sum: Duration::from_nanos(reading.rt_sum.wrapping_sub(before.rt_sum)),
            min_rt: reading.min_rt.map(Duration::from_nanos),
        };
        if gained != Counts::default() {
            self.second.add(Duration::from_nanos(flushed.at), gained);
            self.minute.add(Duration::from_nanos(flushed.at), gained);
            self.minute_rt.update(flushed.at, |range, count| count + complete[range]);
        }

        *flushed = Flushed { at: flushed.at.max(now), reading, total: flushed.total + gained };
        let edge = self.second.geometry().next_edge(flushed.at).min(MINUTE.next_edge(flushed.at));
        self.edge.store(edge, Release);
    }
}

/// One thread's handle on a resource's counters.
#[derive(Debug)]
pub(crate) struct Recorder {
    pub(crate) resource: Arc<Resource>,
    lane: Arc<Lane>,
}

impl Recorder {
    /// `at_home` says whether this is the thread that the recorder was made for.
    #[inline]
    pub(crate) fn record(&self, event: Event, now: Nanos, at_home: bool) {
        if now >= self.resource.edge.load(Acquire) {
            self.resource.cross_edge(now);
        }
        if at_home {
            self.lane.record(event, Counter::add_alone);
        } else {
            self.resource.visitors.record(event, Counter::add);
        }
    }
}
