//! One server: how it is doing, and who is waiting to call it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::sync::{Notify, watch};
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::caller::Caller;
use super::last_calls::LastCalls;
use crate::sync::{Mutex, OnceLock};

/// Whether anyone waits for a call. Those that only bring news go after the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    News,
    Awaited,
    /// It restores counts that the server has missed.
    First,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Answering,
    /// Too slow for limits with short periods.
    Slow,
    Away,
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) name: String,
    health: AtomicU8,
    pub(super) client: OnceLock<redis::Client>,
    last_calls: OnceLock<LastCalls>,
    pub(super) cause: Mutex<String>,
    pub(super) connection: watch::Sender<Option<MultiplexedConnection>>,
    /// How many replicas it has lately heard from.
    pub(super) replicas: AtomicU32,
    line: Mutex<Line>,
    pub(super) has_work: Notify,
}

#[derive(Default)]
struct Line {
    /// By their urgency.
    callers: [VecDeque<Arc<dyn Caller>>; 3],
    is_closed: bool,
}

impl Node {
    pub(super) fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    #[inline]
    pub(super) fn is_at_least(&self, health: Health) -> bool {
        self.health.load(Relaxed) >= health as u8
    }

    /// Says whether that is a change.
    pub(super) fn set(&self, health: Health) -> bool {
        self.health.swap(health as u8, Relaxed) != health as u8
    }

    /// Hands the caller back if the node takes no more.
    pub(super) fn push(
        &self,
        caller: Arc<dyn Caller>,
        urgency: Urgency,
    ) -> Option<Arc<dyn Caller>> {
        let mut line = self.line.lock();
        if line.is_closed {
            return Some(caller);
        }
        let was_empty = line.callers.iter().all(VecDeque::is_empty);
        let callers = &mut line.callers[urgency as usize];
        let place = match urgency {
            Urgency::First => callers.partition_point(|it| it.made_at() <= caller.made_at()),
            _ => callers.len(),
        };
        callers.insert(place, caller);
        drop(line);
        if was_empty {
            self.has_work.notify_one();
        }
        None
    }

    pub(super) fn take(&self, most: usize) -> Vec<(Arc<dyn Caller>, Urgency)> {
        let (mut line, mut taken) = (self.line.lock(), Vec::new());
        for urgency in [Urgency::First, Urgency::Awaited, Urgency::News] {
            let callers = &mut line.callers[urgency as usize];
            let count = callers.len().min(most - taken.len());
            taken.extend(callers.drain(..count).map(|caller| (caller, urgency)));
        }
        taken
    }

    pub(super) fn waiting(&self) -> usize {
        self.line.lock().callers.iter().map(VecDeque::len).sum()
    }

    pub(super) fn close(&self) {
        self.line.lock().is_closed = true;
        self.has_work.notify_one();
    }

    /// Closes a node that has no successor. It takes last calls for a moment.
    pub(super) fn close_for_good(&self) {
        if let Some(client) = self.client.get() {
            self.last_calls.get_or_init(|| LastCalls::new(client.clone()));
        }
        self.set(Health::Away);
        self.close();
    }

    pub(super) fn make_last_calls(&self, namespace: &str, callers: Vec<Arc<dyn Caller>>) {
        if let Some(last_calls) = self.last_calls.get() {
            last_calls.make(namespace, callers);
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.line.lock().is_closed
    }
}

/// Counts only the time in which this process runs and its executor keeps up, so that a stall of our
/// own is not held against a server.
pub(super) struct Stopwatch {
    ticks: Interval,
    pub(super) elapsed: Duration,
}

impl Stopwatch {
    pub(super) const TICK: Duration = Duration::from_millis(5);

    pub(super) fn new() -> Self {
        let mut ticks = interval(Self::TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self { ticks, elapsed: Duration::ZERO }
    }

    pub(super) async fn tick(&mut self) {
        self.ticks.tick().await;
        self.elapsed += Self::TICK;
    }
}
