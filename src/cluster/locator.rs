//! Finding the primaries: those of a Redis Cluster, or the one that Redis Sentinel has chosen.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{FutureExt, select_ok};
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{ConnectionAddr, ConnectionInfo, ErrorKind, RedisResult, TlsMode, Value};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::RedisStore;
use super::address::ALL_SLOTS;
use super::connection::{self, connect};
use super::dispatch::node_for;
use super::node::Node;
use super::nodes::Nodes;
use super::store::Topology;
use super::successor::Successor;

/// The least time between two looks, which is also that while any node is in trouble.
const SOONEST: Duration = Duration::from_millis(250);
/// A cluster redirects calls, but a primary that Sentinel has replaced goes on taking them for a while.
const CLUSTER_EVERY: Duration = Duration::from_secs(60);
const SENTINEL_EVERY: Duration = Duration::from_secs(1);
/// How many of a cluster's nodes are asked at once.
const ASKED: usize = 5;

type Primaries = Vec<(RangeInclusive<u16>, ConnectionInfo)>;

enum Locator {
    /// The nodes that the store names, and then the primaries that were last found.
    Cluster { known: Vec<ConnectionInfo>, seeds: usize, next: usize },
    /// One client for each sentinel, so that one that is silent holds up no other.
    Sentinel(Vec<SentinelClient>, Arc<Successor>),
}

/// Has the nodes found, now and for as long as they are open.
pub(super) fn start(nodes: &Arc<Nodes>, runtime: &Handle) -> RedisResult<()> {
    let store = &nodes.store;
    // Settings that can't work are an error at once.
    connection::client(store, store.servers[0].clone())?;
    let locator = match &store.topology {
        Topology::Single => {
            return assign(nodes, vec![(ALL_SLOTS, store.servers[0].clone())], runtime);
        }
        Topology::Cluster => {
            nodes.is_sharded.store(true, Relaxed);
            Locator::Cluster { known: store.servers.clone(), seeds: store.servers.len(), next: 0 }
        }
        Topology::Sentinel { sentinels, name } => {
            let clients = sentinels.iter().map(|it| sentinel_client(store, it, name));
            let (clients, successor) = (clients.collect::<RedisResult<_>>()?, Arc::default());
            nodes.replay.doubt();
            for sentinel in sentinels {
                let (nodes, successor) = (nodes.clone(), Arc::clone(&successor));
                runtime.spawn(Successor::follow(successor, nodes, sentinel.clone(), name.clone()));
            }
            Locator::Sentinel(clients, successor)
        }
    };
    runtime.spawn(locator.run(Running(nodes.clone())));
    Ok(())
}

fn assign(nodes: &Arc<Nodes>, primaries: Primaries, runtime: &Handle) -> RedisResult<()> {
    let owner = |(slots, server)| Ok((slots, node_for(nodes, server, runtime)?));
    nodes.assign(primaries.into_iter().map(owner).collect::<RedisResult<_>>()?);
    Ok(())
}

/// Closes the nodes if the runtime ends.
struct Running(Arc<Nodes>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Locator {
    async fn run(mut self, running: Running) {
        let (nodes, mut has_found) = (&running.0, false);
        let every = if let Self::Sentinel(..) = self { SENTINEL_EVERY } else { CLUSTER_EVERY };
        while !nodes.unknown.is_closed() {
            // Once the primaries are known, a look that fails is no fault.
            let judged = if has_found { Arc::new(Node::default()) } else { nodes.unknown.clone() };
            let found = nodes.reach(&judged, self.locate(nodes)).await;
            match found {
                Ok(()) => has_found = true,
                Err(cause) if !has_found => {
                    let asked = if let Self::Sentinel(..) = self {
                        "Redis Sentinel, or the primary that it names"
                    } else {
                        "the cluster"
                    };
                    nodes.fail(&nodes.unknown, format!("asking {asked}: {cause}"));
                    nodes.requeue(&nodes.unknown);
                }
                Err(_) => {}
            }
            sleep(SOONEST).await;
            if has_found && !nodes.is_troubled() {
                let _ = timeout(every - SOONEST, nodes.should_locate.notified()).await;
            }
        }
    }

    async fn locate(&mut self, nodes: &Arc<Nodes>) -> RedisResult<()> {
        let store = &nodes.store;
        match self {
            Self::Cluster { known, seeds, next } => {
                let asked =
                    known.iter().cycle().skip(*next % known.len()).take(ASKED.min(known.len()));
                *next += 1;
                let (primaries, _) =
                    select_ok(asked.map(|it| cluster_slots(store, it.clone()).boxed())).await?;
                known.truncate(*seeds);
                for (_, server) in &primaries {
                    if !known.iter().any(|it| connection::is_same_server(it, server)) {
                        known.push(server.clone());
                    }
                }
                assign(nodes, primaries, &Handle::current())
            }
            Self::Sentinel(clients, successor) => {
                let (client, _) =
                    select_ok(clients.iter_mut().map(|it| it.async_get_client().boxed())).await?;
                let named = client.get_connection_info().addr().clone();
                successor.hear_named(nodes, store.servers[0].clone().set_addr(named))
            }
        }
    }
}

async fn cluster_slots(store: &RedisStore, server: ConnectionInfo) -> RedisResult<Primaries> {
    let mut connection = connect(&connection::client(store, server.clone())?).await?;
    let ranges: Vec<Vec<Value>> =
        redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await?;
    let read = |range: &Vec<Value>| {
        let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = &range[..] else {
            return None;
        };
        let [host, Value::Int(port), ..] = &primary[..] else { return None };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        Some((
            *first as u16..=*last as u16,
            connection::at(&server, &host.unwrap_or_default(), *port as u16),
        ))
    };
    let primaries: Primaries = ranges.iter().filter_map(read).collect();
    if primaries.is_empty() {
        return Err((ErrorKind::UnexpectedReturnType, "the cluster has no slots").into());
    }
    Ok(primaries)
}

fn sentinel_client(
    store: &RedisStore,
    sentinel: &ConnectionInfo,
    name: &str,
) -> RedisResult<SentinelClient> {
    let (primary, is_tls) = (&store.servers[0], |it: &ConnectionInfo| {
        matches!(it.addr(), ConnectionAddr::TcpTls { .. })
    });
    let mut builder =
        SentinelClientBuilder::new([sentinel.addr().clone()], name, SentinelServerType::Master)?;
    type Setter = fn(SentinelClientBuilder, &str) -> SentinelClientBuilder;
    let credentials: [(Option<&str>, Setter); 4] = [
        (sentinel.redis_settings().username(), |it, name| it.set_client_to_sentinel_username(name)),
        (sentinel.redis_settings().password(), |it, word| it.set_client_to_sentinel_password(word)),
        (primary.redis_settings().username(), |it, name| it.set_client_to_redis_username(name)),
        (primary.redis_settings().password(), |it, word| it.set_client_to_redis_password(word)),
    ];
    for (value, set) in credentials {
        if let Some(value) = value {
            builder = set(builder, value);
        }
    }
    if is_tls(primary) {
        builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
    }
    #[cfg(feature = "redis-tls")]
    {
        if is_tls(primary) {
            builder = builder.set_client_to_redis_certificates(connection::certificates(store));
        }
        if is_tls(sentinel) {
            // This also gives rustls its provider.
            connection::client(store, sentinel.clone())?;
            builder = builder.set_client_to_sentinel_certificates(connection::certificates(store));
        }
    }
    builder.build()
}
