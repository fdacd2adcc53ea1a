//! A call that belongs to no key's account, and whose reply is of no use.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::batch::{Call, Reply};
use super::node::{Caller, NoReply, Urgency};
use super::nodes::Nodes;
use crate::sync::Mutex;

/// A call may be what makes its script fail.
const TRIES: usize = 5;

struct OneOff {
    call: Call,
    has_run: Mutex<Option<oneshot::Sender<()>>>,
}

impl Caller for OneOff {
    fn slot(&self) -> u16 {
        self.call.client.slot
    }

    fn prepare(self: Arc<Self>) -> Option<Call> {
        Some(self.call.clone())
    }

    fn finish(self: Arc<Self>, reply: Result<Reply, NoReply>) {
        if let (Some(has_run), Ok(_)) = (self.has_run.lock().take(), reply) {
            let _ = has_run.send(());
        }
    }

    fn gives_up(&self) -> bool {
        false
    }
}

/// Puts the call in line at once. The future ends when it has run, or has failed too often.
pub(super) fn make(
    nodes: &Arc<Nodes>,
    call: Call,
    urgency: Urgency,
) -> impl Future<Output = ()> + use<> {
    let nodes = nodes.clone();
    let line_up = move || {
        let (sender, has_run) = oneshot::channel();
        nodes.push(
            Arc::new(OneOff { call: call.clone(), has_run: Mutex::new(Some(sender)) }),
            urgency,
        );
        has_run
    };
    let first = line_up();
    async move {
        for has_run in [first].into_iter().chain((1..TRIES).map(|_| line_up())) {
            if has_run.await.is_ok() {
                return;
            }
        }
    }
}

/// Makes calls that later requests' answers depend on.
pub(super) fn make_first(nodes: &Arc<Nodes>, calls: Vec<Call>) {
    if !calls.is_empty() {
        tokio::spawn(join_all(calls.into_iter().map(|call| make(nodes, call, Urgency::First))));
    }
}
