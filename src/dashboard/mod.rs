//! A live dashboard: traffic, rules, breakers and diagnostics on one page.
//!
//! It only reads, shows no values of keys, fetches nothing from elsewhere and opens no port.
//! **It has no authentication of its own**, and it shows your routes and limits, so put it behind
//! the application's.
//!
//! ```
//! use axum::extract::Request;
//! use axum::http::StatusCode;
//! use axum::middleware::{Next, from_fn};
//! use axum::{Router, response::Response, routing::get};
//! use tower_sentinel::{Limit, SentinelLayer, dashboard};
//!
//! # fn is_admin(_: &Request) -> bool { false }
//! async fn admins_only(request: Request, next: Next) -> Result<Response, StatusCode> {
//!     if is_admin(&request) { Ok(next.run(request).await) } else { Err(StatusCode::FORBIDDEN) }
//! }
//!
//! let layer = SentinelLayer::new(Limit::per_second(100));
//! let dashboard = dashboard::router(layer.sentinel()).layer(from_fn(admins_only));
//!
//! let app: Router = Router::new()
//!     .route("/search", get(|| async { "results" }))
//!     .layer(layer)
//!     // After the layer, so that the page still answers while the service sheds load.
//!     .nest_service("/admin/sentinel", dashboard);
//! ```

mod page;
mod query;
mod snapshot;
mod views;

use axum::extract::{Query, State};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::{CACHE_CONTROL, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};

use self::query::Selection;
use self::snapshot::Snapshot;
use crate::Sentinel;
use crate::offload::Offload;

/// The page at `/`, and the JSON behind it at `/api/snapshot`.
///
/// It works under any path, also one that a proxy rewrites. [`Router::nest_service`] serves the
/// page with and without a trailing slash; [`Router::nest`] serves only the path as written.
pub fn router<S: Clone + Send + Sync + 'static>(sentinel: &Sentinel) -> Router<S> {
    Router::new()
        .route("/", get(page::serve))
        .route("/api/snapshot", get(snapshot))
        .route_layer(map_response(keep_private))
        .with_state(Offload::new(sentinel.clone()))
}

async fn snapshot(
    State(sentinel): State<Offload<Sentinel>>,
    Query(selection): Query<Selection>,
) -> impl IntoResponse {
    sentinel.run(move |sentinel| Json(Snapshot::take(sentinel, &selection)).into_response()).await
}

async fn keep_private(response: Response) -> impl IntoResponse {
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response)
}
