//! The calls in flight, and the change between watching and searching.

use super::executor::ExecutorBacklog;
use super::sample::Ended;
use super::search::Search;
use super::watch::{CHANCE_QUEUE, PIONEERS, Watch};
use crate::clock::{Nanos, SECOND};
use crate::control::{
    CallEvent, Context, End, Outcome, Retry, Stage, Ticket, Timing, Usage, Verdict,
};
use crate::store::Uses;

/// While the service copes, the limit is this, or so many times what is usually in flight. It
/// bounds the backlog that can build up before the response times tell.
const OPEN_LIMIT: (u32, f64) = (1000, 4.0);
/// If no call starts or ends for this long, and this many response times, one more may try.
const SILENCE: (Nanos, f64) = (SECOND, 8.0);
const MAX_RELAPSES: u32 = 4;
/// How long an unused limiter, or the end of an overload, is worth remembering.
const REMEMBER_FOR: Nanos = 60 * SECOND;
/// A busy service that copes needs only some of its calls timed. For the rest, a thread borrows so many
/// slots for so long, provided that the loans of all threads can't reach the rule's `max`.
const LOAN: (u64, Nanos) = (8, SECOND / 1000);
const ROOM_FOR_LOANS: u32 = 10_000;

/// A ticket holds the crowd at admission, and above it the group that the call belongs to: none,
/// the pioneers, or the trial of that number.
const NO_GROUP: u32 = 0;
const PIONEER: u32 = u32::MAX;

/// What a rule asks of its limiter.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) min: u32,
    pub(crate) max: u32,
    /// Whether a signal is over its threshold. With `None`, the limiter judges for itself.
    pub(crate) alarm: Option<bool>,
    /// Whether the rule sheds for a backlog in the executor.
    pub(crate) minds_executor: bool,
}

#[derive(Default)]
pub(crate) struct Limiter {
    in_flight: u32,
    /// Calls that have ended here, though the loans that they began on are still out.
    ended_early: u32,
    pioneers: u32,
    trial: u32,
    /// When a call last started or ended.
    moved_at: Nanos,
    /// When the last search ended, and how many in a row were followed by another too soon.
    resumed_at: Option<Nanos>,
    relapses: u32,
    watch: Watch,
    search: Option<Search>,
    executor: ExecutorBacklog,
    /// The fewest that have been in flight since there was last no reason to shed.
    least_in_flight: u32,
}

