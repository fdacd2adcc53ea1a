//! What a replica knows of one key's allowance, and what it has yet to tell Redis.

use std::mem;
use std::sync::Arc;

use super::address::random_id;
use super::ledger::{Ledger, Order, Update};
use super::view::{BELIEVED_FOR, Stamp, View};
use crate::clock::Nanos;
use crate::control::{Retry, Usage};
use crate::rule::MAX_AMOUNT;

pub(super) struct Cache {
    /// The latest version of the rule that the key has met.
    pub(super) ledger: Arc<Ledger>,
    pub(super) lease: Lease,
    view: View,
    /// Until when no operator's change can have been missed for too long.
    fresh_until: Nanos,
    /// Other replicas can give permits back, so a refusal is believed for no longer than this.
    believed_until: Nanos,
    /// The last revision that the replica's own count has followed.
    revision: Stamp,
    updates: Vec<Update>,
    /// The limit for updates, and whether an operator has just given it.
    pub(super) limit: u64,
    pub(super) is_new_limit: bool,
    /// When Redis was last asked for permits, and how many requests have wanted since.
    asked_at: Nanos,
    pub(super) demand: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Lease {
    pub(super) permits: u64,
    limit: u64,
    pub(super) expires: Nanos,
    counted_at: Stamp,
}

#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) retry: Retry,
    /// Whether it is for anything but going over the limit.
    pub(super) spares_lock_out: bool,
}

impl Cache {
    pub(super) fn new(ledger: Arc<Ledger>) -> Self {
        let (lease, view, updates, limit, is_new_limit) = Default::default();
        let [fresh_until, believed_until, revision, asked_at, demand] = [0; 5];
        Self {
            ledger,
            lease,
            view,
            fresh_until,
            believed_until,
            revision,
            updates,
            limit,
            is_new_limit,
            asked_at,
            demand,
        }
    }

    /// Follows a reload. What Redis showed for another period says nothing about this one.
    #[inline]
    pub(super) fn follow(&mut self, ledger: &Arc<Ledger>) {
        if self.ledger.version < ledger.version
            && mem::replace(&mut self.ledger, ledger.clone()).period != ledger.period
        {
            (self.view, self.fresh_until) = Default::default();
        }
    }

    #[inline]
    pub(super) fn spend_lease(&mut self, cost: u64, limit: u64, now: Nanos) -> Option<Stamp> {
        let lease = &mut self.lease;
        (cost <= lease.permits && now < lease.expires && limit == lease.limit).then(|| {
            lease.permits -= cost;
            lease.counted_at
        })
    }

    /// When Redis admits the request, going by what it last showed.
    pub(super) fn room_at(&self, cost: u64, limit: u64) -> Nanos {
        self.view.falls_to(limit.saturating_sub(cost)).max(self.view.held_until)
    }

    pub(super) fn is_held(&self, now: Nanos) -> bool {
        now < self.view.held_until
    }

    pub(super) fn is_fresh(&self, now: Nanos) -> bool {
        now < self.fresh_until
    }

    /// What Redis would say, if it is known to be no.
    pub(super) fn refusal(&self, cost: u64, limit: u64, now: Nanos) -> Option<Refusal> {
        // A lock-out lasts too long to rest on anything but Redis's answer.
        let refusal =
            self.last_seen_refusal(cost, limit, now).filter(|_| now < self.believed_until);
        refusal.filter(|it| it.spares_lock_out || !self.ledger.locks_out)
    }

    /// The same by the last view, however old that is.
    pub(super) fn last_seen_refusal(&self, cost: u64, limit: u64, now: Nanos) -> Option<Refusal> {
        let (room_at, is_held) = (self.room_at(cost, limit), self.is_held(now));
        let refusal = Refusal { retry: Retry::At(room_at), spares_lock_out: is_held };
        (is_held || now < room_at && self.lease.permits == 0).then_some(refusal)
    }

