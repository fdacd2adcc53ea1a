//! One engine's copy of the journal: keeping it in edit with Redis, and the engine with it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::StatusCode;

use super::error::{ApiError, Result};
use super::fleet::{Fleet, random};
use super::journal::{self, Action, AllowanceChange, Edit, Journal, time_at};
use crate::config::off_executor;
use crate::control::Change;
use crate::engine::Generation;
use crate::offload::Offload;
use crate::sync::Mutex;
use crate::{AllowanceError, AllowanceErrorKind, AllowanceHandle, Event, Sentinel};

/// How often an action is tried again because another replica's came first.
const TRIES: usize = 10;

pub(super) struct Replica {
    pub(super) fleet: Fleet,
    pub(super) salt: u64,
    pub(super) reader: Offload<()>,
    pub(super) has_started: AtomicBool,
    journal: Mutex<Arc<Journal>>,
    /// Locked while the journal changes.
    progress: tokio::sync::Mutex<Progress>,
}

struct Progress {
    /// The first revision that this engine, or its state file, has known. Of what came up to that, only
    /// holds concern it.
    began_at: Option<u64>,
    /// The changes that need not be applied again while their rules keep their allowances. `None` stands for
    /// allowances that Redis has lost.
    applied: HashMap<u64, Option<Generation>>,
}

fn unavailable(cause: &str) -> ApiError {
    ApiError(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("actions need Redis, which can't be used: {cause}"),
    )
}

impl Replica {
    pub(super) fn new(sentinel: &Sentinel) -> Self {
        let (fleet, kept) = (
            Fleet::new(sentinel.channel()),
            serde_json::from_slice::<Journal>(&sentinel.kept_journal()).ok(),
        );
        let began_at = kept.as_ref().map(|it| it.revision).or(fleet.channel.is_none().then_some(0));
        Self {
            fleet,
            salt: random(),
            reader: Offload::new(()),
            has_started: false.into(),
            journal: Mutex::new(kept.unwrap_or_default().into()),
            progress: Progress { began_at, applied: HashMap::new() }.into(),
        }
    }

    pub(super) fn journal(&self) -> Arc<Journal> {
        self.journal.lock().clone()
    }

    /// Takes any newer journal from Redis, or gives Redis back one that it has lost.
    pub(super) async fn follow(self: &Arc<Self>, sentinel: &Sentinel) -> Result<()> {
        let (replica, sentinel) = (self.clone(), sentinel.clone());
        // A caller that gives up must not leave it half done.
        let work = tokio::spawn(async move {
            replica.follow_with(&sentinel, &mut *replica.progress.lock().await).await
        });
        work.await.map_err(|_| ApiError::unfinished())?
    }

    async fn follow_with(&self, sentinel: &Sentinel, progress: &mut Progress) -> Result<()> {
        let Some(channel) = &self.fleet.channel else { return Ok(()) };
        let (own, shared) =
            (self.journal(), channel.revision().await.map_err(|it| unavailable(&it))?);
        if shared != own.revision {
            let read = channel.read().await.map_err(|it| unavailable(&it))?;
            let found = if read.is_empty() {
                Ok(Journal::default())
            } else {
                serde_json::from_slice(&read)
            };
            let found =
                found.map_err(|it| unavailable(&format!("its journal is damaged: {it}")))?;
            let (shared, journal) = (found.revision, own.reconcile(found));
            if journal.revision != shared {
                // Another replica has come first, whose journal the next look will find.
                if !channel
                    .replace(shared, journal.revision, &journal.to_json())
                    .await
                    .map_err(|it| unavailable(&it))?
                {
                    return Ok(());
                }
                progress
                    .applied
                    .extend(own.changes.iter().filter(|it| it.is_shared).map(|it| (it.id, None)));
            }
            return self.adopt(sentinel, journal, progress).await;
        }
        progress.began_at.get_or_insert(shared);
        // Their rules may have come since.
        self.apply_all(sentinel, &own, progress).await;
        Ok(())
    }

