use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::thread;

use bytes::Buf;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::admission::AdmissionState;
use super::upload::Upload;
use super::{Classifier, Reply, grpc};
use crate::control::Outcome;
use crate::engine::LateEntry;

/// Where a call's entry is once the response has begun.
pub(super) enum EntryOwner {
    Body(LateEntry),
    /// With its number there.
    Handler(Arc<AdmissionState>, usize),
}

/// What a body needs to end its call.
pub(super) struct Ending {
    pub(super) holder: EntryOwner,
    pub(super) classify: Option<Classifier>,
    pub(super) upload: Option<Arc<Upload>>,
    /// For a gRPC call whose status is still to come: the outcome if none does.
    pub(super) without_status: Option<Outcome>,
}

impl Ending {
    fn end(&mut self, reply: Option<Reply<'_>>) {
        let outcome = match reply.map(|reply| reply.classify(self.classify.as_ref())) {
            // A response that is made from the request fails when the client hangs up.
            Some(Outcome::Exception) if self.upload.as_ref().is_some_and(|it| it.has_failed()) => {
                return;
            }
            Some(Outcome::Exception) => Outcome::Exception,
            other => match self.without_status {
                Some(otherwise) => other.unwrap_or(otherwise),
                // The head has said the rest.
                None => return,
            },
        };
        self.tell(outcome);
    }

    fn tell(&mut self, outcome: Outcome) {
        match &mut self.holder {
            EntryOwner::Body(entry) => entry.set_last_outcome(outcome),
            EntryOwner::Handler(shared, entry) => shared.tell(Some(*entry), outcome),
        }
    }
}

/// A panic may be caught long before the body is dropped.
struct EndOnPanic<'a>(&'a mut Option<Ending>);

impl Drop for EndOnPanic<'_> {
    #[inline]
    fn drop(&mut self) {
        if thread::panicking()
            && let Some(mut ending) = self.0.take()
        {
            ending.tell(Outcome::Exception);
        }
    }
}

pin_project! {
    /// A response body that keeps its call going until it ends, fails or is dropped.
    pub(super) struct TrackedBody<B> {
        #[pin]
        pub(super) inner: B,
        pub(super) ending: Option<Ending>,
        // The bytes that are still to come, by `Content-Length`.
        pub(super) owed: u64,
    }
}

impl<B: Body> Body for TrackedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let next = {
            let _guard = EndOnPanic(this.ending);
            ready!(this.inner.as_mut().poll_frame(cx))
        };
        if let Some(Ok(Some(data))) = next.as_ref().map(|it| it.as_ref().map(Frame::data_ref)) {
            *this.owed = this.owed.saturating_sub(data.remaining() as u64);
        }
        let awaits_status = this.ending.as_ref().is_some_and(|it| it.without_status.is_some());
        let reply = match next.as_ref().map(|frame| frame.as_ref().map(Frame::trailers_ref)) {
            Some(Err(_)) => Some(Reply::BodyError),
            Some(Ok(Some(trailers))) if awaits_status => grpc::status(trailers).map(Reply::Grpc),
            // Servers don't poll a body that says that it has ended.
            Some(Ok(None)) if !this.inner.is_end_stream() => return Poll::Ready(next),
            _ => (*this.owed > 0).then_some(Reply::BodyError),
        };
        if let Some(ending) = this.ending {
            ending.end(reply);
        }
        *this.ending = None;
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
