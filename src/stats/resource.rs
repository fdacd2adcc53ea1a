//! A resource's windows, and how the threads' counters get into them.
//!
//! Requests write to their own thread's counters. The first event past a bucket edge, or a
//! snapshot, moves what those have gained into the bucket that was open.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::counters::{Observation, OwnCounters, SharedCounters, Sums};
use super::histogram::MinuteOfRts;
use super::{RtHistogram, Stats};
use crate::clock::{Nanos, SECOND};
use crate::per_thread::PerThread;
use crate::sync::{AtomicU64, Mutex};
use crate::window::{Bucket, Counts, Geometry, LeapArray};

const MINUTE: Geometry = Geometry::of(60, SECOND);

#[derive(Debug)]
pub(crate) struct Resource {
    pub(crate) name: Arc<str>,
    /// The next bucket edge of any window.
    edge: AtomicU64,
    /// No later than the last event.
    active_at: AtomicU64,
    /// Whether the engine has forgotten the resource, to make room for another.
    pub(crate) is_retired: AtomicBool,
    threads: PerThread<OwnCounters>,
    /// For events of requests that began on another thread.
    other_threads: SharedCounters,
    flushed: Mutex<Flushed>,
    second: LeapArray,
    minute: LeapArray,
}

#[derive(Debug, Default)]
struct Flushed {
    at: Nanos,
    sums: Sums,
    total: Counts,
    total_rt: RtHistogram,
    minute_rt: MinuteOfRts,
    #[cfg(feature = "dashboard")]
    hour: super::hour::Hour,
}

impl Resource {
    pub(crate) fn new(name: Arc<str>, second: Geometry, now: Nanos) -> Self {
        Self {
            name,
            edge: AtomicU64::new(0),
            active_at: AtomicU64::new(now),
            is_retired: false.into(),
            threads: PerThread::default(),
            other_threads: SharedCounters::default(),
            flushed: Mutex::default(),
            second: LeapArray::new(second),
            minute: LeapArray::new(MINUTE),
        }
    }

    pub(crate) fn recorder(self: Arc<Self>, thread: usize) -> Recorder {
        Recorder { own: self.threads.get(thread), resource: self }
    }

    pub(crate) fn stats(&self, now: Nanos) -> Stats {
        let mut flushed = self.flushed.lock();
        self.flush(&mut flushed, now);
        let Flushed { total, total_rt, .. } = *flushed;
        let minute_rt = flushed.minute_rt.sum(flushed.at);
        drop(flushed);

        Stats {
            resource: self.name.clone(),
            in_flight: total.pass.saturating_sub(total.complete),
            second: self.second.sum(Duration::from_nanos(now)),
            minute: self.minute.sum(Duration::from_nanos(now)),
            total,
            minute_rt,
            total_rt,
        }
    }

    pub(crate) fn history(&self, now: Nanos) -> Vec<Bucket> {
        self.flush(&mut self.flushed.lock(), now);
        self.minute.buckets(Duration::from_nanos(now)).collect()
    }

    /// Shows each stretch of ten seconds in the last hour in which anything happened.
    #[cfg(feature = "dashboard")]
    pub(crate) fn hour(&self, now: Nanos, each: impl FnMut(Bucket)) {
        let mut flushed = self.flushed.lock();
        self.flush(&mut flushed, now);
        flushed.hour.buckets().for_each(each);
    }

    /// Whether nothing is in flight, and nothing has happened for a minute.
    pub(crate) fn is_idle(&self, now: Nanos) -> bool {
        let is_quiet = || self.active_at.load(Relaxed) + 60 * SECOND <= now;
        is_quiet() && {
            let mut flushed = self.flushed.lock();
            self.flush(&mut flushed, now);
            is_quiet() && flushed.total.pass == flushed.total.complete
        }
    }

    #[cold]
    fn cross_edge(&self, now: Nanos) {
        let mut flushed = self.flushed.lock();
        if now >= self.edge.load(Acquire) {
            self.flush(&mut flushed, now);
        }
    }

    fn flush(&self, flushed: &mut Flushed, now: Nanos) {
        let mut sums = Sums::default();
        self.other_threads.add_to(&mut sums);
        self.threads.for_each(|counters| counters.add_to(&mut sums));

        let (gained, rts) = sums.since(&flushed.sums);
        if gained != Counts::default() {
            self.second.add(Duration::from_nanos(flushed.at), gained);
            self.minute.add(Duration::from_nanos(flushed.at), gained);
            flushed.minute_rt.add(flushed.at, &rts);
            self.active_at.store(flushed.at, Relaxed);
            #[cfg(feature = "dashboard")]
            flushed.hour.add(flushed.at, gained);
            (flushed.total, flushed.total_rt) = (flushed.total + gained, flushed.total_rt + rts);
        }

        let at = flushed.at.max(now);
        (flushed.at, flushed.sums) = (at, sums);
        self.edge.store(self.second.geometry().next_edge(at).min(MINUTE.next_edge(at)), Release);
    }
}

/// One thread's handle on a resource's counters.
#[derive(Debug)]
pub(crate) struct Recorder {
    pub(crate) resource: Arc<Resource>,
    own: Arc<OwnCounters>,
}

impl Recorder {
    /// `is_own_thread` says whether this is the thread that the recorder was made for.
    #[inline]
    pub(crate) fn record(&self, observation: Observation, now: Nanos, is_own_thread: bool) {
        if now >= self.resource.edge.load(Acquire) {
            self.resource.cross_edge(now);
        }
        if !is_own_thread {
            self.resource.other_threads.record(observation);
        } else if let Some(range) = self.own.record(observation) {
            self.carry(range);
        }
    }

    #[cold]
    fn carry(&self, range: usize) {
        let _no_reading = self.resource.flushed.lock();
        self.own.carry(range, &self.resource.other_threads);
    }
}
