//! A call that belongs to no key's account, and whose reply is of no use.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::batch::{Call, Reply};
use super::node::{Caller, NoReply, Node, Urgency};
use super::nodes::Nodes;
use crate::sync::Mutex;

/// A call may be what makes its script fail.
const RETRIES: usize = 4;

struct OneOff {
    call: Call,
    has_run: Mutex<Option<oneshot::Sender<()>>>,
}

impl Caller for OneOff {
    fn slot(&self) -> u16 {
        self.call.client.slot
    }

    fn prepare(self: Arc<Self>) -> Option<Call> {
        (!self.gives_up()).then(|| self.call.clone())
    }

    fn finish(self: Arc<Self>, reply: Result<Reply, NoReply>) {
        if let (Some(has_run), Ok(_)) = (self.has_run.lock().take(), reply) {
            let _ = has_run.send(());
        }
    }

    fn gives_up(&self) -> bool {
        self.has_run.lock().as_ref().is_none_or(oneshot::Sender::is_closed)
    }
}

/// Puts the call in line at `node` at once. The future ends when it has run, or has failed too often.
pub(super) fn make(
    nodes: &Arc<Nodes>,
    node: &Node,
    call: Call,
    urgency: Urgency,
) -> impl Future<Output = ()> + use<> {
    let new = move || {
        let (sender, has_run) = oneshot::channel();
        (Arc::new(OneOff { call: call.clone(), has_run: Mutex::new(Some(sender)) }), has_run)
    };
    let (nodes, (first, mut has_run)) = (nodes.clone(), new());
    node.push(first, urgency);
    async move {
        for _ in 0..RETRIES {
            if has_run.await.is_ok() {
                return;
            }
            let next;
            (next, has_run) = new();
            nodes.push(next, urgency);
        }
        let _ = has_run.await;
    }
}

/// Tells a new primary what its predecessor [may not have](super::replay), ahead of all requests.
pub(super) fn replay(nodes: &Arc<Nodes>, primary: &Node) {
    let calls = nodes.replay.take().into_iter();
    tokio::spawn(join_all(calls.map(|call| make(nodes, primary, call, Urgency::First))));
}
