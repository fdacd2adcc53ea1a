//! The response to a request that is refused.

use std::time::Duration;

use axum_core::body::Body;
use axum_core::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, StatusCode};

use super::head::{Head, take_parts};
use super::{Http, grpc};
use crate::engine::Blocked;
use crate::rule::RuleKind;

pub(super) struct Reason {
    status: StatusCode,
    pub(super) title: &'static str,
    pub(super) grpc_status: u16,
}

impl Reason {
    pub(super) fn of(blocked: &Blocked) -> Self {
        let (status, title, grpc_status) = match blocked.kind() {
            RuleKind::Rate | RuleKind::InFlight => {
                (StatusCode::TOO_MANY_REQUESTS, "Too Many Requests", 8)
            }
            RuleKind::Breaker | RuleKind::Adaptive | RuleKind::System => {
                (StatusCode::SERVICE_UNAVAILABLE, "Service Unavailable", 14)
            }
            RuleKind::Deny => (StatusCode::FORBIDDEN, "Forbidden", 7),
        };
        Self { status, title, grpc_status }
    }
}

/// Rounded up, because a client that comes back early is refused again.
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// An RFC 9457 problem, with no headers of ours but its content type.
fn problem(blocked: &Blocked) -> Response {
    let Reason { status, title, .. } = Reason::of(blocked);
    let mut body = Vec::with_capacity(96 + blocked.rule().len());
    for piece in ["{\"title\":\"", title, "\",\"status\":", status.as_str(), ",\"rule\":"] {
        body.extend_from_slice(piece.as_bytes());
    }
    // Writing text to a `Vec` can't fail.
    let _ = serde_json::to_writer(&mut body, blocked.rule());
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
        response.headers_mut().entry(RETRY_AFTER).or_insert_with(|| whole_seconds(wait).into());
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
