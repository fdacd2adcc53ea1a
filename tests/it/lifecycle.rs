//! However a request ends, its slot comes back and it is counted as what it was.

use std::convert::Infallible;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_http::catch_panic::CatchPanicLayer;
use tower_sentinel::{Breaker, BreakerState, Limit, Outcome, Sentinel, SentinelLayer};

use crate::support::*;

/// Ends in the way that the path says.
fn act(request: Request<()>) -> BoxFuture<'static, Result<Response<Body>, &'static str>> {
    match request.into_parts().0.uri.path() {
        "/panic-in-call" => panic!("in call"),
        "/panic" => async { panic!("in poll") }.boxed(),
        "/err" => async { Err("failed") }.boxed(),
        "/hang" => pending().boxed(),
        _ => async { Ok(Response::default()) }.boxed(),
    }
}

fn to(path: &str) -> Request<()> {
    request(path).body(()).unwrap()
}

fn check_every_end<S: Service<Request<()>>>(mut service: S, sentinel: &Sentinel) {
    let mut ended = 0;
    let mut check = |how: &str, exceptions: u64| {
        ended += 1;
        let stats = sentinel.stats("job");
        let total = stats.total;
        assert_eq!((total.pass, total.complete, total.block), (ended, ended, 0), "{how}");
        assert_eq!(
            (total.exception, sentinel.rule_status()[0].used),
            (exceptions, Some(0)),
            "{how}"
        );
    };

    drop(service.call(to("/")));
    check("dropped unpolled", 0);
    assert!(service.call(to("/hang")).now_or_never().is_none());
    check("dropped midway", 0);
    assert!(service.call(to("/err")).now_or_never().unwrap().is_err());
    check("an error", 1);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(service.call(to("/panic-in-call"))))).is_err());
    check("a panic in call", 2);
    let mut call = Box::pin(service.call(to("/panic")));
    assert!(catch_unwind(AssertUnwindSafe(|| call.as_mut().now_or_never().is_some())).is_err());
    drop(call);
    check("a panic that is caught before the future is dropped", 3);
    let mut call = Box::pin(service.call(to("/")));
    assert!(call.as_mut().now_or_never().unwrap().is_ok());
    check("a success whose future is kept", 3);
}

#[test]
fn every_end_of_an_http_request_frees_its_slot() {
    let layer = frozen(Limit::in_flight(1)).resource(|_| "job".into());
    check_every_end(layer.layer(service_fn(act)), layer.sentinel());
}

#[test]
fn every_end_of_any_other_request_frees_its_slot() {
    let layer = frozen(Limit::in_flight(1)).for_requests(|_: &Request<()>| "job".into());
    check_every_end(layer.layer(service_fn(act)), layer.sentinel());
}

#[test]
fn every_end_of_a_request_that_could_wait_frees_its_slot() {
    let layer = frozen(Limit::in_flight(1)).for_waiting_requests(|_: &Request<()>| "job".into());
    check_every_end(layer.layer(service_fn(act)), layer.sentinel());
}

#[test]
fn a_panic_that_drops_an_entry_is_an_exception() {
    let (sentinel, _) = engine(Limit::in_flight(1));
    let work = || {
        let _entry = sentinel.enter("job").unwrap();
        panic!("while entered");
    };
    assert!(catch_unwind(AssertUnwindSafe(work)).is_err());
    assert_eq!((sentinel.stats("job").total.exception, admitted(&sentinel, 1)), (1, 1));
}

#[test]
fn a_handlers_panic_is_one_exception_on_either_side_of_catch_panic() {
    async fn boom() -> Result<(), Infallible> {
        panic!("in a handler")
    }
    for caught_inside in [false, true] {
        let site = Site::mounted(Limit::in_flight(1), |layer| {
            let (app, catch) = (Router::new().route("/", get(boom)), CatchPanicLayer::new());
            if caught_inside {
                app.layer(catch).layer(layer)
            } else {
                app.layer(layer).layer(catch)
            }
        });
        assert_eq!(site.statuses(["/", "/"]), [500, 500]);
        assert_eq!(site.sentinel.stats("/").total.exception, 2);
    }
}

#[test]
fn a_panic_in_the_applications_closure_spends_nothing() {
    let layer = frozen(Limit::per_hour(1)).cost(|request| request.uri.path()[1..].parse().unwrap());
    let mut service = layer.layer(service_fn(act));
    assert!(catch_unwind(AssertUnwindSafe(|| drop(service.call(to("/none"))))).is_err());
    assert_eq!(service.call(to("/1")).now_or_never().unwrap().unwrap().status(), 200);
}

#[test]
fn a_dropped_probe_lets_the_next_request_probe() {
    let (sentinel, clock) = engine(Breaker::error_count(1));
    let mut service = SentinelLayer::with_sentinel(sentinel.clone()).layer(service_fn(act));
    finish(&sentinel, 1, Outcome::Exception);
    clock.advance(secs(10));

    let probe = service.call(to("/hang"));
    assert_eq!(admitted(&sentinel, 1), 0);
    drop(probe);
    assert_eq!(sentinel.rule_status()[0].breaker, Some(BreakerState::HalfOpen));
    assert_eq!(admitted(&sentinel, 2), 2);
}

#[test]
fn a_request_that_is_cancelled_late_is_a_slow_call() {
    let (sentinel, clock) = engine(Breaker::slow_ratio(0.5, secs(1)).min_requests(1));
    let mut service = SentinelLayer::with_sentinel(sentinel.clone()).layer(service_fn(act));
    for (patience, state) in [(1, BreakerState::Closed), (2, BreakerState::Open)] {
        let call = service.call(to("/hang"));
        clock.advance(secs(patience));
        drop(call);
        assert_eq!(sentinel.rule_status()[0].breaker, Some(state));
    }
}

#[test]
fn hanging_up_earns_no_refund() {
    let layer = frozen(Limit::per_hour(1).only_failures());
    drop(layer.layer(service_fn(act)).call(to("/hang")));
    assert_eq!(admitted(layer.sentinel(), 1), 0);
}
