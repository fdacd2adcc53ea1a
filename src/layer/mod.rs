//! The layer, and its settings in each mode.

mod builder;
mod http;
mod requests;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

pub use builder::LayerBuilder;
use tower_layer::Layer;

use crate::engine::Sentinel;
use crate::http::Http;
use crate::service::{Handle, Readers, Requests, SentinelService, Shared};

/// Flow control for a tower service: it names each request's resource, enforces the rules, and
/// keeps statistics.
///
/// By default it wraps an HTTP server's service, under axum, hyper or tonic. It keeps the inner
/// error type, and refuses with a response. For other requests, and for HTTP clients, see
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
#[derive(Clone)]
#[must_use]
pub struct SentinelLayer<M: Mode = Http> {
    shared: Handle<M>,
}

/// A mode of [`SentinelLayer`]: [`Http`] or [`Requests`].
pub trait Mode: Clone + Send + Sync + Sealed {
    /// What the layer's closures are given.
    type Request;

    #[doc(hidden)]
    const CAN_WAIT: bool;

    #[doc(hidden)]
    fn readers(&mut self) -> &mut Readers<Self::Request>;
}

/// Other crates can't name this, and so can't add modes.
pub trait Sealed {}

impl Sealed for Http {}

impl Mode for Http {
    type Request = ::http::request::Parts;

    const CAN_WAIT: bool = true;

    fn readers(&mut self) -> &mut Readers<Self::Request> {
        &mut self.readers
    }
}

impl<R, C, const WAITS: bool> Sealed for Requests<R, C, WAITS> {}

impl<R, C: Clone + Send + Sync, const WAITS: bool> Mode for Requests<R, C, WAITS> {
    type Request = R;

    const CAN_WAIT: bool = WAITS;

    fn readers(&mut self) -> &mut Readers<R> {
        &mut self.readers
    }
}

impl<M: Mode> SentinelLayer<M> {
    fn with_mode(sentinel: Sentinel, mode: M) -> Self {
        Self { shared: Handle::new(Shared { sentinel, mode }) }
    }

    fn set(self, change: impl FnOnce(&mut M)) -> Self {
        let Shared { sentinel, mut mode } = Shared::clone(&self.shared);
        change(&mut mode);
        Self::with_mode(sentinel, mode)
    }

    /// The engine, for statistics, reloads, or another layer.
    pub fn sentinel(&self) -> &Sentinel {
        &self.shared.sentinel
    }

    /// Sets how much each request spends of each rate. The default is 1.
    pub fn cost(self, cost: impl Fn(&M::Request) -> u32 + Send + Sync + 'static) -> Self {
        self.set(|mode| mode.readers().cost = Some(Arc::new(cost)))
    }

    /// Supplies a [named key](crate::Key::named) for an engine that exists already: one that is
    /// shared, or whose rules will name the key after a reload.
    ///
    /// For rules that name it from the start, use [`LayerBuilder::key`].
    pub fn key(
        self,
        name: impl Into<String>,
        value: impl Fn(&M::Request) -> Option<Cow<'_, str>> + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        self.sentinel().register_key(&name);
        self.set(|mode| mode.readers().set_key(name, Arc::new(value)))
    }
}

impl<S, M: Mode> Layer<S> for SentinelLayer<M> {
    type Service = SentinelService<S, M>;

    fn layer(&self, inner: S) -> Self::Service {
        SentinelService { inner, shared: self.shared.clone() }
    }
}

impl<M: Mode + fmt::Debug> fmt::Debug for SentinelLayer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { sentinel, mode } = &*self.shared;
        f.debug_struct("SentinelLayer").field("sentinel", sentinel).field("mode", mode).finish()
    }
}
