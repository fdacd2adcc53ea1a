use crate::clock::Nanos;
use crate::control::End;

/// The source of a signal, which is read in passing as requests arrive.
pub(crate) trait Gauge: Send + Sync + 'static {
    /// What is kept from one reading to the next.
    type Memory: Default + Send + 'static;

    /// The least time between readings.
    const EVERY: Nanos;

    /// The signal, unless it can't be told right now.
    fn read(&self, memory: &mut Self::Memory, now: Nanos, in_flight: u32) -> Option<f64>;

    #[inline]
    fn record(_memory: &mut Self::Memory, _now: Nanos, _end: End) {}
}
