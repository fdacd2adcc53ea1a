//! Where Redis is plugged in. Without the feature, there is no link and so no ledger.

#[cfg(not(feature = "redis"))]
pub(super) use absent::{Cluster, Ledger, Link, Periods};

#[cfg(feature = "redis")]
pub(super) use crate::cluster::{Cluster, Ledger, Link, Periods};

#[cfg(all(feature = "dashboard", not(feature = "redis")))]
pub(crate) use absent::Channel;

#[cfg(all(feature = "dashboard", feature = "redis"))]
pub(crate) use crate::cluster::Channel;

pub(super) const NO_LINK: &str = match cfg!(feature = "redis") {
    true => "needs a Redis; add `.redis(..)` to the builder",
    false => "needs a Redis; turn on the `redis` feature, and add `.redis(..)` to the builder",
};

/// A snapshot of the link to Redis, from [`Sentinel::cluster_status`](crate::Sentinel::cluster_status).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// Whether Redis is answering, on all its nodes.
    pub connected: bool,
    /// How many replicas were last seen, this one included.
    pub replicas: u32,
    /// The calls that were made for rules, each for one key. Many can share a round trip.
    pub calls: u64,
    /// How often a node became slow, a connection failed, or a request missed its deadline.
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
    use super::{DiagnosticKind, Event};
    use crate::cluster::Report;

    const EVICTS: &str = "is short of memory and evicts keys. A client whose key is evicted gets its \
        whole limit again. Give Redis more memory, or set `maxmemory-policy` to `noeviction`.";
    const NOT_PROLONGED: &str = "A cluster rule's period has grown, but the counts of clients that \
        stay quiet will expire by the old period. Allow the `SCAN` command.";
    const SHARED: &str = "shares its limit with one that is alike, in another layer or engine with \
        the same store. Give the rules different names, or the same name if they are to share.";

    // The link's task may outlive the engine for a moment, and its streams must end with it.
    let events = std::sync::Arc::downgrade(events);
    let report = move |report: Report| {
        let Some(events) = events.upgrade() else { return };
        match report {
            Report::Connected => events.emit(&Event::RedisConnected),
            Report::Away(cause) => events.emit(&Event::RedisUnreachable { cause }),
            Report::Evicted(server) => events
                .note_once(DiagnosticKind::StoreEvicts, || format!("Redis at {server} {EVICTS}")),
            Report::NotProlonged(cause) => events
                .note_once(DiagnosticKind::StoreRefusesScan, || {
                    format!("{NOT_PROLONGED} Redis says: {cause}")
                }),
            Report::Shared(pattern) => events.note_once(DiagnosticKind::QuotaShared, || {
                format!("The cluster rule on `{pattern}` {SHARED}")
            }),
        }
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
            connected: link.nodes.is_connected(),
            replicas: link.nodes.replicas.load(Relaxed),
            calls: link.nodes.calls.load(Relaxed),
            failures: link.nodes.failures.load(Relaxed),
            local_decisions: link.nodes.local_decisions.load(Relaxed),
        };
        (status, link.nodes.fault())
    }
}

#[cfg(not(feature = "redis"))]
mod absent {
    use std::sync::Arc;

    use crate::rule::{Identity, LimitSpec};

    pub(crate) enum Link {}
    pub(crate) enum Ledger {}
    pub(crate) enum Cluster {}
    pub(crate) enum Periods {}

    impl Periods {
        pub(crate) fn start(link: &Link) -> Self {
            match *link {}
        }

        pub(crate) fn follow<'a>(&self, _: impl Iterator<Item = &'a Arc<Ledger>>) {
            match *self {}
        }
    }

    impl Link {
        pub(crate) fn client_id(&self, _: &[u8]) -> u128 {
            match *self {}
        }

        pub(crate) fn retire(&self) {
            match *self {}
        }
    }

    impl Ledger {
        pub(crate) fn all(
            link: &Link,
            _: u64,
            _: &[(&Identity<'_>, &LimitSpec, Option<&Self>)],
        ) -> Vec<Arc<Self>> {
            match *link {}
        }
    }

    #[cfg(feature = "dashboard")]
    pub(crate) struct Channel {
        pub(crate) runtime: tokio::runtime::Handle,
        link: Link,
    }

    #[cfg(feature = "dashboard")]
    impl Channel {
        pub(crate) fn new(link: &Link) -> Self {
            match *link {}
        }

        pub(crate) async fn revision(&self) -> Result<u64, String> {
            match self.link {}
        }

        pub(crate) async fn read(&self) -> Result<Vec<u8>, String> {
            match self.link {}
        }

        pub(crate) async fn replace(&self, _: u64, _: u64, _: &[u8]) -> Result<bool, String> {
            match self.link {}
        }

        pub(crate) async fn send(&self, _: Option<&str>, _: &[u8]) -> Result<usize, String> {
            match self.link {}
        }

        pub(crate) async fn listen(
            &self,
            _: &str,
            _: impl FnOnce(),
            _: impl Fn(&[u8]),
        ) -> Result<(), String> {
            match self.link {}
        }
    }

    impl Cluster {
        pub(crate) fn wrap<C>(_: C, ledger: &Ledger) -> C {
            match *ledger {}
        }
    }
}
