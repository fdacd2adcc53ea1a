//! Looking up a client or a breaker, and resetting, holding or releasing it.

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::access::{App, Operator};
use super::acting::parse_time;
use super::error::{ApiError, Result};
use super::events::roughly;
use super::journal::{
    self, Action, AllowanceChange, ClientId, Date, Edit, Journal, NamedClient, Undo,
};
use super::questions::{Answers, Gaps, Peeked, Question, Target};
use super::views::AllowanceView;
use crate::rule::LimitSpec;
use crate::{AllowanceErrorKind, Rule, RuleKind, Sentinel};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Body {
    rule: String,
    /// One value, or a list with one for each part of the key.
    #[serde(default)]
    key: Value,
    client: Option<ClientId>,
    action: Verb,
    time: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Peek,
    Reset,
    Hold,
    Release,
}

#[derive(Serialize)]
pub(super) struct AllowanceResponse {
    rule: String,
    key: Option<String>,
    client: Option<ClientId>,
    /// That of the replica on which it is fullest.
    #[serde(flatten)]
    allowance: AllowanceView,
    replicas: Vec<OnReplica>,
    /// What was done, or would be.
    change: Option<String>,
    can_be_undone: bool,
    /// What to give `api/undo`.
    undo: Option<u64>,
    #[serde(flatten)]
    gaps: Gaps,
}

#[derive(Serialize)]
struct OnReplica {
    name: String,
    /// `None` if the replica can't tell which of its keys the client is.
    allowance: Option<AllowanceView>,
}

fn values(key: Value) -> Result<Vec<String>> {
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(ApiError::invalid(
            "`key` must be text, or a list with a text for each part of the rule's key",
        )),
    };
    match key {
        Value::Null => Ok(Vec::new()),
        Value::Array(parts) => parts.into_iter().map(text).collect(),
        one => Ok(vec![text(one)?]),
    }
}

pub(super) async fn act(
    State(app): State<App>,
    Operator(operator): Operator,
    body: Result<Json<Body>, JsonRejection>,
) -> Result<Json<AllowanceResponse>> {
    let Json(Body { rule: name, key, client, action: verb, time, dry_run }) = body?;
    let (App { sentinel, replica, .. }, mut target) =
        (&app, Target { rule: name.clone(), values: values(key)?, client });
    let rule = sentinel.rule(&name)?;
    let time = match (verb, time.as_deref().map(parse_time).transpose()?) {
        (Verb::Hold, None) => {
            return Err(ApiError::invalid("a hold needs a `time`, such as \"10min\""));
        }
        (_, time) => time.unwrap_or_default(),
    };
    if rule.by().is_none() {
        target.values.retain(|value| !value.is_empty());
    }
    let is_by_id = target.values.is_empty() && client.is_some() && rule.by().is_some();
    match target.handle(sentinel).peek().await {
        // Another replica may know the client.
        Err(error) if is_by_id && error.kind() == AllowanceErrorKind::InvalidKey => {}
        peeked => _ = peeked?,
    }
    if !is_by_id {
        let id = ClientId(target.handle(sentinel).client_name()?.id);
        target.client = rule.by().map(|_| id);
    }
    let peek = || Question::Peek(target.clone()).ask::<Peeked>(sentinel, replica, usize::MAX);
    let before = peek().await?;
    let known = before.all.iter().flat_map(|(_, it)| it).map(|(_, value)| value.clone());
    let journal = replica.journal();
    let recorded = journal
        .actions
        .iter()
        .filter_map(|it| it.client.clone())
        .filter(|it| Some(it.id) == target.client);
    let value =
        known.chain(recorded.map(|it| it.value)).find(|it| !it.is_empty()).unwrap_or_default();
    let client = target.client.map(|id| NamedClient { id, value });
    if verb == Verb::Peek {
        return Ok(Json(AllowanceResponse::new(name, client, before, None)));
    }

    let now = journal::date(sentinel.clock());
    let is_breaker = rule.kind() == RuleKind::Breaker && client.is_none();
    let what = if client.is_some() {
        "a client"
    } else if is_breaker {
        "the breaker"
    } else {
        "the rule"
    };
    let (text, edit) = match verb {
        Verb::Hold if is_breaker => (
            format!("Forced the breaker open for {}", roughly(time)),
            Edit::Hold { until: after(now, time.as_secs_f64()) },
        ),
        Verb::Hold => (
            format!("Held {what} for {}", roughly(time)),
            Edit::Hold { until: after(now, time.as_secs_f64()) },
        ),
        Verb::Reset => (format!("Reset {what}"), Edit::Reset),
        _ => (format!("Released {what}"), Edit::Release),
    };
    let held_for =
        before.all.iter().filter_map(|(_, it)| it.as_ref()?.0.held_for_seconds).fold(0.0, f64::max);
    let text = match verb {
        Verb::Hold if rule.is_shadow() => text + ", which refuses nothing in shadow mode",
        Verb::Hold if held_for > time.as_secs_f64() => text + ", within a longer hold that stays",
        _ => text,
    };
    let undo = undo(&edit, &before, &rule, now);
    let action =
        Action { id: 0, at: now, operator, rule: name.clone(), client: client.clone(), text, undo };
    let add = move |sentinel: &Sentinel, journal: &mut Journal| {
        change(sentinel, journal, action.clone(), vec![edit.clone()])
    };
    let (action, ()) = replica.act(sentinel, dry_run, add).await?;
    let after = if dry_run { before } else { peek().await? };
    let can_be_undone = action.undo.is_some();
    let undo = (can_be_undone && !dry_run).then_some(action.id);
    Ok(Json(AllowanceResponse {
        undo,
        can_be_undone,
        ..AllowanceResponse::new(name, client, after, Some(action.text))
    }))
}

