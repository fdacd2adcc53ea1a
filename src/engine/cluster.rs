//! Where Redis is plugged in. Without the feature, there is no link and so no ledger.

#[cfg(not(feature = "redis"))]
pub(super) use absent::{Cluster, Ledger, Link};

#[cfg(feature = "redis")]
pub(super) use crate::cluster::{Cluster, Ledger, Link};

pub(super) const NO_LINK: &str = match cfg!(feature = "redis") {
    true => "needs a Redis; add `.redis(..)` to the builder",
    false => "needs a Redis; turn on the `redis` feature, and add `.redis(..)` to the builder",
};

/// A snapshot of the link to Redis, from [`Sentinel::cluster_status`](crate::Sentinel::cluster_status).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// Whether Redis is answering.
    pub connected: bool,
    /// How many replicas were last seen, this one included.
    pub replicas: u32,
    /// The calls that were made for rules.
    pub calls: u64,
    /// The calls, heartbeats and attempts to connect that failed or were too slow.
    pub failures: u64,
    /// How often a cluster rule decided without Redis because of a fault.
    pub local_decisions: u64,
}

#[cfg(feature = "redis")]
pub(super) fn connect(
    store: crate::cluster::RedisStore,
    clock: &crate::clock::Clock,
    events: &std::sync::Arc<super::events::EventBus>,
) -> Result<std::sync::Arc<Link>, crate::rule::Fault> {
    use super::Event;

    // The link's task may outlive the engine for a moment, and its streams must end with it.
    let events = std::sync::Arc::downgrade(events);
    let report = move |result: Result<(), String>| {
        let event =
            result.map_or_else(|cause| Event::RedisAway { cause }, |()| Event::RedisConnected);
        events.upgrade().inspect(|events| events.emit(&event));
    };
    Link::start(store, clock.clone(), report).map(Into::into)
}

/// The link's status, and why Redis is away if it is.
pub(super) fn health(link: &Link) -> (ClusterStatus, Option<String>) {
    #[cfg(not(feature = "redis"))]
    match *link {}
    #[cfg(feature = "redis")]
    {
        use std::sync::atomic::Ordering::Relaxed;

        let status = ClusterStatus {
            connected: link.health.is_connected(),
            replicas: link.health.replicas.load(Relaxed),
            calls: link.health.calls.load(Relaxed),
            failures: link.health.failures.load(Relaxed),
            local_decisions: link.health.local_decisions.load(Relaxed),
        };
        (status, link.health.fault())
    }
}

#[cfg(not(feature = "redis"))]
mod absent {
    use std::sync::Arc;

    use crate::control::Rate;
    use crate::rule::{Identity, LimitSpec};

    pub(crate) enum Link {}
    pub(crate) enum Ledger {}
    pub(crate) enum Cluster {}

    impl Ledger {
        pub(crate) fn all(
            link: &Link,
            _: u64,
            _: &[(&Identity<'_>, &LimitSpec, Option<&Self>)],
        ) -> Vec<Arc<Self>> {
            match *link {}
        }
    }

    impl Cluster {
        pub(crate) fn wrap<W>(_: Rate<W>, ledger: &Ledger) -> Rate<W> {
            match *ledger {}
        }
    }
}
