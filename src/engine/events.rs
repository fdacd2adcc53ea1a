//! Telling the log and the application what happens, without flooding either.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_channel::mpsc;
use futures_core::Stream;

use crate::clock::{Nanos, SECOND};
use crate::control::{BreakerState, Observer, Request};
use crate::rule::Key;
use crate::sync::Mutex;

/// A change of a breaker's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BreakerEvent {
    /// The name of the rule.
    pub rule: Arc<str>,
    /// The resource of the call that brought the change about.
    pub resource: Arc<str>,
    /// The new state.
    pub state: BreakerState,
}

/// The stream from [`Sentinel::breaker_events`](crate::Sentinel::breaker_events).
///
/// While more than 1,024 events are unread, further ones are dropped.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct BreakerEvents(mpsc::Receiver<BreakerEvent>);

impl Stream for BreakerEvents {
    type Item = BreakerEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<BreakerEvent>> {
        Pin::new(&mut self.0).poll_next(cx)
    }
}

#[derive(Default)]
pub(super) struct Subscribers(Mutex<Vec<mpsc::Sender<BreakerEvent>>>);

impl Subscribers {
    pub(super) fn subscribe(&self) -> BreakerEvents {
        let (sender, receiver) = mpsc::channel(1024);
        let mut senders = self.0.lock();
        senders.retain(|sender| !sender.is_closed());
        senders.push(sender);
        BreakerEvents(receiver)
    }

    fn send(&self, event: &BreakerEvent) {
        for sender in self.0.lock().iter_mut() {
            let _ = sender.try_send(event.clone());
        }
    }
}

/// Allows a few events in every ten seconds. Once they are used up, asking only reads.
#[derive(Default)]
struct Throttle {
    until: AtomicU64,
    used: AtomicU32,
}

impl Throttle {
    #[inline]
    fn allows(&self, now: Nanos, events: u32) -> bool {
        let until = self.until.load(Relaxed);
        if now >= until
            && self.until.compare_exchange(until, now + 10 * SECOND, Relaxed, Relaxed).is_ok()
        {
            self.used.store(0, Relaxed);
        }
        self.used.load(Relaxed) < events && self.used.fetch_add(1, Relaxed) < events
    }
}

/// One rule's voice. Names are logged in `Debug` form, which escapes line breaks.
pub(super) struct RuleLog {
    rule: Arc<str>,
    subscribers: Arc<Subscribers>,
    refusals: Throttle,
    changes: Throttle,
    overflows: Throttle,
}

impl RuleLog {
    pub(super) fn new(rule: Arc<str>, subscribers: Arc<Subscribers>) -> Self {
        let (refusals, changes, overflows) = Default::default();
        Self { rule, subscribers, refusals, changes, overflows }
    }

    #[cold]
    pub(super) fn key_missing(&self, key: &Key) {
        tracing::warn!(
            rule = ?self.rule,
            key = ?key.to_string(),
            "a request lacks the rule's key or gives it twice; all such requests share one allowance"
        );
    }
}

impl Observer for RuleLog {
    #[inline]
    fn refused(&self, request: &Request<'_>, shadow: bool) {
        if self.refusals.allows(request.now, 1) {
            let what = if shadow { "would refuse" } else { "is refusing" };
            tracing::info!(rule = ?self.rule, resource = ?request.resource, shadow, "a rule {what} requests");
        }
    }

    fn breaker_changed(&self, request: &Request<'_>, state: BreakerState) {
        let (rule, resource) = (self.rule.clone(), request.resource.clone());
        if self.changes.allows(request.now, 10) {
            match state {
                BreakerState::Open => tracing::warn!(?rule, ?resource, %state, "a breaker opened"),
                _ => tracing::info!(?rule, ?resource, %state, "a breaker changed its state"),
            }
        }
        self.subscribers.send(&BreakerEvent { rule, resource, state });
    }

    fn table_full(&self, now: Nanos) {
        if self.overflows.allows(now, 1) {
            tracing::warn!(rule = ?self.rule, "the table of keys is full; new keys share overflow allowances");
        }
    }
}
