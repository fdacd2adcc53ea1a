//! What the shapes of routes, keys and bodies cost, and the handles on a call.
//!
//! It needs `redis-server`.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/cluster/server.rs"]
mod server;

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, Method, Uri};
use axum::routing::{MethodRouter, any};
use clap::Parser;
use futures_util::{FutureExt, stream};
use http_body_util::BodyExt;
use tower::layer::util::Identity;
use tower::{Layer, ServiceExt};
use tower_sentinel::{
    Admission, Breaker, Deny, IntoRules, Key, Limit, RedisStore, Rules, RulesBuilder, Sentinel,
    SentinelLayer, dashboard,
};
use tower_sentinel_benches::http::{Handler, ROUTE, call, request};
use tower_sentinel_benches::{Arguments, Contender, PLENTY, added_ns, contender};

/// Without the layer, and with it.
type Pair = [Contender; 2];

fn rate() -> Limit {
    Limit::per_second(PLENTY)
}

fn on_route(limit: Limit) -> RulesBuilder {
    Rules::builder().rule(ROUTE, limit)
}

fn served(app: Router, edit: fn(&mut Request)) -> Contender {
    let app: Router = app.with_state(());
    contender(move |_| {
        let mut app = app.clone();
        move || {
            let mut request = request(0);
            edit(&mut request);
            let response = call(&mut app, request).unwrap();
            assert_eq!(response.status(), 200);
            black_box(response.collect().now_or_never().unwrap().unwrap());
        }
    })
}

fn routed(rules: impl IntoRules, [bare, ours]: [MethodRouter; 2], edit: fn(&mut Request)) -> Pair {
    let app = |handler| Router::new().route(ROUTE, handler);
    [
        served(app(bare).layer(Identity::new()), edit),
        served(app(ours).layer(SentinelLayer::new(rules)), edit),
    ]
}

fn plain(rules: impl IntoRules, edit: fn(&mut Request)) -> Pair {
    routed(rules, [any("ok"), any("ok")], edit)
}

fn with_id(request: &mut Request, path: &'static str) {
    *request.uri_mut() = Uri::from_static(path);
}

fn with_credentials(request: &mut Request, value: &'static str) {
    request.headers_mut().insert("authorization", HeaderValue::from_static(value));
}

fn streamed() -> Pair {
    let chunks = || stream::iter([Ok::<_, Infallible>("one"), Ok("two")]);
    routed(rate(), [(); 2].map(|()| any(async move || Body::from_stream(chunks()))), |_| {})
}

fn uploaded() -> Pair {
    routed(Breaker::error_ratio(0.5), [(); 2].map(|()| any(async |_: Bytes| "ok")), |request| {
        (*request.method_mut(), *request.body_mut()) = (Method::POST, Body::from("{}"));
    })
}

/// An operator has held a client that this replica knows only by the hash that replicas share.
fn pending_hold() -> Pair {
    let (redis, runtime) = (server::Server::new(), tokio::runtime::Runtime::new().unwrap());
    let _context = runtime.enter();
    let rule = rate().by(Key::header("authorization")).name("rule");
    let store = RedisStore::new(&redis.url(), "bench").unwrap().deadline(Duration::from_secs(5));
    let layer = SentinelLayer::builder(rule).redis(store).build().unwrap();
    let console = dashboard::console(layer.sentinel(), |_| Some("bench".into()));
    while !layer.sentinel().cluster_status().unwrap().connected {
        std::thread::sleep(Duration::from_millis(10));
    }
    let hold =
        format!(r#"{{"rule": "rule", "client": "{:032x}", "action": "hold", "time": "1h"}}"#, 7);
    let hold = Request::post("/api/allowance")
        .header("content-type", "application/json")
        .body(Body::from(hold));
    assert_eq!(runtime.block_on(console.oneshot(hold.unwrap())).unwrap().status(), 200);
    let app = || Router::new().route(ROUTE, any("ok"));
    [app().layer(Identity::new()), app().layer(layer)]
        .map(|app| served(app, |it| with_credentials(it, "Bearer k1")))
}

fn run() -> Pair {
    let sentinel = Sentinel::new(rate()).unwrap();
    let work = || ready(black_box(Ok::<_, Infallible>(())));
    let ours = contender(move |_| {
        let sentinel = sentinel.clone();
        move || sentinel.call("job").run(work()).now_or_never().unwrap().unwrap().unwrap()
    });
    [contender(move |_| move || work().now_or_never().unwrap().unwrap()), ours]
}

fn client() -> Pair {
    let client = SentinelLayer::new(rate()).for_http_client().layer(Handler);
    let ours = contender(move |_| {
        let mut client = client.clone();
        move || drop(call(&mut client, request(0)).unwrap())
    });
    [contender(|_| || drop(call(&mut Handler, request(0)).unwrap())), ours]
}

type Case = (&'static str, fn() -> Pair);

const CASES: [Case; 16] = [
    ("a rate on `/orders/{id}`", || plain(on_route(rate()), |_| {})),
    ("the same, beside a rule on another route", || {
        plain(on_route(rate()).rule("/login", rate()), |_| {})
    }),
    ("the same, beside a rule on `/orders/1`", || {
        plain(on_route(rate()).rule("/orders/1", Deny::all()), |_| {})
    }),
    ("by a number in the path", || plain(on_route(rate().by(Key::path("id"))), |_| {})),
    ("by a UUID in the path", || {
        let by_id = on_route(rate().by(Key::path("id")));
        plain(by_id, |it| with_id(it, "/orders/67e55044-10b1-426f-9247-bb680e5fe0c8"))
    }),
    ("by `authorization`", || {
        plain(rate().by(Key::header("authorization")), |it| with_credentials(it, "Bearer k1"))
    }),
    ("by `authorization`, oddly spelt", || {
        plain(rate().by(Key::header("authorization")), |it| with_credentials(it, "bearer  k1"))
    }),
    ("by `authorization`, while a hold waits for its client", pending_hold),
    ("by a query parameter, with `ignore_case`", || {
        plain(rate().by(Key::query("user")).ignore_case(), |it| with_id(it, "/orders/7?user=Ann"))
    }),
    ("a streamed response", streamed),
    ("a breaker", || plain(Breaker::error_ratio(0.5), |_| {})),
    ("a breaker, with an upload", uploaded),
    ("a limit in flight", || plain(Limit::in_flight(1000), |_| {})),
    ("a limit in flight, with an `Admission`", || {
        routed(Limit::in_flight(1000), [any(async || "ok"), any(async |_: Admission| "ok")], |_| {})
    }),
    ("`run`, under a rate", run),
    ("`for_http_client`, under a rate", client),
];

fn main() {
    let arguments = Arguments::parse();
    println!("| Case | 1 thread | 2 threads |\n|---|--:|--:|");
    for (name, set_up) in CASES.iter().filter(|(name, _)| name.contains(&arguments.filter)) {
        let [baseline, ours] = set_up();
        let [one, two] = [1, 2].map(|threads| {
            added_ns(&baseline, &[&ours], threads, arguments.rounds.unwrap_or(21))[0]
        });
        println!("| {name} | {one:.0} | {two:.0} |");
    }
}
