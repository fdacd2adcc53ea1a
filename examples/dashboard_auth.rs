//! The console and the metrics behind the application's own authentication.
//!
//! ```text
//! ADMIN_PASSWORD=choose-one cargo run --example dashboard_auth --all-features
//! ```
//!
//! This uses HTTP Basic authentication, which browsers and Prometheus both speak, and which needs
//! TLS anywhere but on loopback. A check of a session cookie goes in the same place.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tower_sentinel::{Key, Limit, SentinelLayer, dashboard, metrics};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let password = std::env::var("ADMIN_PASSWORD").ok().filter(|password| !password.is_empty());
    let password: Arc<str> = password.ok_or("set ADMIN_PASSWORD to a password of your own")?.into();

    let layer = SentinelLayer::new(Limit::per_second(10));
    let sentinel = layer.sentinel().clone();

    // An engine of its own slows down guessing, and keeps admins out of the service's statistics.
    let guesses = Limit::per_minute(20).by(Key::ClientIp).only_failures();
    let admin = Router::new()
        .nest_service("/sentinel", dashboard::console(&sentinel, operator))
        .route("/metrics", metrics::route(&sentinel))
        .layer(from_fn_with_state(password, admins_only))
        .layer(SentinelLayer::new(guesses));

    let app = Router::new().route("/", get("Hello")).layer(layer).nest("/admin", admin);

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!("sign in as `admin` at http://{address}/admin/sentinel");
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

/// Only requests with the right password get this far.
fn operator(request: &Parts) -> Option<String> {
    Some(request.headers.typed_get::<Authorization<Basic>>()?.username().to_owned())
}

async fn admins_only(State(password): State<Arc<str>>, request: Request, next: Next) -> Response {
    let is_admin = request.headers().typed_get::<Authorization<Basic>>().is_some_and(|given| {
        given.username() == "admin" && given.password().as_bytes().ct_eq(password.as_bytes()).into()
    });
    if is_admin {
        next.run(request).await
    } else {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="admin", charset="UTF-8""#)];
        (StatusCode::UNAUTHORIZED, challenge).into_response()
    }
}
