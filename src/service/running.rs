//! The two states that a call of the inner service is in, whatever the type of request.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::control::Outcome;
use crate::engine::{Blocked, Entry};

pin_project! {
    /// The inner service's future. If it is dropped, the call counts as cancelled.
    pub(crate) struct Running<F> {
        #[pin]
        future: F,
        entry: Option<Entry>,
    }
}

impl<F: Future> Running<F> {
    #[inline]
    pub(crate) fn new(future: F, mut entry: Entry) -> Self {
        entry.expect(None);
        Self { future, entry: Some(entry) }
    }

    /// Gives the output, and the entry for the caller to finish where it lies.
    #[inline]
    pub(crate) fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<(F::Output, &mut Option<Entry>)> {
        let this = self.project();
        let mut expect = |outcome| this.entry.as_mut().map(|entry| entry.expect(outcome));
        // A panic may be caught before this future is dropped, so it is assumed until disproved.
        expect(Some(Outcome::Exception));
        match this.future.poll(cx) {
            Poll::Ready(output) => Poll::Ready((output, this.entry)),
            Poll::Pending => {
                expect(None);
                Poll::Pending
            }
        }
    }
}

/// Ends a call without moving its entry.
#[inline]
pub(crate) fn end_call(entry: &mut Option<Entry>, outcome: Outcome) {
    if let Some(entry) = entry {
        entry.expect(Some(outcome));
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
