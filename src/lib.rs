//! Flow control for tower and axum: exact rate limits, limits in flight, circuit breakers, load
//! shedding and live statistics, after Alibaba Sentinel.
//!
//! ```
//! use axum::Router;
//! use axum::routing::{get, post};
//! use tower_sentinel::{Breaker, Key, Limit, Rules, SentinelLayer};
//!
//! let rules = Rules::builder()
//!     .rule("*", Limit::per_second(1000))
//!     .rule("POST /login", Limit::per_minute(5).by(Key::ClientIp))
//!     .rule("/report", Limit::in_flight(4))
//!     .rule("/pay", Breaker::error_ratio(0.5))
//!     .exempt("/healthz")
//!     .build()?;
//!
//! let app: Router = Router::new()
//!     .route("/login", post(|| async { "welcome" }))
//!     .route("/report", get(|| async { "figures" }))
//!     .layer(SentinelLayer::new(rules));
//! # Ok::<(), tower_sentinel::RuleError>(())
//! ```
//!
//! - [`Rules`] are plain data: [`Limit`], [`Breaker`], [`Adaptive`], [`System`] and [`Deny`], each
//!   for a pattern of resources, and perhaps by a [`Key`].
//! - [`SentinelLayer`] enforces them around any tower service.
//! - [`Sentinel`] is the engine behind it. It also works without tower, gives [`Stats`] and
//!   [diagnostics](Sentinel::diagnostics), and [reloads](Sentinel::reload) rules.
//! - [`LeapArray`] is the lock-free ring of time buckets that holds the statistics.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod clock;
#[cfg(feature = "redis")]
mod cluster;
#[cfg(feature = "config")]
pub mod config;
mod control;
#[cfg(feature = "dashboard")]
pub mod dashboard;
mod engine;
mod http;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(any(feature = "dashboard", feature = "metrics"))]
mod offload;
mod per_thread;
mod rare;
mod rule;
mod service;
mod stats;
mod store;
mod sync;
mod throttle;
mod window;

pub use crate::clock::{Clock, ManualClock};
#[cfg(feature = "redis")]
pub use crate::cluster::{Fallback, RedisStore, RedisStoreError};
pub use crate::control::{BreakerState, Outcome};
#[cfg(feature = "state")]
pub use crate::engine::StateError;
pub use crate::engine::{
    AllowanceError, AllowanceErrorKind, AllowanceHandle, AllowanceStatus, Blocked, BreakerEvent,
    BreakerEvents, Call, ClientStatus, ClusterStatus, Diagnostic, DiagnosticKind, Entry, Event,
    Events, Quota, RuleChange, RuleStatus, Sentinel, SentinelBuilder, Spread, TopClients,
};
pub use crate::http::{
    Admission, ForwardedHeader, InvalidProxy, QuotaHeaders, Reply, TrustedProxies,
};
pub use crate::rule::{
    Adaptive, Breaker, Deny, IntoRules, Key, Limit, Rule, RuleError, RuleKind, Rules, RulesBuilder,
    System, Window,
};
pub use crate::service::{LayerBuilder, SentinelLayer};
pub use crate::stats::{RtHistogram, Stats};
pub use crate::window::{Bucket, Counts, Geometry, GeometryError, LeapArray};

/// The types that a [`SentinelLayer`] is made of and makes. Most programs never name them.
pub mod middleware {
    pub use crate::http::{ClientFuture, ClientLayer, ClientService, Http, ResponseFuture};
    pub use crate::service::{
        CallFuture, Classify, ErrIsException, Mode, Requests, SentinelService, Serve,
        WaitingFuture, Wrap,
    };
}

/// The code in the manual is tested with all features.
#[cfg(all(
    doctest,
    feature = "config",
    feature = "dashboard",
    feature = "metrics",
    feature = "redis",
    feature = "state",
    feature = "time-zones"
))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../", $path))]
            struct $name;
        )*};
    }

    pages! {
        Readme: "README.md",
        Cluster: "docs/cluster.md",
        ComingFromSentinel: "docs/coming-from-sentinel.md",
        ComingFromTowerGovernor: "docs/coming-from-tower-governor.md",
        Console: "docs/console.md",
        Controls: "docs/controls.md",
        Keys: "docs/keys.md",
        Layers: "docs/layers.md",
        LoadShedding: "docs/load-shedding.md",
        Observability: "docs/observability.md",
        Proxies: "docs/proxies.md",
        Quotas: "docs/quotas.md",
        Recipes: "docs/recipes.md",
        Rules: "docs/rules.md",
        Testing: "docs/testing.md",
    }
}
