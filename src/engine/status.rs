//! What the engine tells of its rules.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::active::ActiveRule;
use super::{ClusterStatus, Diagnostic, DiagnosticKind, Sentinel, cluster};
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
    /// How long ago the rule last refused a request, or would have in shadow mode.
    pub(crate) last_refusal: Option<Duration>,
    /// The requests that lacked one of the rule's keys, or gave it twice.
    pub lacked_key: u64,
    /// For a rule with one allowance, its limit now: after warm-up, or as adapted.
    pub limit: Option<u64>,
    /// How much of `limit` is spent.
    pub used: Option<u64>,
    /// For a breaker, its state. For one with a key, the worst state of any key.
    pub breaker: Option<BreakerState>,
    /// For a rule with a key, how many keys it holds. An expired key may count for ten seconds.
    pub keys: Option<u64>,
    /// For a rule with a key, how many keys it has room for.
    pub max_keys: Option<u32>,
    /// How often a request's key had no room in the table, and was limited by an estimate.
    pub overflowed: u64,
}

impl RuleStatus {
    pub(super) fn new(active: &ActiveRule, now: Nanos) -> Self {
        let ActiveRule { rule, gate, .. } = active;
        let (found, key_counts) = (gate.status(now), gate.key_counts());
        active.report_found(&found, now);
        let mut refused_at = 0;
        active
            .state
            .counts
            .for_each(|counts| refused_at = refused_at.max(counts.refused_at.load(Relaxed)));
        Self {
            name: active.name.clone(),
            resource: rule.resource.clone(),
            description: rule.to_string(),
            kind: rule.kind(),
            shadow: rule.is_shadow(),
            refused: active.sum(|counts| counts.refused.load(Relaxed)),
            refused_in_shadow: active.sum(|counts| counts.refused_in_shadow.load(Relaxed)),
            last_refusal: refused_at
                .checked_sub(1)
                .map(|then| Duration::from_nanos(now.saturating_sub(then))),
            lacked_key: active.sum(|counts| counts.lacked_key.load(Relaxed)),
            limit: found.usage.map(|usage| usage.limit),
            used: found.usage.map(|usage| usage.used),
            breaker: found.breaker,
            keys: key_counts.map(|(keys, _)| keys),
            max_keys: key_counts.map(|_| rule.scope.max_keys()),
            overflowed: key_counts.map_or(0, |(_, overflowed)| overflowed),
        }
    }
}

impl Sentinel {
    /// The state of every rule, in the order written.
    pub fn rule_status(&self) -> Vec<RuleStatus> {
        self.0.end_overrides(self.0.now());
        let set = self.0.plans.rules();
        set.rules.iter().map(|rule| RuleStatus::new(rule, self.0.now())).collect()
    }

    /// The state of the link to Redis, if the engine has one.
    pub fn cluster_status(&self) -> Option<ClusterStatus> {
        self.0.services.link.as_deref().map(|link| cluster::health(link).0)
    }

    /// Everything that suggests that the rules don't do what was meant, most serious first.
    ///
    /// ```
    /// use tower_sentinel::{DiagnosticKind, Limit, Rules, Sentinel};
    ///
    /// let sentinel = Sentinel::new(Rules::builder().rule("db.qeury", Limit::per_second(5)))?;
    /// drop(sentinel.enter("db.query"));
    ///
    /// assert_eq!(sentinel.diagnostics()[0].kind, DiagnosticKind::NeverMatched);
    /// # Ok::<(), tower_sentinel::RuleError>(())
    /// ```
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut all = self.0.services.events.notes();
        if let Some((_, Some(cause))) = self.0.services.link.as_deref().map(cluster::health) {
            let message =
                format!("Redis can't be used, so cluster rules are decided locally: {cause}");
            all.push(Diagnostic { kind: DiagnosticKind::StoreUnreachable, rule: None, message });
        }
        for rule in &self.0.plans.rules().rules {
            rule.diagnose(self.0.now(), &mut all);
        }
        all.sort_by_key(|diagnostic| diagnostic.kind);
        all
    }
}
