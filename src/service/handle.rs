//! A layer's settings, shared so that cloning them for each request is cheap.

#![expect(missing_debug_implementations, reason = "public only because a sealed trait names them")]

use std::ops::Deref;
use std::sync::Arc;

use thread_local::ThreadLocal;

use crate::engine::Sentinel;

/// Aligned, so that counting references to it does not write to a line that requests read.
#[derive(Clone)]
#[repr(align(64))]
pub struct Shared<M> {
    pub(crate) sentinel: Sentinel,
    pub(crate) mode: M,
}

/// Routers clone a service for each request, and one reference count that all cores write to costs
/// several times as much as a decision. So a clone that is made away from the thread that set the
/// layer up points to that other thread's own copy.
pub enum Handle<M: Send + Sync> {
    Original(Arc<Original<M>>),
    Copy(Arc<Shared<M>>),
}

pub struct Original<M: Send + Sync> {
    shared: Shared<M>,
    /// `None` on the thread that set the layer up, whose clones are the ones that routers keep.
    copies: ThreadLocal<Option<Arc<Shared<M>>>>,
}

impl<M: Send + Sync> Handle<M> {
    pub(crate) fn new(shared: Shared<M>) -> Self {
        let copies = ThreadLocal::new();
        copies.get_or(|| None);
        Self::Original(Arc::new(Original { shared, copies }))
    }
}

impl<M: Clone + Send + Sync> Clone for Handle<M> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Copy(copy) => Self::Copy(copy.clone()),
            Self::Original(original) => {
                match original.copies.get_or(|| Some(Arc::new(original.shared.clone()))) {
                    Some(copy) => Self::Copy(copy.clone()),
                    None => Self::Original(original.clone()),
                }
            }
        }
    }
}

impl<M: Send + Sync> Deref for Handle<M> {
    type Target = Shared<M>;

    #[inline]
    fn deref(&self) -> &Shared<M> {
        match self {
            Self::Original(original) => &original.shared,
            Self::Copy(copy) => copy,
        }
    }
}
