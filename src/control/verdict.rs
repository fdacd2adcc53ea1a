//! What a control answers, and what it is told when a request ends.

use std::any::Any;
use std::num::NonZeroU64;
use std::pin::Pin;
use std::sync::Arc;

use super::{BreakerState, Outcome};
use crate::clock::{Nanos, SECOND};
use crate::window::{Span, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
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
        Self::At(now + SECOND)
    }
}

/// What a request has from a control once all its rules have agreed.
pub(crate) enum Taken {
    /// A permit, with a ticket if the control must hear of the request again.
    Now(Option<Ticket>),
    /// A place in line. The request waits for the answer, and then puts it to the same control.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    Later(Pending),
}

/// Only the control that waited for an answer can read it. Dropping it gives back what it holds.
pub(crate) type Answer = Box<dyn Any + Send + Sync>;

pub(crate) type Pending = Pin<Box<dyn Future<Output = Answer> + Send + Sync>>;

/// What a control wants to be shown again when a request reaches some stage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) due: Stage,
    pub(crate) value: u64,
    /// A second value, as for a control that wraps the one that made the ticket.
    pub(crate) outer: Option<NonZeroU64>,
    pub(crate) timing: Timing,
}

/// Whether a control times a request from its ticket on, and so has to know its [`CallEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    Off,
    Running,
    Paused,
}

/// Something that happens to an admitted request, and that bears on its time.
#[derive(Clone, Copy)]
pub(crate) enum CallEvent<'a> {
    /// It has to wait, for a queue or for Redis.
    Waits,
    /// Its waits are over.
    Starts,
    /// It has a body, for which the service may have to wait.
    Uploads(&'a Arc<dyn UploadWait>),
}

impl Ticket {
    pub(crate) const fn new(due: Stage, value: u64) -> Self {
        Self { due, value, outer: None, timing: Timing::Off }
    }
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
    /// The handler can no longer change the outcome, as it can from a stream.
    Final,
    /// The response body has ended or was dropped.
    Ended,
}

/// Tells how long a call has so far waited for its client, which is not the service's doing.
pub(crate) trait UploadWait: Send + Sync {
    fn waited(&self) -> Nanos;
}

/// What became of a request that held a ticket.
#[derive(Clone, Copy, Debug)]
pub(crate) enum End {
    /// It never started.
    Withdrawn,
    /// It ran for `rt`. It has no outcome if it was cancelled, or if that is not known yet.
    Ran {
        rt: Nanos,
        /// The part of that time which it is known to have waited for the executor.
        lag: Nanos,
        outcome: Option<Outcome>,
        /// Whether nobody gave the outcome, and the entry was simply dropped.
        is_presumed: bool,
    },
    /// It has failed after all. Only a ticket for [`Stage::Concluded`] is shown this, a second time.
    Failed { judged_at: Nanos },
}

impl End {
    /// Whether a permit that is held until the outcome, or until the start, goes back.
    pub(crate) fn earns_refund(self) -> bool {
        use Outcome::{Ignored, Success};
        matches!(
            self,
            Self::Withdrawn
                | Self::Ran { outcome: Some(Success | Ignored), is_presumed: false, .. }
        )
    }
}

/// Something that is done to an allowance outside a decision, for a request or by an operator.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// What does not fit in the limit is owed.
    Spend(u64),
    /// Gives back the latest that was spent, unless what was spent at that time has expired.
    Credit {
        amount: u64,
        spent_at: Nanos,
    },
    /// Gives back part of what a ticket took.
    Refund(Ticket, u64),
    /// Forgets all that was spent, and any hold.
    Reset,
    Hold {
        until: Nanos,
    },
    Release,
}

/// An operator's look at an allowance, after any change.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Inquiry {
    pub(crate) change: Option<Change>,
    /// Without it, the limit is the one that the key's last request brought.
    pub(crate) limit: Option<u64>,
    /// What all replicas know the key by, if the inquiry does not have its value.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) client: Option<u128>,
}

/// What there is to say of an allowance.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Status {
    pub(crate) usage: Option<Usage>,
    pub(crate) held_until: Nanos,
    pub(crate) breaker: Option<BreakerState>,
    pub(crate) is_blind: bool,
    /// Whether this look found that a breaker had to open.
    pub(crate) has_opened: bool,
}

/// The status from a store, or `None` if that did not answer.
pub(crate) type RemoteStatus = Pin<Box<dyn Future<Output = Option<Status>> + Send>>;

/// How full an allowance is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) limit: u64,
    pub(crate) used: u64,
    /// When more becomes available, or zero if nothing is known to.
    pub(crate) frees_at: Nanos,
}

impl Usage {
    /// Of a window from which all that has expired is gone.
    #[inline]
    pub(crate) fn of(tally: &Tally, span: &Span, limit: u64) -> Self {
        let one_less = tally.total().min(limit).checked_sub(1);
        Self {
            limit,
            used: tally.total(),
            frees_at: one_less.map_or(0, |target| tally.falls_to(span, target)),
        }
    }

    /// Nothing is left of an allowance while it is held.
    pub(crate) fn held_until(self, time: Nanos) -> Self {
        Self { used: self.used.max(self.limit), frees_at: time, ..self }
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}
