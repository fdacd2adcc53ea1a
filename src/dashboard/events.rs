//! The timeline: the engine's events and the operators' actions, in words.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::journal::{Action, Date, MILLISECOND};
use crate::engine::TimelineEntry;
use crate::rule::Time;
use crate::{BreakerEvent, BreakerState, Event, RuleChange};

/// The same event on several replicas is one, unless they are further apart than this.
const TOGETHER: Date = 5000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct EventView {
    pub(super) at: Date,
    /// The last of the `times` that it happened.
    until: Date,
    times: u64,
    kind: String,
    rule: Option<String>,
    text: String,
    details: Vec<String>,
    replicas: Vec<String>,
    /// The rest is for actions, and for operators' eyes.
    operator: Option<String>,
    client: Option<String>,
    undo: Option<u64>,
}

fn describe(RuleChange { rule, before, after, starts_afresh }: &RuleChange) -> String {
    match (before, after) {
        (Some(before), Some(after)) if *starts_afresh => {
            format!("{rule}: {before} → {after}; its counts start afresh")
        }
        (Some(before), Some(after)) if before == after => {
            format!("{rule}: a detail of {after} changed")
        }
        (Some(before), Some(after)) => format!("{rule}: {before} → {after}"),
        (None, Some(after)) => format!("{rule}: added, {after}"),
        (before, None) => format!("{rule}: removed, was {}", before.as_deref().unwrap_or_default()),
    }
}

/// To the second, since the time of a hold may have been worked out from its end.
pub(super) fn roughly(time: Duration) -> Time {
    Time(if time.as_secs() > 0 {
        Duration::from_secs(time.as_secs_f64().round() as u64)
    } else {
        time
    })
}

impl EventView {
    pub(super) fn of_event(
        TimelineEntry { event, first, last, times }: &TimelineEntry,
        replica: &str,
    ) -> Self {
        let mut details = Vec::new();
        let (kind, text) = match event {
            Event::Refusing { shadow: false, .. } => ("refusing", "Refused requests".into()),
            Event::Refusing { .. } => ("shadow", "Would have refused requests".into()),
            Event::Breaker(BreakerEvent { state, shadow: true, .. }) => (
                "shadow_breaker",
                format!("The breaker would be {}", state.to_string().replace('_', "-")),
            ),
            Event::Breaker(BreakerEvent { state, .. }) => match state {
                BreakerState::Open => ("breaker_open", "The breaker opened".into()),
                BreakerState::HalfOpen => {
                    ("breaker_half_open", "The breaker let a probe through".into())
                }
                BreakerState::Closed => ("breaker_closed", "The breaker closed".into()),
            },
            Event::Held { time, .. } => {
                ("held", format!("An allowance was held for {}", roughly(*time)))
            }
            Event::Released { .. } => ("released", "An allowance was reset or released".into()),
            Event::Reloaded { changes, .. } => {
                details = changes.iter().map(describe).collect();
                (
                    "reloaded",
                    format!(
                        "The rules were reloaded{}",
                        if changes.is_empty() { ", unchanged" } else { "" }
                    ),
                )
            }
            Event::Operator { action, .. } => ("action", action.clone()),
            Event::OverrideEnded { .. } => ("override_ended", "An override ended".into()),
            Event::RedisConnected => ("redis_connected", "Connected to Redis".into()),
            Event::RedisUnreachable { cause } => ("redis_away", format!("Redis is away: {cause}")),
            Event::Diagnostic(diagnostic) => ("diagnostic", diagnostic.message.clone()),
        };
        Self {
            at: first / MILLISECOND,
            until: last / MILLISECOND,
            times: *times,
            kind: kind.into(),
            rule: event.rule().map(str::to_owned),
            text,
            details,
            replicas: vec![replica.to_owned()],
            ..Self::default()
        }
    }

    pub(super) fn of_action(action: &Action, is_for_operator: bool, salt: u64, now: Date) -> Self {
        let client = action.client.as_ref().map(|client| {
            match is_for_operator && !client.value.is_empty() {
                true => client.value.clone(),
                false => client.id.fingerprint(salt),
            }
        });
        Self {
            at: action.at,
            until: action.at,
            times: 1,
            kind: "action".into(),
            rule: Some(action.rule.clone()),
            text: action.text.clone(),
            operator: is_for_operator.then(|| action.operator.clone()),
            client,
            undo: (is_for_operator && action.can_be_undone(now)).then_some(action.id),
            ..Self::default()
        }
    }

    /// Whether it says only what the action's own entry does.
    pub(super) fn is_effect_of(&self, action: &Action) -> bool {
        matches!(&*self.kind, "held" | "released")
            && self.rule.as_ref() == Some(&action.rule)
            && [self.at, self.until].iter().all(|time| time.abs_diff(action.at) <= TOGETHER)
    }

    fn is_same_elsewhere(&self, later: &Self) -> bool {
        (&self.kind, &self.rule, &self.text, &self.details)
            == (&later.kind, &later.rule, &later.text, &later.details)
            && later.at <= self.until + TOGETHER
            && later.replicas.iter().any(|it| !self.replicas.contains(it))
    }
}

/// Newest first. Each replica's own come oldest first.
pub(super) fn merge(mut events: Vec<EventView>) -> Vec<EventView> {
    events.sort_by_key(|event| event.at);
    let mut merged: Vec<EventView> = Vec::new();
    for mut event in events {
        match merged.iter_mut().rev().find(|it| it.is_same_elsewhere(&event)) {
            Some(same) => {
                (same.until, same.times) =
                    (same.until.max(event.until), same.times.max(event.times));
                same.replicas.append(&mut event.replicas);
            }
            None => merged.push(event),
        }
    }
    merged.reverse();
    merged
}
