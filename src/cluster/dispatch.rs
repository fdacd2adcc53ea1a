//! The task that makes one node's calls, and keeps its connection.
//!
//! Whatever is in line goes out at once, in as few scripts as can be. So a call that comes alone waits
//! for nothing, and those that come together share a round trip.

use std::collections::VecDeque;
use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesOrdered, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{Client, Cmd, ConnectionInfo, RedisResult, ServerErrorKind, Value};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::batch::{self, Call, Cell, Reply};
use super::connection::{self, connect, is};
use super::heartbeat::Heartbeat;
use super::node::{Caller, Health, NoReply, Node, Stopwatch};
use super::nodes::Nodes;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(20);
/// A connection that has lasted this long may break without that being a fault.
const SETTLED: Duration = Duration::from_secs(3);
/// How long an old connection has to answer once a new one has, and how often a new one is tried.
const GRACE: Duration = Duration::from_millis(250);
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(3);
/// How often those who have stood in line through an outage are asked whether they still need to.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// Redis takes a millisecond or two for all that is under way, so our own queue is never its delay.
const CALLS_IN_A_SCRIPT: usize = 32;
const MAX_UNDER_WAY: usize = 256;
const MAX_REDIRECTS: usize = 5;

/// The node for a server. Its task is started if it is new.
pub(super) fn node_for(
    nodes: &Arc<Nodes>,
    server: ConnectionInfo,
    runtime: &tokio::runtime::Handle,
) -> RedisResult<Arc<Node>> {
    let client = connection::client(&nodes.store, server)?;
    let (node, is_new) = nodes.named(client.get_connection_info().addr().to_string());
    if is_new {
        let heartbeat = Heartbeat::default();
        let dispatch = Dispatch { nodes: nodes.clone(), node: node.clone(), client, heartbeat };
        runtime.spawn(async move { dispatch.run().await });
    }
    Ok(node)
}

struct Dispatch {
    nodes: Arc<Nodes>,
    node: Arc<Node>,
    client: Client,
    heartbeat: Heartbeat,
}

/// The callers of a script that is under way. Any that it leaves without a reply are told so.
struct Callers(VecDeque<Arc<dyn Caller>>);

impl Callers {
    fn fail(&mut self, why: NoReply) {
        self.0.drain(..).for_each(|caller| caller.finish(Err(why)));
    }
}

impl Drop for Callers {
    fn drop(&mut self) {
        self.fail(NoReply::MayHaveRun);
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        // Only the end of the runtime drops a task whose node is open.
        if !self.node.is_closed() {
            self.nodes.close();
        }
    }
}

