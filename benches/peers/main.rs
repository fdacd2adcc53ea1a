//! What a request costs here, and in the crates that one would otherwise pick.

mod clients;

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Router, body::Body};
use axum_prometheus::PrometheusMetricLayer;
use clap::Parser;
use governor::middleware::NoOpMiddleware;
use tower::layer::util::Identity;
use tower::{Layer, Service};
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{GlobalKeyExtractor, KeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};
use tower_sentinel::{Key, Limit, Rules, Sentinel, SentinelLayer};
use tower_sentinel_benches::http::{self, Handler, ROUTE};
use tower_sentinel_benches::{Arguments, Contender, PLENTY, added_ns, contender, picker};

struct Case {
    baseline: Contender,
    ours: Contender,
    peer: Contender,
}

/// Each key's limit for a second. No key reaches it, and unlike [`PLENTY`] it is too small for a
/// limiter to gain by handing out permits in large batches.
const PER_KEY: u32 = 20_000;

type SetUp = fn() -> Case;

/// Each case's name, and its peer's.
const CASES: [(&str, &str, SetUp); 9] = [
    ("axum", "tower_governor + axum-prometheus", axum),
    ("route", "tower_governor by route", route),
    ("refuse", "tower_governor", refuse),
    ("guard", "sentinel-core", guard),
    ("client", "tower_governor", clients::by_socket),
    ("proxy", "tower_governor, SmartIpKeyExtractor", clients::behind_a_proxy),
    ("headers", "tower_governor, use_headers", clients::with_quota_headers),
    ("million", "governor, keyed", million),
    ("global", "tower_governor, one limit", global),
];

fn main() {
    let arguments = Arguments::parse();
    if !arguments.json {
        println!(
            "| Case | Threads | Ours, ns | Peer, ns | Ratio | Peer |\n|---|--:|--:|--:|--:|---|"
        );
    }
    for (name, peer_name, set_up) in CASES.iter().filter(|case| case.0.contains(&arguments.filter))
    {
        let case = set_up();
        for threads in arguments.threads.map_or(vec![1, 2], |threads| vec![threads]) {
            let added = added_ns(
                &case.baseline,
                &[&case.ours, &case.peer],
                threads,
                arguments.rounds.unwrap_or(41),
            );
            let (ours, peer) = (added[0], added[1]);
            if arguments.json {
                println!(
                    r#"{{"case": "{name}", "threads": {threads}, "ours_ns": {ours:.1}, "peer_ns": {peer:.1}}}"#
                );
            } else {
                let ratio = peer / ours;
                println!(
                    "| `{name}` | {threads} | {ours:.0} | {peer:.0} | {ratio:.2} | {peer_name} |"
                );
            }
        }
    }
}

fn ours(limit: Limit) -> SentinelLayer {
    SentinelLayer::new(Rules::builder().rule(ROUTE, limit))
}

fn theirs<K: KeyExtractor>(
    key: K,
    every: Duration,
    burst: u32,
) -> GovernorLayer<K, NoOpMiddleware, Body> {
    let mut config = GovernorConfigBuilder::default().key_extractor(key);
    GovernorLayer::new(config.period(every).burst_size(burst).finish().unwrap())
}

fn theirs_with_plenty<K: KeyExtractor>(key: K) -> GovernorLayer<K, NoOpMiddleware, Body> {
    theirs(key, Duration::from_nanos(1), PLENTY as u32)
}

/// Keys by route without allocating.
#[derive(Clone)]
struct ByRoute;

#[derive(Clone, Debug)]
struct Route(MatchedPath);

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Route {}

impl Hash for Route {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}

impl KeyExtractor for ByRoute {
    type Key = Route;

    fn extract<T>(&self, request: &axum::http::Request<T>) -> Result<Route, GovernorError> {
        request.extensions().get().cloned().map(Route).ok_or(GovernorError::UnableToExtractKey)
    }
}

