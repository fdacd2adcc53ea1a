use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_sentinel::ManualClock;

struct Gateway(Router, ManualClock);

impl Gateway {
    /// An hour before the end of January.
    async fn start() -> Self {
        let clock = ManualClock::new();
        clock.set_date("2027-01-31T23:00Z".parse::<jiff::Timestamp>().unwrap());
        let layer = crate::layer(clock.clone().into()).unwrap();
        Self(crate::app(layer, crate::model::start().await.unwrap()).unwrap(), clock)
    }

    /// The status, and any `Retry-After`.
    async fn chat(&self, key: &str, max_tokens: u64, prompt: &str) -> (u16, Option<u64>) {
        let request = Request::post("/v1/chat")
            .header("x-api-key", key)
            .header("x-max-tokens", max_tokens)
            .header("content-length", prompt.len());
        let response = self.0.clone().oneshot(request.body(Body::from(prompt.to_owned())).unwrap());
        let (head, body) = response.await.unwrap().into_parts();
        to_bytes(body, usize::MAX).await.unwrap();
        (
            head.status.as_u16(),
            head.headers.get("retry-after").map(|it| it.to_str().unwrap().parse().unwrap()),
        )
    }

    async fn usage(&self, key: &str) -> Value {
        let request = Request::get("/v1/usage").header("x-api-key", key).body(Body::empty());
        let body = self.0.clone().oneshot(request.unwrap()).await.unwrap().into_body();
        serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap()
    }
}

const SERVED: (u16, Option<u64>) = (200, None);

#[tokio::test]
async fn each_tenant_gets_its_own_requests_a_minute() {
    let gateway = Gateway::start().await;
    for (key, limit) in [("acme-key", 60), ("zenith-key", 600)] {
        for _ in 0..limit {
            assert_eq!(gateway.chat(key, 10, "hello").await, SERVED);
        }
        assert_eq!(gateway.chat(key, 10, "hello").await, (429, Some(60)));
    }
}

#[tokio::test]
async fn a_tenant_pays_for_what_it_used_and_not_for_its_estimate() {
    let gateway = Gateway::start().await;
    assert_eq!(gateway.chat("acme-key", 9000, "three short words").await, SERVED);
    let usage = json!({ "limit": 50_000, "used": 6, "remaining": 49_994, "resets_in": 3600 });
    assert_eq!(gateway.usage("acme-key").await, usage);

    // Short words are more tokens than the estimate allows for.
    assert_eq!(gateway.chat("acme-key", 1, &"a ".repeat(19_000)).await, SERVED);
    assert_eq!(gateway.chat("acme-key", 1000, "more").await, (429, Some(120)));
}

#[tokio::test]
async fn the_month_runs_through_an_upgrade_and_ends_at_midnight() {
    let gateway = Gateway::start().await;
    for _ in 0..5 {
        assert_eq!(gateway.chat("acme-key", 5000, &"abc ".repeat(5000)).await, SERVED);
        gateway.1.advance(Duration::from_secs(60));
    }
    assert_eq!(gateway.chat("acme-key", 10, "more").await, (429, Some(55 * 60)));
    assert_eq!(gateway.chat("acme-pro-key", 10, "more").await, SERVED);
    assert_eq!(gateway.usage("acme-pro-key").await["remaining"], 5_000_000 - 50_002);

    gateway.1.advance(Duration::from_secs(55 * 60));
    assert_eq!(gateway.usage("acme-key").await["used"], 0);
}

#[tokio::test]
async fn a_failing_or_busy_model_is_left_alone_and_costs_the_tenant_nothing() {
    let gateway = Gateway::start().await;
    assert_eq!(gateway.chat("acme-key", 100, "too fast").await, (502, None));
    assert_eq!(gateway.chat("acme-key", 100, "hello").await, (503, Some(20)));

    gateway.1.advance(Duration::from_secs(20));
    for _ in 0..3 {
        assert_eq!(gateway.chat("acme-key", 100, "crash").await, (502, None));
    }
    assert_eq!(gateway.chat("acme-key", 100, "hello").await, (503, Some(10)));
    assert_eq!(gateway.usage("acme-key").await["used"], 0);
}
