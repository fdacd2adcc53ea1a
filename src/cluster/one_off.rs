//! A call that belongs to no key's account, and whose reply is of no use.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::batch::{Call, Reply};
use super::caller::{Caller, NoReply};
use super::node::{Node, Urgency};
use super::nodes::Nodes;

/// A call may be what makes its script fail.
const TRIES: u8 = 5;

struct OneOff {
    call: Call,
    nodes: Weak<Nodes>,
    urgency: Urgency,
    made_at: Instant,
    failures: AtomicU8,
    /// Its receiver learns of the end when this is dropped.
    is_alive: oneshot::Sender<()>,
}

impl Caller for OneOff {
    fn slot(&self) -> u16 {
        self.call.client.slot
    }

    fn made_at(&self) -> Option<Instant> {
        Some(self.made_at)
    }

    fn prepare(self: Arc<Self>) -> Option<Call> {
        (!self.gives_up()).then(|| self.call.clone())
    }

    fn finish(self: Arc<Self>, reply: Result<Reply, NoReply>) {
        if reply.is_err()
            && self.failures.fetch_add(1, Relaxed) + 1 < TRIES
            && let Some(nodes) = self.nodes.upgrade()
        {
            nodes.push(self.clone(), self.urgency);
        }
    }

    fn gives_up(&self) -> bool {
        self.is_alive.is_closed()
    }
}

/// Puts the call in line at `node` at once. The future ends when it has run, or has failed too often.
/// Dropping the future withdraws it.
pub(super) fn make(
    nodes: &Arc<Nodes>,
    node: &Node,
    call: Call,
    urgency: Urgency,
) -> oneshot::Receiver<()> {
    let ((is_alive, end), made_at) = (oneshot::channel(), Instant::now());
    let call = OneOff {
        call,
        nodes: Arc::downgrade(nodes),
        urgency,
        made_at,
        failures: 0.into(),
        is_alive,
    };
    if let Some(call) = node.push(Arc::new(call), urgency) {
        nodes.push(call, urgency);
    }
    end
}

/// Tells a new primary what its predecessor [may not have](super::replay), ahead of all requests.
pub(super) fn replay(nodes: &Arc<Nodes>, primary: &Node) {
    let calls = nodes.replay.take().into_iter();
    tokio::spawn(join_all(calls.map(|call| make(nodes, primary, call, Urgency::First))));
}
