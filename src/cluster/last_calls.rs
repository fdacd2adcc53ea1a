//! The calls that are left when the runtime ends, as it does when `main` returns.
//!
//! They settle the last requests, and give back slots and leases. No task can make them any more, so they
//! block, for a short time at most.

use std::io;
use std::time::{Duration, Instant};

use redis::{Client, Connection, RedisResult};

use super::batch::{self, Call, Reply};

const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct LastCalls {
    client: Client,
    connection: Option<Connection>,
    deadline: Instant,
}

impl LastCalls {
    pub(super) fn new(client: Client) -> Self {
        Self { client, connection: None, deadline: Instant::now() + PATIENCE }
    }

    pub(super) fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// The first call that fails is the last.
    pub(super) fn make(&mut self, namespace: &str, call: Call) -> Option<Reply> {
        let replies = self.try_make(namespace, &[call]);
        replies.inspect_err(|_| self.deadline = Instant::now()).ok()?.pop()
    }

    fn try_make(&mut self, namespace: &str, calls: &[Call]) -> RedisResult<Vec<Reply>> {
        let left = self.deadline.checked_duration_since(Instant::now());
        let left = left.ok_or(io::Error::from(io::ErrorKind::TimedOut))?;
        let command = batch::command(namespace, calls, self.connection.is_some());
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.client.get_connection_with_timeout(left)?),
        };
        connection.set_write_timeout(Some(left))?;
        connection.set_read_timeout(Some(left))?;
        batch::replies(calls, command.query(connection)?)
    }
}
