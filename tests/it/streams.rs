//! A slot in flight lasts as long as the response body.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use futures_util::{FutureExt, stream};
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tower_sentinel::{Breaker, BreakerState, Limit, Sentinel};

use crate::support::*;

type Feed = mpsc::Sender<io::Result<Event>>;

/// Serves event streams, and hands out the sending end of each.
async fn serve_events(sentinel: &Sentinel) -> (SocketAddr, mpsc::Receiver<Feed>) {
    let (hand_out, feeds) = mpsc::channel(8);
    let events = async move || {
        let (feed, mut events) = mpsc::channel(1);
        hand_out.send(feed).await.unwrap();
        Sse::new(stream::poll_fn(move |cx| events.poll_recv(cx)))
    };
    let layer = tower_sentinel::SentinelLayer::with_sentinel(sentinel.clone());
    (serve(Router::new().route("/", get(events)).layer(layer)).await, feeds)
}

async fn open(server: SocketAddr, feeds: &mut mpsc::Receiver<Feed>) -> (Feed, Response<Incoming>) {
    let mut response = fetch(server, request("/")).await;
    assert_eq!(response.status(), 200);
    let feed = feeds.recv().await.unwrap();
    feed.send(Ok(Event::default().data("hi"))).await.unwrap();
    assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "data: hi\n\n");
    (feed, response)
}

#[tokio::test]
async fn an_event_stream_holds_its_slot_until_it_ends_fails_or_is_left() {
    let (sentinel, _) = engine(Limit::in_flight(2));
    let (server, mut feeds) = serve_events(&sentinel).await;
    let is_full = async || fetch(server, request("/")).await.status() == 429;
    let _first = open(server, &mut feeds).await;

    let (feed, response) = open(server, &mut feeds).await;
    assert!(is_full().await);
    drop(feed);
    response.collect().await.unwrap();

    let (feed, response) = open(server, &mut feeds).await;
    assert!(is_full().await);
    feed.send(Err(io::Error::other("broken"))).await.unwrap();
    response.collect().await.unwrap_err();

    let (feed, response) = open(server, &mut feeds).await;
    assert!(is_full().await);
    drop(response);
    feed.closed().await;

    assert!(!is_full().await);
}

#[tokio::test]
async fn a_long_stream_is_not_a_slow_call() {
    let slow = Breaker::slow_ratio(0.0, secs(1)).min_requests(1);
    let (sentinel, clock) = engine(rule("*", slow).rule("*", Limit::in_flight(1)));
    let (server, mut feeds) = serve_events(&sentinel).await;
    let (feed, response) = open(server, &mut feeds).await;
    clock.advance(secs(3600));
    drop(feed);
    response.collect().await.unwrap();

    let total = sentinel.stats("/").total;
    assert_eq!((total.complete, total.rt_sum), (1, secs(0)));
    assert_eq!(sentinel.rule_status()[0].breaker, Some(BreakerState::Closed));
}

#[test]
fn a_held_body_keeps_its_length_and_frees_the_slot_with_its_last_frame() {
    let site = Site::new(Limit::in_flight(1));
    let mut body: Body = site.send(request("/")).into_body();
    assert_eq!((body.size_hint().exact(), site.status(request("/"))), (Some(2), 429));
    body.frame().now_or_never().unwrap();
    assert_eq!((body.is_end_stream(), site.status(request("/"))), (true, 200));
}

#[test]
fn a_response_with_no_body_holds_no_slot() {
    let site = Site::new(Limit::in_flight(1));
    let _kept = [site.send(request("/status/204")), site.send(request("HEAD /events"))];
    assert_eq!(site.status(request("/")), 200);
}
