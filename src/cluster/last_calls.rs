//! The calls that are left when the runtime ends, as it does when `main` returns.
//!
//! They settle the last requests, and give back slots and leases. No task can make them any more, so they
//! block, for a short time at most.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Client, Connection, RedisResult};

use super::batch::{self, Call};
use super::caller::Caller;
use crate::sync::Mutex;

const PATIENCE: Duration = Duration::from_secs(1);
/// It holds for each command of a handshake, which may have two.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const CALLS_AT_ONCE: usize = 512;

pub(super) struct LastCalls {
    client: Client,
    deadline: Instant,
    waiting: Mutex<Vec<Arc<dyn Caller>>>,
    /// Whoever has this lock makes the calls of all who are waiting.
    state: Mutex<State>,
}

enum State {
    Unconnected,
    Connected(Box<Connection>),
    Failed,
}

impl LastCalls {
    pub(super) fn new(client: Client) -> Self {
        let (deadline, state) = (Instant::now() + PATIENCE, Mutex::new(State::Unconnected));
        Self { client, deadline, waiting: Mutex::default(), state }
    }

    pub(super) fn make(&self, namespace: &str, callers: Vec<Arc<dyn Caller>>) {
        self.waiting.lock().extend(callers);
        // A reply can give its caller more to tell, which comes back here.
        while !self.waiting.lock().is_empty()
            && let Some(mut state) = self.state.try_lock()
        {
            let callers = mem::take(&mut *self.waiting.lock());
            for callers in callers.chunks(CALLS_AT_ONCE) {
                if self.send(&mut state, namespace, callers).is_err() {
                    *state = State::Failed;
                }
            }
        }
    }

    fn send(
        &self,
        state: &mut State,
        namespace: &str,
        callers: &[Arc<dyn Caller>],
    ) -> RedisResult<()> {
        let time_left = || self.deadline.saturating_duration_since(Instant::now());
        if matches!(state, State::Failed) || time_left().is_zero() {
            return Ok(());
        }
        let calls: Vec<(_, [Call; 1])> =
            callers.iter().filter_map(|it| Some((it.clone(), [it.clone().prepare()?]))).collect();
        let mut is_loaded = matches!(state, State::Connected(_));
        if !is_loaded && !calls.is_empty() {
            *state =
                State::Connected(self.client.get_connection_with_timeout(CONNECT_TIMEOUT)?.into());
        }
        let State::Connected(connection) = state else { return Ok(()) };
        connection.set_write_timeout(Some(time_left()))?;
        connection.set_read_timeout(Some(time_left()))?;
        // A script for each, so that a slot that has moved fails no other.
        let mut commands = Vec::new();
        for (_, call) in &calls {
            batch::command(namespace, call, mem::replace(&mut is_loaded, true))
                .write_packed_command(&mut commands);
        }
        connection.send_packed_command(&commands)?;
        for (caller, call) in calls {
            let reply = connection.recv_response()?.extract_error();
            if let Some(reply) =
                reply.and_then(|it| batch::replies(&call, it)).ok().and_then(|mut it| it.pop())
            {
                caller.finish(Ok(reply));
            }
        }
        Ok(())
    }
}
