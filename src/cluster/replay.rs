//! What a primary has counted while Redis Sentinel may replace it by a server that never hears of that.
//!
//! A promotion can be taken back or outvoted, and a replica that starts may have missed the news of one.
//! So for a while after either, each call leaves a mark in Redis, and is made again if the primary changes.
//! A server that has the mark has the call's effect too, and ignores it.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::{Call, Detail, Reply};
use super::replica::random_id;
use crate::sync::Mutex;

/// By then the sentinels agree on the primary.
const CERTAIN_AFTER: Duration = Duration::from_secs(15);
const MAX_CALLS: usize = 65_536;
/// For how many seconds the mark stays. A call may be made again several times.
const MARK: Detail = ("mark", 4 * CERTAIN_AFTER.as_secs(), 0);

#[derive(Default)]
pub(super) struct Replay(Mutex<Log>);

#[derive(Default)]
struct Log {
    doubted_at: Option<Instant>,
    calls: VecDeque<Answered>,
}

struct Answered {
    call: Call,
    granted: u64,
    at: Instant,
    /// How many microseconds after that Redis counted them, as it does a lease or a paced turn.
    ahead: u64,
}

impl Replay {
    /// Hears that the primary may not stay the primary.
    pub(super) fn doubt(&self) {
        self.0.lock().doubted_at = Some(Instant::now());
    }

    /// Readies calls that are about to be sent.
    pub(super) fn mark(&self, calls: &mut [Call]) {
        let mut log = self.0.lock();
        log.expire();
        if log.doubted_at.is_some() && log.calls.len() < MAX_CALLS {
            for call in calls.iter_mut().filter(|it| !is_marked(it)) {
                call.id.get_or_insert_with(random_id);
                call.details.insert(0, MARK);
            }
        }
    }

    pub(super) fn note(&self, calls: &[Call], replies: &[Reply]) {
        let changes = |(call, reply): &(&Call, &Reply)| {
            is_marked(call)
                && (reply.granted > 0 || call.has_updates() || call.terms.kind == "slots")
        };
        for (call, reply) in calls.iter().zip(replies).filter(changes) {
            self.0.lock().calls.push_back(Answered {
                call: call.clone(),
                granted: reply.granted,
                at: Instant::now(),
                ahead: reply.counted_at.saturating_sub(reply.then),
            });
        }
    }

    /// The calls to make at a new primary.
    pub(super) fn take(&self) -> Vec<Call> {
        let mut log = self.0.lock();
        log.expire();
        log.calls.drain(..).map(Answered::again).collect()
    }
}

fn is_marked(call: &Call) -> bool {
    call.details.first() == Some(&MARK)
}

impl Log {
    fn expire(&mut self) {
        self.doubted_at.take_if(|it| it.elapsed() > CERTAIN_AFTER);
        self.calls.drain(..self.calls.partition_point(|it| it.at.elapsed() > CERTAIN_AFTER));
        if self.calls.is_empty() {
            self.calls.shrink_to_fit();
        }
    }
}

impl Answered {
    /// A call that asks for nothing, and tells what this one changed.
    fn again(self) -> Call {
        let Self { call, granted, at, ahead } = self;
        let since = at.elapsed().as_micros() as u64;
        let counted = |number, ahead: u64| {
            (if ahead > since { "reserved" } else { "admitted" }, number, since.abs_diff(ahead))
        };
        let mut details = vec![MARK, ("replay", 1, 0), ("least", 0, 0)];
        details.extend(call.details.iter().filter_map(|&(word, number, time)| match word {
            "mark" | "replay" | "least" => None,
            "held" => Some((word, number + granted, time)),
            // Other replicas may not have restored their counts yet.
            "hold" => Some((word, number.saturating_sub(since), time.min(1))),
            "admitted" | "reset" => Some((word, number, time + since)),
            "reserved" => Some(counted(number, time)),
            _ => Some((word, number, time)),
        }));
        details.extend((!call.has_updates()).then_some(("updates", 0, 0)));
        details.extend((granted > 0).then(|| counted(granted, ahead)));
        Call { needed: 0, details, ..call }
    }
}
