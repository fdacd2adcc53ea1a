//! The one stream of what happens, which feeds the log and the application.
//!
//! Both run the application's code, so nothing is emitted while a lock is held.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use futures_channel::mpsc;
use futures_core::Stream;

#[cfg(feature = "dashboard")]
use super::timeline::Timeline;
use super::{BreakerEvent, Diagnostic, DiagnosticKind, Event};
use crate::clock::Clock;
use crate::sync::Mutex;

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

pub(super) struct EventBus {
    subscribers: Mutex<Vec<Subscriber>>,
    /// The diagnostics that concern no one rule, and a bit for each kind among them.
    notes: Mutex<BTreeMap<DiagnosticKind, Diagnostic>>,
    noted: AtomicU32,
    #[cfg(feature = "dashboard")]
    pub(super) timeline: Timeline,
}

impl EventBus {
    #[cfg_attr(
        not(feature = "dashboard"),
        expect(unused_variables, clippy::needless_pass_by_value)
    )]
    pub(super) fn new(clock: Clock) -> Self {
        let (subscribers, notes, noted) = Default::default();
        Self {
            subscribers,
            notes,
            noted,
            #[cfg(feature = "dashboard")]
            timeline: Timeline::new(clock),
        }
    }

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
        #[cfg(feature = "dashboard")]
        self.timeline.add(event);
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
