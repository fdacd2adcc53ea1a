//! The metrics, the dashboard and the demo, as their users see them.
//!
//! The ignored tests need `chromedriver`, `chromium`, `geckodriver`, Firefox, `redis-server`, `prometheus` and `promtool` on the `PATH`.
#![cfg(all(feature = "dashboard", feature = "metrics"))]

mod api;
mod browser;
mod clients;
mod console;
mod examples;
#[cfg(feature = "redis")]
mod fleet;
#[cfg(feature = "redis")]
mod flows;
mod histogram;
mod metrics;
mod overrides;
mod page;
mod programs;
mod prometheus;
#[expect(dead_code, reason = "the tests of cluster rules use the rest")]
#[path = "../cluster/server.rs"]
mod redis_server;
mod support;
mod timeline;
