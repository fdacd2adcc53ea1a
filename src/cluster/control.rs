//! A limit whose allowance is in Redis.
//!
//! It wraps the control that the rule would have on its own. That one counts what this replica admits,
//! so no replica exceeds a window or a limit in flight by itself, whatever Redis forgets.

use std::collections::HashMap;
use std::future::ready;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::account::{Account, AccountState, Decision};
use super::address::ClientHash;
use super::cache::{Cache, Refusal};
use super::inquiry::{inquire, update};
use super::ledger::Kind;
use super::node::Health;
use super::outage::retry_soon;
use super::outbox::{FullCount, Update};
use super::{Ledger, address};
use crate::clock::Nanos;
use crate::control::{
    Answer, Change, Context, Control, End, Inquiry, Pending, RemoteStatus, Taken, Ticket, Usage,
    Verdict,
};
use crate::store::{Allowance, Extension, Place, Room, State, Wrapper};
use crate::sync::{Mutex, MutexGuard};
use crate::window::CalendarWindows;

/// In a ticket, in the place of the time at which Redis counted it.
const ADMITTED_ALONE: u64 = 1;
/// The same for a key without room, which can't take back what it has told. It waits for the outcome.
const UNTOLD: u64 = 2;

pub(crate) struct Cluster<C> {
    pub(super) local: C,
    pub(super) ledger: Arc<Ledger>,
    /// The accounts that hold a slot and are in no table, by their numbers as holders.
    holders: Mutex<HashMap<u64, Arc<Account>>>,
}

/// A key's account, from its first call to Redis on.
#[derive(Default)]
struct AccountSlot(Option<Arc<Account>>);

impl Extension for AccountSlot {
    /// One that is in line, or has a timer, has a reference there too.
    fn is_idle(&self, now: Nanos) -> bool {
        self.0
            .as_ref()
            .is_none_or(|it| Arc::strong_count(it) == 1 && it.state.lock().cache.is_idle(now))
    }

    /// With the buckets of its view and its queue, which change while the table is not looking.
    fn heap_size(&self) -> usize {
        size_of::<Account>() + 640
    }
}

/// Where a request stands with Redis.
enum Standing<'a> {
    Unasked,
    Answered(&'a Decision),
    /// Its node is away, or gave this request no answer.
    Alone,
}

impl Refusal {
    pub(super) fn verdict(self, cx: &mut Context<'_>) -> Verdict {
        cx.spares_lock_out = self.spares_lock_out;
        Verdict::Refuse(self.retry)
    }
}

/// The key's account, if it has one in the table.
pub(super) fn kept<'a, S: State>(
    allowance: &'a Allowance<S>,
    cx: &Context<'_>,
) -> Option<&'a Arc<Account>> {
    allowance.extension::<AccountSlot>().filter(|_| cx.place == Place::Own)?.0.as_ref()
}

impl<C: Control> Cluster<C> {
    pub(crate) fn wrap(local: C, ledger: &Arc<Ledger>) -> Self {
        Self { local, ledger: ledger.clone(), holders: Mutex::default() }
    }

    fn is_at_least(
        &self,
        health: Health,
        allowance: &Allowance<C::State>,
        cx: &Context<'_>,
    ) -> bool {
        let slot = || kept(allowance, cx).map_or_else(|| self.client(cx), |it| it.client).slot;
        self.ledger.link.nodes.is_at_least(health, slot)
    }

