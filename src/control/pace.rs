//! Even spacing, and the token bucket.
//!
//! Both are one number: the time at which the bucket was, or will be, empty. A request moves it
//! on by the time that its cost takes to refill, and may start once that time has come. Pacing is
//! the bucket that holds no more than the request at hand.

use super::{Change, Context, Control, End, Retry, Stage, Taken, Ticket, Usage, Verdict};
use crate::clock::Nanos;
use crate::rule::MAX_AMOUNT;
use crate::store::{Allowance, History, Lookup, Policy, SketchWindow, State};
use crate::window::{LONGEST_DEBT, TallyBucket};

/// Times before the clock's origin are needed: a full bucket was empty long ago.
type Time = i64;

const LONG: Time = 1 << 61;

pub(crate) struct Pace {
    period: Nanos,
    max_wait: Nanos,
    /// The size of the bucket, and the limit for which it has that size.
    burst: Option<(u64, u64)>,
    /// The highest limit of any tier.
    most: u64,
    /// The longest that any of the rule's buckets takes to fill.
    memory: Time,
    /// How long a bucket takes to gain one permit at the rule's base rate; zero without a burst.
    permit_time: f32,
    /// Whether costs are settled later, so that even a request with none waits for a debt.
    pub(crate) is_priced: bool,
}

/// Packed, so that a key takes no more room than under a window.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct Schedule {
    empty_at: Time,
    /// The [`Pace::permit_time`] that `empty_at` was worked out with.
    permit_time: f32,
}

impl State for Schedule {}

impl Default for Schedule {
    fn default() -> Self {
        Self { empty_at: -LONG, permit_time: 0.0 }
    }
}

impl Pace {
    /// `amounts` are the rule's own and the highest of any tier.
    pub(crate) fn new(
        (amount, most): (u64, u64),
        period: Nanos,
        max_wait: Nanos,
        burst: Option<u64>,
    ) -> Self {
        // Buckets grow with their tier and so fill in the same time, unless the base limit is 0.
        let periods_to_fill = burst.map_or(1, |size| size.div_ceil(amount.max(1)));
        Self {
            period,
            max_wait,
            burst: burst.map(|size| (size, amount)),
            most,
            memory: period.saturating_mul(periods_to_fill).min(LONG as Nanos) as Time,
            permit_time: burst.map_or(0.0, |_| period as f32 / amount.max(1) as f32),
            is_priced: false,
        }
    }

    /// Rounded up, so that the rate is never exceeded.
    #[inline]
    pub(crate) fn refill_time(&self, permits: u64, limit: u64) -> Time {
        let time = match self.period.checked_mul(permits) {
            Some(total) => total.div_ceil(limit).into(),
            None => (u128::from(self.period) * u128::from(permits)).div_ceil(limit.into()),
        };
        time.min(LONG as u128) as Time
    }

    #[inline]
    fn size(&self, limit: u64) -> Option<u64> {
        let (size, base) = self.burst?;
        if base == limit || base == 0 {
            return Some(size);
        }
        let scaled = u128::from(size) * u128::from(limit) / u128::from(base);
        Some(scaled.clamp(1, MAX_AMOUNT.into()) as u64)
    }

    /// The time that a bucket of `size` takes to fill, with room for each permit's rounding.
    #[inline]
    fn depth(&self, size: u64, limit: u64) -> Time {
        let one = self.refill_time(1, limit);
        one.saturating_mul(size as Time).min(self.refill_time(size, limit) + one / 2)
    }

    /// When the bucket was empty, such that it holds as many permits as before any reload.
    #[inline]
    fn empty_at(&self, schedule: &Schedule, now: Nanos) -> Time {
        let (old, new) = (schedule.permit_time, self.permit_time);
        let filling_for = now as Time - schedule.empty_at;
        if old == new || old == 0.0 || new == 0.0 || filling_for <= 0 {
            return schedule.empty_at;
        }
        // Rounding must not cost a whole permit.
        let slowdown = f64::from(new) / f64::from(old) * (1.0 + 4.0 * f64::from(f32::EPSILON));
        now as Time - ((filling_for as f64 * slowdown).ceil() as Time).min(LONG)
    }

