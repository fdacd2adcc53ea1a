use std::fmt;
use std::time::Duration;

use redis::{ConnectionInfo, IntoConnectionInfo};

/// The Redis or Valkey that keeps the quotas of [cluster](crate::Limit::cluster) rules.
///
/// The engine connects in a Tokio task of its own, and reconnects by itself. It starts even if
/// Redis is away.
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
    pub(super) nodes: Vec<ConnectionInfo>,
    pub(super) is_cluster: bool,
    pub(super) namespace: String,
    pub(super) secret: Vec<u8>,
    pub(super) deadline: Duration,
    pub(super) fallback: Fallback,
    pub(super) replicas: u32,
    #[cfg(feature = "redis-tls")]
    pub(super) root_certificate: Option<Vec<u8>>,
}

/// What a replica does with cluster rules while Redis is away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    /// It enforces its share: the limit divided by the number of replicas, but at least 1. What it
    /// admitted before the fault counts against that share.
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
        Ok(Self { is_cluster: false, ..Self::cluster([url], namespace)? })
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
            return Err(RedisStoreError(
                "a Redis Cluster needs the URL of at least one node".into(),
            ));
        }
        Ok(Self {
            nodes,
            is_cluster: true,
            namespace: namespace.into(),
            secret: Vec::new(),
            deadline: Duration::from_millis(50),
            fallback: Fallback::default(),
            replicas: 1,
            #[cfg(feature = "redis-tls")]
            root_certificate: None,
        })
    }

    /// Sets the longest that a request waits for Redis. The default is 50 ms. A call that takes
    /// longer is a fault.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline.min(Duration::from_secs(3600));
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
        let nodes: Vec<String> = self.nodes.iter().map(|node| node.addr().to_string()).collect();
        f.debug_struct("RedisStore")
            .field("nodes", &nodes)
            .field("namespace", &self.namespace)
            .field("deadline", &self.deadline)
            .field("fallback", &self.fallback)
            .finish_non_exhaustive()
    }
}
