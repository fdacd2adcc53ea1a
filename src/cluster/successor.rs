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
use super::one_off;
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
    /// Follows the primary that a sentinel has named, unless that is news from before the choice.
    pub(super) fn hear_named(&self, nodes: &Arc<Nodes>, named: ConnectionInfo) -> RedisResult<()> {
        let mut choice = self.0.lock();
        match choice.as_ref().filter(|it| is_same_server(&it.old, &named)) {
            Some(it) if it.made_at.elapsed() < OUTRANKS_FOR => Ok(()),
            overruled => {
                if overruled.is_some() {
                    *choice = None;
                }
                drop(choice);
                go_to(nodes, named)
            }
        }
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
        let old = match (event.get_channel_name(), &text.split(' ').collect::<Vec<_>>()[..]) {
            (CHOSEN, &["slave", _, host, port, "@", of, old_host, old_port]) if of == name => {
                let (old, new) = (server(old_host, old_port)?, server(host, port)?);
                *choice = Some(Choice { old, new: new.clone(), made_at: Instant::now() });
                drop(choice);
                nodes.replay.doubt();
                return go_to(nodes, new).ok();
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
        go_to(nodes, old).ok()
    }
}

fn go_to(nodes: &Arc<Nodes>, primary: ConnectionInfo) -> RedisResult<()> {
    let primary = node_for(nodes, primary, &Handle::current())?;
    let is_new = !Arc::ptr_eq(&primary, &nodes.owner(0));
    let replay = || is_new.then(|| one_off::replay(nodes, &primary));
    replay();
    nodes.assign(vec![(ALL_SLOTS, primary.clone())]);
    // The old primary may have answered meanwhile.
    replay();
    Ok(())
}
