//! What can happen in an engine.

use std::sync::Arc;
use std::time::Duration;

use super::Diagnostic;
use crate::control::BreakerState;

/// Something that has happened in an engine, from [`Sentinel::events`](crate::Sentinel::events).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A rule is refusing requests. This comes at most once in ten seconds for each rule.
    #[non_exhaustive]
    Refusing {
        /// The name of the rule.
        rule: Arc<str>,
        /// The resource of one of the requests.
        resource: Arc<str>,
        /// Whether the rule only reports what it would refuse.
        shadow: bool,
    },
    /// A breaker has changed its state.
    Breaker(BreakerEvent),
    /// An allowance is held: by a lock-out, an upstream's `Retry-After` or an operator.
    #[non_exhaustive]
    Held {
        /// The name of the rule.
        rule: Arc<str>,
        /// For how long.
        time: Duration,
    },
    /// An operator has reset or released an allowance.
    #[non_exhaustive]
    Released {
        /// The name of the rule.
        rule: Arc<str>,
    },
    /// New rules are in force.
    #[non_exhaustive]
    Reloaded {
        /// How many there are.
        rules: usize,
        /// The first hundred rules that are new, changed or gone.
        changes: Vec<RuleChange>,
    },
    /// An operator has acted in the console, on this replica or on another.
    #[non_exhaustive]
    Operator {
        /// The name that the application gave the operator.
        name: String,
        /// The name of the rule.
        rule: Arc<str>,
        /// What was done, in words. It has no value of a key.
        action: String,
    },
    /// The time of an operator's override is up.
    #[non_exhaustive]
    OverrideEnded {
        /// The name of the rule.
        rule: Arc<str>,
    },
    /// The engine has connected to Redis.
    #[non_exhaustive]
    RedisConnected,
    /// Cluster rules are decided locally. This comes at most once in ten seconds.
    #[non_exhaustive]
    RedisUnreachable {
        /// What went wrong.
        cause: String,
    },
    /// A likely fault has shown, such as a failed reload or a full table of keys.
    Diagnostic(Diagnostic),
}

/// What a reload has done to one rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleChange {
    /// The name of the rule.
    pub rule: Arc<str>,
    /// The old rule in words, unless the rule is new.
    pub before: Option<String>,
    /// The new rule in words, unless the rule is gone. The words are the same if only a detail has
    /// changed, such as a listed value.
    pub after: Option<String>,
    /// Whether the rule was there before, and yet does not keep its counts.
    pub starts_afresh: bool,
}

/// A change of a breaker's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BreakerEvent {
    /// The name of the rule.
    pub rule: Arc<str>,
    /// The resource of the call that brought the change about.
    pub resource: Arc<str>,
    /// The new state.
    pub state: BreakerState,
    /// Whether the breaker only reports what it would refuse.
    pub shadow: bool,
}

impl Event {
    /// Names are logged in `Debug` form, which escapes line breaks.
    pub(super) fn log(&self) {
        match self {
            Self::Refusing { rule, resource, shadow } => {
                let what = if *shadow { "would refuse" } else { "is refusing" };
                tracing::info!(?rule, ?resource, shadow, "a rule {what} requests");
            }
            Self::Breaker(BreakerEvent { rule, resource, state, .. }) => match state {
                BreakerState::Open => tracing::warn!(?rule, ?resource, %state, "a breaker opened"),
                _ => tracing::info!(?rule, ?resource, %state, "a breaker changed its state"),
            },
            Self::Held { rule, time } => tracing::info!(?rule, ?time, "an allowance is held"),
            Self::Released { rule } => tracing::info!(?rule, "an allowance was reset or released"),
            Self::Reloaded { rules, .. } => tracing::info!(rules, "reloaded the rules"),
            Self::Operator { name, rule, action } => {
                tracing::warn!(operator = ?name, ?rule, ?action, "an operator acted")
            }
            Self::OverrideEnded { rule } => tracing::info!(?rule, "an override has ended"),
            Self::RedisConnected => tracing::info!("connected to Redis"),
            Self::RedisUnreachable { cause } => {
                tracing::warn!(?cause, "Redis is away; cluster rules are decided locally");
            }
            Self::Diagnostic(Diagnostic { kind, rule, message }) => {
                // Parts of a message come from files, so it is kept to one line.
                let line = message.replace(char::is_control, " ");
                tracing::warn!(?kind, rule = rule.as_ref().map(tracing::field::debug), "{line}");
            }
        }
    }
}
