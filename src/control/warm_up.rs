//! Sentinel's warm-up, which lowers the limit of the control that it wraps.
//!
//! Idle time fills a store of tokens and traffic drains it. The fuller the store, the colder the
//! service is taken to be. Sentinel does its sums once a second; this does them once a period.

use super::{Change, Context, Control, End, Taken, Ticket, Usage, Verdict};
use crate::clock::Nanos;
use crate::store::{Allowance, Extension, Wrapper};

const COLD_FACTOR: f64 = 3.0;

pub(crate) struct WarmUp<C> {
    pub(crate) inner: C,
    pub(crate) period: Nanos,
    pub(crate) time: Nanos,
}

#[derive(Clone, Copy, Default)]
struct Warmth {
    /// The start of the period that `passed` counts, or `None` before the first request.
    since: Option<Nanos>,
    passed: u64,
    tokens: f64,
    /// The most tokens that the store held under the limit that it was last used with.
    capacity: f64,
    /// When it is as cold as a new one, if no request comes.
    cold_at: Nanos,
}

impl Extension for Warmth {
    fn is_idle(&self, now: Nanos) -> bool {
        self.cold_at <= now
    }
}

impl<C> WarmUp<C> {
    fn limit(&self, warmth: &mut Warmth, full_limit: u64, now: Nanos) -> u64 {
        let rate = full_limit as f64;
        let periods = self.time as f64 / self.period as f64;
        let warm_below = ((periods * rate).trunc() / (COLD_FACTOR - 1.0)).trunc();
        let capacity = warm_below + (2.0 * periods * rate / (1.0 + COLD_FACTOR)).trunc();
        if capacity <= warm_below {
            return full_limit;
        }
        if capacity != warmth.capacity {
            // A changed limit leaves the service as warm as it was.
            let coldness =
                if warmth.since.is_some() { warmth.tokens / warmth.capacity } else { 1.0 };
            (warmth.tokens, warmth.capacity) = ((coldness * capacity).trunc(), capacity);
        }

        let start = now - now % self.period;
        let since = *warmth.since.get_or_insert(start);
        warmth.cold_at = start + self.time + 2 * self.period;
        if start > since {
            let elapsed = (start - since).div_ceil(self.period);
            let previous = if elapsed == 1 { warmth.passed as f64 } else { 0.0 };
            if warmth.tokens <= warm_below || previous < (rate / COLD_FACTOR).trunc().max(1.0) {
                warmth.tokens += elapsed as f64 * rate;
            }
            warmth.tokens = (warmth.tokens.min(capacity) - previous).max(0.0);
            (warmth.since, warmth.passed) = (Some(start), 0);
        }

        if warmth.tokens < warm_below {
            return full_limit;
        }
        let slope = (COLD_FACTOR - 1.0) / rate / (capacity - warm_below);
        (1.0 / ((warmth.tokens - warm_below) * slope + 1.0 / rate)).next_up() as u64
    }
}

impl<C: Control> Wrapper for WarmUp<C> {
    type Inner = C;

    fn inner(&self) -> &C {
        &self.inner
    }
}

impl<C: Control> Control for WarmUp<C> {
    const CAN_QUEUE: bool = C::CAN_QUEUE;

    /// A key that has no room for its warmth stays cold.
    fn check(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Verdict {
        let cold = &mut Warmth::default();
        let warmth = allowance.extend(cx.history.room).unwrap_or(cold);
        cx.lower_limit(self.limit(warmth, cx.limit, cx.now));
        self.inner.check(allowance, cx)
    }

    fn take(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Taken {
        if let Some(warmth) = allowance.extension_mut::<Warmth>() {
            warmth.passed += cx.cost;
        }
        self.inner.take(allowance, cx)
    }

    fn release(
        &self,
        it: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
        ticket: Ticket,
        end: End,
    ) {
        self.inner.release(it, cx, ticket, end);
    }

    fn change(&self, it: &mut Allowance<C::State>, cx: &mut Context<'_>, change: Change) {
        self.inner.change(it, cx, change);
    }

    fn peek(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Option<Usage> {
        let mut warmth: Warmth = allowance.extension().copied().unwrap_or_default();
        cx.lower_limit(self.limit(&mut warmth, cx.limit, cx.now));
        self.inner.peek(allowance, cx)
    }
}
