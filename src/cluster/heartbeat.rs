//! What a replica tells each node once a second, and what it learns from that.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisResult, ServerErrorKind};

use super::address;
use super::connection::{Script, is};
use super::node::Node;
use super::nodes::{Nodes, Report};
use crate::sync::Mutex;

static HEARTBEAT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/heartbeat.lua")));

#[derive(Default)]
pub(super) struct Heartbeat(Mutex<Heard>);

/// What the heartbeats have brought.
#[derive(Default)]
struct Heard {
    /// The latest counts of replicas. After Redis restarts, it takes all of them a while to return.
    replicas: VecDeque<u32>,
    evictions: Option<u64>,
    hides_evictions: bool,
}

impl Heartbeat {
    /// Has this replica counted, and so shows that the server takes writes.
    pub(super) async fn beat(
        &self,
        nodes: &Nodes,
        node: &Arc<Node>,
        mut connection: MultiplexedConnection,
    ) -> RedisResult<()> {
        let key = address::replicas(
            &nodes.store.namespace,
            |slot| Arc::ptr_eq(&nodes.owner(slot), node),
            nodes.first_slot(node),
        );
        // The text is short, and a server that is new has no scripts.
        let count = HEARTBEAT
            .command(false)
            .arg((1, key, nodes.store.replica.id))
            .query_async(&mut connection)
            .await;
        let count = match count {
            Err(error) if error.redirect_node().is_some() && nodes.store.is_cluster() => {
                if is(&error, ServerErrorKind::Moved) && nodes.first_slot(node).is_some() {
                    nodes.should_locate.notify_one();
                }
                nodes.replicas.load(Relaxed)
            }
            count => count?,
        };
        let mut evictions = None;
        if !self.0.lock().hides_evictions {
            let info =
                redis::cmd("INFO").arg("stats").query_async::<InfoDict>(&mut connection).await;
            evictions = match info {
                Err(error) if error.is_io_error() => return Err(error),
                info => info.ok().and_then(|it| it.get("evicted_keys")),
            };
        }
        let mut heard = self.0.lock();
        heard.replicas.push_front(count);
        heard.replicas.truncate(5);
        node.replicas.store(heard.replicas.iter().copied().fold(1, u32::max), Relaxed);
        let has_evicted = heard.evictions.is_some() && evictions > heard.evictions;
        (heard.evictions, heard.hides_evictions) = (evictions, evictions.is_none());
        drop(heard);
        nodes.refresh_status();
        if has_evicted {
            nodes.report(Report::Evicted(node.name.clone()));
        }
        Ok(())
    }
}
