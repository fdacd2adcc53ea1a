use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::plan::Plan;
use crate::clock::Nanos;
use crate::control::Usage;

/// What is left of the limit that binds a request: the one that refused it for longest, or else the one with
/// least remaining.
///
/// With [`SentinelLayer::expose_quota`](crate::SentinelLayer::expose_quota), a handler finds this
/// in the request's extensions.
#[derive(Clone)]
pub struct Quota {
    plan: Arc<Plan>,
    step: u16,
    usage: Usage,
    at: Nanos,
}

impl Quota {
    pub(super) fn new(plan: &Arc<Plan>, (step, usage): (u16, Usage), at: Nanos) -> Self {
        Self { plan: plan.clone(), step, usage, at }
    }

    /// The name of the rule.
    pub fn rule(&self) -> &str {
        &self.plan.rule(self.step).name
    }

    /// The limit for this client. For a token bucket or pacing, it is the size of the bucket plus
    /// the places in the queue.
    pub fn limit(&self) -> u64 {
        self.usage.limit
    }

    /// What is left after this request.
    pub fn remaining(&self) -> u64 {
        self.usage.remaining()
    }

    /// The period of the limit, or `None` for a limit in flight.
    pub fn period(&self) -> Option<Duration> {
        self.plan.rule(self.step).rule.period()
    }

    /// How long until [`remaining`](Self::remaining) next goes up. It is zero if nothing is spent,
    /// and for a limit in flight.
    pub fn reset(&self) -> Duration {
        Duration::from_nanos(self.usage.frees_at.saturating_sub(self.at))
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quota")
            .field("rule", &self.rule())
            .field("limit", &self.limit())
            .field("remaining", &self.remaining())
            .field("reset", &self.reset())
            .finish()
    }
}
