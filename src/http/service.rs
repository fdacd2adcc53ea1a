use std::borrow::Cow;
use std::task::{Context, Poll};

use axum_core::BoxError;
use axum_core::response::Response;
use bytes::Bytes;
use http::Request;
use tower_service::Service;

use super::finish::Finish;
use super::head::{Head, exchange_parts, take_parts};
use super::keys::RequestKeys;
use super::{Http, ResponseFuture};
use crate::engine::{Arrival, Blocked, Entry, Name};
use crate::rule::Methods;
use crate::service::{Parked, SentinelService, Shared};

impl Shared<Http> {
    #[inline(always)]
    fn admit(&self, request: &Head<'_>) -> Result<Entry, Blocked> {
        let mode = &self.mode;
        let given: Option<Cow<'_, str>> =
            request.parts.and_then(|parts| Some(mode.resource.as_ref()?(parts)));
        let name = match &given {
            Some(name) => Name::Given(name),
            None => request.route().map_or_else(|| Name::Path(request.whole_path()), Name::Route),
        };
        let arrival = Arrival {
            name,
            method: Methods::of(request.method.as_str()),
            cost: request.parts.map_or(1, |parts| mode.readers.cost(parts)),
            may_wait: true,
            wants_quota: mode.expose_quota || mode.quota_headers.is_some(),
        };
        self.sentinel.admit(&arrival, &RequestKeys::new(self, request))
    }
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for SentinelService<S, Http>
where
    S: Service<Request<RequestBody>, Response = http::Response<ResponseBody>> + Clone,
    ResponseBody: http_body::Body<Data = Bytes> + Send + 'static,
    ResponseBody::Error: Into<BoxError>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, RequestBody>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<RequestBody>) -> Self::Future {
        let shared = &*self.shared;
        let mut parts = None;
        if shared.mode.has_readers() {
            parts = Some(take_parts(&mut request));
        }
        let decision = shared
            .admit(&parts.as_ref().map_or_else(|| Head::of_request(&request), Head::of_parts));
        if let Some(parts) = &mut parts {
            exchange_parts(&mut request, parts);
        }

        match decision {
            Ok(entry) if entry.must_wait() => ResponseFuture::parked(
                Parked::new(entry, &mut self.inner, request),
                self.shared.clone(),
            ),
            Ok(entry) => {
                let finish = Finish::prepare(&shared.mode, &entry, &mut request);
                ResponseFuture::running(self.inner.call(request), entry, finish)
            }
            Err(blocked) => ResponseFuture::refused(shared.mode.refusal(blocked, &mut request)),
        }
    }
}
