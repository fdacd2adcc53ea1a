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

use super::finish::Finish;
use super::reply::outcome_of;
use super::{Http, Reply};
use crate::engine::Entry;
use crate::service::{Handle, Parked, Running, end_call};

pin_project! {
    /// The future of a [`SentinelService`](crate::middleware::SentinelService) in the HTTP mode.
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        state: State<S, B, S::Future>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S, B, F> {
        Running { #[pin] call: Running<F>, finish: Finish },
        Refused { response: Option<Response> },
        Parked { parked: Parked<S, Request<B>>, shared: Handle<Http> },
    }
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    pub(super) fn parked(parked: Parked<S, Request<B>>, shared: Handle<Http>) -> Self {
        Self { state: State::Parked { parked, shared } }
    }

    #[inline]
    pub(super) fn refused(response: Response) -> Self {
        Self { state: State::Refused { response: Some(response) } }
    }

    #[inline]
    pub(super) fn running(future: S::Future, entry: Entry, finish: Finish) -> Self {
        Self { state: State::Running { call: Running::new(future, entry), finish } }
    }

    #[inline(never)]
    fn poll_turn(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let StateProjection::Parked { parked, shared } = self.as_mut().project().state.project()
        {
            let (decision, mut service, mut request) = ready!(parked.poll(cx));
            let next = match decision {
                Ok(entry) => {
                    let finish = Finish::prepare(&shared.mode, &entry, &mut request);
                    Self::running(service.call(request), entry, finish)
                }
                Err(blocked) => Self::refused(shared.mode.refusal(blocked, &mut request)),
            };
            self.set(next);
        }
        Poll::Ready(())
    }
}

impl<S, B, ResponseBody> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = http::Response<ResponseBody>>,
    ResponseBody: http_body::Body<Data = Bytes> + Send + 'static,
    ResponseBody::Error: Into<BoxError>,
{
    type Output = Result<Response, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if matches!(self.state, State::Parked { .. }) {
            ready!(self.as_mut().poll_turn(cx));
        }
        let (call, finish) = match self.project().state.project() {
            StateProjection::Running { call, finish } => (call, finish),
            StateProjection::Refused { response } => {
                return Poll::Ready(Ok(response.take().expect("polled after completion")));
            }
            StateProjection::Parked { .. } => return Poll::Pending,
        };
        let (result, entry) = ready!(call.poll(cx));
        let outcome = match &result {
            Ok(response) if finish.is_plain(response, entry) => outcome_of(response.status()),
            Ok(_) => {
                return Poll::Ready(result.map(|it| finish.response(it, entry)));
            }
            Err(_) => Reply::Error.classify(finish.classify.as_ref()),
        };
        end_call(entry, outcome);
        Poll::Ready(result.map(|response| response.map(Body::new)))
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
