//! How any control is run on its rule's table: by a thread's loan, or else under the lock.

use std::sync::Arc;

use super::chain::{Chain, Gate, Step};
use super::excess::Excess;
use super::permits::{Claim, Permit};
use super::queue::{Grant, SharingTerms};
use super::relief::Relief;

use crate::clock::Nanos;
use crate::control::{
    Change, Context, Control, End, Notice, Request, Retry, Stage, Taken, Ticket, Usage, Verdict,
};
use crate::store::{Allowance, Batch, Loan, Loans, Lookup, Place, Spent, Table, Terms, Visit};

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

/// Whether most of a thread's requests are for one allowance, and whether it may then borrow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heat {
    Cold,
    Hot,
    MayBorrow,
}

/// An allowance under its lock, with the request that is at it.
pub(super) struct Locked<'a, C: Control> {
    control: &'a C,
    claim: &'a Claim,
    pub(super) allowance: &'a mut Allowance<C::State>,
    loans: Option<&'a mut Loans>,
    pub(super) cx: Context<'a>,
}

impl<C: Control> Locked<'_, C> {
    /// Calls back those of the allowance's loans that `is_due` picks, and returns what is still out.
    #[inline(always)]
    pub(super) fn recall(&mut self, is_due: impl Fn(&Loan, &Arc<Batch>) -> bool) -> u64 {
        let Some(loans) = self.loans.as_mut().filter(|loans| !loans.is_empty()) else { return 0 };
        loans.recall(
            |loan, batch| loan.terms.key == self.claim.key && is_due(loan, batch),
            |_, uses| self.control.add_batch(self.allowance, self.cx.history, uses),
        );
        loans.lent(self.claim.key)
    }
}

/// What a loan says to a request that would use so much of it, if it can say.
#[inline]
fn loan_verdict(loan: &Loan, uses: i64) -> Option<Verdict> {
    match loan.permits {
        0 => (uses == 1).then_some(Verdict::Refuse(Retry::At(loan.expires))),
        _ => loan.covers(uses).then_some(Verdict::Admit),
    }
}

