//! A live page of traffic, rules, clients and events, and a console for acting on them.
//!
//! [`router`] only reads, and shows clients by their fingerprints. [`console`] is the same page, on
//! which operators also see who a client is, and can hold it or override a rule. With Redis, both are
//! about all replicas. They fetch nothing from elsewhere and open no port.
//!
//! **Neither has authentication of its own**, and they show your routes and limits, so put them behind
//! the application's.
//!
//! ```
//! use axum::extract::Request;
//! use axum::http::StatusCode;
//! use axum::middleware::{Next, from_fn};
//! use axum::{Router, response::Response, routing::get};
//! use tower_sentinel::{Limit, SentinelLayer, dashboard};
//!
//! /// What the application's session middleware adds to a request.
//! #[derive(Clone)]
//! struct Staff { name: String, is_on_call: bool }
//!
//! async fn staff_only(request: Request, next: Next) -> Result<Response, StatusCode> {
//!     request.extensions().get::<Staff>().ok_or(StatusCode::FORBIDDEN)?;
//!     Ok(next.run(request).await)
//! }
//!
//! let layer = SentinelLayer::new(Limit::per_second(100));
//! let console = dashboard::console(layer.sentinel(), |request| {
//!     let staff = request.extensions.get::<Staff>()?;
//!     staff.is_on_call.then(|| staff.name.clone())
//! });
//!
//! let app: Router = Router::new()
//!     .route("/search", get(|| async { "results" }))
//!     .layer(layer)
//!     // After the layer, so that the page still answers while the service sheds load.
//!     .nest_service("/admin/sentinel", console.layer(from_fn(staff_only)));
//! ```

mod access;
mod acting;
mod allowances;
mod clients;
mod error;
mod events;
mod fleet;
mod history;
mod journal;
mod overrides;
mod page;
mod query;
mod questions;
mod replica;
mod report;
mod snapshot;
mod tasks;
mod undo;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::header::{CACHE_CONTROL, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;

use self::access::{App, NameOperator};
use self::replica::Replica;
use crate::Sentinel;

const MAX_BODY: usize = 16 << 10;

/// The page at `/`, and the JSON behind it under `/api`. It only reads, and shows no value of any key.
///
/// It works under any path, also one that a proxy rewrites. [`Router::nest_service`] serves the
/// page with and without a trailing slash; [`Router::nest`] serves only the path as written.
///
/// From this call on, the engine follows what operators have done: on any replica with the same Redis,
/// or before a restart with the same state file. With Redis, that takes two tasks and one more connection.
pub fn router<S: Clone + Send + Sync + 'static>(sentinel: &Sentinel) -> Router<S> {
    finish(reading(), sentinel, None)
}

/// The same as [`router`], and for operators also the values of keys, and actions.
///
/// `operator` gives the name of whoever sent a request, if they may act. Every action is recorded under
/// that name. Anyone else can only read, and so can a request that another site has made a browser send.
pub fn console<S: Clone + Send + Sync + 'static>(
    sentinel: &Sentinel,
    operator: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
) -> Router<S> {
    let routes = reading()
        .route("/api/operator", get(access::who))
        .route("/api/allowance", post(allowances::act))
        .route("/api/override", post(overrides::set).delete(overrides::remove))
        .route("/api/overrides.toml", get(overrides::export))
        .route("/api/undo", post(undo::undo))
        .layer(DefaultBodyLimit::max(MAX_BODY));
    finish(routes, sentinel, Some(Arc::new(operator)))
}

fn reading() -> Router<App> {
    Router::new()
        .route("/", get(page::serve))
        .route("/api/snapshot", get(snapshot::serve))
        .route("/api/clients", get(clients::serve))
}

fn finish<S>(
    routes: Router<App>,
    sentinel: &Sentinel,
    operator: Option<NameOperator>,
) -> Router<S> {
    let replica = sentinel.attachment(|| Arc::new(Replica::new(sentinel)));
    tasks::start(&replica, sentinel);
    let app = App { sentinel: sentinel.clone(), replica, operator };
    routes.route_layer(map_response(keep_private)).with_state(app)
}

async fn keep_private(response: Response) -> impl IntoResponse {
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response)
}
