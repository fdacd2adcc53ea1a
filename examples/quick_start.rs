//! One layer gives an axum app a limit and statistics.
//!
//! ```sh
//! cargo run --example quick_start
//! curl -i 'http://127.0.0.1:3000/?[1-6]'
//! ```

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tower_sentinel::{Limit, SentinelLayer};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let app = Router::new()
        .route("/", get(|| async { "Hello\n" }))
        .layer(SentinelLayer::new(Limit::per_second(5)));

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app).await
}
