//! The ways to decide, one to a file, and where their state is kept.

mod adaptive;
mod breaker;
mod chain;
mod deny;
mod gate;
mod in_flight;
mod outcome;
mod pace;
mod pool;
mod rate;
mod setup;
mod store;
mod system;
mod table;
mod warm_up;

use std::sync::Arc;

pub use breaker::BreakerState;
pub(crate) use chain::{AT_ONCE, Binding, Chain, Claim, Holds, Refusal, Request, Role, Station};
pub(crate) use gate::{Gate, Observer, Status};
pub use outcome::Outcome;
pub(crate) use pool::Seat;
pub(crate) use setup::Memory;

#[cfg(feature = "redis")]
pub(crate) use {
    chain::Hold,
    rate::BUCKETS as RATE_BUCKETS,
    store::{Keeper, Store},
};

use crate::clock::Nanos;

/// A way to decide. It sees one allowance at a time, under that allowance's lock.
trait Control: Send + Sync + 'static {
    /// One allowance. It holds no settings, so that it can outlive a reload.
    type State: Default + Send + 'static;

    /// Says what the rule wants for the request, and spends nothing.
    fn check(&self, state: &mut Self::State, ask: &Ask<'_>) -> Verdict;

    /// Spends, once every rule has agreed. A ticket asks for a call of [`Self::release`].
    fn take(&self, state: &mut Self::State, ask: &Ask<'_>) -> Option<Ticket>;

    fn release(&self, state: &mut Self::State, ask: &Ask<'_>, ticket: u64, end: End);

    /// Whether the state says no more than a new one would, so that its key can be forgotten.
    fn is_idle(&self, state: &Self::State, now: Nanos) -> bool;

    /// How full the allowance is, where that has a meaning.
    fn usage(&self, _state: &mut Self::State, _limit: u32, _now: Nanos) -> Option<Usage> {
        None
    }

    /// Whether a signal that the rule depends on can't be read.
    fn is_blind(&self, _state: &Self::State) -> bool {
        false
    }

    /// How to read a breaker's state, if this is a breaker.
    const BREAKER: Option<fn(&Self::State) -> BreakerState> = None;

    /// Answers the chain without the allowance's lock, if that is possible.
    #[inline]
    fn pass_unlocked(&self, _claim: &Claim<'_>, _chain: &mut Chain<'_>) -> Option<bool> {
        None
    }

    /// Does the work of [`Self::release`] without the allowance's lock, if that is possible.
    #[inline]
    fn release_unlocked(&self, _ask: &Ask<'_>, _ticket: u64, _end: End) -> bool {
        false
    }
}

/// A request, as one rule sees it.
#[derive(Clone, Copy)]
struct Ask<'a> {
    now: Nanos,
    /// The rule's limit for this request, after tiers and warm-up.
    limit: u32,
    request: &'a Request<'a>,
    seat: &'a Arc<Seat>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Admit,
    WaitUntil(Nanos),
    Refuse(Retry),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retry {
    At(Nanos),
    Never,
}

impl Retry {
    /// For rules that can't know when other requests will end.
    pub(crate) fn soon(now: Nanos) -> Self {
        Self::At(now + crate::clock::SECOND)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) due: Stage,
    pub(crate) value: u64,
}

/// The points in an admitted request's life, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Every rule has agreed, but the request still waits and may be withdrawn.
    Admitted,
    Started,
    /// The head of the response is there.
    Responded,
    /// The outcome is known. For gRPC that takes until the trailers.
    Concluded,
    /// The response body has ended or was dropped.
    Ended,
}

/// What became of a request that held a ticket.
#[derive(Clone, Copy, Debug)]
pub(crate) enum End {
    /// It never started.
    Withdrawn,
    /// It ran for `rt`. It has no outcome if it was cancelled, or if that is not known yet.
    Ran { rt: Nanos, outcome: Option<Outcome> },
}

impl End {
    /// Whether a permit that is held until the outcome, or until the start, goes back.
    pub(crate) fn earns_refund(self) -> bool {
        use Outcome::{Ignored, Success};
        matches!(self, Self::Withdrawn | Self::Ran { outcome: Some(Success | Ignored), .. })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) limit: u32,
    pub(crate) used: u32,
    /// When more becomes available, or zero if nothing is known to.
    pub(crate) frees_at: Nanos,
}

impl Usage {
    pub(crate) fn remaining(&self) -> u32 {
        self.limit.saturating_sub(self.used)
    }
}
