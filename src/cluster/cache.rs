//! What a replica knows of one key's allowance, and what it asks of Redis next.

use std::mem;
use std::sync::Arc;

use super::batch::{Call, Cell, Reply, Spreads};
use super::ledger::{Kind, Ledger};
use super::outbox::{Outbox, Update};
use super::view::{BELIEVED_FOR, Stamp, View};
use crate::clock::{Nanos, SECOND};
use crate::control::{Retry, Usage};

/// How late a paced turn may be taken.
const LATEST_TURN: Nanos = SECOND / 50;
/// Redis's times are rounded to microseconds.
const ROUNDING: i64 = 2000;
/// How often Redis is asked for a slot while requests queue for one.
const ASK_EVERY: Nanos = SECOND / 40;

pub(super) struct Cache {
    /// The latest version of the rule that the key has met.
    pub(super) ledger: Arc<Ledger>,
    pub(super) lease: Lease,
    pub(super) view: View,
    /// Until when no operator's change can have been missed for too long.
    fresh_until: Nanos,
    /// Other replicas can give permits back, so a refusal is believed for no longer than this.
    believed_until: Nanos,
    /// The last revision that the replica's own count has followed.
    revision: Stamp,
    pub(super) outbox: Outbox,
    pub(super) slots: Slots,
    /// The limit for updates, and whether an operator has just given it.
    pub(super) limit: u64,
    pub(super) is_new_limit: bool,
    /// When Redis was last asked for permits, and how many requests have wanted since.
    asked_at: Nanos,
    pub(super) demand: u64,
    /// How much has been wanted since the key was last too quiet for a lease.
    busy_for: u64,
    /// What the requests in the rule's queue need, and when it is next worth asking for them.
    pub(super) queued: Option<Order>,
    pub(super) next_ask: Nanos,
}

/// Permits that Redis has granted, and that no request has yet.
#[derive(Clone, Copy, Default)]
pub(super) struct Lease {
    pub(super) permits: u64,
    limit: u64,
    pub(super) expires: Nanos,
    counted_at: Stamp,
    /// If they are paced turns, the time of the last.
    last_turn: Option<i64>,
}

/// For a limit in flight.
#[derive(Default)]
pub(super) struct Slots {
    /// What the replica holds, with any lease; what it last told Redis; and what the view has of that.
    pub(super) held: u64,
    pub(super) told: u64,
    pub(super) in_view: u64,
    /// Whether Redis has to be told even if those are the same.
    pub(super) is_due: bool,
}

/// The permits that a call asks for.
#[derive(Clone, Copy, Default)]
pub(super) struct Order {
    pub(super) limit: u64,
    /// Less than this is of no use. Zero asks for nothing.
    pub(super) least: u64,
    pub(super) needed: u64,
    /// How many waiting requests it is for.
    pub(super) waiters: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) retry: Retry,
    /// Whether it is for anything but going over the limit.
    pub(super) spares_lock_out: bool,
}

