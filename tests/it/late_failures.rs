//! A response that fails after its head.

use std::io;
use std::panic::AssertUnwindSafe;

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::Router;
use axum::body::Body;
use axum::response::Response;
use axum::routing::get;
use futures_util::{FutureExt, StreamExt, stream};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tower::ServiceExt;
use tower_sentinel::{Admission, Breaker, BreakerState, IntoRules, Limit, SentinelLayer};

use crate::support::*;

fn bodies() -> Router {
    let body = |last: fn() -> io::Result<&'static str>| {
        let chunks = move || stream::iter([Ok("line")]).chain(stream::once(async move { last() }));
        get(async move || Body::from_stream(chunks()))
    };
    (routes().route("/whole", body(|| Ok("end"))))
        .route("/broken", body(|| Err(io::Error::other("broken"))))
        .route("/panics", body(|| panic!("oops")))
}

fn site(rules: impl IntoRules) -> Site {
    Site::mounted(rules, |layer| bodies().layer(layer))
}

fn is_whole(response: Response) -> bool {
    assert_eq!(response.status(), 200);
    response.into_body().collect().now_or_never().unwrap().is_ok()
}

#[test]
fn a_body_that_fails_is_one_exception_with_or_without_rules() {
    for site in [site(tower_sentinel::Rules::default()), site(Limit::in_flight(1))] {
        assert!(is_whole(site.send(request("/whole"))) && !is_whole(site.send(request("/broken"))));
        let totals = ["/whole", "/broken"].map(|route| site.sentinel.stats(route).total);
        assert_eq!(totals.map(|it| (it.complete, it.exception)), [(1, 0), (1, 1)]);
    }
}

#[test]
fn five_bodies_that_fail_open_a_breaker() {
    for trigger in [
        Breaker::error_count(5),
        Breaker::error_streak(5),
        Breaker::error_ratio(0.9).min_requests(5),
    ] {
        let site = site(trigger);
        for _ in 0..5 {
            assert!(!is_whole(site.send(request("/broken"))));
        }
        assert_eq!(site.status(request("/whole")), 503);
    }
}

#[test]
fn a_body_that_fails_revives_no_streak_that_another_call_has_ended() {
    let site = site(Breaker::error_streak(2));
    let early = site.send(request("/broken"));
    site.clock.advance(secs(1));
    assert!(!is_whole(site.send(request("/broken"))) && is_whole(site.send(request("/whole"))));
    assert!(!is_whole(early));
    assert_eq!(breaker(&site.sentinel), BreakerState::Closed);
}

#[test]
fn a_body_that_fails_long_after_its_head_still_counts() {
    let site = site(Breaker::error_count(1));
    let response = site.send(request("/broken"));
    site.clock.advance(secs(3600));
    assert!(!is_whole(response));
    assert_eq!(breaker(&site.sentinel), BreakerState::Open);
}

#[test]
fn a_body_that_is_shorter_than_it_said_has_failed() {
    for (length, exceptions) in [("4", 0), ("5", 1)] {
        let chunks = || Body::from_stream(stream::iter([Ok::<_, io::Error>("half")]));
        let app =
            Router::new().route("/", get(async move || ([("content-length", length)], chunks())));
        let site = Site::mounted(Limit::per_second(1), |layer| app.layer(layer));
        is_whole(site.send(request("/")));
        assert_eq!(site.sentinel.stats("/").total.exception, exceptions);
    }
}

#[test]
fn a_body_that_panics_is_an_exception() {
    let site = site(Breaker::error_count(1));
    let mut body = site.send(request("/panics")).into_body();
    assert!(
        AssertUnwindSafe((&mut body).collect()).catch_unwind().now_or_never().unwrap().is_err()
    );
    assert_eq!(breaker(&site.sentinel), BreakerState::Open);
}

#[test]
fn a_good_stream_closes_a_breaker_at_once_and_a_failing_probe_opens_it_again() {
    let site = site(Breaker::error_count(3));
    assert_eq!(site.statuses(["/status/500"; 3]), [500; 3]);
    site.clock.advance(secs(10));
    let probe = site.send(request("/broken"));
    assert_eq!(breaker(&site.sentinel), BreakerState::Closed);
    assert!(!is_whole(probe));
    assert_eq!(breaker(&site.sentinel), BreakerState::Open);

    // One that has run for longer than a probe may is one failure like any other.
    site.clock.advance(secs(10));
    let probe = site.send(request("/broken"));
    site.clock.advance(secs(10));
    assert!(!is_whole(probe));
    assert_eq!(breaker(&site.sentinel), BreakerState::Closed);
}

#[tokio::test]
async fn a_client_that_hangs_up_is_no_exception() {
    let (sentinel, _) = engine(rule("*", Breaker::error_count(1)).rule("*", Limit::in_flight(9)));
    let server = serve(routes().layer(SentinelLayer::with_sentinel(sentinel.clone()))).await;
    drop(fetch(server, request("/events")).await);
    let events = request("http://localhost/events").body(Body::empty()).unwrap();
    drop(connect_http2(server).await.send_request(events).await.unwrap());
    until(|| sentinel.rule_status()[1].used == Some(0)).await;
    let total = sentinel.stats("/events").total;
    assert_eq!((total.pass, total.exception, breaker(&sentinel)), (2, 0, BreakerState::Closed));
}

/// What an upstream leaves of five bytes when it dies after its head.
struct CutOff;

impl http_body::Body for CutOff {
    type Data = bytes::Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Self::Data>>>> {
        Poll::Ready(Some(Err(io::Error::other("broken"))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(5)
    }
}

#[tokio::test]
async fn a_small_body_from_an_upstream_that_fails_is_an_exception() {
    let upstream = || tokio::task::yield_now().map(|()| Body::new(CutOff));
    let app = Router::new()
        .route("/body", get(upstream))
        .route("/whole", get(async move || ([("content-length", "5")], upstream().await)));
    for (path, rules) in
        [("/body", rule("*", Breaker::error_count(1))), ("/whole", rule("*", Limit::per_second(1)))]
    {
        let site = Site::mounted(rules, |layer| app.clone().layer(layer));
        let response = site.app.oneshot(request(path).body(Body::empty()).unwrap()).await;
        assert!(!is_whole(response.unwrap()));
        assert_eq!(site.sentinel.stats(path).total.exception, 1, "{path}");
    }
}

#[test]
fn a_body_that_panics_is_an_exception_while_a_job_keeps_the_admission() {
    let (keep, _kept) = std::sync::mpsc::channel();
    let handler = async move |admission: Admission| {
        keep.send(admission).unwrap();
        Body::from_stream(stream::poll_fn(|_| -> Poll<Option<io::Result<String>>> {
            panic!("oops")
        }))
    };
    let site = Site::mounted(Breaker::error_count(1), |it| {
        Router::new().route("/", get(handler)).layer(it)
    });
    let mut body = site.send(request("/")).into_body();
    assert!(AssertUnwindSafe(body.frame()).catch_unwind().now_or_never().unwrap().is_err());
    assert_eq!(breaker(&site.sentinel), BreakerState::Open);
}