    fn standing<'a>(&self, allowance: &Allowance<C::State>, cx: &mut Context<'a>) -> Standing<'a> {
        let is_away =
            cx.is_alone.unwrap_or_else(|| self.is_at_least(self.ledger.gives_up_at, allowance, cx));
        cx.is_alone = Some(is_away);
        match cx.answer::<Option<Decision>>() {
            Some(Some(decision)) => Standing::Answered(decision),
            None if !is_away => Standing::Unasked,
            _ => Standing::Alone,
        }
    }

    pub(super) fn account_state<'a>(
        &self,
        allowance: &'a Allowance<C::State>,
        cx: &Context<'_>,
    ) -> Option<MutexGuard<'a, AccountState>> {
        let mut state = kept(allowance, cx)?.state.lock();
        state.cache.follow(&self.ledger);
        Some(state)
    }

    /// The key's account. Without `room`, one that is new is for this use alone.
    fn account(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &Context<'_>,
        room: Room,
    ) -> Arc<Account> {
        self.account_of(|| self.client(cx), allowance, cx, room)
    }

    fn client(&self, cx: &Context<'_>) -> ClientHash {
        address::client(self.ledger.link.store(), cx.key_value())
    }

    fn account_of(
        &self,
        client: impl Fn() -> ClientHash,
        allowance: &mut Allowance<C::State>,
        cx: &Context<'_>,
        room: Room,
    ) -> Arc<Account> {
        let has_room = cx.place == Place::Own;
        let new =
            |is_kept| Arc::new(Account::new(client(), self.ledger.clone(), has_room, is_kept));
        match has_room.then(|| allowance.extend::<AccountSlot>(room)).flatten() {
            Some(slot) => slot.0.get_or_insert_with(|| new(true)).clone(),
            None => new(false),
        }
    }

    /// A slot is a slot, whatever the request's cost.
    pub(super) fn cost(&self, cx: &Context<'_>) -> u64 {
        if let Kind::Slots = self.ledger.kind { 1 } else { cx.cost }
    }

    /// Whether Redis has a say. A request that costs nothing may yet be settled for more.
    pub(super) fn counts(&self, cx: &Context<'_>) -> bool {
        self.cost(cx) > 0 || self.ledger.is_priced
    }

    /// Puts the request in line for Redis.
    fn ask(&self, allowance: &mut Allowance<C::State>, cx: &Context<'_>) -> Pending {
        let link = self.ledger.link.clone();
        let Ok(place) = link.places.clone().try_acquire_owned() else {
            return Box::pin(
                ready(Box::new(Some(Decision::Refused(retry_soon(cx.now)))) as Answer),
            );
        };
        let account = self.account(allowance, cx, cx.history.room);
        let (decision, until) =
            (account.ask(self.cost(cx), cx.limit), (account.client.slot, self.ledger.gives_up_at));
        Box::pin(async move {
            let _place = place;
            Box::new(link.wait(decision, until, link.store().deadline).await) as Answer
        })
    }

    /// Notes an admission that Redis is to hear of.
    fn take_alone(&self, allowance: &mut Allowance<C::State>, cx: &Context<'_>) -> Arc<Account> {
        let account = self.account(allowance, cx, cx.history.room);
        let (cost, span) = (self.cost(cx), self.local.span(cx.now));
        account.tell(|cache| cache.admit_alone(cost, cx.limit, span, cx.now));
        account
    }
}

impl<C: Control> Wrapper for Cluster<C> {
    type Inner = C;

    fn inner(&self) -> &C {
        &self.local
    }
}

impl<C: Control> Control for Cluster<C> {
    const KEEPS_HOLDS: bool = true;
    const CAN_QUEUE: bool = C::CAN_QUEUE;

