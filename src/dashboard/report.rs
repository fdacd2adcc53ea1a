//! What one replica says of itself.
//!
//! A snapshot takes two rounds. Each replica first names what it would list. Once the page's rows are
//! chosen from all of those, each gives its figures for these rows. So sums are whole, and answers small.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::events::EventView;
use super::history::Range;
use super::journal::{ClientId, Date};
use super::query::{Selection, is_open, is_refusing};
use super::replica::Replica;
use super::views::{AllowanceView, ClusterView, DiagnosticView, RuleView, Totals, TrafficPart};
use crate::{ClientStatus, RuleStatus, Sentinel, Stats, TopClients};

/// How many more items than a page needs a replica names, since other replicas rank them differently.
const SPARE_RESOURCES: usize = 1000;
const SPARE_EVENTS: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) struct Overview {
    pub(super) salt: u64,
    pub(super) uptime_seconds: f64,
    pub(super) traffic: TrafficPart,
    /// Of each list: how many items it has, how many of them match, and the first of those.
    pub(super) resource_counts: [usize; 2],
    pub(super) resources: Vec<(String, u64, Totals)>,
    pub(super) rule_counts: [usize; 2],
    /// With its place in the list, and whether it is refusing.
    pub(super) rules: Vec<(String, usize, bool)>,
    pub(super) diagnostics: Vec<DiagnosticView>,
    pub(super) event_counts: [usize; 2],
    pub(super) events: Vec<EventView>,
    /// The names of rules, each with whether it is in shadow mode.
    pub(super) open_breakers: BTreeSet<(String, bool)>,
    pub(super) refusing: BTreeSet<(String, bool)>,
    pub(super) reload_failures: u64,
    pub(super) cluster: Option<ClusterView>,
}

impl Overview {
    pub(super) fn new(
        sentinel: &Sentinel,
        replica: &Replica,
        selection: &Selection,
        now: Date,
    ) -> Self {
        let (stats, rules, timeline) =
            (sentinel.all_stats(), sentinel.rule_status(), sentinel.timeline());
        let resources = selection.resources(&stats);
        let spare = if replica.fleet.channel.is_some() { SPARE_RESOURCES } else { 0 };
        let first =
            resources.iter().take(selection.end(selection.resources_offset).saturating_add(spare));

        let of_resource = selection.rules_for.as_ref().map(|resource| sentinel.rules_for(resource));
        let mut matching = selection.rules(&rules);
        matching.retain(|rule| of_resource.as_ref().is_none_or(|names| names.contains(&rule.name)));
        let listed = matching
            .iter()
            .enumerate()
            .filter(|(at, rule)| *at < selection.end(selection.rules_offset) || is_refusing(rule));
        let names = |test: fn(&RuleStatus) -> bool| {
            rules.iter().filter(|it| test(it)).map(|it| (it.name.to_string(), it.shadow)).collect()
        };

        let mut events: Vec<_> =
            timeline.iter().map(|it| EventView::of_event(it, &replica.fleet.name)).collect();
        events.retain(|event| selection.events_before.is_none_or(|date| event.at <= date));
        let event_counts = [timeline.len(), events.len()];
        events.drain(
            ..events.len().saturating_sub(
                selection.end(selection.events_offset).saturating_add(SPARE_EVENTS),
            ),
        );
        Self {
            salt: replica.salt,
            uptime_seconds: sentinel.now().as_secs_f64(),
            traffic: traffic(sentinel, selection.resource.as_deref(), &stats, selection.range, now),
            resource_counts: [stats.len(), resources.len()],
            resources: first
                .map(|it| {
                    (it.resource.to_string(), it.in_flight, Totals::new(it.minute, &it.minute_rt))
                })
                .collect(),
            rule_counts: [rules.len(), matching.len()],
            rules: listed
                .map(|(at, rule)| (rule.name.to_string(), at, is_refusing(rule)))
                .collect(),
            diagnostics: sentinel.diagnostics().into_iter().map(Into::into).collect(),
            event_counts,
            events,
            open_breakers: names(is_open),
            refusing: names(is_refusing),
            reload_failures: sentinel.reload_failures(),
            cluster: sentinel.cluster_status().map(Into::into),
        }
    }
}

