//! The control that runs a [`Limiter`], for system rules and for adaptive ones.

use crate::clock::Nanos;
use crate::control::adaptive::{Bounds, Limiter};
use crate::control::{
    CallEvent, Context, Control, End, Request, Stage, Taken, Ticket, Usage, Verdict,
};
use crate::rule::AdaptiveSpec;
use crate::store::{Allowance, History, Policy, State, Uses};

/// The source of a signal, which is read in passing as requests arrive.
pub(crate) trait Gauge: Send + Sync + 'static {
    /// What is kept from one reading to the next.
    type Memory: Default + Send + 'static;

    /// The least time between readings.
    const EVERY: Nanos;

    /// Whether a backlog in the executor is the signal at its highest.
    const IS_OF_CPU: bool = false;

    /// Whether it has to [record](Self::record) every call.
    const NEEDS_ALL_CALLS: bool = false;

    /// The signal, unless it can't be told right now.
    fn read(&self, memory: &mut Self::Memory, now: Nanos, in_flight: u32) -> Option<f64>;

    #[inline]
    fn record(_memory: &mut Self::Memory, _now: Nanos, _end: End) {}

    /// Hears how long a call has waited for the executor.
    fn record_lag(_memory: &mut Self::Memory, _now: Nanos, _lag: Nanos) {}

    /// What to ask of the limiter, given whether the signal is over its threshold.
    #[inline]
    fn bounds(&self, alarm: bool) -> Bounds {
        Bounds {
            min: 1,
            max: u32::MAX,
            alarm: Some(alarm),
            minds_executor: alarm || Self::IS_OF_CPU,
        }
    }
}

/// An adaptive rule has no signal, and leaves the limiter to judge for itself.
impl Gauge for AdaptiveSpec {
    type Memory = ();

    const EVERY: Nanos = Nanos::MAX;

    fn read(&self, (): &mut (), _: Nanos, _: u32) -> Option<f64> {
        Some(0.0)
    }

    #[inline]
    fn bounds(&self, _: bool) -> Bounds {
        Bounds { min: self.min, max: self.max, alarm: None, minds_executor: true }
    }
}

pub(crate) struct System<G> {
    pub(crate) gauge: G,
    pub(crate) threshold: f64,
}

#[derive(Default)]
pub(crate) struct Protection<M> {
    limiter: Limiter,
    signal: f64,
    next_reading: Nanos,
    failed_readings: u32,
    memory: M,
}

/// Boxed at a key's first request, because a table's free slots must be small.
type Slot<M> = Option<Box<Protection<M>>>;

impl<M: Default + Send + 'static> State for Slot<M> {
    const MAX_HEAP_SIZE: usize = size_of::<Protection<M>>();
}

impl<G: Gauge> System<G> {
    /// Reads the gauge, if it is time to.
    #[inline]
    pub(super) fn take_reading(&self, slot: &mut Slot<G::Memory>, now: Nanos) {
        let state = slot.get_or_insert_default();
        if now >= state.next_reading {
            state.next_reading = now.saturating_add(G::EVERY);
            let signal = self.gauge.read(&mut state.memory, now, state.limiter.in_flight());
            state.signal = signal.unwrap_or(state.signal);
            state.failed_readings = signal.map_or(state.failed_readings.saturating_add(1), |_| 0);
        }
    }
}

impl<G: Gauge> Policy for System<G> {
    type State = Slot<G::Memory>;

    fn is_idle(&self, slot: &Self::State, now: Nanos) -> bool {
        slot.as_ref().is_none_or(|state| state.limiter.is_idle(now))
    }

    fn add_uses(&self, slot: &mut Self::State, _: &mut History, uses: Uses) {
        slot.get_or_insert_default().limiter.add_untimed(uses);
    }

    fn leave_shared(
        &self,
        shared: &Self::State,
        _promised: Nanos,
        _: Nanos,
    ) -> Option<Self::State> {
        shared.as_ref().is_none_or(|state| state.limiter.in_flight() == 0).then(Slot::default)
    }
}

impl<G: Gauge> Control for System<G> {
    const CAN_QUEUE: bool = true;
    const SAMPLES: bool = true;

    #[inline]
    fn check(&self, slot: &mut Allowance<Self::State>, cx: &mut Context<'_>) -> Verdict {
        self.take_reading(slot, cx.now);
        let state = slot.get_or_insert_default();
        state.limiter.check(self.gauge.bounds(state.signal > self.threshold), cx)
    }

    #[inline]
    fn take(&self, slot: &mut Allowance<Self::State>, cx: &mut Context<'_>) -> Taken {
        Taken::Now(Some(slot.get_or_insert_default().limiter.take(cx)))
    }

    #[inline]
    fn release(
        &self,
        slot: &mut Allowance<Self::State>,
        cx: &mut Context<'_>,
        it: Ticket,
        end: End,
    ) {
        let state = slot.get_or_insert_default();
        if it.due == Stage::Started {
            let lag = if let End::Ran { rt, .. } = end { Some(rt) } else { None };
            G::record_lag(&mut state.memory, cx.now, lag.unwrap_or(0));
            return state.limiter.resume(cx.now, it, lag);
        }
        G::record(&mut state.memory, cx.now, end);
        state.limiter.release(cx, it.value, end);
    }

    fn follow(
        &self,
        slot: &mut Allowance<Self::State>,
        cx: &mut Context<'_>,
        it: &mut Ticket,
        event: CallEvent<'_>,
    ) {
        slot.get_or_insert_default().limiter.follow(cx.now, it, event);
    }

    fn peek(&self, slot: &mut Allowance<Self::State>, _: &mut Context<'_>) -> Option<Usage> {
        let state = slot.get_or_insert_default();
        state.limiter.usage(self.gauge.bounds(state.signal > self.threshold))
    }

    fn lend(
        &self,
        slot: &mut Allowance<Self::State>,
        cx: &mut Context<'_>,
    ) -> Option<(u64, Nanos)> {
        let state = slot.as_ref().filter(|_| !G::NEEDS_ALL_CALLS)?;
        state.limiter.lend(self.gauge.bounds(state.signal > self.threshold), cx.now)
    }

    #[inline]
    fn take_on_loan(&self, _: &Request<'_>, _: u64) -> Option<(i64, Option<Ticket>)> {
        (!G::NEEDS_ALL_CALLS).then_some((1, Some(Limiter::UNTIMED)))
    }

    #[inline]
    fn release_on_loan(&self, ticket: Ticket, end: End) -> Option<i64> {
        Limiter::is_untimed_answer(ticket, end).then_some(-1)
    }

    /// The first reading of a rate gives nothing, and one more may fail by chance.
    fn is_blind(&self, slot: &Self::State) -> bool {
        slot.as_ref().is_some_and(|state| state.failed_readings > 2)
    }
}
