//! An API behind a proxy: a quota for each tenant, a larger one for those who pay, and headers
//! that say what is left.
//!
//! ```sh
//! cargo run --example multi_tenant
//! curl -i -H 'x-api-key: acme-secret' http://127.0.0.1:3000/usage
//! curl -i -H 'x-api-key: zenith-secret' 'http://127.0.0.1:3000/usage?[1-4]'
//! curl -i -H 'x-api-key: guess' -H 'x-forwarded-for: 203.0.113.7' 'http://127.0.0.1:3000/usage?[1-21]'
//! ```

use std::net::SocketAddr;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{BoxError, Extension, Router, middleware};
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_sentinel::{Key, Limit, Quota, QuotaHeaders, SentinelLayer, TrustedProxies};

#[derive(Clone)]
struct Tenant(&'static str);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Before authentication only the address is known.
    let address = Limit::per_second(20).by(Key::ClientIp).name("address");
    let by_address =
        SentinelLayer::new(address).trust_proxies(TrustedProxies::ranges(["127.0.0.1"])?);

    let plan = Limit::per_minute(3).by(Key::named("tenant")).tier(1000, ["acme"]).name("plan");
    let by_tenant = SentinelLayer::builder(plan)
        .key("tenant", |request| Some(request.extensions.get::<Tenant>()?.0.into()))
        .build()?
        .quota_headers(QuotaHeaders::Both)
        .expose_quota();

    // A request passes these from top to bottom.
    let layers = ServiceBuilder::new()
        .layer(by_address)
        .layer(middleware::map_request(authenticate))
        .layer(by_tenant);
    let app = Router::new().route("/usage", get(usage)).layer(layers);

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let tenant = match request.headers().get("x-api-key").map(|key| key.as_bytes()) {
        Some(b"acme-secret") => Tenant("acme"),
        Some(b"zenith-secret") => Tenant("zenith"),
        _ => return Err(StatusCode::UNAUTHORIZED),
    };
    request.extensions_mut().insert(tenant);
    Ok(request)
}

async fn usage(Extension(tenant): Extension<Tenant>, Extension(quota): Extension<Quota>) -> String {
    format!("{} has {} of {} requests left\n", tenant.0, quota.remaining(), quota.limit())
}
