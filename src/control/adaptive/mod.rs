//! A limit in flight that finds the service's capacity from its response times.
//!
//! No one limit suits both a service that copes, whose bursts need room, and one that is
//! overloaded, whose queue must be short. So a [`Limiter`] leaves the door wide open while it
//! [watches](watch) for a backlog, and only then [searches](search) for the capacity.

mod limiter;
mod routes;
mod sample;
mod search;
mod trial;
mod watch;

pub(super) use limiter::{Limiter, Policy};

use super::{Ask, Control, End, Ticket, Usage, Verdict};
use crate::clock::Nanos;
use crate::rule::AdaptiveSpec;

pub(super) struct Adaptive(Policy);

impl Adaptive {
    pub(super) fn new(spec: &AdaptiveSpec) -> Self {
        Self(Policy { min: spec.min, max: spec.max, alarm: None })
    }
}

impl Control for Adaptive {
    type State = Limiter;

    #[inline]
    fn check(&self, limiter: &mut Limiter, ask: &Ask<'_>) -> Verdict {
        limiter.check(self.0, ask.now)
    }

    #[inline]
    fn take(&self, limiter: &mut Limiter, ask: &Ask<'_>) -> Option<Ticket> {
        Some(limiter.take(ask))
    }

    #[inline]
    fn release(&self, limiter: &mut Limiter, ask: &Ask<'_>, ticket: u64, end: End) {
        limiter.release(ask, ticket, end);
    }

    fn is_idle(&self, limiter: &Limiter, now: Nanos) -> bool {
        limiter.is_idle(now)
    }

    fn usage(&self, limiter: &mut Limiter, _: u32, _: Nanos) -> Option<Usage> {
        limiter.usage(self.0)
    }
}
