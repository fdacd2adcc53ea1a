//! [manual]: crate::guide
//! [manual#recipes]: crate::guide::recipes
//!
#![doc = include_str!("../docs/overview.md")]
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
#[cfg(doc)]
pub mod guide;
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
