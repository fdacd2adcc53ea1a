//! The response to a request that is refused.

use axum_core::body::Body;
use axum_core::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request};

use super::head::{Head, take_parts};
use super::reason::{Reason, whole_seconds};
use super::{Http, grpc, number};
use crate::engine::Blocked;

/// An RFC 9457 problem, with no headers of ours but its content type.
fn problem(blocked: &Blocked) -> Response {
    let Reason { status, title, .. } = Reason::of(blocked);
    let mut body = Vec::with_capacity(96 + blocked.rule().len());
    for piece in ["{\"title\":\"", title, "\",\"status\":", status.as_str(), ",\"rule\":\""] {
        body.extend_from_slice(piece.as_bytes());
    }
    for byte in blocked.rule().bytes() {
        match byte {
            b'"' | b'\\' => body.extend([b'\\', byte]),
            ..b' ' => body.extend(format!("\\u{byte:04x}").bytes()),
            _ => body.push(byte),
        }
    }
    body.push(b'"');
    if let Some(wait) = blocked.retry_after() {
        body.extend_from_slice(b",\"retry_after\":");
        body.extend_from_slice(itoa::Buffer::new().format(whole_seconds(wait)).as_bytes());
    }
    body.push(b'}');

    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    let content_type = const { HeaderValue::from_static("application/problem+json") };
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// Adds what every refusal has, whoever made the response.
fn complete(mut response: Response, blocked: Blocked) -> Response {
    if let Some(wait) = blocked.retry_after() {
        response
            .headers_mut()
            .entry(RETRY_AFTER)
            .or_insert_with(|| number::value(whole_seconds(wait)));
    }
    response.extensions_mut().insert(blocked);
    response
}

/// The default refusal, so that a handler can use `?` on [`Sentinel::enter`](crate::Sentinel::enter).
impl IntoResponse for Blocked {
    fn into_response(self) -> Response {
        complete(problem(&self), self)
    }
}

impl Http {
    #[inline(never)]
    pub(super) fn refusal<B>(&self, blocked: Blocked, request: &mut Request<B>) -> Response {
        let mut response = match (grpc::content_type(Head::of_request(request)), &self.refuse) {
            (Some(content_type), _) => grpc::refusal(&blocked, content_type),
            (None, Some(refuse)) => refuse(&blocked, &take_parts(request)),
            (None, None) => problem(&blocked),
        };
        if let (Some(style), Some(quota)) = (self.quota_headers, blocked.quota()) {
            style.write(&quota, response.headers_mut());
        }
        complete(response, blocked)
    }
}
