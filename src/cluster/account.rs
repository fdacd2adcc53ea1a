//! One key's dealings with Redis.
//!
//! It makes one call at a time, for all the requests that are waiting. So concurrent requests share a
//! call, and a request that is cancelled leaves nothing half done.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::address::ClientHash;
use super::batch::{Call, Reply};
use super::cache::{Cache, Order, Refusal};
use super::caller::{Caller, NoReply};
use super::ledger::{Kind, Ledger, SLOTS_LAST_FOR};
use super::link::MAX_WAITING;
use super::node::Urgency;
use super::outbox::{Outbox, Update};
use super::replica::random_id;
use super::view::{Stamp, View};
use crate::clock::{Nanos, SECOND};
use crate::sync::{Mutex, MutexGuard};

const RENEW_EVERY: Duration = Duration::from_nanos(SLOTS_LAST_FOR * 3 / 10);
/// News is kept through an outage for the rule's period, and at least this long.
const LEAST_PATIENCE: Nanos = 60 * SECOND;

pub(super) struct Account {
    pub(super) client: ClientHash,
    /// Tells its slots from those of other accounts, and fits in a double. Zero for a rate.
    pub(super) holder: u64,
    /// Whether the key has room in the table, and whether this account is kept there.
    has_room: bool,
    pub(super) is_kept: bool,
    pub(super) state: Mutex<AccountState>,
}

pub(super) struct AccountState {
    pub(super) cache: Cache,
    waiting: VecDeque<Waiter>,
    /// Operators who want to see the allowance as it is after the next call.
    watchers: Vec<oneshot::Sender<View>>,
    in_line: Option<Urgency>,
    pub(super) under_way: Option<UnderWay>,
    worked_at: Nanos,
    has_lease_timer: bool,
    has_renewal_timer: bool,
}

impl AccountState {
    fn is_awaited(&self) -> bool {
        !self.waiting.is_empty() || !self.watchers.is_empty() || self.cache.queued.is_some()
    }
}

pub(super) struct UnderWay {
    order: Order,
    boundaries: Option<[Stamp; 5]>,
    watchers: Vec<oneshot::Sender<View>>,
}

struct Waiter {
    cost: u64,
    limit: u64,
    answer: oneshot::Sender<Decision>,
}

pub(super) enum Decision {
    Granted(Grant),
    Refused(Refusal),
}

/// Permits for one request. They go back unless it keeps them.
pub(super) struct Grant {
    pub(super) account: Arc<Account>,
    counted_at: Stamp,
    permits: AtomicU64,
}

impl Grant {
    pub(super) fn keep(&self) -> Stamp {
        self.permits.store(0, Relaxed);
        self.counted_at
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let permits @ 1.. = *self.permits.get_mut() {
            self.account.tell(|cache| cache.add_update(Update::GiveBack(self.counted_at, permits)));
        }
    }
}

/// It gives the lease back even if the runtime ends first.
struct LeaseTimer(Option<Arc<Account>>);

impl LeaseTimer {
    async fn run(mut self) {
        if let Some(account) = &self.0 {
            account.end_leases().await;
        }
        self.0 = None;
    }
}

impl Drop for LeaseTimer {
    fn drop(&mut self) {
        if let Some(account) = &self.0 {
            account.tell(Cache::return_lease);
        }
    }
}

type Decisions = SmallVec<[(Waiter, Decision); 1]>;

impl Account {
    pub(super) fn new(
        client: ClientHash,
        ledger: Arc<Ledger>,
        has_room: bool,
        is_kept: bool,
    ) -> Self {
        let holder = if let Kind::Slots = ledger.kind { random_id() >> 12 | 1 } else { 0 };
        let (waiting, watchers, in_line, under_way, worked_at, has_lease_timer, has_renewal_timer) =
            Default::default();
        let state = AccountState {
            cache: Cache::new(ledger),
            waiting,
            watchers,
            in_line,
            under_way,
            worked_at,
            has_lease_timer,
            has_renewal_timer,
        };
        Self { client, holder, has_room, is_kept, state: Mutex::new(state) }
    }

    pub(super) fn ask(self: &Arc<Self>, cost: u64, limit: u64) -> oneshot::Receiver<Decision> {
        let ((answer, decision), mut state) = (oneshot::channel(), self.state.lock());
        state.waiting.push_back(Waiter { cost, limit, answer });
        self.schedule(state);
        decision
    }

