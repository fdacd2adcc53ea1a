//! What requests allocate, by a counting allocator that sees each test's own thread.

#![cfg(feature = "axum")]

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use allocation_counter::{measure, opt_out};
use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::routing::get;
use futures_util::FutureExt;
use http::Response;
use tower::{Layer, Service, service_fn};
use tower_sentinel::{
    Breaker, Deny, IntoRules, Key, Limit, ManualClock, Rules, RulesBuilder, Sentinel,
    SentinelLayer, TrustedProxies,
};

fn engine(rules: impl IntoRules) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    (Sentinel::builder(rules).key("user").clock(clock.clone()).build().unwrap(), clock)
}

/// Several kinds of rule, none of which the tests' traffic reaches.
fn generous(key: Key) -> RulesBuilder {
    Rules::builder()
        .rule("*", Limit::per_second(100_000))
        .rule("*", Limit::per_second(1000).by(key.clone()))
        .rule("*", Limit::per_second(1000).burst(100))
        .rule("*", Limit::per_second(3000).warm_up(Duration::from_secs(5)))
        .rule("*", Breaker::error_ratio(0.5))
        .rule("*", Deny::all().when(key, ["192.0.2.99"]))
}

/// Counts allocations over a minute and more of calls, after the first calls have filled caches.
fn steady_allocations(clock: &ManualClock, mut call: impl FnMut()) -> u64 {
    let mut run = |calls| {
        for _ in 0..calls {
            clock.advance(Duration::from_millis(13));
            call();
        }
    };
    run(200);
    measure(|| run(5000)).count_total
}

#[test]
fn an_admitted_call_of_the_guard_allocates_nothing() {
    let user = || Key::named("user");
    let in_flight = Limit::in_flight(5);
    let rules = generous(user()).rule("db.*", in_flight.clone()).rule("*", in_flight.by(user()));
    let (sentinel, clock) = engine(rules);
    let call = || sentinel.call("db.query").key("user", "ann").cost(2);
    assert_eq!(steady_allocations(&clock, || drop(call().enter().unwrap())), 0);
    let without_a_wait = || drop(call().enter_async().now_or_never().unwrap().unwrap());
    assert_eq!(steady_allocations(&clock, without_a_wait), 0);
}

#[test]
fn an_admitted_request_of_any_type_allocates_nothing() {
    let (sentinel, clock) = engine(generous(Key::named("user")));
    let mut service = SentinelLayer::with_sentinel(sentinel)
        .for_requests(|job: &(&str, &str)| job.0.into())
        .key("user", |job| Some(job.1.into()))
        .layer(service_fn(|_| ready(Ok::<_, Infallible>(()))));
    let call = || service.call(("mail", "ann")).now_or_never().unwrap().unwrap();
    assert_eq!(steady_allocations(&clock, call), 0);
}

/// A request with every kind of key, as axum's router hands it to a layer on `route`.
fn routed(route: Option<&str>) -> Request<()> {
    let request = Request::get("/orgs/acme/repos?page=2&user=ann")
        .header("x-api-key", "secret")
        .header("cookie", "theme=dark; sid=abc")
        .header("x-forwarded-for", "203.0.113.7, 10.0.0.1")
        .extension(ConnectInfo(SocketAddr::from(([10, 0, 0, 2], 4000))));
    let Some(route) = route else { return request.body(()).unwrap() };
    let (sender, seen) = std::sync::mpsc::channel();
    let handler = async move |request: Request| sender.send(request.map(drop)).unwrap();
    let mut router = Router::new().route(route, get(handler));
    router.call(request.body(Body::empty()).unwrap()).now_or_never().unwrap().unwrap();
    seen.recv().unwrap()
}

fn http_allocations(rules: RulesBuilder, request: &Request<()>) -> u64 {
    let (sentinel, clock) = engine(rules);
    let respond = |_| {
        let mut response = None;
        opt_out(|| response = Some(Response::new(Body::from("hello"))));
        ready(response.ok_or("no response"))
    };
    let mut service = SentinelLayer::with_sentinel(sentinel)
        .trust_proxies(TrustedProxies::ranges(["10.0.0.0/8"]).unwrap())
        .layer(service_fn(respond));
    steady_allocations(&clock, || {
        let mut copy = None;
        opt_out(|| copy = Some(request.clone()));
        let response = service.call(copy.unwrap()).now_or_never().unwrap().unwrap();
        assert_eq!(response.status(), 200);
    })
}

