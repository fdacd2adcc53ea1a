use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use foldhash::quality::RandomState;
use thread_local::ThreadLocal;

use super::diagnostics::Notes;
use super::events::Subscribers;
use super::local::Local;
use super::registry::Registry;
use super::reload::Setup;
use super::rule_set::RuleSet;
use super::{Blocked, BreakerEvents, Call, Entry, SentinelBuilder};
use crate::clock::Clock;
use crate::rule::{IntoRules, RuleError};
use crate::stats::Stats;
use crate::sync::Mutex;
use crate::window::Bucket;

/// The engine: a set of rules, their state, and every resource's statistics.
///
/// It works without tower, around any piece of code. Clones are cheap and share everything.
///
/// ```
/// use tower_sentinel::{Limit, Rules, Sentinel};
///
/// let sentinel = Sentinel::new(Rules::builder().rule("db.query", Limit::in_flight(1)))?;
///
/// let entry = sentinel.enter("db.query")?;
/// assert!(sentinel.enter("db.query").is_err());
/// drop(entry); // ends the call
///
/// let stats = sentinel.stats("db.query");
/// assert_eq!((stats.total.pass, stats.total.block, stats.in_flight), (1, 1, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Sentinel(pub(super) Arc<Engine>);

/// Aligned, so that cloning a [`Sentinel`] does not write to a line that requests read.
#[repr(align(64))]
pub(super) struct Engine {
    pub(super) clock: Clock,
    /// The version of `rules`, for threads to check their caches against.
    pub(super) version: AtomicU64,
    pub(super) rules: Mutex<Arc<RuleSet>>,
    pub(super) setup: Mutex<Setup>,
    pub(super) locals: ThreadLocal<RefCell<Local>>,
    pub(super) thread_numbers: Arc<ThreadLocal<usize>>,
    pub(super) threads_seen: AtomicUsize,
    pub(super) key_hasher: RandomState,
    pub(super) resources: Registry,
    pub(super) subscribers: Arc<Subscribers>,
    pub(super) notes: Notes,
    pub(super) reload_failures: AtomicU64,
    #[cfg(feature = "redis")]
    pub(super) link: Option<Arc<crate::cluster::Link>>,
}

impl Engine {
    pub(super) fn has_store(&self) -> bool {
        #[cfg(feature = "redis")]
        if self.link.is_some() {
            return true;
        }
        false
    }
}

impl Sentinel {
    /// An engine with default settings.
    ///
    /// # Errors
    ///
    /// If a rule is invalid, or needs something from [`builder`](Self::builder).
    pub fn new(rules: impl IntoRules) -> Result<Self, RuleError> {
        Self::builder(rules).build()
    }

    /// Starts an engine with named keys, another clock or other settings.
    pub fn builder(rules: impl IntoRules) -> SentinelBuilder {
        SentinelBuilder::new(rules.into_rules())
    }

    /// Starts a call of `resource`, which lasts until the entry is dropped.
    ///
    /// This never waits. To set a cost or keys, or to wait for a turn, use [`call`](Self::call).
    ///
    /// # Errors
    ///
    /// If a rule refuses the call, or would have it wait.
    #[inline(always)]
    pub fn enter(&self, resource: &str) -> Result<Entry, Blocked> {
        self.call(resource).enter()
    }

    /// Describes a call of `resource` before it is entered.
    #[inline]
    pub fn call<'a>(&'a self, resource: &'a str) -> Call<'a> {
        Call::new(self, resource)
    }

    /// The statistics of one resource. They are all zero if it has had no request.
    pub fn stats(&self, resource: &str) -> Stats {
        match self.0.resources.get(resource) {
            Some(found) => found.stats(self.0.clock.now()),
            None => Stats { resource: resource.into(), ..Stats::default() },
        }
    }

    /// The statistics of every resource that has had a request, by name.
    pub fn all_stats(&self) -> Vec<Stats> {
        let resources = self.0.resources.all();
        resources.iter().map(|resource| resource.stats(self.0.clock.now())).collect()
    }

    /// The seconds of the last minute in which anything happened to `resource`, oldest first.
    /// Their starts are on the scale of [`now`](Self::now).
    pub fn history(&self, resource: &str) -> Vec<Bucket> {
        let found = self.0.resources.get(resource);
        found.map_or_else(Vec::new, |found| found.history(self.0.clock.now()))
    }

    /// The time on the engine's clock.
    pub fn now(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.0.clock.now())
    }

    /// A stream of every change of a breaker's state from now on.
    pub fn breaker_events(&self) -> BreakerEvents {
        self.0.subscribers.subscribe()
    }
}

impl fmt::Debug for Sentinel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = self.0.current().rules.len();
        f.debug_struct("Sentinel").field("rules", &rules).finish_non_exhaustive()
    }
}
