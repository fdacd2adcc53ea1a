//! What operators have done, and what of it is still in force.
//!
//! It is one JSON document, in Redis and in the state file. Its times are milliseconds since 1970.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::error::{ApiError, Result};
use crate::clock::{Clock, Nanos};
use crate::config::patch;
use crate::rule::Override;

const MAX_ACTIONS: usize = 200;
const MAX_OVERRIDES: usize = 200;
const MAX_HOLDS: usize = 2000;

pub(super) type Date = u64;

pub(super) const MILLISECOND: Nanos = 1_000_000;

pub(super) fn date(clock: &Clock) -> Date {
    clock.date() / MILLISECOND
}

/// The engine's time at a date.
pub(super) fn time_at(date: Date, clock: &Clock) -> Nanos {
    clock.now().saturating_add(date.saturating_mul(MILLISECOND).saturating_sub(clock.date()))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Journal {
    /// That of the last action. Of two journals, the one with the higher stays.
    pub(super) revision: u64,
    /// The first revisions of the journals that it has grown from. A replica that finds Redis empty starts
    /// a new one, though others may still have the old.
    origins: BTreeSet<u64>,
    /// In the order in which they apply.
    pub(super) overrides: Vec<SavedOverride>,
    pub(super) changes: Vec<AllowanceChange>,
    /// Oldest first.
    pub(super) actions: Vec<Action>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedOverride {
    pub(super) id: u64,
    pub(super) rule: String,
    pub(super) set: serde_json::Value,
    pub(super) until: Option<Date>,
    pub(super) operator: String,
}

/// Something that every replica is to do to an allowance.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AllowanceChange {
    pub(super) id: u64,
    pub(super) rule: String,
    pub(super) client: Option<NamedClient>,
    pub(super) edits: Vec<Edit>,
    /// When it stops mattering.
    pub(super) until: Date,
    /// Whether the allowance is in Redis, where the change is made once for all.
    pub(super) is_shared: bool,
    pub(super) operator: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Edit {
    Reset,
    Hold {
        until: Date,
    },
    Release,
    /// What each replica had counted before a reset.
    Spend(BTreeMap<String, u64>),
}

/// A client, by what all replicas know it by and by as much of its value as may be shown.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NamedClient {
    pub(super) id: ClientId,
    pub(super) value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct ClientId(pub(super) u128);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Action {
    pub(super) id: u64,
    pub(super) at: Date,
    pub(super) operator: String,
    pub(super) rule: String,
    pub(super) client: Option<NamedClient>,
    /// It has no value of a key.
    pub(super) text: String,
    /// `None` once it has been undone, or if it can't be.
    pub(super) undo: Option<Undo>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Undo {
    /// Removes the action's own override, if it made one, and puts these back.
    Overrides { had_own: bool, replaced: Vec<SavedOverride> },
    /// After `until`, what the action changed would have ended anyway.
    Allowance { edits: Vec<Edit>, until: Date },
}

impl Journal {
    /// Forgets what is over, and starts the revision for an action at `now`.
    pub(super) fn begin(&mut self, now: Date) {
        self.overrides.retain(|it| it.until.is_none_or(|until| now < until));
        self.changes.retain(|it| now < it.until);
        // From the date, so that two replicas that lose touch don't both make the next one.
        self.revision = (self.revision + 1).max(now * 1000);
        if self.origins.is_empty() {
            self.origins.insert(self.revision);
        }
    }

    /// The one of two journals that is to stay, or both together if neither has grown from the other.
    pub(super) fn reconcile(&self, mut other: Self) -> Self {
        let (newer, older) =
            if self.revision >= other.revision { (self, &other) } else { (&other, self) };
        if newer.origins.is_superset(&older.origins) {
            return newer.clone();
        }
        fn add<T: Clone>(all: &mut Vec<T>, more: &[T], id: fn(&T) -> u64) {
            all.extend_from_slice(more);
            all.sort_by_key(id);
            all.dedup_by_key(|it| id(it));
        }
        add(&mut other.overrides, &self.overrides, |it| it.id);
        add(&mut other.changes, &self.changes, |it| it.id);
        add(&mut other.actions, &self.actions, |it| it.id);
        other.origins.extend(&self.origins);
        Self { revision: self.revision.max(other.revision) + 1, ..other }
    }

    pub(super) fn record(&mut self, action: Action) -> Result<()> {
        if self.overrides.len() > MAX_OVERRIDES {
            return Err(ApiError::conflict(format!(
                "there can be at most {MAX_OVERRIDES} overrides; remove some"
            )));
        }
        if self.changes.iter().filter(|it| it.held_until().is_some()).count() > MAX_HOLDS {
            return Err(ApiError::conflict(format!(
                "the console can have at most {MAX_HOLDS} holds; release some"
            )));
        }
        if self.changes.len() > 2 * MAX_HOLDS {
            // Any other change matters only to a replica that has yet to hear of it.
            self.changes.extract_if(.., |it| it.held_until().is_none()).next();
        }
        self.actions.push(action);
        self.actions.drain(..self.actions.len().saturating_sub(MAX_ACTIONS));
        Ok(())
    }

    /// The change takes the place of the earlier holds that it ends.
    pub(super) fn add_change(&mut self, mut change: AllowanceChange) {
        if change.edits.iter().any(|edit| matches!(edit, Edit::Reset | Edit::Release)) {
            let client = change.client_id();
            for earlier in self
                .changes
                .iter_mut()
                .filter(|it| it.rule == change.rule && it.client_id() == client)
            {
                change.until = change.until.max(earlier.until);
                earlier.edits.retain(|edit| !matches!(edit, Edit::Hold { .. }));
            }
            self.changes.retain(|it| !it.edits.is_empty());
        }
        change.until = change.until.max(change.held_until().unwrap_or(0));
        self.changes.push(change);
    }

    /// The overrides that have not ended.
    pub(super) fn in_force(&self, clock: &Clock) -> Vec<Override> {
        let in_force =
            self.overrides.iter().filter(|it| it.until.is_none_or(|until| date(clock) < until));
        in_force.map(|it| it.for_engine(clock)).collect()
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("all its maps have text as keys")
    }
}

impl SavedOverride {
    fn for_engine(&self, clock: &Clock) -> Override {
        let (name, set) = (self.rule.clone(), self.set.clone());
        let edit = move |rule: Option<&_>, index| match rule {
            None if !patch::makes_a_rule(&set) => Err(format!("there is no rule {name:?}")),
            _ => patch::apply(&name, rule, index, &set).map_err(|error| error.to_string()),
        };
        let until = self.until.map_or(Nanos::MAX, |date| time_at(date, clock));
        Override {
            id: self.id,
            rule: self.rule.clone(),
            until,
            edit: Arc::new(edit),
            problem: None,
        }
    }
}

impl Action {
    pub(super) fn can_be_undone(&self, now: Date) -> bool {
        !matches!(self.undo, Some(Undo::Allowance { until, .. }) if until <= now)
            && self.undo.is_some()
    }
}

impl AllowanceChange {
    pub(super) fn client_id(&self) -> Option<ClientId> {
        self.client.as_ref().map(|client| client.id)
    }

    pub(super) fn held_until(&self) -> Option<Date> {
        self.edits
            .iter()
            .find_map(|edit| if let Edit::Hold { until } = edit { Some(*until) } else { None })
    }
}

impl ClientId {
    /// What anyone may see. Without the `salt`, an address could be found by trying them all.
    pub(super) fn fingerprint(self, salt: u64) -> String {
        let hash = Sha256::new()
            .chain_update(salt.to_be_bytes())
            .chain_update(self.0.to_be_bytes())
            .finalize();
        BASE64_URL_SAFE_NO_PAD.encode(&hash[..6])
    }
}

impl From<ClientId> for String {
    fn from(id: ClientId) -> Self {
        format!("{:032x}", id.0)
    }
}

impl TryFrom<String> for ClientId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let id = u128::from_str_radix(&text, 16).ok().filter(|_| text.len() == 32);
        id.map(Self).ok_or("expected the 32 hex digits that `api/clients` gives")
    }
}
