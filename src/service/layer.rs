//! The layer, and the settings that it has in every mode.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use tower_layer::Layer;

use super::{ErrIsException, Handle, LayerState, Mode, Reader, Requests, SentinelService, Wrap};
use crate::control::Outcome;
use crate::engine::Sentinel;
use crate::rule::Input;

/// Flow control for a tower service: it names each request's resource, enforces the rules, and
/// keeps statistics.
///
/// By default it wraps an HTTP server's service, under axum, hyper or tonic. It keeps the inner
/// error type, and refuses with a response. See also
/// [`for_http_client`](Self::for_http_client) and, for any other request,
/// [`for_requests`](Self::for_requests).
///
/// A layer, its clones and all the services that they make share one engine.
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_sentinel::{Limit, Rules, SentinelLayer};
///
/// let rules = Rules::builder().rule("/orders/{id}", Limit::per_second(100)).build()?;
/// let layer = SentinelLayer::new(rules);
/// let sentinel = layer.sentinel().clone(); // for statistics and reloads
///
/// let app: Router = Router::new()
///     .route("/orders/{id}", get(|| async { "an order" }))
///     // A limit can also stand beside its route.
///     .route("/search", get(|| async { "results" }).layer(SentinelLayer::new(Limit::per_second(10))))
///     .layer(layer);
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[must_use]
pub struct SentinelLayer<M: Mode = crate::middleware::Http> {
    pub(crate) shared: Handle<M>,
    /// What rules name, and what must be supplied before the layer is applied.
    pub(crate) lacking: Vec<Input>,
}

impl<M: Mode> SentinelLayer<M> {
    pub(crate) fn with_mode(sentinel: Sentinel, mode: M) -> Self {
        Self { shared: Handle::new(sentinel, mode), lacking: Vec::new() }
    }

    pub(crate) fn into_mode<N: Mode>(self, mode: N) -> SentinelLayer<N> {
        SentinelLayer { shared: Handle::new(self.sentinel().clone(), mode), lacking: self.lacking }
    }

    pub(crate) fn set(self, change: impl FnOnce(&mut M)) -> Self {
        let mut mode = self.shared.mode.clone();
        change(&mut mode);
        self.into_mode(mode)
    }

    /// The engine, for statistics, reloads, or another layer.
    pub fn sentinel(&self) -> &Sentinel {
        &self.shared.sentinel
    }

    /// Sets how much each request spends of each rate. The default is 1.
    pub fn cost(self, cost: impl Fn(&M::Request) -> u32 + Send + Sync + 'static) -> Self {
        self.set(|mode| mode.readers().cost = Some(Arc::new(cost)))
    }

    /// Supplies a [named key](crate::Key::named). The closure runs only for requests to which a rule
    /// with that key applies.
    ///
    /// Applying a layer panics if its rules name a key that it has not been given.
    /// [`LayerBuilder`](crate::LayerBuilder) returns an error instead.
    pub fn key(
        self,
        name: impl Into<String>,
        value: impl Fn(&M::Request) -> Option<Cow<'_, str>> + Send + Sync + 'static,
    ) -> Self {
        self.supply(name.into(), Reader::Key(Arc::new(value)))
    }

    /// Supplies a [named number](crate::LayerBuilder::number), as [`key`](Self::key) does a key.
    pub fn number(
        self,
        name: impl Into<String>,
        number: impl Fn(&M::Request) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.supply(name.into(), Reader::Number(Arc::new(number)))
    }

    fn supply(mut self, name: String, reader: Reader<M::Request>) -> Self {
        let input = reader.input(&name);
        self.lacking.retain(|lacking| *lacking != input);
        self.sentinel().register(input);
        self.set(|mode| mode.readers().set(name, reader))
    }
}

impl<R, const WAITS: bool> SentinelLayer<Requests<R, ErrIsException, WAITS>> {
    /// Decides which results are exceptions. By default, every `Err` is.
    ///
    /// A panic is always an exception, and a refusal by an inner layer is always ignored.
    pub fn classify<T, E, C>(self, classify: C) -> SentinelLayer<Requests<R, C, WAITS>>
    where
        C: Fn(&Result<T, E>) -> Outcome + Clone + Send + Sync,
    {
        let Requests { resource, readers, .. } = self.shared.mode.clone();
        self.into_mode(Requests { resource, readers, classify })
    }
}

impl<S, M: Wrap<S>> Layer<S> for SentinelLayer<M> {
    type Service = SentinelService<S, M>;

    #[track_caller]
    fn layer(&self, inner: S) -> Self::Service {
        if let Some(input) = self.lacking.first() {
            panic!("a rule {}", input.missing_from("layer"));
        }
        SentinelService { inner, shared: self.shared.share() }
    }
}

impl<M: Mode> Clone for SentinelLayer<M> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.share(), lacking: self.lacking.clone() }
    }
}

impl<M: Mode + fmt::Debug> fmt::Debug for SentinelLayer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LayerState { sentinel, mode, .. } = &*self.shared;
        f.debug_struct("SentinelLayer").field("sentinel", sentinel).field("mode", mode).finish()
    }
}
