//! The one stream of what happens, which feeds the log and the application.
//!
//! Both run the application's code, so nothing is emitted while a lock is held.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_channel::mpsc;
use futures_core::Stream;

use super::{Diagnostic, DiagnosticKind};
use crate::control::BreakerState;
use crate::sync::Mutex;

/// Something that has happened in an engine, from [`Sentinel::events`](crate::Sentinel::events).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A rule is refusing requests. This comes at most once in ten seconds for each rule.
    #[non_exhaustive]
    Refusing {
        /// The name of the rule.
        rule: Arc<str>,
        /// The resource of one of the requests.
        resource: Arc<str>,
        /// Whether the rule only reports what it would refuse.
        shadow: bool,
    },
    /// A breaker has changed its state.
    Breaker(BreakerEvent),
    /// An allowance is held: by a lock-out, an upstream's `Retry-After` or an operator.
    #[non_exhaustive]
    Held {
        /// The name of the rule.
        rule: Arc<str>,
        /// For how long.
        time: Duration,
    },
    /// An operator has reset or released an allowance.
    #[non_exhaustive]
    Released {
        /// The name of the rule.
        rule: Arc<str>,
    },
    /// New rules are in force.
    #[non_exhaustive]
    Reloaded {
        /// How many there are.
        rules: usize,
    },
    /// The engine has connected to Redis.
    RedisConnected,
    /// Cluster rules are decided locally. This comes at most once in ten seconds.
    #[non_exhaustive]
    RedisAway {
        /// What went wrong.
        cause: String,
    },
    /// A likely fault has shown, such as a failed reload or a full table of keys.
    Diagnostic(Diagnostic),
}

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

impl Event {
    /// Names are logged in `Debug` form, which escapes line breaks.
    fn log(&self) {
        match self {
            Self::Refusing { rule, resource, shadow } => {
                let what = if *shadow { "would refuse" } else { "is refusing" };
                tracing::info!(?rule, ?resource, shadow, "a rule {what} requests");
            }
            Self::Breaker(BreakerEvent { rule, resource, state }) => match state {
                BreakerState::Open => tracing::warn!(?rule, ?resource, %state, "a breaker opened"),
                _ => tracing::info!(?rule, ?resource, %state, "a breaker changed its state"),
            },
            Self::Held { rule, time } => tracing::info!(?rule, ?time, "an allowance is held"),
            Self::Released { rule } => tracing::info!(?rule, "an allowance was reset or released"),
            Self::Reloaded { rules } => tracing::info!(rules, "reloaded the rules"),
            Self::RedisConnected => tracing::info!("connected to Redis"),
            Self::RedisAway { cause } => {
                tracing::warn!(?cause, "Redis is away; cluster rules are decided locally");
            }
            Self::Diagnostic(Diagnostic { kind, rule, message }) => {
                // Parts of a message come from files, so it is kept to one line.
                let line = message.replace(char::is_control, " ");
                tracing::warn!(?kind, rule = rule.as_ref().map(tracing::field::debug), "{line}");
            }
        }
    }
}

/// The stream from [`Sentinel::events`](crate::Sentinel::events).
///
/// While more than 1,024 events are unread, further ones are dropped.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Events(mpsc::Receiver<Event>);

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        Pin::new(&mut self.0).poll_next(cx)
    }
}

/// The stream from [`Sentinel::breaker_events`](crate::Sentinel::breaker_events): the [`Events`]
/// that concern breakers.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct BreakerEvents(pub(super) Events);

impl Stream for BreakerEvents {
    type Item = BreakerEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<BreakerEvent>> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_next(cx)) {
            Some(Event::Breaker(change)) => Some(change),
            _ => None,
        })
    }
}

type Subscriber = (fn(&Event) -> bool, mpsc::Sender<Event>);

#[derive(Default)]
pub(super) struct EventBus {
    subscribers: Mutex<Vec<Subscriber>>,
    /// The diagnostics that concern no one rule, and a bit for each kind among them.
    notes: Mutex<BTreeMap<DiagnosticKind, Diagnostic>>,
    noted: AtomicU32,
}

impl EventBus {
    pub(super) fn subscribe(&self, wants: fn(&Event) -> bool) -> Events {
        let (sender, receiver) = mpsc::channel(1024);
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|(_, sender)| !sender.is_closed());
        subscribers.push((wants, sender));
        Events(receiver)
    }

    pub(super) fn emit(&self, event: &Event) {
        self.send(event);
        event.log();
    }

    /// Leaves the log out.
    pub(super) fn send(&self, event: &Event) {
        for (_, sender) in self.subscribers.lock().iter_mut().filter(|(wants, _)| wants(event)) {
            let _ = sender.try_send(event.clone());
        }
    }

    pub(super) fn notes(&self) -> Vec<Diagnostic> {
        self.notes.lock().values().cloned().collect()
    }

    #[inline]
    fn has_noted(&self, kind: DiagnosticKind) -> bool {
        self.noted.load(Relaxed) & 1 << kind as u32 != 0
    }

    #[inline]
    pub(super) fn note_once(&self, kind: DiagnosticKind, message: impl FnOnce() -> String) {
        if !self.has_noted(kind) {
            self.set_note(kind, message());
        }
    }

    /// Emits the note if it is new or has changed.
    pub(super) fn set_note(&self, kind: DiagnosticKind, message: String) {
        let (note, mut notes) = (Diagnostic { kind, rule: None, message }, self.notes.lock());
        self.noted.fetch_or(1 << kind as u32, Relaxed);
        let is_new = notes.insert(kind, note.clone()).is_none_or(|old| old != note);
        drop(notes);
        if is_new {
            self.emit(&Event::Diagnostic(note));
        }
    }

    pub(super) fn clear_note(&self, kind: DiagnosticKind) {
        if !self.has_noted(kind) {
            return;
        }
        let mut notes = self.notes.lock();
        self.noted.fetch_and(!(1 << kind as u32), Relaxed);
        notes.remove(&kind);
    }
}
