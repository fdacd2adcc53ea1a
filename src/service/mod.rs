//! The service and its futures, for any type of request.

mod future;
mod readers;
mod requests;
mod running;

use std::fmt;
use std::sync::Arc;

pub use future::{CallFuture, WaitingFuture};
pub(crate) use readers::{ReadName, Readers};
pub use requests::{Classify, ErrIsException, Requests};
pub(crate) use running::{Parked, Running, end_call};

use crate::engine::Sentinel;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The service that a [`SentinelLayer`](crate::SentinelLayer) makes.
///
/// It decides in `call`, so a service that is ready but idle holds nothing, and `poll_ready` is
/// the inner service's.
pub struct SentinelService<S, M> {
    pub(crate) inner: S,
    pub(crate) shared: Arc<Shared<M>>,
}

/// All of a layer's settings behind one pointer, because routers clone a service for each request.
/// Aligned, so that those clones don't write to a line that requests read.
#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct Shared<M> {
    pub(crate) sentinel: Sentinel,
    pub(crate) mode: M,
}

impl<S, M> SentinelService<S, M> {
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

impl<S: Clone, M> Clone for SentinelService<S, M> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), shared: self.shared.clone() }
    }
}

impl<S: fmt::Debug, M> fmt::Debug for SentinelService<S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SentinelService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
