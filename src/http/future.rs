use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum_core::BoxError;
use axum_core::body::Body;
use axum_core::response::Response;
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body::Body as _;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::HeldBody;
use super::head::Head;
use super::reply::outcome_of;
use super::{Classifier, Http, QuotaHeaders, Reply, grpc};
use crate::control::{Outcome, Stage};
use crate::engine::{Blocked, Entry};
use crate::service::{Parked, Running, Shared, end_call};

pin_project! {
    /// The future of a [`SentinelService`](crate::SentinelService) in the HTTP mode.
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
        Parked { parked: Parked<S, Request<B>>, shared: Arc<Shared<Http>> },
    }
}

/// The settings that apply to the response. With the defaults, copying them writes nothing shared.
struct Finish {
    classify: Option<Classifier>,
    quota_headers: Option<QuotaHeaders>,
    is_grpc: bool,
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    pub(super) fn parked(parked: Parked<S, Request<B>>, shared: Arc<Shared<Http>>) -> Self {
        Self { state: State::Parked { parked, shared } }
    }

    #[inline]
    pub(super) fn refused(response: Response) -> Self {
        Self { state: State::Refused { response: Some(response) } }
    }

    #[inline(always)]
    pub(super) fn admitted(
        entry: Entry,
        service: &mut S,
        mut request: Request<B>,
        mode: &Http,
    ) -> Self {
        if mode.expose_quota
            && let Some(quota) = entry.quota()
        {
            request.extensions_mut().insert(quota);
        }
        let finish = Finish {
            classify: mode.classify.clone(),
            quota_headers: mode.quota_headers,
            is_grpc: grpc::content_type(Head::of_request(&request)).is_some(),
        };
        Self { state: State::Running { call: Running::new(service.call(request), entry), finish } }
    }

    #[inline(never)]
    fn poll_turn(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let StateProjection::Parked { parked, shared } = self.as_mut().project().state.project()
        {
            let (decision, mut service, mut request) = ready!(parked.poll(cx));
            let next = match decision {
                Ok(entry) => Self::admitted(entry, &mut service, request, &shared.mode),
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
                return Poll::Ready(result.map(|it| finish.response(it.map(Body::new), entry)));
            }
            Err(_) => Reply::Error.classify(finish.classify.as_ref()),
        };
        end_call(entry, outcome);
        Poll::Ready(result.map(|response| response.map(Body::new)))
    }
}

impl Finish {
    /// Whether the status says all there is to know, so that the response need not be taken apart.
    #[inline]
    fn is_plain<B>(&self, response: &http::Response<B>, entry: &Option<Entry>) -> bool {
        matches!(self, Self { classify: None, quota_headers: None, is_grpc: false })
            && !entry.as_ref().is_some_and(Entry::holds_slot)
            && response.extensions().get::<Blocked>().is_none()
    }

    /// Ends the call, or moves its entry into the body if something has to wait for that.
    fn response(&mut self, response: Response, slot: &mut Option<Entry>) -> Response {
        let Some(entry) = slot else { return response };
        let (mut head, mut body) = response.into_parts();

        let is_grpc = self.is_grpc && head.status == StatusCode::OK;
        let code = if is_grpc { grpc::status(&head.headers) } else { None };
        let refused_inside = head.extensions.get::<Blocked>().is_some();
        let outcome = if refused_inside {
            Outcome::Ignored
        } else {
            if let Some(style) = self.quota_headers
                && let Some(quota) = entry.quota()
            {
                style.write(&quota, &mut head.headers);
            }
            code.map_or(Reply::Response(&head), Reply::Grpc).classify(self.classify.as_ref())
        };
        entry.expect(Some(outcome));

        let awaits_trailers = is_grpc && code.is_none();
        if (awaits_trailers || entry.holds_slot()) && !body.is_end_stream() {
            entry.advance(if awaits_trailers { Stage::Responded } else { Stage::Concluded });
            let pending = awaits_trailers.then(|| (outcome, self.classify.take()));
            body = Body::new(HeldBody::new(body, slot.take(), pending));
        } else {
            *slot = None;
        }
        Response::from_parts(head, body)
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