impl Dispatch {
    fn run(&self) -> BoxFuture<'_, ()> {
        let (nodes, node) = (&self.nodes, &self.node);
        Box::pin(async move {
            let (mut pause, mut replacement, mut swept) = (FIRST_RETRY, None, Instant::now());
            let mut failed_at: Option<Instant> = None;
            while !node.is_closed() {
                let connected = match replacement.take() {
                    Some(connection) => Ok(connection),
                    None => nodes.reach(node, self.connect()).await,
                };
                let has_worked = connected.is_ok();
                let cause = match connected {
                    Ok(connection) => match self.serve(connection).await {
                        Ok(next) => {
                            replacement = next;
                            continue;
                        }
                        Err(error) => error.to_string(),
                    },
                    Err(cause) => cause,
                };
                node.connection.send_replace(None);
                let last = failed_at.replace(Instant::now());
                if has_worked && last.is_none_or(|it| it.elapsed() > SETTLED) {
                    nodes.failures.fetch_add(1, Relaxed);
                    pause = FIRST_RETRY;
                    continue;
                }
                nodes.fail(node, cause);
                if swept.elapsed() > SWEEP_EVERY {
                    nodes.requeue(node);
                    swept = Instant::now();
                }
                sleep(pause).await;
                pause = (2 * pause).min(HEARTBEAT_EVERY / 2);
            }
        })
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let connection = connect(&self.client).await?;
        self.heartbeat.beat(&self.nodes, &self.node, connection.clone()).await?;
        Ok(connection)
    }

    /// A connection may be silent for good while its server is well. But it is given up only then,
    /// since a server that is merely frozen will yet run its calls.
    async fn replacement(&self) -> MultiplexedConnection {
        loop {
            let connected = timeout(REPLACEMENT_TIMEOUT, self.connect()).await;
            sleep(GRACE).await;
            match connected {
                Ok(Ok(connection)) => return connection,
                _ => self.nodes.requeue(&self.node),
            }
        }
    }

    /// Ends when the node is closed, or with a connection that is to replace this one.
    async fn serve(
        &self,
        connection: MultiplexedConnection,
    ) -> RedisResult<Option<MultiplexedConnection>> {
        let (nodes, node) = (&self.nodes, &*self.node);
        node.connection.send_replace(Some(connection.clone()));
        nodes.note_delay(node, Duration::ZERO);
        let mut beats = interval_at(Instant::now() + HEARTBEAT_EVERY, HEARTBEAT_EVERY);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut stopwatch, mut replacement) = (Stopwatch::new(), None::<BoxFuture<'_, _>>);
        // For each command that is under way: when it was sent, and how many calls it has.
        let (mut under_way, mut sent) =
            (FuturesOrdered::<BoxFuture<'_, _>>::new(), VecDeque::new());
        let (mut calls, mut last_delay) = (0, Duration::ZERO);
        loop {
            while calls < MAX_UNDER_WAY
                && let Some(scripts) = self.next_scripts()
            {
                for (callers, script) in scripts {
                    sent.push_back((stopwatch.elapsed, script.len()));
                    calls += script.len();
                    // It leaves now, and not after the replies that are waiting have been read.
                    let mut sending = self.send(connection.clone(), callers, script).boxed();
                    let early = (&mut sending).now_or_never();
                    under_way.push_back(early.map_or(sending, |result| ready(result).boxed()));
                }
            }
            if node.is_closed() && (sent.is_empty() || node.is_at_least(Health::Away)) {
                return Ok(None);
            } else if sent.is_empty() && node.is_at_least(Health::Slow) {
                // Only a quick answer shows that it is well again.
                let mut connection = connection.clone();
                sent.push_back((stopwatch.elapsed, 0));
                under_way.push_back(
                    async move { answered(redis::cmd("PING").query_async(&mut connection).await) }
                        .boxed(),
                );
            }
            tokio::select! {
                biased;
                Some(result) = under_way.next() => {
                    result?;
                    let (sent_at, count) = sent.pop_front().unwrap_or_default();
                    (calls, last_delay, replacement) = (calls - count, stopwatch.elapsed - sent_at, None);
                    // Those who have their answers go on, and Redis works on their next calls meanwhile.
                    if count > 0 && calls > 0 && !nodes.is_sharded.load(Relaxed) {
                        tokio::task::yield_now().await;
                    }
                }
                () = stopwatch.tick(), if !sent.is_empty() => {
                    if node.is_at_least(Health::Away) {
                        replacement.get_or_insert_with(|| self.replacement().boxed());
                    }
                }
                _ = beats.tick(), if !node.is_at_least(Health::Away) => {
                    sent.push_back((stopwatch.elapsed, 0));
                    under_way.push_back(self.heartbeat.beat(nodes, &self.node, connection.clone()).boxed());
                }
                next = async { match &mut replacement { Some(it) => it.await, None => pending().await } } => {
                    return Ok(Some(next));
                }
                () = node.has_work.notified() => {}
            }
            let silence = sent.front().map_or(Duration::ZERO, |(at, _)| stopwatch.elapsed - *at);
            nodes.note_delay(node, silence.max(last_delay));
        }
    }

    /// The calls of those who are next in line, unless nobody is.
    fn next_scripts(&self) -> Option<Vec<(Callers, Vec<Call>)>> {
        let callers = Some(self.node.take(CALLS_IN_A_SCRIPT)).filter(|it| !it.is_empty())?;
        let (is_sharded, room) = (self.nodes.is_sharded.load(Relaxed), callers.len());
        let mut scripts: Vec<(Callers, Vec<Call>)> = Vec::new();
        for (caller, _) in callers {
            let Some(call) = caller.clone().prepare() else { continue };
            let fits = |(_, calls): &(_, Vec<Call>)| {
                !is_sharded || calls[0].client.slot == call.client.slot
            };
            let at = scripts.iter().position(fits).unwrap_or_else(|| {
                let room = if is_sharded { 1 } else { room };
                scripts.push((Callers(VecDeque::with_capacity(room)), Vec::with_capacity(room)));
                scripts.len() - 1
            });
            scripts[at].0.0.push_back(caller);
            scripts[at].1.push(call);
        }
        Some(scripts)
    }

    async fn send(
        &self,
        connection: MultiplexedConnection,
        mut callers: Callers,
        calls: Vec<Call>,
    ) -> RedisResult<()> {
        self.nodes.calls.fetch_add(calls.len() as u64, Relaxed);
        let replies = match self.call(connection.clone(), &calls).await {
            // Behind one address there may be a proxy that shards.
            Err(error)
                if is(&error, ServerErrorKind::CrossSlot)
                    && calls.iter().any(|it| it.client.slot != calls[0].client.slot) =>
            {
                self.nodes.is_sharded.store(true, Relaxed);
                callers.fail(NoReply::NotRun);
                return Ok(());
            }
            // They stand in line again, at the slot's new node. Nodes may disagree on that for a moment.
            Err(error) if is(&error, ServerErrorKind::Moved) && self.nodes.store.is_cluster() => {
                sleep(Duration::from_millis(1)).await;
                callers.fail(NoReply::NotRun);
                return Ok(());
            }
            Err(error) if is(&error, ServerErrorKind::TryAgain) => {
                match self.call_by_key(&connection, &calls).await {
                    Err(error) if is(&error, ServerErrorKind::Moved) => return Ok(()),
                    replies => replies?,
                }
            }
            replies => replies?,
        };
        callers.0.drain(..).zip(replies).for_each(|(caller, reply)| caller.finish(Ok(reply)));
        Ok(())
    }

    async fn call(
        &self,
        connection: MultiplexedConnection,
        calls: &[Call],
    ) -> RedisResult<Vec<Reply>> {
        let command = |is_loaded| batch::command(&self.nodes.store.namespace, calls, is_loaded);
        batch::replies(calls, self.run_script(connection, command).await?)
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
            if has_cell {
                let look = Call { needed: 0, details: Vec::new(), ..call.for_cell() };
                has_cell =
                    self.call(connection.clone(), &[look]).await?.iter().any(|it| it.is_of_cell);
            }
            let is_for_cell = has_cell && call.details.iter().all(|(word, ..)| *word != "updates");
            for part in call.split().chain(is_for_cell.then(|| call.for_cell())) {
                each.extend(self.call(connection.clone(), &[part]).await?);
            }
            replies.extend(each.into_iter().min_by_key(|reply| reply.granted));
        }
        Ok(replies)
    }

    /// Sends the script's text if the server lacks it, and follows a Redis Cluster's redirections.
    async fn run_script(
        &self,
        mut connection: MultiplexedConnection,
        command: impl Fn(bool) -> Cmd,
    ) -> RedisResult<Value> {
        let (mut is_loaded, mut is_asking, mut tries) = (true, false, 0);
        loop {
            let result = if is_asking {
                let mut both = redis::pipe();
                both.cmd("ASKING").add_command(command(is_loaded));
                let mut replies = connection.send_packed_commands(&both, 1, 1).await?;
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
                let server = connection::at(self.client.get_connection_info(), host, port);
                let node = node_for(&self.nodes, server, &tokio::runtime::Handle::current())?;
                is_asking = is(&error, ServerErrorKind::Ask);
                if !is_asking {
                    self.nodes.note_move(slot, node);
                    return Err(error);
                }
                let mut connections = node.connection.subscribe();
                let connected =
                    timeout(HEARTBEAT_EVERY, connections.wait_for(Option::is_some)).await;
                connection = connected.ok().and_then(|it| it.ok()?.clone()).ok_or(error)?;
            } else if is(&error, ServerErrorKind::NoScript) {
                is_loaded = false;
            } else {
                return Err(error);
            }
        }
    }
}

/// Even a refusal, as by an ACL, is an answer.
fn answered(result: RedisResult<Value>) -> RedisResult<()> {
    result.err().filter(redis::RedisError::is_io_error).map_or(Ok(()), Err)
}
