//! The circuit breaker.

use super::{
    BreakerState, Change, Context, Control, End, Notice, Outcome, Request, Retry, Stage, Taken,
    Ticket, Verdict,
};
use crate::clock::{Nanos, nanos};
use crate::rule::{BreakerSpec, Trigger};
use crate::store::{Allowance, Count, History, Policy, State};
use crate::window::Span;

/// A probe's ticket holds its start. Other calls count as older than any outage.
const NO_PROBE: Ticket = Ticket::new(Stage::Concluded, 0);

pub(crate) struct Breaker {
    pub(crate) spec: BreakerSpec,
    pub(crate) span: Span,
}

pub(crate) enum Circuit {
    /// The counts of all calls, and of the bad ones.
    Closed([Count; 2]),
    Open {
        since: Nanos,
    },
    /// `probes` holds the start of each probe that is awaited.
    HalfOpen {
        since: Nanos,
        probes: Box<[Nanos]>,
        good_probes: u32,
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
            Trigger::ErrorCount(count) => bad >= count.into(),
            Trigger::ErrorRatio(ratio) | Trigger::SlowRatio { ratio, .. } => {
                bad >= calls || bad as f64 / calls as f64 > ratio
            }
        };
        is_over.then_some(calls)
    }

    /// The probes that have not timed out.
    fn awaited(&self, probes: &[Nanos], now: Nanos) -> impl Iterator<Item = Nanos> {
        probes.iter().copied().filter(move |start| now < start + nanos(self.spec.probe_timeout))
    }

    fn switch(&self, circuit: &mut Circuit, cx: &mut Context<'_>, to: Circuit) {
        cx.notice = self.breaker_state(&to).map(Notice::Breaker);
        *circuit = to;
    }
}

impl Policy for Breaker {
    type State = Circuit;

    /// A key that never comes back must not stay open for ever.
    fn is_idle(&self, circuit: &Circuit, now: Nanos) -> bool {
        let last = match circuit {
            Circuit::Closed([calls, _]) => return calls.is_empty(&self.span, now),
            Circuit::Open { since } => since,
            Circuit::HalfOpen { since, probes, .. } => probes.last().unwrap_or(since),
        };
        last + 2 * nanos(self.spec.open_for + self.spec.probe_timeout + self.spec.over) <= now
    }

    /// Forgetting an open breaker closes it without a probe.
    fn is_worth_keeping(&self, circuit: &Circuit) -> bool {
        !matches!(circuit, Circuit::Closed(_))
    }

    fn span(&self, _: Nanos) -> Option<Span> {
        Some(self.span)
    }

    fn add_batch(&self, circuit: &mut Circuit, history: &mut History, last_use: Nanos, good: i64) {
        if let Circuit::Closed([calls, _]) = circuit {
            calls.add(history, &self.span, last_use, good as u64);
        }
    }

    /// The outage may be this key's doing or another's, which its own probes will show.
    fn leave_shared(&self, shared: &Circuit, _: Nanos) -> Option<Circuit> {
        Some(match *shared {
            Circuit::Closed(_) => Circuit::default(),
            Circuit::Open { since } | Circuit::HalfOpen { since, .. } => Circuit::Open { since },
        })
    }
}

impl Control for Breaker {
    #[inline]
    fn check(&self, circuit: &mut Allowance<Circuit>, cx: &mut Context<'_>) -> Verdict {
        match &**circuit {
            Circuit::Closed(_) => Verdict::Admit,
            Circuit::Open { since } => match since + nanos(self.spec.open_for) {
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
        match &mut **circuit {
            Circuit::Closed(_) => return Taken::Now(Some(NO_PROBE)),
            &mut Circuit::Open { since } => {
                let probing = Circuit::HalfOpen { since, probes: [cx.now].into(), good_probes: 0 };
                self.switch(circuit, cx, probing);
            }
            Circuit::HalfOpen { probes, .. } => {
                *probes = self.awaited(probes, cx.now).chain([cx.now]).collect();
            }
        }
        Taken::Now(Some(Ticket { value: cx.now, ..NO_PROBE }))
    }

    fn release(
        &self,
        circuit: &mut Allowance<Circuit>,
        cx: &mut Context<'_>,
        it: Ticket,
        end: End,
    ) {
        let (is_bad, open) = (self.judge(end), Circuit::Open { since: cx.now });
        match &mut **circuit {
            Circuit::Closed(counts) => {
                if let (End::Failed { judged_at }, Some(_)) = (end, is_bad) {
                    if it.value > 0 && self.awaited(&[it.value], cx.now).count() > 0 {
                        // It was a probe, and has closed the breaker on the strength of its head.
                        return self.switch(circuit, cx, open);
                    }
                    counts[0].remove(cx.history, &self.span, [judged_at, cx.now], 1);
                }
                for (count, added) in
                    counts.iter_mut().zip([is_bad.is_some(), is_bad == Some(true)])
                {
                    count.add(cx.history, &self.span, cx.now, added.into());
                }
                if self.over_threshold(counts, cx) >= Some(self.spec.min_requests.into()) {
                    self.switch(circuit, cx, open);
                }
            }
            Circuit::HalfOpen { since, probes, good_probes } if it.value > *since => {
                if let Some(at) = probes.iter().position(|start| *start == it.value) {
                    *probes = [&probes[..at], &probes[at + 1..]].concat().into();
                }
                *good_probes += u32::from(is_bad == Some(false));
                if is_bad == Some(true) {
                    self.switch(circuit, cx, open);
                } else if *good_probes >= self.spec.probes {
                    self.switch(circuit, cx, Circuit::default());
                }
            }
            _ => {}
        }
    }

    fn change(&self, circuit: &mut Allowance<Circuit>, _: &mut Context<'_>, change: Change) {
        if let Change::Reset = change {
            **circuit = Circuit::default();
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
        self.over_threshold(counts, cx)
            .is_none()
            .then(|| (u32::MAX.into(), self.span.next_edge(cx.now)))
    }

    #[inline]
    fn take_on_loan(&self, _: &Request<'_>, _: u64) -> Option<(i64, Option<Ticket>)> {
        Some((0, Some(NO_PROBE)))
    }

    #[inline]
    fn release_on_loan(&self, _: Ticket, end: End) -> Option<i64> {
        self.judge(end).map_or(Some(0), |is_bad| (!is_bad).then_some(1))
    }
}
