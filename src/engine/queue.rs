//! The requests that wait for one allowance's slots or turns, most deserving first.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use tokio::sync::Notify;

use crate::clock::Nanos;
use crate::control::Ticket;
use crate::rule::Scarce;
use crate::store::Extension;
use crate::sync::Mutex;

/// The most waiters of one allowance, and of all the allowances of one rule.
pub(super) const MAX_LENGTH: usize = 10_000;
pub(super) const MAX_FOR_A_RULE: usize = 100_000;

/// How a rule shares out its slots or turns.
pub(super) struct SharingTerms {
    pub(super) scarce: Option<Scarce>,
    pub(super) max_wait: Nanos,
    pub(super) ranks: bool,
    pub(super) is_fair: bool,
    pub(super) is_shadow: bool,
    /// What the rule's own limit is for a waiter, and what that of its latest version is.
    pub(super) amount: u64,
    pub(super) amount_in_force: Arc<AtomicU64>,
    /// Each waiter has a reference to this.
    pub(super) waiters: Arc<()>,
}

impl SharingTerms {
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.max_wait == 0 && !self.ranks
    }
}

/// The least comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    priority: u8,
    /// What the tenant has had lately, or is waiting for.
    usage: u32,
    /// Below zero for those that go newest first.
    order: i64,
}

/// What a control has given a request.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) ticket: Option<Ticket>,
    /// Whether the ticket is not to be shown again, whatever becomes of the request.
    pub(super) is_final: bool,
    pub(super) yield_ticket: Option<Ticket>,
    /// If the request gets one: when, and after how many resets of the allowance.
    pub(super) reservation: Option<(Nanos, u32)>,
}

/// The queue's side of a waiting request.
pub(super) struct Waiter {
    /// Without one, it goes by the rule's own, which a reload may change while it waits.
    pub(super) limit: Option<u64>,
    pub(super) cost: u64,
    pub(super) tenant: u32,
    pub(super) resource: usize,
    pub(super) since: Nanos,
    pub(super) turn_length: Nanos,
    pub(super) signal: Arc<Signal>,
}

/// The request's side. It has lost its place if the queue no longer has it and nothing is granted.
pub(super) struct WaitHandle {
    pub(super) position: Position,
    pub(super) signal: Arc<Signal>,
    /// When its turn should come, if nobody goes ahead of it.
    pub(super) expected: Nanos,
    pub(super) deadline: Nanos,
    /// The references to this count the rule's waiters.
    pub(super) _counted: Arc<()>,
}

#[derive(Default)]
pub(super) struct Signal {
    pub(super) grant: Mutex<Option<Grant>>,
    pub(super) changed: Notify,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<Position, Waiter>,
    /// The cost that each tenant is waiting for.
    tenants: HashMap<u32, u64>,
    /// How long all the waiters' turns take.
    pub(super) turns_time: Nanos,

    joined: i64,
    /// Since when it has not been empty, and the highest priority that has gone without in that time.
    since: Nanos,
    best_lost: Option<u8>,
    /// The head's turn, as it was last told to that waiter.
    pub(super) announced: Option<(Position, Nanos)>,
}

impl Extension for Queue {
    fn is_idle(&self, _: Nanos) -> bool {
        self.waiters.is_empty()
    }

    fn heap_size(&self) -> usize {
        self.waiters.len().max(1).next_multiple_of(4) * 256
    }

    fn promised_time(&self) -> Nanos {
        self.turns_time
    }
}

impl Position {
    pub(super) fn priority(self) -> u8 {
        self.priority
    }
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn first(&self) -> Option<(Position, &Waiter)> {
        self.waiters.first_key_value().map(|(position, waiter)| (*position, waiter))
    }

    /// How many of the waiters behind a position have to go, so that a newcomer has a place and its turn
    /// comes so much sooner. It gets in only if there are as many.
    pub(super) fn displacements(
        &self,
        position: Position,
        mut sooner_by: Nanos,
        is_full: bool,
    ) -> Option<usize> {
        let (mut behind, mut displaced) = (self.waiters.range(position..).rev(), 0);
        while sooner_by > 0 || is_full && displaced == 0 {
            sooner_by = sooner_by.saturating_sub(behind.next()?.1.turn_length);
            displaced += 1;
        }
        Some(displaced)
    }

    pub(super) fn has(&self, place: &WaitHandle) -> bool {
        self.waiters.get(&place.position).is_some_and(|it| Arc::ptr_eq(&it.signal, &place.signal))
    }

    /// Where a newcomer belongs. `usage` is what its tenant has had lately, if the rule is fair.
    ///
    /// In order of arrival, a queue that never empties serves each request just before it gives up.
    /// So one that has stood since before `standing_if_before`, and is losing some, goes newest first.
    pub(super) fn position(
        &self,
        priority: u8,
        tenant: u32,
        usage: Option<f32>,
        standing_if_before: Nanos,
    ) -> Position {
        let is_standing = !self.waiters.is_empty()
            && self.since < standing_if_before
            && self.best_lost.is_some_and(|it| it <= priority);
        let usage = usage.map_or(0, |usage| match is_standing {
            // A float that is not negative sorts as its bits, and two bits of its mantissa round it to 25%.
            // Otherwise tenants that have had about the same would not go newest first.
            true => usage.floor().to_bits() & !0 << 21,
            false => (usage + self.tenants.get(&tenant).copied().unwrap_or(0) as f32).to_bits(),
        });
        Position { priority, usage, order: if is_standing { -self.joined } else { self.joined } }
    }

    pub(super) fn join(&mut self, position: Position, waiter: Waiter) {
        if self.waiters.is_empty() {
            (self.since, self.best_lost) = (waiter.since, None);
        }
        let waiting = self.tenants.entry(waiter.tenant).or_default();
        *waiting = waiting.saturating_add(waiter.cost);
        (self.turns_time, self.joined) = (self.turns_time + waiter.turn_length, self.joined + 1);
        self.waiters.insert(position, waiter);
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<Waiter> {
        let waiter = self.waiters.remove(&position)?;
        self.turns_time -= waiter.turn_length;
        if let Entry::Occupied(mut waiting) = self.tenants.entry(waiter.tenant) {
            *waiting.get_mut() = waiting.get().saturating_sub(waiter.cost);
            if *waiting.get() == 0 {
                waiting.remove();
            }
        }
        Some(waiter)
    }

    /// Notes that a request has gone without.
    pub(super) fn note_loss(&mut self, priority: u8) {
        self.best_lost = Some(self.best_lost.map_or(priority, |other| other.min(priority)));
    }

    pub(super) fn drop_last(&mut self) {
        let Some((&position, _)) = self.waiters.last_key_value() else { return };
        self.note_loss(position.priority);
        self.remove(position).inspect(|waiter| waiter.signal.changed.notify_one());
    }
}
