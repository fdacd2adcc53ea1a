use std::borrow::Cow;
use std::task::{Context, Poll};

use axum_core::BoxError;
use axum_core::response::Response;
use bytes::Bytes;
use http::Request;
use http::request::Parts;
use tower_service::Service;

use super::keys::RequestKeys;
use super::{Http, ResponseFuture, router};
use crate::engine::{Arrival, Blocked, Entry, Name};
use crate::rule::Methods;
use crate::service::{Parked, SentinelService, Shared};

impl Shared<Http> {
    #[inline]
    fn admit(&self, request: &Parts) -> Result<Entry, Blocked> {
        let mode = &self.mode;
        let given: Option<Cow<'_, str>> = mode.resource.as_ref().map(|name| name(request));
        let name = match &given {
            Some(name) => Name::Given(name),
            None => match router::route(request) {
                Some(route) => Name::Route(route),
                None => Name::Path(router::whole_path(request)),
            },
        };
        let arrival = Arrival {
            name,
            method: Methods::of(request.method.as_str()),
            cost: mode.readers.cost(request),
            may_wait: true,
            wants_quota: mode.expose_quota || mode.quota_headers.is_some(),
        };
        self.sentinel.admit(arrival, &RequestKeys::new(self, request))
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
    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let (head, body) = request.into_parts();
        match self.shared.admit(&head) {
            Ok(entry) if entry.must_wait() => {
                let parked = Parked::new(entry, &mut self.inner, (head, body));
                ResponseFuture::parked(parked, self.shared.clone())
            }
            decision => {
                ResponseFuture::decided(decision, &mut self.inner, head, body, &self.shared.mode)
            }
        }
    }
}
