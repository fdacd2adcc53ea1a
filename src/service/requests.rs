use std::fmt;
use std::task::{Context, Poll};

use tower_service::Service;

use super::{
    BoxError, CallFuture, Parked, ReadName, Readers, SentinelService, Shared, WaitingFuture,
};
use crate::control::Outcome;
use crate::engine::{Arrival, Attributes, Blocked, Entry, Name};
use crate::rule::{Key, Methods, Value};

/// The mode of a layer for requests of any type `R`, whose results `C` classifies.
///
/// See [`SentinelLayer::for_requests`](crate::SentinelLayer::for_requests).
pub struct Requests<R, C = ErrIsException, const WAITS: bool = false> {
    pub(crate) resource: ReadName<R>,
    pub(crate) readers: Readers<R>,
    pub(crate) classify: C,
}

/// Tells the [`Outcome`] of a call from its result. Any `Fn(&Result<T, E>) -> Outcome` does.
pub trait Classify<T, E> {
    /// The outcome that `result` stands for.
    fn classify(&self, result: &Result<T, E>) -> Outcome;
}

impl<T, E, F: Fn(&Result<T, E>) -> Outcome> Classify<T, E> for F {
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        self(result)
    }
}

/// The default [`Classify`]: `Ok` is a success, and `Err` an exception.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrIsException;

impl<T, E> Classify<T, E> for ErrIsException {
    #[inline]
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        if result.is_ok() { Outcome::Success } else { Outcome::Exception }
    }
}

impl<R, const WAITS: bool> Requests<R, ErrIsException, WAITS> {
    pub(crate) fn new(resource: ReadName<R>) -> Self {
        Self { resource, readers: Readers::default(), classify: ErrIsException }
    }
}

impl<R, C, const WAITS: bool> Shared<Requests<R, C, WAITS>> {
    #[inline]
    fn admit(&self, request: &R) -> Result<Entry, Blocked> {
        let readers = &self.mode.readers;
        let name = (self.mode.resource)(request);
        let arrival = Arrival {
            name: Name::Given(&name),
            method: Methods::OTHER,
            cost: readers.cost(request),
            may_wait: WAITS,
            wants_quota: false,
        };
        self.sentinel.admit(&arrival, &(readers, request))
    }
}

impl<R> Attributes for (&Readers<R>, &R) {
    #[inline]
    fn values(&self, key: &Key, each: impl FnMut(Value<'_>)) {
        if let Key::Named(name) = key {
            self.0.key(self.1, name, each);
        }
    }
}

impl<S, R, C> Service<R> for SentinelService<S, Requests<R, C, false>>
where
    S: Service<R>,
    S::Error: Into<BoxError>,
    C: Classify<S::Response, S::Error> + Clone + Send + Sync,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = CallFuture<S::Future, C>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let decision = self.shared.admit(&request);
        CallFuture::new(decision, || self.inner.call(request), self.shared.mode.classify.clone())
    }
}

impl<S, R, C> Service<R> for SentinelService<S, Requests<R, C, true>>
where
    S: Service<R> + Clone,
    S::Error: Into<BoxError>,
    C: Classify<S::Response, S::Error> + Clone + Send + Sync,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = WaitingFuture<S, R, C>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let classify = self.shared.mode.classify.clone();
        match self.shared.admit(&request) {
            Ok(entry) if entry.must_wait() => {
                WaitingFuture::parked(Parked::new(entry, &mut self.inner, request), classify)
            }
            decision => CallFuture::new(decision, || self.inner.call(request), classify).into(),
        }
    }
}

impl<R, C: Clone, const WAITS: bool> Clone for Requests<R, C, WAITS> {
    fn clone(&self) -> Self {
        Self {
            resource: self.resource.clone(),
            readers: self.readers.clone(),
            classify: self.classify.clone(),
        }
    }
}

impl<R, C, const WAITS: bool> fmt::Debug for Requests<R, C, WAITS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requests").field("waits", &WAITS).finish_non_exhaustive()
    }
}
