//! Even spacing, and the token bucket.
//!
//! Both are one number: the time at which the bucket was, or will be, empty. A request moves it
//! on by the time that its cost takes to refill, and may start once that time has come. Pacing is
//! the bucket that holds no more than the request at hand.

use std::collections::BTreeMap;

use super::{Ask, Control, End, Retry, Stage, Ticket, Usage, Verdict};
use crate::clock::Nanos;

/// Times before the clock's origin are needed: a full bucket was empty long ago.
type Time = i64;

const LONG: Time = 1 << 61;

pub(super) struct Pace {
    pub(super) period: Nanos,
    pub(super) max_wait: Nanos,
    /// The size of the bucket, and the limit for which it has that size.
    pub(super) burst: Option<(u32, u32)>,
    /// The longest that any of the rule's buckets takes to fill.
    pub(super) memory: Nanos,
    /// How long a bucket takes to gain one permit at the rule's base rate; zero without a burst.
    pub(super) permit_time: f64,
}

pub(super) struct Schedule {
    empty_at: Time,
    /// The [`Pace::permit_time`] that `empty_at` was worked out with.
    permit_time: f64,
    rare: Option<Box<Rare>>,
}

/// What few keys have, kept apart so that the others stay small.
#[derive(Default)]
struct Rare {
    /// The end and start of turns that were given up while later ones were taken.
    given_up: BTreeMap<Time, Time>,
    /// How long the last cost above the limit takes to refill. The key must be kept that long.
    memory: Time,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { empty_at: -LONG, permit_time: 0.0, rare: None }
    }
}

impl Pace {
    /// Rounded up, so that the rate is never exceeded.
    #[inline]
    fn refill_time(&self, permits: u32, limit: u32) -> Time {
        let time = match self.period.checked_mul(permits.into()) {
            Some(total) => total.div_ceil(limit.into()).into(),
            None => (u128::from(self.period) * u128::from(permits)).div_ceil(limit.into()),
        };
        time.min(LONG as u128) as Time
    }

    #[inline]
    fn size(&self, limit: u32) -> Option<u32> {
        let (size, base) = self.burst?;
        if base == limit || base == 0 {
            return Some(size);
        }
        let scaled = u64::from(size) * u64::from(limit) / u64::from(base);
        Some(scaled.clamp(1, u32::MAX.into()) as u32)
    }

    /// The time that a bucket of `size` takes to fill, with room for each permit's rounding.
    #[inline]
    fn depth(&self, size: u32, limit: u32) -> Time {
        let one = self.refill_time(1, limit);
        one.saturating_mul(size.into()).min(self.refill_time(size, limit) + one / 2)
    }

    /// When the bucket was empty, such that it holds as many permits as before any reload.
    #[inline]
    fn empty_at(&self, schedule: &Schedule, now: Nanos) -> Time {
        let (old, new) = (schedule.permit_time, self.permit_time);
        let filling_for = now as Time - schedule.empty_at;
        if old == new || old == 0.0 || new == 0.0 || filling_for <= 0 {
            return schedule.empty_at;
        }
        now as Time - ((filling_for as f64 / old * new).ceil() as Time).min(LONG)
    }

    /// When the request may start.
    #[inline]
    fn turn(&self, schedule: &Schedule, ask: &Ask<'_>) -> Time {
        let own = self.refill_time(ask.request.cost, ask.limit);
        let depth = self.size(ask.limit).map_or(own, |size| self.depth(size, ask.limit));
        schedule.empty_at.max(ask.now as Time - depth) + own
    }
}

impl Control for Pace {
    type State = Schedule;

    #[inline]
    fn check(&self, schedule: &mut Schedule, ask: &Ask<'_>) -> Verdict {
        // From the first request after a reload, the bucket fills at the new rate.
        (schedule.empty_at, schedule.permit_time) =
            (self.empty_at(schedule, ask.now), self.permit_time);
        if ask.limit == 0 || self.size(ask.limit).is_some_and(|size| ask.request.cost > size) {
            return Verdict::Refuse(Retry::Never);
        }
        match self.turn(schedule, ask).max(0) as Nanos {
            turn if turn <= ask.now || ask.request.cost == 0 => Verdict::Admit,
            turn if turn - ask.now <= self.max_wait => Verdict::WaitUntil(turn),
            turn if ask.request.may_wait => Verdict::Refuse(Retry::At(turn - self.max_wait)),
            turn => Verdict::Refuse(Retry::At(turn)),
        }
    }

    #[inline]
    fn take(&self, schedule: &mut Schedule, ask: &Ask<'_>) -> Option<Ticket> {
        if ask.request.cost == 0 {
            return None;
        }
        schedule.empty_at = self.turn(schedule, ask);
        if ask.request.cost > ask.limit {
            schedule.rare.get_or_insert_default().memory =
                self.refill_time(ask.request.cost, ask.limit);
        }
        let ticket = Ticket { due: Stage::Admitted, value: schedule.empty_at as u64 };
        ask.request.revocable.then_some(ticket)
    }

    /// Later turns are promised already, so a turn comes back once all after it have.
    fn release(&self, schedule: &mut Schedule, ask: &Ask<'_>, turn: u64, _: End) {
        let end = turn as Time;
        let given_up = &mut schedule.rare.get_or_insert_default().given_up;
        given_up.insert(end, end - self.refill_time(ask.request.cost, ask.limit));
        while let Some(start) = given_up.remove(&schedule.empty_at) {
            schedule.empty_at = start;
        }
        let past = ask.now as Time - self.memory as Time;
        while let Some(oldest) = given_up.first_entry().filter(|oldest| *oldest.key() < past) {
            oldest.remove();
        }
        schedule.rare.take_if(|rare| rare.given_up.is_empty() && rare.memory == 0);
    }

    fn is_idle(&self, schedule: &Schedule, now: Nanos) -> bool {
        let memory = schedule.rare.as_ref().map_or(0, |rare| rare.memory).max(self.memory as Time);
        self.empty_at(schedule, now) + memory <= now as Time
    }

    /// Counts the places in the queue as well as the bucket.
    fn usage(&self, schedule: &mut Schedule, limit: u32, now: Nanos) -> Option<Usage> {
        if limit == 0 {
            return Some(Usage { limit, used: 0, frees_at: 0 });
        }
        let size = self.size(limit).unwrap_or(1);
        let permits_in =
            |time: Time| i128::from(time) * i128::from(limit) / i128::from(self.period);
        let places = (i128::from(size) + permits_in(self.max_wait as Time)).min(u32::MAX.into());
        let empty_at = self.empty_at(schedule, now).max(now as Time - self.depth(size, limit));
        let refilled = (now + self.max_wait) as Time - empty_at;
        let left = permits_in(refilled).clamp(0, places) as u32;
        let next =
            empty_at + self.refill_time(left.saturating_add(1), limit) - self.max_wait as Time;
        let limit = places as u32;
        let frees_at = if left < limit { next.max(0) as Nanos } else { 0 };
        Some(Usage { limit, used: limit - left, frees_at })
    }
}
