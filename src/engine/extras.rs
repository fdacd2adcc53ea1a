//! What only some entries have. It is kept apart so that every entry is small, and used again so
//! that requests don't allocate.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use thread_local::ThreadLocal;

use crate::clock::Nanos;
use crate::control::{Pending, Ticket, Usage};

const MAX_SPARES: usize = 256;

/// A request's claim on one allowance.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) key: u64,
    pub(super) limit: u32,
    /// The position of the rule's step in the plan.
    pub(super) step: u16,
    /// Whether the key had no room, and shared an allowance.
    pub(super) is_shared: bool,
}

#[derive(Default)]
pub(super) struct Extras {
    /// What the request has taken and must report back on.
    pub(super) tickets: Vec<(Claim, Ticket)>,
    /// The claims that have yet to be answered.
    pub(super) pending: Vec<(Claim, Pending)>,
    /// When the request may start, if it has to wait for its turn.
    pub(super) turn: Option<Nanos>,
    /// The limit with least left, and its step.
    pub(super) quota: Option<(u16, Usage)>,
}

impl Extras {
    #[inline]
    pub(super) fn must_wait(&self) -> bool {
        self.turn.is_some() || !self.pending.is_empty()
    }
}

/// What each thread keeps for itself. One that starts takes over from one that has ended.
#[derive(Default)]
pub(super) struct Threads {
    all: ThreadLocal<Thread>,
    seen: AtomicUsize,
}

/// Aligned, because the threads' entries lie side by side.
#[repr(align(64))]
pub(super) struct Thread {
    pub(super) number: usize,
    #[expect(clippy::vec_box, reason = "the boxes are what is used again")]
    spares: RefCell<Vec<Box<Extras>>>,
}

impl Threads {
    #[inline]
    pub(super) fn current(&self) -> &Thread {
        let new = || Thread { number: self.seen.fetch_add(1, Relaxed), spares: RefCell::default() };
        self.all.get_or(new)
    }

    /// Makes nothing, so it is safe while a thread ends.
    #[inline]
    pub(super) fn known(&self) -> Option<&Thread> {
        self.all.get()
    }
}

impl Thread {
    #[inline]
    pub(super) fn new_extras(&self) -> Box<Extras> {
        self.spares.borrow_mut().pop().unwrap_or_default()
    }

    /// Takes extras whose tickets have all been released.
    #[inline]
    pub(super) fn recycle(&self, mut extras: Box<Extras>) {
        extras.pending.clear();
        (extras.turn, extras.quota) = (None, None);
        let mut spares = self.spares.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(extras);
        }
    }
}
