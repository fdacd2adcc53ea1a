//! A rate whose allowance is in Redis.
//!
//! It wraps the control that the rule would have on its own. That one counts what this replica
//! admits, and so is ready to enforce the replica's share when Redis goes away.

use std::future::ready;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::account::{Account, AccountState, Reply, Waiter};
use super::cache::Refusal;
use super::ledger::Update;
use super::view::View;
use super::{Fallback, Ledger, address};
use crate::clock::Nanos;
use crate::control::{
    Answer, Change, Context, Control, End, Inquiry, Notice, Pending, Rate, RemoteStatus, Retry,
    Status, Taken, Ticket, Usage, Verdict,
};
use crate::store::{Allowance, Count, Extension, Place, Room, Wrapper};
use crate::sync::MutexGuard;
use crate::window::{CalendarWindows, Windows};

pub(crate) struct Cluster<W> {
    local: Rate<W>,
    ledger: Arc<Ledger>,
}

/// A key's account, from its first call to Redis on.
#[derive(Default)]
struct AccountSlot(Option<Arc<Account>>);

impl Extension for AccountSlot {
    /// A running task has a reference too.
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
    Answered(&'a Reply),
    /// Redis is away, or gave this request no reply.
    Alone,
}

impl Refusal {
    /// For a request that Redis was never asked about.
    fn unasked(now: Nanos) -> Self {
        Self { retry: Retry::soon(now), spares_lock_out: true }
    }

    fn verdict(self, cx: &mut Context<'_>) -> Verdict {
        cx.spares_lock_out = self.spares_lock_out;
        Verdict::Refuse(self.retry)
    }
}

fn update(change: Change) -> Option<Update> {
    Some(match change {
        Change::Spend(amount) => Update::Spend(amount),
        Change::Credit { amount, .. } => Update::Credit(amount),
        Change::Refund(ticket, amount) => Update::GiveBack(ticket.outer?.get(), amount),
        Change::Reset => Update::Reset,
        Change::Hold { until } => Update::Hold { until },
        Change::Release => Update::Release,
    })
}

impl<W: Windows> Cluster<W> {
    pub(crate) fn wrap(local: Rate<W>, ledger: &Arc<Ledger>) -> Self {
        Self { local, ledger: ledger.clone() }
    }

    fn standing<'a>(&self, cx: &mut Context<'a>) -> Standing<'a> {
        let is_away = *cx.is_alone.get_or_insert_with(|| self.ledger.link.health.is_away());
        match cx.answer::<Option<Reply>>() {
            Some(Some(reply)) => Standing::Answered(reply),
            None if !is_away => Standing::Unasked,
            _ => Standing::Alone,
        }
    }

    fn account_state<'a>(
        &self,
        allowance: &'a Allowance<Count>,
    ) -> Option<MutexGuard<'a, AccountState>> {
        let mut state = allowance.extension::<AccountSlot>()?.0.as_ref()?.state.lock();
        state.cache.follow(&self.ledger);
        Some(state)
    }

    /// The key's account. Without `room`, one that is new is for this use alone.
    fn account(
        &self,
        allowance: &mut Allowance<Count>,
        cx: &Context<'_>,
        room: Room,
    ) -> Arc<Account> {
        let new = || {
            Account::new(
                address::client(&self.ledger.link.store, cx.key_value()),
                self.ledger.clone(),
            )
            .into()
        };
        allowance
            .extend::<AccountSlot>(room)
            .map_or_else(new, |slot| slot.0.get_or_insert_with(new).clone())
    }

    /// Whether Redis has a say. A request that costs nothing may yet be settled for more.
    fn counts(&self, cx: &Context<'_>) -> bool {
        (cx.cost > 0 || self.ledger.is_priced) && cx.cost <= cx.limit && cx.limit > 0
    }

    fn lower_to_share(&self, cx: &mut Context<'_>) {
        cx.lower_limit(cx.limit / u64::from(self.ledger.link.health.replicas.load(Relaxed)));
    }

    fn check_alone(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Verdict {
        let (link, limit) = (&self.ledger.link, cx.limit);
        link.health.local_decisions.fetch_add(1, Relaxed);
        match link.store.fallback {
            Fallback::AllowAll => return Verdict::Admit,
            Fallback::RefuseAll => return Refusal::unasked(cx.now).verdict(cx),
            Fallback::Share => {}
        }
        let state = self.account_state(allowance).filter(|_| self.counts(cx));
        if let Some(refusal) =
            state.and_then(|it| it.cache.last_seen_refusal(cx.cost, limit, cx.now))
        {
            return refusal.verdict(cx);
        }
        self.lower_to_share(cx);
        cx.spares_lock_out = cx.limit < limit;
        self.local.check(allowance, cx)
    }

    /// Puts the request in line for Redis.
    fn ask(&self, allowance: &mut Allowance<Count>, cx: &Context<'_>) -> Pending {
        let link = self.ledger.link.clone();
        let Ok(place) = link.places.clone().try_acquire_owned() else {
            return Box::pin(ready(
                Box::new(Some(Reply::Refused(Refusal::unasked(cx.now)))) as Answer
            ));
        };
        let (reply, replied) = oneshot::channel();
        let waiter = Waiter { cost: cx.cost, limit: cx.limit, reply, _place: place };
        self.account(allowance, cx, cx.history.room).ask(waiter);
        let deadline = Instant::now() + link.store.deadline;
        Box::pin(async move {
            let reply = timeout_at(deadline, replied).await.inspect_err(|_| link.missed_deadline());
            Box::new(reply.ok().and_then(Result::ok)) as Answer
        })
    }
}

