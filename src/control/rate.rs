//! At most so much in a window.

use super::pool::{Notice, Pool};
use super::{Ask, Chain, Claim, Control, End, Request, Retry, Stage, Ticket, Usage, Verdict};
use crate::clock::Nanos;
use crate::window::{Span, Tally};

/// A bucket is counted until its last admission is a period old, so a limit under steady overload
/// admits 25 parts in 26 of its amount, or more.
pub(crate) const BUCKETS: u32 = 25;

pub(super) struct Rate {
    pub(super) span: Span,
    pub(super) only_failures: bool,
}

impl Control for Rate {
    type State = Tally;

    #[inline]
    fn check(&self, tally: &mut Tally, ask: &Ask<'_>) -> Verdict {
        let Some(room) = ask.limit.checked_sub(ask.request.cost).filter(|_| ask.limit > 0) else {
            return Verdict::Refuse(Retry::Never);
        };
        if tally.upper_bound() <= room.into() {
            return Verdict::Admit;
        }
        match tally.falls_to(&self.span, room.into()) {
            time if time <= tally.latest(ask.now) => Verdict::Admit,
            time => Verdict::Refuse(Retry::At(time)),
        }
    }

    #[inline]
    fn take(&self, tally: &mut Tally, ask: &Ask<'_>) -> Option<Ticket> {
        let value = tally.add(&self.span, ask.now, ask.request.cost);
        if self.only_failures {
            Some(Ticket { due: Stage::Concluded, value })
        } else {
            ask.request.revocable.then_some(Ticket { due: Stage::Admitted, value })
        }
    }

    fn release(&self, tally: &mut Tally, ask: &Ask<'_>, counted_at: Nanos, end: End) {
        if end.earns_refund() {
            tally.remove(&self.span, counted_at, ask.request.cost);
        }
    }

    #[inline]
    fn is_idle(&self, tally: &Tally, now: Nanos) -> bool {
        tally.is_empty(&self.span, now)
    }

    fn usage(&self, tally: &mut Tally, limit: u32, now: Nanos) -> Option<Usage> {
        let used = tally.count(&self.span, now);
        let one_less = used.min(limit.into()).checked_sub(1);
        Some(Usage {
            limit,
            used: used.try_into().unwrap_or(u32::MAX),
            frees_at: one_less.map_or(0, |target| tally.falls_to(&self.span, target)),
        })
    }
}

/// A [`Rate`] with one allowance for all threads.
pub(super) struct SharedRate {
    pub(super) rate: Rate,
    pub(super) version: u64,
    /// Whether the limit is constant, and every permit is final once it is taken.
    pub(super) steady: bool,
    /// Until when a request of cost 1 is refused.
    pub(super) full_until: Notice,
}

pub(super) struct SharedTally {
    tally: Tally,
    pool: Pool,
}

impl Default for SharedTally {
    fn default() -> Self {
        Self { tally: Tally::with_capacity(BUCKETS as usize + 3), pool: Pool::default() }
    }
}

impl SharedRate {
    /// A batch can't say how much is left in all, or which bucket to give a permit back to.
    #[inline]
    fn may_skip_lock(&self, request: &Request<'_>) -> bool {
        self.steady && !request.wants_quota && !request.revocable
    }

    fn settle_all(&self, SharedTally { tally, pool }: &mut SharedTally) {
        pool.settle_all(|time, uses| tally.add_at(&self.rate.span, time, uses));
    }
}

impl Control for SharedRate {
    type State = SharedTally;

    #[inline]
    fn pass_unlocked(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> Option<bool> {
        let Request { now, cost, .. } = *chain.request;
        if !self.may_skip_lock(chain.request) {
            return None;
        }
        let full_until = self.full_until.read();
        if now < full_until && cost == 1 {
            return Some(chain.answer(claim, Verdict::Refuse(Retry::At(full_until))));
        }
        let mut batch = claim.station.seat.batch.lock();
        if !batch.covers(self.version, now, cost) {
            return None;
        }
        let spends = chain.answer(claim, Verdict::Admit);
        if spends {
            batch.spend(now, cost);
        }
        Some(spends)
    }

    fn check(&self, state: &mut SharedTally, ask: &Ask<'_>) -> Verdict {
        let SharedTally { tally, pool } = state;
        pool.settle(ask.seat, |time, uses| tally.add_at(&self.rate.span, time, uses));
        let wanted = pool.lent() + u64::from(ask.request.cost);
        if pool.lent() > 0 && tally.count(&self.rate.span, ask.now) + wanted > ask.limit.into() {
            self.settle_all(state);
        }
        let verdict = self.rate.check(&mut state.tally, ask);
        if let (Verdict::Refuse(Retry::At(time)), 1) = (verdict, ask.request.cost) {
            state.pool.post(&self.full_until, time);
        }
        verdict
    }

    fn take(&self, SharedTally { tally, pool }: &mut SharedTally, ask: &Ask<'_>) -> Option<Ticket> {
        pool.take_down();
        let ticket = self.rate.take(tally, ask);
        if !self.may_skip_lock(ask.request) {
            return ticket;
        }
        // The room shrinks by a sixteenth with each batch, so near the limit there are none.
        let taken = tally.count(&self.rate.span, ask.now) + pool.lent();
        let size = (u64::from(ask.limit).saturating_sub(taken) / 16) as u32;
        if size / 2 >= ask.request.cost.max(1) {
            let now = tally.latest(ask.now);
            pool.lend(ask.seat, self.version, size, now, self.rate.span.next_edge(now));
        }
        ticket
    }

    fn release(&self, state: &mut SharedTally, ask: &Ask<'_>, ticket: u64, end: End) {
        state.pool.take_down();
        self.rate.release(&mut state.tally, ask, ticket, end);
    }

    fn is_idle(&self, state: &SharedTally, now: Nanos) -> bool {
        state.pool.lent() == 0 && self.rate.is_idle(&state.tally, now)
    }

    fn usage(&self, state: &mut SharedTally, limit: u32, now: Nanos) -> Option<Usage> {
        self.settle_all(state);
        self.rate.usage(&mut state.tally, limit, now)
    }
}
