use std::task::{Context, Poll};

use axum_core::BoxError;
use axum_core::response::Response;
use bytes::Bytes;
use http::Request;
use tower_service::Service;

use super::finish::Finish;
use super::future::State;
use super::head::{Head, exchange_parts, take_parts};
use super::keys::{FromClosures, HttpRequest};
use super::{Http, ResponseFuture};
use crate::engine::Undecided;
use crate::service::{Handle, LayerState, Parked, Serve};

/// All but the usual case, which is a request that no closure reads and that simply passes.
#[inline(never)]
fn call_slow<S: Service<Request<B>> + Clone, B: 'static>(
    handle: &Handle<Http>,
    inner: &mut S,
    mut request: Request<B>,
    undecided: Option<Undecided>,
) -> ResponseFuture<S, B> {
    let shared @ LayerState { sentinel, mode, .. } = &**handle;
    let decision = match undecided {
        Some(undecided) => {
            sentinel.decide(undecided, &HttpRequest::new(shared, Head::of_request(&request), None))
        }
        None => {
            let mut parts = take_parts(&mut request);
            let closures = FromClosures::new(mode, &parts);
            let decision =
                sentinel.admit(&HttpRequest::new(shared, Head::of_parts(&parts), Some(&closures)));
            drop(closures);
            exchange_parts(&mut request, &mut parts);
            decision
        }
    };
    match decision {
        Ok(entry) if entry.must_wait() => {
            let parked = Parked::new(entry, mode.wants_quota(), inner, request);
            State::Parked { parked: Some((parked, handle.clone())).into() }.into()
        }
        decision => ResponseFuture::new(decision, mode, inner, request),
    }
}

impl<S, RequestBody, ResponseBody> Serve<S, Request<RequestBody>> for Http
where
    S: Service<Request<RequestBody>, Response = http::Response<ResponseBody>> + Clone,
    RequestBody: 'static,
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

    /// Not inlined, so that the future is written straight to the caller's place for it.
    #[inline(never)]
    fn call(
        handle: &Handle<Self>,
        inner: &mut S,
        mut request: Request<RequestBody>,
    ) -> Self::Future {
        let shared @ LayerState { sentinel, mode, .. } = &**handle;
        if mode.has_readers() {
            return call_slow(handle, inner, request, None);
        }
        let (mut quota, head) = (None, Head::of_request(&request));
        let mut entry = match sentinel.try_admit(&HttpRequest::new(shared, head, None), &mut quota)
        {
            Ok(admitted) => admitted.start(&quota),
            Err(undecided) => return call_slow(handle, inner, request, Some(undecided)),
        };
        let finish = Finish::prepare(mode, &mut entry, &mut request);
        ResponseFuture {
            state: State::Running { future: inner.call(request) },
            entry: Some(entry),
            finish,
        }
    }
}
