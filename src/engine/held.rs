//! What an admitted request holds.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use thread_local::ThreadLocal;

use crate::clock::Nanos;
use crate::control::{Pending, Stage, Ticket, Usage};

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

/// Something that a request has taken and must report back on.
pub(super) type Permit = (Claim, Ticket);

#[derive(Default)]
pub(super) struct Held {
    first: Option<Permit>,
    pub(super) extras: Option<Box<Extras>>,
}

/// What few requests have. It is kept apart so that every entry is small, and used again so that
/// requests don't allocate.
#[derive(Default)]
pub(super) struct Extras {
    permits: Vec<Permit>,
    /// The claims that have yet to be answered.
    pub(super) pending: Vec<(Claim, Pending)>,
    /// When the request may start, if it has to wait for its turn.
    pub(super) turn: Option<Nanos>,
    /// The limit with least left, and its step.
    pub(super) quota: Option<(u16, Usage)>,
}

impl Held {
    /// Nothing but the quota of a plan's only step.
    #[inline(always)]
    pub(super) fn quota(usage: Usage, threads: &Threads) -> Self {
        let mut extras = threads.new_extras();
        extras.quota = Some((0, usage));
        Self { first: None, extras: Some(extras) }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none() && self.extras.is_none()
    }

    #[inline]
    pub(super) fn must_wait(&self) -> bool {
        self.extras.as_ref().is_some_and(|it| it.turn.is_some() || !it.pending.is_empty())
    }

    #[inline]
    pub(super) fn extras(&mut self, threads: &Threads) -> &mut Extras {
        self.extras.get_or_insert_with(|| threads.new_extras())
    }

    #[inline]
    pub(super) fn add(&mut self, permit: Permit, threads: &Threads) {
        match self.first {
            None => self.first = Some(permit),
            Some(_) => self.extras(threads).permits.push(permit),
        }
    }

    #[inline]
    pub(super) fn has_due(&self, stage: Stage) -> bool {
        let mut all = self.first.iter().chain(self.extras.iter().flat_map(|it| &it.permits));
        all.any(|(_, ticket)| ticket.due == stage)
    }

    /// Removes one permit that is due by `stage`.
    #[inline]
    pub(super) fn take_due(&mut self, stage: Stage) -> Option<Permit> {
        self.first.take_if(|(_, ticket)| ticket.due <= stage).or_else(|| {
            let permits = &mut self.extras.as_mut()?.permits;
            Some(permits.swap_remove(permits.iter().rposition(|(_, it)| it.due <= stage)?))
        })
    }

    /// Keeps the extras for another request, once all permits have been taken.
    #[inline]
    pub(super) fn recycle(&mut self, threads: &Threads) {
        let Some(mut extras) = self.extras.take() else { return };
        extras.pending.clear();
        (extras.turn, extras.quota) = (None, None);
        let spares = threads.known().map(|thread| thread.spares.borrow_mut());
        if let Some(mut spares) = spares.filter(|spares| spares.len() < MAX_SPARES) {
            spares.push(extras);
        }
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

    fn new_extras(&self) -> Box<Extras> {
        self.current().spares.borrow_mut().pop().unwrap_or_default()
    }

    /// Makes nothing, so it is safe while a thread ends.
    #[inline]
    pub(super) fn known(&self) -> Option<&Thread> {
        self.all.get()
    }
}