impl Cache {
    pub(super) fn new(ledger: Arc<Ledger>) -> Self {
        let (lease, view, outbox, slots, limit, is_new_limit, queued) = Default::default();
        let [fresh_until, believed_until, revision, asked_at, demand, busy_for, next_ask] = [0; 7];
        #[rustfmt::skip]
        let cache = Self {
            ledger, lease, view, fresh_until, believed_until, revision, outbox, slots, limit,
            is_new_limit, asked_at, demand, busy_for, queued, next_ask,
        };
        cache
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

    /// When the lease has permits for the request, if it has them at all.
    #[inline]
    pub(super) fn leased_at(&self, cost: u64, limit: u64, now: Nanos) -> Option<Nanos> {
        let Lease { permits, expires, last_turn, .. } = self.lease;
        let after =
            permits.checked_sub(cost).filter(|_| now < expires && limit == self.lease.limit)?;
        Some(match (last_turn, &self.ledger.kind) {
            (Some(last), Kind::Bucket(pace)) => {
                (last - pace.refill_time(after, limit) - ROUNDING).max(0) as Nanos
            }
            _ => 0,
        })
    }

    /// Keeps the lease until its last turn, for a request that waits in the queue.
    pub(super) fn claim_turns(&mut self) {
        let last_turn = self.lease.last_turn.unwrap_or(0).max(0) as Nanos;
        self.lease.expires = self.lease.expires.max(last_turn + LATEST_TURN);
    }

    #[inline]
    pub(super) fn spend_lease(&mut self, cost: u64, limit: u64, now: Nanos) -> Option<Stamp> {
        self.leased_at(cost, limit, now).filter(|turn| *turn <= now)?;
        self.lease.permits -= cost;
        Some(self.lease.counted_at)
    }

    /// When Redis admits the request, going by what it last showed.
    pub(super) fn room_at(&self, cost: u64, limit: u64, now: Nanos) -> Nanos {
        self.view.held_until.max(match &self.ledger.kind {
            Kind::Window(_) => self.view.falls_to(limit.saturating_sub(cost)),
            Kind::Bucket(pace) => {
                pace.turn_after(self.view.empty_at, cost, limit, now).max(0) as Nanos
            }
            Kind::Slots if self.view.total() + cost > limit => now + SECOND,
            Kind::Slots => 0,
        })
    }

    pub(super) fn is_held(&self, now: Nanos) -> bool {
        now < self.view.held_until
    }

    pub(super) fn is_fresh(&self, now: Nanos) -> bool {
        now < self.fresh_until
    }

    /// What Redis would say, if it is known to be no.
    pub(super) fn refusal(&self, cost: u64, limit: u64, now: Nanos) -> Option<Refusal> {
        // A bucket's view is in the time of one limit.
        let is_for_limit = self.view.empty_at.is_none() || limit == self.limit;
        let is_believed =
            now < self.believed_until && is_for_limit || self.leased_at(cost, limit, now).is_some();
        let refusal = is_believed.then(|| self.last_seen_refusal(cost, limit, now))?;
        // A lock-out lasts too long to rest on anything but Redis's answer.
        refusal.filter(|it| it.spares_lock_out || self.ledger.lock_out.is_none())
    }

    /// The same by the last view, however old that is.
    pub(super) fn last_seen_refusal(&self, cost: u64, limit: u64, now: Nanos) -> Option<Refusal> {
        let room_at = match self.leased_at(cost, limit, now) {
            Some(turn) if !self.is_held(now) => turn,
            None if !self.is_held(now) && self.lease.permits > 0 => 0,
            _ => self.room_at(cost, limit, now),
        };
        (now + self.ledger.shadow_wait < room_at || self.is_held(now))
            .then(|| self.refusal_at(room_at, now))
    }

    pub(super) fn refusal_at(&self, time: Nanos, now: Nanos) -> Refusal {
        Refusal {
            retry: Retry::At(time),
            spares_lock_out: self.is_held(now) || self.view.is_of_cell,
        }
    }

    pub(super) fn usage(&mut self, limit: u64, now: Nanos) -> Usage {
        let counted = self.ledger.usage(&mut self.view, limit, now);
        let usage = Usage { used: counted.used.saturating_sub(self.lease.permits), ..counted };
        if self.is_held(now) { usage.held_until(self.room_at(1, limit, now)) } else { usage }
    }

    pub(super) fn is_idle(&self, now: Nanos) -> bool {
        let says_nothing = match &self.ledger.kind {
            Kind::Window(_) => self.view.falls_to(0) <= now,
            Kind::Bucket(pace) => {
                pace.usage(self.view.empty_at, self.limit, 0, now).used == 0 && !self.is_fresh(now)
            }
            Kind::Slots => self.slots.held == 0 && !self.is_fresh(now),
        };
        says_nothing && !self.is_held(now)
    }

    /// Whether the allowance has been reset or credited since this was last asked.
    pub(super) fn take_revision(&mut self) -> bool {
        let revision = self.view.revision;
        revision != 0 && mem::replace(&mut self.revision, revision) != revision
    }

    pub(super) fn has_news(&self) -> bool {
        !self.outbox.is_empty() || self.slots.is_due || self.slots.held != self.slots.told
    }

    /// Until Redis has run it, nothing but a hold is known for sure.
    pub(super) fn add_update(&mut self, update: Update) {
        self.add_update_for(update, 0);
    }

    /// `inquiry` is the number of the operator's action that it is for, or zero.
    pub(super) fn add_update_for(&mut self, update: Update, inquiry: u64) {
        (self.believed_until, self.next_ask) = (0, 0);
        match (update, &self.ledger.kind) {
            (Update::GiveBack(_, slots), Kind::Slots) => return self.slots.held -= slots,
            (Update::GiveBack(..) | Update::Admitted(_), _) => {}
            // A hold that this replica brings about is in force here even if Redis is away.
            (Update::Hold { until, .. }, _) => {
                (self.view.held_until, self.lease.expires) = (self.view.held_until.max(until), 0);
            }
            (Update::Spend(amount), Kind::Bucket(pace)) => {
                let debt = pace.turn_after(
                    self.view.empty_at,
                    amount,
                    self.limit,
                    self.ledger.link.clock.now(),
                );
                (self.view.empty_at, self.lease.expires) = (Some(debt), 0);
            }
            _ => self.lease.expires = 0,
        }
        self.outbox.add(update, inquiry);
    }

    pub(super) fn return_lease(&mut self) {
        if let Lease { permits: permits @ 1.., counted_at, .. } = mem::take(&mut self.lease) {
            self.add_update(Update::GiveBack(counted_at, permits));
        }
    }

    /// Fills in a call. `holder` tells this replica's slots from others'. Only one that `can_queue`
    /// has a use for turns that are yet to come.
    pub(super) fn write(
        &mut self,
        call: &mut Call,
        order: Order,
        (holder, can_queue): (u64, bool),
        now: Nanos,
    ) {
        self.return_lease();
        let (ledger, details) = (&*self.ledger, &mut call.details);
        let is_new_limit =
            mem::take(&mut self.is_new_limit) || order.waiters > 0 || order.least > 0;
        call.needed = order.needed;
        let is_plain =
            matches!(ledger.kind, Kind::Window(_)) && call.terms.spreads != Spreads::Always;
        if !is_plain || order.least != order.needed || order.needed == 0 {
            details.push(("least", order.least, 0));
        }
        details.extend((is_new_limit && ledger.limit_varies).then_some(("limit", 0, 0)));
        match ledger.kind {
            Kind::Slots => details.extend([("holder", holder, 0), ("held", self.slots.held, 0)]),
            Kind::Bucket(_) if can_queue => details.push(("wait", ledger.max_wait / 1000, 0)),
            _ => {}
        }
        (self.slots.told, self.slots.is_due) = (self.slots.held, false);
        if order.least > 0 {
            let (demand, elapsed) =
                (mem::take(&mut self.demand), now.saturating_sub(self.asked_at));
            (self.asked_at, self.limit) = (now, order.limit);
            // What the recent pace would use up, with a margin. It starts small, and is a small
            // part of the limit, so that small limits and quiet keys have no lease at all.
            let at_this_pace = demand as f64
                * (1.25 * ledger.lease_length() as f64 / elapsed.max(1) as f64).min(2.0);
            let wanted = (at_this_pace as u64).min(order.limit / 32);
            // A quiet key may come twice in quick succession by chance.
            self.busy_for = if wanted > 0 { self.busy_for.saturating_add(demand) } else { 0 };
            details.extend((ledger.may_lease && self.busy_for > 2).then_some(("lease", wanted, 0)));
        }
        let (mut updates, id) = self.outbox.send(now);
        call.id = id;
        details.extend(id.map(|_| ("updates", 0, 0)));
        details.extend(updates.clone().map(|update| update.detail(now)));
        // A key that has counts of its own has no use for the cell.
        if call.cell == Cell::StartsFrom && !self.view.is_of_cell && now < self.view.falls_to(0) {
            call.cell = Cell::Ignores;
        } else if call.cell == Cell::Joins && updates.any(Update::is_personal) {
            call.cell = Cell::StartsFrom;
        }
    }

    /// Takes what a call has brought. What was granted is the lease, until [`Self::keep_lease`].
    pub(super) fn receive(&mut self, view: View, order: Order, reply: &Reply, now: Nanos) {
        self.outbox.confirm();
        let &Reply { granted, counted_at, then, .. } = reply;
        let granted_turn =
            (granted > 0).then(|| now as i64 + (counted_at as i64 - then as i64) * 1000);
        let last_turn = granted_turn
            .or(view.empty_at)
            .filter(|_| self.ledger.max_wait > self.ledger.shadow_wait);
        self.lease = Lease {
            permits: granted,
            limit: order.limit,
            expires: Nanos::MAX,
            counted_at,
            last_turn,
        };
        let trust = match self.ledger.kind {
            _ if now < view.held_until => BELIEVED_FOR,
            // The longer the allowance has been quiet, the less likely anything is to come back.
            Kind::Window(_) => view.quiet.max(2 * self.ledger.lease_length()),
            Kind::Bucket(_) => 2 * self.ledger.lease_length(),
            Kind::Slots => 0,
        };
        if let Kind::Slots = self.ledger.kind {
            (self.slots.held, self.slots.told) =
                (self.slots.held + granted, self.slots.told + granted);
            self.slots.in_view = self.slots.told;
        }
        (self.view, self.fresh_until) = (view, now + BELIEVED_FOR);
        self.believed_until = if self.has_news() { 0 } else { now + trust.min(BELIEVED_FOR) };
        if granted < order.least {
            let room_at =
                self.room_at(order.least, order.limit, now).saturating_sub(self.ledger.max_wait);
            let latest =
                if let Kind::Slots = self.ledger.kind { ASK_EVERY } else { BELIEVED_FOR / 2 };
            self.next_ask = room_at.min(now + latest);
        }
    }

    /// Says how long the permits that no waiter has taken may be used, or gives them back.
    pub(super) fn keep_lease(&mut self, order: Order, granted: u64, now: Nanos) {
        let is_overtaken = self.outbox.all().any(|it| !matches!(it, Update::GiveBack(..)));
        self.lease.expires = match self.ledger.kind {
            _ if is_overtaken => 0,
            // Redis counted it from when it ran the script, which was no earlier than the asking.
            Kind::Window(_) if granted > order.needed => self.asked_at + self.ledger.lease_length(),
            Kind::Window(_) => 0,
            // Later turns are kept only once a waiter has claimed them.
            _ => now + LATEST_TURN,
        };
        if self.lease.expires <= now {
            self.return_lease();
        }
    }
}
