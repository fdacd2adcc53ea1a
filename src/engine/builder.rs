use std::sync::Arc;

use super::Sentinel;
use super::core::Engine;
use super::events::EventBus;
use super::plan_cache::Plans;
use super::provided::Provided;
use super::registry::Registry;
use super::rule_set::Services;
#[cfg(feature = "state")]
use super::state::StateFile;
use crate::clock::Clock;
use crate::rule::{Input, IntoRules, RuleError, Rules};
use crate::store::Budget;
use crate::window::Geometry;

/// Sets up a [`Sentinel`].
#[derive(Debug)]
#[must_use]
pub struct SentinelBuilder {
    rules: Result<Rules, RuleError>,
    clock: Option<Clock>,
    inputs: Vec<Input>,
    max_resources: usize,
    max_key_memory: usize,
    short_window: Geometry,
    #[cfg(feature = "redis")]
    redis: Option<crate::cluster::RedisStore>,
    #[cfg(feature = "state")]
    state_file: Option<std::path::PathBuf>,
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
            inputs: Vec::new(),
            max_resources: 10_000,
            max_key_memory: 256_000_000,
            short_window: Geometry::default(),
            #[cfg(feature = "redis")]
            redis: None,
            #[cfg(feature = "state")]
            state_file: None,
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
    pub fn key(self, name: impl Into<String>) -> Self {
        self.input(Input::Key(name.into()))
    }

    /// Registers a name that rules may use as their [cost](crate::Limit::cost) or their
    /// [amount](crate::Limit::amount), and that callers give with [`Call::number`](crate::Call::number).
    pub fn number(self, name: impl Into<String>) -> Self {
        self.input(Input::Number(name.into()))
    }

    pub(crate) fn input(mut self, input: Input) -> Self {
        self.inputs.push(input);
        self
    }

    /// Sets how many resources get statistics of their own. The default is 10,000, which takes
    /// about 68 MB when full. With the `dashboard` feature, each that is in steady use takes 9 KB more.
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

    /// Keeps the counts and holds in a file, so that they survive a restart. Time spent down counts.
    ///
    /// [`build`](Self::build) reads the file if it is there. A thread then writes it now and then, and
    /// once more when the engine is dropped. The file holds no value of any key.
    #[cfg(feature = "state")]
    pub fn state_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.state_file = Some(path.into());
        self
    }

    /// Makes the engine.
    ///
    /// # Errors
    ///
    /// If a rule is invalid, or needs a key, a number or a store that was not given. Also if the state
    /// file is damaged or can't be written; it is then left as it is.
    pub fn build(self) -> Result<Sentinel, RuleError> {
        let rules = self.rules?;
        let clock = self.clock.unwrap_or_default();
        let events = Arc::new(EventBus::new(clock.clone()));
        #[cfg(feature = "state")]
        let mut clock = clock;
        #[cfg(feature = "state")]
        let state_file = self
            .state_file
            .map(|path| StateFile::open(&path, &mut clock, events.clone()))
            .transpose()?;
        #[cfg(feature = "redis")]
        let link =
            self.redis.map(|store| super::cluster::connect(store, &clock, &events)).transpose()?;
        #[cfg(not(feature = "redis"))]
        let link: Option<Arc<super::cluster::Link>> = None;

        let for_names = self.max_key_memory / 64;
        let resources = Registry::new(self.max_resources, self.short_window);
        let engine = Engine::new(
            Plans::new(clock, resources, events.clone()),
            Services {
                budget: Budget::new(self.max_key_memory - for_names).into(),
                name_budget: Budget::new(for_names).into(),
                events,
                periods: link.as_deref().map(super::cluster::Periods::start),
                link,
            },
            Provided::new(self.inputs),
        );
        #[cfg(feature = "state")]
        let engine = engine.with_state_file(state_file);
        engine.install(engine.provided.lock(), rules, None)?;
        Ok(Sentinel(Arc::new(engine)))
    }
}
