use std::fmt;
use std::task::{Context, Poll};

use tower_service::Service;

use super::{Handle, Serve};

/// The service that a [`SentinelLayer`](crate::SentinelLayer) makes.
///
/// It decides in `call`, so a service that is ready but idle holds nothing, and `poll_ready` is
/// the inner service's.
// When a method such as `oneshot` is not found, the compiler quotes the next line and nothing else.
#[rustfmt::skip]
pub struct SentinelService<S, M: Send + Sync> { // Not an HTTP server? Use the layer's `for_requests`.
    pub(super) inner: S,
    pub(super) shared: Handle<M>,
}

impl<S, M: Send + Sync> SentinelService<S, M> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Unwraps the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, R, M: Serve<S, R>> Service<R> for SentinelService<S, M> {
    type Response = M::Response;
    type Error = M::Error;
    type Future = M::Future;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        M::poll_ready(&mut self.inner, cx)
    }

    #[inline]
    fn call(&mut self, request: R) -> M::Future {
        M::call(&self.shared, &mut self.inner, request)
    }
}

impl<S: Clone, M: Clone + Send + Sync> Clone for SentinelService<S, M> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), shared: self.shared.clone() }
    }
}

impl<S: fmt::Debug, M: Send + Sync> fmt::Debug for SentinelService<S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SentinelService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
