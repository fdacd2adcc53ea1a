use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum_core::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::{Classifier, Reply, grpc};
use crate::control::Outcome;
use crate::engine::Entry;

/// A response body that keeps its call's entry until it ends, fails or is dropped.
pub(super) struct HeldBody {
    inner: Body,
    entry: Option<Entry>,
    /// For gRPC: the outcome if no status comes, and how to classify one that does.
    pending: Option<(Outcome, Option<Classifier>)>,
}

impl HeldBody {
    pub(super) fn new(
        inner: Body,
        mut entry: Option<Entry>,
        pending: Option<(Outcome, Option<Classifier>)>,
    ) -> Self {
        if let (Some(entry), Some(_)) = (&mut entry, &pending) {
            // Dropped before its status, the call was cancelled.
            entry.expect(None);
        }
        Self { inner, entry, pending }
    }

    fn end(&mut self, reply: Option<Reply<'_>>) {
        if let (Some(entry), Some((otherwise, classify))) = (self.entry.take(), &self.pending) {
            entry.finish(reply.map_or(*otherwise, |reply| reply.classify(classify.as_ref())));
        }
    }
}

impl http_body::Body for HeldBody {
    type Data = Bytes;
    type Error = axum_core::BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let next = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        match &next {
            None => self.end(None),
            Some(Err(_)) => self.end(Some(Reply::Error)),
            Some(Ok(frame)) => match frame.trailers_ref() {
                Some(trailers) => self.end(grpc::status(trailers).map(Reply::Grpc)),
                // Servers don't poll a body that says that it has ended.
                None if self.inner.is_end_stream() => self.end(None),
                None => {}
            },
        }
        // `Body` wraps this error again, so the inner one's wrapper comes off.
        Poll::Ready(next.map(|frame| frame.map_err(axum_core::Error::into_inner)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
