use std::sync::Arc;

use super::Sentinel;
use super::core::{Engine, Provided};
use super::events::EventBus;
use super::plan_cache::Plans;
use super::registry::Registry;
use super::rule_set::Services;
use crate::clock::Clock;
use crate::rule::{IntoRules, RuleError, Rules};
use crate::store::Budget;
use crate::window::Geometry;

/// Sets up a [`Sentinel`].
#[derive(Debug)]
#[must_use]
pub struct SentinelBuilder {
    rules: Result<Rules, RuleError>,
    clock: Option<Clock>,
    keys: Vec<String>,
    max_resources: usize,
    max_key_memory: usize,
    short_window: Geometry,
    #[cfg(feature = "redis")]
    redis: Option<crate::cluster::RedisStore>,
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
        SentinelBuilder {
            rules: rules.into_rules(),
            clock: None,
            keys: Vec::new(),
            max_resources: 10_000,
            max_key_memory: 256_000_000,
            short_window: Geometry::default(),
            #[cfg(feature = "redis")]
            redis: None,
        }
    }
}

impl SentinelBuilder {
    /// Sets the source of time. The default is [`Clock::system`].
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = Some(clock.into());
        self
    }

    /// Registers a name that rules may use in [`Key::named`](crate::Key::named), and that callers
    /// give a value with [`Call::key`].
    ///
    /// [`Call::key`]: crate::Call::key
    pub fn key(mut self, name: impl Into<String>) -> Self {
        self.keys.push(name.into());
        self
    }

    /// Sets how many resources get statistics of their own. The default is 10,000, which takes
    /// about 56 MB when full.
    ///
    /// Rules still apply to further names, and to names of more than 256 bytes. They are counted
    /// under the closest pattern that they match, or else under `<other>`. A name that has been
    /// idle for a minute gives up its statistics to a new one that has no room.
    pub fn max_resources(mut self, resources: usize) -> Self {
        self.max_resources = resources;
        self
    }

    /// Sets how many bytes the keys of all the rules may take together. The default is 256 MB.
    ///
    /// Short of memory, rules first count in coarser buckets, and then limit new keys by an
    /// estimate. Either can refuse a client early, but lets none past its limit, and the
    /// [diagnostics](Sentinel::diagnostics) say so.
    pub fn max_key_memory(mut self, bytes: usize) -> Self {
        self.max_key_memory = bytes;
        self
    }

    /// Sets the shape of the window behind [`Stats::second`](crate::Stats::second). Rules don't
    /// use it.
    pub fn short_window(mut self, geometry: Geometry) -> Self {
        self.short_window = geometry;
        self
    }

    /// Sets where [cluster](crate::Limit::cluster) rules keep their quotas. The engine must then
    /// be built inside a Tokio runtime.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, store: crate::cluster::RedisStore) -> Self {
        self.redis = Some(store);
        self
    }

    /// Makes the engine.
    ///
    /// # Errors
    ///
    /// If a rule is invalid, or needs a key or a store that was not given.
    pub fn build(self) -> Result<Sentinel, RuleError> {
        let rules = self.rules?;
        let (clock, events) = (self.clock.unwrap_or_default(), Arc::<EventBus>::default());
        #[cfg(feature = "redis")]
        let link =
            self.redis.map(|store| super::cluster::connect(store, &clock, &events)).transpose()?;
        #[cfg(not(feature = "redis"))]
        let link = None;

        let resources = Registry::new(self.max_resources, self.short_window);
        let engine = Engine::new(
            Plans::new(clock, resources, events.clone()),
            Services { budget: Budget::new(self.max_key_memory).into(), events, link },
            Provided::new(self.keys),
        );
        engine.install(rules)?;
        Ok(Sentinel(Arc::new(engine)))
    }
}
