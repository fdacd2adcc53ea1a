//! How any control is run on its rule's table: by a thread's loan, or else under the lock.

use std::any::Any;
use std::sync::Arc;

use super::chain::{Chain, Gate, GateStatus, Step};
use super::extras::Claim;
use crate::clock::Nanos;
use crate::control::{Context, Control, End, Notice, Request, Retry, Taken, Ticket, Verdict};
use crate::store::{
    Allowance, Batch, COMMON_KEY, Loan, Loans, Lookup, Place, SWEEP_EVERY, Table, Terms, Visit,
};

pub(super) struct ControlGate<C: Control> {
    pub(super) control: C,
    pub(super) table: Arc<Table<C::State>>,
    pub(super) max_keys: u32,
    pub(super) version: u64,
    /// False for a rule that relates to other traffic, since only some of its requests spend.
    pub(super) may_lend: bool,
}

/// An allowance under its lock, with the request that is at it.
struct Locked<'a, 'v, C: Control> {
    control: &'a C,
    claim: Claim,
    allowance: &'v mut Allowance<C::State>,
    loans: Option<&'v mut Loans>,
    place: Place,
    cx: Context<'v>,
}

impl<C: Control> Locked<'_, '_, C> {
    /// Calls back those of the allowance's loans that `is_due` picks, and returns what is still out.
    #[inline]
    fn recall(&mut self, is_due: impl Fn(&Loan, &Arc<Batch>) -> bool) -> u32 {
        let Some(loans) = self.loans.as_mut().filter(|loans| !loans.is_empty()) else { return 0 };
        loans.recall(
            |loan, batch| loan.terms.key == self.claim.key && is_due(loan, batch),
            |_, time, uses| self.control.add_batch(self.allowance, self.cx.history, time, uses),
        );
        loans.lent(self.claim.key)
    }
}

impl<C: Control> ControlGate<C> {
    #[inline]
    fn terms(&self, claim: Claim) -> Terms {
        Terms { key: claim.key, limit: claim.limit, version: self.version }
    }

    /// `work` returns what it has spent. The result says whether memory was short.
    #[inline]
    fn lock(
        &self,
        claim: Claim,
        request: &Request<'_>,
        work: impl FnOnce(Locked<'_, '_, C>) -> u32,
    ) -> bool {
        let Claim { key, limit, step, is_shared } = claim;
        let lookup = Lookup { key, limit, now: request.now, max_keys: self.max_keys, is_shared };
        self.table.visit(
            &self.control,
            &lookup,
            |Visit { allowance, history, loans, now, place }| {
                let cx =
                    Context { request, now, limit, is_hot: false, history, step, notice: None };
                work(Locked { control: &self.control, claim, allowance, loans, place, cx })
            },
        )
    }

    /// Answers the chain from the thread's loan, if that is enough.
    #[inline]
    fn pass_on_loan(
        &self,
        step: &Step,
        claim: Claim,
        chain: &mut Chain<'_>,
        (uses, ticket): (i64, Option<Ticket>),
    ) -> bool {
        let (mut held, now) = (step.batch.lock(), chain.request.now);
        let Some(loan) = &mut *held else { return false };
        if !loan.holds_for(self.terms(claim), now) {
            let key = loan.terms.key;
            drop(held);
            if key != claim.key {
                self.return_loan(step, Claim { key, ..claim }, chain.request);
            }
            return false;
        }
        match loan.permits {
            0 if uses == 1 => {
                _ = chain.answer(step, claim, Verdict::Refuse(Retry::At(loan.expires)))
            }
            1.. if loan.covers(uses) => {
                if chain.answer(step, claim, Verdict::Admit) {
                    loan.spend(now, uses);
                    if let Some(ticket) = ticket {
                        chain.extras().tickets.push((claim, ticket));
                    }
                }
            }
            _ => return false,
        }
        true
    }

    /// Frees the thread's batch of a loan for a key that is no longer hot.
    #[cold]
    fn return_loan(&self, step: &Step, claim: Claim, request: &Request<'_>) {
        self.lock(claim, request, |mut locked| {
            locked.recall(|_, batch| Arc::ptr_eq(batch, &step.batch));
            0
        });
    }

    /// Apart from `pass`, so that a loan's path does not pay for this one's stack frame.
    #[inline(never)]
    fn pass_locked(&self, step: &Step, claim: Claim, chain: &mut Chain<'_>, heat: (bool, bool)) {
        let (request, (is_hot, may_borrow)) = (chain.request, heat);
        let is_short = self.lock(claim, request, |mut locked| {
            locked.cx.is_hot = is_hot;
            let spent = self.decide(step, chain, &mut locked, may_borrow);
            if let Some(notice) = locked.cx.notice {
                chain.notices.push((claim.step, notice));
            }
            if locked.place != Place::Own {
                chain.notices.push((claim.step, Notice::TableFull));
            }
            if spent { request.cost } else { 0 }
        });
        if is_short {
            chain.notices.push((claim.step, Notice::MemoryShort));
        }
    }