impl Limiter {
    /// The ticket of a call that began on a loan. No other has a crowd of zero.
    pub(crate) const UNTIMED: Ticket = Ticket::new(Stage::Responded, 0);

    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight
    }

    #[inline]
    fn limit(&self, bounds: Bounds) -> Option<u32> {
        let own = match &self.search {
            Some(search) => Some(search.limit),
            None if bounds.alarm.is_some() => None,
            None => {
                let usual = self.watch.usual().filter(|_| !self.watch.is_young());
                Some(OPEN_LIMIT.0.max(usual.map_or(0, |usual| (OPEN_LIMIT.1 * usual.crowd) as u32)))
            }
        };
        let limit = own.into_iter().chain(self.executor.limit()).min()?;
        Some(limit.min(bounds.max).max(bounds.min))
    }

    /// The limit, were it not for a probe.
    fn steady_limit(&self, limit: u32) -> u32 {
        let searched = self.search.as_ref().map_or(limit, Search::target);
        searched.min(self.executor.limit().unwrap_or(u32::MAX)).max(limit)
    }

    /// Requests that outrank the others may queue inside the service, as far as chance would have them.
    /// So nothing is kept free for them, and neither a probe nor the first backlog shuts them out.
    fn favoured_limit(&self, limit: u32, bounds: Bounds, favour: f32) -> u32 {
        if self.search.as_ref().is_some_and(Search::is_strict) {
            return limit;
        }
        let chance = CHANCE_QUEUE * self.watch.usual().map_or(1.0, |usual| usual.burstiness());
        let most = self
            .steady_limit(limit)
            .max(self.least_in_flight)
            .saturating_add(chance as u32)
            .min(bounds.max);
        limit + (favour * most.saturating_sub(limit) as f32) as u32
    }

    #[inline]
    pub(crate) fn check(&mut self, bounds: Bounds, cx: &mut Context<'_>) -> Verdict {
        let (now, is_shedding) = (cx.now, self.search.is_some() || self.executor.limit().is_some());
        self.least_in_flight =
            if is_shedding { self.least_in_flight.min(self.in_flight) } else { self.in_flight };
        if self.search.is_some() {
            self.go_on_searching(bounds, now);
        } else {
            let backlog = self.watch.finds_backlog(now, self.in_flight);
            if bounds.alarm.unwrap_or(backlog) {
                self.start_searching(now, 0);
            }
        }
        if self.executor.needs_limit() && bounds.minds_executor {
            self.executor.start_limit(
                now,
                self.in_flight,
                self.watch.usual().map_or(0.0, |it| it.crowd),
            );
        }
        match self.limit(bounds) {
            Some(limit) if self.in_flight >= limit => self.at_limit(limit, bounds, cx),
            _ => Verdict::Admit,
        }
    }

    fn at_limit(&mut self, limit: u32, bounds: Bounds, cx: &mut Context<'_>) -> Verdict {
        if self.in_flight < self.favoured_limit(limit, bounds, cx.queueing.favour) {
            cx.queueing.is_beyond_limit = self.in_flight >= self.steady_limit(limit);
            return Verdict::Admit;
        }
        match &mut self.search {
            // A waiter was counted when it came.
            _ if cx.queueing.since.is_some() => {}
            _ if self.executor.limit().is_some_and(|own| own <= limit) => self
                .executor
                .note_refusal(cx.now, self.in_flight, cx.now.saturating_sub(self.moved_at)),
            Some(search) => search.note_refusal(cx.now),
            // Meeting a `max` that the user chose is no sign of trouble.
            None if limit == bounds.max => {}
            None => self.start_searching(cx.now, limit),
        }
        Verdict::Refuse(Retry::soon(cx.now))
    }

    /// `full` is the open limit if that was reached, or else 0.
    ///
    /// Does nothing while the service has not yet shown what it can do.
    #[cold]
    fn start_searching(&mut self, now: Nanos, full: u32) {
        if let (Some(usual), Some(recent)) = (self.watch.usual(), self.watch.recent()) {
            let is_relapse = self.resumed_at.is_some_and(|then| now < then + REMEMBER_FOR);
            self.relapses = if is_relapse { (self.relapses + 1).min(MAX_RELAPSES) } else { 0 };
            let search = self.search.insert(Search::new(now, usual, recent));
            search.limit = search.limit.max(full);
            if full > 0 && self.watch.is_young() {
                // The service may never have been seen without a long queue.
                search.probe_blindly(f64::from(full) / 8.0);
            }
            self.next_trial();
        }
    }

    fn go_on_searching(&mut self, bounds: Bounds, now: Nanos) {
        let Some(search) = &mut self.search else { return };
        let limit = search.limit.min(bounds.max).max(bounds.min);
        let alarm = bounds.alarm == Some(true);
        // Shedding clears an alarm by itself, so that alone must not open the door again.
        if !alarm && self.in_flight < limit && search.is_over(now, self.in_flight, self.relapses) {
            self.watch.resume(search.unloaded, search.latest);
            (self.search, self.resumed_at) = (None, Some(now));
        } else if let Some(sample) = search.trial.result(now) {
            search.conclude(now, sample, limit, alarm);
            self.next_trial();
        } else if self.in_flight >= limit
            && now.saturating_sub(self.moved_at) >= search.span(SILENCE)
        {
            // Calls that never end must not shut everyone out for good.
            search.limit = self.in_flight.saturating_add(1);
        }
    }

    fn next_trial(&mut self) {
        self.trial = self.trial % (PIONEER - 1) + 1;
    }

    #[inline]
    pub(crate) fn take(&mut self, cx: &mut Context<'_>) -> Ticket {
        let now = cx.now;
        if self.executor.admit(now, cx.request.may_wait, self.search.is_some()) {
            let ticket = Ticket::new(Stage::Started, self.executor.begin_yield(now).into());
            cx.queueing.yield_ticket = Some(Ticket { timing: Timing::Running, ..ticket });
        }
        if self.search.is_none() && self.watch.meets_new(cx.request.resource, self.in_flight) {
            self.pioneers = 0;
        }
        if let (0, Some(limit)) = (self.in_flight, &mut self.executor.limit) {
            limit.note_idle(now.saturating_sub(self.moved_at));
        }
        self.add_in_flight(1);
        self.moved_at = now;
        // A call that favour lets into the first backlog says nothing of the limit.
        let joins = |search: &mut Search| {
            (!cx.queueing.is_beyond_limit || self.least_in_flight <= search.target())
                && search.trial.join(now)
        };
        let group = if self.search.as_mut().is_some_and(joins) {
            self.trial
        } else if self.pioneers < PIONEERS {
            self.pioneers += 1;
            PIONEER
        } else {
            NO_GROUP
        };
        Ticket::new(Stage::Responded, u64::from(group) << 32 | u64::from(self.in_flight.max(1)))
    }

    #[inline]
    fn add_in_flight(&mut self, calls: i64) {
        let net = i64::from(self.in_flight) - i64::from(self.ended_early) + calls;
        (self.in_flight, self.ended_early) = (net.max(0) as u32, (-net).max(0) as u32);
    }

    pub(crate) fn lend(&self, bounds: Bounds, now: Nanos) -> Option<(u64, Nanos)> {
        let is_calm =
            self.watch.can_sample() && self.search.is_none() && !self.executor.is_wary(now);
        let has_room = || {
            self.limit(bounds).is_none_or(|limit| self.in_flight < limit / 2)
                && self.in_flight.saturating_add(ROOM_FOR_LOANS) <= bounds.max
        };
        (is_calm && has_room()).then_some((LOAN.0, now + LOAN.1))
    }

    #[inline]
    pub(crate) fn is_untimed_answer(ticket: Ticket, end: End) -> bool {
        (ticket.due, ticket.value) == (Self::UNTIMED.due, Self::UNTIMED.value) && is_served(end)
    }

    pub(crate) fn add_untimed(&mut self, Uses { net, returns, last_at }: Uses) {
        self.add_in_flight(net);
        self.moved_at = self.moved_at.max(last_at);
        self.watch.add_untimed(returns);
        self.executor.add_untimed(returns);
    }

    /// A call's yield comes after all its waits, which are no lag.
    pub(crate) fn follow(&mut self, now: Nanos, ticket: &mut Ticket, event: CallEvent<'_>) {
        match event {
            CallEvent::Waits => self.executor.cancel_yield(now),
            CallEvent::Starts => ticket.value = self.executor.begin_yield(now).into(),
            CallEvent::Uploads(_) => {}
        }
    }

    /// Hears of a call that was to yield. Without a lag, it was given up before it was resumed.
    pub(crate) fn resume(&mut self, now: Nanos, ticket: Ticket, lag: Option<Nanos>) {
        match lag {
            Some(lag) => self.executor.resume(now, ticket.value as u32, lag),
            None if ticket.timing == Timing::Running => self.executor.cancel_yield(now),
            None => {}
        }
    }

    #[inline]
    pub(crate) fn release(&mut self, cx: &Context<'_>, ticket: u64, end: End) {
        if ticket == Self::UNTIMED.value {
            return self.add_untimed(Uses {
                net: -1,
                returns: is_served(end).into(),
                last_at: cx.now,
            });
        }
        self.add_in_flight(-1);
        self.moved_at = cx.now;
        let (group, crowd) = ((ticket >> 32) as u32, ticket as u32);
        let call = match end {
            End::Withdrawn
            | End::Failed { .. }
            | End::Ran { outcome: Some(Outcome::Ignored), .. } => None,
            End::Ran { rt, lag, .. } => {
                self.executor.record(cx.now, rt, lag);
                let (served, resource) = (is_served(end), cx.request.resource);
                (served || !self.is_quick(rt)).then_some(Ended { resource, rt, crowd, served })
            }
        };
        if group == PIONEER {
            match call.filter(|call| call.served) {
                Some(call) => self.watch.pioneer_is_back(call.rt),
                None => self.pioneers = self.pioneers.saturating_sub(1),
            }
        }
        match (&mut self.search, call) {
            (Some(search), _) if group == self.trial => search.record(call),
            (None, Some(call)) => self.watch.record(cx.now, call),
            _ => {}
        }
    }

    /// A call that fails or is cancelled this early says nothing about a queue.
    fn is_quick(&self, rt: Nanos) -> bool {
        let usual = self.search.as_ref().map(|search| search.unloaded).or(self.watch.usual());
        usual.is_some_and(|usual| (rt as f64) < usual.rt / 2.0)
    }

    pub(crate) fn is_idle(&self, now: Nanos) -> bool {
        self.in_flight == 0
            && self.ended_early == 0
            && (self.pioneers == 0 || now >= self.moved_at + REMEMBER_FOR)
    }

    pub(crate) fn usage(&self, bounds: Bounds) -> Option<Usage> {
        Some(Usage { limit: self.limit(bounds)?.into(), used: self.in_flight.into(), frees_at: 0 })
    }
}

#[inline]
fn is_served(end: End) -> bool {
    matches!(end, End::Ran { outcome: Some(Outcome::Success | Outcome::ClientError), .. })
}
