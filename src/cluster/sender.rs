//! Having one script run, wherever its keys are by now.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisResult, ServerErrorKind, Value};
use tokio::time::sleep;

use super::batch::{self, Call, Cell, Reply};
use super::caller::{Caller, NoReply};
use super::connection::is;
use super::node::{Health, Node, Stopwatch};
use super::nodes::Nodes;
use super::one_off;

const MAX_REDIRECTS: usize = 5;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

pub(super) struct Sender<'a> {
    pub(super) nodes: &'a Arc<Nodes>,
    pub(super) node: &'a Node,
    /// Gives the node at a host and port that a redirection names.
    pub(super) node_at: &'a (dyn Fn(&str, u16) -> RedisResult<Arc<Node>> + Sync),
}

/// The callers of a script that is under way. Any that it leaves without a reply are told so.
pub(super) struct Callers(pub(super) VecDeque<Arc<dyn Caller>>);

pub(super) type Sending<'a> = BoxFuture<'a, ()>;

impl Callers {
    fn answer(&mut self, replies: Vec<Reply>) {
        self.0.drain(..).zip(replies).for_each(|(caller, reply)| caller.finish(Ok(reply)));
    }

    fn fail(&mut self, why: NoReply) {
        self.0.drain(..).for_each(|caller| caller.finish(Err(why)));
    }
}

impl Drop for Callers {
    fn drop(&mut self) {
        self.fail(NoReply::MayHaveRun);
    }
}

