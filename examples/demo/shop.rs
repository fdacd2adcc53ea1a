//! The shop's routes, and the rules that protect them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::ws::Message;
use axum::extract::{Path, Query, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use futures_util::stream::{self, Stream, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{interval, sleep};
use tower_sentinel::{Adaptive, Admission, Breaker, Key, Limit, Rules, RulesBuilder};

pub(crate) fn rules(has_redis: bool) -> RulesBuilder {
    let search = Limit::per_second(100).name("search");
    let per_client = Limit::per_second(100).by(Key::header("x-api-key")).skip_missing();
    let breaker =
        Breaker::error_ratio(0.5).over(Duration::from_secs(5)).open_for(Duration::from_secs(4));
    Rules::builder()
        .rule("/search", if has_redis { search.cluster() } else { search })
        .rule("/orders/{id}", per_client.name("orders"))
        .rule("/pay", breaker.name("payments"))
        .rule("/report", Limit::in_flight(4).name("reports"))
        .rule("POST /login", Limit::per_minute(5).by(Key::ClientIp).name("login"))
        .rule("/events", Limit::in_flight(8).name("streams"))
        .rule("/socket", Limit::in_flight(2).name("sockets"))
        .rule("/broken", Breaker::error_count(5).name("downloads"))
        .rule("/chat", Limit::per_minute(10_000).cost("tokens").amount("plan").name("tokens"))
        .rule("/burn", Adaptive::new().name("cpu"))
        .exempt("/healthz")
}

/// A number from the query. A real service would take it from its own database.
pub(crate) fn number(request: &Parts, name: &str) -> Option<u64> {
    let Query(query) = Query::<HashMap<String, String>>::try_from_uri(&request.uri).ok()?;
    query.get(name)?.parse().ok()
}

pub(crate) fn router() -> Router {
    Router::new()
        .route("/orders/{id}", get(order))
        .route("/login", post("Welcome back.\n"))
        .route("/search", get("Three teapots and a kettle.\n"))
        .route("/report", get(report))
        .route("/pay", get(pay))
        .route("/events", get(events))
        .route("/socket", any(socket))
        .route("/broken", get(broken))
        .route("/chat", get(chat))
        .route("/burn", get(burn))
        .route("/healthz", get("ok\n"))
}

async fn order(Path(id): Path<String>) -> Json<Value> {
    Json(json!({ "id": id, "state": "shipped" }))
}

#[derive(Deserialize)]
struct Report {
    #[serde(default)]
    ms: u64,
}

async fn report(Query(Report { ms }): Query<Report>) -> String {
    sleep(Duration::from_millis(ms)).await;
    format!("Sales are up, found after {ms} ms.\n")
}

#[derive(Deserialize)]
struct Payment {
    status: Option<u16>,
}

async fn pay(Query(Payment { status }): Query<Payment>) -> Response {
    match StatusCode::from_u16(status.unwrap_or(200)) {
        Ok(status) if !status.is_informational() => status.into_response(),
        _ => (StatusCode::BAD_REQUEST, "`status` must be from 200 to 999\n").into_response(),
    }
}

async fn events() -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let start = (interval(Duration::from_secs(1)), 1_u64);
    Sse::new(stream::unfold(start, |(mut seconds, number)| async move {
        seconds.tick().await;
        Some((Ok(Event::default().data(format!("order {number}"))), (seconds, number + 1)))
    }))
}

async fn socket(admission: Admission, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        while let Some(Ok(message)) = socket.recv().await {
            if matches!(message, Message::Text(_) | Message::Binary(_)) {
                let _ = socket.send(message).await;
            }
        }
        // Until here, the socket has counted as in flight.
        drop(admission);
    })
}

/// A 200 whose body fails after its first line.
async fn broken() -> Body {
    let failure = stream::once(async {
        // Or the server would give up before it has sent the head.
        sleep(Duration::from_millis(10)).await;
        Err(io::Error::other("the disk has gone"))
    });
    Body::from_stream(stream::iter([Ok("The catalogue, page 1\n")]).chain(failure))
}

#[derive(Deserialize)]
struct Chat {
    actual: Option<u64>,
}

/// Streams an answer, and learns only near its end how many tokens that took.
async fn chat(admission: Admission, Query(Chat { actual }): Query<Chat>) -> Body {
    let last = stream::once(async move {
        sleep(Duration::from_millis(10)).await;
        if let Some(tokens) = actual {
            admission.settle("tokens", tokens);
        }
        "teapot.\n"
    });
    Body::from_stream(stream::iter(["Try ", "the ", "blue "]).chain(last).map(Ok::<_, Infallible>))
}

#[derive(Deserialize)]
struct Burn {
    #[serde(default)]
    ms: f64,
}

/// Keeps the executor's thread busy, as parsing, templates or hashing would.
async fn burn(Query(Burn { ms }): Query<Burn>) -> Response {
    if !(0.0..=10_000.0).contains(&ms) {
        return (StatusCode::BAD_REQUEST, "`ms` must be from 0 to 10000\n").into_response();
    }
    let end = Instant::now() + Duration::from_secs_f64(ms / 1000.0);
    while Instant::now() < end {
        std::hint::spin_loop();
    }
    "Done.\n".into_response()
}