/// That of the resource of this name, or else of `all` together.
fn traffic(
    sentinel: &Sentinel,
    name: Option<&str>,
    all: &[Stats],
    range: Range,
    now: Date,
) -> TrafficPart {
    let (own, mut sum) = (name.map(|name| sentinel.stats(name)), Stats::default());
    let parts = if own.is_some() { own.as_slice() } else { all };
    for part in parts {
        (sum.minute, sum.minute_rt) = (sum.minute + part.minute, sum.minute_rt + part.minute_rt);
        (sum.total, sum.total_rt) = (sum.total + part.total, sum.total_rt + part.total_rt);
        sum.in_flight += part.in_flight;
    }
    let active =
        parts.iter().filter(|it| range != Range::Minute || it.minute != Default::default());
    TrafficPart {
        is_known: name.is_none_or(|name| sentinel.has_resource(name)),
        in_flight: sum.in_flight,
        minute: Totals::new(sum.minute, &sum.minute_rt),
        total: Totals::new(sum.total, &sum.total_rt),
        steps: range.read(sentinel, active.map(|it| &*it.resource), now),
        rules: name
            .iter()
            .flat_map(|name| sentinel.rules_for(name))
            .map(|it| it.to_string())
            .collect(),
    }
}

/// The rows of a page.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rows {
    pub(super) resources: Vec<String>,
    pub(super) rules: Vec<String>,
    pub(super) range: Range,
    /// That of the replica that asks, so that the others' clocks don't matter.
    pub(super) now: Date,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Figures {
    pub(super) resources: Vec<TrafficPart>,
    pub(super) rules: BTreeMap<String, RuleView>,
}

impl Figures {
    pub(super) fn new(sentinel: &Sentinel, rows: &Rows) -> Self {
        let traffic = |name: &String| traffic(sentinel, Some(name), &[], rows.range, rows.now);
        let rule = |name: &String| {
            let (status, rule) = (sentinel.status_of(name)?, sentinel.rule(name).ok()?);
            let fullest = sentinel
                .named_clients(name)
                .first()
                .filter(|it| it.fullness > 0.0)
                .map(|it| it.status);
            Some((name.clone(), RuleView::new(&status, &rule, fullest)))
        };
        Self {
            resources: rows.resources.iter().map(traffic).collect(),
            rules: rows.rules.iter().filter_map(rule).collect(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ClientsReport {
    pub(super) salt: u64,
    pub(super) clients: Vec<ClientReport>,
    /// Each amount, and how many keys have used it.
    pub(super) spread: Vec<(u64, u64)>,
    /// For a cluster rule: its heaviest clients, what they have used in all, and their excess here.
    pub(super) shared_uses: Vec<(u64, u64, u64)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ClientReport {
    pub(super) id: ClientId,
    pub(super) value: Option<String>,
    pub(super) refused: u64,
    pub(super) allowance: AllowanceView,
}

impl ClientsReport {
    pub(super) fn new(
        sentinel: &Sentinel,
        replica: &Replica,
        rule: &str,
        with_values: bool,
    ) -> Self {
        let report = Self { salt: replica.salt, ..Self::default() };
        let Ok(TopClients { refused, fullest, spread, shared_uses }) = sentinel.clients(rule)
        else {
            return report;
        };
        let unique: BTreeMap<u128, ClientStatus> =
            refused.into_iter().chain(fullest).map(|it| (it.id, it)).collect();
        let client = |it: ClientStatus| ClientReport {
            id: ClientId(it.id),
            value: with_values.then_some(it.value),
            refused: it.refused,
            allowance: it.status.into(),
        };
        Self {
            clients: unique.into_values().map(client).collect(),
            spread: spread.iter().collect(),
            shared_uses: shared_uses
                .iter()
                .filter_map(|it| Some((it.client? as u64, it.used, it.excess)))
                .collect(),
            ..report
        }
    }
}