impl<W: Windows> Wrapper for Cluster<W> {
    type Inner = Rate<W>;

    fn inner(&self) -> &Rate<W> {
        &self.local
    }
}

impl<W: Windows> Control for Cluster<W> {
    const KEEPS_HOLDS: bool = true;

    fn check(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Verdict {
        let standing = self.standing(cx);
        let is_revised = match standing {
            Standing::Answered(Reply::Granted(grant)) => {
                grant.account.state.lock().cache.take_revision()
            }
            _ => self.account_state(allowance).is_some_and(|mut state| state.cache.take_revision()),
        };
        if is_revised {
            self.local.change(allowance, cx, Change::Reset);
        }
        let is_granted = match standing {
            Standing::Alone => return self.check_alone(allowance, cx),
            Standing::Answered(Reply::Refused(refusal)) => return refusal.verdict(cx),
            Standing::Answered(Reply::Granted(_)) => true,
            Standing::Unasked => false,
        };
        let (cost, limit, local) = (cx.cost, cx.limit, self.local.check(allowance, cx));
        // For a key without room, the replica has only an estimate.
        if is_granted && cx.place != Place::Own {
            return Verdict::Admit;
        }
        if !self.counts(cx) || is_granted {
            return local;
        }
        if !cx.request.may_wait {
            cx.notice = Some(Notice::CannotWait);
            return Refusal::unasked(cx.now).verdict(cx);
        }
        // The replica's own count may have been overruled, so it refuses only on fresh word.
        let Some(mut state) = self.account_state(allowance) else { return Verdict::Admit };
        let cache = &mut state.cache;
        match local {
            // Redis cuts its buckets elsewhere, so it may be full for longer than the local count.
            Verdict::Refuse(retry)
                if cache.is_fresh(cx.now) && (cache.is_held(cx.now) || !self.ledger.locks_out) =>
            {
                let retry = retry.max(Retry::At(cache.room_at(cost, limit)));
                Refusal { retry, spares_lock_out: cache.is_held(cx.now) }.verdict(cx)
            }
            _ => {
                cache.demand = cache.demand.saturating_add(cost);
                cache.refusal(cost, limit, cx.now).map_or(Verdict::Admit, |it| it.verdict(cx))
            }
        }
    }

    fn take(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Taken {
        let counted_at = match self.standing(cx) {
            Standing::Answered(Reply::Granted(grant)) => Some(grant.keep()),
            Standing::Unasked if self.counts(cx) && cx.request.may_wait => {
                match self
                    .account_state(allowance)
                    .and_then(|mut it| it.cache.spend_lease(cx.cost, cx.limit, cx.now))
                {
                    None => return Taken::Later(self.ask(allowance, cx)),
                    leased => leased,
                }
            }
            Standing::Alone if self.ledger.link.store.fallback == Fallback::AllowAll => {
                return Taken::Now(None);
            }
            _ => None,
        };
        match self.local.take(allowance, cx) {
            Taken::Now(Some(ticket)) => {
                Taken::Now(Some(Ticket { outer: counted_at.and_then(NonZeroU64::new), ..ticket }))
            }
            taken => taken,
        }
    }

    fn release(
        &self,
        allowance: &mut Allowance<Count>,
        cx: &mut Context<'_>,
        it: Ticket,
        end: End,
    ) {
        if end.earns_refund() {
            self.change(allowance, cx, Change::Refund(it, cx.cost));
        }
    }

    fn change(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>, change: Change) {
        self.local.change(allowance, cx, change);
        let has_expired = |time| self.local.has_expired(time, cx.now);
        let update = update(change).filter(
            |_| !matches!(change, Change::Credit { spent_at, .. } if has_expired(spent_at)),
        );
        let Some(update) = update else { return };
        self.account(allowance, cx, cx.history.room).tell(|cache| {
            cache.limit = cx.limit;
            cache.add_update(update);
            if let Update::Hold { until } = update {
                cache.hold(until);
            }
        });
    }

    fn inquire(
        &self,
        allowance: &mut Allowance<Count>,
        cx: &mut Context<'_>,
        inquiry: Inquiry,
    ) -> Option<RemoteStatus> {
        if self.ledger.link.health.is_away() {
            return Some(Box::pin(ready(None)));
        }
        // A hold is to be known here even if Redis goes away.
        let room = if matches!(inquiry.change, Some(Change::Hold { .. })) {
            cx.history.room
        } else {
            Room::Nothing
        };
        let (account, ledger) = (self.account(allowance, cx, room), self.ledger.clone());
        let limit = inquiry.limit.unwrap_or(cx.limit);
        let first = account.watch(|cache| {
            cache.follow(&ledger);
            (cache.limit, cache.is_new_limit) =
                (limit, inquiry.limit.is_some() && inquiry.change.is_some());
            inquiry.change.and_then(update).inspect(|update| cache.add_update(*update));
        });
        Some(Box::pin(async move {
            // It may stand behind other calls, which wait for Redis to come back.
            let patience = 4 * ledger.link.store.deadline;
            let shown = move |view: oneshot::Receiver<View>| async move {
                timeout(patience, view).await.ok()?.ok()
            };
            let (mut view, clock) = (shown(first).await?, &ledger.link.clock);
            // Permits that are out on a lease look spent, until their replica gives them back.
            let returned_at = view.leased_until + ledger.lease_length();
            if view.leased_until > 0 && inquiry.change.is_none() && clock.now() < returned_at {
                sleep(Duration::from_nanos(returned_at.saturating_sub(clock.now()))).await;
                view = shown(account.watch(|_| {})).await?;
            }
            let usage = view.usage(inquiry.limit.or(view.limit).unwrap_or(limit), clock.now());
            Some(Status { usage: Some(usage), held_until: view.held_until, ..Status::default() })
        }))
    }

    fn calendar(&self) -> Option<&Arc<CalendarWindows>> {
        self.local.calendar()
    }

    fn peek(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Option<Usage> {
        let is_alone = matches!(self.standing(cx), Standing::Alone);
        let state =
            self.account_state(allowance).filter(|state| !is_alone || state.cache.is_held(cx.now));
        let shown = state.map(|mut state| state.cache.usage(cx.limit, cx.now));
        if is_alone {
            self.lower_to_share(cx);
        }
        self.local.peek(allowance, cx).into_iter().chain(shown).max_by_key(|usage| usage.used)
    }
}