    /// Has Redis told of whatever `change` does to the cache.
    pub(super) fn tell<T>(self: &Arc<Self>, change: impl FnOnce(&mut Cache) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.cache);
        state.worked_at = state.cache.ledger.link.clock.now();
        self.schedule(state);
        result
    }

    /// The same, for an operator who wants to see the result. Nothing comes if its key is unreachable.
    pub(super) fn watch(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Cache),
    ) -> oneshot::Receiver<View> {
        let ((watcher, view), mut state) = (oneshot::channel(), self.state.lock());
        change(&mut state.cache);
        state.watchers.push(watcher);
        self.schedule(state);
        view
    }

    /// Stands in line if there is a call to make, and sets timers for what is to come.
    fn schedule(self: &Arc<Self>, mut state: MutexGuard<'_, AccountState>) {
        let is_awaited = state.is_awaited();
        let AccountState {
            cache,
            in_line,
            under_way: None,
            has_lease_timer,
            has_renewal_timer,
            ..
        } = &mut *state
        else {
            return;
        };
        let urgency = match is_awaited {
            true => Some(Urgency::Awaited),
            // Others may be waiting for a slot that has come free.
            false if cache.slots.held < cache.slots.told => Some(Urgency::Awaited),
            false => cache.has_news().then_some(Urgency::News),
        };
        // Nothing else bounds the news of keys without room.
        let is_too_many = |it: Urgency| {
            it == Urgency::News
                && !self.is_kept
                && self.holder == 0
                && cache.ledger.link.nodes.owner(self.client.slot).waiting() > MAX_WAITING
        };
        let urgency = urgency.filter(|it| Some(*it) > *in_line && !is_too_many(*it));
        let ends_lease = cache.lease.permits > 0 && !mem::replace(has_lease_timer, true);
        let renews = cache.slots.held > 0 && !mem::replace(has_renewal_timer, true);
        if urgency.is_none() && !ends_lease && !renews {
            return;
        }
        *in_line = urgency.or(*in_line);
        let link = cache.ledger.link.clone();
        drop(state);
        if let Some(urgency) = urgency {
            link.nodes.push(self.clone(), urgency);
        }
        if ends_lease {
            link.runtime.spawn(LeaseTimer(Some(self.clone())).run());
        }
        if renews {
            link.runtime.spawn(self.clone().renew_slots());
        }
    }

    /// What is left of a lease goes back with the next call, if that comes soon.
    async fn end_leases(self: &Arc<Self>) {
        loop {
            let (clock, until) = {
                let mut state = self.state.lock();
                let Cache { ledger, lease, .. } = &state.cache;
                let patience =
                    if let Kind::Window(_) = ledger.kind { ledger.lease_length() / 2 } else { 0 };
                let (clock, until) = (ledger.link.clock.clone(), lease.expires + patience);
                if lease.permits == 0 || until <= clock.now() {
                    state.cache.return_lease();
                    state.has_lease_timer = false;
                    return self.schedule(state);
                }
                (clock, until)
            };
            // A turn that is far off may be given up, and another take its place.
            clock.sleep_until(until.min(clock.now() + SECOND / 4)).await;
        }
    }

    async fn renew_slots(self: Arc<Self>) {
        tokio::time::sleep(RENEW_EVERY).await;
        let mut state = self.state.lock();
        state.cache.slots.is_due |= state.cache.slots.held > 0;
        state.has_renewal_timer = false;
        self.schedule(state);
    }

    /// Decides on a waiter from the cache. One that Redis has just answered is refused by that answer,
    /// even if an update has come since.
    fn decide(
        self: &Arc<Self>,
        cache: &mut Cache,
        waiter: &Waiter,
        is_answered: bool,
        now: Nanos,
    ) -> Option<Decision> {
        let &Waiter { cost, limit, .. } = waiter;
        // A request that reserves nothing must still wait for a debt or a hold.
        let is_open = cost > 0 || cache.room_at(0, limit, now) <= now;
        if let Some(counted_at) = is_open.then(|| cache.spend_lease(cost, limit, now)).flatten() {
            return Some(Decision::Granted(Grant {
                account: self.clone(),
                counted_at,
                permits: cost.into(),
            }));
        }
        let refusal = match is_answered {
            true if !is_open => Some(cache.refusal_at(cache.room_at(0, limit, now), now)),
            true => cache.last_seen_refusal(cost, limit, now),
            false => cache.refusal(cost, limit, now),
        };
        refusal.map(Decision::Refused)
    }

    /// Decides on all those that need no call.
    fn decide_all(
        self: &Arc<Self>,
        state: &mut AccountState,
        decisions: &mut Decisions,
        now: Nanos,
    ) {
        for _ in 0..state.waiting.len() {
            let Some(waiter) = state.waiting.pop_front().filter(|it| !it.answer.is_closed()) else {
                continue;
            };
            match self.decide(&mut state.cache, &waiter, false, now) {
                Some(decision) => decisions.push((waiter, decision)),
                None => state.waiting.push_back(waiter),
            }
        }
    }

    fn next_call(&self, state: &mut AccountState, now: Nanos) -> Option<Call> {
        if !state.is_awaited() && !state.cache.has_news() {
            return None;
        }
        let AccountState { cache, waiting, watchers, .. } = state;
        let queued = cache.queued.take();
        // A call is for one limit, so it takes along all that have the first one's.
        let first = waiting.front().map(|it| it.limit).or(queued.map(|it| it.limit));
        let mut order = Order { limit: first.unwrap_or(cache.limit), ..Order::default() };
        waiting.make_contiguous().sort_by_key(|it| it.limit != order.limit);
        let own =
            waiting.iter().take_while(|it| Some(it.limit) == first).map(|it| (it.cost, it.cost, 1));
        for (least, needed, waiters) in own
            .chain(queued.filter(|it| Some(it.limit) == first).map(|it| (it.least, it.needed, 0)))
        {
            order.least = if order.least == 0 { least } else { order.least };
            (order.needed, order.waiters) =
                (order.needed.saturating_add(needed), order.waiters + waiters);
        }
        let mut call = cache.ledger.call(self.client, self.has_room, order.limit, now);
        let boundaries = call.terms.boundaries;
        cache.write(&mut call, order, (self.holder, self.is_kept), now);
        state.under_way = Some(UnderWay { order, boundaries, watchers: mem::take(watchers) });
        Some(call)
    }
}

