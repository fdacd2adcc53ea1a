use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum_core::BoxError;
use axum_core::body::Body;
use axum_core::response::Response;
use bytes::Bytes;
use http::Request;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::Http;
use super::admission::PollScope;
use super::finish::Finish;
use crate::engine::{Blocked, Entry};
use crate::rare::Rare;
use crate::service::{Handle, Parked, end_call, poll_call};

pin_project! {
    /// The future of a [`SentinelService`](crate::middleware::SentinelService) in the HTTP mode.
    // Flat, so that the inner future can be made where it is to stay. A copy of it costs a third
    // of a decision.
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        pub(super) state: State<S, B, S::Future>,
        pub(super) entry: Option<Entry>,
        pub(super) finish: Finish,
    }

    impl<S, B> PinnedDrop for ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            if this.finish.has_attachments() {
                this.finish.abandon(this.entry);
            }
        }
    }
}

pin_project! {
    #[project = StateProjection]
    pub(super) enum State<S, B, F> {
        Running { #[pin] future: F },
        Refused { response: Rare<Response> },
        Parked { parked: Rare<(Parked<S, Request<B>>, Handle<Http>)> },
    }
}

impl<S: Service<Request<B>>, B: 'static> ResponseFuture<S, B> {
    pub(super) fn new(
        decision: Result<Entry, Blocked>,
        mode: &Http,
        inner: &mut S,
        mut request: Request<B>,
    ) -> Self {
        match decision {
            Ok(mut entry) => {
                let finish = Finish::prepare(mode, &mut entry, &mut request);
                Self {
                    state: State::Running { future: inner.call(request) },
                    entry: Some(entry),
                    finish,
                }
            }
            Err(blocked) => {
                State::Refused { response: Some(mode.refusal(blocked, &mut request)).into() }.into()
            }
        }
    }

    #[inline(never)]
    fn poll_other(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Response>> {
        loop {
            let next = match self.as_mut().project().state.project() {
                StateProjection::Running { .. } => return Poll::Ready(None),
                StateProjection::Refused { response } => {
                    return Poll::Ready(Some(response.take().expect("polled after completion")));
                }
                StateProjection::Parked { parked } => {
                    let (parked, shared) = parked.as_mut().expect("it is never taken");
                    let (decision, mut service, request) = ready!(parked.poll(cx));
                    Self::new(decision, &shared.mode, &mut service, request)
                }
            };
            self.set(next);
        }
    }
}

impl<S: Service<Request<B>>, B> From<State<S, B, S::Future>> for ResponseFuture<S, B> {
    fn from(state: State<S, B, S::Future>) -> Self {
        Self { state, entry: None, finish: Finish::default() }
    }
}

impl<S, B, ResponseBody> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = http::Response<ResponseBody>>,
    B: 'static,
    ResponseBody: http_body::Body<Data = Bytes> + Send + 'static,
    ResponseBody::Error: Into<BoxError>,
{
    type Output = Result<Response, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !matches!(self.state, State::Running { .. })
            && let Some(refusal) = ready!(self.as_mut().poll_other(cx))
        {
            return Poll::Ready(Ok(refusal));
        }
        let this = self.project();
        let StateProjection::Running { future } = this.state.project() else {
            return Poll::Pending;
        };
        let mut polled = {
            let _scope = PollScope::enter(|admission| this.finish.adopt(admission));
            poll_call(future, this.entry, cx)
        };
        let outcome = match &mut polled {
            Poll::Ready(Ok(response)) => match this.finish.outcome(response, this.entry) {
                Some(outcome) => outcome,
                None => {
                    return polled.map_ok(|response| this.finish.response(response, this.entry));
                }
            },
            Poll::Ready(Err(_)) => {
                this.finish.error(this.entry);
                return polled.map_ok(|response| response.map(Body::new));
            }
            Poll::Pending => {
                this.finish.has_waited = true;
                return Poll::Pending;
            }
        };
        end_call(this.entry, outcome);
        polled.map_ok(|response| response.map(Body::new))
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
