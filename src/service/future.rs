use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::{Classify, Parked, end_call, poll_call};
use crate::control::Outcome;
use crate::engine::{Blocked, Entry};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pin_project! {
    /// The future of a service wrapped with [`for_requests`](crate::SentinelLayer::for_requests).
    pub struct CallFuture<F, C> {
        #[pin]
        state: Decided<F>,
        classify: C,
    }
}

pin_project! {
    #[project = DecidedProjection]
    enum Decided<F> {
        Running { #[pin] future: F, entry: Option<Entry> },
        Refused { blocked: Blocked },
    }
}

impl<F: Future, C> CallFuture<F, C> {
    #[inline]
    pub(super) fn new(
        decision: Result<Entry, Blocked>,
        call: impl FnOnce() -> F,
        classify: C,
    ) -> Self {
        let state = match decision {
            Ok(mut entry) => {
                let future = call();
                entry.set_outcome(None);
                Decided::Running { future, entry: Some(entry) }
            }
            Err(blocked) => Decided::Refused { blocked },
        };
        Self { state, classify }
    }
}

impl<F, C, T, E> Future for CallFuture<F, C>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
    C: Classify<T, E>,
{
    type Output = Result<T, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (result, entry) = match this.state.project() {
            DecidedProjection::Running { future, entry } => {
                (ready!(poll_call(future, entry, cx)), entry)
            }
            DecidedProjection::Refused { blocked } => {
                return Poll::Ready(Err(blocked.clone().into()));
            }
        };
        let outcome = this.classify.classify(&result);
        let result: Self::Output = result.map_err(Into::into);
        let refused_inside = result.as_ref().is_err_and(|error| error.is::<Blocked>());
        end_call(entry, if refused_inside { Outcome::Ignored } else { outcome });
        Poll::Ready(result)
    }
}

pin_project! {
    /// The future of a service wrapped with
    /// [`for_waiting_requests`](crate::SentinelLayer::for_waiting_requests).
    pub struct WaitingFuture<S, R, C>
    where
        S: Service<R>,
    {
        parked: Option<(Parked<S, R>, C)>,
        #[pin]
        call: Option<CallFuture<S::Future, C>>,
    }
}

impl<S: Service<R>, R, C> WaitingFuture<S, R, C> {
    pub(super) fn parked(parked: Parked<S, R>, classify: C) -> Self {
        Self { parked: Some((parked, classify)), call: None }
    }
}

impl<S: Service<R>, R, C> From<CallFuture<S::Future, C>> for WaitingFuture<S, R, C> {
    #[inline]
    fn from(call: CallFuture<S::Future, C>) -> Self {
        Self { parked: None, call: Some(call) }
    }
}

impl<S, R, C> Future for WaitingFuture<S, R, C>
where
    S: Service<R>,
    S::Error: Into<BoxError>,
    C: Classify<S::Response, S::Error> + Clone,
{
    type Output = Result<S::Response, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((parked, classify)) = this.parked {
            let (decision, mut service, request) = ready!(parked.poll(cx));
            this.call.set(Some(CallFuture::new(
                decision,
                || service.call(request),
                classify.clone(),
            )));
            *this.parked = None;
        }
        this.call.as_pin_mut().map_or(Poll::Pending, |call| call.poll(cx))
    }
}

impl<F, C> fmt::Debug for CallFuture<F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallFuture").finish_non_exhaustive()
    }
}

impl<S: Service<R>, R, C> fmt::Debug for WaitingFuture<S, R, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitingFuture").finish_non_exhaustive()
    }
}
