use std::borrow::Cow;
use std::sync::Arc;

use super::{Mode, Reader, SentinelLayer};
use crate::clock::Clock;
use crate::engine::SentinelBuilder;
use crate::rule::RuleError;
use crate::window::Geometry;

/// Sets up a [`SentinelLayer`] together with its engine, and checks the rules against both.
///
/// ```
/// use tower_sentinel::{Key, Limit, SentinelLayer};
///
/// // What an authentication layer puts in the request's extensions.
/// #[derive(Clone)]
/// struct Tenant(String);
///
/// let layer = SentinelLayer::builder(Limit::per_second(50).by(Key::named("tenant")))
///     .key("tenant", |request| Some(request.extensions.get::<Tenant>()?.0.as_str().into()))
///     .build()?;
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct LayerBuilder<M = crate::middleware::Http> {
    pub(crate) engine: SentinelBuilder,
    pub(crate) mode: M,
}

impl<M: Mode> LayerBuilder<M> {
    /// Supplies the value of a [named key](crate::Key::named). The closure runs only for requests
    /// to which a rule with that key applies.
    pub fn key(
        mut self,
        name: impl Into<String>,
        value: impl Fn(&M::Request) -> Option<Cow<'_, str>> + Send + Sync + 'static,
    ) -> Self {
        self.mode.readers().set(name.into(), Reader::Key(Arc::new(value)));
        self
    }

    /// Supplies a named number, which a rule may take as its [cost](crate::Limit::cost) or its
    /// [amount](crate::Limit::amount). The closure runs only for requests to which such a rule applies.
    pub fn number(
        mut self,
        name: impl Into<String>,
        number: impl Fn(&M::Request) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.mode.readers().set(name.into(), Reader::Number(Arc::new(number)));
        self
    }

    /// See [`SentinelBuilder::clock`].
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { engine: self.engine.clock(clock), ..self }
    }

    /// See [`SentinelBuilder::max_resources`].
    pub fn max_resources(self, resources: usize) -> Self {
        Self { engine: self.engine.max_resources(resources), ..self }
    }

    /// See [`SentinelBuilder::max_key_memory`].
    pub fn max_key_memory(self, bytes: usize) -> Self {
        Self { engine: self.engine.max_key_memory(bytes), ..self }
    }

    /// See [`SentinelBuilder::short_window`].
    pub fn short_window(self, geometry: Geometry) -> Self {
        Self { engine: self.engine.short_window(geometry), ..self }
    }

    /// See [`SentinelBuilder::redis`].
    #[cfg(feature = "redis")]
    pub fn redis(self, store: crate::cluster::RedisStore) -> Self {
        Self { engine: self.engine.redis(store), ..self }
    }

    /// See [`SentinelBuilder::state_file`].
    #[cfg(feature = "state")]
    pub fn state_file(self, path: impl Into<std::path::PathBuf>) -> Self {
        Self { engine: self.engine.state_file(path), ..self }
    }

    /// Makes the layer and its engine.
    ///
    /// # Errors
    ///
    /// If a rule is invalid, needs a key or a store that was not given, or waits where the service can't.
    pub fn build(mut self) -> Result<SentinelLayer<M>, RuleError> {
        let sentinel =
            self.mode.readers().inputs().fold(self.engine, SentinelBuilder::input).build()?;
        if !M::CAN_WAIT {
            sentinel.forbid_waiting()?;
        }
        Ok(SentinelLayer::with_mode(sentinel, self.mode))
    }
}
