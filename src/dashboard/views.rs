//! The engine's types as the JSON API shows them, and how those of several replicas add up. They stand
//! apart so that a change to the engine does not change the API unnoticed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::{self, Sums, counts_of, sums_of};
use super::query::is_refusing;
use crate::{
    AllowanceStatus, BreakerState, ClusterStatus, Counts, Diagnostic, RtHistogram, RuleStatus,
    Stats,
};

fn millis(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_nanos() as f64 / 1e6)
}

/// Counts and response times, as replicas send them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Totals(Sums, Vec<(usize, u64)>);

impl Totals {
    pub(super) fn new(counts: Counts, rt: &RtHistogram) -> Self {
        Self(sums_of(counts), rt.to_sparse())
    }

    pub(super) fn add_to(&self, counts: &mut Counts, rt: &mut RtHistogram) {
        (*counts, *rt) = (*counts + counts_of(self.0), *rt + RtHistogram::from_sparse(&self.1));
    }
}

/// One replica's part of some [`Traffic`].
#[derive(Serialize, Deserialize)]
pub(super) struct TrafficPart {
    pub(super) is_known: bool,
    pub(super) in_flight: u64,
    pub(super) minute: Totals,
    pub(super) total: Totals,
    pub(super) steps: Vec<Sums>,
    pub(super) rules: Vec<String>,
}

/// The traffic of one resource, or of several together.
#[derive(Debug, Serialize)]
pub(super) struct Traffic {
    name: Option<String>,
    /// Whether any replica has had a request for it.
    known: bool,
    in_flight: u64,
    minute: Summary,
    total: Summary,
    history: History,
    /// The rules that can apply to it.
    rules: Vec<String>,
}

