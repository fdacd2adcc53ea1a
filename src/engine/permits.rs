//! What an admitted request holds.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use thread_local::ThreadLocal;

use super::queue::{Grant, WaitHandle};
use super::time_slice::Slicing;
use crate::clock::Nanos;
use crate::control::{Pending, Stage, Ticket, Timing, Usage};
use crate::rare::Rare;
use crate::rule::KeyValue;

const MAX_SPARES: usize = 256;

/// A request's claim on one allowance.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) key: u64,
    pub(super) limit: u64,
    pub(super) cost: u64,
    /// The position of the rule's step in the plan.
    pub(super) step: u16,
    /// Whether the key had no room in the table.
    pub(super) in_overflow: bool,
    /// Zero is the highest.
    pub(super) priority: u8,
    /// A hash of the key that the rule is fair by.
    pub(super) tenant: u32,
}

impl Claim {
    #[inline(always)]
    pub(super) fn new(key: u64, limit: u64, cost: u64, step: u16) -> Self {
        Self { key, limit, cost, step, in_overflow: false, priority: 0, tenant: 0 }
    }
}

/// A claim that was granted, and whose allowance may yet have to change for the request.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    /// Its cost is what is left of the estimate.
    pub(super) claim: Claim,
    pub(super) ticket: Option<Ticket>,
    /// What has been spent on top of the estimate, and when the first of it was.
    pub(super) excess: u64,
    pub(super) spent_at: Nanos,
    /// How often the allowance had been reset.
    pub(super) resets: u32,
}

/// A claim that is waiting in a queue.
pub(super) type Queued = (Claim, WaitHandle);

/// Something that a request has taken and must report back on.
pub(super) type Permit = (Claim, Ticket);

#[derive(Default)]
pub(super) struct Permits {
    first: First,
    pub(super) extras: Rare<Box<Extras>>,
}

/// The first thing that a request gets, which for most is the only one.
#[derive(Clone, Copy, Default)]
enum First {
    #[default]
    Nothing,
    Permit(Permit),
    Quota((u16, Usage)),
}

/// What few requests have. It is kept apart so that every entry is small, and used again so that
/// requests don't allocate.
#[derive(Default)]
pub(super) struct Extras {
    permits: Vec<Permit>,
    /// The claims that have yet to be answered.
    pub(super) pending: Vec<(Claim, Pending)>,
    /// The queue that it stands in, and the claims that are to be made once it is through that.
    pub(super) queued: Option<Queued>,
    pub(super) deferred: Vec<Claim>,
    /// Present if it is to let the executor's other tasks run before it starts, and when it wakes.
    pub(super) slicing: Option<Slicing>,
    pub(super) quota: Option<(u16, Usage)>,
    /// The part of the response time that rules don't hold against the service.
    pub(super) excused: Nanos,
    /// The permits of the rules that have judged a call which may yet fail, and when they did.
    pub(super) judges: Vec<Permit>,
    pub(super) judged_at: Nanos,
    pub(super) reservations: Vec<Reservation>,
    /// What the keys of cluster rules were hashed from, by their steps.
    pub(super) key_values: Vec<(u16, KeyValue)>,
}

impl Permits {
    /// Nothing but the quota, if any, of a plan's only step.
    #[inline(always)]
    pub(super) fn only(quota: &Option<Usage>) -> Self {
        Self {
            first: quota.as_ref().map_or(First::Nothing, |it| First::Quota((0, *it))),
            extras: Rare::default(),
        }
    }

