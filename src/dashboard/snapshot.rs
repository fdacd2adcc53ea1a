//! Everything that the page shows, for all replicas or for one.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{Query, State};
use serde::Serialize;

use super::access::{App, Operator};
use super::error::Result;
use super::events::{self, EventView};
use super::journal::{self, ClientId, Date, Journal};
use super::overrides::OverrideView;
use super::query::{Page, Selection};
use super::questions::{Gaps, Question};
use super::report::{Figures, Overview, Rows};
use super::views::{ClusterView, DiagnosticView, RuleView, Traffic};
use crate::Stats;

#[derive(Debug, Serialize)]
pub(super) struct Snapshot {
    time: Date,
    uptime_seconds: f64,
    /// When the last step of each history ended, and how long each is.
    history_end: i64,
    step_seconds: u64,
    traffic: Traffic,
    resources: Page<Traffic>,
    rules: Page<RuleView>,
    rule: Option<RuleView>,
    diagnostics: Page<DiagnosticView>,
    diagnostic_kinds: BTreeMap<String, usize>,
    events: Page<EventView>,
    open_breakers: usize,
    /// How many of those are in shadow mode.
    open_shadow_breakers: usize,
    refusing_rules: usize,
    overrides: Vec<OverrideView>,
    holds: Vec<HoldView>,
    reload_failures: u64,
    cluster: Option<ClusterView>,
    /// All that answered, this one first.
    replicas: Vec<String>,
    #[serde(flatten)]
    gaps: Gaps,
    operator: Option<String>,
    has_operators: bool,
}

/// A hold that an operator has made.
#[derive(Debug, Serialize)]
struct HoldView {
    rule: String,
    until: Date,
    fingerprint: Option<String>,
    client: Option<ClientId>,
    value: Option<String>,
    operator: Option<String>,
}

pub(super) async fn serve(
    State(App { sentinel, replica, operator: has_operators }): State<App>,
    operator: Option<Operator>,
    Query(selection): Query<Selection>,
) -> Result<Json<Snapshot>> {
    let (now, range) = (journal::date(sentinel.clock()), selection.range);
    let history_end = 1000 * range.end(&sentinel, now);
    let answers = Question::Overview(selection.clone(), now)
        .ask::<Overview>(&sentinel, &replica, usize::MAX)
        .await?;
    let replicas: Vec<_> = answers.all.iter().map(|(name, _)| name.clone()).collect();
    let salt = answers.all.iter().map(|(_, it)| it.salt).min().unwrap_or(replica.salt);
    let is_shown = |name: &String| selection.replica.as_ref().is_none_or(|chosen| chosen == name);
    let overviews: Vec<_> =
        answers.all.into_iter().filter(|(name, _)| is_shown(name)).map(|(_, it)| it).collect();

    let (resources, rules) =
        (resource_names(&overviews, &selection), rule_names(&overviews, &selection));
    let journal = replica.journal();
    let rows = Rows {
        resources: resources.items.clone(),
        rules: rules.items.iter().chain(&selection.rule).cloned().collect(),
        range,
        now,
    };
    let figures = Question::Figures(rows.clone())
        .ask::<Figures>(&sentinel, &replica, replicas.len() - 1)
        .await?;
    let gaps = answers.gaps.and(figures.gaps);
    let figures: Vec<_> =
        figures.all.into_iter().filter(|(name, _)| is_shown(name)).map(|(_, it)| it).collect();

    let traffic = |at: usize| {
        Traffic::new(
            Some(rows.resources[at].clone()),
            range.steps().0,
            figures.iter().filter_map(|it| it.resources.get(at)),
        )
    };
    let rule = |name: &String| {
        let mut views = figures.iter().filter_map(|it| it.rules.get(name));
        views.next().map(|first| views.fold(first.clone(), RuleView::plus))
    };
    let union = |names: fn(&Overview) -> &BTreeSet<(String, bool)>| {
        overviews.iter().flat_map(names).collect::<BTreeSet<_>>()
    };
    let (open, diagnostics) = (union(|it| &it.open_breakers), diagnostics(&overviews));
    let mut diagnostic_kinds = BTreeMap::new();
    diagnostics.iter().for_each(|it| *diagnostic_kinds.entry(it.kind.clone()).or_default() += 1);
    let (is_operator, listed) = (operator.is_some(), rules.items.len());
    Ok(Json(Snapshot {
        time: now,
        uptime_seconds: overviews.first().map_or(0.0, |it| it.uptime_seconds),
        history_end,
        step_seconds: range.steps().1,
        traffic: Traffic::new(
            selection.resource.clone(),
            range.steps().0,
            overviews.iter().map(|it| &it.traffic),
        ),
        resources: resources.with_items((0..rows.resources.len()).map(traffic).collect()),
        rules: rules.with_items(rows.rules[..listed].iter().filter_map(rule).collect()),
        rule: selection.rule.as_ref().and_then(rule),
        diagnostics: selection.page([0; 2], diagnostics, selection.diagnostics_offset),
        diagnostic_kinds,
        events: timeline(&overviews, &journal, &selection, |it| {
            EventView::of_action(it, is_operator, salt, now)
        }),
        open_breakers: open.len(),
        open_shadow_breakers: open.iter().filter(|(_, is_shadow)| *is_shadow).count(),
        refusing_rules: union(|it| &it.refusing).iter().filter(|(_, is_shadow)| !is_shadow).count(),
        overrides: OverrideView::all(&sentinel, &journal, is_operator),
        holds: holds(&journal, now, is_operator, salt)
            .into_iter()
            .filter(|it| sentinel.generation_of(&it.rule).is_some())
            .collect(),
        reload_failures: overviews.iter().map(|it| it.reload_failures).sum(),
        cluster: overviews.iter().filter_map(|it| it.cluster).reduce(ClusterView::plus),
        replicas,
        gaps,
        operator: operator.map(|it| it.0),
        has_operators: has_operators.is_some(),
    }))
}

