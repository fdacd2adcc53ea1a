//! The circuit breaker.

use std::num::NonZeroU64;

use super::running::Running;
use super::{
    BreakerState, CallEvent, Change, Context, Control, End, Notice, Outcome, Request, Retry, Stage,
    Taken, Ticket, Timing, Verdict,
};
use crate::clock::{Nanos, nanos};
use crate::rule::{BreakerSpec, Trigger, Window};
use crate::store::{Allowance, Count, History, Policy, State, Uses};
use crate::window::Span;

pub(crate) struct Breaker {
    pub(crate) spec: BreakerSpec,
    pub(crate) span: Span,
}

pub(crate) enum Circuit {
    /// The counts of all calls, and of the bad ones. For a streak, the first is instead the streak
    /// that the last call ended, since that call may yet fail after its head.
    Closed([Count; 2]),
    Open {
        since: Nanos,
        failed_probes: u32,
    },
    /// `probes` holds the start of each probe that is awaited.
    HalfOpen {
        since: Nanos,
        probes: Box<[Nanos]>,
        good_probes: u32,
        failed_probes: u32,
    },
}

impl Default for Circuit {
    fn default() -> Self {
        Self::Closed(Default::default())
    }
}

impl State for Circuit {
    const MAX_HEAP_SIZE: usize = 2 * Count::MAX_HEAP_SIZE;

    #[inline]
    fn heap_size(&self) -> usize {
        match self {
            Self::Closed([calls, bad]) => calls.heap_size() + bad.heap_size(),
            Self::Open { .. } => 0,
            Self::HalfOpen { probes, .. } => size_of_val(&**probes),
        }
    }

    fn counts(&mut self) -> &mut [Count] {
        if let Self::Closed(counts) = self { counts } else { &mut [] }
    }
}

impl Breaker {
    /// The buckets of a breaker's sliding window.
    pub(crate) const BUCKETS: u32 = 20;

    /// A probe's ticket holds its start, and beside it one more than the probes that have failed.
    /// Other calls count as older than any outage, and may have their number among the [`Running`].
    #[inline]
    fn ticket(&self) -> Ticket {
        // Only the head counts as a call's time, however long its stream goes on.
        Ticket::new(
            if self.slower_than().is_some() { Stage::Responded } else { Stage::Concluded },
            0,
        )
    }

    #[inline]
    fn slower_than(&self) -> Option<Nanos> {
        if let Trigger::SlowRatio { slower_than, .. } = self.spec.trigger {
            Some(nanos(slower_than))
        } else {
            None
        }
    }

    fn open_for(&self, failed_probes: u32) -> Nanos {
        let grown = self.spec.open_for.saturating_mul(2_u32.saturating_pow(failed_probes));
        nanos(grown.min(self.spec.max_open_for.unwrap_or(self.spec.open_for)))
    }

    /// Counts calls that have all gone the same way.
    fn count(
        &self,
        counts: &mut [Count; 2],
        history: &mut History,
        time: Nanos,
        calls: u64,
        is_bad: bool,
    ) {
        match (self.spec.trigger, is_bad) {
            _ if calls == 0 => {}
            (Trigger::ErrorStreak(_), true) => counts[1].add(history, &self.span, time, calls),
            (Trigger::ErrorStreak(_), false) => {
                let ended = std::mem::take(&mut counts[1]);
                counts[0] = if calls == 1 { ended } else { Count::default() };
            }
            _ => counts[..1 + usize::from(is_bad)]
                .iter_mut()
                .for_each(|it| it.add(history, &self.span, time, calls)),
        }
    }

    /// Takes back a call that was counted as good.
    fn uncount(&self, counts: &mut [Count; 2], cx: &mut Context<'_>, judged_at: Nanos) {
        match self.spec.trigger {
            // The streak that it ended goes on, unless that one came later and another call ended it.
            Trigger::ErrorStreak(_)
                if counts[1].is_empty(&self.span, cx.now)
                    && counts[0].newest().last <= judged_at =>
            {
                counts[1] = std::mem::take(&mut counts[0])
            }
            Trigger::ErrorStreak(_) => {}
            _ => counts[0].remove(cx.history, &self.span, [judged_at, cx.now], 1),
        }
    }

    /// Counts calls in a closed breaker, and opens it if they take it over the threshold.
    fn record(
        &self,
        circuit: &mut Allowance<Circuit>,
        cx: &mut Context<'_>,
        calls: u64,
        is_bad: bool,
    ) {
        let Circuit::Closed(counts) = &mut **circuit else { return };
        self.count(counts, cx.history, cx.now, calls, is_bad);
        if self.over_threshold(counts, cx) >= Some(self.spec.min_requests.into()) {
            self.switch(circuit, cx, Circuit::Open { since: cx.now, failed_probes: 0 });
        }
    }

