use std::sync::Arc;

use super::Sentinel;
use super::active::ActiveRule;
use crate::clock::Nanos;
use crate::control::BreakerState;
use crate::rule::RuleKind;

/// A snapshot of one rule, from [`Sentinel::rule_status`]. It holds no values of keys.
///
/// Its counts run from the rule's first load, through any reloads.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RuleStatus {
    /// The rule's name, which is unique among the rules in force.
    pub name: Arc<str>,
    /// The rule's pattern.
    pub resource: String,
    /// The rule in words, such as `5/min by client-ip`.
    pub description: String,
    /// The way in which the rule decides.
    pub kind: RuleKind,
    /// Whether the rule only reports what it would refuse.
    pub shadow: bool,
    /// The refusals that named this rule.
    pub refused: u64,
    /// The requests that the rule would have refused while it was in shadow mode.
    pub refused_in_shadow: u64,
    /// The requests that lacked one of the rule's keys, or gave it twice.
    pub lacked_key: u64,
    /// For a rule with one allowance, its limit now: after warm-up, or as adapted.
    pub limit: Option<u32>,
    /// How much of `limit` is spent.
    pub used: Option<u32>,
    /// For a breaker, its state. For one with a key, the worst state of any key.
    pub breaker: Option<BreakerState>,
    /// For a rule with a key, how many keys it holds. An expired key may count for ten seconds.
    pub keys: Option<u64>,
    /// For a rule with a key, how many keys it has room for.
    pub max_keys: Option<u32>,
    /// How often an overflow allowance was used because the table of keys was full.
    pub overflowed: u64,
}

/// A snapshot of the link to Redis, from [`Sentinel::cluster_status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// Whether Redis is answering.
    pub connected: bool,
    /// How many replicas were last seen, this one included.
    pub replicas: u32,
    /// The calls that were made for rules.
    pub calls: u64,
    /// The calls, heartbeats and attempts to connect that failed or were too slow.
    pub failures: u64,
    /// How often a cluster rule decided without Redis because of a fault.
    pub local_decisions: u64,
}

impl ActiveRule {
    pub(super) fn status(&self, now: Nanos) -> RuleStatus {
        let gate = self.gate.status(self.selector.limit, now);
        let scope = &self.rule.scope;
        let mut status = RuleStatus {
            name: self.name.clone(),
            resource: self.rule.resource.clone(),
            description: self.rule.to_string(),
            kind: self.rule.kind(),
            shadow: scope.shadow,
            refused: 0,
            refused_in_shadow: 0,
            lacked_key: 0,
            limit: gate.usage.map(|usage| usage.limit),
            used: gate.usage.map(|usage| usage.used),
            breaker: gate.breaker,
            keys: gate.keys,
            max_keys: gate.keys.map(|_| scope.max_keys()),
            overflowed: gate.overflowed,
        };
        self.life.seats.for_each(|seat| {
            status.refused += seat.refused.get();
            status.refused_in_shadow += seat.refused_in_shadow.get();
            status.lacked_key += seat.lacked_key.get();
        });
        status
    }
}

impl Sentinel {
    /// The state of the link to Redis, if the engine has one.
    pub fn cluster_status(&self) -> Option<ClusterStatus> {
        #[cfg(feature = "redis")]
        if let Some(link) = &self.0.link {
            use std::sync::atomic::Ordering::Relaxed;

            return Some(ClusterStatus {
                connected: link.health.is_connected(),
                replicas: link.health.replicas.load(Relaxed),
                calls: link.health.calls.load(Relaxed),
                failures: link.health.failures.load(Relaxed),
                local_decisions: link.health.local_decisions.load(Relaxed),
            });
        }
        None
    }

    /// The state of every rule, in the order written.
    pub fn rule_status(&self) -> Vec<RuleStatus> {
        self.0.current().rules.iter().map(|rule| rule.status(self.0.clock.now())).collect()
    }
}
