//! Any control with its rule's table, and how one allowance is visited under its lock.

use std::sync::Arc;

use super::permits::Claim;
use super::queue::{Grant, SharingTerms};
use super::reset_mark::ResetMark;
use crate::clock::Nanos;
use crate::control::{Change, Context, Control, Request, Ticket};
use crate::store::{Allowance, Loan, LoanSlot, Loans, Lookup, Spent, Table, Visit};

/// For visits that no control asks the resource of.
pub(super) const NO_RESOURCE: usize = usize::MAX;

pub(super) struct ControlGate<C: Control> {
    pub(super) control: C,
    pub(super) table: Arc<Table<C::State>>,
    pub(super) is_keyed: bool,
    pub(super) max_keys: u32,
    pub(super) version: u64,
    /// False for a rule that must see each request, or only some of whose requests spend.
    pub(super) may_lend: bool,
    /// The rule's own amount, and whether a key may have another from one request to the next.
    pub(super) limit: u64,
    pub(super) limit_varies: bool,
    pub(super) lock_out: Option<Nanos>,
    /// Whether an admitted request gets a [reservation](super::permits::Reservation).
    pub(super) follows_up: bool,
    pub(super) sharing: SharingTerms,
}

/// An allowance under its lock, with the request that is at it.
pub(super) struct Locked<'a, C: Control> {
    control: &'a C,
    pub(super) claim: &'a Claim,
    pub(super) allowance: &'a mut Allowance<C::State>,
    pub(super) loans: Option<&'a mut Loans>,
    pub(super) cx: Context<'a>,
}

impl<C: Control> Locked<'_, C> {
    /// Calls back those of the allowance's loans that `is_due` picks, and returns what is still out.
    #[inline(always)]
    pub(super) fn recall(&mut self, is_due: impl Fn(&Loan, &Arc<LoanSlot>) -> bool) -> u64 {
        let Some(loans) = self.loans.as_mut().filter(|loans| !loans.is_empty()) else { return 0 };
        loans.recall(
            |loan, loan_slot| loan.terms.key == self.claim.key && is_due(loan, loan_slot),
            |_, uses| self.control.add_uses(self.allowance, self.cx.history, uses),
        );
        loans.lent(self.claim.key)
    }
}

impl<C: Control> ControlGate<C> {
    #[inline(always)]
    pub(super) fn locked<'a>(
        &'a self,
        claim: &'a Claim,
        request: &'a Request<'a>,
        Visit { allowance, history, loans, now, place }: Visit<'a, C::State>,
    ) -> Locked<'a, C> {
        let (Claim { limit, cost, step, .. }, wants_ticket) = (*claim, request.revocable);
        let (is_hot, is_alone, spares_lock_out, limit_change, queueing, notice) =
            Default::default();
        #[rustfmt::skip]
        let cx = Context {
            request, now, limit, cost, wants_ticket, spares_lock_out, is_hot, is_alone, place, history,
            step, limit_change, queueing, notice,
        };
        Locked { control: &self.control, claim, allowance, loans, cx }
    }

    pub(super) fn lookup(
        &self,
        &Claim { key, limit, in_overflow, .. }: &Claim,
        now: Nanos,
    ) -> Lookup {
        Lookup {
            key,
            limit,
            noted_limit: self.noted(limit),
            now,
            max_keys: self.max_keys,
            in_overflow,
        }
    }

    /// A key's limit, if that has to be kept with its allowance.
    #[inline]
    fn noted(&self, limit: u64) -> Option<u64> {
        (self.limit_varies && limit != self.limit).then_some(limit)
    }

    /// Tells the control of a key's new limit, and keeps that unless this is only a look. A limit of 0
    /// says nothing of how much the key has spent.
    #[inline]
    pub(super) fn follow_limit(&self, locked: &mut Locked<'_, C>, limit: u64, is_kept: bool) {
        let last = locked.allowance.last_limit().unwrap_or(self.limit);
        if self.limit_varies && last != limit && limit > 0 {
            locked.cx.limit_change = Some([last, limit]);
            if is_kept {
                locked.allowance.set_last_limit(self.noted(limit));
            }
        }
    }

    pub(super) fn apply_to(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
        change: Change,
    ) {
        match change {
            _ if C::KEEPS_HOLDS => {}
            Change::Hold { until } => allowance.hold(until),
            Change::Release | Change::Reset => _ = allowance.end_hold(),
            _ => {}
        }
        self.control.change(allowance, cx, change);
    }

    /// What a request has from the control that has just taken it.
    #[inline(always)]
    pub(super) fn grant(
        &self,
        standing: (u8, u32),
        ticket: Option<Ticket>,
        allowance: &mut Allowance<C::State>,
        cx: &Context<'_>,
    ) -> Grant {
        if C::CAN_QUEUE && self.sharing.ranks {
            self.note_admission(standing, allowance, cx);
        }
        Grant {
            ticket,
            is_final: false,
            yield_ticket: cx.queueing.yield_ticket,
            reservation: self.follows_up.then(|| (cx.now, ResetMark::resets(allowance))),
        }
    }

    /// Says whether a lack of memory cost the key any precision.
    pub(super) fn lock(
        &self,
        claim: &Claim,
        request: &Request<'_>,
        mut work: impl FnMut(Locked<'_, C>) -> Spent,
    ) -> bool {
        let lookup = self.lookup(claim, request.now);
        self.table
            .visit(&self.control, &lookup, &mut |visit| work(self.locked(claim, request, visit)))
    }
}
