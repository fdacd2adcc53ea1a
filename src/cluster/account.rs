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

use super::books::{Books, Refusal};
use super::ledger::{Errand, Ledger, Order, Receipt};
use super::view::{Stamp, View};
use crate::clock::Nanos;
use crate::sync::Mutex;

pub(super) struct Account {
    client: u128,
    pub(super) desk: Mutex<Desk>,
    has_work: Notify,
}

pub(super) struct Desk {
    pub(super) books: Books,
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
            self.account.tell(|books| books.add_errand(Errand::GiveBack(self.counted_at, permits)));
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
        let desk = Mutex::new(Desk { books: Books::new(ledger), waiting, watchers, has_task });
        Self { client, desk, has_work: Notify::new() }
    }

    pub(super) fn ask(self: &Arc<Self>, waiter: Waiter) {
        self.with_task(|desk| desk.waiting.push_back(waiter));
    }

    /// Has Redis told of the errands that `note` adds.
    pub(super) fn tell(self: &Arc<Self>, note: impl FnOnce(&mut Books)) {
        self.with_task(|desk| note(&mut desk.books));
    }

    /// The same, for an operator who wants to see the result. Nothing comes if the call fails.
    pub(super) fn watch(
        self: &Arc<Self>,
        note: impl FnOnce(&mut Books),
    ) -> oneshot::Receiver<View> {
        let (watcher, view) = oneshot::channel();
        self.with_task(|desk| {
            note(&mut desk.books);
            desk.watchers.push(watcher);
        });
        view
    }

    fn with_task(self: &Arc<Self>, add_work: impl FnOnce(&mut Desk)) {
        let mut desk = self.desk.lock();
        add_work(&mut desk);
        let first = (!mem::replace(&mut desk.has_task, true)).then(|| desk.books.ledger.clone());
        drop(desk);
        match first {
            Some(ledger) => drop(ledger.link.runtime.spawn(self.clone().run())),
            None => self.has_work.notify_one(),
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            let ledger = self.desk.lock().books.ledger.clone();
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
                        self.desk.lock().waiting.clear();
                        continue;
                    };
                    let shown: Vec<_> =
                        watchers.into_iter().map(|it| (it, receipt.view.clone())).collect();
                    send(self.book(&order, receipt, ledger.link.clock.now()));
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
        let Desk { books, waiting, watchers, has_task } = &mut *self.desk.lock();
        let now = ledger.link.clock.now();
        for waiter in mem::take(waiting) {
            let Waiter { cost, limit, .. } = waiter;
            if waiter.reply.is_closed() {
                continue;
            } else if let Some(counted_at) = books.spend_lease(cost, limit, now) {
                replies.push((waiter, self.grant(counted_at, cost)));
            } else if let Some(refusal) = books.refusal(cost, limit, now) {
                replies.push((waiter, Reply::Refused(refusal)));
            } else {
                waiting.push_back(waiter);
            }
        }
        // What is left of a lease goes back with the next call, if that comes soon.
        let patience = books.lease.expires + ledger.lease_length() / 2;
        let has_work = !waiting.is_empty() || !watchers.is_empty() || books.has_errands();
        if has_work || (books.lease.permits > 0 && now >= patience) {
            Next::Call(
                books.order(waiting.iter().map(|it| (it.cost, it.limit)), now),
                mem::take(watchers),
            )
        } else if books.lease.permits > 0 {
            Next::Linger(patience)
        } else {
            *has_task = false;
            Next::Stop
        }
    }

    /// Shares out what a call brought among the waiters for whom it was made.
    fn book(self: &Arc<Self>, order: &Order, receipt: Receipt, now: Nanos) -> Replies {
        let Desk { books, waiting, .. } = &mut *self.desk.lock();
        let Receipt { mut granted, counted_at, view } = receipt;
        books.see(view, now);
        let is_lease = granted > order.needed;
        // A request that reserves nothing must still wait for a debt or a hold.
        let is_open = books.room_at(0, order.limit) <= now;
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
        if is_lease {
            books.start_lease(granted, order.limit, counted_at);
        } else if granted > 0 {
            books.add_errand(Errand::GiveBack(counted_at, granted));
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
