//! The examples, as programs.

use axum::body::Body;
use axum::http::Request;
use headers::{Authorization, HeaderMapExt};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::browser::Browser;
use crate::programs::Program;
use crate::prometheus::Prometheus;
use crate::support::{eventually, get, send};

async fn snapshot(demo: &Program) -> Value {
    send(get(&format!("http://{}/sentinel/api/snapshot", demo.announced))).await.json()
}

#[tokio::test]
#[ignore = "needs Prometheus, and builds the demo"]
async fn prometheus_counts_exactly_the_requests_sent_to_the_demo() {
    let demo = Program::example("demo", |command| command.arg("--no-traffic"));
    let prometheus = Prometheus::scraping(&demo.announced).await;

    let mut statuses = Vec::new();
    for (path, times) in [("/search", 400), ("/pay?status=500", 25), ("/orders/7", 30)] {
        for _ in 0..times {
            statuses.push(send(get(&format!("http://{}{path}", demo.announced))).await.status);
        }
    }
    let answered =
        |codes: &[u16]| statuses.iter().filter(|it| codes.contains(&it.as_u16())).count();
    assert!(answered(&[503]) > 0, "the breaker should have opened");

    for (query, expected) in [
        ("sum(sentinel_requests_total)", 455),
        (r#"sum(sentinel_requests_total{resource="/orders/{id}"})"#, 30),
        (r#"sum(sentinel_requests_total{outcome="block"})"#, answered(&[429, 503])),
        (r#"sentinel_rule_refusals_total{rule="search"}"#, answered(&[429])),
        ("sum(sentinel_exceptions_total)", answered(&[500])),
        ("sum(sentinel_response_time_seconds_count)", answered(&[200, 500])),
        ("sum(sentinel_requests_in_flight)", 0),
    ] {
        prometheus.finds(query, expected).await;
    }
}

#[tokio::test]
#[ignore = "builds the demo, and follows its tour for most of a minute"]
async fn the_tour_clips_a_burst_holds_a_client_back_and_trips_a_breaker_that_recovers() {
    let demo = Program::example("demo", |command| command);
    let rule = async |name: &str| {
        let rules = snapshot(&demo).await["rules"]["items"].take();
        rules.as_array().unwrap().iter().find(|rule| rule["name"] == name).unwrap().clone()
    };
    for name in ["search", "orders"] {
        eventually(async || rule(name).await["refused"] != 0, true).await;
    }
    for state in ["open", "closed"] {
        eventually(async || rule("payments").await["breaker"].take(), state).await;
    }
    assert_eq!(snapshot(&demo).await["diagnostics"]["total"], 0);
}

#[tokio::test]
#[ignore = "builds the demo"]
async fn the_demo_tells_clients_apart_only_behind_a_trusted_proxy() {
    for (trusted, expected) in [("127.0.0.0/8", 200), ("10.0.0.0/8", 429)] {
        let arguments = ["--no-traffic", "--trust-proxy", trusted];
        let demo = Program::example("demo", |command| command.args(arguments));
        let log_in = async |client| {
            let request = Request::post(format!("http://{}/login", demo.announced));
            send(request.header("x-forwarded-for", client).body(Body::empty()).unwrap())
                .await
                .status
        };
        for _ in 0..5 {
            assert_eq!(log_in("203.0.113.1").await, 200);
        }
        assert_eq!(log_in("203.0.113.1").await, 429);
        assert_eq!(log_in("203.0.113.2").await, expected);
    }
}

#[tokio::test]
#[ignore = "builds the example"]
async fn the_guarded_dashboard_shows_nothing_without_the_password() {
    let example = Program::example("dashboard_auth", |it| it.env("ADMIN_PASSWORD", "teapot"));
    for path in ["sentinel", "sentinel/", "sentinel/api/snapshot", "metrics"] {
        for (password, status) in [(None, 401), (Some("kettle"), 401), (Some("teapot"), 200)] {
            let mut request = get(&format!("http://{}/admin/{path}", example.announced));
            if let Some(password) = password {
                request.headers_mut().typed_insert(Authorization::basic("admin", password));
            }
            assert_eq!(send(request).await.status, status, "{path} with {password:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server, and builds the demo"]
async fn two_demos_follow_one_file_and_share_its_quota() {
    let (redis, folder) = (crate::redis_server::Server::new(), tempfile::tempdir().unwrap());
    let file = folder.path().join("rules.toml");
    let write = |limit| {
        let text = format!("[[rule]]\nresource = '/search'\nrate = '{limit}/h'\ncluster = true\n");
        std::fs::write(&file, text).unwrap();
    };
    write(3);
    let arguments = ["--no-traffic", "--rules", file.to_str().unwrap(), "--redis", &redis.url()];
    let demos = [(); 2].map(|()| Program::example("demo", |command| command.args(arguments)));

    for (limit, more) in [(3, 3), (5, 2)] {
        write(limit);
        for demo in &demos {
            eventually(async || snapshot(demo).await["cluster"]["connected"].take(), true).await;
            eventually(async || snapshot(demo).await["rules"]["items"][0]["limit"].take(), limit)
                .await;
        }
        let mut admitted = 0;
        for demo in demos.iter().cycle().take(10) {
            let response = send(get(&format!("http://{}/search", demo.announced))).await;
            admitted += i32::from(response.status == 200);
        }
        assert_eq!(admitted, more);
    }
}

#[tokio::test]
#[ignore = "builds the demo"]
async fn the_demo_burns_for_a_time_within_bounds() {
    let demo = Program::example("demo", |command| command.arg("--no-traffic"));
    for (time, status) in [("0.2", 200), ("-1", 400), ("NaN", 400), ("10001", 400)] {
        let response = send(get(&format!("http://{}/burn?ms={time}", demo.announced))).await;
        assert_eq!(response.status, status, "{time}");
    }
}

#[tokio::test]
#[ignore = "builds the demo"]
async fn the_demo_counts_open_sockets_and_broken_downloads() {
    let demo = Program::example("demo", |command| command.arg("--no-traffic"));
    let open =
        async || tokio_tungstenite::connect_async(format!("ws://{}/socket", demo.announced)).await;
    let sockets = [open().await, open().await, open().await];
    assert_eq!(sockets.each_ref().map(Result::is_ok), [true, true, false]);

    let client = Client::builder(TokioExecutor::new()).build_http();
    let download =
        async || client.request(get(&format!("http://{}/broken", demo.announced))).await.unwrap();
    for _ in 0..5 {
        let response = download().await;
        assert_eq!(response.status(), 200);
        response.collect().await.unwrap_err();
    }
    assert_eq!(download().await.status(), 503);
}

#[tokio::test]
#[ignore = "builds the demo"]
async fn the_demo_settles_chats_by_plan_and_keeps_their_count_through_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let (rules, state) = (folder.path().join("rules.toml"), folder.path().join("state"));
    std::fs::write(
        &rules,
        "[[rule]]\nresource = '/chat'\nrate = '1000/h'\ncost = 'tokens'\namount = 'plan'\n",
    )
    .unwrap();
    for chats in [
        [("estimate=900&actual=100", 200), ("estimate=10&actual=850", 200)],
        [("estimate=51", 429), ("estimate=51&plan=1001", 200)],
    ] {
        let demo = Program::example("demo", |it| {
            it.arg("--no-traffic").arg("--rules").arg(&rules).arg("--state").arg(&state)
        });
        for (query, status) in chats {
            assert_eq!(
                send(get(&format!("http://{}/chat?{query}", demo.announced))).await.status,
                status
            );
        }
        assert!(demo.terminate());
    }
}

#[tokio::test]
#[ignore = "builds the demo, and needs Chromium and chromedriver"]
async fn the_demos_token_makes_an_operator_as_a_bearer_token_or_a_password() {
    let demo = Program::example("demo", |command| {
        command.args(["--no-traffic", "--operator-token", "teapot"])
    });
    let hold = async |authorization: &str| {
        let request = Request::post(format!("http://{}/sentinel/api/allowance", demo.announced));
        let request = request
            .header("authorization", authorization)
            .header("content-type", "application/json");
        let body = r#"{"rule": "login", "key": "127.0.0.1", "action": "hold", "time": "1min"}"#;
        send(request.body(body.into()).unwrap()).await.status
    };
    let log_in = async || {
        send(Request::post(format!("http://{}/login", demo.announced)).body(Body::empty()).unwrap())
            .await
            .status
    };
    assert_eq!(
        [hold("Bearer kettle").await, log_in().await, hold("Bearer teapot").await, log_in().await],
        [401, 200, 200, 429]
    );

    let browser = Browser::start().await;
    browser.visit(&format!("http://{}/sentinel", demo.announced)).await;
    browser.shows("#sign-in, #operator", &["Sign in"]).await;
    browser.visit(&format!("http://ann:teapot@{}/sentinel/api/operator", demo.announced)).await;
    browser.visit(&format!("http://{}/sentinel", demo.announced)).await;
    browser.shows("#sign-in, #operator, #in-force .what", &["ann", "127.0.0.1"]).await;
}
