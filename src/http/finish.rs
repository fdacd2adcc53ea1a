//! What becomes of an admitted request's response.

use axum_core::BoxError;
use axum_core::body::Body;
use axum_core::response::Response;
use bytes::Bytes;
use http::{Request, StatusCode};

use super::body::HeldBody;
use super::head::Head;
use super::reply::outcome_of;
use super::{Classifier, Http, QuotaHeaders, Reply, grpc};
use crate::control::{Outcome, Stage};
use crate::engine::{Blocked, Entry};

/// The settings that apply to the response. With the defaults, copying them writes nothing shared.
#[derive(Default)]
pub(super) struct Finish {
    pub(super) classify: Option<Classifier>,
    quota_headers: Option<QuotaHeaders>,
    is_grpc: bool,
}

impl Finish {
    /// Readies the request for the inner service, and notes what its response will need.
    #[inline(always)]
    pub(super) fn prepare<B>(mode: &Http, entry: &mut Entry, request: &mut Request<B>) -> Self {
        entry.set_outcome(None);
        if mode.expose_quota
            && let Some(quota) = entry.quota()
        {
            request.extensions_mut().insert(quota);
        }
        Self {
            classify: mode.classify.clone(),
            quota_headers: mode.quota_headers,
            is_grpc: grpc::content_type(Head::of_request(request)).is_some(),
        }
    }

    /// The outcome, if the status says all there is to know and the call ends with the head. The
    /// response then need not be taken apart.
    #[inline]
    pub(super) fn outcome<B>(
        &self,
        response: &mut http::Response<B>,
        entry: &Option<Entry>,
    ) -> Option<Outcome> {
        let entry = entry.as_ref()?;
        let extensions = response.extensions();
        if self.classify.is_some()
            || self.is_grpc
            || entry.holds_slot()
            || !extensions.is_empty() && extensions.get::<Blocked>().is_some()
        {
            return None;
        }
        if let Some(style) = self.quota_headers {
            style.write_entry(entry, response.headers_mut());
        }
        Some(outcome_of(response.status()))
    }

    /// Ends the call, or moves its entry into the body if something has to wait for that.
    #[inline(never)]
    pub(super) fn response<B>(
        &mut self,
        response: http::Response<B>,
        slot: &mut Option<Entry>,
    ) -> Response
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let Some(entry) = slot else { return response.map(Body::new) };
        let (mut head, body) = response.into_parts();

        let is_grpc = self.is_grpc && head.status == StatusCode::OK;
        let code = if is_grpc { grpc::status(&head.headers) } else { None };
        let refused_inside = head.extensions.get::<Blocked>().is_some();
        let outcome = if refused_inside {
            Outcome::Ignored
        } else {
            if let Some(style) = self.quota_headers {
                style.write_entry(entry, &mut head.headers);
            }
            code.map_or(Reply::Response(&head), Reply::Grpc).classify(self.classify.as_ref())
        };
        entry.set_outcome(Some(outcome));

        let awaits_trailers = is_grpc && code.is_none();
        if (awaits_trailers || entry.holds_slot()) && !body.is_end_stream() {
            entry.advance(if awaits_trailers { Stage::Responded } else { Stage::Concluded });
            let pending = awaits_trailers.then(|| (outcome, self.classify.take()));
            return Response::from_parts(
                head,
                Body::new(HeldBody::new(body, slot.take(), pending)),
            );
        }
        *slot = None;
        Response::from_parts(head, Body::new(body))
    }
}