impl Sender<'_> {
    /// Ends with the node's answer. If that is a redirection, it returns the rest of the work.
    pub(super) async fn send(
        &self,
        connection: MultiplexedConnection,
        mut callers: Callers,
        mut calls: Vec<Call>,
    ) -> RedisResult<Option<Sending<'_>>> {
        self.nodes.replay.mark(&mut calls);
        self.nodes.calls.fetch_add(calls.len() as u64, Relaxed);
        let replies = match self.call(connection.clone(), &calls, false).await {
            // Behind one address there may be a proxy that shards.
            Err(error)
                if is(&error, ServerErrorKind::CrossSlot)
                    && calls.iter().any(|it| it.client.slot != calls[0].client.slot) =>
            {
                self.nodes.is_sharded.store(true, Relaxed);
                callers.fail(NoReply::NotRun);
                return Ok(None);
            }
            // They stand in line again, at the slot's new node. Nodes may disagree on that for a moment.
            Err(error) if is(&error, ServerErrorKind::Moved) && self.nodes.store.is_cluster() => {
                sleep(Duration::from_millis(1)).await;
                callers.fail(NoReply::NotRun);
                return Ok(None);
            }
            Err(error)
                if self.nodes.store.is_cluster() && is(&error, ServerErrorKind::Ask)
                    || is(&error, ServerErrorKind::TryAgain) =>
            {
                return Ok(Some(self.follow_migration(connection, callers, calls).boxed()));
            }
            replies => replies?,
        };
        self.nodes.replay.note(&calls, &replies);
        if self.node.is_closed() {
            one_off::replay(self.nodes, &self.nodes.owner(0));
        }
        callers.answer(replies);
        Ok(None)
    }

    /// Makes calls whose slot is on its way to another node. A fault of that one is theirs alone.
    async fn follow_migration(
        &self,
        connection: MultiplexedConnection,
        mut callers: Callers,
        calls: Vec<Call>,
    ) {
        let replies = match self.call(connection.clone(), &calls, true).await {
            Err(error) if is(&error, ServerErrorKind::TryAgain) => {
                self.call_by_key(&connection, &calls).await
            }
            replies => replies,
        };
        match replies {
            Ok(replies) => callers.answer(replies),
            Err(error) if is(&error, ServerErrorKind::Moved) => {}
            Err(_) => {
                self.nodes.failures.fetch_add(1, Relaxed);
                // Their news is sent again at once.
                sleep(PAUSE_AFTER_FAILURE).await;
                callers.fail(NoReply::Unreachable);
            }
        }
    }

    async fn call(
        &self,
        connection: MultiplexedConnection,
        calls: &[Call],
        follows: bool,
    ) -> RedisResult<Vec<Reply>> {
        let command = |is_loaded| batch::command(&self.nodes.store.namespace, calls, is_loaded);
        batch::replies(calls, self.run_script(connection, command, follows).await?)
    }

    /// While a slot migrates, only a script with one key is sure to find its place.
    async fn call_by_key(
        &self,
        connection: &MultiplexedConnection,
        calls: &[Call],
    ) -> RedisResult<Vec<Reply>> {
        let mut replies = Vec::new();
        for call in calls {
            let (mut each, mut has_cell) = (Vec::new(), call.cell != Cell::Ignores);
            let mut for_cell = call.for_cell();
            for_cell.cell_addresses.truncate(1);
            if has_cell {
                let look = Call { needed: 0, details: Vec::new(), ..for_cell.clone() };
                has_cell = self
                    .call(connection.clone(), &[look], true)
                    .await?
                    .iter()
                    .any(|it| it.is_of_cell);
            }
            let is_for_cell = has_cell && !call.has_updates();
            for part in call.split().chain(is_for_cell.then_some(for_cell)) {
                each.extend(self.call(connection.clone(), &[part], true).await?);
            }
            replies.extend(each.into_iter().min_by_key(|reply| reply.granted));
        }
        Ok(replies)
    }

    /// Waits for another node as long as its own requests would.
    async fn while_up<T>(&self, other: &Node, work: impl Future<Output = T>) -> RedisResult<T> {
        let is_away = async {
            let mut stopwatch = Stopwatch::new();
            while !other.is_at_least(Health::Away) && stopwatch.elapsed <= self.nodes.patience()[1]
            {
                stopwatch.tick().await;
            }
        };
        tokio::select! {
            biased;
            () = is_away => Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into()),
            output = work => Ok(output),
        }
    }

    /// Sends the script's text if the server lacks it, and `follows` a migrating slot to its next node.
    async fn run_script(
        &self,
        mut connection: MultiplexedConnection,
        command: impl Fn(bool) -> Cmd,
        follows: bool,
    ) -> RedisResult<Value> {
        let (mut is_loaded, mut target, mut tries) = (true, None::<Arc<Node>>, 0);
        loop {
            let result = if let Some(target) = &target {
                let mut both = redis::pipe();
                both.cmd("ASKING").add_command(command(is_loaded));
                let mut replies =
                    self.while_up(target, connection.send_packed_commands(&both, 1, 1)).await??;
                replies.pop().unwrap_or(Value::Nil).extract_error()
            } else {
                connection.send_packed_command(&command(is_loaded)).await?.extract_error()
            };
            tries += 1;
            let error = match result {
                Err(error) if tries <= MAX_REDIRECTS => error,
                result => return result,
            };
            if let Some((server, slot)) =
                error.redirect_node().filter(|_| self.nodes.store.is_cluster())
            {
                let Some((host, Ok(port))) =
                    server.rsplit_once(':').map(|(host, port)| (host, port.parse()))
                else {
                    return Err(error);
                };
                let node = (self.node_at)(host, port)?;
                if !is(&error, ServerErrorKind::Ask) {
                    self.nodes.note_move(slot, node);
                    return Err(error);
                } else if !follows {
                    return Err(error);
                }
                let mut connections = node.connection.subscribe();
                let connected = self.while_up(&node, connections.wait_for(Option::is_some)).await?;
                connection = connected.ok().and_then(|it| it.clone()).ok_or(error)?;
                target = Some(node);
            } else if is(&error, ServerErrorKind::NoScript) {
                is_loaded = false;
            } else {
                return Err(error);
            }
        }
    }
}
