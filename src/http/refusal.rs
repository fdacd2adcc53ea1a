//! The response to a request that is refused.

use std::cell::RefCell;
use std::mem;

use axum_core::body::Body;
use axum_core::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, Entry, RETRY_AFTER};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body::Body as _;

use super::client::not_sent;
use super::head::{Head, take_parts};
use super::reason::{Reason, whole_seconds};
use super::{Http, grpc, number};
use crate::engine::Blocked;

/// What a refusal says, and the same as JSON.
#[derive(Default)]
struct Problem {
    status: StatusCode,
    rule: String,
    retry_after: Option<u64>,
    json: Bytes,
}

thread_local! {
    /// Refusals come in runs, and writing the text is a quarter of the cost of one.
    static LAST: RefCell<Problem> = RefCell::default();
}

fn json(Problem { status, rule, retry_after, .. }: &Problem, title: &str) -> Bytes {
    let mut body = Vec::with_capacity(96 + rule.len());
    for piece in ["{\"title\":\"", title, "\",\"status\":", status.as_str(), ",\"rule\":\""] {
        body.extend_from_slice(piece.as_bytes());
    }
    for byte in rule.bytes() {
        match byte {
            b'"' | b'\\' => body.extend([b'\\', byte]),
            ..b' ' => body.extend(format!("\\u{byte:04x}").bytes()),
            _ => body.push(byte),
        }
    }
    body.push(b'"');
    if let Some(seconds) = retry_after {
        body.extend_from_slice(b",\"retry_after\":");
        body.extend_from_slice(itoa::Buffer::new().format(*seconds).as_bytes());
    }
    body.push(b'}');
    body.into()
}

/// An RFC 9457 problem, with no headers of ours but its content type.
fn problem(blocked: &Blocked, mut response: Response) -> Response {
    let Reason { status, title, .. } = Reason::of(blocked);
    let (rule, retry_after) = (blocked.binding_rule(), blocked.retry_after().map(whole_seconds));
    let body = LAST.with_borrow_mut(|last| {
        if (last.status, &*last.rule, last.retry_after) != (status, rule, retry_after) {
            (last.status, last.retry_after) = (status, retry_after);
            rule.clone_into(&mut last.rule);
            last.json = json(last, title);
        }
        last.json.clone()
    });

    *response.body_mut() = Body::from(body);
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
        complete(problem(&self, Response::default()), self)
    }
}

impl Http {
    #[inline(never)]
    pub(super) fn refusal<B>(&self, blocked: Blocked, request: &mut Request<B>) -> Response {
        let is_head = request.method() == Method::HEAD;
        let mut response = match (grpc::content_type(Head::of_request(request)), &self.refuse) {
            (Some(content_type), _) => grpc::refusal(&blocked, content_type),
            (None, _) if self.is_client => return not_sent(blocked),
            (None, Some(refuse)) => refuse(&blocked, &take_parts(request)),
            (None, None) => {
                // The request ends here, and its allocations are half the cost of a response.
                let mut response = Response::default();
                mem::swap(response.headers_mut(), request.headers_mut());
                mem::swap(response.extensions_mut(), request.extensions_mut());
                response.headers_mut().clear();
                response.extensions_mut().clear();
                problem(&blocked, response)
            }
        };
        if let Some(style) = self.quota_headers {
            style.write(blocked.quota(), response.headers_mut());
        }
        if is_head {
            // A router would do this, but the layer may be around it. HTTP/2 sends what it is given.
            let length = mem::take(response.body_mut()).size_hint().exact();
            if let (Some(length), Entry::Vacant(header)) =
                (length, response.headers_mut().entry(CONTENT_LENGTH))
            {
                header.insert(number::value(length));
            }
        }
        complete(response, blocked)
    }
}