fn after(now: Date, seconds: f64) -> Date {
    now + (1000.0 * seconds).ceil() as Date
}

/// What leads back to how it was, unless nothing does.
fn undo(edit: &Edit, before: &Answers<Peeked>, rule: &Rule, now: Date) -> Option<Undo> {
    let known = || before.all.iter().filter_map(|(name, it)| Some((name.clone(), it.as_ref()?.0)));
    let held = known()
        .filter_map(|(_, it)| it.held_for_seconds)
        .reduce(f64::max)
        .map(|time| after(now, time));
    let first = match edit {
        Edit::Hold { until } => Some((Edit::Release, *until)),
        Edit::Reset if rule.kind() == RuleKind::Rate => {
            let counts_for = match rule.limit().is_some_and(LimitSpec::is_calendar) {
                true => known().map(|(_, it)| it.resets_in_seconds).fold(0.0, f64::max),
                false => rule.memory().as_secs_f64(),
            };
            // An even pace takes the turn at hand with whatever is spent.
            let at_hand =
                u64::from(rule.limit().is_some_and(|it| it.is_paced() && it.burst.is_none()));
            let spent =
                known().filter(|(_, it)| it.used > 0).map(|(name, it)| (name, it.used - at_hand));
            Some((Edit::Spend(spent.collect()), after(now, counts_for)))
        }
        _ => None,
    };
    let (edits, ends): (Vec<_>, Vec<_>) =
        first.into_iter().chain(held.map(|until| (Edit::Hold { until }, until))).unzip();
    Some(Undo::Allowance { edits, until: *ends.first()? })
}

/// Adds the edits that `action` stands for.
pub(super) fn change(
    sentinel: &Sentinel,
    journal: &mut Journal,
    action: Action,
    edits: Vec<Edit>,
) -> Result<(Action, ())> {
    let (rule, id) = (sentinel.rule(&action.rule)?, journal.revision);
    let Action { rule: name, client, operator, at, .. } = action.clone();
    let is_only_hold = matches!(edits[..], [Edit::Hold { .. }]);
    let until = if is_only_hold { 0 } else { after(at, rule.memory().as_secs_f64().max(60.0)) };
    journal.add_change(AllowanceChange {
        id,
        rule: name,
        client,
        edits,
        until,
        is_shared: rule.is_cluster(),
        operator,
    });
    Ok((Action { id, ..action }, ()))
}

impl AllowanceResponse {
    fn new(
        rule: String,
        client: Option<NamedClient>,
        answers: Answers<Peeked>,
        change: Option<String>,
    ) -> Self {
        let replicas: Vec<_> = answers
            .all
            .into_iter()
            .map(|(name, it)| OnReplica { name, allowance: it.map(|it| it.0) })
            .collect();
        let allowance = replicas
            .iter()
            .filter_map(|it| it.allowance)
            .max_by_key(AllowanceView::fullness)
            .unwrap_or_default();
        let (client, key) = client.map(|it| (it.id, it.value)).unzip();
        Self {
            rule,
            key,
            client,
            allowance,
            replicas,
            change,
            can_be_undone: false,
            undo: None,
            gaps: answers.gaps,
        }
    }
}
