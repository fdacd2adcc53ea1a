//! A gateway that sells an LLM by plan: requests and tokens a minute, and tokens a month.
//!
//! ```sh
//! cargo run --example llm_gateway
//! curl -N localhost:3000/v1/chat -H 'x-api-key: acme-key' -H 'x-max-tokens: 500' -d 'Tell me a story'
//! curl localhost:3000/v1/usage -H 'x-api-key: acme-key'
//! ```

mod model;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{BoxError, Extension, Json, Router};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tower_sentinel::{
    Admission, Blocked, Breaker, Clock, Key, Limit, QuotaHeaders, Rules, Sentinel, SentinelLayer,
};

#[derive(Clone)]
struct Tenant {
    id: &'static str,
    plan: &'static str,
    /// What sales have promised this tenant, if anything.
    requests_a_minute: Option<u64>,
}

/// Stands in for the database.
fn find_tenant(api_key: &[u8]) -> Option<Tenant> {
    let (id, plan, requests_a_minute) = match api_key {
        b"acme-key" => ("acme", "free", None),
        b"acme-pro-key" => ("acme", "pro", None),
        b"zenith-key" => ("zenith", "pro", Some(600)),
        _ => return None,
    };
    Some(Tenant { id, plan, requests_a_minute })
}

fn layer(clock: Clock) -> Result<SentinelLayer, BoxError> {
    let tenant = || Key::named("tenant");
    let tokens = |free: Limit, pro| {
        free.by(tenant()).cost("tokens").tier_by(Key::named("plan")).tier(pro, ["pro"])
    };
    let upstream = Breaker::error_count(3).obey_retry_after(Duration::from_secs(60));
    let rules = Rules::builder()
        .rule("/v1/chat", Limit::per_minute(60).by(tenant()).amount("rpm").name("requests"))
        .rule("/v1/chat", tokens(Limit::per_minute(10_000), 100_000).name("tokens"))
        .rule("/v1/chat", tokens(Limit::per_calendar_month(50_000), 5_000_000).name("monthly"))
        .rule("model", upstream.name("upstream"));
    let layer = SentinelLayer::builder(rules)
        .key("tenant", |request| Some(request.extensions.get::<Tenant>()?.id.into()))
        .key("plan", |request| Some(request.extensions.get::<Tenant>()?.plan.into()))
        .number("rpm", |request| request.extensions.get::<Tenant>()?.requests_a_minute)
        .number("tokens", |request| Some(estimate(&request.headers)))
        .clock(clock)
        .build()?;
    Ok(layer.quota_headers(QuotaHeaders::Ietf))
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

fn max_tokens(headers: &HeaderMap) -> u64 {
    number(headers, "x-max-tokens").unwrap_or(1000)
}

/// About the most that the call can cost, so that a client gains nothing by leaving early.
fn estimate(headers: &HeaderMap) -> u64 {
    let prompt = number(headers, "content-length").map_or(1000, |bytes| bytes / 4);
    max_tokens(headers).saturating_add(prompt)
}

#[derive(Clone)]
struct Gateway {
    sentinel: Sentinel,
    client: reqwest::Client,
    model_url: String,
}

fn app(layer: SentinelLayer, model_url: String) -> Result<Router, BoxError> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let gateway = Gateway { sentinel: layer.sentinel().clone(), client, model_url };
    let routes = Router::new().route("/v1/chat", post(chat)).route("/v1/usage", get(usage));
    Ok(routes.layer(layer).layer(from_fn(authenticate)).with_state(gateway))
}

async fn authenticate(mut request: Request, next: Next) -> Result<Response, StatusCode> {
    let tenant = request.headers().get("x-api-key").and_then(|key| find_tenant(key.as_bytes()));
    request.extensions_mut().insert(tenant.ok_or(StatusCode::UNAUTHORIZED)?);
    Ok(next.run(request).await)
}

async fn chat(
    State(gateway): State<Gateway>,
    admission: Admission,
    headers: HeaderMap,
    prompt: String,
) -> Result<Response, Blocked> {
    let entered = gateway.sentinel.call("model").enter_async().await;
    // A request that gets no answer costs no tokens.
    let mut call = entered.inspect_err(|_| admission.settle("tokens", 0))?;
    let request =
        gateway.client.post(&gateway.model_url).header("x-max-tokens", max_tokens(&headers));
    let reply = call.run(request.body(prompt).send()).await;
    let reply = reply.inspect(|reply| call.record_reply(reply.status(), reply.headers()));
    let Ok(reply) = reply.and_then(reqwest::Response::error_for_status) else {
        admission.settle("tokens", 0);
        return Ok(StatusCode::BAD_GATEWAY.into_response());
    };

    // The model's last line gives the true count. If the client leaves before, the estimate stands.
    let bytes = StreamReader::new(reply.bytes_stream().map_err(io::Error::other));
    let lines =
        FramedRead::new(bytes, LinesCodec::new_with_max_length(1 << 20)).map_ok(move |line| {
            if let Some(tokens) =
                serde_json::from_str(&line).ok().and_then(|it: Value| it["tokens"].as_u64())
            {
                admission.settle("tokens", tokens);
            }
            line + "\n"
        });
    Ok(Body::from_stream(lines).into_response())
}

async fn usage(
    State(gateway): State<Gateway>,
    Extension(tenant): Extension<Tenant>,
) -> Result<Json<Value>, StatusCode> {
    let monthly = gateway.sentinel.allowance("monthly").key(tenant.id).tier(tenant.plan);
    let month = monthly.peek().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(Json(json!({
        "limit": month.limit,
        "used": month.used,
        "remaining": month.remaining,
        "resets_in": month.resets_in.as_secs(),
    })))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let app = app(layer(Clock::system())?, model::start().await?)?;
    Ok(axum::serve(TcpListener::bind(address).await?, app).await?)
}
