use super::{Bounds, Limiter};
use crate::clock::Nanos;
use crate::control::{Context, Control, End, Taken, Ticket, Usage, Verdict};
use crate::rule::AdaptiveSpec;
use crate::store::{Allowance, Policy, State};

pub(crate) struct Adaptive(Bounds);

/// A limiter, from a key's first request on. A table's free slots must be small.
#[derive(Default)]
pub(crate) struct LazyLimiter(Option<Box<Limiter>>);

impl Adaptive {
    pub(crate) fn new(&AdaptiveSpec { min, max }: &AdaptiveSpec) -> Self {
        Self(Bounds { min, max, alarm: None })
    }
}

impl State for LazyLimiter {
    const MAX_HEAP_SIZE: usize = size_of::<Limiter>();
}

impl Policy for Adaptive {
    type State = LazyLimiter;

    fn is_idle(&self, limiter: &LazyLimiter, now: Nanos) -> bool {
        limiter.0.as_ref().is_none_or(|limiter| limiter.is_idle(now))
    }

    fn leave_shared(&self, shared: &LazyLimiter, _: Nanos) -> Option<LazyLimiter> {
        shared.0.as_ref().is_none_or(|limiter| limiter.in_flight() == 0).then(LazyLimiter::default)
    }
}

impl Control for Adaptive {
    #[inline]
    fn check(&self, limiter: &mut Allowance<LazyLimiter>, cx: &mut Context<'_>) -> Verdict {
        limiter.0.get_or_insert_default().check(self.0, cx.now)
    }

    #[inline]
    fn take(&self, limiter: &mut Allowance<LazyLimiter>, cx: &mut Context<'_>) -> Taken {
        Taken::Now(Some(limiter.0.get_or_insert_default().take(cx)))
    }

    #[inline]
    fn release(
        &self,
        limiter: &mut Allowance<LazyLimiter>,
        cx: &mut Context<'_>,
        it: Ticket,
        end: End,
    ) {
        limiter.0.get_or_insert_default().release(cx, it.value, end);
    }

    fn peek(&self, limiter: &mut Allowance<LazyLimiter>, _: &mut Context<'_>) -> Option<Usage> {
        limiter.0.get_or_insert_default().usage(self.0)
    }
}
