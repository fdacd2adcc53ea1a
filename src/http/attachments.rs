use std::sync::Arc;

use http::header::UPGRADE;
use http::response::Parts;
use http::{Method, Request, StatusCode};

use super::admission::AdmissionState;
use super::upload::Upload;
use super::{Admission, Http};
use crate::engine::{DiagnosticKind, Entry};

const UPLOAD_NOT_WATCHED: &str = "A request's body is not axum's `Body`, so the layer can't tell a \
    slow or broken upload from a fault of the service, and one client could open a breaker for all. \
    Put `.map_request(|request| request.map(axum::body::Body::new))` before the layer, or put the \
    layer outside those that wrap the body.";

/// What the handler and the client have to do with a call's end. Few requests have any of it.
#[derive(Default)]
pub(super) struct Attachments {
    pub(super) admission: Option<Arc<AdmissionState>>,
    pub(super) upload: Option<Arc<Upload>>,
    /// If the request holds a slot and asks for another protocol, the status that grants that.
    upgraded_by: Option<StatusCode>,
    /// Whether the admission goes in the response, for a client's caller to settle.
    is_for_caller: bool,
}

impl Attachments {
    /// Gives the request what its handler may need, and starts to watch its upload.
    #[inline(never)]
    pub(super) fn of<B: 'static>(
        mode: &Http,
        entry: &Entry,
        request: &mut Request<B>,
    ) -> Option<Box<Self>> {
        if mode.expose_quota
            && let Some(quota) = entry.quota()
        {
            request.extensions_mut().insert(quota);
        }
        let upgraded_by = match () {
            () if !entry.holds_slot() => None,
            () if request.method() == Method::CONNECT => Some(StatusCode::OK),
            () => request.headers().get(UPGRADE).map(|_| StatusCode::SWITCHING_PROTOCOLS),
        };
        // A refund must not depend on an admission that may be another request's.
        let reservations = entry.reservations();
        let can_settle = reservations.is_some();
        let is_exposed =
            mode.expose_admission || upgraded_by.is_some() || entry.may_be_refunded() || can_settle;
        let is_judged = entry.is_judged();
        if is_judged && !mode.is_client && Upload::is_hidden(request) {
            entry.note(DiagnosticKind::UploadNotWatched, UPLOAD_NOT_WATCHED);
        }
        let admission = is_exposed.then(|| Admission::expose(request.extensions_mut()).0.clone());
        if let Some((admission, reservations)) = admission.as_ref().zip(reservations) {
            admission.reserve(reservations);
        }
        let upload = is_judged
            .then(|| Upload::watch(request.body_mut(), entry.clock(), entry.started_at()))
            .flatten();
        if let Some(upload) = &upload {
            entry.excuse_while_running(&(upload.clone() as _));
        }
        (is_exposed || upload.is_some()).then(|| {
            Box::new(Self {
                admission,
                upload,
                upgraded_by,
                is_for_caller: mode.is_client && can_settle,
            })
        })
    }

    pub(super) fn admission_for_caller(&self) -> Option<Arc<AdmissionState>> {
        self.admission.clone().filter(|_| self.is_for_caller)
    }

    /// Reports a response that upgrades the connection, if the handler has let go of its slots.
    pub(super) fn check_upgrade(&self, entry: &Entry, response: &mut Parts) {
        // Some middleware copies the request's extensions here.
        response.extensions.remove::<Admission>();
        let is_kept = self.admission.as_deref().is_some_and(AdmissionState::is_kept);
        if self.upgraded_by == Some(response.status) && !is_kept {
            entry.report_unheld_slots();
        }
    }
}