    /// Whether the call was bad, unless it says nothing.
    #[inline]
    fn judge(&self, end: End) -> Option<bool> {
        let (rt, outcome) = match (end, self.spec.trigger) {
            (End::Ran { rt, outcome, .. }, _) => (rt, outcome),
            (End::Withdrawn, _) | (End::Failed { .. }, Trigger::SlowRatio { .. }) => return None,
            (End::Failed { .. }, _) => return Some(true),
        };
        match (self.spec.trigger, outcome) {
            (_, Some(Outcome::Ignored)) => None,
            (Trigger::SlowRatio { slower_than, .. }, _) if rt > nanos(slower_than) => Some(true),
            (Trigger::SlowRatio { .. }, _) => outcome.map(|_| false),
            _ => outcome.map(|outcome| outcome == Outcome::Exception),
        }
    }

    /// The number of calls in the window, if they are over the threshold.
    fn over_threshold(&self, [calls, bad]: &mut [Count; 2], cx: &mut Context<'_>) -> Option<u64> {
        if bad.is_empty(&self.span, cx.now) {
            return None;
        }
        let [calls, bad] = [calls, bad].map(|it| it.read(cx.history, &self.span, cx.now).total());
        let is_over = match self.spec.trigger {
            Trigger::ErrorCount(count) | Trigger::ErrorStreak(count) => bad >= count.into(),
            Trigger::ErrorRatio(ratio) | Trigger::SlowRatio { ratio, .. } => {
                bad >= calls || bad as f64 / calls as f64 > ratio
            }
        };
        is_over.then_some(calls.max(bad))
    }

    /// The probes that have not timed out.
    fn awaited(&self, probes: &[Nanos], now: Nanos) -> impl Iterator<Item = Nanos> {
        probes.iter().copied().filter(move |start| now < start + nanos(self.spec.probe_timeout))
    }

    fn switch(&self, circuit: &mut Allowance<Circuit>, cx: &mut Context<'_>, to: Circuit) {
        cx.notice = self.breaker_state(&to).map(Notice::Breaker);
        **circuit = to;
        // The calls that run now say nothing of the service after its outage.
        if let Some(running) = circuit.extension_mut::<Running>() {
            running.clear();
        }
    }
}

impl Policy for Breaker {
    type State = Circuit;

    /// A key that never comes back must not stay open for ever.
    fn is_idle(&self, circuit: &Circuit, now: Nanos) -> bool {
        let last = match circuit {
            Circuit::Closed(counts) => return counts.iter().all(|it| it.is_empty(&self.span, now)),
            Circuit::Open { since, .. } => since,
            Circuit::HalfOpen { since, probes, .. } => probes.last().unwrap_or(since),
        };
        last + 2 * (self.open_for(u32::MAX) + nanos(self.spec.probe_timeout + self.spec.over))
            <= now
    }

    /// Forgetting an open breaker closes it without a probe.
    fn is_worth_keeping(&self, circuit: &Circuit) -> bool {
        !matches!(circuit, Circuit::Closed(_))
    }

    fn span(&self, _: Nanos) -> Option<Span> {
        Some(self.span)
    }

    fn add_uses(&self, circuit: &mut Circuit, history: &mut History, good: Uses) {
        if let Circuit::Closed(counts) = circuit {
            self.count(counts, history, good.last_at, good.net as u64, false);
        }
    }

    /// The outage may be this key's doing or another's, which its own probes will show.
    fn leave_shared(&self, shared: &Circuit, _promised: Nanos, _: Nanos) -> Option<Circuit> {
        Some(match *shared {
            Circuit::Closed(_) => Circuit::default(),
            Circuit::Open { since, failed_probes }
            | Circuit::HalfOpen { since, failed_probes, .. } => {
                Circuit::Open { since, failed_probes }
            }
        })
    }
}

impl Control for Breaker {
    #[inline]
    fn check(&self, circuit: &mut Allowance<Circuit>, cx: &mut Context<'_>) -> Verdict {
        self.refresh(circuit, cx);
        match &**circuit {
            Circuit::Closed(_) => Verdict::Admit,
            Circuit::Open { since, failed_probes } => match since + self.open_for(*failed_probes) {
                until if cx.now < until => Verdict::Refuse(Retry::At(until)),
                _ => Verdict::Admit,
            },
            Circuit::HalfOpen { probes, good_probes, .. } => {
                // If a reload lowered the number below those that went well, one more decides.
                let wanted = self.spec.probes.saturating_sub(*good_probes).max(1);
                if self.awaited(probes, cx.now).count() < wanted as usize {
                    Verdict::Admit
                } else {
                    Verdict::Refuse(Retry::soon(cx.now))
                }
            }
        }
    }

    #[inline]
    fn take(&self, circuit: &mut Allowance<Circuit>, cx: &mut Context<'_>) -> Taken {
        let failed_probes = match &mut **circuit {
            Circuit::Closed(_) => {
                // Java Sentinel's window counts a call only when it ends.
                let minds_hangs =
                    self.slower_than().is_some() && self.spec.window == Window::Sliding;
                let running =
                    minds_hangs.then(|| circuit.extend::<Running>(cx.history.room)).flatten();
                return Taken::Now(Some(Ticket {
                    timing: if running.is_some() { Timing::Running } else { Timing::Off },
                    outer: running.map(|it| it.add(cx.now)),
                    ..self.ticket()
                }));
            }
            &mut Circuit::Open { since, failed_probes } => {
                let probing = Circuit::HalfOpen {
                    since,
                    probes: [cx.now].into(),
                    good_probes: 0,
                    failed_probes,
                };
                self.switch(circuit, cx, probing);
                failed_probes
            }
            Circuit::HalfOpen { probes, failed_probes, .. } => {
                *probes = self.awaited(probes, cx.now).chain([cx.now]).collect();
                *failed_probes
            }
        };
        Taken::Now(Some(Ticket {
            value: cx.now,
            outer: Some(NonZeroU64::MIN.saturating_add(failed_probes.into())),
            ..self.ticket()
        }))
    }

