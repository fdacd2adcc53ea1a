use std::sync::Arc;

use super::Sentinel;
use super::registry::Registry;
use super::reload::Setup;
use super::sentinel::Engine;
use crate::clock::Clock;
#[cfg(feature = "redis")]
use crate::cluster::{Link, RedisStore};
use crate::rule::{RuleError, Rules};
use crate::sync::Mutex;
use crate::window::Geometry;

/// Sets up a [`Sentinel`].
#[derive(Debug)]
#[must_use]
pub struct SentinelBuilder {
    rules: Result<Rules, RuleError>,
    clock: Option<Clock>,
    keys: Vec<String>,
    max_resources: usize,
    short_window: Geometry,
    #[cfg(feature = "redis")]
    redis: Option<RedisStore>,
}

impl SentinelBuilder {
    pub(super) fn new(rules: Result<Rules, RuleError>) -> Self {
        Self {
            rules,
            clock: None,
            keys: Vec::new(),
            max_resources: 10_000,
            short_window: Geometry::default(),
            #[cfg(feature = "redis")]
            redis: None,
        }
    }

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
    /// about 64 MB when full.
    ///
    /// Rules still apply to further names, and to names of more than 256 bytes. They are counted
    /// under the closest pattern that they match, or else under `<other>`.
    pub fn max_resources(mut self, resources: usize) -> Self {
        self.max_resources = resources;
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
    pub fn redis(mut self, store: RedisStore) -> Self {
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
        let engine = Engine {
            clock: self.clock.unwrap_or_default(),
            version: 0.into(),
            rules: Mutex::default(),
            setup: Mutex::new(Setup::new(self.keys)),
            locals: Default::default(),
            thread_numbers: Arc::default(),
            threads_seen: 0.into(),
            key_hasher: Default::default(),
            resources: Registry::new(self.max_resources, self.short_window),
            subscribers: Arc::default(),
            notes: Default::default(),
            reload_failures: 0.into(),
            #[cfg(feature = "redis")]
            link: self.redis.map(Link::start).transpose()?.map(Arc::new),
        };
        engine.install(rules)?;
        Ok(Sentinel(Arc::new(engine)))
    }
}
