//! System protection: the adaptive limit, set off by a signal.

mod cgroup;
mod host;
mod mean_rt;
#[cfg(all(test, unix))]
mod tests;

pub(super) use host::{Cpu, Load};
pub(super) use mean_rt::MeanRt;

use super::adaptive::{Limiter, Policy};
use super::{Ask, Control, End, Ticket, Usage, Verdict};
use crate::clock::Nanos;

/// The source of a signal, which is read in passing as requests arrive.
pub(super) trait Gauge: Send + Sync + 'static {
    /// What is kept from one reading to the next.
    type Memory: Default + Send + 'static;

    /// The least time between readings.
    const EVERY: Nanos;

    /// The signal, unless it can't be told right now.
    fn read(&self, memory: &mut Self::Memory, now: Nanos, in_flight: u32) -> Option<f64>;

    #[inline]
    fn record(_memory: &mut Self::Memory, _now: Nanos, _end: End) {}
}

pub(super) struct System<G> {
    pub(super) gauge: G,
    pub(super) threshold: f64,
}

#[derive(Default)]
pub(super) struct Protection<M> {
    limiter: Limiter,
    signal: f64,
    next_reading: Nanos,
    failed_readings: u32,
    memory: M,
}

impl<G: Gauge> System<G> {
    fn take_reading(&self, state: &mut Protection<G::Memory>, now: Nanos) {
        state.next_reading = now + G::EVERY;
        let signal = self.gauge.read(&mut state.memory, now, state.limiter.in_flight());
        state.signal = signal.unwrap_or(state.signal);
        state.failed_readings = signal.map_or(state.failed_readings.saturating_add(1), |_| 0);
    }

    #[inline]
    fn policy(&self, signal: f64) -> Policy {
        Policy { min: 1, max: u32::MAX, alarm: Some(signal > self.threshold) }
    }
}

impl<G: Gauge> Control for System<G> {
    type State = Protection<G::Memory>;

    #[inline]
    fn check(&self, state: &mut Self::State, ask: &Ask<'_>) -> Verdict {
        if ask.now >= state.next_reading {
            self.take_reading(state, ask.now);
        }
        state.limiter.check(self.policy(state.signal), ask.now)
    }

    #[inline]
    fn take(&self, state: &mut Self::State, ask: &Ask<'_>) -> Option<Ticket> {
        Some(state.limiter.take(ask))
    }

    #[inline]
    fn release(&self, state: &mut Self::State, ask: &Ask<'_>, ticket: u64, end: End) {
        G::record(&mut state.memory, ask.now, end);
        state.limiter.release(ask, ticket, end);
    }

    fn is_idle(&self, state: &Self::State, now: Nanos) -> bool {
        state.limiter.is_idle(now)
    }

    /// The first reading of a rate gives nothing, and one more may fail by chance.
    fn is_blind(&self, state: &Self::State) -> bool {
        state.failed_readings > 2
    }

    fn usage(&self, state: &mut Self::State, _: u32, _: Nanos) -> Option<Usage> {
        state.limiter.usage(self.policy(state.signal))
    }
}