impl Caller for Account {
    fn slot(&self) -> u16 {
        self.client.slot
    }

    fn prepare(self: Arc<Self>) -> Option<Call> {
        let (mut state, mut decisions) = (self.state.lock(), Decisions::new());
        state.in_line = None;
        if state.under_way.is_some() {
            return None;
        }
        let now = state.cache.ledger.link.clock.now();
        self.decide_all(&mut state, &mut decisions, now);
        let call = self.next_call(&mut state, now);
        drop(state);
        send(decisions);
        call
    }

    fn finish(self: Arc<Self>, reply: Result<Reply, NoReply>) {
        let (mut guard, mut decisions) = (self.state.lock(), Decisions::new());
        let state = &mut *guard;
        let Some(UnderWay { order, boundaries, mut watchers }) = state.under_way.take() else {
            return;
        };
        let (cache, waiting) = (&mut state.cache, &mut state.waiting);
        let now = cache.ledger.link.clock.now();
        match reply.map(|reply| {
            (cache.ledger.view(&reply, boundaries.as_slice().as_flattened(), now), reply)
        }) {
            Ok((Some(view), reply)) => {
                watchers.into_iter().for_each(|watcher| drop(watcher.send(view.clone())));
                cache.receive(view, order, &reply, now);
                while decisions.len() < order.waiters
                    && let Some(decision) =
                        waiting.front().and_then(|it| self.decide(cache, it, true, now))
                {
                    decisions.extend(waiting.pop_front().map(|waiter| (waiter, decision)));
                }
                cache.keep_lease(order, reply.granted, now);
                self.decide_all(state, &mut decisions, now);
            }
            Ok((None, _)) | Err(NoReply::NotRun) => {
                cache.slots.is_due = self.holder != 0;
                cache.outbox.note_not_run();
                state.watchers.append(&mut watchers);
            }
            Err(NoReply::Unreachable) => {
                (cache.slots.is_due, cache.queued) = (self.holder != 0, None);
                cache.outbox.note_unreachable();
                waiting.clear();
            }
            Err(NoReply::MayHaveRun) => {
                cache.slots.is_due = self.holder != 0;
                state.watchers.append(&mut watchers);
            }
        }
        self.schedule(guard);
        send(decisions);
    }

    fn gives_up(&self) -> bool {
        let state = &mut *self.state.lock();
        if state.under_way.is_some() {
            return false;
        }
        state.waiting.retain(|it| !it.answer.is_closed());
        state.watchers.retain(|it| !it.is_closed());
        // The first in a queue asks again.
        state.cache.queued = None;
        let (cache, link) = (&state.cache, &state.cache.ledger.link);
        let is_old = state.worked_at + cache.ledger.period.max(LEAST_PATIENCE) <= link.clock.now()
            || link.is_retired.load(Relaxed) && link.nodes.is_troubled();
        let gives_up =
            (is_old || !cache.has_news()) && !state.is_awaited() && cache.slots.held == 0;
        if gives_up {
            (state.cache.outbox, state.in_line) = (Outbox::default(), None);
        }
        gives_up
    }
}

/// Outside the lock, which a grant that nobody waits for any more takes to give itself back.
fn send(decisions: Decisions) {
    for (waiter, decision) in decisions {
        drop(waiter.answer.send(decision));
    }
}
