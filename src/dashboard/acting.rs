//! What the routes that act have in common.

use std::time::Duration;

use axum::Json;
use serde::Serialize;

use super::access::App;
use super::error::{ApiError, Result};
use super::journal::{Action, Journal};
use super::questions::{Gaps, Question};
use crate::config::patch;
use crate::{RuleChange, Sentinel};

const LONGEST: Duration = Duration::from_secs(366 * 86_400);

/// What an action has done to a rule, or would.
#[derive(Serialize)]
pub(super) struct OverrideResponse {
    rule: String,
    change: String,
    /// The rule in words, where it exists.
    before: Option<String>,
    after: Option<String>,
    starts_afresh: bool,
    undo: Option<u64>,
    /// The replicas that have it in force.
    replicas: Vec<String>,
    #[serde(flatten)]
    gaps: Gaps,
}

pub(super) fn parse_time(text: &str) -> Result<Duration> {
    let time = Some(patch::time(text)?).filter(|time| time.as_millis() > 0 && *time <= LONGEST);
    time.ok_or_else(|| ApiError::invalid("`time` must be from 1ms to 366 days"))
}

/// What the journal's overrides would do to `rule`. It is an error if the one with the `id` would not fit.
pub(super) fn try_out(
    sentinel: &Sentinel,
    journal: &Journal,
    rule: &str,
    id: Option<u64>,
) -> Result<Option<RuleChange>> {
    let overrides = journal.in_force(sentinel.clock());
    let (changes, overrides) =
        sentinel.try_overrides(overrides).map_err(|error| ApiError::conflict(error.to_string()))?;
    match overrides.into_iter().find(|it| Some(it.id) == id).and_then(|it| it.problem) {
        Some(problem) => Err(ApiError::invalid(problem)),
        None => Ok(changes.into_iter().find(|it| *it.rule == *rule)),
    }
}

/// Acts, and waits until the other replicas have followed.
pub(super) async fn finish(
    App { sentinel, replica, .. }: &App,
    dry_run: bool,
    act: impl Fn(&Sentinel, &mut Journal) -> Result<(Action, Option<RuleChange>)>
    + Send
    + Sync
    + 'static,
) -> Result<Json<OverrideResponse>> {
    let (action, change) = replica.act(sentinel, dry_run, act).await?;
    let (before, after, starts_afresh) =
        change.map(|it| (it.before, it.after, it.starts_afresh)).unwrap_or_default();
    let (rule, change, undo) =
        (action.rule, action.text, action.undo.filter(|_| !dry_run).map(|_| action.id));
    // It is in force here whatever has become of Redis since.
    let followed = if dry_run {
        None
    } else {
        Question::Follow.ask::<()>(sentinel, replica, usize::MAX).await.ok()
    };
    let (replicas, gaps) = followed
        .map(|it| (it.all.into_iter().map(|(name, ())| name).collect(), it.gaps))
        .unwrap_or_default();
    Ok(Json(OverrideResponse { rule, change, before, after, starts_afresh, undo, replicas, gaps }))
}
