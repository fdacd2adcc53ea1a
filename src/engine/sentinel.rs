use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::core::{Admitted, Engine, Undecided};
use super::{Attributes, Blocked, BreakerEvents, Call, DiagnosticKind, Entry, Event, Events};
use crate::control::Usage;
use crate::rule::{Input, RuleError};
use crate::stats::Stats;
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

impl Sentinel {
    /// Starts a call of `resource`, which lasts until the entry is dropped.
    ///
    /// This never waits. Around a future, use [`Call::run`]. To set a cost or keys, use
    /// [`call`](Self::call).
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
        Call::new(&self.0, resource)
    }

    /// The statistics of one resource. They are all zero if it has had no request.
    pub fn stats(&self, resource: &str) -> Stats {
        match self.0.plans.resources.get(resource) {
            Some(found) => found.stats(self.0.now()),
            None => Stats { resource: resource.into(), ..Stats::default() },
        }
    }

    /// The statistics of every resource that has had a request, by name.
    pub fn all_stats(&self) -> Vec<Stats> {
        let resources = self.0.plans.resources.all();
        resources.iter().map(|resource| resource.stats(self.0.now())).collect()
    }

    /// The seconds of the last minute in which anything happened to `resource`, oldest first.
    /// Their starts are on the scale of [`now`](Self::now).
    pub fn history(&self, resource: &str) -> Vec<Bucket> {
        let found = self.0.plans.resources.get(resource);
        found.map_or_else(Vec::new, |found| found.history(self.0.now()))
    }

    /// The time on the engine's clock.
    pub fn now(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.0.now())
    }

    /// Writes the [state file](crate::SentinelBuilder::state_file) now, if the engine has one, and
    /// blocks until that is done. Call it at shutdown, since a task that is still running can keep the
    /// engine from being dropped.
    ///
    /// # Errors
    ///
    /// If the file can't be written. The last good one then stays.
    #[cfg(feature = "state")]
    pub fn save_state(&self) -> Result<(), super::StateError> {
        self.0.state_file.as_ref().map_or(Ok(()), |file| file.save())
    }

    /// A stream of all that happens from now on.
    ///
    /// ```
    /// use futures_util::{FutureExt, StreamExt};
    /// use tower_sentinel::{Event, Limit, Sentinel};
    ///
    /// let sentinel = Sentinel::new(Limit::per_hour(0).name("closed"))?;
    /// let mut events = sentinel.events();
    /// assert!(sentinel.enter("job").is_err());
    ///
    /// let event = events.next().now_or_never().flatten();
    /// assert!(matches!(event, Some(Event::Refusing { rule, .. }) if &*rule == "closed"));
    /// # Ok::<(), tower_sentinel::RuleError>(())
    /// ```
    pub fn events(&self) -> Events {
        self.0.services.events.subscribe(|_| true)
    }

    /// A stream of every change of a breaker's state from now on.
    pub fn breaker_events(&self) -> BreakerEvents {
        BreakerEvents(self.0.services.events.subscribe(|it| matches!(it, Event::Breaker(_))))
    }

    #[inline(always)]
    pub(crate) fn admit(&self, request: &impl Attributes) -> Result<Entry, Blocked> {
        self.0.admit(request)
    }

    #[inline(always)]
    pub(crate) fn try_admit(
        &self,
        request: &impl Attributes,
        quota: &mut Option<Usage>,
    ) -> Result<Admitted, Undecided> {
        self.0.try_admit(request, quota)
    }

    #[inline]
    pub(crate) fn decide(
        &self,
        undecided: Undecided,
        request: &impl Attributes,
    ) -> Result<Entry, Blocked> {
        self.0.decide(undecided, request)
    }

    #[cold]
    pub(crate) fn note(&self, kind: DiagnosticKind, message: &str) {
        self.0.services.events.note_once(kind, || message.to_owned());
    }

    pub(crate) fn clear_note(&self, kind: DiagnosticKind) {
        self.0.services.events.clear_note(kind);
    }

    pub(crate) fn register(&self, input: Input) {
        self.0.provided.lock().inputs.insert(input);
    }

    pub(crate) fn register_ipv6_prefix(&self, bits: u8) {
        self.0.ipv6_prefix.store(bits, Relaxed);
    }

    pub(crate) fn forbid_waiting(&self) -> Result<(), RuleError> {
        self.0.forbid_waiting()
    }
}

impl fmt::Debug for Sentinel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = self.0.plans.rules().rules.len();
        f.debug_struct("Sentinel").field("rules", &rules).finish_non_exhaustive()
    }
}