    /// Has `act` add an action to the newest journal, and puts that in force unless it is a dry run.
    ///
    /// `act` runs on the blocking pool, and again if another replica has acted meanwhile.
    pub(super) async fn act<T: Send + 'static>(
        self: &Arc<Self>,
        sentinel: &Sentinel,
        is_dry_run: bool,
        act: impl Fn(&Sentinel, &mut Journal) -> Result<(Action, T)> + Send + Sync + 'static,
    ) -> Result<(Action, T)> {
        let (replica, sentinel, act) = (self.clone(), sentinel.clone(), Arc::new(act));
        // An operator who hangs up must not leave it half done.
        let work = tokio::spawn(async move {
            let mut progress = replica.progress.lock().await;
            for _ in 0..TRIES {
                replica.follow_with(&sentinel, &mut progress).await?;
                let (mut journal, engine, act) =
                    (Journal::clone(&replica.journal()), sentinel.clone(), act.clone());
                let old = journal.revision;
                journal.begin(journal::date(sentinel.clock()));
                let acted = off_executor(move || {
                    act(&engine, &mut journal).map(|result| (journal, result))
                })
                .await;
                let (mut journal, result) = acted.ok_or_else(ApiError::unfinished)??;
                journal.record(result.0.clone())?;
                if is_dry_run {
                    return Ok(result);
                }
                if let Some(channel) = &replica.fleet.channel
                    && !channel
                        .replace(old, journal.revision, &journal.to_json())
                        .await
                        .map_err(|it| unavailable(&it))?
                {
                    continue;
                }
                let mut applied = Ok(());
                if let Some(change) = journal.changes.last().filter(|it| it.id == journal.revision)
                {
                    applied = replica.apply(&sentinel, change, false).await;
                    progress.applied.extend(
                        applied.is_ok().then(|| (change.id, sentinel.generation_of(&change.rule))),
                    );
                }
                replica.adopt(&sentinel, journal, &mut progress).await?;
                applied.map_err(|error| {
                    ApiError(
                        StatusCode::SERVICE_UNAVAILABLE,
                        format!("the action is recorded, but may not have taken effect: {error}"),
                    )
                })?;
                return Ok(result);
            }
            Err(ApiError::conflict("other operators keep acting at the same moment; try again"))
        });
        work.await.map_err(|_| ApiError::unfinished())?
    }

    async fn adopt(
        &self,
        sentinel: &Sentinel,
        journal: Journal,
        progress: &mut Progress,
    ) -> Result<()> {
        let (old, new) = (self.journal(), Arc::new(journal));
        let began_at = *progress.began_at.get_or_insert(new.revision);
        if old.overrides != new.overrides {
            let (engine, new) = (sentinel.clone(), new.clone());
            off_executor(move || engine.set_overrides(new.in_force(engine.clock())))
                .await
                .ok_or_else(ApiError::unfinished)?;
        }
        self.apply_all(sentinel, &new, progress).await;
        *self.journal.lock() = new.clone();
        for Action { operator, rule, text, .. } in
            new.actions.iter().filter(|it| it.id > old.revision.max(began_at))
        {
            sentinel.emit(&Event::Operator {
                name: operator.clone(),
                rule: rule.as_str().into(),
                action: text.clone(),
            });
        }
        let engine = sentinel.clone();
        off_executor(move || engine.keep_journal(&new.to_json()))
            .await
            .ok_or_else(ApiError::unfinished)
    }

    /// A hold can be applied any number of times, and is whenever it may be missing. Anything else is
    /// applied once to each allowance.
    async fn apply_all(&self, sentinel: &Sentinel, journal: &Journal, progress: &mut Progress) {
        let (now, mut applied) = (journal::date(sentinel.clock()), HashMap::new());
        for change in journal.changes.iter().filter(|it| now < it.until) {
            let (before, generation) =
                (progress.applied.get(&change.id).copied(), sentinel.generation_of(&change.rule));
            let is_old = Some(change.id) <= progress.began_at;
            // Without Redis, the state file has all that came of an old one.
            let is_done = before == Some(generation) || is_old && self.fleet.channel.is_none();
            let only_holds = is_old || change.is_shared || before.is_some();
            let may_work_later =
                |error: AllowanceError| error.kind() == AllowanceErrorKind::Unavailable;
            if is_done
                || generation.is_some()
                    && !self.apply(sentinel, change, only_holds).await.is_err_and(may_work_later)
            {
                applied.insert(change.id, generation);
            } else {
                applied.extend(before.map(|it| (change.id, it)));
            }
        }
        progress.applied = applied;
    }

    async fn apply(
        &self,
        sentinel: &Sentinel,
        change: &AllowanceChange,
        only_holds: bool,
    ) -> Result<(), AllowanceError> {
        let (clock, allowance) = (sentinel.clock(), allowance_of(sentinel, change));
        let is_found = allowance.client_name().is_ok();
        for edit in &change.edits {
            let edit = match edit {
                Edit::Hold { until } if journal::date(clock) < *until => {
                    Change::Hold { until: time_at(*until, clock) }
                }
                _ if only_holds => continue,
                Edit::Hold { .. } => continue,
                Edit::Reset => Change::Reset,
                Edit::Release => Change::Release,
                Edit::Spend(amounts) => {
                    let is_only_one = change.is_shared || self.fleet.channel.is_none();
                    let Some(amount) = (if is_only_one {
                        amounts.values().max()
                    } else {
                        amounts.get(&self.fleet.name)
                    }) else {
                        continue;
                    };
                    Change::Spend(*amount)
                }
            };
            if is_found {
                allowance.inquire(|_| Some(edit)).await?;
            } else {
                allowance.change_when_found(edit, time_at(change.until, clock));
            }
        }
        Ok(())
    }
}

/// By the client's value where the journal has all of that, and else by its id.
fn allowance_of(sentinel: &Sentinel, change: &AllowanceChange) -> AllowanceHandle {
    let mut by_id = sentinel.allowance(&change.rule);
    let Some(client) = &change.client else { return by_id };
    let by_value = client.value.split(" + ").fold(by_id.clone(), AllowanceHandle::key);
    by_id.client = Some(client.id.0);
    if by_value.client_name().is_ok_and(|name| name.id == client.id.0) { by_value } else { by_id }
}
