//! The engine's types as the JSON API shows them. They stand apart so that a change to the engine
//! does not change the API unnoticed.

use std::time::Duration;

use serde::Serialize;

use crate::{Bucket, ClusterStatus, Counts, Diagnostic, RtHistogram, RuleStatus, Stats};

/// The engine's minute, less the second that is still running.
const SECONDS: usize = 59;

fn millis(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_nanos() as f64 / 1e6)
}

/// The traffic of one resource, or of several together.
#[derive(Debug, Serialize)]
pub(super) struct Traffic {
    name: Option<String>,
    in_flight: u64,
    minute: Summary,
    total: Summary,
    history: History,
}

impl Traffic {
    pub(super) fn new(name: Option<&str>, parts: &[Stats], history: History) -> Self {
        Self {
            name: name.map(str::to_owned),
            in_flight: parts.iter().map(|stats| stats.in_flight).sum(),
            minute: Summary::of(parts.iter().map(|stats| (stats.minute, stats.minute_rt))),
            total: Summary::of(parts.iter().map(|stats| (stats.total, stats.total_rt))),
            history,
        }
    }
}

#[derive(Debug, Serialize)]
struct Summary {
    pass: u64,
    block: u64,
    complete: u64,
    exception: u64,
    mean_rt_ms: Option<f64>,
    p50_rt_ms: Option<f64>,
    p99_rt_ms: Option<f64>,
}

impl Summary {
    fn of(parts: impl Iterator<Item = (Counts, RtHistogram)>) -> Self {
        let (counts, rt) = parts.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).unwrap_or_default();
        Self {
            pass: counts.pass,
            block: counts.block,
            complete: counts.complete,
            exception: counts.exception,
            mean_rt_ms: millis(counts.mean_rt()),
            p50_rt_ms: millis(rt.percentile(50.0)),
            p99_rt_ms: millis(rt.percentile(99.0)),
        }
    }
}

/// One value for each finished second, oldest first.
#[derive(Debug, Serialize)]
pub(super) struct History {
    pass: Vec<u64>,
    block: Vec<u64>,
    exception: Vec<u64>,
    mean_rt_ms: Vec<Option<f64>>,
}

impl History {
    pub(super) fn new(now: Duration, buckets: impl Iterator<Item = Bucket>) -> Self {
        let mut seconds = [Counts::default(); SECONDS];
        for bucket in buckets {
            let age = now.as_secs().saturating_sub(bucket.start.as_secs());
            if (1..=SECONDS as u64).contains(&age) {
                let second = &mut seconds[SECONDS - age as usize];
                *second = *second + bucket.counts;
            }
        }
        Self {
            pass: seconds.iter().map(|second| second.pass).collect(),
            block: seconds.iter().map(|second| second.block).collect(),
            exception: seconds.iter().map(|second| second.exception).collect(),
            mean_rt_ms: seconds.iter().map(|second| millis(second.mean_rt())).collect(),
        }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct RuleView {
    name: String,
    resource: String,
    description: String,
    kind: String,
    shadow: bool,
    refused: u64,
    refused_in_shadow: u64,
    lacked_key: u64,
    limit: Option<u64>,
    used: Option<u64>,
    breaker: Option<String>,
    keys: Option<u64>,
    max_keys: Option<u32>,
    overflowed: u64,
}

impl From<&RuleStatus> for RuleView {
    fn from(rule: &RuleStatus) -> Self {
        Self {
            name: rule.name.to_string(),
            resource: rule.resource.clone(),
            description: rule.description.clone(),
            kind: rule.kind.to_string(),
            shadow: rule.shadow,
            refused: rule.refused,
            refused_in_shadow: rule.refused_in_shadow,
            lacked_key: rule.lacked_key,
            limit: rule.limit,
            used: rule.used,
            breaker: rule.breaker.map(|state| state.to_string()),
            keys: rule.keys,
            max_keys: rule.max_keys,
            overflowed: rule.overflowed,
        }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct DiagnosticView {
    kind: String,
    rule: Option<String>,
    message: String,
}

impl From<Diagnostic> for DiagnosticView {
    fn from(Diagnostic { kind, rule, message }: Diagnostic) -> Self {
        Self { kind: format!("{kind:?}"), rule: rule.as_deref().map(str::to_owned), message }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct ClusterView {
    connected: bool,
    replicas: u32,
    calls: u64,
    failures: u64,
    local_decisions: u64,
}

impl From<ClusterStatus> for ClusterView {
    fn from(status: ClusterStatus) -> Self {
        let ClusterStatus { connected, replicas, calls, failures, local_decisions, .. } = status;
        Self { connected, replicas, calls, failures, local_decisions }
    }
}
