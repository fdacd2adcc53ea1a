//! How any control decides on a request: by a thread's loan, or else under the lock.

use std::sync::Arc;

use super::chain::{Chain, Gate, Step};
use super::gate::{ControlGate, Locked, NO_RESOURCE};
use super::permits::{Claim, Permit};
use super::queue::Grant;
use super::shadow_refusals::ShadowRefusals;
use super::unjudged::Unjudged;
use crate::clock::Nanos;
use crate::control::{
    Change, Context, Control, End, Notice, Request, Retry, Stage, Taken, Ticket, Usage, Verdict,
};
use crate::store::{Allowance, Loan, LoanSlot, Place, Room, Spent, Terms, Visit};

/// Whether most of a thread's requests are for one allowance, and whether it may then borrow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heat {
    Cold,
    Hot,
    MayBorrow,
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
            && !self.is_full_of_unjudged(allowance, cx)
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

    /// Whether the request would fit if the key's running requests all succeeded.
    fn is_full_of_unjudged(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
    ) -> bool {
        let unjudged = Unjudged::of(allowance);
        let fits = |it: Usage, cost| it.used.saturating_sub(unjudged) + cost <= it.limit;
        unjudged > 0 && self.control.peek(allowance, cx).is_some_and(|it| fits(it, cx.cost))
    }

    #[inline(always)]
    fn is_unjudged(&self, ticket: Ticket, place: Place) -> bool {
        self.lock_out.is_some() && ticket.due == Stage::Final && place == Place::Own
    }

    #[inline(never)]
    fn note_excess(&self, allowance: &mut Allowance<C::State>, cx: &Context<'_>) {
        if let Some(span) = self.control.span(cx.now).filter(|_| cx.place == Place::Own)
            && let Some(excess) = allowance.extend::<ShadowRefusals>(cx.history.room)
        {
            excess.add(span, cx.now, cx.cost);
        }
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
        let (mut held, now) = (step.loan_slot.lock(), chain.request.now);
        let Some(loan) = held.as_mut().filter(|it| it.is_valid_for(self.terms(claim), now)) else {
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
        // The thread's slot may still have a loan for a key that is no longer hot.
        if heat == Heat::MayBorrow
            && let Some(key) = step.loan_slot.key().filter(|key| *key != claim.key)
        {
            self.lock(&Claim { key, ..*claim }, request, |mut locked| {
                locked.recall(|_, loan_slot| Arc::ptr_eq(loan_slot, &step.loan_slot));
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
        let mut lent = locked.recall(|loan, loan_slot| {
            chain.wants_quota(step)
                || Arc::ptr_eq(loan_slot, &step.loan_slot)
                || !loan.is_valid_for(self.terms(claim), now)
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
        if let (Verdict::Refuse(retry), Place::Sketch { clear_at }) = (&mut verdict, place) {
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
                    if ticket.is_some_and(|it| self.is_unjudged(it, place)) {
                        Unjudged::add(allowance, cx.history.room, cx.cost as i64);
                    }
                    // What is reserved in an estimate must be released, which a ticket for admission
                    // is only if it fails.
                    let is_final = |it: Ticket| {
                        it.due == Stage::Admitted && matches!(place, Place::Sketch { .. })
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
                    } else if matches!(place, Place::Sketch { .. }) {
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
                loans.lend(&step.loan_slot, Loan::new(self.terms(claim), permits, now, expires));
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
            None if !self.is_keyed || step.loan_slot.vote(claim.key) => {
                self.pass_hot(step, claim, chain)
            }
            None => self.pass_fast(step, claim, chain, false),
        }
    }

    fn pass_alone(
        &self,
        loan_slot: &LoanSlot,
        key: u64,
        (limit, cost): (u64, u64),
        now: Nanos,
        quota: Option<&mut Option<Usage>>,
    ) -> Option<Verdict> {
        let (claim, request) = (&Claim::new(key, limit, cost, 0), &Request::new(now, NO_RESOURCE));
        let is_hot = !self.is_keyed || loan_slot.vote(key);
        if is_hot
            && quota.is_none()
            && let Some((uses, _)) = self.control.take_on_loan(request, cost)
        {
            let mut held = loan_slot.lock();
            let loan = held.as_mut().filter(|it| it.is_valid_for(self.terms(claim), now))?;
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
            && (!self.is_keyed || step.loan_slot.is_hot(claim.key))
            && let Some(loan) =
                step.loan_slot.lock().as_mut().filter(|it| it.is_valid_for(terms, request.now))
        {
            loan.spend(request.now, uses);
            return None;
        }
        let mut notice = None;
        let mut release = |mut locked: Locked<'_, C>| {
            let now = locked.cx.now;
            let ends_loans = uses.is_none() && !C::SAMPLES;
            locked.recall(|loan, _| ends_loans || !loan.is_valid_for(terms, now));
            self.control.release(locked.allowance, &mut locked.cx, ticket, end);
            if self.is_unjudged(ticket, locked.cx.place) {
                Unjudged::add(locked.allowance, Room::Nothing, -(claim.cost as i64));
            }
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
