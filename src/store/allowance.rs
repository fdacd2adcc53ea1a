//! One rule's state for one key.

use std::any::Any;
use std::mem;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use super::{Count, Room};
use crate::clock::Nanos;

/// What a control keeps for one key. It holds no settings, so that it can outlive a reload.
pub(crate) trait State: Default + Send + 'static {
    /// The most that the state, with its part of the history, usually has on the heap.
    const MAX_HEAP_SIZE: usize = 0;

    fn heap_size(&self) -> usize {
        Self::MAX_HEAP_SIZE
    }

    /// The counts whose older buckets are in the shard's history.
    fn counts(&mut self) -> &mut [Count] {
        &mut []
    }
}

impl State for () {}

impl State for Count {
    const MAX_HEAP_SIZE: usize = 512;

    #[inline]
    fn heap_size(&self) -> usize {
        self.heap_size()
    }

    fn counts(&mut self) -> &mut [Count] {
        std::slice::from_mut(self)
    }
}

/// What only some keys or some rules keep beside the state, such as a wrapper's own.
pub(crate) trait Extension: Any + Send {
    /// Whether it says no more than a new one would.
    fn is_idle(&self, now: Nanos) -> bool;

    fn heap_size(&self) -> usize {
        0
    }
}

/// A state and its extensions. It is no larger than the state, and of the same type whatever wraps
/// the control, so a reload that adds warm-up or Redis keeps the rule's table.
pub(crate) enum Allowance<S> {
    Bare(S),
    Extended(Box<(S, Extensions)>),
}

type Extensions = SmallVec<[Box<dyn Extension>; 1]>;

impl<S: State> Allowance<S> {
    #[inline]
    fn extensions(&self) -> &[Box<dyn Extension>] {
        match self {
            Self::Bare(_) => &[],
            Self::Extended(extended) => &extended.1,
        }
    }

    #[inline]
    pub(crate) fn extension<E: Extension>(&self) -> Option<&E> {
        self.extensions().iter().find_map(|it| (&**it as &dyn Any).downcast_ref())
    }

    /// The extension of this type, which is added if there is any room.
    #[inline]
    pub(crate) fn extend<E: Extension + Default>(&mut self, room: Room) -> Option<&mut E> {
        if self.extension::<E>().is_none() && room > Room::Nothing {
            self.push(Box::<E>::default());
        }
        let Self::Extended(extended) = self else { return None };
        extended.1.iter_mut().find_map(|it| (&mut **it as &mut dyn Any).downcast_mut())
    }

    fn push(&mut self, extension: Box<dyn Extension>) {
        match self {
            Self::Extended(extended) => extended.1.push(extension),
            Self::Bare(state) => {
                *self = Self::Extended(Box::new((mem::take(state), [extension].into())));
            }
        }
    }

    /// Drops the extensions that say nothing, such as those of a wrapper that a reload has removed.
    pub(super) fn prune(&mut self, now: Nanos) {
        let Self::Extended(extended) = self else { return };
        extended.1.retain(|extension| !extension.is_idle(now));
        if extended.1.is_empty() {
            *self = Self::Bare(mem::take(&mut extended.0));
        }
    }

    #[inline]
    pub(super) fn has_idle_extensions(&self, now: Nanos) -> bool {
        self.extensions().iter().all(|extension| extension.is_idle(now))
    }

    #[inline]
    pub(super) fn heap_size(&self) -> usize {
        match self {
            Self::Bare(state) => state.heap_size(),
            Self::Extended(extended) => Self::extended_size(extended),
        }
    }

    #[inline(never)]
    fn extended_size(extended @ (state, extensions): &(S, Extensions)) -> usize {
        let each = extensions.iter().map(|it| size_of_val(&**it) + it.heap_size());
        size_of_val(extended) + state.heap_size() + each.sum::<usize>()
    }
}

impl<S: Default> Default for Allowance<S> {
    fn default() -> Self {
        Self::Bare(S::default())
    }
}

impl<S> Deref for Allowance<S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        match self {
            Self::Bare(state) => state,
            Self::Extended(extended) => &extended.0,
        }
    }
}

impl<S> DerefMut for Allowance<S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        match self {
            Self::Bare(state) => state,
            Self::Extended(extended) => &mut extended.0,
        }
    }
}
