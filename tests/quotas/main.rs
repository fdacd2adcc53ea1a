//! Plans, costs, calendars, an operator's tools and the state file.

#![cfg(feature = "axum")]

mod allowances;
mod calendars;
mod holds;
mod models;
mod plans;
mod settlement;
#[cfg(feature = "state")]
mod state;

use std::time::Duration;

use futures_util::FutureExt;
use tower_sentinel::{
    AllowanceError, AllowanceHandle, AllowanceStatus, Blocked, Entry, IntoRules, Key, Limit,
    ManualClock, Sentinel, SentinelBuilder,
};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn date(text: &str) -> jiff::Timestamp {
    text.parse().unwrap()
}

fn builder(rules: impl IntoRules, clock: &ManualClock) -> SentinelBuilder {
    Sentinel::builder(rules)
        .key("user")
        .key("plan")
        .number("tokens")
        .number("rpm")
        .clock(clock.clone())
}

fn engine(rules: impl IntoRules) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    (builder(rules, &clock).build().unwrap(), clock)
}

/// The limit as the rule `rule`, for each user.
fn each(limit: Limit) -> Limit {
    limit.by(Key::named("user")).name("rule")
}

fn enter(sentinel: &Sentinel, user: &str) -> Result<Entry, Blocked> {
    sentinel.call("job").key("user", user).enter()
}

fn admitted(sentinel: &Sentinel, user: &str, calls: usize) -> usize {
    (0..calls).filter(|_| enter(sentinel, user).is_ok()).count()
}

/// How long a call that must be refused is told to wait.
#[track_caller]
fn wait(result: Result<Entry, Blocked>) -> Duration {
    result.unwrap_err().retry_after().unwrap()
}

fn chat(sentinel: &Sentinel, estimate: u64) -> Result<Entry, Blocked> {
    sentinel.call("job").key("user", "ann").number("tokens", estimate).enter()
}

fn allowance(sentinel: &Sentinel, user: &str) -> AllowanceHandle {
    sentinel.allowance("rule").key(user)
}

/// Without Redis, an action never waits.
#[track_caller]
fn done(action: impl Future<Output = Result<AllowanceStatus, AllowanceError>>) -> AllowanceStatus {
    action.now_or_never().unwrap().unwrap()
}

#[track_caller]
fn used(sentinel: &Sentinel, user: &str) -> u64 {
    done(allowance(sentinel, user).peek()).used
}