/// Sends routed requests through a layer around a bare handler.
fn layered<L>(layer: L, expected: StatusCode) -> Contender
where
    L: Layer<Handler, Service: Service<Request, Response = Response, Error: Debug>>
        + Sync
        + 'static,
{
    if expected != StatusCode::OK {
        http::call(&mut layer.layer(Handler), http::routed_request(0, &http::matched_path()))
            .unwrap();
    }
    contender(move |_| {
        let (mut service, route) = (layer.layer(Handler), http::matched_path());
        move || {
            let response = http::call(&mut service, http::routed_request(0, &route)).unwrap();
            assert_eq!(black_box(response).status(), expected);
        }
    })
}

fn admitted<P>(limit: Limit, peer: P) -> Case
where
    P: Layer<Handler, Service: Service<Request, Response = Response, Error: Debug>>
        + Sync
        + 'static,
{
    Case {
        baseline: layered(Identity::new(), StatusCode::OK),
        ours: layered(ours(limit), StatusCode::OK),
        peer: layered(peer, StatusCode::OK),
    }
}

fn route() -> Case {
    admitted(Limit::per_second(PLENTY), theirs_with_plenty(ByRoute))
}

fn global() -> Case {
    admitted(Limit::per_second(PLENTY), theirs_with_plenty(GlobalKeyExtractor))
}

fn refuse() -> Case {
    let refused = StatusCode::TOO_MANY_REQUESTS;
    Case {
        baseline: layered(Identity::new(), StatusCode::OK),
        ours: layered(ours(Limit::per_hour(1)), refused),
        peer: layered(theirs(ByRoute, Duration::from_secs(3600), 1), refused),
    }
}

fn axum() -> Case {
    let served = |app: Router| {
        contender(move |_| {
            let mut app = app.clone();
            move || {
                assert_eq!(http::call(&mut app, http::request(0)).unwrap().status(), StatusCode::OK)
            }
        })
    };
    // The exporter starts a task that empties its buffers, as it would in a server.
    let runtime = Box::leak(Box::new(tokio::runtime::Runtime::new().unwrap()));
    let (metrics, _) = runtime.block_on(async { PrometheusMetricLayer::pair() });
    let both = (metrics, theirs_with_plenty(ByRoute));
    Case {
        baseline: served(http::router(|app| app.layer(Identity::new()))),
        ours: served(http::router(|app| app.layer(ours(Limit::per_second(PLENTY))))),
        peer: served(http::router(|app| app.layer(both))),
    }
}

fn guard() -> Case {
    use sentinel_core::{EntryBuilder, flow};

    let sentinel =
        Sentinel::new(Rules::builder().rule("db.query", Limit::per_second(PLENTY))).unwrap();
    sentinel_core::init_default().unwrap();
    let rule =
        flow::Rule { resource: "db.query".into(), threshold: PLENTY as f64, ..Default::default() };
    flow::load_rules(vec![Arc::new(rule)]);
    Case {
        baseline: contender(|_| || _ = black_box("db.query")),
        ours: contender(move |_| {
            let sentinel = sentinel.clone();
            move || drop(sentinel.enter(black_box("db.query")).unwrap())
        }),
        peer: contender(|_| {
            || EntryBuilder::new(black_box("db.query").into()).build().unwrap().exit()
        }),
    }
}

/// Both sides are given each key as a number, which is what governor is fastest with.
fn million() -> Case {
    const KEYS: u32 = 1_000_000;
    fn with_keys(enter: impl Fn(u64) + Clone + Sync + 'static) -> Contender {
        (0..KEYS).for_each(|key| enter(key.into()));
        contender(move |_| {
            let (enter, mut pick) = (enter.clone(), picker(KEYS));
            move || enter(pick().into())
        })
    }

    let limit = Limit::per_second(PER_KEY.into()).by(Key::named("user"));
    let sentinel = Sentinel::builder(limit).key("user").build().unwrap();
    let quota = governor::Quota::per_second(NonZeroU32::new(PER_KEY).unwrap());
    let limiter = Arc::new(governor::RateLimiter::keyed(quota));
    Case {
        baseline: with_keys(|key| _ = black_box(key)),
        ours: with_keys(move |key| {
            drop(sentinel.call("api").key("user", &key.to_le_bytes()).enter().unwrap())
        }),
        peer: with_keys(move |key| limiter.check_key(&key).unwrap()),
    }
}
