use super::Gauge;
use crate::clock::Nanos;
use crate::control::adaptive::{Bounds, Limiter};
use crate::control::{Context, Control, End, Taken, Ticket, Usage, Verdict};
use crate::store::{Allowance, Policy, State};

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

impl<G: Gauge> System<G> {
    pub(super) fn take_reading(&self, state: &mut Protection<G::Memory>, now: Nanos) {
        state.next_reading = now + G::EVERY;
        let signal = self.gauge.read(&mut state.memory, now, state.limiter.in_flight());
        state.signal = signal.unwrap_or(state.signal);
        state.failed_readings = signal.map_or(state.failed_readings.saturating_add(1), |_| 0);
    }

    #[inline]
    fn bounds(&self, signal: f64) -> Bounds {
        Bounds { min: 1, max: u32::MAX, alarm: Some(signal > self.threshold) }
    }
}

impl<M: Default + Send + 'static> State for Protection<M> {}

impl<G: Gauge> Policy for System<G> {
    type State = Protection<G::Memory>;

    fn is_idle(&self, state: &Self::State, now: Nanos) -> bool {
        state.limiter.is_idle(now)
    }
}

impl<G: Gauge> Control for System<G> {
    #[inline]
    fn check(&self, state: &mut Allowance<Self::State>, cx: &mut Context<'_>) -> Verdict {
        if cx.now >= state.next_reading {
            self.take_reading(state, cx.now);
        }
        let bounds = self.bounds(state.signal);
        state.limiter.check(bounds, cx.now)
    }

    #[inline]
    fn take(&self, state: &mut Allowance<Self::State>, cx: &mut Context<'_>) -> Taken {
        Taken::Now(Some(state.limiter.take(cx)))
    }

    #[inline]
    fn release(
        &self,
        state: &mut Allowance<Self::State>,
        cx: &mut Context<'_>,
        it: Ticket,
        end: End,
    ) {
        G::record(&mut state.memory, cx.now, end);
        state.limiter.release(cx, it.value, end);
    }

    fn peek(&self, state: &mut Allowance<Self::State>, _: &mut Context<'_>) -> Option<Usage> {
        state.limiter.usage(self.bounds(state.signal))
    }

    /// The first reading of a rate gives nothing, and one more may fail by chance.
    fn is_blind(&self, state: &Self::State) -> bool {
        state.failed_readings > 2
    }
}
