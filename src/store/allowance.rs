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

    /// How long the turns take that waiters have been promised, and that the state knows nothing of yet.
    fn promised_time(&self) -> Nanos {
        0
    }
}

/// A state and its extensions. It is no larger than the state, and of the same type whatever wraps
/// the control, so a reload that adds warm-up or Redis keeps the rule's table.
pub(crate) enum Allowance<S> {
    Bare(S),
    Extended(Box<Extended<S>>),
}

pub(crate) struct Extended<S> {
    state: S,
    /// Until when every request is refused, whatever the control says.
    held_until: Nanos,
    /// The limit that the last request brought, if it was not the rule's own.
    last_limit: Option<u64>,
    extensions: SmallVec<[Box<dyn Extension>; 1]>,
}

impl<S: State> Allowance<S> {
    #[inline(always)]
    fn extended(&self) -> Option<&Extended<S>> {
        if let Self::Extended(extended) = self { Some(extended) } else { None }
    }

    /// The allowance is extended for this, if there is any room.
    #[inline]
    fn extended_mut(&mut self, room: Room) -> Option<&mut Extended<S>> {
        if let Self::Bare(state) = self
            && room > Room::Nothing
        {
            let (held_until, last_limit, extensions) = Default::default();
            *self = Self::Extended(Box::new(Extended {
                state: mem::take(state),
                held_until,
                last_limit,
                extensions,
            }));
        }
        if let Self::Extended(extended) = self { Some(extended) } else { None }
    }

    #[inline(always)]
    pub(crate) fn held_until(&self) -> Nanos {
        self.extended().map_or(0, |extended| extended.held_until)
    }

    /// A hold that is longer already stays.
    pub(crate) fn hold(&mut self, until: Nanos) {
        if until > self.held_until()
            && let Some(extended) = self.extended_mut(Room::Plenty)
        {
            extended.held_until = until;
        }
    }

    /// Ends any hold, and returns when that would have ended.
    pub(crate) fn end_hold(&mut self) -> Nanos {
        self.extended_mut(Room::Nothing).map_or(0, |extended| mem::take(&mut extended.held_until))
    }

    #[inline]
    pub(crate) fn last_limit(&self) -> Option<u64> {
        self.extended()?.last_limit
    }

    pub(crate) fn set_last_limit(&mut self, limit: Option<u64>) {
        if let Some(extended) = self.extended_mut(limit.map_or(Room::Nothing, |_| Room::Plenty)) {
            extended.last_limit = limit;
        }
    }

    #[inline]
    pub(crate) fn extension<E: Extension>(&self) -> Option<&E> {
        self.extended()?.extensions.iter().find_map(|it| (&**it as &dyn Any).downcast_ref())
    }

    #[inline]
    pub(crate) fn extension_mut<E: Extension + Default>(&mut self) -> Option<&mut E> {
        self.extend(Room::Nothing)
    }

    /// The extension of this type, which is added if there is any room.
    #[inline]
    pub(crate) fn extend<E: Extension + Default>(&mut self, room: Room) -> Option<&mut E> {
        let is_added = self.extension::<E>().is_none() && room > Room::Nothing;
        let extensions = &mut self.extended_mut(room)?.extensions;
        if is_added {
            extensions.push(Box::<E>::default());
        }
        extensions.iter_mut().find_map(|it| (&mut **it as &mut dyn Any).downcast_mut())
    }

    pub(super) fn promised_time(&self) -> Nanos {
        self.extended().map_or(0, |it| it.extensions.iter().map(|each| each.promised_time()).sum())
    }

    /// Drops the extensions that say nothing, such as those of a wrapper that a reload has removed.
    pub(super) fn prune(&mut self, now: Nanos) {
        let Self::Extended(extended) = self else { return };
        extended.extensions.retain(|extension| !extension.is_idle(now));
        if extended.extensions.is_empty()
            && extended.held_until <= now
            && extended.last_limit.is_none()
        {
            *self = Self::Bare(mem::take(&mut extended.state));
        }
    }

    /// Whether all but the state could be forgotten.
    #[inline]
    pub(super) fn has_idle_extensions(&self, now: Nanos) -> bool {
        self.extended().is_none_or(|it| {
            it.held_until <= now && it.extensions.iter().all(|extension| extension.is_idle(now))
        })
    }

    #[inline]
    pub(super) fn heap_size(&self) -> usize {
        match self {
            Self::Bare(state) => state.heap_size(),
            Self::Extended(extended) => extended.size(),
        }
    }
}

impl<S: State> Extended<S> {
    #[inline(never)]
    fn size(&self) -> usize {
        let each = self.extensions.iter().map(|it| size_of_val(&**it) + it.heap_size());
        size_of_val(self) + self.state.heap_size() + each.sum::<usize>()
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
            Self::Extended(extended) => &extended.state,
        }
    }
}

impl<S> DerefMut for Allowance<S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        match self {
            Self::Bare(state) => state,
            Self::Extended(extended) => &mut extended.state,
        }
    }
}
