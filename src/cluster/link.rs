//! The connection's health, and the task that keeps it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::RedisStore;
use super::connection::{Connection, Connector, Script};
use crate::clock::{Clock, nanos};
use crate::rule::Fault;
use crate::sync::Mutex;
use crate::throttle::Throttle;

static HEARTBEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("heartbeat.lua")));

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(20);

/// Beyond this many, requests are refused instead of queued.
const MAX_WAITING: usize = 65_536;

/// An engine's line to Redis. Dropping it ends its task.
pub(crate) struct Link {
    pub(super) store: RedisStore,
    pub(super) clock: Clock,
    pub(super) runtime: Handle,
    pub(super) places: Arc<Semaphore>,
    pub(crate) health: Arc<Health>,
    monitor: AbortHandle,
}

#[derive(Default)]
pub(crate) struct Health {
    /// `None` until the first attempt to connect has ended.
    connection: watch::Sender<Option<Option<Connection>>>,
    is_away: AtomicBool,
    failed: Notify,
    cause: Mutex<String>,
    pub(crate) replicas: AtomicU32,
    pub(crate) calls: AtomicU64,
    pub(crate) failures: AtomicU64,
    pub(crate) local_decisions: AtomicU64,
}

impl Link {
    /// `report` hears of each connection, and now and then of why there is none.
    pub(crate) fn start(
        store: RedisStore,
        clock: Clock,
        report: impl Fn(Result<(), String>) + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let runtime = Handle::try_current()
            .map_err(|_| Fault::new("redis", "must be set up inside a Tokio runtime"))?;
        let connector = Connector::new(&store).map_err(|error| {
            Fault::new("redis", format!("has settings that can't work: {error}"))
        })?;
        let health = Arc::new(Health { replicas: store.replicas.into(), ..Health::default() });
        let monitor = Monitor {
            connector,
            health: health.clone(),
            deadline: store.deadline,
            key: format!("{}:v1:replicas", store.namespace),
            id: super::address::random_id(),
            seen: VecDeque::new(),
            report: Box::new(report),
        };
        let monitor = runtime.spawn(monitor.run()).abort_handle();
        Ok(Self {
            store,
            clock,
            runtime,
            places: Arc::new(Semaphore::new(MAX_WAITING)),
            health,
            monitor,
        })
    }

    /// Runs a script within the deadline. Any failure starts a fault.
    pub(super) async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        arguments: &(impl ToRedisArgs + Sync),
    ) -> Option<T> {
        let health = &self.health;
        let call = async {
            let mut state = health.connection.subscribe();
            let connection =
                state.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()?);
            let Some(mut connection) = connection else { return Ok(None) };
            health.calls.fetch_add(1, Relaxed);
            connection.run(script, keys, arguments).await.map(Some)
        };
        within(self.store.deadline, call).await.unwrap_or_else(|cause| {
            self.start_fault(cause);
            None
        })
    }

    pub(super) async fn until_connected(&self) {
        let _ = self.health.connection.subscribe().wait_for(|it| matches!(it, Some(Some(_)))).await;
    }

    /// A request can run out of time behind another's call, although no call is late. It is then
    /// decided locally, which must not happen unless a fault shows.
    pub(super) fn missed_deadline(&self) {
        if !self.health.is_away() {
            self.start_fault(format!("a request had no answer within {:?}", self.store.deadline));
        }
    }

    fn start_fault(&self, cause: String) {
        self.health.fail(cause);
        self.health.failed.notify_waiters();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.monitor.abort();
    }
}

impl Health {
    #[inline]
    pub(super) fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(*self.connection.borrow(), Some(Some(_)))
    }

    /// Why Redis is away, if it is.
    pub(crate) fn fault(&self) -> Option<String> {
        self.is_away().then(|| self.cause.lock().clone())
    }

    fn fail(&self, cause: String) {
        self.failures.fetch_add(1, Relaxed);
        *self.cause.lock() = cause;
        self.set(None);
    }

    fn set(&self, connection: Option<Connection>) {
        // Both change under the channel's lock, so that they can't come to disagree.
        self.connection.send_modify(|state| {
            self.is_away.store(connection.is_none(), Relaxed);
            *state = Some(connection);
        });
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> Result<T, String> {
    match timeout(limit, work).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {limit:?}")),
    }
}

struct Monitor {
    connector: Connector,
    health: Arc<Health>,
    deadline: Duration,
    key: String,
    id: u64,
    /// The latest counts of replicas. After Redis restarts, it takes all of them a while to return.
    seen: VecDeque<u32>,
    report: Box<dyn Fn(Result<(), String>) + Send + Sync>,
}

impl Monitor {
    async fn run(mut self) {
        let (started, log) = (Instant::now(), Throttle::default());
        let mut pause = FIRST_RETRY;
        loop {
            let since = Instant::now();
            if let Err(cause) = self.connect_and_watch().await {
                self.health.fail(cause);
            }
            if log.allows(nanos(started.elapsed()), 1) {
                let cause = self.health.cause.lock().clone();
                (self.report)(Err(cause));
            }
            // One slow call should cost little, and a server that keeps failing should be left alone.
            if since.elapsed() > 3 * CONNECT_TIMEOUT {
                pause = FIRST_RETRY;
            }
            sleep(pause).await;
            pause = (2 * pause).min(HEARTBEAT_EVERY);
        }
    }

    /// Ends when a heartbeat fails, or when a call has. A connection that failed is replaced if it
    /// can be: it may be silent for good, or lead to a primary that has been replaced.
    async fn connect_and_watch(&mut self) -> Result<(), String> {
        let patience = self.deadline.max(CONNECT_TIMEOUT);
        let mut connection = within(patience, self.connector.connect()).await?;
        self.beat(&mut connection, self.deadline).await?;

        let health = self.health.clone();
        let mut failed = std::pin::pin!(health.failed.notified());
        health.set(Some(connection.clone()));
        (self.report)(Ok(()));
        while timeout(HEARTBEAT_EVERY, &mut failed).await.is_err() {
            self.beat(&mut connection, patience).await?;
        }
        Ok(())
    }

    async fn beat(&mut self, connection: &mut Connection, limit: Duration) -> Result<(), String> {
        let keys = std::slice::from_ref(&self.key);
        let replicas = within(limit, connection.run(&HEARTBEAT, keys, &self.id)).await?;
        self.seen.push_front(replicas);
        self.seen.truncate(5);
        self.health.replicas.store(self.seen.iter().copied().fold(1, u32::max), Relaxed);
        Ok(())
    }
}
