//! Sentinel's warm-up, as a gate that lowers the limit of the gate behind it.
//!
//! Idle time fills a store of tokens and traffic drains it. The fuller the store, the colder the
//! service is taken to be. Sentinel does its sums once a second; this does them once a period.

use std::sync::Arc;

use super::store::{Keeper, Store};
use super::{Chain, Claim, End, Gate, Observer, Request, Status};
use crate::clock::Nanos;

const COLD_FACTOR: f64 = 3.0;

pub(super) struct WarmUp {
    pub(super) inner: Arc<dyn Gate>,
    pub(super) period: Nanos,
    pub(super) time: Nanos,
    pub(super) max_keys: u32,
    pub(super) store: Arc<Store<Warmth>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Warmth {
    /// The start of the period that `passed` counts, or `None` before the first request.
    since: Option<Nanos>,
    passed: u64,
    tokens: f64,
    /// The most tokens that the store held under the limit that it was last used with.
    capacity: f64,
}

impl WarmUp {
    fn limit(&self, warmth: &mut Warmth, full_limit: u32, now: Nanos) -> u32 {
        let rate = f64::from(full_limit);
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
        (1.0 / ((warmth.tokens - warm_below) * slope + 1.0 / rate)).next_up() as u32
    }
}

impl Gate for WarmUp {
    fn pass(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> bool {
        let Request { now, cost, .. } = *chain.request;
        self.store.with(claim.key, now, self, |warmth, now| {
            let limit = self.limit(warmth, claim.limit, now);
            let spent = self.inner.pass(&claim.lowered(limit, cost), chain);
            if spent {
                warmth.passed += u64::from(cost);
            }
            spent
        })
    }

    fn release(&self, claim: &Claim<'_>, request: &Request<'_>, ticket: u64, end: End) {
        self.inner.release(claim, request, ticket, end);
    }

    fn status(&self, limit: u32, now: Nanos) -> Status {
        let Store::Shared(warmth) = &*self.store else { return self.inner.status(limit, now) };
        let mut warmth = *warmth.lock();
        self.inner.status(self.limit(&mut warmth, limit, now).max(1).min(limit), now)
    }

    fn observer(&self) -> &dyn Observer {
        self.inner.observer()
    }
}

impl Keeper<Warmth> for WarmUp {
    fn max_keys(&self) -> u32 {
        self.max_keys
    }

    fn is_idle(&self, warmth: &Warmth, now: Nanos) -> bool {
        warmth.since.is_none_or(|since| since + self.time + 2 * self.period <= now)
    }

    fn overflowed(&self, now: Nanos) {
        self.observer().table_full(now);
    }
}
