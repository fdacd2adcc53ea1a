//! Following a fail-over of Redis Sentinel as it happens.
//!
//! A healthy primary that is replaced goes on taking writes, which are then lost, and the sentinels take
//! a second or two to name the next. But their leader announces its choice before it promotes that server.

use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionInfo, RedisResult};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::address::ALL_SLOTS;
use super::connection::{self, is_same_server};
use super::dispatch::node_for;
use super::nodes::Nodes;
use crate::sync::Mutex;

const CHOSEN: &str = "+selected-slave";
/// A sentinel that doesn't know of a promotion yet may take it back.
const DEMOTED: &str = "+convert-to-slave";
const GIVEN_UP: &str = "-failover-abort-slave-timeout";
/// A sentinel that still names the old primary after this long is believed.
const OUTRANKS_FOR: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Successor(Mutex<Option<Choice>>);

struct Choice {
    old: ConnectionInfo,
    new: ConnectionInfo,
    made_at: Instant,
}

impl Successor {
    /// The primary, given the one that a sentinel has named.
    pub(super) fn of(&self, named: &ConnectionInfo) -> ConnectionInfo {
        let choice = self.0.lock();
        let replaces =
            |it: &&Choice| it.made_at.elapsed() < OUTRANKS_FOR && is_same_server(&it.old, named);
        choice.as_ref().filter(replaces).map_or(named, |it| &it.new).clone()
    }

    /// Listens to one sentinel for as long as the nodes are open.
    pub(super) async fn follow(
        self: Arc<Self>,
        nodes: Arc<Nodes>,
        sentinel: ConnectionInfo,
        name: String,
    ) {
        let listening = async {
            loop {
                // The sentinels are asked for the primary anyway, and that reports their faults.
                let _ = self.listen(&nodes, &sentinel, &name).await;
                sleep(CHECK_EVERY).await;
            }
        };
        let closing = async {
            while !nodes.unknown.is_closed() {
                sleep(CHECK_EVERY).await;
            }
        };
        tokio::select! {
            () = listening => {}
            () = closing => {}
        }
    }

    async fn listen(
        &self,
        nodes: &Arc<Nodes>,
        sentinel: &ConnectionInfo,
        name: &str,
    ) -> RedisResult<()> {
        let client = connection::client(&nodes.store, sentinel.clone())?;
        let each = |event: &redis::Msg| _ = self.hear(nodes, event, name);
        connection::subscribe(&client, &[CHOSEN, DEMOTED, GIVEN_UP].map(String::from), || {}, each)
            .await
    }

    fn hear(&self, nodes: &Arc<Nodes>, event: &redis::Msg, name: &str) -> Option<()> {
        let server = |host, port: &str| {
            Some(connection::at(&nodes.store.servers[0], host, port.parse().ok()?))
        };
        let text = String::from_utf8_lossy(event.get_payload_bytes());
        let mut choice = self.0.lock();
        let primary = match (event.get_channel_name(), &text.split(' ').collect::<Vec<_>>()[..]) {
            (CHOSEN, &["slave", _, host, port, "@", of, old_host, old_port]) if of == name => {
                let (old, new) = (server(old_host, old_port)?, server(host, port)?);
                choice.insert(Choice { old, new, made_at: Instant::now() }).new.clone()
            }
            (DEMOTED, &["slave", _, host, port, "@", of, new_host, new_port]) if of == name => {
                let (demoted, primary) = (server(host, port)?, server(new_host, new_port)?);
                choice.take_if(|it| is_same_server(&it.new, &demoted)).map(|_| primary)?
            }
            (GIVEN_UP, &["master", of, host, port]) if of == name => {
                choice.take().and(server(host, port))?
            }
            _ => return None,
        };
        drop(choice);
        nodes.assign(vec![(ALL_SLOTS, node_for(nodes, primary, &Handle::current()).ok()?)]);
        Some(())
    }
}
