//! Telling the log and the application what happens, without flooding either.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_channel::mpsc;
use futures_core::Stream;

use super::active::Flag;
use crate::clock::Nanos;
use crate::control::{BreakerState, Observer, Request};
use crate::rule::Key;
use crate::sync::Mutex;
use crate::throttle::Throttle;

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

/// One rule's voice. Names are logged in `Debug` form, which escapes line breaks.
pub(super) struct RuleLog {
    rule: Arc<str>,
    subscribers: Arc<Subscribers>,
    refusals: Throttle,
    changes: Throttle,
    overflows: Throttle,
    pub(super) could_not_wait: Flag,
}

impl RuleLog {
    pub(super) fn new(rule: Arc<str>, subscribers: Arc<Subscribers>) -> Self {
        let (refusals, changes, overflows, could_not_wait) = Default::default();
        Self { rule, subscribers, refusals, changes, overflows, could_not_wait }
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

    #[cfg(feature = "redis")]
    fn could_not_wait(&self) {
        if self.could_not_wait.raise() {
            tracing::warn!(rule = ?self.rule, "{}", super::diagnostics::CANNOT_WAIT);
        }
    }

    fn table_full(&self, now: Nanos) {
        if self.overflows.allows(now, 1) {
            tracing::warn!(rule = ?self.rule, "the table of keys is full; new keys share overflow allowances");
        }
    }
}
