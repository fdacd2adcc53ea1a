//! Taking an action back. That is an action too.

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use http::StatusCode;
use serde::Deserialize;

use super::access::{App, Operator};
use super::acting::{OverrideResponse, finish, try_out};
use super::allowances;
use super::error::{ApiError, Result};
use super::journal::{self, Action, Journal, Undo};
use super::questions::{Peeked, Question, Target};
use crate::Sentinel;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Body {
    id: u64,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn undo(
    State(app): State<App>,
    Operator(operator): Operator,
    body: Result<Json<Body>, JsonRejection>,
) -> Result<Json<OverrideResponse>> {
    let Json(Body { id, dry_run }) = body?;
    let act = move |sentinel: &Sentinel, journal: &mut Journal| {
        let at = journal.actions.iter().position(|it| it.id == id);
        let at = at.ok_or_else(|| {
            ApiError(StatusCode::NOT_FOUND, "there is no such action, or it is too old".into())
        })?;
        let undo = journal.actions[at]
            .undo
            .take()
            .ok_or_else(|| ApiError::conflict("that has been undone, or can't be"))?;
        let (done, now) = (journal.actions[at].clone(), journal::date(sentinel.clock()));
        let text = format!("Undid “{}”", done.text);
        let action = Action {
            id: journal.revision,
            at: now,
            operator: operator.clone(),
            text,
            ..done.clone()
        };
        match undo {
            Undo::Allowance { until, .. } if until <= now => {
                Err(ApiError::conflict("what that action changed would have ended by now"))
            }
            Undo::Allowance { edits, .. } => {
                let client = |it: &Action| it.client.as_ref().map(|client| client.id);
                let is_later = |it: &Action| {
                    matches!(it.undo, Some(Undo::Allowance { until, .. }) if now < until)
                        && it.rule == done.rule
                        && client(it) == client(&done)
                };
                if journal.actions[at..].iter().any(is_later) {
                    return Err(ApiError::conflict(
                        "a later action has changed the same allowance; undo that first",
                    ));
                }
                allowances::change(sentinel, journal, action, edits)
                    .map(|(action, ())| (action, None))
            }
            Undo::Overrides { had_own, mut replaced } => {
                if had_own && journal.overrides.extract_if(.., |it| it.id == id).count() == 0 {
                    return Err(ApiError::conflict(
                        "that override has ended, or another has replaced it",
                    ));
                }
                replaced.retain(|it| it.until.is_none_or(|until| now < until));
                journal.overrides.append(&mut replaced);
                journal.overrides.sort_by_key(|it| it.id);
                Ok((action, try_out(sentinel, journal, &done.rule, None)?))
            }
        }
    };
    let outcome = finish(&app, dry_run, act).await?;
    let journal = app.replica.journal();
    // The replicas would otherwise go on showing what they last heard of a cluster rule's client.
    if let Some(Action { rule, client: Some(client), .. }) =
        journal.actions.iter().find(|it| it.id == id && !dry_run)
    {
        let target = Target { rule: rule.clone(), values: Vec::new(), client: Some(client.id) };
        Question::Peek(target).ask::<Peeked>(&app.sentinel, &app.replica, usize::MAX).await?;
    }
    Ok(outcome)
}