    pub(super) fn usage(&mut self, limit: u64, now: Nanos) -> Usage {
        let counted = self.view.usage(limit, now);
        let usage = Usage { used: counted.used.saturating_sub(self.lease.permits), ..counted };
        if self.is_held(now) { usage.held_until(self.room_at(1, limit)) } else { usage }
    }

    pub(super) fn is_idle(&self, now: Nanos) -> bool {
        self.room_at(0, 0) <= now
    }

    /// Whether the allowance has been reset or credited since this was last asked.
    pub(super) fn take_revision(&mut self) -> bool {
        let revision = self.view.revision;
        revision != 0 && mem::replace(&mut self.revision, revision) != revision
    }

    pub(super) fn has_updates(&self) -> bool {
        !self.updates.is_empty()
    }

    /// Until Redis has run it, nothing but a hold is known for sure.
    pub(super) fn add_update(&mut self, update: Update) {
        self.believed_until = 0;
        match (update, self.updates.last_mut()) {
            (Update::GiveBack(time, permits), Some(Update::GiveBack(same, count)))
                if time == *same =>
            {
                *count += permits
            }
            (Update::Spend(more), Some(Update::Spend(amount))) => {
                *amount = (*amount + more).min(MAX_AMOUNT)
            }
            (Update::GiveBack(..), _) => self.updates.push(update),
            _ => {
                self.lease.expires = 0;
                self.updates.push(update);
            }
        }
    }

    /// A hold that this replica brings about is in force here even if Redis is away.
    pub(super) fn hold(&mut self, until: Nanos) {
        self.view.held_until = self.view.held_until.max(until);
    }

    /// What to ask of Redis now, given the cost and the limit of each request that waits.
    pub(super) fn order(&mut self, waiting: impl Iterator<Item = (u64, u64)>, now: Nanos) -> Order {
        let lease = mem::take(&mut self.lease);
        if lease.permits > 0 {
            self.add_update(Update::GiveBack(lease.counted_at, lease.permits));
        }
        let (limit, is_new_limit) = (self.limit, mem::take(&mut self.is_new_limit));
        let mut order = Order {
            id: random_id(),
            limit,
            is_new_limit,
            updates: mem::take(&mut self.updates),
            ..Order::default()
        };
        let mut waiting = waiting.peekable();
        let Some(&(_, limit)) = waiting.peek() else { return order };
        for (cost, _) in waiting.take_while(|(_, other)| *other == limit) {
            order.least = if order.least == 0 { cost } else { order.least };
            (order.waiters, order.needed) = (order.waiters + 1, order.needed.saturating_add(cost));
        }
        (order.limit, order.is_new_limit) = (limit, true);
        let (demand, elapsed) = (mem::take(&mut self.demand), now.saturating_sub(self.asked_at));
        self.asked_at = now;
        if self.ledger.may_lease {
            // What the recent pace would use up, with a margin. It starts small, and is a small
            // part of the limit, so that small limits and quiet keys have no lease at all.
            let at_this_pace = u128::from(demand) * u128::from(self.ledger.lease_length())
                / u128::from(elapsed.max(1));
            order.wanted =
                (at_this_pace * 5 / 4).min(u128::from(demand) * 2).min((limit / 32).into()) as u64;
        }
        order
    }

    pub(super) fn see(&mut self, view: View, now: Nanos) {
        // The longer the allowance has been quiet, the less likely anything is to come back.
        let trust = if now < view.held_until {
            BELIEVED_FOR
        } else {
            view.quiet.max(2 * self.ledger.lease_length())
        };
        (self.view, self.fresh_until) = (view, now + BELIEVED_FOR);
        self.believed_until = if self.has_updates() { 0 } else { now + trust.min(BELIEVED_FOR) };
    }

    /// Redis counted it from when it ran the script, which was no earlier than the asking.
    pub(super) fn start_lease(&mut self, permits: u64, limit: u64, counted_at: Stamp) {
        let is_overtaken = self.updates.iter().any(|it| !matches!(it, Update::GiveBack(..)));
        let expires = if is_overtaken { 0 } else { self.asked_at + self.ledger.lease_length() };
        self.lease = Lease { permits, limit, expires, counted_at };
    }
}
