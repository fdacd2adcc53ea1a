//! Which node has which keys, and how they are doing.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;
use std::{io, mem};

use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::RedisStore;
use super::address::{self, SLOTS};
use super::caller::Caller;
use super::node::{Health, Node, Stopwatch, Urgency};
use super::replay::Replay;
use crate::clock::nanos;
use crate::sync::Mutex;
use crate::throttle::Throttle;

/// How long requests wait for a silent node by default: under short periods, and under long ones.
const SLOW_AFTER: Duration = Duration::from_millis(50);
const AWAY_AFTER: Duration = Duration::from_secs(1);
/// The longest that connecting may take, unless the store's deadline is longer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(2);

/// Something to tell the application.
pub(crate) enum Report {
    Connected,
    Away(String),
    Evicted(String),
    /// Why keys could not be given the expiry of a longer period.
    NotProlonged(String),
    /// Two engines with one store have a rule on this pattern that is the same to Redis.
    Shared(String),
}

pub(super) type Owners = Vec<(RangeInclusive<u16>, Arc<Node>)>;

pub(crate) struct Nodes {
    pub(super) store: RedisStore,
    table: Mutex<Table>,
    /// Stands for the owner of the slots that have none. It has no task.
    pub(super) unknown: Arc<Node>,
    /// Whether any node is slow or away. While none is, a request need not look for its own.
    is_troubled: AtomicBool,
    is_connected: AtomicBool,
    pub(super) changed: Notify,
    pub(super) should_locate: Notify,
    /// Whether a script's keys must all be in one slot.
    pub(super) is_sharded: AtomicBool,
    pub(super) replay: Replay,
    report: Box<dyn Fn(Report) + Send + Sync>,
    reports_away: (Instant, Throttle),
    pub(crate) replicas: AtomicU32,
    pub(crate) calls: AtomicU64,
    pub(crate) failures: AtomicU64,
    pub(crate) local_decisions: AtomicU64,
}

#[derive(Default)]
struct Table {
    all: HashMap<String, Arc<Node>>,
    /// In the order of their slots.
    owners: Owners,
    /// The slots that have moved since.
    moved: HashMap<u16, Arc<Node>>,
}

impl Nodes {
    pub(super) fn new(store: RedisStore, report: impl Fn(Report) + Send + Sync + 'static) -> Self {
        let (table, unknown, is_troubled, is_connected, changed, should_locate) =
            Default::default();
        let (is_sharded, replay, calls, failures, local_decisions) = Default::default();
        let (replicas, report) = (store.replicas.into(), Box::new(report));
        let reports_away = (Instant::now(), Throttle::default());
        #[rustfmt::skip]
        let nodes = Self {
            store, table, unknown, is_troubled, is_connected, changed, should_locate, is_sharded, report,
            replay, reports_away, replicas, calls, failures, local_decisions,
        };
        nodes
    }

    pub(super) fn report(&self, report: Report) {
        (self.report)(report);
    }

    pub(super) fn owner(&self, slot: u16) -> Arc<Node> {
        let Table { owners, moved, .. } = &*self.table.lock();
        let listed = owners.get(owners.partition_point(|(slots, _)| *slots.end() < slot));
        let listed = listed.filter(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node);
        moved.get(&slot).or(listed).unwrap_or(&self.unknown).clone()
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.table.lock().all.values().cloned().collect()
    }

    /// Runs a command that is not a rule's call, at the node that has `key`.
    pub(super) async fn run<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> RedisResult<T> {
        self.run_on(&self.owner(address::slot(key.as_bytes())), command).await
    }

