//! An engine's line to Redis.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;

use super::node::Health;
use super::nodes::{Nodes, Report};
use super::replica::random_id;
use super::{RedisStore, locator};
use crate::clock::Clock;
use crate::rule::Fault;

/// Beyond this many, requests are refused instead of queued.
pub(super) const MAX_WAITING: usize = 65_536;
/// A node's own task says when to stop waiting. This is in case that task's runtime is stuck.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Dropping it ends its tasks.
pub(crate) struct Link {
    pub(super) id: u64,
    pub(super) clock: Clock,
    pub(crate) runtime: Handle,
    pub(super) places: Arc<Semaphore>,
    pub(crate) nodes: Arc<Nodes>,
    /// How far Redis's date is ahead of the engine's, in nanoseconds, if that has been too far.
    pub(super) date_skew: AtomicI64,
    /// Whether its engine is gone, though calls may still be running.
    pub(super) is_retired: AtomicBool,
}

impl Link {
    pub(crate) fn start(
        store: RedisStore,
        clock: Clock,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let runtime = Handle::try_current()
            .map_err(|_| Fault::new("redis", "must be set up inside a Tokio runtime"))?;
        let nodes = Arc::new(Nodes::new(store, report));
        locator::start(&nodes, &runtime).map_err(|error| {
            Fault::new("redis", format!("has settings that can't work: {error}"))
        })?;
        let places = Semaphore::new(MAX_WAITING).into();
        Ok(Self {
            id: random_id(),
            clock,
            runtime,
            places,
            nodes,
            date_skew: 0.into(),
            is_retired: false.into(),
        })
    }

    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
        self.store().replica.leave(self.id);
    }

    /// What all replicas know a key's value by.
    pub(crate) fn client_id(&self, key_value: &[u8]) -> u128 {
        super::address::client_id(self.store(), key_value)
    }

    pub(super) fn store(&self) -> &RedisStore {
        &self.nodes.store
    }

    /// Awaits what a call for a key in `slot` brings, until its node is in that `health`.
    pub(super) async fn wait<T>(
        &self,
        reply: oneshot::Receiver<T>,
        (slot, health): (u16, Health),
        deadline: Option<Duration>,
    ) -> Option<T> {
        let nodes = &self.nodes;
        let trouble = async {
            loop {
                let changed = nodes.changed.notified();
                if nodes.is_at_least(health, || slot) {
                    return;
                }
                changed.await;
            }
        };
        // In two steps, so that a reply can be read after a long stall of our own.
        let time_is_up = async {
            sleep(deadline.unwrap_or(LONGEST_WAIT / 2)).await;
            if deadline.is_none() {
                sleep(LONGEST_WAIT / 2).await;
            }
        };
        tokio::select! {
            biased;
            reply = reply => return reply.ok(),
            () = trouble => {}
            () = time_is_up => match deadline {
                // It may have waited behind another call, which is not the node's fault.
                Some(_) => _ = nodes.failures.fetch_add(1, Relaxed),
                None => nodes.fail(&nodes.owner(slot), format!("no answer within {LONGEST_WAIT:?}")),
            },
        }
        None
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.nodes.close();
        self.nodes.should_locate.notify_one();
    }
}
