use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{Classifier, Reply, grpc};
use crate::control::Outcome;
use crate::engine::Entry;

/// For gRPC: the outcome if no status comes, and how to classify one that does.
type Pending = (Outcome, Option<Classifier>);

pin_project! {
    /// A response body that keeps its call's entry until it ends, fails or is dropped.
    pub(super) struct HeldBody<B> {
        #[pin]
        inner: B,
        entry: Option<Entry>,
        pending: Option<Pending>,
    }
}

impl<B> HeldBody<B> {
    pub(super) fn new(inner: B, mut entry: Option<Entry>, pending: Option<Pending>) -> Self {
        if let (Some(entry), Some(_)) = (&mut entry, &pending) {
            // Dropped before its status, the call was cancelled.
            entry.set_outcome(None);
        }
        Self { inner, entry, pending }
    }
}

impl<B: Body> Body for HeldBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let next = ready!(this.inner.as_mut().poll_frame(cx));
        let reply = match next.as_ref().map(|frame| frame.as_ref().map(Frame::trailers_ref)) {
            Some(Err(_)) => Some(Reply::Error),
            Some(Ok(Some(trailers))) => grpc::status(trailers).map(Reply::Grpc),
            // Servers don't poll a body that says that it has ended.
            Some(Ok(None)) if !this.inner.is_end_stream() => return Poll::Ready(next),
            _ => None,
        };
        if let (Some(entry), Some((otherwise, classify))) = (this.entry.take(), this.pending) {
            entry.finish(reply.map_or(*otherwise, |reply| reply.classify(classify.as_ref())));
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