/// The most items that any replica has in a list, and the most that match.
fn most(overviews: &[Overview], counts: impl Fn(&Overview) -> [usize; 2]) -> [usize; 2] {
    overviews.iter().map(counts).fold([0; 2], |a, b| [a[0].max(b[0]), a[1].max(b[1])])
}

fn resource_names(overviews: &[Overview], selection: &Selection) -> Page<String> {
    let mut sums = BTreeMap::<&str, Stats>::new();
    for (name, in_flight, minute) in overviews.iter().flat_map(|it| &it.resources) {
        let sum = sums
            .entry(name)
            .or_insert_with(|| Stats { resource: name.as_str().into(), ..Stats::default() });
        sum.in_flight += in_flight;
        minute.add_to(&mut sum.minute, &mut sum.minute_rt);
    }
    let sums: Vec<_> = sums.into_values().collect();
    let names = selection.resources(&sums).iter().map(|it| it.resource.to_string()).collect();
    selection.page(most(overviews, |it| it.resource_counts), names, selection.resources_offset)
}

/// In the order written. Of one resource's rules, those that refuse come first.
fn rule_names(overviews: &[Overview], selection: &Selection) -> Page<String> {
    let mut ranks = BTreeMap::<&String, (bool, usize)>::new();
    for (name, place, is_refusing) in overviews.iter().flat_map(|it| &it.rules) {
        let rank = (!(*is_refusing && selection.rules_for.is_some()), *place);
        ranks.entry(name).and_modify(|least| *least = rank.min(*least)).or_insert(rank);
    }
    let mut names: Vec<_> = ranks.keys().map(|name| (*name).clone()).collect();
    names.sort_by_key(|name| ranks[name]);
    selection.page(most(overviews, |it| it.rule_counts), names, selection.rules_offset)
}

/// One of each kind for each rule. A rule that has matched on any replica has matched.
fn diagnostics(overviews: &[Overview]) -> Vec<DiagnosticView> {
    let mut found = BTreeMap::<_, (usize, Vec<&DiagnosticView>, BTreeSet<usize>)>::new();
    for (replica, overview) in overviews.iter().enumerate() {
        for (place, it) in overview.diagnostics.iter().enumerate() {
            let (_, first, replicas) =
                found.entry((&it.kind, &it.rule)).or_insert((place, Vec::new(), BTreeSet::new()));
            replicas.insert(replica);
            first.extend((replicas.len() == 1).then_some(it));
        }
    }
    found.retain(|(kind, _), (.., replicas)| {
        *kind != "NeverMatched" || replicas.len() == overviews.len()
    });
    let mut all: Vec<_> = found
        .into_values()
        .flat_map(|(place, first, _)| first.into_iter().map(move |it| (it.rank, place, it)))
        .collect();
    all.sort();
    all.into_iter().map(|(.., it)| it.clone()).collect()
}

fn timeline(
    overviews: &[Overview],
    journal: &Journal,
    selection: &Selection,
    view: impl Fn(&journal::Action) -> EventView,
) -> Page<EventView> {
    let actions: Vec<_> = journal
        .actions
        .iter()
        .filter(|it| selection.events_before.is_none_or(|date| it.at <= date))
        .map(view)
        .collect();
    let is_news =
        |event: &&EventView| !journal.actions.iter().any(|action| event.is_effect_of(action));
    // What a replica has not sent is counted as if no other had it too.
    let unsent = overviews.iter().map(|it| it.event_counts[1] - it.events.len()).max().unwrap_or(0);
    let later =
        overviews.iter().map(|it| it.event_counts[0] - it.event_counts[1]).max().unwrap_or(0)
            + journal.actions.len()
            - actions.len();
    let events = overviews.iter().flat_map(|it| it.events.iter().filter(is_news).cloned());
    let all = events::merge(actions.into_iter().chain(events).collect());
    selection.page([all.len() + unsent + later, all.len() + unsent], all, selection.events_offset)
}

fn holds(journal: &Journal, now: Date, is_operator: bool, salt: u64) -> Vec<HoldView> {
    let mut longest = BTreeMap::new();
    for (change, until) in journal
        .changes
        .iter()
        .filter_map(|it| Some((it, it.held_until().filter(|until| now < *until)?)))
    {
        let (client, known) =
            (change.client.as_ref(), longest.get(&(&change.rule, change.client_id())));
        if known.is_none_or(|known: &HoldView| known.until < until) {
            let hold = HoldView {
                rule: change.rule.clone(),
                until,
                fingerprint: client.map(|it| it.id.fingerprint(salt)),
                client: change.client_id().filter(|_| is_operator),
                value: client.filter(|_| is_operator).map(|it| it.value.clone()),
                operator: is_operator.then(|| change.operator.clone()),
            };
            longest.insert((&change.rule, change.client_id()), hold);
        }
    }
    longest.into_values().collect()
}
