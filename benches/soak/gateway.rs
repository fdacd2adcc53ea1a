//! The part of the application that prices and queues requests, and its rules.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::time::sleep;
use tower_sentinel::{Admission, Key, Limit, Rule, Sentinel};

use crate::slots::Slots;

/// What every request brings as the numbers `tokens` and `plan`.
pub const ESTIMATE: u64 = 50;
pub const PLAN: u32 = 30;
pub const FAILED_LOGINS: u32 = 3;
pub const PACE: u32 = 40;

static QUEUED: Slots = Slots::new(3);
static SHARED_SLOTS: Slots = Slots::new(2);
static SETTLED: AtomicU64 = AtomicU64::new(0);

fn monthly() -> Limit {
    Limit::per_calendar_month(1 << 40).cost("tokens").name("monthly")
}

pub fn rules() -> [(&'static str, Rule); 6] {
    let (user, wait) = (Key::header("x-user"), Duration::from_millis(100));
    let login = Limit::per_second(FAILED_LOGINS.into()).only_failures().lock_out(20 * wait);
    let queued = Limit::in_flight(QUEUED.limit).queue(wait).priority(user.clone(), ["greedy"]);
    [
        ("/chat", monthly()),
        ("/plan", Limit::per_second(1_000).by(user.clone()).amount("plan")),
        ("/login", login.by(user.clone())),
        ("/queued", queued.fair(user)),
        ("/slots", Limit::in_flight(SHARED_SLOTS.limit).cluster()),
        ("/paced", Limit::per_second(PACE.into()).pace(wait).cluster()),
    ]
    .map(|(route, limit)| (route, limit.into()))
}

async fn chat(admission: Admission) {
    sleep(Duration::from_millis(5)).await;
    let used = fastrand::u64(..2 * ESTIMATE);
    admission.settle("tokens", used);
    SETTLED.fetch_add(used, SeqCst);
}

pub fn routes() -> Router {
    Router::new()
        .route("/chat", get(chat))
        .route("/plan", get(|| async {}))
        .route("/paced", get(|| async {}))
        .route("/login", get(StatusCode::UNAUTHORIZED))
        .route("/queued", get(|| QUEUED.work()))
        .route("/slots", get(|| SHARED_SLOTS.work()))
}

/// The month's usage must be what was settled, also in an engine that starts from the saved state.
/// So a soak can't run over the end of a month.
pub async fn check(sentinel: &Sentinel, state_file: &Path) {
    QUEUED.check();
    SHARED_SLOTS.check();
    sentinel.save_state().unwrap();
    let copy = state_file.with_extension("copy");
    fs::copy(state_file, &copy).unwrap();
    let restarted = Sentinel::builder(monthly()).number("tokens").state_file(copy).build().unwrap();
    for engine in [sentinel, &restarted] {
        assert_eq!(engine.allowance("monthly").peek().await.unwrap().used, SETTLED.load(SeqCst));
    }
}
