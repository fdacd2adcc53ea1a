//! Prometheus metrics, read from the engine's own counters at each scrape.
//!
//! They add nothing to the cost of a request. Use [`route`] for a ready endpoint, or
//! [`SentinelCollector`] for a registry of your own.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_sentinel::{Limit, SentinelLayer, metrics};
//!
//! let layer = SentinelLayer::new(Limit::per_second(100));
//! let sentinel = layer.sentinel().clone();
//!
//! let app: Router = Router::new()
//!     .route("/search", get(|| async { "results" }))
//!     .layer(layer)
//!     // After the layer, so that scrapes are neither limited nor counted.
//!     .route("/metrics", metrics::route(&sentinel));
//! ```
//!
//! Labels hold the names of resources and rules, and never the value of a key. The number of
//! resources is [bounded](crate::SentinelBuilder::max_resources).

mod collector;
mod families;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
pub use collector::SentinelCollector;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::Sentinel;
use crate::offload::Offload;

/// A `GET` route that serves the engine's metrics in Prometheus's text format.
///
/// Scrapes run one at a time on Tokio's blocking pool, so a large one does not hold up requests.
pub fn route<S: Clone + Send + Sync + 'static>(sentinel: &Sentinel) -> MethodRouter<S> {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(SentinelCollector::new(sentinel)));
    get(scrape).with_state(Offload::new(registry))
}

async fn scrape(
    State(registry): State<Offload<Registry>>,
) -> Result<impl IntoResponse, StatusCode> {
    let encode = |registry: &Registry| {
        let mut text = String::new();
        prometheus_text::encode(&mut text, registry).map(|()| text)
    };
    let text = registry.run(encode).await?.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}
