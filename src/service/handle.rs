//! A layer's settings, shared so that cloning them for each request is cheap.

#![expect(missing_debug_implementations, reason = "public only because a sealed trait names them")]

use std::ops::Deref;
use std::sync::Arc;

use thread_local::ThreadLocal;

use crate::engine::Sentinel;

/// Aligned, so that counting references to it does not write to a line that requests read.
#[repr(align(64))]
pub struct Shared<M: Send + Sync> {
    pub(crate) sentinel: Sentinel,
    pub(crate) mode: M,
    /// Only the original has copies. It has none for the thread that set the layer up, whose clones
    /// are the ones that routers keep.
    copies: Option<Box<ThreadLocal<Option<Handle<M>>>>>,
}

/// Routers clone a service for each request, and one reference count that all cores write to costs
/// several times as much as a decision. So a clone points to its thread's own copy.
pub struct Handle<M: Send + Sync>(Arc<Shared<M>>);

impl<M: Send + Sync> Handle<M> {
    pub(crate) fn new(sentinel: Sentinel, mode: M) -> Self {
        let copies = ThreadLocal::new();
        copies.get_or(|| None);
        Self(Arc::new(Shared { sentinel, mode, copies: Some(copies.into()) }))
    }
}

impl<M: Clone + Send + Sync> Handle<M> {
    #[cold]
    fn copy<'a>(&self, copies: &'a ThreadLocal<Option<Self>>) -> &'a Option<Self> {
        let (sentinel, mode) = (self.sentinel.clone(), self.mode.clone());
        copies.get_or(|| Some(Self(Arc::new(Shared { sentinel, mode, copies: None }))))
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
    type Target = Shared<M>;

    #[inline]
    fn deref(&self) -> &Shared<M> {
        &self.0
    }
}