    /// The same, and such that as much has been taken from it as under the key's last limit.
    #[inline]
    fn carried_over(
        &self,
        schedule: &Schedule,
        limit_change: Option<[u64; 2]>,
        now: Nanos,
    ) -> Time {
        let empty_at = self.empty_at(schedule, now);
        let Some(limits @ [old, new]) = limit_change else { return empty_at };
        // Turns that were promised stay as they are, so this is only for a bucket.
        let depths =
            limits.map(|limit| Some(self.depth(self.size(limit).filter(|_| limit > 0)?, limit)));
        let [Some(old_depth), Some(new_depth)] = depths else { return empty_at };
        let to_fill = (empty_at + old_depth - now as Time).max(0) as u128;
        now as Time + (to_fill * u128::from(old) / u128::from(new)).min(LONG as u128) as Time
            - new_depth
    }

    /// A waiter that is woken late keeps the turn that it was due, so that no capacity is lost.
    #[inline]
    fn turn_in_queue(&self, schedule: &Schedule, cx: &Context<'_>) -> Time {
        self.turn(schedule, cx.cost, cx.limit, cx.queueing.since.unwrap_or(cx.now))
            + cx.queueing.backlog as Time
    }

    /// Counts the places in the queue as well as the bucket. `backlog` is the time of the waiters' turns.
    pub(crate) fn usage(
        &self,
        empty_at: Option<Time>,
        limit: u64,
        backlog: Nanos,
        now: Nanos,
    ) -> Usage {
        if limit == 0 {
            return Usage { limit, used: 0, frees_at: 0 };
        }
        let size = self.size(limit).unwrap_or(1);
        let permits_in =
            |time: Time| (i128::from(time) * i128::from(limit)).div_euclid(self.period.into());
        let places = (i128::from(size) + permits_in(self.max_wait as Time)).min(MAX_AMOUNT.into());
        let empty_at =
            empty_at.unwrap_or(-LONG).max(now as Time - self.depth(size, limit)) + backlog as Time;
        let refilled = (now + self.max_wait) as Time - empty_at;
        let used = (places - permits_in(refilled)).clamp(0, MAX_AMOUNT.into()) as u64;
        let left = (places as u64).saturating_sub(used);
        let next =
            empty_at + self.refill_time(left.saturating_add(1), limit) - self.max_wait as Time;
        let limit = places as u64;
        let frees_at = if left < limit { next.max(0) as Nanos } else { 0 };
        Usage { limit, used, frees_at }
    }

    /// Zero without a burst.
    #[cfg(feature = "redis")]
    pub(crate) fn time_to_fill(&self, limit: u64) -> Nanos {
        self.size(limit).filter(|_| limit > 0).map_or(0, |size| self.depth(size, limit) as Nanos)
    }

    /// When a request may start, for a bucket that is kept elsewhere.
    #[cfg(feature = "redis")]
    pub(crate) fn turn_after(
        &self,
        empty_at: Option<Time>,
        cost: u64,
        limit: u64,
        now: Nanos,
    ) -> Time {
        self.turn(
            &Schedule { empty_at: empty_at.unwrap_or(-LONG), permit_time: 0.0 },
            cost,
            limit.max(1),
            now,
        )
    }

    /// When a request may start.
    #[inline]
    fn turn(&self, schedule: &Schedule, cost: u64, limit: u64, now: Nanos) -> Time {
        let own = self.refill_time(cost, limit);
        let depth = self.size(limit).map_or(own, |size| self.depth(size, limit));
        (schedule.empty_at.max(now as Time - depth) + own).min(LONG)
    }
}

impl Policy for Pace {
    type State = Schedule;

    fn is_idle(&self, schedule: &Schedule, now: Nanos) -> bool {
        self.empty_at(schedule, now) + self.memory <= now as Time
    }

    /// A bucket is within its bound if it gives no more than its size in the time it takes to fill.
    fn sketch_window(&self, _: Nanos) -> Option<SketchWindow> {
        let most = self.size(self.most).filter(|_| self.max_wait == 0)?;
        Some(SketchWindow { period: self.memory as Nanos, most, window: None })
    }

    /// As if it were all spent just now, since the counts don't say how it was spread.
    fn add_estimate(
        &self,
        schedule: &mut Schedule,
        _: &mut History,
        spent: TallyBucket,
        at: &Lookup,
    ) {
        let empty_at = match self.sketch_window(at.now) {
            Some(_) => {
                self.turn(schedule, spent.count, at.limit.max(1), at.now).min(at.now as Time)
            }
            // A reload has ended the counting. This is told at each visit, and must not add up.
            None => schedule.empty_at.max(spent.last as Time),
        };
        *schedule = Schedule { empty_at, permit_time: self.permit_time };
    }

