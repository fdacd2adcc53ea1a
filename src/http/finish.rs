//! What becomes of an admitted request's response.

use std::sync::Arc;
use std::thread;

use axum_core::BoxError;
use axum_core::body::Body;
use axum_core::response::Response;
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Request, StatusCode};

use super::admission::AdmissionState;
use super::attachments::Attachments;
use super::body::{Ending, EntryOwner, TrackedBody};
use super::head::{Head, RequestId};
use super::reply::outcome_of;
use super::{Admission, Classifier, Http, QuotaHeaders, Reply, grpc};
use crate::control::{Outcome, Stage};
use crate::engine::{Blocked, Entry, LateEntry};
use crate::rare::Rare;

/// A body that says that it is no larger is in memory, where it can't fail, unless the service has
/// opened it somewhere else. To watch it would cost every such response an allocation.
const SMALL_BODY: u64 = 16 << 10;

/// The settings that apply to the response. With the defaults, copying them writes nothing shared.
#[derive(Default)]
pub(super) struct Finish {
    classify: Option<Classifier>,
    quota_headers: Option<QuotaHeaders>,
    is_grpc: bool,
    is_client: bool,
    /// Whether the inner service has waited for anything, as it must to open a file or an upstream.
    pub(super) has_waited: bool,
    /// Known only for a request that holds something.
    request: Option<RequestId>,
    attachments: Rare<Box<Attachments>>,
}

