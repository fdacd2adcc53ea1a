//! A rule's clients on all replicas.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};

use super::access::{App, Operator};
use super::error::{ApiError, Result};
use super::journal::ClientId;
use super::questions::{Gaps, Question};
use super::report::{ClientReport, ClientsReport};
use super::views::AllowanceView;
use crate::Spread;
use crate::rule::{Rule, Time, Window};
use crate::window::Unit;

const LISTED: usize = 20;

#[derive(Deserialize)]
pub(super) struct Parameters {
    rule: String,
    replica: Option<String>,
    /// Asks how many clients this limit would refuse.
    limit: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct ClientsView {
    rule: String,
    refused: Vec<ClientView>,
    fullest: Vec<ClientView>,
    spread: SpreadView,
    replicas: Vec<String>,
    #[serde(flatten)]
    gaps: Gaps,
}

#[derive(Serialize)]
struct ClientView {
    fingerprint: String,
    /// These two are for operators.
    key: Option<String>,
    client: Option<ClientId>,
    refused: u64,
    #[serde(flatten)]
    allowance: AllowanceView,
}

#[derive(Serialize)]
struct SpreadView {
    period: Option<String>,
    /// The time that the uses are of, in words.
    when: String,
    /// The rule's own.
    limit: Option<u64>,
    /// Each amount that has been used, and by how many clients.
    uses: Vec<(u64, u64)>,
    /// Whether use includes what the rule would have refused. Otherwise it ends at the limit.
    includes_refused: bool,
    /// Clients that have used less than this may be left out.
    complete_from: u64,
    over: Option<Over>,
}

#[derive(Serialize)]
struct Over {
    limit: u64,
    clients: u64,
    #[serde(rename = "use")]
    amount: u64,
}

pub(super) async fn serve(
    State(App { sentinel, replica, .. }): State<App>,
    operator: Option<Operator>,
    Query(Parameters { rule: name, replica: chosen, limit }): Query<Parameters>,
) -> Result<Json<ClientsView>> {
    let rule = sentinel.rule(&name)?;
    if rule.by().is_none() {
        return Err(ApiError::invalid(format!("rule {name:?} has no key, so it has no clients")));
    }
    let question = Question::Clients { rule: name.clone(), with_values: operator.is_some() };
    let answers = question.ask::<ClientsReport>(&sentinel, &replica, usize::MAX).await?;
    let salt = answers.all.iter().map(|(_, it)| it.salt).min().unwrap_or(replica.salt);
    let shown =
        answers.all.iter().filter(|(name, _)| chosen.as_ref().is_none_or(|chosen| chosen == name));
    let reports: Vec<_> = shown.map(|(_, report)| report).collect();

    let view = |it: &ClientReport| ClientView {
        fingerprint: it.id.fingerprint(salt),
        key: it.value.clone().filter(|_| operator.is_some()),
        client: operator.as_ref().map(|_| it.id),
        refused: it.refused,
        allowance: it.allowance,
    };
    let mut clients = merge(&reports);
    clients.sort_by_key(|it| Reverse((it.allowance.fullness(), it.refused)));
    let fullest =
        clients.iter().filter(|it| !it.allowance.is_empty()).take(LISTED).map(view).collect();
    clients.sort_by_key(|it| Reverse(it.refused));
    let refused = clients.iter().filter(|it| it.refused > 0).take(LISTED).map(view).collect();

    let (spread, complete_from) = if rule.is_cluster() && reports.len() > 1 {
        shared_spread(&reports)
    } else {
        (spread(&reports), 0)
    };
    let spread = SpreadView {
        period: rule.period().map(|period| Time(period).to_string()),
        when: when(&rule),
        limit: rule.amount(),
        uses: spread.iter().collect(),
        includes_refused: rule.is_shadow()
            && rule.limit().is_some_and(|it| it.period.is_some() && !it.is_paced()),
        complete_from,
        over: limit.map(|limit| Over {
            limit,
            clients: spread.clients_over(limit),
            amount: spread.use_over(limit),
        }),
    };
    let replicas = answers.all.iter().map(|(name, _)| name.clone()).collect();
    Ok(Json(ClientsView { rule: name, refused, fullest, spread, replicas, gaps: answers.gaps }))
}

fn when(rule: &Rule) -> String {
    let calendar = rule
        .limit()
        .filter(|it| it.window.kind == Window::Calendar)
        .and_then(|it| Unit::of(it.period?));
    match (rule.period(), calendar) {
        (_, Some(unit)) => format!("this {unit:?}").to_lowercase(),
        (Some(period), None) => format!("in the last {}", Time(period)),
        (None, None) => "at this moment".into(),
    }
}

/// A client's refusals add up, and its allowance is the fullest that any replica has.
fn merge(reports: &[&ClientsReport]) -> Vec<ClientReport> {
    let mut clients = BTreeMap::<ClientId, ClientReport>::new();
    for client in reports.iter().flat_map(|it| &it.clients) {
        let sum = clients
            .entry(client.id)
            .or_insert_with(|| ClientReport { refused: 0, ..client.clone() });
        sum.refused += client.refused;
        sum.allowance =
            std::cmp::max_by_key(sum.allowance, client.allowance, AllowanceView::fullness);
    }
    clients.into_values().collect()
}

/// Under a local rule, a client has an allowance on each replica, and each counts.
fn spread(reports: &[&ClientsReport]) -> Spread {
    let mut spread = Spread::default();
    reports.iter().flat_map(|it| &it.spread).for_each(|&(used, clients)| spread.add(used, clients));
    spread
}

/// Under a cluster rule a client counts once. Also gives the use from which no client is left out.
fn shared_spread(reports: &[&ClientsReport]) -> (Spread, u64) {
    let mut uses = HashMap::<u64, (u64, u64)>::new();
    for &(client, used, excess) in reports.iter().flat_map(|it| &it.shared_uses) {
        let sum = uses.entry(client).or_default();
        *sum = (sum.0.max(used), sum.1 + excess);
    }
    let mut spread = Spread::default();
    uses.into_values().for_each(|(used, excess)| spread.add(used + excess, 1));
    let is_cut = |it: &&&ClientsReport| {
        it.spread.iter().map(|(_, clients)| clients).sum::<u64>() > it.shared_uses.len() as u64
    };
    let lightest = reports.iter().filter(is_cut).filter_map(|it| it.shared_uses.last());
    (spread, lightest.map(|(_, used, excess)| used + excess + 1).max().unwrap_or(0))
}