    fn check(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Verdict {
        let standing = self.standing(allowance, cx);
        let is_revised = match standing {
            Standing::Answered(Decision::Granted(grant)) => {
                grant.account.state.lock().cache.take_revision()
            }
            _ => self.account_state(allowance, cx).is_some_and(|mut it| it.cache.take_revision()),
        };
        if is_revised {
            self.local.change(allowance, cx, Change::Reset);
        }
        let verdict = match standing {
            // For a key without room, the replica has only an estimate.
            Standing::Answered(Decision::Granted(_)) if cx.place != Place::Own => {
                return Verdict::Admit;
            }
            Standing::Answered(Decision::Granted(_)) => return self.check_locally(allowance, cx),
            Standing::Answered(Decision::Refused(refusal)) => {
                self.check_locally(allowance, cx);
                cx.queueing.is_barred = refusal.spares_lock_out;
                refusal.verdict(cx)
            }
            Standing::Alone => self.check_alone(allowance, cx),
            Standing::Unasked if cx.queueing.since.is_some() => {
                self.check_first_waiter(allowance, cx)
            }
            Standing::Unasked => self.check_unasked(allowance, cx),
        };
        if !C::CAN_QUEUE {
            return verdict;
        }
        cx.queueing.is_barred |= kept(allowance, cx).is_none();
        self.with_queue(verdict, cx)
    }

    fn take(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Taken {
        let has_slots = matches!(self.ledger.kind, Kind::Slots);
        let (counted_at, account) = match self.standing(allowance, cx) {
            _ if !self.counts(cx) => (0, None),
            Standing::Answered(Decision::Granted(grant)) => {
                (grant.keep(), has_slots.then(|| grant.account.clone()))
            }
            Standing::Unasked if cx.request.may_wait => {
                let state = self.account_state(allowance, cx);
                match state.and_then(|mut it| it.cache.spend_lease(self.cost(cx), cx.limit, cx.now))
                {
                    Some(counted_at) => {
                        (counted_at, kept(allowance, cx).filter(|_| has_slots).cloned())
                    }
                    None => return Taken::Later(self.ask(allowance, cx)),
                }
            }
            Standing::Alone if !has_slots && self.ledger.refunds && cx.place != Place::Own => {
                (UNTOLD, None)
            }
            Standing::Alone => {
                let account = self.take_alone(allowance, cx);
                if account.is_kept || has_slots {
                    (ADMITTED_ALONE, Some(account))
                } else {
                    (0, None)
                }
            }
            _ => (0, None),
        };
        let outer = match account.filter(|_| has_slots) {
            Some(account) if account.is_kept => account.holder,
            Some(account) => self.holders.lock().entry(account.holder).or_insert(account).holder,
            None => counted_at,
        };
        match self.local.take(allowance, cx) {
            Taken::Now(Some(ticket)) => {
                Taken::Now(Some(Ticket { outer: NonZeroU64::new(outer), ..ticket }))
            }
            taken => taken,
        }
    }

    fn release(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
        it: Ticket,
        end: End,
    ) {
        if let Kind::Slots = self.ledger.kind {
            self.local.release(allowance, cx, it, end);
            let Some(holder) = it.outer.map(NonZeroU64::get) else { return };
            let own = kept(allowance, cx).filter(|it| it.holder == holder).cloned();
            if let Some(account) = own.or_else(|| self.holders.lock().remove(&holder)) {
                account.tell(|cache| cache.add_update(Update::GiveBack(0, 1)));
            }
        } else if end.earns_refund() {
            self.change(allowance, cx, Change::Refund(it, cx.cost));
        } else if it.outer == NonZeroU64::new(UNTOLD) {
            self.take_alone(allowance, cx);
        }
    }

    fn change(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>, change: Change) {
        self.local.change(allowance, cx, change);
        let (span, now) = (self.local.span(cx.now), cx.now);
        let has_expired = |time: Nanos| {
            time < now && span.map_or(time + self.ledger.period, |it| it.expiry(time)) <= now
        };
        let update = match change {
            Change::Credit { spent_at, .. } if has_expired(spent_at) => None,
            Change::Refund(ticket, _)
                if ticket.outer == NonZeroU64::new(ADMITTED_ALONE) && has_expired(ticket.value) =>
            {
                None
            }
            Change::Refund(ticket, _) if ticket.outer == NonZeroU64::new(UNTOLD) => None,
            Change::Hold { until }
                if self.ledger.refunds
                    && self.ledger.lock_out.is_some_and(|it| until == now + it) =>
            {
                let least = cx.limit.saturating_sub(cx.cost) + 1;
                Some(Update::Hold { until, cause: Some(FullCount { least, at: now }) })
            }
            change => update(change),
        };
        let Some(update) = update else { return };
        let is_alone = self.is_at_least(Health::Away, allowance, cx);
        self.account(allowance, cx, cx.history.room).tell(|cache| {
            cache.limit = cx.limit;
            match (update, change) {
                (Update::GiveBack(counted_at, amount), Change::Refund(ticket, _)) => {
                    let expires = span.map_or(0, |it| it.expiry(ticket.value));
                    cache.give_back(
                        Some(counted_at).filter(|it| *it != ADMITTED_ALONE),
                        amount,
                        expires,
                    );
                }
                // It counts against the replica's share, and from now rather than from Redis's return.
                (Update::Spend(amount), _) if is_alone && span.is_some() => {
                    cache.admit_alone(amount, cx.limit, span, now)
                }
                _ => cache.add_update(update),
            }
        });
    }

    fn inquire(
        &self,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
        inquiry: Inquiry,
    ) -> Option<RemoteStatus> {
        let client = inquiry.client.map_or_else(|| self.client(cx), ClientHash::from);
        if self.ledger.link.nodes.is_at_least(Health::Away, || client.slot) {
            return Some(Box::pin(ready(None)));
        }
        // A hold is to be known here even if Redis goes away.
        let room =
            if matches!(inquiry.change, Some(Change::Hold { .. })) && inquiry.client.is_none() {
                cx.history.room
            } else {
                Room::Nothing
            };
        Some(inquire(
            self.account_of(|| client, allowance, cx, room),
            self.ledger.clone(),
            inquiry,
            cx.limit,
        ))
    }

    fn note_empty_queue(&self, allowance: &Allowance<C::State>) {
        if let Some(AccountSlot(Some(account))) = allowance.extension() {
            account.tell(Cache::return_lease);
        }
    }

    fn held_until(&self, allowance: &Allowance<C::State>) -> Nanos {
        let account = allowance.extension::<AccountSlot>().and_then(|it| it.0.as_ref());
        account.map_or(0, |it| it.state.lock().cache.view.held_until)
    }

    fn client_id(&self, allowance: &Allowance<C::State>) -> Option<u128> {
        Some(allowance.extension::<AccountSlot>()?.0.as_ref()?.client.id())
    }

    fn calendar(&self) -> Option<&Arc<CalendarWindows>> {
        self.local.calendar()
    }

    fn peek(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Option<Usage> {
        if self.account_state(allowance, cx).is_some_and(|mut it| it.cache.take_revision()) {
            self.local.change(allowance, cx, Change::Reset);
        }
        let is_alone = matches!(self.standing(allowance, cx), Standing::Alone);
        let shown = self.account_state(allowance, cx).map(|mut state| match is_alone {
            true => state.cache.usage_alone(cx.limit, cx.now),
            false => state.cache.usage(cx.limit, cx.now),
        });
        self.local.peek(allowance, cx).into_iter().chain(shown).max_by_key(|usage| usage.used)
    }
}
