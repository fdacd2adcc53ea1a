//! A closure names the resource, for an API whose operations all share one route.
//!
//! ```sh
//! cargo run --example resource_closure
//! curl -X POST -H 'x-operation: report.export' 'http://127.0.0.1:3000/rpc?[1-3]'
//! curl -X POST -H 'x-operation: user.get' 'http://127.0.0.1:3000/rpc?[1-3]'
//! ```

use axum::routing::post;
use axum::{BoxError, Router};
use tokio::net::TcpListener;
use tower_sentinel::{Limit, Rules, SentinelLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let rules = Rules::builder()
        .rule("report.export", Limit::per_minute(2))
        .rule("user.*", Limit::per_second(100))
        .build()?;

    // The name may borrow from the request. Memory stays bounded even if clients make names up.
    let layer = SentinelLayer::new(rules).resource(|request| {
        let operation = request.headers.get("x-operation").and_then(|value| value.to_str().ok());
        operation.unwrap_or("unknown").into()
    });
    let app = Router::new().route("/rpc", post(|| async { "Done\n" })).layer(layer);

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app).await?;
    Ok(())
}
