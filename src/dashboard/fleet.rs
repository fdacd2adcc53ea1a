//! Putting a question to the other replicas, through Redis.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::engine::Channel;
use crate::sync::Mutex;

/// How long a replica has to answer.
pub(super) const PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Fleet {
    /// This replica's own.
    pub(super) name: String,
    pub(super) channel: Option<Channel>,
    /// Why this replica can't hear the others, if it can't.
    listen_error: Mutex<Option<String>>,
    asking: Mutex<HashMap<u64, mpsc::UnboundedSender<Message>>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Message {
    id: u64,
    pub(super) from: String,
    is_answer: bool,
    pub(super) body: Value,
}

/// What has come of a question.
#[derive(Default)]
pub(super) struct Replies {
    pub(super) answers: Vec<Message>,
    /// How many replicas got it, and did not answer in time.
    pub(super) silent: usize,
    /// Why it could not be put at all.
    pub(super) fault: Option<String>,
}

pub(super) fn random() -> u64 {
    RandomState::new().hash_one(0)
}

/// Stops waiting for answers, also if the asker is dropped.
struct Asking<'a>(&'a Fleet, u64);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.asking.lock().remove(&self.1);
    }
}

impl Fleet {
    pub(super) fn new(channel: Option<Channel>) -> Self {
        // Containers have their own name there. The number tells the processes of one host apart.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".into());
        let name = format!("{host:.64}-{:06x}", random() >> 40);
        Self {
            name,
            channel,
            listen_error: Mutex::new(Some("not connected yet".into())),
            asking: Mutex::default(),
        }
    }

    /// Waits for all the others that are listening, or for `enough` of them.
    pub(super) async fn ask(&self, question: Value, enough: usize) -> Replies {
        let Some(channel) = self.channel.as_ref().filter(|_| enough > 0) else {
            return Replies::default();
        };
        if let fault @ Some(_) = self.listen_error.lock().clone() {
            return Replies { fault, ..Replies::default() };
        }
        let ((sender, mut receiver), asking) = (mpsc::unbounded_channel(), Asking(self, random()));
        self.asking.lock().insert(asking.1, sender);
        let others = match channel.send(None, &self.message(asking.1, false, question)).await {
            Ok(listeners) => listeners.saturating_sub(1).min(enough),
            Err(fault) => return Replies { fault: Some(fault), ..Replies::default() },
        };
        let mut answers = Vec::new();
        let collect = async {
            while answers.len() < others {
                answers.extend(receiver.recv().await);
            }
        };
        let _ = timeout(PATIENCE, collect).await;
        Replies { silent: others - answers.len(), answers, fault: None }
    }

    pub(super) async fn answer(&self, question: &Message, body: Value) {
        if let Some(channel) = &self.channel {
            // The asker will count this replica as silent.
            let _ =
                channel.send(Some(&question.from), &self.message(question.id, true, body)).await;
        }
    }

    fn message(&self, id: u64, is_answer: bool, body: Value) -> Vec<u8> {
        let message = Message { id, from: self.name.clone(), is_answer, body };
        serde_json::to_vec(&message).expect("a value is always JSON")
    }

    /// Passes on the others' questions, until the connection is lost. Says whether there was one.
    pub(super) async fn listen(&self, channel: &Channel, on_question: impl Fn(Message)) -> bool {
        let each = |bytes: &[u8]| match serde_json::from_slice::<Message>(bytes) {
            Ok(message) if message.is_answer => {
                let _ = self.asking.lock().get(&message.id).map(|asker| asker.send(message));
            }
            Ok(message) if message.from != self.name => on_question(message),
            _ => {}
        };
        let ended = channel.listen(&self.name, || *self.listen_error.lock() = None, each).await;
        let has_worked = ended.is_ok();
        *self.listen_error.lock() =
            Some(ended.err().unwrap_or_else(|| "the connection was lost".into()));
        has_worked
    }
}