impl<C: Control> ControlGate<C> {
    #[inline]
    fn terms(&self, claim: &Claim) -> Terms {
        Terms { key: claim.key, limit: claim.limit, version: self.version }
    }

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
            Change::Release | Change::Reset => _ = allowance.release(),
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
            reservation: self.follows_up.then(|| (cx.now, Relief::resets(allowance))),
        }
    }

    /// The verdict on a key that is held, or that the control has refused.
    #[inline(never)]
    fn refusal(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
        verdict: Verdict,
    ) -> Verdict {
        let mut until = allowance.held_until();
        if let (Verdict::Refuse(Retry::At(_)), Some(time)) = (verdict, self.lock_out)
            && until <= cx.now
            && !cx.spares_lock_out
        {
            until = cx.now + time;
            self.apply_to(allowance, cx, Change::Hold { until });
            cx.notice = Some(Notice::Held(time));
        }
        Verdict::Refuse(match verdict {
            Verdict::Refuse(retry) => retry.max(Retry::At(until)),
            _ => Retry::At(until),
        })
    }

    #[inline(never)]
    fn note_excess(&self, allowance: &mut Allowance<C::State>, cx: &Context<'_>) {
        if let Some(span) = self.control.span(cx.now).filter(|_| cx.place == Place::Own)
            && let Some(excess) = allowance.extend::<Excess>(cx.history.room)
        {
            excess.add(span, cx.now, cx.cost);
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

    /// Answers the chain from the thread's loan, if that is enough.
    #[inline(always)]
    fn pass_on_loan(
        &self,
        step: &Step,
        claim: &Claim,
        chain: &mut Chain<'_>,
        (uses, ticket): (i64, Option<Ticket>),
    ) -> bool {
        let (mut held, now) = (step.batch.lock(), chain.request.now);
        let Some(loan) = held.as_mut().filter(|it| it.holds_for(self.terms(claim), now)) else {
            return false;
        };
        let Some(verdict) = loan_verdict(loan, uses) else { return false };
        if chain.answer(step, claim, verdict) {
            loan.spend(now, uses);
            chain.keep(
                *claim,
                Grant { ticket, is_final: false, yield_ticket: None, reservation: None },
            );
        }
        true
    }

    /// The usual case of [`Self::pass_slow`], in which most of the decision compiles to nothing.
    #[inline(never)]
    fn pass_fast(&self, step: &Step, claim: &Claim, chain: &mut Chain<'_>, is_hot: bool) {
        let heat = if is_hot { Heat::Hot } else { Heat::Cold };
        let Some(mut found) = self.table.find(claim.key) else {
            return self.pass_slow(step, claim, chain, heat);
        };
        let request = chain.request;
        found.visit(request.now, |visit| {
            let locked = self.locked(claim, request, Visit { loans: None, ..visit });
            self.decide(step, chain, locked, heat);
        });
    }

    #[inline(never)]
    fn pass_slow(&self, step: &Step, claim: &Claim, chain: &mut Chain<'_>, heat: Heat) {
        let request = chain.request;
        // The thread's batch may still have a loan for a key that is no longer hot.
        if heat == Heat::MayBorrow
            && let Some(key) = step.batch.key().filter(|key| *key != claim.key)
        {
            self.lock(&Claim { key, ..*claim }, request, |mut locked| {
                locked.recall(|_, batch| Arc::ptr_eq(batch, &step.batch));
                Spent::default()
            });
        }
        if self.lock(claim, request, |locked| self.decide(step, chain, locked, heat)) {
            chain.notice(claim.step, Notice::MemoryShort);
        }
    }

    #[inline(always)]
    fn decide(
        &self,
        step: &Step,
        chain: &mut Chain<'_>,
        mut locked: Locked<'_, C>,
        heat: Heat,
    ) -> Spent {
        let (control, claim, now) = (&self.control, locked.claim, locked.cx.now);
        locked.cx.is_hot = heat >= Heat::Hot;
        let mut lent = locked.recall(|loan, batch| {
            chain.wants_quota(step)
                || Arc::ptr_eq(batch, &step.batch)
                || !loan.holds_for(self.terms(claim), now)
        });
        if self.limit_varies {
            self.follow_limit(&mut locked, claim.limit, true);
        }
        let (mut verdict, joining) = loop {
            locked.cx.limit = claim.limit.saturating_sub(lent);
            if C::CAN_QUEUE && !self.sharing.is_plain() {
                break self.check_with_queue(claim, locked.allowance, &mut locked.cx);
            }
            match control.check(locked.allowance, &mut locked.cx) {
                Verdict::Refuse(_) if lent > 0 => lent = locked.recall(|_, _| true),
                verdict => break (verdict, None),
            }
        };
        let Locked { allowance, loans, cx: mut cx @ Context { place, .. }, .. } = locked;
        if let (Verdict::Refuse(retry), Place::Counted { clear_at }) = (&mut verdict, place) {
            *retry = Retry::At(clear_at).max(*retry);
        }

        if matches!(verdict, Verdict::Refuse(_)) || now < allowance.held_until() {
            verdict = self.refusal(allowance, &mut cx, verdict);
            if step.shadow && self.is_keyed {
                self.note_excess(allowance, &cx);
            }
        }
        let (mut spends, mut is_pending) = (chain.answer(step, claim, verdict), false);
        let mut spent = Spent::default();
        if let (true, Some(joining), Verdict::WaitUntil(turn)) = (spends, &joining, verdict) {
            chain.extras().queued = Some(self.join(claim, allowance, &mut cx, joining, turn));
        } else if spends {
            // A wrapper may have lowered the limit that the ticket was made under.
            let limit = if lent == 0 && !self.follows_up { cx.limit } else { claim.limit };
            cx.wants_ticket |= self.follows_up;
            match control.take(allowance, &mut cx) {
                Taken::Later(answer) => {
                    chain.extras().pending.push((*claim, answer));
                    (spends, is_pending) = (false, true);
                }
                Taken::Now(ticket) => {
                    // What is reserved in an estimate must be released, which a ticket for admission
                    // is only if it fails.
                    let is_final = |it: Ticket| {
                        it.due == Stage::Admitted && matches!(place, Place::Counted { .. })
                    };
                    let mut grant =
                        self.grant((claim.priority, claim.tenant), ticket, allowance, &cx);
                    grant.is_final = ticket.is_none_or(is_final);
                    if grant.is_final {
                        spent.for_good = cx.cost;
                    } else {
                        spent.reserved = cx.cost as i64;
                    }
                    chain.keep(Claim { limit, in_overflow: place != Place::Own, ..*claim }, grant);
                }
            }
        }
        if chain.wants_quota(step) && !is_pending {
            cx.limit = claim.limit;
            if let Some(mut usage) = control.peek(allowance, &mut cx) {
                if let Verdict::Refuse(Retry::At(time)) = verdict {
                    if now < allowance.held_until() {
                        usage = usage.held_until(time);
                    } else if matches!(place, Place::Counted { .. }) {
                        usage.frees_at = time;
                    }
                }
                chain.offer_quota(claim.step, usage);
            }
        }
        if let (Heat::MayBorrow, Some(loans)) = (heat, loans) {
            let loan = match verdict {
                Verdict::Refuse(Retry::At(time))
                    if C::REFUSALS_LAST && cx.cost == 1 && !(step.shadow && self.is_keyed) =>
                {
                    Some((0, time))
                }
                _ if spends => control.lend(allowance, &mut cx),
                _ => None,
            };
            if let Some((permits, expires)) = loan {
                loans.lend(&step.batch, Loan::new(self.terms(claim), permits, now, expires));
            }
        }
        if let Some(notice) = cx.notice {
            chain.notice(claim.step, notice);
        }
        if place != Place::Own {
            chain.notice(claim.step, Notice::TableFull);
        }
        spent
    }

    #[inline(never)]
    fn pass_hot(&self, step: &Step, claim: &Claim, chain: &mut Chain<'_>) {
        let may_borrow = self.may_lend && !chain.wants_quota(step);
        match self.control.take_on_loan(chain.request, claim.cost).filter(|_| may_borrow) {
            Some(taking) if self.pass_on_loan(step, claim, chain, taking) => {}
            Some(_) => self.pass_slow(step, claim, chain, Heat::MayBorrow),
            None => self.pass_fast(step, claim, chain, true),
        }
    }
}

impl<C: Control> Gate for ControlGate<C> {
    fn pass(&self, step: &Step, claim: &Claim, chain: &mut Chain<'_>) {
        match C::VERDICT {
            Some(verdict) => _ = chain.answer(step, claim, verdict),
            None if !self.is_keyed || step.batch.vote(claim.key) => {
                self.pass_hot(step, claim, chain)
            }
            None => self.pass_fast(step, claim, chain, false),
        }
    }

    fn pass_alone(
        &self,
        batch: &Batch,
        key: u64,
        (limit, cost): (u64, u64),
        now: Nanos,
        quota: Option<&mut Option<Usage>>,
    ) -> Option<Verdict> {
        let (claim, request) = (&Claim::new(key, limit, cost, 0), &Request::new(now, NO_RESOURCE));
        let is_hot = !self.is_keyed || batch.vote(key);
        if is_hot
            && quota.is_none()
            && let Some((uses, _)) = self.control.take_on_loan(request, cost)
        {
            let mut held = batch.lock();
            let loan = held.as_mut().filter(|it| it.holds_for(self.terms(claim), now))?;
            let verdict = loan_verdict(loan, uses)?;
            loan.spend(now, if verdict == Verdict::Admit { uses } else { 0 });
            return Some(verdict);
        }
        let mut verdict = None;
        self.table.find(key)?.visit(
            now,
            #[inline(always)]
            |visit| {
                let Locked { allowance, mut cx, .. } = self.locked(claim, request, visit);
                if cx.now < allowance.held_until() {
                    return;
                }
                cx.is_hot = is_hot;
                if *verdict.insert(self.control.check(allowance, &mut cx)) == Verdict::Admit {
                    self.control.take(allowance, &mut cx);
                }
                if let Some(quota) = quota {
                    cx.limit = limit;
                    *quota = self.control.peek(allowance, &mut cx);
                }
            },
        );
        verdict
    }

    fn release(
        &self,
        step: &Step,
        &(ref claim, ticket): &Permit,
        request: &Request<'_>,
        end: End,
    ) -> Option<Notice> {
        let (terms, uses) = (self.terms(claim), self.control.release_on_loan(ticket, end));
        if let Some(uses) = uses
            && !claim.in_overflow
            && (!self.is_keyed || step.batch.is_hot(claim.key))
            && let Some(loan) =
                step.batch.lock().as_mut().filter(|it| it.holds_for(terms, request.now))
        {
            loan.spend(request.now, uses);
            return None;
        }
        let mut notice = None;
        let mut release = |mut locked: Locked<'_, C>| {
            let now = locked.cx.now;
            let ends_loans = uses.is_none() && !C::SAMPLES;
            locked.recall(|loan, _| ends_loans || !loan.holds_for(terms, now));
            self.control.release(locked.allowance, &mut locked.cx, ticket, end);
            if C::CAN_QUEUE && ticket.due > Stage::Started && !self.sharing.is_plain() {
                Self::note_free_slot((claim, ticket), locked.allowance, now, end);
            }
            self.serve(locked.allowance, &mut locked.cx);
            notice = locked.cx.notice;
            // A call that began in the table reserved nothing, even if its key has since left.
            let cost = if claim.in_overflow { claim.cost } else { 0 };
            Spent { for_good: if end.earns_refund() { 0 } else { cost }, reserved: -(cost as i64) }
        };
        match (!claim.in_overflow).then(|| self.table.find(claim.key)).flatten() {
            Some(mut found) => {
                found.visit(request.now, |it| _ = release(self.locked(claim, request, it)))
            }
            None => _ = self.lock(claim, request, release),
        }
        notice
    }
}