    fn release(
        &self,
        circuit: &mut Allowance<Circuit>,
        cx: &mut Context<'_>,
        it: Ticket,
        end: End,
    ) {
        let is_bad = self.judge(end);
        let reopened = Circuit::Open {
            since: cx.now,
            failed_probes: it.outer.map_or(0, |it| it.get().try_into().unwrap_or(u32::MAX)),
        };
        if let (0, Some(number)) = (it.value, it.outer)
            && !circuit.extension_mut::<Running>().is_some_and(|running| running.remove(number))
        {
            return;
        }
        match &mut **circuit {
            Circuit::Closed(counts) => {
                if let (End::Failed { judged_at }, Some(_)) = (end, is_bad) {
                    if it.value > 0 && self.awaited(&[it.value], cx.now).count() > 0 {
                        // It was a probe, and has closed the breaker on the strength of its head.
                        return self.switch(circuit, cx, reopened);
                    }
                    self.uncount(counts, cx, judged_at);
                }
                self.record(circuit, cx, is_bad.is_some().into(), is_bad == Some(true));
            }
            Circuit::HalfOpen { since, probes, good_probes, .. } if it.value > *since => {
                if let Some(at) = probes.iter().position(|start| *start == it.value) {
                    *probes = [&probes[..at], &probes[at + 1..]].concat().into();
                }
                *good_probes += u32::from(is_bad == Some(false));
                if is_bad == Some(true) {
                    self.switch(circuit, cx, reopened);
                } else if *good_probes >= self.spec.probes {
                    self.switch(circuit, cx, Circuit::default());
                }
            }
            _ => {}
        }
    }

    fn change(&self, circuit: &mut Allowance<Circuit>, cx: &mut Context<'_>, change: Change) {
        if let Change::Reset = change {
            self.switch(circuit, cx, Circuit::default());
        }
    }

    fn follow(
        &self,
        circuit: &mut Allowance<Circuit>,
        cx: &mut Context<'_>,
        ticket: &mut Ticket,
        event: CallEvent<'_>,
    ) {
        let room = if matches!(**circuit, Circuit::Closed(_)) { cx.history.room } else { return };
        let (Some(number), Some(running)) = (ticket.outer, circuit.extend::<Running>(room)) else {
            return;
        };
        match event {
            CallEvent::Waits => _ = running.remove(number),
            CallEvent::Starts => ticket.outer = Some(running.add(cx.now)),
            CallEvent::Uploads(excuse) => running.excuse(number, excuse),
        }
    }

    /// Counts the calls that have become slow while they run.
    #[inline]
    fn refresh(&self, circuit: &mut Allowance<Circuit>, cx: &mut Context<'_>) {
        if let Some(most) = self.slower_than()
            && let Some(running) = circuit.extension_mut::<Running>()
            && let calls @ 1.. = running.take_overdue(cx.now, most)
        {
            self.record(circuit, cx, calls, true);
        }
    }

    fn breaker_state(&self, circuit: &Circuit) -> Option<BreakerState> {
        Some(match circuit {
            Circuit::Closed(_) => BreakerState::Closed,
            Circuit::Open { .. } => BreakerState::Open,
            Circuit::HalfOpen { .. } => BreakerState::HalfOpen,
        })
    }

    /// While the window is under the threshold, good calls can't open it before the next edge.
    fn lend(&self, circuit: &mut Allowance<Circuit>, cx: &mut Context<'_>) -> Option<(u64, Nanos)> {
        let Circuit::Closed(counts) = &mut **circuit else { return None };
        counts.iter_mut().for_each(|count| count.unpack(cx.history, &self.span, cx.now));
        let is_calm = match self.spec.trigger {
            // A good call must end a streak before the next bad one adds to it.
            Trigger::ErrorStreak(_) => counts[1].is_empty(&self.span, cx.now),
            _ => self.over_threshold(counts, cx).is_none(),
        };
        is_calm.then(|| (u32::MAX.into(), self.span.next_edge(cx.now)))
    }

    #[inline]
    fn take_on_loan(&self, _: &Request<'_>, _: u64) -> Option<(i64, Option<Ticket>)> {
        self.slower_than().is_none().then(|| (0, Some(self.ticket())))
    }

    #[inline]
    fn release_on_loan(&self, _: Ticket, end: End) -> Option<i64> {
        self.judge(end).map_or(Some(0), |is_bad| (!is_bad).then_some(1))
    }
}
