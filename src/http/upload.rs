//! The client's part in how a request went.
//!
//! A client decides how fast its request's body comes, and whether it ends. If that counted against
//! the service, any client could open a breaker for everyone.

use std::any::{Any, TypeId};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use axum_core::body::Body;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, Request, Version};
use http_body::{Body as _, Frame, SizeHint};

use crate::clock::{Clock, Nanos};
use crate::control::UploadWait;
use crate::sync::Mutex;

pub(super) struct Upload {
    clock: Clock,
    began: Nanos,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    waited: Nanos,
    waiting_since: Option<Nanos>,
    /// Whether the service has found nothing to read, and nothing has come since.
    is_stalled: bool,
    has_failed: bool,
    reader: Option<Waker>,
}

impl Upload {
    /// Starts to watch a request's body, if it has one. The inner service fixes the body's type, and
    /// only axum's can stand for another.
    pub(super) fn watch(body: &mut dyn Any, clock: &Clock, began: Nanos) -> Option<Arc<Self>> {
        let body = body.downcast_mut::<Body>().filter(|body| !body.is_end_stream())?;
        let upload = Arc::new(Self { clock: clock.clone(), began, progress: Mutex::default() });
        *body = Body::new(WatchedBody {
            inner: mem::take(body),
            upload: upload.clone(),
            has_waited: false,
        });
        Some(upload)
    }

    /// Whether a request from the network has a body that [`watch`](Self::watch) can't wrap.
    pub(super) fn is_hidden<B: 'static>(request: &Request<B>) -> bool {
        let has = |name| request.headers().get(name).is_some_and(|value| value != "0");
        let is_http2_post =
            request.version() == Version::HTTP_2 && request.method() == Method::POST;
        TypeId::of::<B>() != TypeId::of::<Body>()
            && (is_http2_post || has(CONTENT_LENGTH) || has(TRANSFER_ENCODING))
    }

    /// How long the service has waited for the client.
    pub(super) fn waited(&self) -> Nanos {
        let progress = self.progress.lock();
        progress.waited + progress.waiting_since.map_or(0, |since| self.since(since))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.progress.lock().has_failed
    }

    /// Whether a failure now is the client's doing: it has broken off, or has kept the service
    /// waiting for most of the time and still does, as until a timeout.
    pub(super) fn is_to_blame(&self) -> bool {
        let is_stalled = self.progress.lock().is_stalled;
        self.has_failed() || is_stalled && self.waited() > self.since(self.began) / 2
    }

    fn wait_for(
        self: &Arc<Self>,
        body: &mut Body,
        cx: &Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum_core::Error>>> {
        // The wait begins first, since another thread may end it before the poll has returned.
        let mut progress = self.progress.lock();
        progress.waiting_since.get_or_insert_with(|| self.clock.now());
        (progress.is_stalled, progress.reader) = (true, Some(cx.waker().clone()));
        drop(progress);

        let polled = Pin::new(body).poll_frame(&mut Context::from_waker(&self.clone().into()));
        if polled.is_ready() {
            let mut progress = self.progress.lock();
            self.stop_waiting(&mut progress);
            progress.is_stalled = false;
        }
        polled
    }

    fn since(&self, time: Nanos) -> Nanos {
        self.clock.now().saturating_sub(time)
    }

    fn stop_waiting(&self, progress: &mut Progress) {
        progress.waited += progress.waiting_since.take().map_or(0, |since| self.since(since));
    }
}

impl UploadWait for Upload {
    fn waited(&self) -> Nanos {
        self.waited()
    }
}

/// A wait ends when more has come, and not when the service next asks. One that reads ahead may not
/// ask for a long time.
impl Wake for Upload {
    fn wake(self: Arc<Self>) {
        let mut progress = self.progress.lock();
        self.stop_waiting(&mut progress);
        progress.is_stalled = false;
        let reader = progress.reader.take();
        drop(progress);
        reader.into_iter().for_each(Waker::wake);
    }
}

struct WatchedBody {
    inner: Body,
    upload: Arc<Upload>,
    has_waited: bool,
}

impl http_body::Body for WatchedBody {
    type Data = Bytes;
    type Error = axum_core::BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { inner, upload, has_waited } = &mut *self;
        // Most bodies have come with their head, and need no account kept.
        let mut polled =
            if *has_waited { Poll::Pending } else { Pin::new(&mut *inner).poll_frame(cx) };
        if polled.is_pending() {
            *has_waited = true;
            polled = upload.wait_for(inner, cx);
        }
        if let Poll::Ready(Some(Err(_))) = polled {
            upload.progress.lock().has_failed = true;
        }
        // Unwrapped, since axum wraps it again and its extractors look for the cause at one depth.
        polled.map_err(axum_core::Error::into_inner)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl Drop for WatchedBody {
    fn drop(&mut self) {
        if self.has_waited {
            let mut progress = self.upload.progress.lock();
            self.upload.stop_waiting(&mut progress);
            progress.reader = None;
        }
    }
}
