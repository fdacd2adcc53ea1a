use std::task::{Context, Poll};

use axum_core::BoxError;
use axum_core::response::Response;
use bytes::Bytes;
use http::Request;
use tower_service::Service;

use super::finish::Finish;
use super::head::{Head, exchange_parts, take_parts};
use super::keys::{FromClosures, HttpRequest};
use super::{Http, ResponseFuture};
use crate::engine::{Blocked, Entry};
use crate::service::{Handle, Parked, Serve, Shared};

impl Shared<Http> {
    /// Not generic, so that it is compiled once, here.
    fn admit(&self, head: Head<'_>, closures: Option<&FromClosures<'_>>) -> Result<Entry, Blocked> {
        self.sentinel.admit(&HttpRequest::new(self, head, closures))
    }

    #[inline(never)]
    fn admit_with_closures<B>(&self, request: &mut Request<B>) -> Result<Entry, Blocked> {
        let mut parts = take_parts(request);
        let decision =
            self.admit(Head::of_parts(&parts), Some(&FromClosures::new(&self.mode, &parts)));
        exchange_parts(request, &mut parts);
        decision
    }
}

impl<S, RequestBody, ResponseBody> Serve<S, Request<RequestBody>> for Http
where
    S: Service<Request<RequestBody>, Response = http::Response<ResponseBody>> + Clone,
    ResponseBody: http_body::Body<Data = Bytes> + Send + 'static,
    ResponseBody::Error: Into<BoxError>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, RequestBody>;

    #[inline]
    fn poll_ready(inner: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        inner.poll_ready(cx)
    }

    #[inline]
    fn call(
        handle: &Handle<Self>,
        inner: &mut S,
        mut request: Request<RequestBody>,
    ) -> Self::Future {
        let shared @ Shared { mode, .. } = &**handle;
        let decision = match mode.has_readers() {
            true => shared.admit_with_closures(&mut request),
            false => shared.admit(Head::of_request(&request), None),
        };
        match decision {
            Ok(entry) if entry.must_wait() => {
                let parked = Parked::new(entry, mode.wants_quota(), inner, request);
                ResponseFuture::parked(parked, handle.clone())
            }
            Ok(entry) => {
                let finish = Finish::prepare(mode, &entry, &mut request);
                ResponseFuture::running(inner.call(request), entry, finish)
            }
            Err(blocked) => ResponseFuture::refused(mode.refusal(blocked, &mut request)),
        }
    }
}
