//! A slow or broken upload is the client's doing.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request};
use axum::routing::post;
use futures_util::{FutureExt, stream};
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::timeout::TimeoutLayer;
use tower_sentinel::{
    Breaker, BreakerState, Clock, DiagnosticKind, IntoRules, Limit, Sentinel, SentinelLayer, System,
};

use crate::support::*;

/// An app on Tokio's clock, whose `/work` takes 250 ms once it has the body.
fn app(rules: impl IntoRules) -> (Router, Sentinel) {
    let layer = SentinelLayer::builder(rules).clock(Clock::tokio()).build().unwrap();
    let proxy = async |request: Request| match request.into_body().collect().await {
        Ok(_) => StatusCode::OK,
        Err(_) => StatusCode::BAD_GATEWAY,
    };
    let app = (Router::new().route("/", post(async |_: Bytes| ())))
        .route("/work", post(async |_: Bytes| tokio::time::sleep(ms(250)).await))
        .route("/fail", post(async |_: Bytes| StatusCode::INTERNAL_SERVER_ERROR))
        .route("/proxy", post(proxy))
        .route("/echo", post(async |request: Request| request.into_body()))
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, secs(5)));
    (app.layer(layer.clone()), layer.sentinel().clone())
}

async fn upload(app: &Router, path: &str, pause: Duration) -> u16 {
    let chunks = stream::once(tokio::time::sleep(pause).map(|()| Ok::<_, io::Error>("data")));
    let request = Request::post(path).body(Body::from_stream(chunks)).unwrap();
    app.clone().oneshot(request).await.unwrap().status().as_u16()
}

#[tokio::test(start_paused = true)]
async fn slow_uploads_do_not_open_a_slow_call_breaker_but_slow_work_does() {
    let (app, sentinel) = app(Breaker::slow_ratio(0.4, ms(200)).min_requests(5));
    for (path, state) in [("/", BreakerState::Closed), ("/work", BreakerState::Open)] {
        for _ in 0..5 {
            upload(&app, path, ms(300)).await;
        }
        assert_eq!(breaker(&sentinel), state);
    }
    assert_eq!(sentinel.stats("/").total.mean_rt(), Some(ms(300)));
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_still_under_way_is_no_hung_call() {
    let (app, sentinel) = app(Breaker::slow_ratio(0.0, ms(200)).min_requests(1));
    let later = async {
        tokio::time::sleep(secs(1)).await;
        upload(&app, "/", ms(0)).await
    };
    assert_eq!(tokio::join!(upload(&app, "/", secs(2)), later), (200, 200));
    assert_eq!(breaker(&sentinel), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_given_up_is_no_slow_call() {
    let (app, sentinel) = app(Breaker::slow_ratio(0.0, ms(200)).min_requests(1));
    assert!(tokio::time::timeout(secs(1), upload(&app, "/", secs(2))).await.is_err());
    assert_eq!(breaker(&sentinel), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn slow_uploads_set_off_no_shedding() {
    let (app, sentinel) = app(System::mean_rt(ms(200)));
    for _ in 0..100 {
        upload(&app, "/", ms(300)).await;
    }
    assert_eq!(sentinel.rule_status()[0].limit, None);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_runs_into_a_timeout_is_no_failure_but_one_after_a_slow_upload_is() {
    let (app, sentinel) = app(Breaker::error_count(1));
    assert_eq!((upload(&app, "/", secs(9)).await, breaker(&sentinel)), (504, BreakerState::Closed));
    assert_eq!(
        (upload(&app, "/fail", secs(1)).await, breaker(&sentinel)),
        (500, BreakerState::Open)
    );
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_the_bodys_size_still_gives_413() {
    let (app, _) = app(Breaker::error_count(1));
    let outside = app.clone().layer(tower::util::MapRequestLayer::new(|request: Request| {
        request.map(|body| Body::new(Limited::new(body, 2)))
    }));
    for app in [app.layer(DefaultBodyLimit::max(2)), outside] {
        assert_eq!(upload(&app, "/", ms(1)).await, 413);
    }
}

async fn break_off(server: SocketAddr, path: &str) {
    let mut socket = TcpStream::connect(server).await.unwrap();
    let start = format!("POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: 100000\r\n\r\nsome");
    socket.write_all(start.as_bytes()).await.unwrap();
    socket.shutdown().await.unwrap();
    let _ = socket.read_to_end(&mut Vec::new()).await;
}

#[tokio::test]
async fn a_client_that_breaks_off_its_upload_opens_no_breaker() {
    let (app, sentinel) = app(rule("*", Breaker::error_count(1)).rule("*", Limit::in_flight(9)));
    let server = serve(app).await;
    for path in ["/proxy", "/echo"] {
        break_off(server, path).await;
        until(|| sentinel.stats(path).total.complete == 1).await;
        until(|| sentinel.rule_status()[1].used == Some(0)).await;
        assert_eq!(breaker(&sentinel), BreakerState::Closed, "{path}");
    }
}

#[tokio::test]
async fn an_upload_that_pauses_over_http2_is_no_slow_call() {
    let (sentinel, clock) = engine(Breaker::slow_ratio(0.0, ms(200)).min_requests(1));
    let app = Router::new().route("/", post(async |_: Bytes| ()));
    let server = serve(app.layer(SentinelLayer::with_sentinel(sentinel.clone()))).await;
    let (feed, mut chunks) = mpsc::channel::<io::Result<Bytes>>(1);
    let body = Body::from_stream(stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    let request = Request::post("http://localhost/").body(body).unwrap();
    let mut client = connect_http2(server).await;
    let response = client.send_request(request);
    until(|| sentinel.stats("/").in_flight == 1).await;
    clock.advance(ms(300));
    drop(feed);
    assert_eq!(response.await.unwrap().status(), 200);
    assert_eq!(breaker(&sentinel), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_reads_ahead_is_not_excused_for_its_own_work() {
    let handler = async |request: Request| {
        let mut body = request.into_body();
        assert!(futures_util::poll!(body.frame()).is_pending());
        tokio::time::sleep(ms(300)).await;
        StatusCode::INTERNAL_SERVER_ERROR
    };
    for rule in [Breaker::error_count(1), Breaker::slow_ratio(0.0, ms(200)).min_requests(1)] {
        let layer = SentinelLayer::builder(rule).clock(Clock::tokio()).build().unwrap();
        upload(&Router::new().route("/", post(handler)).layer(layer.clone()), "/", ms(1)).await;
        assert_eq!(breaker(layer.sentinel()), BreakerState::Open);
    }
}

#[tokio::test]
async fn an_upload_that_cannot_be_watched_is_reported() {
    let limit = |request: Request| request.map(|body| Limited::new(body, 1000));
    let convert = |request: Request<Limited<Body>>| request.map(Body::new);
    let (hidden, watched) = (frozen(Breaker::error_count(1)), frozen(Breaker::error_count(1)));
    let layers = ServiceBuilder::new().map_request(limit).layer(&hidden).map_request(convert);
    let app = layers.layer(&watched).service(Router::new().route("/", post("ok")));
    let request = Request::post("/").header("content-length", 2).body(Body::from("{}")).unwrap();
    app.oneshot(request).await.unwrap();
    let reports =
        |it: &SentinelLayer| diagnosed(it.sentinel(), DiagnosticKind::UploadNotWatched).len();
    assert_eq!([&hidden, &watched].map(reports), [1, 0]);
}
