//! One engine's copy of the journal: keeping it in step with Redis, and the engine with it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::StatusCode;

use super::error::{ApiError, Result};
use super::fleet::{Fleet, random};
use super::journal::{self, Action, AllowanceChange, Journal, Step, time_at};
use crate::config::off_executor;
use crate::control::Change;
use crate::offload::Offload;
use crate::sync::Mutex;
use crate::{AllowanceError, AllowanceHandle, Event, Sentinel};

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
    made: HashSet<u64>,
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
            progress: Progress { began_at, made: HashSet::new() }.into(),
        }
    }

    pub(super) fn journal(&self) -> Arc<Journal> {
        self.journal.lock().clone()
    }

    /// Takes any newer journal from Redis, or gives Redis back one that it has lost.
    pub(super) async fn follow(&self, sentinel: &Sentinel) -> Result<()> {
        self.follow_with(sentinel, &mut *self.progress.lock().await).await
    }

    async fn follow_with(&self, sentinel: &Sentinel, progress: &mut Progress) -> Result<()> {
        let Some(channel) = &self.fleet.channel else { return Ok(()) };
        let (own, shared) =
            (self.journal(), channel.revision().await.map_err(|it| unavailable(&it))?);
        if shared > own.revision {
            let read = channel.read().await.map_err(|it| unavailable(&it))?;
            let journal = serde_json::from_slice(&read)
                .map_err(|it| unavailable(&format!("its journal is damaged: {it}")))?;
            return self.adopt(sentinel, journal, progress).await;
        } else if shared < own.revision {
            channel
                .replace(shared, own.revision, &own.to_json())
                .await
                .map_err(|it| unavailable(&it))?;
        }
        progress.began_at.get_or_insert(shared);
        // Their rules may have come since.
        self.make_changes(sentinel, &own, progress).await;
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
                let shared = journal
                    .changes
                    .last()
                    .filter(|it| it.is_shared && it.id == journal.revision)
                    .cloned();
                replica.adopt(&sentinel, journal, &mut progress).await?;
                if let Some(change) = shared {
                    replica.make(&sentinel, &change, false).await?;
                }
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
        self.make_changes(sentinel, &new, progress).await;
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

    async fn make_changes(&self, sentinel: &Sentinel, journal: &Journal, progress: &mut Progress) {
        let (now, mut made) = (journal::date(sentinel.clock()), HashSet::new());
        for change in journal.changes.iter().filter(|it| !it.is_shared && now < it.until) {
            let is_old = Some(change.id) <= progress.began_at;
            // Without Redis, the state file has all that came of it.
            if progress.made.contains(&change.id) || is_old && self.fleet.channel.is_none() {
                made.insert(change.id);
            } else if sentinel.rule(&change.rule).is_ok() {
                // One whose rule has changed since, and takes another key, does not concern this replica.
                let _ = self.make(sentinel, change, is_old).await;
                made.insert(change.id);
            }
        }
        progress.made = made;
    }

    async fn make(
        &self,
        sentinel: &Sentinel,
        change: &AllowanceChange,
        only_holds: bool,
    ) -> Result<(), AllowanceError> {
        let (clock, mut allowance): (_, AllowanceHandle) =
            (sentinel.clock(), sentinel.allowance(&change.rule));
        allowance.client = change.client_id().map(|id| id.0);
        let is_found = allowance.client_name().is_ok();
        for step in &change.steps {
            let step = match step {
                Step::Hold { until } if journal::date(clock) < *until => {
                    Change::Hold { until: time_at(*until, clock) }
                }
                _ if only_holds => continue,
                Step::Hold { .. } => continue,
                Step::Reset => Change::Reset,
                Step::Release => Change::Release,
                Step::Spend(amounts) if change.is_shared => {
                    Change::Spend(amounts.values().copied().max().unwrap_or(0))
                }
                Step::Spend(amounts) => {
                    Change::Spend(amounts.get(&self.fleet.name).copied().unwrap_or(0))
                }
            };
            if is_found {
                allowance.inquire(|_| Some(step)).await?;
            } else {
                allowance.change_when_found(step, time_at(change.until, clock));
            }
        }
        Ok(())
    }
}
