//! A cluster rule's verdict on a request that has no answer from Redis.

use std::sync::atomic::Ordering::Relaxed;

use super::Fallback;
use super::cache::{Order, Refusal};
use super::control::{Cluster, kept};
use super::ledger::Kind;
use super::outage::retry_soon;
use crate::clock::{Nanos, SECOND};
use crate::control::{Context, Control, Notice, Retry, Verdict};
use crate::store::Allowance;

/// How often the first in a queue looks for what Redis has granted: while it is being asked, and at most.
const LOOK_EVERY: Nanos = SECOND / 500;
const LOOK_AT_LEAST_EVERY: Nanos = SECOND / 4;

impl<C: Control> Cluster<C> {
    pub(super) fn check_locally(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
    ) -> Verdict {
        match (self.local.check(allowance, cx), &self.ledger.kind) {
            // Turns from Redis come a little early or late by the replica's own schedule.
            (Verdict::WaitUntil(_) | Verdict::Refuse(Retry::At(_)), Kind::Bucket(_)) => {
                Verdict::Admit
            }
            (verdict, _) => verdict,
        }
    }

    pub(super) fn check_alone(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
    ) -> Verdict {
        let (link, now) = (&self.ledger.link, cx.now);
        link.nodes.local_decisions.fetch_add(cx.queueing.since.is_none().into(), Relaxed);
        let local = match link.store().fallback {
            Fallback::AllowAll => return Verdict::Admit,
            Fallback::RefuseAll => return retry_soon(now).verdict(cx),
            Fallback::Share => self.check_locally(allowance, cx),
        };
        if !self.counts(cx) || local == Verdict::Refuse(Retry::Never) {
            return local;
        }
        if let Some(mut state) = self.account_state(allowance, cx) {
            let refusal = state.cache.refusal_alone(self.cost(cx), cx.limit, now);
            cx.queueing.is_barred = state.cache.is_held(now);
            // The replica's own count is a fact, and may lock a client out.
            return refusal
                .filter(|_| local == Verdict::Admit || cx.queueing.is_barred)
                .map_or(local, |it| it.verdict(cx));
        }
        // Nothing is known of the key but what this replica has admitted.
        let limit = cx.limit;
        cx.lower_limit(limit / self.ledger.sharers());
        let share = self.local.check(allowance, cx);
        cx.limit = limit;
        if local != Verdict::Admit || share == Verdict::Admit {
            local
        } else {
            retry_soon(now).verdict(cx)
        }
    }

    pub(super) fn check_unasked(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
    ) -> Verdict {
        let (cost, limit, now, local) =
            (self.cost(cx), cx.limit, cx.now, self.check_locally(allowance, cx));
        let is_sure = matches!(
            (local, &self.ledger.kind),
            (Verdict::Refuse(Retry::Never), _) | (Verdict::Refuse(_), Kind::Slots)
        );
        if is_sure || !self.counts(cx) {
            return local;
        } else if !cx.request.may_wait {
            cx.notice = Some(Notice::CannotWait);
            return retry_soon(now).verdict(cx);
        }
        let Some(mut state) = self.account_state(allowance, cx) else { return Verdict::Admit };
        let cache = &mut state.cache;
        cx.queueing.is_barred = cache.is_held(now);
        match local {
            // The replica's own count may have been overruled, so it refuses only on fresh word. Redis
            // cuts its buckets elsewhere, so it may be full for longer.
            Verdict::Refuse(retry)
                if cache.is_fresh(now)
                    && (cache.is_held(now) || self.ledger.lock_out.is_none()) =>
            {
                let retry = retry.max(Retry::At(cache.room_at(cost, limit, now)));
                Refusal { retry, spares_lock_out: cache.is_held(now) }.verdict(cx)
            }
            _ => {
                cache.demand = cache.demand.saturating_add(cost);
                cache.refusal(cost, limit, now).map_or(Verdict::Admit, |it| it.verdict(cx))
            }
        }
    }

    /// The first in a queue can't wait for an answer. It takes from the lease, and has that filled.
    pub(super) fn check_first_waiter(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
    ) -> Verdict {
        let (cost, limit, now) = (self.cost(cx), cx.limit, cx.now);
        let Some(account) = kept(allowance, cx) else { return retry_soon(now).verdict(cx) };
        let is_asking = account.state.lock().under_way.is_some();
        account.tell(|cache| match cache.leased_at(cost, limit, now) {
            Some(turn) => {
                cache.claim_turns();
                if turn <= now { Verdict::Admit } else { Verdict::WaitUntil(turn) }
            }
            None => {
                if cache.next_ask <= now && !is_asking {
                    let needed = cost.saturating_mul(cx.queueing.waiters.into());
                    cache.queued = Some(Order { limit, least: cost, needed, waiters: 0 });
                }
                Verdict::Refuse(Retry::At(cache.next_ask))
            }
        })
    }

    /// Makes the verdict one of a rule whose requests queue.
    pub(super) fn with_queue(&self, verdict: Verdict, cx: &Context<'_>) -> Verdict {
        let (now, max_wait) = (cx.now, self.ledger.max_wait);
        let time = match verdict {
            Verdict::Refuse(Retry::At(time)) if cx.queueing.since.is_some() => {
                return Verdict::WaitUntil(
                    time.clamp(now + 1, now + LOOK_AT_LEAST_EVERY).next_multiple_of(LOOK_EVERY),
                );
            }
            _ if cx.queueing.is_barred || !cx.request.may_wait => return verdict,
            Verdict::Admit
                if cx.queueing.waiters > 0 && cx.queueing.since.is_none() && self.counts(cx) =>
            {
                now + 1
            }
            Verdict::Refuse(Retry::At(time)) => time,
            _ => return verdict,
        };
        match time + cx.queueing.backlog {
            _ if max_wait == 0 && verdict == Verdict::Admit => Verdict::Refuse(Retry::soon(now)),
            turn if max_wait > 0 && turn <= now + max_wait => Verdict::WaitUntil(turn),
            turn => Verdict::Refuse(Retry::At(turn - max_wait)),
        }
    }
}
