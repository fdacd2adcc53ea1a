//! A key's closure may be slow or count something, so it runs once for each request.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::Body;
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{Breaker, Clock, Deny, Key, Limit, Rules, RulesBuilder, SentinelLayer};

use crate::support::*;

/// Rules that read one key in every way. They admit three requests, of which two wait.
fn readers() -> RulesBuilder {
    let user = || Key::named("user");
    Rules::builder()
        .rule("*", Limit::per_hour(3).by(user()))
        .rule("*", Limit::per_hour(9).by(user()).tier(20, ["ann"]))
        .rule("*", Limit::per_second(1).pace(MINUTE).by(user()))
        .rule("*", Limit::in_flight(9).by(Key::all([user(), Key::Resource])))
        .rule("*", Limit::per_hour(9).when(user(), ["ann"]))
        .rule("*", Breaker::error_ratio(0.5).by(user()).unless(user(), ["bob"]))
        .rule("*", Deny::all().when(user(), ["eve"]))
}

#[tokio::test(start_paused = true)]
async fn a_closure_runs_once_for_an_http_request_that_several_rules_read() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let layer = SentinelLayer::builder(readers()).clock(Clock::tokio()).key("user", move |_| {
        counter.fetch_add(1, Relaxed);
        Some("ann".into())
    });
    let respond = |_| ready(Ok::<_, Infallible>(Response::new(Body::empty())));
    let service = layer.build().unwrap().layer(service_fn(respond));
    for status in [200, 200, 200, 429] {
        let response = service.clone().oneshot(Request::new(())).await.unwrap();
        assert_eq!((response.status().as_u16(), runs.swap(0, Relaxed)), (status, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_runs_once_for_any_request_whether_or_not_it_finds_the_key() {
    for user in [Some("ann"), None] {
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = runs.clone();
        let layer = SentinelLayer::builder(readers())
            .clock(Clock::tokio())
            .for_waiting_requests(|(): &()| "job".into())
            .key("user", move |()| {
                counter.fetch_add(1, Relaxed);
                user.map(Into::into)
            });
        let service = layer.build().unwrap().layer(service_fn(|()| ready(Ok::<_, Infallible>(()))));
        for is_admitted in [true, true, true, false] {
            let result = service.clone().oneshot(()).await;
            assert_eq!((result.is_ok(), runs.swap(0, Relaxed)), (is_admitted, 1), "{user:?}");
        }
    }
}
