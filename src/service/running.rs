//! The two states that a call of the inner service is in, whatever the type of request.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::control::Outcome;
use crate::engine::{Blocked, Entry};

/// Polls the inner service's future. If that is dropped unfinished, the call counts as cancelled.
#[inline(always)]
pub(crate) fn poll_call<F: Future>(
    future: Pin<&mut F>,
    entry: &mut Option<Entry>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let Some(entry) = entry else { return future.poll(cx) };
    // A panic may be caught before the future is dropped, so it is assumed until disproved.
    entry.set_outcome(Some(Outcome::Exception));
    let polled = entry.poll_work(future, cx);
    entry.set_outcome(None);
    polled
}

/// Ends a call without moving its entry.
#[inline]
pub(crate) fn end_call(entry: &mut Option<Entry>, outcome: Outcome) {
    if let Some(entry) = entry {
        entry.set_outcome(Some(outcome));
    }
    *entry = None;
}

/// A request that waits for its turn, with the service that is ready for it.
pub(crate) struct Parked<S, R> {
    wait: Pin<Box<dyn Future<Output = Result<Entry, Blocked>> + Send + Sync>>,
    call: Option<Box<(S, R)>>,
}

impl<S: Clone, R> Parked<S, R> {
    /// Takes the service that was polled ready, and leaves a clone in its place.
    pub(crate) fn new(entry: Entry, wants_quota: bool, service: &mut S, request: R) -> Self {
        let ready = mem::replace(service, service.clone());
        Self { wait: Box::pin(entry.wait(wants_quota)), call: Some(Box::new((ready, request))) }
    }
}

impl<S, R> Parked<S, R> {
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(Result<Entry, Blocked>, S, R)> {
        let decision = ready!(self.wait.as_mut().poll(cx));
        let (service, request) = *self.call.take().expect("polled after completion");
        Poll::Ready((decision, service, request))
    }
}
