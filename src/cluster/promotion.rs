//! What a server has counted since Redis Sentinel promoted it.
//!
//! If the promotion is taken back, that server copies the old primary and so forgets all this. The calls
//! are then made again, at the old primary.

use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::{Call, Reply};
use super::replica::random_id;
use crate::sync::Mutex;

/// By then the sentinels agree on the new primary, or replicas have gone back to the old one.
const CERTAIN_AFTER: Duration = Duration::from_secs(15);
const MAX_CALLS: usize = 65_536;

#[derive(Default)]
pub(super) struct Promotion(Mutex<Option<Log>>);

struct Log {
    node: String,
    began: Instant,
    calls: Vec<Answered>,
    is_taken_back: bool,
}

struct Answered {
    call: Call,
    granted: u64,
    at: Instant,
    /// How many microseconds after that Redis counted them, as it does a lease.
    ahead: u64,
}

impl Promotion {
    pub(super) fn begin(&self, node: &str) {
        let (node, began) = (node.to_owned(), Instant::now());
        *self.0.lock() = Some(Log { node, began, calls: Vec::new(), is_taken_back: false });
    }

    /// Hears a node's replies. Returns the calls to make again, if the replies have come too late.
    pub(super) fn note(&self, node: &str, calls: &[Call], replies: &[Reply]) -> Vec<Call> {
        let mut log = self.0.lock();
        log.take_if(|it| it.began.elapsed() > CERTAIN_AFTER);
        let Some(log) = log.as_mut().filter(|it| it.node == node) else { return Vec::new() };
        let changes = calls.iter().zip(replies).filter(|(call, it)| it.granted > 0 || call.tells());
        log.calls.extend(changes.take(MAX_CALLS - log.calls.len()).map(|(call, reply)| Answered {
            call: call.clone(),
            granted: reply.granted,
            at: Instant::now(),
            ahead: reply.counted_at.saturating_sub(reply.then),
        }));
        log.lost_calls()
    }

    /// Returns the calls to make again.
    pub(super) fn take_back(&self) -> Vec<Call> {
        self.0.lock().as_mut().map_or_else(Vec::new, |log| {
            log.is_taken_back = true;
            log.lost_calls()
        })
    }
}

impl Log {
    fn lost_calls(&mut self) -> Vec<Call> {
        let calls = if self.is_taken_back { mem::take(&mut self.calls) } else { Vec::new() };
        calls.into_iter().map(Answered::again).collect()
    }
}

impl Answered {
    /// A call that asks for nothing, and tells what this one changed.
    fn again(self) -> Call {
        let Self { call, granted, at, ahead } = self;
        let since = at.elapsed().as_micros() as u64;
        let mut details = vec![("least", 0, 0)];
        details.extend(call.details.iter().filter_map(|&(word, number, time)| match word {
            "least" => None,
            "held" => Some((word, number + granted, time)),
            "hold" => Some((word, number.saturating_sub(since), time)),
            "admitted" => Some((word, number, time + since)),
            _ => Some((word, number, time)),
        }));
        details.extend(call.id.is_none().then_some(("updates", 0, 0)));
        details.push(("admitted", granted, since.saturating_sub(ahead)));
        Call { needed: 0, details, id: Some(random_id()), ..call }
    }
}
