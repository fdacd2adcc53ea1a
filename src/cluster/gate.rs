//! A cluster rule's part in a decision.
//!
//! It stands before the gate that the rule would have on its own. That one counts what this
//! replica admits, and so is ready to enforce the replica's share when Redis goes away.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;

use super::account::{Account, Answer, Waiter};
use super::ledger::Ledger;
use super::{Digest, Fallback, Link};
use crate::clock::{Clock, Nanos, nanos};
use crate::control::{
    AT_ONCE, Chain, Claim, End, Gate, Keeper, Observer, Request, Retry, Stage, Status, Store,
    Ticket, Verdict,
};
use crate::rule::Rule;
use crate::sync::Mutex;

/// Marks the tickets that hold a time on Redis's clock, as against those of the local gate.
const REMOTE: u64 = 1 << 63;

/// The ticket of a request that is admitted only if Redis agrees.
pub(crate) const PENDING: u64 = u64::MAX;

type Accounts = Store<Option<Arc<Account>>>;

/// What a cluster rule keeps through a reload.
#[derive(Default)]
pub(crate) struct Continuity(Mutex<Option<(Arc<Ledger>, Arc<Accounts>)>>);

pub(crate) struct ClusterGate {
    local: Arc<dyn Gate>,
    ledger: Arc<Ledger>,
    accounts: Arc<Accounts>,
    max_keys: u32,
    only_failures: bool,
}

impl Continuity {
    pub(crate) fn gate(
        &self,
        rule: &Rule,
        identity: u64,
        local: Arc<dyn Gate>,
        link: Arc<Link>,
        clock: Clock,
    ) -> ClusterGate {
        let (now, mut identities, mut accounts) = (clock.now(), vec![(identity, Nanos::MAX)], None);
        let mut latest = self.0.lock();
        if let Some((earlier, kept)) = &*latest {
            let others =
                earlier.identities.iter().filter(|(it, until)| *it != identity && now < *until);
            // A replica that reloads later goes on writing to an earlier key for a while.
            identities.extend(
                others.take(3).map(|(it, until)| (*it, (*until).min(now + 2 * earlier.period))),
            );
            accounts = (earlier.identities[0].0 == identity).then(|| kept.clone());
        }
        let limit = rule.limit();
        let period = limit.and_then(|limit| limit.period).map_or(0, nanos);
        let ledger = Arc::new(Ledger { link, clock, period, identities });
        let accounts = accounts.unwrap_or_else(|| Arc::new(Store::new(rule.scope.by.is_some())));
        *latest = Some((ledger.clone(), accounts.clone()));
        ClusterGate {
            local,
            ledger,
            accounts,
            max_keys: rule.scope.max_keys(),
            only_failures: limit.is_some_and(|limit| limit.only_failures),
        }
    }
}

impl ClusterGate {
    pub(crate) fn link(&self) -> &Link {
        &self.ledger.link
    }

    fn account(&self, claim: &Claim<'_>, now: Nanos) -> Option<Arc<Account>> {
        self.accounts
            .with(claim.key, now, self, |slot, _| slot.clone().filter(|it| it.key == claim.key))
    }

    /// Puts a pending request in line. `identify` writes its key's value, if it has one.
    pub(crate) fn ask(
        &self,
        claim: &Claim<'_>,
        request: &Request<'_>,
        identify: impl FnOnce(&mut Digest) -> bool,
    ) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let Ok(place) = self.link().places.clone().try_acquire_owned() else {
            drop(reply.send(Answer::Refused(Retry::soon(request.now))));
            return answer;
        };
        let account = self.account(claim, request.now).unwrap_or_else(|| {
            let common = Digest::of_client(&self.link().store);
            let mut own = common.clone();
            let client = if identify(&mut own) { own } else { common }.finish_long();
            self.accounts.with(claim.key, request.now, self, |slot, _| {
                slot.take_if(|account| account.key != claim.key);
                slot.get_or_insert_with(|| Arc::new(Account::new(claim.key, client))).clone()
            })
        });
        let (cost, limit, may_lease) = (request.cost, claim.limit, !self.only_failures);
        account.ask(&self.ledger, Waiter { cost, limit, may_lease, reply, _place: place });
        answer
    }

    /// Decides a pending request. Unless it was granted, its local permit must be back by now.
    pub(crate) fn conclude(
        &self,
        claim: &Claim<'_>,
        chain: &mut Chain<'_>,
        answer: Option<Answer>,
    ) {
        match answer {
            Some(Answer::Granted(grant)) => chain.hold(claim, self.ticket(grant.keep())),
            Some(Answer::Refused(retry)) => _ = chain.answer(claim, Verdict::Refuse(retry)),
            None => {
                self.pass_alone(claim, chain);
                return;
            }
        }
        let now = chain.request.now;
        if chain.wants_quota(claim)
            && let Some(account) = self.account(claim, now)
        {
            chain.offer_quota(claim.station, account.books.lock().usage(claim.limit, now));
        }
    }

    fn ticket(&self, counted_at: u64) -> Ticket {
        let due = if self.only_failures { Stage::Concluded } else { Stage::Admitted };
        Ticket { due, value: REMOTE | counted_at }
    }

    fn share(&self, limit: u32) -> u32 {
        (limit / self.link().health.replicas.load(Relaxed)).max(1).min(limit)
    }

    fn pass_alone(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> bool {
        self.link().health.local_decisions.fetch_add(1, Relaxed);
        let Request { now, cost, .. } = *chain.request;
        match self.link().store.fallback {
            Fallback::AllowAll => chain.answer(claim, Verdict::Admit),
            Fallback::RefuseAll => chain.answer(claim, Verdict::Refuse(Retry::soon(now))),
            Fallback::Share => {
                let account =
                    self.account(claim, now).filter(|_| (1..=claim.limit).contains(&cost));
                match account.and_then(|it| it.books.lock().last_seen_spent(cost, claim.limit, now))
                {
                    Some(retry) => chain.answer(claim, Verdict::Refuse(retry)),
                    None => self.local.pass(&claim.lowered(self.share(claim.limit), cost), chain),
                }
            }
        }
    }
}

