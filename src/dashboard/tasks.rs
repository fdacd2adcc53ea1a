//! What an engine with Redis does for the other replicas' consoles.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::fleet::{Message, PATIENCE};
use super::questions::Question;
use super::replica::Replica;
use crate::engine::WeakSentinel;
use crate::{DiagnosticKind, Sentinel};

/// An action is also announced, so this is for replicas that missed that.
const FOLLOW_EVERY: Duration = Duration::from_millis(500);
const RETRY_EVERY: Duration = Duration::from_millis(50);
/// So many tries in a row must fail while Redis answers for that to be reported.
const FAILURES_TO_REPORT: u32 = 3;

/// Has the engine follow the journal and answer the other replicas, for as long as it lives.
pub(super) fn start(replica: &Arc<Replica>, sentinel: &Sentinel) {
    if replica.has_started.swap(true, Relaxed) {
        return;
    }
    sentinel.restore_overrides(replica.journal().in_force(sentinel.clock()));
    if let Some(channel) = &replica.fleet.channel {
        channel.runtime.spawn(follow(replica.clone(), sentinel.downgrade()));
        channel.runtime.spawn(listen(replica.clone(), sentinel.downgrade()));
    }
}

async fn follow(replica: Arc<Replica>, engine: WeakSentinel) {
    // At the start, Redis is about to be connected, and requests are about to come.
    let (mut pause, mut failures) = (Duration::from_millis(1), 0);
    while let Some(sentinel) = engine.upgrade() {
        match replica.follow(&sentinel).await {
            Ok(()) => {
                (pause, failures) = (FOLLOW_EVERY, 0);
                sentinel.clear_note(DiagnosticKind::ActionsNotFollowed);
            }
            Err(error) => {
                let is_connected = sentinel.cluster_status().is_some_and(|it| it.connected);
                (pause, failures) = (
                    (pause + pause / 2).min(FOLLOW_EVERY),
                    if is_connected { failures + 1 } else { 0 },
                );
                if failures >= FAILURES_TO_REPORT {
                    let message = format!(
                        "This replica does not follow operators' holds and overrides: {}",
                        error.1
                    );
                    sentinel.note(DiagnosticKind::ActionsNotFollowed, &message);
                }
            }
        }
        drop(sentinel);
        sleep(pause).await;
    }
}

async fn listen(replica: Arc<Replica>, engine: WeakSentinel) {
    let on_question = |message: Message| {
        let (Some(sentinel), replica) = (engine.upgrade(), replica.clone()) else { return };
        tokio::spawn(async move {
            let Ok(question) = Question::deserialize(&message.body) else { return };
            // An answer that nobody awaits any more must not stand in line for the reader.
            if let Ok(Ok(answer)) = timeout(PATIENCE, question.answer(&sentinel, &replica)).await {
                replica.fleet.answer(&message, answer).await;
            }
        });
    };
    let mut pause = RETRY_EVERY;
    while let Some(channel) = replica.fleet.channel.as_ref().filter(|_| engine.upgrade().is_some())
    {
        let has_worked = replica.fleet.listen(channel, on_question).await;
        pause = if has_worked { RETRY_EVERY } else { (2 * pause).min(FOLLOW_EVERY) };
        sleep(pause).await;
    }
}
