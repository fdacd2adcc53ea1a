//! What the replica that serves a page asks of all replicas, itself included.

use std::sync::Arc;

use futures_util::future::join;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::journal::{ClientId, Date};
use super::query::Selection;
use super::replica::Replica;
use super::report::{ClientsReport, Figures, Overview, Rows};
use super::views::AllowanceView;
use crate::{AllowanceHandle, Sentinel};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Question {
    Overview(Selection, Date),
    Figures(Rows),
    Clients {
        rule: String,
        with_values: bool,
    },
    /// Has the replica follow the journal first, so an answer says that it has.
    Follow,
    /// The same, and then a look at an allowance.
    Peek(Target),
}

/// One allowance. A client is given by the values of its key, or else by its id.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Target {
    pub(super) rule: String,
    pub(super) values: Vec<String>,
    pub(super) client: Option<ClientId>,
}

/// A replica's look at an allowance, and as much of the client's value as may be shown.
pub(super) type Peeked = Option<(AllowanceView, String)>;

pub(super) struct Answers<T> {
    /// By the replicas' names, this one first.
    pub(super) all: Vec<(String, T)>,
    pub(super) gaps: Gaps,
}

/// Why some answers may lack replicas.
#[derive(Debug, Default, Serialize)]
pub(super) struct Gaps {
    silent_replicas: usize,
    fleet_error: Option<String>,
}

impl Gaps {
    /// With those of a second question, which only the replicas that answered the first were awaited for.
    pub(super) fn and(self, later: Self) -> Self {
        Self {
            silent_replicas: self.silent_replicas + later.silent_replicas,
            fleet_error: self.fleet_error.or(later.fleet_error),
        }
    }
}

impl Target {
    pub(super) fn handle(&self, sentinel: &Sentinel) -> AllowanceHandle {
        let mut handle =
            self.values.iter().fold(sentinel.allowance(&self.rule), AllowanceHandle::key);
        handle.client = self.client.filter(|_| self.values.is_empty()).map(|id| id.0);
        handle
    }
}

impl Question {
    /// The values of a credential never go through Redis.
    fn for_others(&self, sentinel: &Sentinel) -> Self {
        match self {
            Self::Peek(target)
                if target
                    .handle(sentinel)
                    .client_name()
                    .ok()
                    .is_none_or(|it| it.label.has_credential) =>
            {
                Self::Peek(Target { values: Vec::new(), ..target.clone() })
            }
            question => question.clone(),
        }
    }

    /// Waits for `enough` other replicas at most.
    pub(super) async fn ask<T: DeserializeOwned>(
        self,
        sentinel: &Sentinel,
        replica: &Arc<Replica>,
        enough: usize,
    ) -> Result<Answers<T>> {
        let asking = replica.fleet.ask(json!(self.for_others(sentinel)), enough);
        let (own, replies) = join(self.answer(sentinel, replica), asking).await;
        let own = serde_json::from_value(own?).map_err(|_| ApiError::unfinished())?;
        let (heard, mut all) = (replies.answers.len(), Vec::new());
        all.extend(
            replies
                .answers
                .into_iter()
                .filter_map(|it| Some((it.from, serde_json::from_value(it.body).ok()?))),
        );
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let gaps = Gaps {
            silent_replicas: replies.silent + heard - all.len(),
            fleet_error: replies.fault,
        };
        all.insert(0, (replica.fleet.name.clone(), own));
        Ok(Answers { all, gaps })
    }

    pub(super) async fn answer(self, sentinel: &Sentinel, replica: &Arc<Replica>) -> Result<Value> {
        let (engine, own, reader) = (sentinel.clone(), replica.clone(), replica.reader.clone());
        let read = match self {
            Self::Overview(selection, now) => {
                reader.run(move |()| json!(Overview::new(&engine, &own, &selection, now))).await
            }
            Self::Figures(rows) => reader.run(move |()| json!(Figures::new(&engine, &rows))).await,
            Self::Clients { rule, with_values } => {
                reader
                    .run(move |()| json!(ClientsReport::new(&engine, &own, &rule, with_values)))
                    .await
            }
            Self::Follow => return replica.follow(sentinel).await.map(|()| Value::Null),
            Self::Peek(target) => {
                // A look is of use without Redis too.
                let (_, handle) = (replica.follow(sentinel).await, target.handle(sentinel));
                let status = handle.peek().await.ok().map(AllowanceView::from);
                let peeked: Peeked =
                    status.zip(handle.client_name().ok().map(|it| it.label.to_string()));
                return Ok(json!(peeked));
            }
        };
        read.map_err(|_| ApiError::unfinished())
    }
}