    /// Says whether the request has spent.
    #[inline]
    fn decide(
        &self,
        step: &Step,
        chain: &mut Chain<'_>,
        locked: &mut Locked<'_, '_, C>,
        may_borrow: bool,
    ) -> bool {
        let (control, claim, now) = (&self.control, locked.claim, locked.cx.now);
        let (terms, wants_quota) = (self.terms(claim), chain.wants_quota(step));
        let mut lent = locked.recall(|loan, batch| {
            wants_quota || Arc::ptr_eq(batch, &step.batch) || !loan.holds_for(terms, now)
        });
        let mut verdict = loop {
            locked.cx.limit = claim.limit.saturating_sub(lent);
            match control.check(locked.allowance, &mut locked.cx) {
                Verdict::Refuse(_) if lent > 0 => lent = locked.recall(|_, _| true),
                verdict => break verdict,
            }
        };
        let Locked { allowance, loans, place, cx, .. } = locked;
        if let (Verdict::Refuse(retry), Place::Counted { clear_at }) = (&mut verdict, *place) {
            *retry = Retry::At(clear_at).max(*retry);
        }

        let spent = chain.answer(step, claim, verdict);
        if spent {
            // A wrapper may have lowered the limit that the ticket was made under.
            let limit = if lent == 0 { cx.limit } else { claim.limit };
            match control.take(allowance, cx) {
                Taken::Later(answer) => {
                    chain.extras().pending.push((claim, answer));
                    return false;
                }
                // A count can't take anything back.
                Taken::Now(Some(ticket)) if !matches!(place, Place::Counted { .. }) => {
                    let claim = Claim { limit, is_shared: *place == Place::Shared, ..claim };
                    chain.extras().tickets.push((claim, ticket));
                }
                Taken::Now(_) => {}
            }
        }
        if wants_quota {
            cx.limit = claim.limit;
            if let Some(usage) = control.peek(allowance, cx) {
                chain.offer_quota(claim.step, usage);
            }
        } else if may_borrow && let Some(loans) = loans {
            let loan = match verdict {
                Verdict::Refuse(Retry::At(time)) if C::REFUSALS_LAST && cx.request.cost == 1 => {
                    Some((0, time))
                }
                _ if spent => control.lend(allowance, cx),
                _ => None,
            };
            if let Some((permits, expires)) = loan {
                loans.lend(&step.batch, Loan::new(terms, permits, now, expires));
            }
        }
        spent
    }
}

impl<C: Control> Gate for ControlGate<C> {
    fn pass(&self, step: &Step, claim: Claim, chain: &mut Chain<'_>) {
        if let Some(verdict) = C::VERDICT {
            chain.answer(step, claim, verdict);
            return;
        }
        let is_hot = !self.table.is_keyed() || step.batch.vote(claim.key);
        let may_borrow = is_hot && self.may_lend && !chain.wants_quota(step);
        match self.control.take_on_loan(chain.request).filter(|_| may_borrow) {
            Some(taking) if self.pass_on_loan(step, claim, chain, taking) => {}
            taking => self.pass_locked(step, claim, chain, (is_hot, taking.is_some())),
        }
    }

    fn release(
        &self,
        step: &Step,
        &(claim, ticket): &(Claim, Ticket),
        request: &Request<'_>,
        end: End,
    ) -> Option<Notice> {
        let (terms, uses) = (self.terms(claim), self.control.release_on_loan(ticket, end));
        if let Some(uses) = uses
            && !claim.is_shared
            && (!self.table.is_keyed() || step.batch.is_hot(claim.key))
            && let Some(loan) =
                step.batch.lock().as_mut().filter(|it| it.holds_for(terms, request.now))
        {
            loan.spend(request.now, uses);
            return None;
        }
        let mut notice = None;
        self.lock(claim, request, |mut locked| {
            let now = locked.cx.now;
            locked.recall(|loan, _| uses.is_none() || !loan.holds_for(terms, now));
            self.control.release(locked.allowance, &mut locked.cx, ticket, end);
            notice = locked.cx.notice;
            0
        });
        notice
    }

    fn status(&self, limit: u32, now: Nanos) -> GateStatus {
        let breaker = self.control.breaker_state(&C::State::default());
        let mut status = GateStatus { breaker, ..GateStatus::default() };
        if self.table.is_keyed() {
            while self.sweep(now) {}
        } else {
            let claim = Claim { key: COMMON_KEY, limit, step: 0, is_shared: false };
            self.lock(claim, &Request::new(now, 1, &Arc::default()), |mut locked| {
                locked.recall(|_, _| true);
                status.usage = self.control.peek(locked.allowance, &mut locked.cx);
                status.is_blind = self.control.is_blind(locked.allowance);
                0
            });
        }
        if breaker.is_some() {
            let worst = &mut status.breaker;
            self.table.for_each(|state| *worst = self.control.breaker_state(state).max(*worst));
        }
        status
    }

    fn census(&self) -> Option<(u64, u64)> {
        self.table.census()
    }

    fn sweep(&self, now: Nanos) -> bool {
        self.table.sweep(&self.control, now, SWEEP_EVERY)
    }

    fn clear(&self) {
        self.table.clear();
    }

    fn table(&self) -> Arc<dyn Any + Send + Sync> {
        self.table.clone()
    }
}
