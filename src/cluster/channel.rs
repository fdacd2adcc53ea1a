//! What the consoles of all replicas share: messages that are not stored, and one document that is.
//!
//! Both go through the node that has the document, so that Redis can say how many got a message.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::connection::subscribe;
use super::node::Node;
use super::nodes::Nodes;
use super::{Link, address};

const CHECK_EVERY: Duration = Duration::from_millis(500);
const REPLACE: &str = "\
    if (redis.call('HGET', KEYS[1], 'revision') or '0') ~= ARGV[1] then return 0 end \
    redis.call('HSET', KEYS[1], 'revision', ARGV[2], 'journal', ARGV[3]) \
    return 1";

pub(crate) struct Channel {
    nodes: Arc<Nodes>,
    key: String,
    pub(crate) runtime: Handle,
}

impl Channel {
    pub(crate) fn new(link: &Link) -> Self {
        let key = format!("{}:v1:console", link.store().namespace);
        Self { nodes: link.nodes.clone(), key, runtime: link.runtime.clone() }
    }

    fn node(&self) -> Arc<Node> {
        self.nodes.owner(address::slot(self.key.as_bytes()))
    }

    /// All databases of a server have the same channels.
    fn name(&self, replica: Option<&str>) -> String {
        let database = self.nodes.store.servers[0].redis_settings().db();
        format!("{}:{database}:{}", self.key, replica.unwrap_or("all"))
    }

    async fn run<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, String> {
        self.nodes.run(&self.key, command).await.map_err(|error| error.to_string())
    }

    /// That of the document, or zero if there is none.
    pub(crate) async fn revision(&self) -> Result<u64, String> {
        self.run::<Option<u64>>(redis::cmd("HGET").arg((&self.key, "revision")))
            .await
            .map(Option::unwrap_or_default)
    }

    pub(crate) async fn read(&self) -> Result<Vec<u8>, String> {
        self.run(redis::cmd("HGET").arg((&self.key, "journal"))).await
    }

    /// Says whether it did, which it does only if the document still has the `old` revision.
    pub(crate) async fn replace(
        &self,
        old: u64,
        new: u64,
        document: &[u8],
    ) -> Result<bool, String> {
        self.run(redis::cmd("EVAL").arg((REPLACE, 1, &self.key, old, new, document))).await
    }

    /// Sends to one replica or to all, and returns how many are listening.
    pub(crate) async fn send(&self, to: Option<&str>, message: &[u8]) -> Result<usize, String> {
        self.run(redis::cmd("PUBLISH").arg((self.name(to), message))).await
    }

    /// Passes on the messages for `replica` and for all, until the connection is of no more use.
    pub(crate) async fn listen(
        &self,
        replica: &str,
        is_ready: impl FnOnce(),
        each: impl Fn(&[u8]),
    ) -> Result<(), String> {
        let node = self.node();
        let client = node.client.get().ok_or("not connected yet")?;
        let names = [self.name(None), self.name(Some(replica))];
        let is_replaced = async {
            while !node.is_closed() && Arc::ptr_eq(&node, &self.node()) {
                sleep(CHECK_EVERY).await;
            }
        };
        tokio::select! {
            ended = subscribe(client, &names, is_ready, |message| each(message.get_payload_bytes())) => {
                ended.map_err(|error| error.to_string())
            }
            () = is_replaced => Ok(()),
        }
    }
}
