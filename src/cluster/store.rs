use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::replica::Replica;

/// The Redis or Valkey that keeps the quotas of [cluster](crate::Limit::cluster) rules.
///
/// The engine connects in a Tokio task of its own, and reconnects by itself. It starts even if
/// Redis is away. Engines that use clones of one store are one replica.
///
/// ```
/// use tower_sentinel::{Limit, RedisStore, SentinelLayer};
///
/// fn layer() -> Result<SentinelLayer, Box<dyn std::error::Error>> {
///     let store = RedisStore::new("redis://127.0.0.1:6379", "shop")?.replicas(3);
///     Ok(SentinelLayer::builder(Limit::per_second(200).cluster()).redis(store).build()?)
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisStore {
    /// For Sentinel, the one here has the primary's settings, and its name in the place of the host.
    pub(super) servers: Vec<ConnectionInfo>,
    pub(super) topology: Topology,
    pub(super) replica: Arc<Replica>,
    pub(super) namespace: String,
    pub(super) secret: Vec<u8>,
    pub(super) deadline: Option<Duration>,
    pub(super) fallback: Fallback,
    pub(super) replicas: u32,
    #[cfg(feature = "redis-tls")]
    pub(super) root_certificate: Option<Vec<u8>>,
}

#[derive(Clone)]
pub(super) enum Topology {
    Single,
    Cluster,
    Sentinel { sentinels: Vec<ConnectionInfo>, name: String },
}

/// What a replica does with cluster rules while Redis is away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    /// It admits its share of the room that it last knew to be left: that room divided by the number
    /// of replicas, but at least one request.
    #[default]
    Share,
    /// It admits everything.
    AllowAll,
    /// It refuses everything.
    RefuseAll,
}

/// The error from [`RedisStore::new`]. It never repeats a URL, which may hold a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct RedisStoreError(String);

impl RedisStore {
    /// A single server, at a URL such as `redis://user:password@host:6379/0`. With the `redis-tls`
    /// feature, `rediss://` is for TLS.
    ///
    /// Processes share their quotas if they have the same `namespace`, which starts every key. Use
    /// the name of the service.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, or the namespace is not 1 to 64 ASCII letters, digits, `-`, `_`, `.`
    /// and `:`.
    pub fn new(url: &str, namespace: &str) -> Result<Self, RedisStoreError> {
        Ok(Self { topology: Topology::Single, ..Self::cluster([url], namespace)? })
    }

    /// A Redis Cluster, found through any of the nodes at `urls`.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new), or if there is no URL.
    pub fn cluster(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        namespace: &str,
    ) -> Result<Self, RedisStoreError> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        if !(1..=64).contains(&namespace.len()) || !namespace.bytes().all(plain) {
            let allowed = "1 to 64 ASCII letters, digits, `-`, `_`, `.` and `:`";
            return Err(RedisStoreError(format!("the namespace must be {allowed}")));
        }
        let nodes: Vec<_> =
            urls.into_iter().map(|url| node(url.as_ref())).collect::<Result<_, _>>()?;
        if nodes.is_empty() {
            return Err(RedisStoreError("expected the URL of at least one server".into()));
        }
        Ok(Self {
            servers: nodes,
            topology: Topology::Cluster,
            replica: Replica::new().into(),
            namespace: namespace.into(),
            secret: Vec::new(),
            deadline: None,
            fallback: Fallback::default(),
            replicas: 1,
            #[cfg(feature = "redis-tls")]
            root_certificate: None,
        })
    }

    /// The primary that Redis Sentinel has chosen, found through any of the `sentinels`.
    ///
    /// `primary` is a URL with the primary's name in the place of a host, such as
    /// `redis://:password@mymaster/0`. Each sentinel's URL has that sentinel's own password, if any.
    ///
    /// # Errors
    ///
    /// As for [`cluster`](Self::cluster).
    pub fn sentinel(
        sentinels: impl IntoIterator<Item = impl AsRef<str>>,
        primary: &str,
        namespace: &str,
    ) -> Result<Self, RedisStoreError> {
        let no_name = || {
            RedisStoreError(
                "expected the primary's name in a URL such as `redis://mymaster`".into(),
            )
        };
        let store = Self::cluster(sentinels, namespace)?;
        let primary = if primary.contains("://") { node(primary)? } else { return Err(no_name()) };
        let (ConnectionAddr::Tcp(name, _) | ConnectionAddr::TcpTls { host: name, .. }) =
            primary.addr()
        else {
            return Err(no_name());
        };
        let topology = Topology::Sentinel { sentinels: store.servers, name: name.clone() };
        Ok(Self { servers: vec![primary], topology, ..store })
    }

    pub(super) fn is_sentinel(&self) -> bool {
        matches!(self.topology, Topology::Sentinel { .. })
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster)
    }

    /// Sets the longest that any request waits for Redis. A call that takes longer is a fault.
    ///
    /// Without this, a request waits until Redis has been silent for 50 ms. Under a limit in flight, or
    /// by the minute or longer, it waits for a second, so that a short pause costs no exactness.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline.min(Duration::from_secs(3600)));
        self
    }

    /// Chooses what happens while Redis is away.
    pub fn fallback(mut self, fallback: Fallback) -> Self {
        self.fallback = fallback;
        self
    }

    /// Sets the number of replicas to assume until Redis has told the true one. The default is 1.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = replicas.max(1);
        self
    }

    /// Mixes a secret, the same on all replicas, into the hashes that stand for keys' values.
    ///
    /// Without one, someone who can read Redis can find a guessable value, such as an IPv4
    /// address, by trying them all. A new secret starts all quotas afresh.
    pub fn secret(mut self, secret: impl Into<Vec<u8>>) -> Self {
        self.secret = secret.into();
        self
    }

    /// Trusts the certificates in `pem`, instead of the system's.
    #[cfg(feature = "redis-tls")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.root_certificate = Some(pem.into());
        self
    }
}

fn node(url: &str) -> Result<ConnectionInfo, RedisStoreError> {
    let url = url.trim();
    if !cfg!(feature = "redis-tls") && url.starts_with("rediss:") {
        return Err(RedisStoreError("a `rediss://` URL needs the `redis-tls` feature".into()));
    }
    let node = url.into_connection_info().map_err(|error| {
        RedisStoreError(format!("expected a URL such as `redis://:password@host:6379`: {error}"))
    })?;
    // Calls are small and someone waits for each.
    let tcp = node.tcp_settings().clone().set_nodelay(true);
    Ok(node.set_tcp_settings(tcp))
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: Vec<String> = self.servers.iter().map(|node| node.addr().to_string()).collect();
        f.debug_struct("RedisStore")
            .field("nodes", &nodes)
            .field("namespace", &self.namespace)
            .field("deadline", &self.deadline)
            .field("fallback", &self.fallback)
            .finish_non_exhaustive()
    }
}