    #[cfg(feature = "state")]
    fn save(&self, schedule: &mut Schedule, _: &mut History, _: Nanos, to: &mut Vec<(i64, u64)>) {
        to.push((schedule.empty_at, schedule.permit_time.to_bits().into()));
    }

    #[cfg(feature = "state")]
    fn restore(
        &self,
        schedule: &mut Schedule,
        _: &mut History,
        _: Nanos,
        from: &[(i64, u64)],
        _: Option<&crate::window::Span>,
    ) {
        if let &[(empty_at, permit_time)] = from {
            *schedule = Schedule { empty_at, permit_time: f32::from_bits(permit_time as u32) };
        }
    }

    fn leave_shared(&self, shared: &Schedule, promised: Nanos, _: Nanos) -> Option<Schedule> {
        Some(Schedule { empty_at: shared.empty_at + promised as Time, ..*shared })
    }
}

impl Control for Pace {
    const CAN_QUEUE: bool = true;

    #[inline]
    fn check(&self, schedule: &mut Allowance<Schedule>, cx: &mut Context<'_>) -> Verdict {
        let (cost, now) = (cx.cost, cx.now);
        // From the first request after a reload, the bucket fills at the new rate.
        **schedule = Schedule {
            empty_at: self.carried_over(schedule, cx.limit_change.take(), now),
            permit_time: self.permit_time,
        };
        if cx.limit == 0 || cost > self.size(cx.limit).unwrap_or(cx.limit) {
            return Verdict::Refuse(Retry::Never);
        }
        cx.queueing.turn_length = self.refill_time(cost, cx.limit) as Nanos;
        match self.turn_in_queue(schedule, cx).max(0) as Nanos {
            turn if turn <= now || cost == 0 && !self.is_priced => Verdict::Admit,
            turn if turn - cx.request.now <= self.max_wait || cx.queueing.since.is_some() => {
                Verdict::WaitUntil(turn)
            }
            turn if cx.request.may_wait => Verdict::Refuse(Retry::At(turn - self.max_wait)),
            turn => Verdict::Refuse(Retry::At(turn)),
        }
    }

    #[inline]
    fn take(&self, schedule: &mut Allowance<Schedule>, cx: &mut Context<'_>) -> Taken {
        let cost = cx.cost;
        if cost == 0 {
            return Taken::Now(None);
        }
        let turn = self.turn_in_queue(schedule, cx);
        schedule.empty_at = turn;
        Taken::Now(cx.wants_ticket.then_some(Ticket::new(Stage::Admitted, turn as u64)))
    }

    /// Without a bucket, a turn can come back only if no later one has been taken.
    fn release(
        &self,
        schedule: &mut Allowance<Schedule>,
        cx: &mut Context<'_>,
        turn: Ticket,
        _: End,
    ) {
        if self.burst.is_some() || turn.value as Time == { schedule.empty_at } {
            self.change(schedule, cx, Change::Refund(turn, cx.cost));
        }
    }

    fn change(&self, schedule: &mut Allowance<Schedule>, cx: &mut Context<'_>, change: Change) {
        let (now, limit) = (cx.now as Time, cx.limit.max(1));
        let time = |permits| self.refill_time(permits, limit);
        let depth = self.size(limit).map_or(0, |size| self.depth(size, limit));
        let empty_at = self.carried_over(schedule, cx.limit_change.take(), cx.now);
        let empty_at = match change {
            Change::Spend(amount) => {
                (empty_at.max(now - depth) + time(amount)).min(now + LONGEST_DEBT as Time)
            }
            Change::Credit { amount, spent_at } if now < spent_at as Time + self.memory => {
                empty_at - time(amount)
            }
            // What the bucket has regained since then can't come back a second time.
            Change::Refund(turn, amount) => {
                let full_at =
                    turn.value as Time + if self.burst.is_some() { depth } else { self.memory };
                empty_at - time(amount).min(full_at - now).max(0)
            }
            Change::Reset => -LONG,
            _ => empty_at,
        };
        **schedule = Schedule { empty_at: empty_at.max(-LONG), permit_time: self.permit_time };
    }

    fn peek(&self, schedule: &mut Allowance<Schedule>, cx: &mut Context<'_>) -> Option<Usage> {
        let empty_at = self.carried_over(schedule, cx.limit_change, cx.now);
        Some(self.usage(Some(empty_at), cx.limit, cx.queueing.backlog, cx.now))
    }
}
