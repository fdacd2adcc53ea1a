//! Overriding fields of a rule, or adding a rule, on top of those that are loaded.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::access::{App, Operator};
use super::acting::{OverrideResponse, finish, parse_time, try_out};
use super::error::{ApiError, Result};
use super::events::roughly;
use super::journal::{self, Action, Date, Journal, SavedOverride, Undo};
use crate::config::patch;
use crate::{RuleChange, Sentinel};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Body {
    rule: String,
    set: Map<String, Value>,
    time: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    rule: String,
    /// One of the rule's overrides, instead of all.
    id: Option<u64>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct OverrideView {
    id: u64,
    rule: String,
    until: Option<Date>,
    fields: Vec<String>,
    /// Why it has no effect, if it has none.
    problem: Option<String>,
    /// These two are for operators, since fields can list values.
    set: Option<Value>,
    operator: Option<String>,
}

impl OverrideView {
    pub(super) fn all(sentinel: &Sentinel, journal: &Journal, is_operator: bool) -> Vec<Self> {
        let view = |in_force: crate::rule::Override| {
            let saved = journal.overrides.iter().find(|it| it.id == in_force.id)?;
            Some(Self {
                id: saved.id,
                rule: in_force.rule,
                until: saved.until,
                fields: fields(saved).cloned().collect(),
                problem: in_force.problem.map(|it| {
                    if is_operator {
                        it
                    } else {
                        "It does not fit the rules that are loaded.".into()
                    }
                }),
                set: is_operator.then(|| saved.set.clone()),
                operator: is_operator.then(|| saved.operator.clone()),
            })
        };
        sentinel.overrides().into_iter().filter_map(view).collect()
    }
}

fn fields(saved: &SavedOverride) -> impl Iterator<Item = &String> {
    saved.set.as_object().into_iter().flat_map(Map::keys)
}

/// Whether nothing of the `earlier` override can ever show under the later one.
fn hides(later: &SavedOverride, earlier: &SavedOverride) -> bool {
    let replaces = |field| later.set.get(field).is_some_and(|it| !it.is_object());
    later.rule == earlier.rule
        && later.until.unwrap_or(Date::MAX) >= earlier.until.unwrap_or(Date::MAX)
        && fields(earlier).all(replaces)
}

fn action(
    sentinel: &Sentinel,
    journal: &Journal,
    operator: &str,
    rule: &str,
    text: String,
    undo: Undo,
) -> Action {
    Action {
        id: journal.revision,
        at: journal::date(sentinel.clock()),
        operator: operator.to_owned(),
        rule: rule.to_owned(),
        client: None,
        text,
        undo: Some(undo),
    }
}

pub(super) async fn set(
    State(app): State<App>,
    Operator(operator): Operator,
    body: Result<Json<Body>, JsonRejection>,
) -> Result<Json<OverrideResponse>> {
    let Json(Body { rule, set, time, dry_run }) = body?;
    let time = time.as_deref().map(parse_time).transpose()?;
    if set.is_empty() {
        return Err(ApiError::invalid(
            "`set` has no fields; to remove an override, send DELETE with `?rule=`",
        ));
    }
    let act = move |sentinel: &Sentinel, journal: &mut Journal| {
        if !patch::makes_a_rule(&set.clone().into()) {
            let hint = |error: ApiError| {
                ApiError(error.0, error.1 + ". To add a rule, give its `resource` too")
            };
            sentinel.rule(&rule).map_err(|error| hint(error.into()))?;
        }
        let (id, at) = (journal.revision, journal::date(sentinel.clock()));
        let until = time.map(|time| at + time.as_millis() as Date);
        let new = SavedOverride {
            id,
            rule: rule.clone(),
            set: set.clone().into(),
            until,
            operator: operator.clone(),
        };
        let replaced = journal.overrides.extract_if(.., |earlier| hides(&new, earlier)).collect();
        journal.overrides.push(new);
        let change = try_out(sentinel, journal, &rule, Some(id))?;
        let time = time.map_or(String::new(), |time| format!(" for {}", roughly(time)));
        let text = match &change {
            Some(RuleChange { before: None, after: Some(after), .. }) => {
                format!("Added the rule{time}: {after}")
            }
            Some(RuleChange { before: Some(before), after: Some(after), .. })
                if before != after =>
            {
                format!("Overrode the rule{time}: {before} → {after}")
            }
            _ => format!(
                "Overrode {}{time}",
                set.keys().map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ")
            ),
        };
        let undo = Undo::Overrides { had_own: true, replaced };
        Ok((action(sentinel, journal, &operator, &rule, text, undo), change))
    };
    finish(&app, dry_run, act).await
}

pub(super) async fn remove(
    State(app): State<App>,
    Operator(operator): Operator,
    query: Result<Query<Removal>, QueryRejection>,
    body: Bytes,
) -> Result<Json<OverrideResponse>> {
    let Query(Removal { rule, id, dry_run }) =
        query.map_err(|it| ApiError::invalid(it.body_text()))?;
    if !body.is_empty() {
        return Err(ApiError::invalid(
            "this takes no body; put `rule`, `id` and `dry_run` in the query",
        ));
    }
    let act = move |sentinel: &Sentinel, journal: &mut Journal| {
        let is_meant = |it: &mut SavedOverride| it.rule == rule && id.is_none_or(|id| id == it.id);
        let replaced: Vec<_> = journal.overrides.extract_if(.., is_meant).collect();
        if replaced.is_empty() {
            return Err(ApiError(
                StatusCode::NOT_FOUND,
                format!("rule {rule:?} has no such override"),
            ));
        }
        let change = try_out(sentinel, journal, &rule, None)?;
        let text = match &change {
            Some(RuleChange { after: None, .. }) => "Removed the added rule".into(),
            Some(RuleChange { after: Some(after), .. }) => {
                format!("Removed an override, which leaves {after}")
            }
            None => "Removed an override".into(),
        };
        let undo = Undo::Overrides { had_own: false, replaced };
        Ok((action(sentinel, journal, &operator, &rule, text, undo), change))
    };
    finish(&app, dry_run, act).await
}

/// The rules that are overridden or added, as they are now.
pub(super) async fn export(
    State(App { sentinel, .. }): State<App>,
    _: Operator,
) -> impl IntoResponse {
    let mut names: Vec<_> = sentinel
        .overrides()
        .into_iter()
        .filter(|it| it.problem.is_none())
        .map(|it| it.rule)
        .collect();
    names.sort_unstable();
    names.dedup();
    let rules: Vec<_> = names
        .iter()
        .filter_map(|name| sentinel.rule(name).ok())
        .map(|rule| patch::to_toml(&rule))
        .collect();
    let text = if rules.is_empty() { "rule = []\n".into() } else { rules.join("\n") };
    ([(CONTENT_TYPE, "text/plain; charset=utf-8")], text)
}
