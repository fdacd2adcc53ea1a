//! Which metrics there are, and where each comes from.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::families::Families;
use crate::{BreakerState, ClusterStatus, Diagnostic, RuleStatus, Sentinel, Stats};

/// An engine's metrics, for a `prometheus-client` registry.
///
/// Their names start with `sentinel_`. To put several engines in one registry, give each a
/// sub-registry with its own prefix. With thousands of resources, encode the registry on a
/// blocking thread, as [`route`](super::route) does.
///
/// ```
/// use prometheus_client::{encoding::text::encode, registry::Registry};
/// use tower_sentinel::{Limit, Sentinel, metrics::SentinelCollector};
///
/// let sentinel = Sentinel::new(Limit::per_second(100))?;
/// let mut registry = Registry::default();
/// registry.register_collector(Box::new(SentinelCollector::new(&sentinel)));
///
/// drop(sentinel.enter("db.query"));
///
/// let mut text = String::new();
/// encode(&mut text, &registry)?;
/// assert!(text.contains(r#"sentinel_requests_total{resource="db.query",outcome="pass"} 1"#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct SentinelCollector(Sentinel);

impl SentinelCollector {
    /// A collector that reads `sentinel` at each scrape.
    pub fn new(sentinel: &Sentinel) -> Self {
        Self(sentinel.clone())
    }
}

impl Collector for SentinelCollector {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut Families(encoder);
        resources(out, &self.0.all_stats())?;
        rules(out, &self.0.rule_status())?;
        diagnostics(out, &self.0.diagnostics())?;
        out.counter(
            "sentinel_reload_failures",
            "Reloads that failed and left the old rules in force.",
            [(NO_LABELS, self.0.reload_failures())],
        )?;
        self.0.cluster_status().map_or(Ok(()), |status| cluster(out, &status))
    }
}

const NO_LABELS: [(&str, &str); 0] = [];

fn resources(out: &mut Families<'_>, all: &[Stats]) -> fmt::Result {
    let labelled = || all.iter().map(|stats| ([("resource", &*stats.resource)], stats));
    out.counter(
        "sentinel_requests",
        "Requests that were admitted (pass) or refused (block).",
        labelled().flat_map(|([resource], stats)| {
            [("pass", stats.total.pass), ("block", stats.total.block)]
                .map(|(outcome, count)| ([resource, ("outcome", outcome)], count))
        }),
    )?;
    out.counter(
        "sentinel_exceptions",
        "Admitted requests that failed.",
        labelled().map(|(labels, stats)| (labels, stats.total.exception)),
    )?;
    out.gauge(
        "sentinel_requests_in_flight",
        "Admitted requests that have no response yet.",
        labelled().map(|(labels, stats)| (labels, stats.in_flight)),
    )?;
    out.histogram(
        "sentinel_response_time",
        "The time from the start of an admitted call to the head of its response.",
        labelled().map(|(labels, it)| (labels, it.total.rt_sum.as_secs_f64(), &it.total_rt)),
    )
}

fn rules(out: &mut Families<'_>, all: &[RuleStatus]) -> fmt::Result {
    let kinds: Vec<String> = all.iter().map(|rule| rule.kind.to_string()).collect();
    let each = |value: fn(&RuleStatus) -> Option<u64>| {
        all.iter().zip(&kinds).filter_map(move |(rule, kind)| {
            Some(([("rule", &*rule.name), ("kind", kind.as_str())], value(rule)?))
        })
    };
    out.counter(
        "sentinel_rule_refusals",
        "Refusals that named the rule.",
        each(|rule| Some(rule.refused)),
    )?;
    out.counter(
        "sentinel_rule_shadow_refusals",
        "Requests that the rule would have refused, had it not been in shadow mode.",
        each(|rule| Some(rule.refused_in_shadow)),
    )?;
    out.counter(
        "sentinel_rule_missing_keys",
        "Requests that lacked one of the rule's keys, or gave it twice.",
        each(|rule| Some(rule.lacked_key)),
    )?;
    out.gauge(
        "sentinel_rule_limit",
        "The limit of a rule with one allowance, after warm-up or as adapted.",
        each(|rule| rule.limit),
    )?;
    out.gauge(
        "sentinel_rule_used",
        "How much of the rule's limit is spent.",
        each(|rule| rule.used),
    )?;
    out.gauge("sentinel_rule_keys", "Keys that the rule holds.", each(|rule| rule.keys))?;
    out.gauge(
        "sentinel_rule_max_keys",
        "Keys that the rule has room for.",
        each(|rule| rule.max_keys.map(u64::from)),
    )?;
    out.counter(
        "sentinel_rule_key_overflows",
        "Requests whose key had no room in the rule's table of keys.",
        each(|rule| rule.keys.map(|_| rule.overflowed)),
    )?;

    let states = [BreakerState::Closed, BreakerState::HalfOpen, BreakerState::Open]
        .map(|state| (state, state.to_string()));
    out.gauge(
        "sentinel_breaker_state",
        "1 for the state that the breaker is in; with a key, the worst state of any key.",
        all.iter().filter(|rule| rule.breaker.is_some()).flat_map(|rule| {
            states.iter().map(|(state, name)| {
                let labels = [("rule", &*rule.name), ("state", name.as_str())];
                (labels, u64::from(rule.breaker == Some(*state)))
            })
        }),
    )
}

/// `all` is ordered by kind.
fn diagnostics(out: &mut Families<'_>, all: &[Diagnostic]) -> fmt::Result {
    out.gauge(
        "sentinel_diagnostics",
        "Signs that the rules don't do what was meant.",
        all.chunk_by(|a, b| a.kind == b.kind)
            .map(|alike| ([("kind", format!("{:?}", alike[0].kind))], alike.len() as u64)),
    )
}

fn cluster(out: &mut Families<'_>, status: &ClusterStatus) -> fmt::Result {
    out.gauge(
        "sentinel_cluster_connected",
        "1 while Redis is reachable.",
        [(NO_LABELS, status.connected.into())],
    )?;
    out.gauge(
        "sentinel_cluster_replicas",
        "Replicas that share the cluster rules, as last known.",
        [(NO_LABELS, status.replicas.into())],
    )?;
    out.counter(
        "sentinel_cluster_calls",
        "Calls to Redis that were made for rules.",
        [(NO_LABELS, status.calls)],
    )?;
    out.counter(
        "sentinel_cluster_failures",
        "How often a node became slow, a connection failed, or a request missed its deadline.",
        [(NO_LABELS, status.failures)],
    )?;
    out.counter(
        "sentinel_cluster_local_decisions",
        "Decisions that cluster rules made without Redis because of a fault.",
        [(NO_LABELS, status.local_decisions)],
    )
}
