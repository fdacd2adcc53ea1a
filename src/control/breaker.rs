//! The circuit breaker.

use std::fmt;
use std::sync::Arc;

use super::pool::{Notice, Pool};
use super::{Ask, Chain, Claim, Control, End, Observer, Outcome, Retry, Stage, Ticket, Verdict};
use crate::clock::{Nanos, nanos};
use crate::rule::{BreakerSpec, Trigger};
use crate::window::{Span, Tally};

/// The ticket of a call that is no probe.
const ORDINARY: Ticket = Ticket { due: Stage::Concluded, value: 0 };

/// The state of a [`Breaker`](crate::Breaker), ordered from healthy to failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BreakerState {
    /// Calls pass, and are counted.
    Closed,
    /// Only probes pass.
    HalfOpen,
    /// Calls are refused. The first to arrive after the open time becomes a probe.
    Open,
}

impl fmt::Display for BreakerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half_open",
            Self::Open => "open",
        })
    }
}

pub(super) struct Breaker {
    pub(super) spec: BreakerSpec,
    pub(super) span: Span,
    pub(super) observer: Arc<dyn Observer>,
}

#[derive(Default)]
pub(super) struct Circuit {
    calls: Tally,
    bad: Tally,
    outage: Option<Box<Outage>>,
    /// The number of the latest probe. Numbers start at 1.
    probes: u64,
}

struct Outage {
    opened_at: Nanos,
    /// Probes up to this one belong to earlier outages.
    after_probe: u64,
    /// The number and start of each probe that is awaited.
    running: Vec<(u64, Nanos)>,
    good_probes: u32,
}

impl Circuit {
    fn state(&self) -> BreakerState {
        match &self.outage {
            None => BreakerState::Closed,
            Some(outage) if outage.after_probe == self.probes => BreakerState::Open,
            Some(_) => BreakerState::HalfOpen,
        }
    }
}

impl Breaker {
    /// Whether the call was bad, unless it says nothing.
    #[inline]
    fn judge(&self, end: End) -> Option<bool> {
        let End::Ran { rt, outcome } = end else { return None };
        match (self.spec.trigger, outcome) {
            (_, Some(Outcome::Ignored)) => None,
            (Trigger::SlowRatio { slower_than, .. }, _) if rt > nanos(slower_than) => Some(true),
            (Trigger::SlowRatio { .. }, _) => outcome.map(|_| false),
            _ => outcome.map(|outcome| outcome == Outcome::Exception),
        }
    }

    /// Whether the window is over the threshold, however few calls it holds.
    fn looks_bad(&self, circuit: &Circuit, now: Nanos) -> bool {
        let now = circuit.calls.latest(now);
        let bad = circuit.bad.count(&self.span, now);
        match self.spec.trigger {
            Trigger::ErrorCount(count) => bad >= count.into(),
            Trigger::ErrorRatio(ratio) | Trigger::SlowRatio { ratio, .. } => {
                let calls = circuit.calls.count(&self.span, now);
                bad > 0 && (bad >= calls || bad as f64 / calls as f64 > ratio)
            }
        }
    }

    /// Counts a call's result, and says whether the breaker is closed and was before.
    fn count(&self, circuit: &mut Circuit, ask: &Ask<'_>, probe: u64, end: End) -> bool {
        let bad = self.judge(end);
        let Some(outage) = &mut circuit.outage else {
            if let Some(bad) = bad {
                let now = circuit.calls.add(&self.span, ask.now, 1);
                circuit.bad.add(&self.span, now, bad.into());
            }
            return true;
        };
        if probe > outage.after_probe {
            outage.running.retain(|(running, _)| *running != probe);
            outage.good_probes += u32::from(bad == Some(false));
            if bad == Some(true) {
                self.open(circuit, ask);
            } else if outage.good_probes >= self.spec.probes {
                *circuit = Circuit { probes: circuit.probes, ..Circuit::default() };
                self.observer.breaker_changed(ask.request, BreakerState::Closed);
            }
        }
        false
    }

    fn open_if_due(&self, circuit: &mut Circuit, ask: &Ask<'_>) {
        if self.looks_bad(circuit, ask.now)
            && circuit.calls.count(&self.span, ask.now) >= self.spec.min_requests.into()
        {
            self.open(circuit, ask);
        }
    }

    fn open(&self, circuit: &mut Circuit, ask: &Ask<'_>) {
        circuit.outage = Some(Box::new(Outage {
            opened_at: ask.now,
            after_probe: circuit.probes,
            running: Vec::new(),
            good_probes: 0,
        }));
        self.observer.breaker_changed(ask.request, BreakerState::Open);
    }
}

impl Control for Breaker {
    type State = Circuit;

    const BREAKER: Option<fn(&Circuit) -> BreakerState> = Some(Circuit::state);