    pub(super) async fn run_on<T: FromRedisValue>(
        &self,
        node: &Node,
        command: &Cmd,
    ) -> RedisResult<T> {
        let connection =
            node.connection.borrow().clone().filter(|_| !node.is_at_least(Health::Away));
        let mut connection = connection
            .ok_or_else(|| io::Error::other(self.fault().unwrap_or("not connected yet".into())))?;
        let result: RedisResult<T> = timeout(COMMAND_TIMEOUT, command.query_async(&mut connection))
            .await
            .map_err(|_| io::Error::other(format!("no answer within {COMMAND_TIMEOUT:?}")))?;
        result.inspect_err(|error| {
            if error.redirect_node().is_some() {
                self.should_locate.notify_one();
            }
        })
    }

    /// The lowest slot that a node has.
    pub(super) fn first_slot(&self, node: &Arc<Node>) -> Option<u16> {
        let table = self.table.lock();
        table.owners.iter().find(|(_, it)| Arc::ptr_eq(it, node)).map(|(slots, _)| *slots.start())
    }

    /// The node of that name, and whether it is new.
    pub(super) fn named(&self, name: String) -> (Arc<Node>, bool) {
        let all = &mut self.table.lock().all;
        let is_new = !all.contains_key(&name);
        (all.entry(name).or_insert_with_key(|it| Node::new(it.clone()).into()).clone(), is_new)
    }

    pub(super) fn note_move(&self, slot: u16, to: Arc<Node>) {
        self.table.lock().moved.insert(slot, to);
        self.should_locate.notify_one();
    }

    /// Takes a new list of owners, and closes the nodes that are not on it.
    pub(super) fn assign(&self, mut owners: Owners) {
        owners.sort_by_key(|(slots, _)| *slots.start());
        let is_whole = owners.iter().map(|(slots, _)| slots.len()).sum::<usize>() >= SLOTS;
        let mut table = self.table.lock();
        let same =
            |(a, b): (&(_, Arc<Node>), &(_, Arc<Node>))| a.0 == b.0 && Arc::ptr_eq(&a.1, &b.1);
        let is_same =
            table.owners.len() == owners.len() && table.owners.iter().zip(&owners).all(same);
        let all = owners.iter().map(|(_, node)| (node.name.clone(), node.clone())).collect();
        let old = mem::replace(&mut *table, Table { all, owners, moved: HashMap::new() });
        old.all.values().filter(|it| !table.all.contains_key(&it.name)).for_each(|it| it.close());
        drop(table);
        for node in old.all.values().filter(|it| !is_same || it.is_closed()).chain([&self.unknown])
        {
            self.requeue(node);
        }
        match is_whole {
            true => _ = self.unknown.set(Health::Answering),
            false => self.fail(&self.unknown, "some slots have no primary".into()),
        }
        self.refresh_status();
    }

    pub(super) fn push(&self, caller: Arc<dyn Caller>, urgency: Urgency) {
        let slot = caller.slot();
        let node = self.owner(slot);
        // Its node may have been replaced just now. If that one is closed too, all are.
        if let Some(caller) = node.push(caller, urgency) {
            let node = self.owner(slot);
            if let Some(caller) = node.push(caller, urgency) {
                node.make_last_calls(&self.store.namespace, vec![caller]);
            }
        } else if Arc::ptr_eq(&node, &self.unknown) && !Arc::ptr_eq(&node, &self.owner(slot)) {
            self.requeue(&node);
        }
    }

    /// Puts a node's callers in line anew, except those that give up.
    pub(super) fn requeue(&self, node: &Node) {
        for (caller, urgency) in node.take(usize::MAX).into_iter().filter(|(it, _)| !it.gives_up())
        {
            self.owner(caller.slot()).push(caller, urgency);
        }
    }

    /// Ends all the tasks, or notes that their runtime has.
    pub(super) fn close(&self) {
        for node in self.primaries().iter().chain([&self.unknown]) {
            *node.cause.lock() = "the runtime that the engine was built in has ended".into();
            node.close_for_good();
            let callers = node.take(usize::MAX).into_iter().map(|(caller, _)| caller);
            node.make_last_calls(&self.store.namespace, callers.collect());
        }
        self.refresh_status();
    }

