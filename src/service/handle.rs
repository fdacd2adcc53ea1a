//! A layer's settings, shared so that cloning them for each request is cheap.

#![expect(missing_debug_implementations, reason = "public only because a sealed trait names them")]

use std::ops::Deref;
use std::sync::Arc;

use thread_local::ThreadLocal;

use crate::engine::Sentinel;

/// Aligned, so that counting references to it does not write to a line that requests read.
#[repr(align(64))]
pub struct LayerState<M: Send + Sync> {
    pub(crate) sentinel: Sentinel,
    pub(crate) mode: M,
    /// `None` for the thread that made this one, whose clones are the ones that routers keep.
    copies: Option<Box<ThreadLocal<Option<Handle<M>>>>>,
    depth: u8,
}

/// A router that is finished on another thread, as in a spawned task, keeps a copy, so that needs copies
/// of its own. Without a bound, a clone that is passed from thread to thread would never stop making them.
const MAX_DEPTH: u8 = 2;

/// Routers clone a service for each request, and one reference count that all cores write to costs
/// several times as much as a decision. So a clone points to its thread's own copy.
pub struct Handle<M: Send + Sync>(Arc<LayerState<M>>);

impl<M: Send + Sync> Handle<M> {
    pub(crate) fn new(sentinel: Sentinel, mode: M) -> Self {
        Self::at_depth(sentinel, mode, 0)
    }

    fn at_depth(sentinel: Sentinel, mode: M, depth: u8) -> Self {
        let copies = (depth < MAX_DEPTH).then(Box::<ThreadLocal<_>>::default);
        copies.as_ref().inspect(|copies| _ = copies.get_or(|| None));
        Self(Arc::new(LayerState { sentinel, mode, copies, depth }))
    }

    /// A clone for setting up, which stays with this one on any thread.
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Clone + Send + Sync> Handle<M> {
    #[cold]
    fn copy<'a>(&self, copies: &'a ThreadLocal<Option<Self>>) -> &'a Option<Self> {
        let (sentinel, mode) = (self.sentinel.clone(), self.mode.clone());
        copies.get_or(|| Some(Self::at_depth(sentinel, mode, self.depth + 1)))
    }
}

impl<M: Clone + Send + Sync> Clone for Handle<M> {
    #[inline]
    fn clone(&self) -> Self {
        let copy = self.copies.as_ref().map(|all| all.get().unwrap_or_else(|| self.copy(all)));
        Self(copy.and_then(Option::as_ref).unwrap_or(self).0.clone())
    }
}

impl<M: Send + Sync> Deref for Handle<M> {
    type Target = LayerState<M>;

    #[inline]
    fn deref(&self) -> &LayerState<M> {
        &self.0
    }
}