impl Finish {
    /// Readies the request for the inner service, and notes what its response will need.
    #[inline(always)]
    pub(super) fn prepare<B: 'static>(
        mode: &Http,
        entry: &mut Entry,
        request: &mut Request<B>,
    ) -> Self {
        entry.set_outcome(None);
        let is_plain = entry.holds_nothing() && !mode.expose_quota && !mode.expose_admission;
        Self {
            classify: mode.classify.clone(),
            quota_headers: mode.quota_headers,
            is_grpc: grpc::content_type(Head::of_request(request)).is_some(),
            is_client: mode.is_client,
            has_waited: false,
            request: if is_plain { None } else { RequestId::of(request.extensions()) },
            attachments: if is_plain { None } else { Attachments::of(mode, entry, request) }.into(),
        }
    }

    #[cold]
    pub(super) fn adopt(&mut self, admission: Arc<AdmissionState>) {
        // A handler can call another router with a request of its own making.
        if self.request.is_none_or(|own| admission.request.is_none_or(|it| it == own)) {
            self.attachments.get_or_insert_default().admission.get_or_insert(admission);
        }
    }

    #[inline]
    pub(super) fn has_attachments(&self) -> bool {
        self.attachments.is_some()
    }

    /// Whether the call has anything to do with what becomes of the body.
    #[inline(always)]
    fn needs_body(&self, entry: &Entry, headers: &HeaderMap, body: &impl http_body::Body) -> bool {
        match body.size_hint().exact() {
            Some(0) => false,
            Some(..=SMALL_BODY) if !self.is_client => {
                // A proxy passes on this header with its body, and axum adds it only later.
                let has_length = || headers.contains_key(CONTENT_LENGTH);
                match entry.is_judged() {
                    _ if entry.holds_slot() => true,
                    true => self.has_waited || has_length(),
                    false => self.has_waited && has_length(),
                }
            }
            _ => !body.is_end_stream(),
        }
    }

    /// The outcome, if the status says all there is to know and the call ends with the head. The
    /// response then need not be taken apart.
    #[inline(always)]
    pub(super) fn outcome<B: http_body::Body>(
        &self,
        response: &mut http::Response<B>,
        entry: &mut Option<Entry>,
    ) -> Option<Outcome> {
        let entry = entry.as_mut()?;
        let extensions = response.extensions();
        if self.classify.is_some()
            || self.is_grpc
            || self.has_attachments()
            || entry.has_reservations()
            || self.needs_body(entry, response.headers(), response.body())
            || !extensions.is_empty() && extensions.get::<Blocked>().is_some()
        {
            return None;
        }
        if let Some(style) = self.quota_headers {
            style.write(entry.last_quota(), response.headers_mut());
        }
        Some(outcome_of(response.status()))
    }

    /// Ends the call, or leaves that to the body or the handler.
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
                style.write(entry.quota(), &mut head.headers);
            }
            entry.obey(head.status, &head.headers);
            code.map_or(Reply::Response(&head), Reply::Grpc).classify(self.classify.as_ref())
        };
        if let Some(attachments) = self.attachments.as_ref() {
            attachments.check_upgrade(entry, &mut head);
        }

        let awaits_status = is_grpc && code.is_none() && !body.is_end_stream();
        let needs_body = awaits_status || self.needs_body(entry, &head.headers, &body);
        let upload = self.attachments.as_ref().and_then(|it| it.upload.clone());
        let for_caller = self.attachments.as_deref().and_then(Attachments::admission_for_caller);
        if awaits_status {
            // The rules that go by the time to the head have their answer.
            entry.excuse(upload.as_ref().map_or(0, |it| it.waited()));
            entry.set_outcome(Some(outcome));
            entry.go_on(Stage::Responded);
        }
        // Dropped before its status, a gRPC call was cancelled.
        let kept = self.conclude(slot, (!awaits_status).then_some(outcome), needs_body);
        if let Some(shared) = for_caller {
            head.extensions.insert(Admission::new(shared));
        }
        if !needs_body {
            return Response::from_parts(head, Body::new(body));
        }
        let (classify, without_status) = (self.classify.take(), awaits_status.then_some(outcome));
        let length = (!is_grpc).then(|| head.headers.get(CONTENT_LENGTH)?.to_str().ok()).flatten();
        let owed = length.and_then(|it| it.parse().ok()).unwrap_or(0);
        let holder = match kept {
            Some((admission, number)) => Some(EntryOwner::Handler(admission, number)),
            None => slot.take().map(|entry| EntryOwner::Body(LateEntry(entry))),
        };
        let ending = holder.map(|holder| Ending { holder, classify, upload, without_status });
        Response::from_parts(head, Body::new(TrackedBody { inner: body, ending, owed }))
    }

    #[inline(never)]
    pub(super) fn error(&mut self, slot: &mut Option<Entry>) {
        let outcome = Reply::Error.classify(self.classify.as_ref());
        self.conclude(slot, Some(outcome), false);
    }

    /// Ends a call that was cancelled, or has panicked.
    #[inline(never)]
    pub(super) fn abandon(&mut self, slot: &mut Option<Entry>) {
        let outcome = slot.as_ref().and_then(Entry::outcome);
        if outcome == Some(Outcome::Exception) || thread::panicking() {
            // Whatever the handler said before.
            let admission = self.attachments.as_ref().and_then(|it| it.admission.as_ref());
            admission.inspect(|it| it.tell(None, Outcome::Exception));
        }
        self.conclude(slot, outcome, false);
    }

    /// Ends the response time, with the outcome if that is known. If the handler has kept its
    /// admission, this moves the entry there and returns its number. If not, it leaves the entry in
    /// its slot for a body that needs it, and else ends the call.
    ///
    /// It works in place, since moving an entry just after writing to it stalls the processor.
    #[inline(always)]
    fn conclude(
        &mut self,
        slot: &mut Option<Entry>,
        outcome: Option<Outcome>,
        needs_body: bool,
    ) -> Option<(Arc<AdmissionState>, usize)> {
        let entry = slot.as_mut()?;
        let Attachments { admission, upload, .. } =
            self.attachments.take().map(|it| *it).unwrap_or_default();
        let is_excused = |it: &Outcome| {
            *it == Outcome::Exception && upload.as_ref().is_some_and(|it| it.is_to_blame())
        };
        // Asked first, since a handler may give the outcome and let go in between.
        let is_kept = admission.as_deref().is_some_and(AdmissionState::is_kept);
        let outcome = admission
            .as_deref()
            .and_then(AdmissionState::outcome)
            .or(outcome.filter(|it| !is_excused(it)));
        entry.set_outcome(outcome);
        if let Some(upload) = &upload {
            entry.excuse(upload.waited());
        }
        let stage = match outcome {
            None => Stage::Responded,
            Some(_) if is_kept => Stage::Concluded,
            Some(_) => Stage::Final,
        };
        if !is_kept && !needs_body {
            *slot = None;
            return None;
        }
        entry.go_on(stage);
        let admission = admission.filter(|_| is_kept)?;
        let number = admission.keep(LateEntry(slot.take()?));
        Some((admission, number))
    }
}