#[test]
fn an_admitted_http_request_allocates_nothing() {
    for request in [Some("/orgs/{id}/repos"), Some("/orgs/{*rest}"), None].map(routed) {
        let keys = [Key::header("x-api-key"), Key::query("user"), Key::cookie("sid")];
        for key in keys.into_iter().chain([Key::ClientIp, Key::Resource]) {
            let rules = generous(key.clone())
                .rule("/orgs/{org}/*", Limit::per_second(1000).by(Key::path("org")))
                .rule("/report", Limit::in_flight(1));
            assert_eq!(http_allocations(rules, &request), 0, "by {key}");
        }
    }
}

#[test]
fn a_paced_request_that_need_not_wait_allocates_nothing() {
    let paced = Limit::per_second(1000).pace(Duration::from_secs(1));
    let rules = generous(Key::ClientIp).rule("*", paced);
    assert_eq!(http_allocations(rules, &routed(None)), 0);
}

#[test]
fn a_slot_that_outlives_the_head_costs_one_allocation() {
    let rules = Rules::builder().rule("*", Limit::in_flight(1));
    assert_eq!(http_allocations(rules, &routed(None)), 5000);
}

/// The bytes that one call for each of `keys` leaves allocated.
fn bytes_kept(sentinel: &Sentinel, keys: Range<u32>, each: impl Fn()) -> i64 {
    let call = |key: u32| {
        each();
        drop(sentinel.call("job").key("user", &key.to_le_bytes()).enter());
    };
    measure(|| keys.for_each(call)).bytes_current
}

#[test]
fn memory_stays_flat_once_the_table_of_keys_is_full() {
    let limit = Limit::per_hour(5);
    let warming = limit.clone().warm_up(Duration::from_secs(7200));
    for limit in [limit.clone().burst(5), warming, limit] {
        let (sentinel, _) = engine(limit.by(Key::named("user")).max_keys(10_000));
        // More are refused than the list of the most refused can hold, as in the flood that follows.
        let refused: i64 = (0..6).map(|_| bytes_kept(&sentinel, 0..1000, || ())).sum();
        assert!(refused + bytes_kept(&sentinel, 0..20_000, || ()) < 2_000_000);
        assert_eq!(bytes_kept(&sentinel, 20_000..200_000, || ()), 0);
    }
}

#[test]
fn memory_follows_the_live_keys_and_not_all_that_were_ever_seen() {
    let (sentinel, clock) = engine(Limit::per_second(5).by(Key::named("user")));
    let thousand_a_second = || clock.advance(Duration::from_millis(1));
    let kept = bytes_kept(&sentinel, 0..500_000, thousand_a_second);
    assert!(kept < 1_000_000, "{kept} bytes");
}

#[test]
fn a_key_that_is_seen_once_costs_at_most_55_bytes() {
    let (sentinel, _) = engine(Limit::per_hour(5).by(Key::named("user")));
    let kept = bytes_kept(&sentinel, 0..1_000_000, || ());
    assert!(kept <= 55_000_000, "{kept} bytes");
}

#[test]
fn a_huge_key_costs_no_more_than_a_short_one() {
    let kept = |length| {
        let (sentinel, _) = engine(Limit::per_hour(5).by(Key::header("x-key")).max_keys(1000));
        let respond = |_| ready(Ok::<_, Infallible>(Response::new(Body::empty())));
        let mut service = SentinelLayer::with_sentinel(sentinel).layer(service_fn(respond));
        let padding = "x".repeat(length);
        let call = |key| {
            let request = Request::get("/").header("x-key", format!("{padding}{key}"));
            service.call(request.body(()).unwrap()).now_or_never().unwrap().unwrap();
        };
        measure(|| (0..100).for_each(call)).bytes_current
    };
    kept(1); // The first use of a thread allocates for the whole process.
    assert_eq!(kept(60_000), kept(1));
}

#[test]
fn a_million_names_from_a_closure_take_bounded_memory_and_their_rules_apply() {
    let rules =
        Rules::builder().rule("n999999", Limit::per_hour(0)).rule("n5*", Limit::per_hour(111_000));
    let layer = SentinelLayer::builder(rules).clock(ManualClock::new());
    let mut service = (layer.for_requests(|number: &u32| format!("n{number}").into()).build())
        .unwrap()
        .layer(service_fn(|_| ready(Ok::<_, Infallible>(()))));
    let mut refused = 0;
    let mut kept = |names: Range<u32>| {
        let is_refused = |name: &u32| service.call(*name).now_or_never().unwrap().is_err();
        measure(|| refused += names.filter(is_refused).count()).bytes_current
    };
    let (at_first, later) = (kept(0..20_000), kept(20_000..1_000_000));
    assert!(at_first < 70_000_000 && later < 30_000, "{at_first} and {later} bytes");
    // 111,111 of the names start with a 5.
    assert_eq!(refused, 111 + 1);
}