impl Gate for ClusterGate {
    fn pass(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> bool {
        let Request { now, cost, may_wait, revocable, .. } = *chain.request;
        if self.link().health.is_away() {
            return self.pass_alone(claim, chain);
        }
        if cost == 0 || cost > claim.limit {
            return self.local.pass(claim, chain);
        }

        self.accounts.with(claim.key, now, self, |slot, _| {
            let mut books =
                slot.as_ref().filter(|it| it.key == claim.key).map(|it| it.books.lock());
            let is_leased =
                books.as_ref().is_some_and(|it| it.lease_covers(cost, claim.limit, now));
            let refusal = match &books {
                _ if is_leased => None,
                _ if !may_wait => {
                    self.observer().could_not_wait();
                    Some(Retry::soon(now))
                }
                books => books.as_ref().and_then(|books| books.refusal(cost, claim.limit, now)),
            };
            chain.waits_later |= !is_leased;
            let spent = match refusal {
                Some(retry) => chain.answer(claim, Verdict::Refuse(retry)),
                None => self.local.pass(claim, chain),
            };

            // Redis cuts its buckets elsewhere, so it may be full for longer than the local gate.
            if let (Some(refusal), Some(books)) = (&mut chain.refusal, &books)
                && refusal.position == claim.station.position
            {
                refusal.retry = refusal.retry.max(Retry::At(books.room_at(cost, claim.limit)));
            }
            if spent && !is_leased {
                chain.hold(claim, Ticket { due: Stage::Admitted, value: PENDING });
                chain.ready_at = chain.ready_at.max(AT_ONCE);
            }
            if let Some(books) = &mut books {
                books.demand += u64::from(cost);
                if spent && is_leased {
                    let ticket = self.ticket(books.spend_lease(cost));
                    if revocable {
                        chain.hold(claim, ticket);
                    }
                }
                if chain.wants_quota(claim) && (is_leased || refusal.is_some()) {
                    chain.offer_quota(claim.station, books.usage(claim.limit, now));
                }
            }
            spent
        })
    }

    fn release(&self, claim: &Claim<'_>, request: &Request<'_>, ticket: u64, end: End) {
        if ticket & REMOTE == 0 {
            self.local.release(claim, request, ticket, end);
        } else if ticket != PENDING
            && end.earns_refund()
            && let Some(account) = self.account(claim, request.now)
        {
            account.give_back(&self.ledger, ticket & !REMOTE, request.cost);
        }
    }

    fn status(&self, limit: u32, now: Nanos) -> Status {
        if self.link().health.is_away() {
            return self.local.status(self.share(limit), now);
        }
        let mut status = self.local.status(limit, now);
        match &*self.accounts {
            Store::Shared(slot) => {
                let known =
                    slot.lock().as_ref().map(|account| account.books.lock().usage(limit, now));
                status.usage = known.or(status.usage);
            }
            Store::Keyed(table) => _ = table.census(now, self),
        }
        status
    }

    fn observer(&self) -> &dyn Observer {
        self.local.observer()
    }
}

impl Keeper<Option<Arc<Account>>> for ClusterGate {
    fn max_keys(&self) -> u32 {
        self.max_keys
    }

    fn is_idle(&self, slot: &Option<Arc<Account>>, now: Nanos) -> bool {
        slot.as_ref().is_none_or(|it| Arc::strong_count(it) == 1 && it.books.lock().is_idle(now))
    }

    fn overflowed(&self, now: Nanos) {
        self.observer().table_full(now);
    }
}
