//! Different limits for different routes, and their live statistics.
//!
//! ```sh
//! cargo run --example per_route
//! curl -X POST 'http://127.0.0.1:3000/login?[1-6]'
//! curl 'http://127.0.0.1:3000/orders/[1-3]'
//! curl http://127.0.0.1:3000/stats
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{BoxError, Router};
use tokio::net::TcpListener;
use tower_sentinel::{Key, Limit, Rules, Sentinel, SentinelLayer, Stats};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Every rule that matches a request applies to it.
    let rules = Rules::builder()
        .rule("*", Limit::per_second(1000))
        .rule("POST /login", Limit::per_minute(5).by(Key::ClientIp))
        .rule("/orders/{id}", Limit::per_second(2))
        .rule("/report", Limit::in_flight(1))
        .exempt("/stats")
        .build()?;
    let layer = SentinelLayer::new(rules);
    let sentinel = layer.sentinel().clone();

    let app = Router::new()
        .route("/login", post(|| async { "Welcome\n" }))
        .route("/orders/{id}", get(|| async { "An order\n" }))
        .route("/report", get(report))
        .route("/stats", get(stats))
        .layer(layer)
        .with_state(sentinel);

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    // `Key::ClientIp` needs the address of each connection.
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

async fn report() -> &'static str {
    tokio::time::sleep(Duration::from_secs(2)).await;
    "Figures\n"
}

async fn stats(State(sentinel): State<Sentinel>) -> String {
    let line = |Stats { resource, minute, .. }| {
        format!("{resource}: {} passed and {} refused in a minute\n", minute.pass, minute.block)
    };
    sentinel.all_stats().into_iter().map(line).collect()
}
