//! The application under the soak, and its rules.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::panic::resume_unwind;
use std::path::Path;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tower_sentinel::{
    Adaptive, Breaker, Key, Limit, RedisStore, Rule, RuleKind, Rules, Sentinel, SentinelLayer,
    dashboard, metrics,
};

use crate::gateway;
use crate::slots::Slots;

/// The most that each of these may admit in a second, under any version of the rules.
pub const RATES: [(&str, u32); 7] = [
    ("/shared", 400),
    ("/keyed", 5),
    ("/cluster", 100),
    ("job", 300),
    ("/plan", gateway::PLAN),
    ("/login", gateway::FAILED_LOGINS),
    // A second can have a turn at each end.
    ("/paced", gateway::PACE + 1),
];

static SLOW: Slots = Slots::new(4);

/// The rules in a random order, with limits that vary, and some that come and go.
pub fn rules() -> Rules {
    let [shared, keyed, cluster, job, ..] =
        RATES.map(|(_, most)| Limit::per_second(fastrand::u32(most * 3 / 4..=most).into()));
    let short = Duration::from_millis(200);
    let mut rules: Vec<(&str, Rule)> = vec![
        ("/shared", shared.name("shared").into()),
        ("/keyed", keyed.by(Key::header("x-user")).max_keys(2_000).name("keyed").into()),
        ("/cluster", cluster.cluster().into()),
        ("job", job.into()),
        ("/slow", Limit::in_flight(SLOW.limit).into()),
        ("/stream", Limit::in_flight(2).into()),
        ("/hang", Limit::per_second(50).pace(short).into()),
        ("/panic", Breaker::error_ratio(0.5).open_for(short).into()),
        ("/flaky", Breaker::error_count(20).over(short).open_for(short).into()),
        ("/*", Limit::in_flight(10_000).by(Key::ClientIp).into()),
        ("/*", Adaptive::new().min(100).into()),
    ];
    rules.extend(gateway::rules());
    if fastrand::bool() {
        rules.push(("*", Limit::per_minute(10).by(Key::Resource).max_keys(2_000).shadow().into()));
    }
    fastrand::shuffle(&mut rules);
    rules
        .into_iter()
        .fold(Rules::builder(), |all, (resource, rule)| all.rule(resource, rule))
        .build()
        .unwrap()
}

async fn stream() -> Body {
    Body::from_stream(futures_util::stream::unfold((), async |()| {
        sleep(Duration::from_millis(10)).await;
        Some((Ok::<_, Infallible>("tick\n"), ()))
    }))
}

/// Unwinds as a panic does, without the message.
async fn panics() {
    resume_unwind(Box::new(()))
}

async fn flaky() -> StatusCode {
    if fastrand::bool() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }
}

pub async fn serve(redis: &str, state_file: &Path) -> (SocketAddr, Sentinel) {
    let store = RedisStore::new(redis, "soak").unwrap();
    let layer = SentinelLayer::builder(rules())
        .number("tokens", |_| Some(gateway::ESTIMATE))
        .number("plan", |_| Some(gateway::PLAN.into()))
        .redis(store)
        .state_file(state_file)
        .max_resources(500)
        .build()
        .unwrap();
    let sentinel = layer.sentinel().clone();
    let quick = ["/shared", "/keyed", "/cluster"].into_iter();
    let app = quick
        .fold(gateway::routes(), |app, route| app.route(route, get(|| async {})))
        .route("/slow", get(|| SLOW.work()))
        .route("/stream", get(stream))
        .route("/hang", get(std::future::pending::<()>))
        .route("/panic", get(panics))
        .route("/flaky", get(flaky))
        .layer(layer)
        .route("/metrics", metrics::route(&sentinel))
        .nest_service("/console", dashboard::console(&sentinel, |_| Some("soak".into())));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    (address, sentinel)
}

pub fn check(sentinel: &Sentinel) {
    SLOW.check();
    for stats in sentinel.all_stats() {
        assert_eq!(stats.in_flight, 0, "{}", stats.resource);
    }
    for rule in sentinel.rule_status() {
        if matches!(rule.kind, RuleKind::InFlight | RuleKind::Adaptive) {
            assert_eq!(rule.used.unwrap_or(0), 0, "{rule:?}");
        }
    }
}