    /// Whether there is nothing to give back.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !matches!(self.first, First::Permit(_)) && self.extras.is_none()
    }

    /// The limit with least left, and its step.
    #[inline]
    pub(super) fn quota(&self) -> Option<(u16, Usage)> {
        match self.first {
            First::Quota(quota) => Some(quota),
            _ => self.extras.as_ref()?.quota,
        }
    }

    #[inline]
    pub(super) fn must_wait(&self) -> bool {
        self.extras
            .as_ref()
            .is_some_and(|it| it.queued.is_some() || it.slicing.is_some() || !it.pending.is_empty())
    }

    #[inline]
    pub(super) fn extras(&mut self, threads: &Threads) -> &mut Extras {
        self.extras
            .get_or_insert_with(|| threads.current().spares.borrow_mut().pop().unwrap_or_default())
    }

    #[inline]
    pub(super) fn add(&mut self, permit: Permit, threads: &Threads) {
        match self.first {
            First::Nothing => self.first = First::Permit(permit),
            _ => self.extras(threads).permits.push(permit),
        }
    }

    #[inline]
    pub(super) fn due_at(&self, stage: Stage) -> impl Iterator<Item = &Permit> {
        let first = if let First::Permit(permit) = &self.first { Some(permit) } else { None };
        let others = self.extras.as_ref().map_or(&[][..], |extras| &extras.permits);
        first.into_iter().chain(others).filter(move |(_, ticket)| ticket.due == stage)
    }

    /// The permits whose controls are timing the request, or have paused that.
    pub(super) fn timed(&mut self, timing: Timing) -> impl Iterator<Item = &mut Permit> {
        let first = if let First::Permit(permit) = &mut self.first { Some(permit) } else { None };
        let others = self.extras.as_mut().map_or(&mut [][..], |extras| &mut extras.permits);
        first.into_iter().chain(others).filter(move |(_, ticket)| ticket.timing == timing)
    }

    #[inline]
    pub(super) fn has_due(&self, stage: Stage) -> bool {
        !self.is_empty() && self.due_at(stage).any(|_| true)
    }

    /// Shows `each` the permits that are due by `stage` and removes them. It stops when `each`
    /// returns something, so that the caller can run code that may panic.
    #[inline(always)]
    pub(super) fn remove_due<T>(
        &mut self,
        stage: Stage,
        each: impl Fn(&Permit, &[(u16, KeyValue)]) -> Option<T>,
    ) -> Option<T> {
        let mut result = None;
        if let First::Permit(permit @ (_, ticket)) = &self.first
            && ticket.due <= stage
        {
            result = each(permit, self.extras.as_ref().map_or(&[], |it| &it.key_values));
            self.first = First::Nothing;
        }
        while result.is_none() {
            let Extras { permits, key_values, .. } = &mut **self.extras.as_mut()?;
            let at = permits.iter().rposition(|(_, it)| it.due <= stage)?;
            result = each(&permits.swap_remove(at), key_values);
        }
        result
    }

    /// Keeps what a control has given a request.
    #[inline(always)]
    pub(super) fn keep(&mut self, claim: Claim, grant: Grant, threads: &Threads) {
        let Grant { ticket, is_final, yield_ticket, reservation } = grant;
        if let Some((spent_at, resets)) = reservation {
            self.extras(threads).reservations.push(Reservation {
                claim,
                ticket,
                excess: 0,
                spent_at,
                resets,
            });
        }
        if let Some(ticket) = yield_ticket {
            self.extras(threads).slicing = Some(Slicing::default());
            self.add((claim, ticket), threads);
        }
        if let Some(ticket) = ticket.filter(|_| !is_final) {
            self.add((claim, ticket), threads);
        }
    }

    /// Forgets the permits that are due by `stage`, which then can't be given back.
    #[inline(always)]
    pub(super) fn discard_due(&mut self, stage: Stage) {
        self.remove_due(stage, |_, _| None::<()>);
    }

    /// Keeps the extras for another request, once all permits have been taken.
    #[inline]
    pub(super) fn recycle(&mut self, threads: &Threads) {
        let Some(mut extras) = self.extras.take() else { return };
        extras.pending.clear();
        extras.judges.clear();
        extras.reservations.clear();
        extras.key_values.clear();
        extras.deferred.clear();
        (extras.slicing, extras.quota, extras.excused) = (None, None, 0);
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

    /// Makes nothing, so it is safe while a thread ends.
    #[inline]
    pub(super) fn known(&self) -> Option<&Thread> {
        self.all.get()
    }
}
