use std::fmt;
use std::task::{Context, Poll};

use tower_service::Service;

use super::future::BoxError;
use super::{
    CallFuture, Classify, ErrIsException, Handle, LayerState, Mode, Named, Parked, ReadName,
    Readers, Sealed, Serve, WaitingFuture, Wrap,
};
use crate::engine::{Attributes, Blocked, Entry, Name};
use crate::rule::{Key, Value};

/// The mode of a layer for requests of any type `R`, whose results `C` classifies.
///
/// See [`SentinelLayer::for_requests`](crate::SentinelLayer::for_requests).
pub struct Requests<R, C = ErrIsException, const WAITS: bool = false> {
    pub(crate) resource: ReadName<R>,
    pub(crate) readers: Readers<R>,
    pub(crate) classify: C,
}

impl<R, const WAITS: bool> Requests<R, ErrIsException, WAITS> {
    pub(crate) fn new(resource: ReadName<R>) -> Self {
        Self { resource, readers: Readers::default(), classify: ErrIsException }
    }
}

impl<R, C, const WAITS: bool> Sealed for Requests<R, C, WAITS> {}

impl<R, C: Clone + Send + Sync, const WAITS: bool> Mode for Requests<R, C, WAITS> {
    type Request = R;

    const CAN_WAIT: bool = WAITS;

    fn readers(&mut self) -> &mut Readers<R> {
        &mut self.readers
    }
}

impl<S, R, C, const WAITS: bool> Wrap<S> for Requests<R, C, WAITS>
where
    S: Service<R, Error: Into<BoxError>>,
    C: Classify<S::Response, S::Error> + Clone + Send + Sync,
{
}

/// A request of any type, as the engine reads it.
struct AnyRequest<'a, R> {
    name: &'a str,
    cost: u32,
    may_wait: bool,
    named: Named<'a, R>,
}

impl<R> Attributes for AnyRequest<'_, R> {
    fn name(&self) -> Name<'_> {
        Name::Given(self.name)
    }

    fn cost(&self) -> u32 {
        self.cost
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.named.number(name)
    }

    fn may_wait(&self) -> bool {
        self.may_wait
    }

    #[inline]
    fn values(&self, key: &Key, each: impl FnMut(Value<'_>)) {
        if let Key::Named(name) = key {
            self.named.value(name, each);
        }
    }
}

impl<R, C: Send + Sync, const WAITS: bool> LayerState<Requests<R, C, WAITS>> {
    #[inline]
    fn admit(&self, request: &R) -> Result<Entry, Blocked> {
        let Requests { resource, readers, .. } = &self.mode;
        let (name, cost, named) =
            (&resource(request), readers.cost(request), readers.named(request));
        self.sentinel.admit(&AnyRequest { name, cost, may_wait: WAITS, named })
    }
}

impl<S, R, C> Serve<S, R> for Requests<R, C, false>
where
    S: Service<R, Error: Into<BoxError>>,
    C: Classify<S::Response, S::Error> + Clone + Send + Sync,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = CallFuture<S::Future, C>;

    #[inline]
    fn poll_ready(inner: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        inner.poll_ready(cx).map_err(Into::into)
    }

    #[inline]
    fn call(shared: &Handle<Self>, inner: &mut S, request: R) -> Self::Future {
        CallFuture::new(
            shared.admit(&request),
            || inner.call(request),
            shared.mode.classify.clone(),
        )
    }
}

impl<S, R, C> Serve<S, R> for Requests<R, C, true>
where
    S: Service<R, Error: Into<BoxError>> + Clone,
    C: Classify<S::Response, S::Error> + Clone + Send + Sync,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = WaitingFuture<S, R, C>;

    #[inline]
    fn poll_ready(inner: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        inner.poll_ready(cx).map_err(Into::into)
    }

    #[inline]
    fn call(shared: &Handle<Self>, inner: &mut S, request: R) -> Self::Future {
        let classify = shared.mode.classify.clone();
        match shared.admit(&request) {
            Ok(entry) if entry.must_wait() => {
                WaitingFuture::parked(Parked::new(entry, false, inner, request), classify)
            }
            decision => CallFuture::new(decision, || inner.call(request), classify).into(),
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
