//! Deciding without Redis, on the replica's share of the room that was last known to be left.
//!
//! Each permit counts as if every replica took one too.

use super::cache::{Cache, Refusal, Slots};
use super::ledger::Kind;
use super::outbox::{Admitted, Update};
use super::view::Stamp;
use crate::clock::{Nanos, SECOND};
use crate::control::{Retry, Usage};
use crate::window::Span;

/// A pause of Redis says nothing of when a client may come again, so it is told to try soon.
pub(super) fn retry_soon(now: Nanos) -> Refusal {
    Refusal { retry: Retry::soon(now), spares_lock_out: true }
}

impl Cache {
    /// What all replicas were last known to use, and what this one has added since.
    fn used_alone(&mut self, now: Nanos) -> (u64, u64) {
        let Slots { held, in_view, .. } = self.slots;
        match self.ledger.kind {
            Kind::Slots => (
                self.view.total().saturating_sub(in_view.saturating_sub(held)),
                held.saturating_sub(in_view),
            ),
            _ => (self.view.used(now), self.outbox.admitted(now)),
        }
    }

    pub(super) fn refusal_alone(&mut self, cost: u64, limit: u64, now: Nanos) -> Option<Refusal> {
        let (room_at, is_held) = (self.room_at(cost, limit, now), self.is_held(now));
        let (known, own) = self.used_alone(now);
        let refusal = |time| Some(Refusal { retry: Retry::At(time), spares_lock_out: true });
        let room = limit.saturating_sub(known);
        match self.ledger.kind {
            _ if is_held => refusal(room_at),
            Kind::Bucket(_) if room_at <= now => None,
            Kind::Bucket(_) if self.ledger.max_wait > 0 => refusal(room_at),
            Kind::Bucket(_) => refusal(room_at.min(now + SECOND)),
            // What is leased looks spent, but goes back once Redis does.
            Kind::Window(_)
                if now < room_at
                    && self.lease.permits == 0
                    && self.view.leased_until == 0
                    && self.outbox.is_empty() =>
            {
                refusal(room_at)
            }
            _ if cost <= room
                && (own == 0 || (own + cost).saturating_mul(self.ledger.sharers()) <= room) =>
            {
                None
            }
            _ => Some(retry_soon(now)),
        }
    }

    pub(super) fn usage_alone(&mut self, limit: u64, now: Nanos) -> Usage {
        let ((known, own), usage) = (self.used_alone(now), self.usage(limit, now));
        if self.is_held(now) || matches!(self.ledger.kind, Kind::Bucket(_)) {
            return usage;
        }
        let share = limit.saturating_sub(known) / self.ledger.sharers();
        Usage { used: limit - share.saturating_sub(own), ..usage }
    }

    /// Has permits that go back count as room, until Redis shows them so. They were counted at
    /// `counted_at`, unless they were admitted without Redis, and would count until `expires`.
    pub(super) fn give_back(&mut self, counted_at: Option<Stamp>, amount: u64, expires: Nanos) {
        let ledger = self.ledger.clone();
        match (&ledger.kind, &mut self.view.empty_at, counted_at) {
            (Kind::Bucket(pace), Some(empty_at), _)
                if ledger.link.nodes.is_troubled() && pace.time_to_fill(self.limit) > 0 =>
            {
                let permits = amount.saturating_mul(counted_at.map_or(ledger.sharers(), |_| 1));
                *empty_at = (*empty_at - pace.refill_time(permits, self.limit)).max(i64::MIN / 4);
            }
            (Kind::Window(_), _, Some(_)) => self.view.note_returned(amount, expires),
            _ => {}
        }
        match counted_at.ok_or_else(|| self.outbox.take_back(amount)) {
            Ok(counted_at) => self.add_update(Update::GiveBack(counted_at, amount)),
            Err(0) => {}
            Err(told) => self.add_update(Update::Credit(told)),
        }
    }

    /// Notes an admission, which Redis is to hear of. `span` is that of the rule's window.
    pub(super) fn admit_alone(&mut self, cost: u64, limit: u64, span: Option<Span>, now: Nanos) {
        let ledger = self.ledger.clone();
        let (closes, expires) = match (&ledger.kind, span) {
            (Kind::Bucket(pace), _) => {
                let others =
                    pace.refill_time(cost.saturating_mul(ledger.sharers() - 1), limit.max(1));
                self.view.empty_at =
                    Some(pace.turn_after(self.view.empty_at, cost, limit, now) + others);
                let memory =
                    pace.time_to_fill(limit).max(pace.refill_time(cost, limit.max(1)) as Nanos);
                (now + memory / 8, now + memory)
            }
            (_, Some(span)) => (span.next_edge(now), span.expiry(now)),
            (_, None) => return self.slots.held += 1,
        };
        self.limit = limit;
        self.add_update(Update::Admitted(Admitted { count: cost, last: now, closes, expires }));
    }
}