    #[inline]
    fn check(&self, circuit: &mut Circuit, ask: &Ask<'_>) -> Verdict {
        let state = circuit.state();
        let Some(outage) = &mut circuit.outage else { return Verdict::Admit };
        let open_until = outage.opened_at + nanos(self.spec.open_for);
        if state == BreakerState::Open && ask.now < open_until {
            return Verdict::Refuse(Retry::At(open_until));
        }
        outage.running.retain(|(_, start)| ask.now < start + nanos(self.spec.probe_timeout));
        // If a reload lowered the number of probes below those that went well, one more decides.
        let wanted = self.spec.probes.saturating_sub(outage.good_probes).max(1);
        if outage.running.len() < wanted as usize {
            Verdict::Admit
        } else {
            Verdict::Refuse(Retry::soon(ask.now))
        }
    }

    #[inline]
    fn take(&self, circuit: &mut Circuit, ask: &Ask<'_>) -> Option<Ticket> {
        let Some(outage) = &mut circuit.outage else { return Some(ORDINARY) };
        if outage.after_probe == circuit.probes {
            self.observer.breaker_changed(ask.request, BreakerState::HalfOpen);
        }
        circuit.probes += 1;
        outage.running.push((circuit.probes, ask.now));
        Some(Ticket { value: circuit.probes, ..ORDINARY })
    }

    fn release(&self, circuit: &mut Circuit, ask: &Ask<'_>, probe: u64, end: End) {
        if self.count(circuit, ask, probe, end) {
            self.open_if_due(circuit, ask);
        }
    }

    /// A key that never comes back must not stay open for ever.
    fn is_idle(&self, circuit: &Circuit, now: Nanos) -> bool {
        let Some(outage) = &circuit.outage else { return circuit.calls.is_empty(&self.span, now) };
        let last = outage.running.last().map_or(outage.opened_at, |(_, start)| *start);
        last + 2 * nanos(self.spec.open_for + self.spec.probe_timeout + self.spec.over) <= now
    }
}

/// A [`Breaker`] with one circuit for all threads.
///
/// While the window is under the threshold, good calls can't open it before the next bucket edge,
/// so each thread counts them in its own batch.
pub(super) struct SharedBreaker {
    pub(super) breaker: Breaker,
    pub(super) version: u64,
    pub(super) closed: Notice,
}

pub(super) struct SharedCircuit {
    circuit: Circuit,
    pool: Pool,
}

/// The buckets of a breaker's sliding window.
pub(super) const BUCKETS: u32 = 20;

impl Default for SharedCircuit {
    fn default() -> Self {
        let tally = || Tally::with_capacity(BUCKETS as usize + 3);
        let circuit = Circuit { calls: tally(), bad: tally(), ..Circuit::default() };
        Self { circuit, pool: Pool::default() }
    }
}

impl Control for SharedBreaker {
    type State = SharedCircuit;

    const BREAKER: Option<fn(&SharedCircuit) -> BreakerState> = Some(|it| it.circuit.state());

    #[inline]
    fn pass_unlocked(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> Option<bool> {
        if self.closed.read() == 0 {
            return None;
        }
        let spends = chain.answer(claim, Verdict::Admit);
        if spends {
            chain.hold(claim, ORDINARY);
        }
        Some(spends)
    }

    fn check(&self, SharedCircuit { circuit, pool }: &mut SharedCircuit, ask: &Ask<'_>) -> Verdict {
        if circuit.outage.is_none() {
            pool.post(&self.closed, 1);
        }
        self.breaker.check(circuit, ask)
    }

    fn take(&self, state: &mut SharedCircuit, ask: &Ask<'_>) -> Option<Ticket> {
        self.breaker.take(&mut state.circuit, ask)
    }

    #[inline]
    fn release_unlocked(&self, ask: &Ask<'_>, probe: u64, end: End) -> bool {
        if probe != ORDINARY.value || self.breaker.judge(end) != Some(false) {
            return false;
        }
        let mut batch = ask.seat.batch.lock();
        let covered = batch.covers(self.version, ask.now, 1);
        if covered {
            batch.spend(ask.now, 1);
        }
        covered
    }

    fn release(&self, state: &mut SharedCircuit, ask: &Ask<'_>, probe: u64, end: End) {
        let (SharedCircuit { circuit, pool }, breaker) = (state, &self.breaker);
        pool.settle(ask.seat, |time, good| circuit.calls.add_at(&breaker.span, time, good));
        if !breaker.count(circuit, ask, probe, end) {
            return;
        }
        if breaker.looks_bad(circuit, ask.now) {
            pool.settle_all(|time, good| circuit.calls.add_at(&breaker.span, time, good));
            breaker.open_if_due(circuit, ask);
            if circuit.outage.is_some() {
                pool.take_down();
            }
        } else {
            let now = circuit.calls.latest(ask.now);
            pool.lend(ask.seat, self.version, u32::MAX, now, breaker.span.next_edge(now));
        }
    }

    fn is_idle(&self, state: &SharedCircuit, now: Nanos) -> bool {
        state.pool.lent() == 0 && self.breaker.is_idle(&state.circuit, now)
    }
}
