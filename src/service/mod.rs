//! The service and its futures, for any type of request.

mod future;
mod handle;
mod readers;
mod requests;
mod running;

use std::fmt;

pub use future::{CallFuture, WaitingFuture};
pub(crate) use handle::{Handle, Shared};
pub(crate) use readers::{ReadName, Readers};
pub use requests::{Classify, ErrIsException, Requests};
pub(crate) use running::{Parked, Running, end_call};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The service that a [`SentinelLayer`](crate::SentinelLayer) makes.
///
/// It decides in `call`, so a service that is ready but idle holds nothing, and `poll_ready` is
/// the inner service's.
pub struct SentinelService<S, M: Send + Sync> {
    pub(crate) inner: S,
    pub(crate) shared: Handle<M>,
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