    /// `slot` is called only if that matters.
    #[inline]
    pub(super) fn is_at_least(&self, health: Health, slot: impl FnOnce() -> u16) -> bool {
        self.is_troubled() && self.owner(slot()).is_at_least(health)
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.is_troubled.load(Relaxed)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.is_connected.load(Relaxed)
    }

    /// Why some of the keys are away, if they are.
    pub(crate) fn fault(&self) -> Option<String> {
        let table = self.table.lock();
        let mut all = table.owners.iter().map(|(_, node)| node).chain([&self.unknown]);
        let node = all.find(|it| it.is_at_least(Health::Away))?;
        let cause = node.cause.lock().clone();
        Some(if table.all.len() > 1 && !node.name.is_empty() {
            format!("{}: {cause}", node.name)
        } else {
            cause
        })
    }

    /// After how long a silent node is slow, and after how long it is away.
    pub(super) fn patience(&self) -> [Duration; 2] {
        self.store.deadline.map_or([SLOW_AFTER, AWAY_AFTER], |it| [it; 2])
    }

    /// Hears how long a node has been silent, or has taken to answer.
    pub(super) fn note_delay(&self, node: &Node, delay: Duration) {
        let [slow, away] = self.patience();
        // The first tick of a stopwatch comes at once.
        if delay > away + Stopwatch::TICK && !node.is_at_least(Health::Away) {
            self.fail(node, format!("no answer within {away:?}"));
        } else if delay <= away + Stopwatch::TICK {
            let is_slow = delay > slow + Stopwatch::TICK;
            if node.set(if is_slow { Health::Slow } else { Health::Answering }) {
                self.failures.fetch_add(is_slow.into(), Relaxed);
                self.refresh_status();
            }
        }
    }

    /// Awaits the first word from a node, which meanwhile can only get worse.
    pub(super) async fn reach<T>(
        &self,
        node: &Node,
        work: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, String> {
        let (mut work, mut stopwatch) = (std::pin::pin!(work), Stopwatch::new());
        let most = self.store.deadline.unwrap_or_default().max(CONNECT_TIMEOUT);
        while stopwatch.elapsed < most {
            tokio::select! {
                biased;
                result = &mut work => return result.map_err(|error| error.to_string()),
                () = stopwatch.tick() => {}
            }
            if !node.is_at_least(Health::Away) && stopwatch.elapsed > SLOW_AFTER.min(most) {
                self.note_delay(node, stopwatch.elapsed);
            }
        }
        Err(format!("no answer within {most:?}"))
    }

    pub(super) fn fail(&self, node: &Node, cause: String) {
        self.failures.fetch_add(1, Relaxed);
        *node.cause.lock() = cause;
        node.set(Health::Away);
        self.refresh_status();
        let (started, throttle) = &self.reports_away;
        if let Some(cause) = self.fault().filter(|_| throttle.allows(nanos(started.elapsed()), 1)) {
            self.report(Report::Away(cause));
        }
    }

    /// Brings all that follows from the nodes' own states up to date.
    pub(super) fn refresh_status(&self) {
        let table = self.table.lock();
        let all = || table.all.values().chain([&self.unknown]);
        let is_troubled = all().any(|it| it.is_at_least(Health::Slow));
        let is_up = |node: &Node| !node.is_at_least(Health::Away);
        let is_connected = !table.owners.is_empty()
            && is_up(&self.unknown)
            && table.owners.iter().all(|(_, it)| is_up(it) && it.replicas.load(Relaxed) > 0);
        if let Some(replicas @ 1..) = all().map(|it| it.replicas.load(Relaxed)).max() {
            self.replicas.store(replicas, Relaxed);
        }
        self.is_troubled.store(is_troubled, Relaxed);
        let was_connected = self.is_connected.swap(is_connected, Relaxed);
        drop(table);
        if is_troubled {
            self.changed.notify_waiters();
        }
        if was_connected && !is_connected {
            self.should_locate.notify_one();
        } else if is_connected && !was_connected {
            self.report(Report::Connected);
        }
    }
}
