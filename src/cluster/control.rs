//! A rate whose allowance is in Redis.
//!
//! It wraps the control that the rule would have on its own. That one counts what this replica
//! admits, and so is ready to enforce the replica's share when Redis goes away.

use std::future::ready;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::account::{Account, Books, Reply, Waiter};
use super::{Fallback, Ledger, address};
use crate::clock::Nanos;
use crate::control::{
    Answer, Context, Control, End, Notice, Pending, Rate, Retry, Taken, Ticket, Usage, Verdict,
};
use crate::store::{Allowance, Count, Extension, Place, Room, Wrapper};
use crate::sync::MutexGuard;

pub(crate) struct Cluster {
    local: Rate,
    ledger: Arc<Ledger>,
}

/// A key's account, from its first call to Redis on.
#[derive(Default)]
struct AccountSlot(Option<Arc<Account>>);

impl Extension for AccountSlot {
    /// A running task has a reference too.
    fn is_idle(&self, now: Nanos) -> bool {
        self.0.as_ref().is_none_or(|it| Arc::strong_count(it) == 1 && it.books.lock().is_idle(now))
    }

    /// With the buckets of its view and its queue, which change while the table is not looking.
    fn heap_size(&self) -> usize {
        size_of::<Account>() + 640
    }
}

fn account(allowance: &Allowance<Count>) -> Option<&Arc<Account>> {
    allowance.extension::<AccountSlot>()?.0.as_ref()
}

/// Where a request stands with Redis.
enum Standing<'a> {
    Unasked,
    Answered(&'a Reply),
    /// Redis is away, or gave this request no reply.
    Alone,
}

impl Cluster {
    pub(crate) fn wrap(local: Rate, ledger: &Arc<Ledger>) -> Self {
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

    fn books<'a>(&self, allowance: &'a Allowance<Count>) -> Option<MutexGuard<'a, Books>> {
        let mut books = account(allowance)?.books.lock();
        books.follow(&self.ledger);
        Some(books)
    }

    fn lower_to_share(&self, cx: &mut Context<'_>) {
        cx.lower_limit(cx.limit / self.ledger.link.health.replicas.load(Relaxed));
    }

    fn check_alone(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Verdict {
        let (link, cost) = (&self.ledger.link, cx.request.cost);
        link.health.local_decisions.fetch_add(1, Relaxed);
        match link.store.fallback {
            Fallback::AllowAll => return Verdict::Admit,
            Fallback::RefuseAll => return Verdict::Refuse(Retry::soon(cx.now)),
            Fallback::Share => {}
        }
        let books = self.books(allowance).filter(|_| (1..=cx.limit).contains(&cost));
        if let Some(retry) = books.and_then(|it| it.last_seen_spent(cost, cx.limit, cx.now)) {
            return Verdict::Refuse(retry);
        }
        self.lower_to_share(cx);
        self.local.check(allowance, cx)
    }

    /// Puts the request in line for Redis.
    fn ask(&self, allowance: &mut Allowance<Count>, cx: &Context<'_>) -> Pending {
        let link = self.ledger.link.clone();
        let Ok(place) = link.places.clone().try_acquire_owned() else {
            return Box::pin(ready(Box::new(Some(Reply::Refused(Retry::soon(cx.now)))) as Answer));
        };
        // A key that has no room has an account for this request alone.
        let unkept = &mut AccountSlot::default();
        let account =
            allowance.extend(cx.history.room).unwrap_or(unkept).0.get_or_insert_with(|| {
                Account::new(address::client(&link.store, cx.key_value()), self.ledger.clone())
                    .into()
            });
        let (reply, replied) = oneshot::channel();
        let (cost, limit, may_lease) = (cx.request.cost, cx.limit, !self.local.only_failures);
        account.ask(Waiter { cost, limit, may_lease, reply, _place: place });

        let deadline = Instant::now() + link.store.deadline;
        Box::pin(async move {
            let reply = timeout_at(deadline, replied).await.inspect_err(|_| link.missed_deadline());
            Box::new(reply.ok().and_then(Result::ok)) as Answer
        })
    }
}

impl Wrapper for Cluster {
    type Inner = Rate;

    fn inner(&self) -> &Rate {
        &self.local
    }
}

impl Control for Cluster {
    fn check(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Verdict {
        let is_granted = match self.standing(cx) {
            Standing::Alone => return self.check_alone(allowance, cx),
            Standing::Answered(Reply::Refused(retry)) => return Verdict::Refuse(*retry),
            Standing::Answered(Reply::Granted(_)) => true,
            Standing::Unasked => false,
        };
        let (cost, limit, local) = (cx.request.cost, cx.limit, self.local.check(allowance, cx));
        if cost == 0 || cost > limit {
            return local;
        }
        if !cx.request.may_wait {
            cx.notice = Some(Notice::CannotWait);
            return Verdict::Refuse(Retry::soon(cx.now));
        }
        let Some(mut books) = self.books(allowance) else { return local };
        match local {
            // Redis cuts its buckets elsewhere, so it may be full for longer than the local count.
            Verdict::Refuse(retry) => {
                Verdict::Refuse(retry.max(Retry::At(books.room_at(cost, limit))))
            }
            _ if is_granted => local,
            _ => {
                books.demand += u64::from(cost);
                books.refusal(cost, limit, cx.now).map_or(local, Verdict::Refuse)
            }
        }
    }

    fn take(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Taken {
        let cost = cx.request.cost;
        let counted_at = match self.standing(cx) {
            Standing::Answered(Reply::Granted(grant)) => {
                // A refund needs the account, which a counted key has not kept since it asked.
                if self.local.only_failures
                    && cx.place != Place::Own
                    && let Some(slot) = allowance.extend::<AccountSlot>(Room::Plenty)
                {
                    slot.0.get_or_insert_with(|| grant.account.clone());
                }
                Some(grant.keep())
            }
            Standing::Unasked if cost > 0 && cx.request.may_wait => {
                let books = self.books(allowance);
                match books.and_then(|mut books| books.spend_lease(cost, cx.limit, cx.now)) {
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
        self.local.release(allowance, cx, it, end);
        if let Some((counted_at, account)) = it.outer.zip(account(allowance))
            && end.earns_refund()
        {
            account.give_back(counted_at.get(), cx.request.cost);
        }
    }

    fn peek(&self, allowance: &mut Allowance<Count>, cx: &mut Context<'_>) -> Option<Usage> {
        if matches!(self.standing(cx), Standing::Alone) {
            self.lower_to_share(cx);
            return self.local.peek(allowance, cx);
        }
        let shown = self.books(allowance).map(|mut books| books.usage(cx.limit, cx.now));
        self.local.peek(allowance, cx).into_iter().chain(shown).max_by_key(|usage| usage.used)
    }
}
