//! What a number of calls say about the service.

use crate::clock::Nanos;

/// Beyond this, a few freak calls would make every trial endless and every backlog look normal.
const MAX_SPREAD: f64 = 15.0;

/// One call that has ended.
#[derive(Clone, Copy)]
pub(super) struct Ended {
    /// Tells resources apart, and is never zero.
    pub(super) resource: usize,
    pub(super) rt: Nanos,
    /// How many were in flight once it was admitted.
    pub(super) crowd: u32,
    /// Whether it was answered, rather than failed or cancelled.
    pub(super) served: bool,
}

/// Sums over calls. Times are in nanoseconds.
///
/// A call that was not served adds its time, but no answer to divide the time by. So failures
/// don't make the service look fast, and timeouts make it look slower than they allow.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) calls: f64,
    pub(super) served: f64,
    pub(super) time: f64,
    crowd: f64,
    squares: f64,
    logs: f64,
}

impl Sample {
    #[inline]
    pub(super) fn add(&mut self, call: Ended) {
        let rt = call.rt.max(1) as f64;
        self.calls += 1.0;
        self.time += rt;
        self.crowd += f64::from(call.crowd);
        if call.served {
            self.served += 1.0;
            self.squares += rt * rt;
            self.logs += rough_log2(rt);
        }
    }

    /// Adds `other`, with each of its calls counting `weight` times.
    pub(super) fn plus(self, other: Self, weight: f64) -> Self {
        Self {
            calls: self.calls + other.calls * weight,
            served: self.served + other.served * weight,
            time: self.time + other.time * weight,
            crowd: self.crowd + other.crowd * weight,
            squares: self.squares + other.squares * weight,
            logs: self.logs + other.logs * weight,
        }
    }

    /// Adds the time so far of calls that have not ended.
    pub(super) fn with_pending(self, calls: f64, age: f64) -> Self {
        Self { time: self.time + calls * age, squares: self.squares + calls * age * age, ..self }
    }

    /// The means, if any call was served.
    pub(super) fn means(&self) -> Option<Means> {
        (self.served >= 1.0).then(|| {
            let rt = self.time / self.served;
            Means {
                rt,
                log_rt: self.logs / self.served,
                spread: (self.squares / self.served / (rt * rt) - 1.0).clamp(0.0, MAX_SPREAD),
                crowd: self.crowd / self.calls,
            }
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Means {
    pub(super) rt: f64,
    /// The mean of log₂(rt). A few slow calls barely move it; a queue, which delays all, does.
    pub(super) log_rt: f64,
    /// The variance of the response time over its squared mean: 0 if constant, 1 if exponential.
    pub(super) spread: f64,
    pub(super) crowd: f64,
}

impl Means {
    /// How long queues grow by chance, compared with exponential times (Kingman's formula).
    pub(super) fn burstiness(&self) -> f64 {
        (1.0 + self.spread) / 2.0
    }
}

/// Within 0.09 of log₂, read from the float's exponent and mantissa.
#[inline]
pub(super) fn rough_log2(value: f64) -> f64 {
    value.to_bits() as i64 as f64 / (1u64 << 52) as f64 - 1023.0
}
