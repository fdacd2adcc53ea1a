//! The settings that say who gets a slot or a turn when there are too few.

use std::fmt;
use std::time::Duration;

use super::validate::{SHORTEST, listed, require, time};
use super::{Fault, Key, Time};

const MAX_PRIORITIES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sharing {
    pub(crate) queue: Option<Duration>,
    pub(crate) priority: Option<Priority>,
    pub(crate) fair: Option<Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Priority {
    pub(crate) key: Key,
    /// Highest first.
    pub(crate) values: Vec<String>,
}

/// What a rule has too few of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scarce {
    Slots,
    Turns,
}

impl Sharing {
    pub(crate) fn ranks_requests(&self) -> bool {
        self.priority.is_some() || self.fair.is_some()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = (&'static str, &Key)> {
        let fair = self.fair.iter().flat_map(Key::parts).map(|key| ("fair", key));
        self.priority.iter().map(|it| ("priority", &it.key)).chain(fair)
    }

    pub(super) fn validate(&self, scarce: Option<Scarce>) -> Result<(), Fault> {
        let Self { queue, priority, fair } = self;
        if let Some(wait) = *queue {
            let problem = "needs a limit in flight without `relate`, or an adaptive or system rule; \
                to have a rate's requests wait, use `pace`";
            require(scarce == Some(Scarce::Slots), "queue", problem)?;
            time("queue", wait, SHORTEST)?;
        }
        let problem = "needs a limit in flight without `relate`, an adaptive or system rule, or a \
            rate whose `pace` lets requests wait";
        require(priority.is_none() || scarce.is_some(), "priority", problem)?;
        require(fair.is_none() || scarce.is_some(), "fair", problem)?;
        require(
            fair.as_ref().is_none_or(|it| !it.parts().is_empty()),
            "fair",
            "needs at least one key",
        )?;
        let Some(Priority { key, values }) = priority else { return Ok(()) };
        require((1..=MAX_PRIORITIES).contains(&values.len()), "priority", "needs 1 to 100 values")?;
        let is_repeated = (1..values.len()).any(|at| values[..at].contains(&values[at]));
        require(!is_repeated, "priority", "has a value twice")?;
        listed("priority", key, values.iter())
    }
}

/// Reads on from the description of the rule.
impl fmt::Display for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, priority, fair } = self;
        queue.iter().try_for_each(|wait| write!(f, ", queues for up to {}", Time(*wait)))?;
        priority.iter().try_for_each(|it| write!(f, ", priority by {}", it.key))?;
        fair.iter().try_for_each(|key| write!(f, ", fair by {key}"))
    }
}

/// Gives a kind of rule the settings of [`Sharing`].
macro_rules! sharing_settings {
    ($kind:ident) => {
        impl $kind {
            /// Lets a request that finds no slot wait up to `max_wait` for one. This needs a Tokio
            /// runtime. A rate has [`pace`](crate::Limit::pace) instead.
            ///
            /// Waiters are served in order, and newest first while the queue is losing some. A
            /// queue holds at most 10,000.
            pub fn queue(mut self, max_wait: std::time::Duration) -> Self {
                self.scope.sharing.queue = Some(max_wait);
                self
            }

            /// When slots or paced turns are short, serves requests in the order in which `values`
            /// lists their `key`, highest first. All other requests come last.
            ///
            /// Even without a `queue`, a request that outranks others may wait up to a second for a slot. On
            /// Tokio, that needs the timer.
            pub fn priority(
                mut self,
                key: $crate::rule::Key,
                values: impl IntoIterator<Item = impl Into<String>>,
            ) -> Self {
                let values = values.into_iter().map(Into::into).collect();
                self.scope.sharing.priority = Some($crate::rule::Priority { key, values });
                self
            }

            /// When slots or paced turns are short, serves first the values of `key` that have had
            /// least of them lately, so that one tenant can't crowd out the others. Priority goes before it.
            pub fn fair(mut self, key: $crate::rule::Key) -> Self {
                self.scope.sharing.fair = Some(key);
                self
            }
        }
    };
}

pub(super) use sharing_settings;
