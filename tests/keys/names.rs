//! Resources that a closure names after the request's path, when clients make paths up.

use std::convert::Infallible;
use std::future::ready;
use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_sentinel::{Key, Limit, ManualClock, Rules, Sentinel, SentinelLayer};

use crate::support::*;

const IDLE: Duration = Duration::from_secs(61);

fn with_room(resources: usize) -> (Sentinel, ManualClock) {
    let rules = Rules::builder().rule("/once", Limit::per_hour(1).by(Key::Resource));
    on_a_manual_clock(Sentinel::builder(rules).max_resources(resources))
}

fn junk(sentinel: &Sentinel, numbers: Range<u32>) {
    numbers.for_each(|number| drop(sentinel.enter(&format!("/junk/{number}")).unwrap()));
}

/// Calls `name`, and gives the calls that its own statistics have counted.
fn counted(sentinel: &Sentinel, name: &str) -> u64 {
    drop(sentinel.enter(name).unwrap());
    sentinel.stats(name).total.pass
}

#[test]
fn new_names_get_statistics_again_once_junk_paths_are_idle() {
    let (sentinel, clock) = engine(Rules::builder());
    let respond = |_| ready(Ok::<_, Infallible>(Response::new(axum::body::Body::empty())));
    let mut service = SentinelLayer::with_sentinel(sentinel.clone())
        .resource(|request| request.uri.path().into())
        .layer(service_fn(respond));
    let mut get = |path: &str| {
        service.call(Request::get(path).body(()).unwrap()).now_or_never().unwrap().unwrap();
        sentinel.stats(path).total.pass
    };
    (0..10_000).for_each(|number| _ = get(&format!("/junk/{number}")));
    assert_eq!(get("/orders"), 0, "the junk left room");

    clock.advance(IDLE);
    assert_eq!(get("/orders"), 1);
    assert!((0..5_000).all(|number| get(&format!("/real/{number}")) == 1));
}

#[test]
fn a_name_is_kept_for_a_minute_after_its_last_call() {
    let (sentinel, clock) = with_room(100);
    for round in 0..10 {
        assert_eq!(counted(&sentinel, "/orders"), u64::from(round) + 1);
        clock.advance(Duration::from_secs(59));
        junk(&sentinel, round * 500..(round + 1) * 500);
    }
}

#[test]
fn a_name_is_kept_while_a_call_is_in_flight() {
    let (sentinel, clock) = with_room(100);
    let entry = sentinel.enter("/report").unwrap();
    for round in 0..5 {
        clock.advance(IDLE);
        junk(&sentinel, round * 500..(round + 1) * 500);
    }
    assert_eq!(sentinel.stats("/report").in_flight, 1);
    drop(entry);
    let stats = sentinel.stats("/report");
    assert_eq!((stats.in_flight, stats.total.pass), (0, 1));
}

#[test]
fn a_name_that_was_evicted_is_counted_when_it_returns() {
    let (sentinel, clock) = with_room(100);
    assert_eq!(counted(&sentinel, "/orders"), 1);
    // Another thread evicts it, so this one may still have it in a cache.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            clock.advance(IDLE);
            junk(&sentinel, 0..500);
        });
    });
    clock.advance(IDLE);
    let first = counted(&sentinel, "/orders");
    assert!(first > 0 && counted(&sentinel, "/orders") == first + 1);
}

#[test]
fn a_limit_outlives_the_statistics_of_its_resource() {
    let (sentinel, clock) = with_room(100);
    assert!(sentinel.enter("/once").is_ok());
    for round in 0..5 {
        clock.advance(IDLE);
        junk(&sentinel, round * 500..(round + 1) * 500);
    }
    assert!(sentinel.enter("/once").is_err());
}

#[test]
fn waves_of_junk_names_take_no_more_memory_than_the_first() {
    let (sentinel, clock) = with_room(500);
    let wave = |number: u32| {
        clock.advance(IDLE);
        growth(|| junk(&sentinel, number * 1_000..(number + 1) * 1_000))
    };
    let (first, later) = (wave(0), (1..30).map(wave).sum::<i64>());
    assert!(later < first / 4, "{first} bytes, and then {later} more");
    // One more is for all the names that found no room.
    assert!(sentinel.all_stats().len() <= 501);
}