impl Traffic {
    pub(super) fn new<'a>(
        name: Option<String>,
        steps: usize,
        parts: impl Iterator<Item = &'a TrafficPart>,
    ) -> Self {
        let (mut stats, mut steps, mut known, mut rules) =
            (Stats::default(), vec![Sums::default(); steps], false, Vec::new());
        for part in parts {
            part.minute.add_to(&mut stats.minute, &mut stats.minute_rt);
            part.total.add_to(&mut stats.total, &mut stats.total_rt);
            steps.iter_mut().zip(&part.steps).for_each(|(sums, more)| history::add(sums, *more));
            (stats.in_flight, known) = (stats.in_flight + part.in_flight, known || part.is_known);
            rules.extend(part.rules.iter().cloned());
        }
        rules.sort_unstable();
        rules.dedup();
        let (minute, total) = (
            Summary::new(stats.minute, &stats.minute_rt),
            Summary::new(stats.total, &stats.total_rt),
        );
        Self {
            name,
            known,
            in_flight: stats.in_flight,
            minute,
            total,
            history: History::new(&steps),
            rules,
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
    fn new(counts: Counts, rt: &RtHistogram) -> Self {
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

/// One value for each finished step, oldest first.
#[derive(Debug, Serialize)]
struct History {
    pass: Vec<u64>,
    block: Vec<u64>,
    exception: Vec<u64>,
    mean_rt_ms: Vec<Option<f64>>,
}

impl History {
    fn new(steps: &[Sums]) -> Self {
        let steps = || steps.iter().copied().map(counts_of);
        Self {
            pass: steps().map(|step| step.pass).collect(),
            block: steps().map(|step| step.block).collect(),
            exception: steps().map(|step| step.exception).collect(),
            mean_rt_ms: steps().map(|step| millis(step.mean_rt())).collect(),
        }
    }
}

/// In the order of seriousness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BreakerView {
    Closed,
    HalfOpen,
    Open,
}

impl From<BreakerState> for BreakerView {
    fn from(state: BreakerState) -> Self {
        match state {
            BreakerState::Closed => Self::Closed,
            BreakerState::HalfOpen => Self::HalfOpen,
            BreakerState::Open => Self::Open,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct AllowanceView {
    limit: u64,
    pub(super) used: u64,
    remaining: u64,
    pub(super) resets_in_seconds: f64,
    pub(super) held_for_seconds: Option<f64>,
    breaker: Option<BreakerView>,
}

impl From<AllowanceStatus> for AllowanceView {
    fn from(status: AllowanceStatus) -> Self {
        Self {
            limit: status.limit,
            used: status.used,
            remaining: status.remaining,
            resets_in_seconds: status.resets_in.as_secs_f64(),
            held_for_seconds: status.held_for.map(|time| time.as_secs_f64()),
            breaker: status.breaker.map(Into::into),
        }
    }
}

impl AllowanceView {
    pub(super) fn is_empty(&self) -> bool {
        self.used == 0
            && self.held_for_seconds.is_none()
            && self.breaker <= Some(BreakerView::Closed)
    }

    /// Orders allowances from the emptiest to those that are held.
    pub(super) fn fullness(&self) -> impl Ord + use<> {
        let share = (u128::from(self.used) << 32) / u128::from(self.limit.max(1));
        (self.held_for_seconds.is_some(), self.breaker, share)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RuleView {
    name: String,
    resource: String,
    description: String,
    kind: String,
    /// The parts of its key.
    by: Vec<String>,
    cluster: bool,
    shadow: bool,
    refusing: bool,
    refused: u64,
    refused_in_shadow: u64,
    lacked_key: u64,
    limit: Option<u64>,
    used: Option<u64>,
    breaker: Option<BreakerView>,
    keys: Option<u64>,
    max_keys: Option<u64>,
    overflowed: u64,
    /// Of all its allowances, on any replica, the one that is closest to its limit.
    fullest: Option<AllowanceView>,
    /// How many replicas have it, and whether they have it differently.
    replicas: u32,
    differs: bool,
}

impl RuleView {
    pub(super) fn new(
        status: &RuleStatus,
        rule: &crate::Rule,
        fullest: Option<AllowanceStatus>,
    ) -> Self {
        Self {
            name: status.name.to_string(),
            resource: status.resource.clone(),
            description: status.description.clone(),
            kind: status.kind.to_string(),
            by: rule.by().iter().flat_map(|key| key.parts()).map(ToString::to_string).collect(),
            cluster: rule.is_cluster(),
            shadow: status.shadow,
            refusing: is_refusing(status),
            refused: status.refused,
            refused_in_shadow: status.refused_in_shadow,
            lacked_key: status.lacked_key,
            limit: status.limit,
            used: status.used,
            breaker: status.breaker.map(Into::into),
            keys: status.keys,
            max_keys: status.max_keys.map(Into::into),
            overflowed: status.overflowed,
            fullest: fullest.map(Into::into).or(status.limit.zip(status.used).map(
                |(limit, used)| AllowanceView {
                    limit,
                    used,
                    remaining: limit.saturating_sub(used),
                    ..AllowanceView::default()
                },
            )),
            replicas: 1,
            differs: false,
        }
    }

    /// Adds the same rule on another replica. Both have the same allowances if it is a cluster rule.
    pub(super) fn plus(self, other: &Self) -> Self {
        let both = |a: Option<u64>, b: Option<u64>| {
            a.into_iter()
                .chain(b)
                .reduce(|a, b| if self.cluster { a.max(b) } else { a.saturating_add(b) })
        };
        Self {
            refusing: self.refusing || other.refusing,
            refused: self.refused + other.refused,
            refused_in_shadow: self.refused_in_shadow + other.refused_in_shadow,
            lacked_key: self.lacked_key + other.lacked_key,
            limit: both(self.limit, other.limit),
            used: both(self.used, other.used),
            breaker: self.breaker.max(other.breaker),
            keys: both(self.keys, other.keys),
            max_keys: both(self.max_keys, other.max_keys),
            overflowed: self.overflowed + other.overflowed,
            fullest: self
                .fullest
                .into_iter()
                .chain(other.fullest)
                .max_by_key(AllowanceView::fullness),
            replicas: self.replicas + other.replicas,
            differs: self.differs
                || (&self.description, &self.resource, self.shadow)
                    != (&other.description, &other.resource, other.shadow),
            ..self
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct DiagnosticView {
    /// Zero is the most serious.
    pub(super) rank: u8,
    pub(super) kind: String,
    pub(super) rule: Option<String>,
    message: String,
}

impl From<Diagnostic> for DiagnosticView {
    fn from(Diagnostic { kind, rule, message }: Diagnostic) -> Self {
        Self {
            rank: kind as u8,
            kind: format!("{kind:?}"),
            rule: rule.as_deref().map(str::to_owned),
            message,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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

impl ClusterView {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            connected: self.connected && other.connected,
            replicas: self.replicas.max(other.replicas),
            calls: self.calls + other.calls,
            failures: self.failures + other.failures,
            local_decisions: self.local_decisions + other.local_decisions,
        }
    }
}
