//! One key's dealings with Redis.
//!
//! While a key has requests waiting or a lease running, one task makes its calls, one at a time.
//! So concurrent requests share a call, and a request that is cancelled leaves nothing half done.

use std::collections::VecDeque;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::select;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};

use super::cache::{Cache, Refusal};
use super::ledger::{Ledger, Order, Receipt, Update};
use super::view::{Stamp, View};
use crate::clock::Nanos;
use crate::sync::Mutex;

pub(super) struct Account {
    client: u128,
    pub(super) state: Mutex<AccountState>,
    has_work: Notify,
}

pub(super) struct AccountState {
    pub(super) cache: Cache,
    waiting: VecDeque<Waiter>,
    /// Operators who want to see the allowance as it is after the next call.
    watchers: Vec<oneshot::Sender<View>>,
    has_task: bool,
}

pub(super) struct Waiter {
    pub(super) cost: u64,
    pub(super) limit: u64,
    pub(super) reply: oneshot::Sender<Reply>,
    pub(super) _place: OwnedSemaphorePermit,
}

pub(super) enum Reply {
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

enum Next {
    Call(Order, Vec<oneshot::Sender<View>>),
    Linger(Nanos),
    Stop,
}

type Replies = Vec<(Waiter, Reply)>;

impl Account {
    pub(super) fn new(client: u128, ledger: Arc<Ledger>) -> Self {
        let (waiting, watchers, has_task) = Default::default();
        let state =
            Mutex::new(AccountState { cache: Cache::new(ledger), waiting, watchers, has_task });
        Self { client, state, has_work: Notify::new() }
    }

    pub(super) fn ask(self: &Arc<Self>, waiter: Waiter) {
        self.with_task(|state| state.waiting.push_back(waiter));
    }

    /// Has Redis told of the updates that `note` adds.
    pub(super) fn tell(self: &Arc<Self>, note: impl FnOnce(&mut Cache)) {
        self.with_task(|state| note(&mut state.cache));
    }

    /// The same, for an operator who wants to see the result. Nothing comes if the call fails.
    pub(super) fn watch(
        self: &Arc<Self>,
        note: impl FnOnce(&mut Cache),
    ) -> oneshot::Receiver<View> {
        let (watcher, view) = oneshot::channel();
        self.with_task(|state| {
            note(&mut state.cache);
            state.watchers.push(watcher);
        });
        view
    }

    fn with_task(self: &Arc<Self>, add_work: impl FnOnce(&mut AccountState)) {
        let mut state = self.state.lock();
        add_work(&mut state);
        let first = (!mem::replace(&mut state.has_task, true)).then(|| state.cache.ledger.clone());
        drop(state);
        match first {
            Some(ledger) => drop(ledger.link.runtime.spawn(self.clone().run())),
            None => self.has_work.notify_one(),
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            let ledger = self.state.lock().cache.ledger.clone();
            let mut replies = Replies::new();
            let next = self.plan(&ledger, &mut replies);
            send(replies);
            match next {
                Next::Stop => return,
                Next::Linger(until) => {
                    let timer = pin!(ledger.link.clock.sleep_until(until));
                    select(pin!(self.has_work.notified()), timer).await;
                }
                Next::Call(order, watchers) => {
                    let Some(receipt) = ledger.spend(self.client, &order).await else {
                        // With no answer, each request falls back on its own.
                        self.state.lock().waiting.clear();
                        // An operator is told of the failure, and decides whether to try again.
                        if watchers.is_empty() {
                            ledger.deliver_later(self.client, order).await;
                        }
                        continue;
                    };
                    let shown: Vec<_> =
                        watchers.into_iter().map(|it| (it, receipt.view.clone())).collect();
                    send(self.share_out(&order, receipt, ledger.link.clock.now()));
                    shown.into_iter().for_each(|(watcher, view)| drop(watcher.send(view)));
                }
            }
        }
    }

    fn grant(self: &Arc<Self>, counted_at: Stamp, permits: u64) -> Reply {
        Reply::Granted(Grant { account: self.clone(), counted_at, permits: permits.into() })
    }

    /// Answers those that need no call, and says what is left to do.
    fn plan(self: &Arc<Self>, ledger: &Ledger, replies: &mut Replies) -> Next {
        let AccountState { cache, waiting, watchers, has_task } = &mut *self.state.lock();
        let now = ledger.link.clock.now();
        for waiter in mem::take(waiting) {
            let Waiter { cost, limit, .. } = waiter;
            if waiter.reply.is_closed() {
                continue;
            } else if let Some(counted_at) = cache.spend_lease(cost, limit, now) {
                replies.push((waiter, self.grant(counted_at, cost)));
            } else if let Some(refusal) = cache.refusal(cost, limit, now) {
                replies.push((waiter, Reply::Refused(refusal)));
            } else {
                waiting.push_back(waiter);
            }
        }
        // What is left of a lease goes back with the next call, if that comes soon.
        let patience = cache.lease.expires + ledger.lease_length() / 2;
        let has_work = !waiting.is_empty() || !watchers.is_empty() || cache.has_updates();
        if has_work || (cache.lease.permits > 0 && now >= patience) {
            // A call is for one limit, so it takes along all that have the first one's.
            let first = waiting.front().map(|it| it.limit);
            waiting.make_contiguous().sort_by_key(|it| Some(it.limit) != first);
            Next::Call(
                cache.order(waiting.iter().map(|it| (it.cost, it.limit)), now),
                mem::take(watchers),
            )
        } else if cache.lease.permits > 0 {
            Next::Linger(patience)
        } else {
            *has_task = false;
            Next::Stop
        }
    }

    /// Shares out what a call brought among the waiters for whom it was made.
    fn share_out(self: &Arc<Self>, order: &Order, receipt: Receipt, now: Nanos) -> Replies {
        let AccountState { cache, waiting, .. } = &mut *self.state.lock();
        let Receipt { mut granted, counted_at, view } = receipt;
        cache.see(view, now);
        let is_lease = granted > order.needed;
        // A request that reserves nothing must still wait for a debt or a hold.
        let is_open = cache.room_at(0, order.limit) <= now;
        let mut replies = Replies::new();
        while replies.len() < order.waiters
            && let Some(cost) = waiting
                .front()
                .map(|first| first.cost)
                .filter(|cost| *cost <= granted && (*cost > 0 || is_open))
            && let Some(waiter) = waiting.pop_front()
        {
            granted -= cost;
            replies.push((waiter, self.grant(counted_at, cost)));
        }
        // Those that Redis has turned down, even if an update has come since.
        while replies.len() < order.waiters
            && let Some(refusal) = waiting
                .front()
                .and_then(|it| cache.last_seen_refusal(it.cost, it.limit, now))
                .filter(|_| granted == 0)
            && let Some(waiter) = waiting.pop_front()
        {
            replies.push((waiter, Reply::Refused(refusal)));
        }
        if is_lease {
            cache.start_lease(granted, order.limit, counted_at);
        } else if granted > 0 {
            cache.add_update(Update::GiveBack(counted_at, granted));
        }
        replies
    }
}

/// Outside the lock, which a grant that nobody waits for any more takes to give itself back.
fn send(replies: Replies) {
    for (waiter, answer) in replies {
        drop(waiter.reply.send(answer));
    }
}
