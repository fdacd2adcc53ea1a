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
use futures_util::stream::{FuturesOrdered, FuturesUnordered, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{Client, ConnectionInfo, RedisResult, ServerErrorKind, Value};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::batch::Call;
use super::connection::{self, connect, is};
use super::heartbeat::Heartbeat;
use super::node::{Health, Node, Stopwatch};
use super::nodes::Nodes;
use super::sender::{Callers, Sender, Sending};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(20);
/// A connection that has lasted this long may break without that being a fault.
const SETTLED: Duration = Duration::from_secs(3);
/// How long an old connection has to answer once a new one has, and how often a new one is tried.
const GRACE: Duration = Duration::from_millis(250);
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(3);
const PROMOTION_TIME: Duration = Duration::from_secs(1);
/// How often those who have stood in line through an outage are asked whether they still need to.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// Redis takes a millisecond or two for all that is under way, so our own queue is never its delay.
const CALLS_IN_A_SCRIPT: usize = 32;
const MAX_UNDER_WAY: usize = 256;

/// The node for a server. Its task is started if it is new.
pub(super) fn node_for(
    nodes: &Arc<Nodes>,
    server: ConnectionInfo,
    runtime: &tokio::runtime::Handle,
) -> RedisResult<Arc<Node>> {
    let client = connection::client(&nodes.store, server)?;
    let (node, is_new) = nodes.named(client.get_connection_info().addr().to_string());
    if is_new {
        node.client.get_or_init(|| client.clone());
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
                // A connection can break during its handshake too.
                let may_be_well = connected.is_ok() || !node.is_at_least(Health::Away);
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
                if may_be_well && last.is_none_or(|it| it.elapsed() > SETTLED) {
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
        let (began, mut awaits_promotion) = (Instant::now(), false);
        loop {
            let connection = connect(&self.client).await?;
            let Err(error) = self.heartbeat.beat(&self.nodes, &self.node, connection.clone()).await
            else {
                return Ok(connection);
            };
            // Redis Sentinel's choice is still a replica for a moment, and cuts its connections then.
            awaits_promotion |=
                is(&error, ServerErrorKind::ReadOnly) && self.nodes.store.is_sentinel();
            if !awaits_promotion || began.elapsed() > PROMOTION_TIME {
                return Err(error);
            }
            sleep(FIRST_RETRY).await;
        }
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
        let node_at = &|host: &str, port| {
            let server = connection::at(self.client.get_connection_info(), host, port);
            node_for(nodes, server, &tokio::runtime::Handle::current())
        };
        let sender = Sender { nodes, node, node_at };
        node.connection.send_replace(Some(connection.clone()));
        nodes.note_delay(node, Duration::ZERO);
        let mut beats = interval_at(Instant::now() + HEARTBEAT_EVERY, HEARTBEAT_EVERY);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut stopwatch, mut replacement) = (Stopwatch::new(), None::<BoxFuture<'_, _>>);
        // For each command that is under way: when it was sent, and how many calls it has.
        let (mut under_way, mut sent) =
            (FuturesOrdered::<BoxFuture<'_, _>>::new(), VecDeque::new());
        let (mut calls, mut last_delay) = (0, Duration::ZERO);
        // Scripts that have gone on to the node that their slot is moving to, and are not this one's delay.
        let mut redirected = FuturesUnordered::<Sending<'_>>::new();
        loop {
            while calls < MAX_UNDER_WAY
                && let Some(scripts) = self.next_scripts()
            {
                for (callers, script) in scripts {
                    sent.push_back((stopwatch.elapsed, script.len()));
                    calls += script.len();
                    // It leaves now, and not after the replies that are waiting have been read.
                    let mut sending = sender.send(connection.clone(), callers, script).boxed();
                    // Its callers are back in line, and must not spend their tries on a dead connection.
                    let early = (&mut sending).now_or_never().transpose()?;
                    under_way.push_back(early.map_or(sending, |rest| ready(Ok(rest)).boxed()));
                }
            }
            if node.is_closed()
                && (sent.is_empty() && redirected.is_empty() || node.is_at_least(Health::Away))
            {
                return Ok(None);
            } else if sent.is_empty() && node.is_at_least(Health::Slow) {
                // Only a quick answer shows that it is well again.
                let mut connection = connection.clone();
                sent.push_back((stopwatch.elapsed, 0));
                under_way.push_back(
                    async move {
                        answered(redis::cmd("PING").query_async(&mut connection).await)
                            .map(|()| None)
                    }
                    .boxed(),
                );
            }
            tokio::select! {
                biased;
                Some(result) = under_way.next() => {
                    redirected.extend(result?);
                    let (sent_at, count) = sent.pop_front().unwrap_or_default();
                    (calls, last_delay, replacement) = (calls - count, stopwatch.elapsed - sent_at, None);
                    // Those who have their answers go on, and Redis works on their next calls meanwhile.
                    if count > 0 && calls > 0 && !nodes.is_sharded.load(Relaxed) {
                        tokio::task::yield_now().await;
                    }
                }
                Some(()) = redirected.next() => {}
                () = stopwatch.tick(), if !sent.is_empty() => {
                    if node.is_at_least(Health::Away) {
                        replacement.get_or_insert_with(|| self.replacement().boxed());
                    }
                }
                _ = beats.tick(), if !node.is_at_least(Health::Away) => {
                    sent.push_back((stopwatch.elapsed, 0));
                    under_way.push_back(self.heartbeat.beat(nodes, &self.node, connection.clone()).map(|it| it.map(|()| None)).boxed());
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
}

/// Even a refusal, as by an ACL, is an answer.
fn answered(result: RedisResult<Value>) -> RedisResult<()> {
    result.err().filter(redis::RedisError::is_io_error).map_or(Ok(()), Err)
}
