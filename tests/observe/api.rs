//! The dashboard's routes, without a browser.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use serde_json::{Value, json};
use tower_sentinel::{Breaker, Deny, Key, Limit, Outcome, Rules, dashboard};

use crate::support::{AWKWARD_NAMES, Engine, SECOND, ask, encoded, get};

async fn snapshot(engine: &Engine, query: &str) -> Value {
    ask(&engine.app(), get(&format!("/sentinel/api/snapshot?{query}"))).await.json()
}

fn names(page: &Value) -> Vec<&str> {
    page["items"].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_history_has_each_finished_second_in_its_place() {
    let engine = Engine::new(Rules::builder().rule("a", Limit::per_second(3)));
    engine.call("a", 5);
    engine.finish("b", 2, Duration::from_millis(20), Outcome::Exception);
    engine.clock.set(58 * SECOND);
    engine.call("b", 1);
    engine.clock.set(59 * SECOND);
    engine.call("b", 9);

    let series = |oldest: Value, between: Value, newest: Value| {
        json!([vec![oldest], vec![between; 57], vec![newest]].concat())
    };
    let all = snapshot(&engine, "").await["traffic"].take();
    let expected = json!({
        "pass": series(json!(5), json!(0), json!(1)),
        "block": series(json!(2), json!(0), json!(0)),
        "exception": series(json!(2), json!(0), json!(0)),
        "mean_rt_ms": series(json!(8.0), json!(null), json!(0.0)),
    });
    assert_eq!(all["history"], expected);
    assert_eq!(all["minute"]["pass"], 15);

    let one = snapshot(&engine, "resource=a").await["traffic"].take();
    assert_eq!(one["history"]["pass"], series(json!(3), json!(0), json!(0)));

    engine.clock.advance(60 * SECOND);
    let idle = snapshot(&engine, "").await["traffic"].take();
    assert_eq!(idle["history"]["pass"], json!(vec![0; 59]));
    assert_eq!([&idle["minute"]["pass"], &idle["total"]["pass"]], [0, 15]);
}

#[tokio::test]
async fn resources_sort_by_every_column_with_ties_by_name() {
    let engine = Engine::new(Rules::builder().rule("blocked", Limit::per_minute(0)));
    engine.call("blocked", 300);
    engine.call("busy", 200);
    engine.finish("failing", 2, Duration::ZERO, Outcome::Exception);
    let _held = engine.sentinel.enter("held");
    engine.finish("slow", 1, SECOND, Outcome::Success);
    engine.call("spiky", 20);
    engine.finish("spiky", 1, 5 * SECOND, Outcome::Success);

    for (query, expected) in [
        ("", ["blocked", "busy"]),
        ("sort=name", ["blocked", "busy"]),
        ("sort=name&order=desc", ["spiky", "slow"]),
        ("sort=pass", ["busy", "spiky"]),
        ("sort=pass&order=asc", ["blocked", "held"]),
        ("sort=block&order=asc", ["busy", "failing"]),
        ("sort=exception", ["failing", "blocked"]),
        ("sort=in_flight", ["held", "blocked"]),
        ("sort=mean_rt", ["slow", "spiky"]),
        ("sort=p99_rt", ["spiky", "slow"]),
    ] {
        let found = snapshot(&engine, &format!("limit=2&{query}")).await;
        assert_eq!(names(&found["resources"]), expected, "{query}");
    }
}

#[tokio::test]
async fn a_filter_ignores_case_and_spaces_and_its_matches_come_in_pages() {
    let engine = Engine::new(Rules::builder());
    ["/Orders/1", "/orders/2", "/orders/3", "/pay"].iter().for_each(|name| engine.call(name, 1));

    let found = snapshot(&engine, "filter=+ORDERS+&limit=2&resources_offset=2").await;
    assert_eq!(names(&found["resources"]), ["/orders/3"]);
    assert_eq!([&found["resources"]["matching"], &found["resources"]["total"]], [3, 4]);

    let most = usize::MAX;
    let beyond = snapshot(&engine, &format!("limit={most}&resources_offset={most}")).await;
    assert_eq!(beyond["resources"]["items"], json!([]));
}

#[tokio::test]
async fn rules_show_their_state_and_can_be_found_by_it() {
    let rules = Rules::builder()
        .rule("db", Limit::per_minute(5).name("db-rate"))
        .rule("pay", Breaker::error_count(1));
    let engine = Engine::new(rules);
    engine.call("db", 2);
    engine.finish("pay", 1, Duration::ZERO, Outcome::Exception);

    let found = snapshot(&engine, "").await;
    let expected = json!({
        "name": "db-rate", "resource": "db", "description": "5/min", "kind": "rate",
        "shadow": false, "refused": 0, "refused_in_shadow": 0, "lacked_key": 0, "limit": 5,
        "used": 2, "breaker": null, "keys": null, "max_keys": null, "overflowed": 0,
        "by": [], "cluster": false, "refusing": false, "fullest": { "limit": 5, "used": 2, "remaining": 3, "resets_in_seconds": 0.0, "held_for_seconds": null, "breaker": null },
         "replicas": 1, "differs": false,
    });
    assert_eq!(found["rules"]["items"][0], expected);
    assert_eq!(found["open_breakers"], 1);
    assert_eq!(names(&snapshot(&engine, "rule_state=open").await["rules"]), ["pay"]);
    assert_eq!(names(&snapshot(&engine, "rule_filter=open").await["rules"]), ["pay"]);
}

#[tokio::test]
async fn no_value_of_a_key_is_shown_whether_a_request_or_a_rule_gave_it() {
    let user = || Key::named("user");
    let rules = Rules::builder()
        .rule("*", Limit::per_minute(1).by(user()).tier(9, ["secret-gold"]))
        .rule("*", Deny::all().when(user(), ["secret-banned"]));
    let engine = Engine::new(rules);
    for name in ["secret-gold", "secret-banned", "secret-other", "secret-other"] {
        drop(engine.sentinel.call("db").key("user", name).enter());
    }
    let found = snapshot(&engine, "").await;
    assert_eq!(found["rules"]["items"][0]["keys"], 2);
    assert!(!found.to_string().contains("secret"));
}

#[tokio::test]
async fn any_name_can_be_asked_for_and_asking_adds_no_resource() {
    let engine = Engine::new(Rules::builder());
    for name in AWKWARD_NAMES {
        engine.call(name, 2);
        let found = snapshot(&engine, &format!("resource={}", encoded(name))).await;
        assert_eq!(found["traffic"]["name"], name);
        assert_eq!(found["traffic"]["total"]["pass"], 2);
    }
    assert_eq!(snapshot(&engine, "resource=unknown").await["traffic"]["total"]["pass"], 0);
    assert_eq!(engine.sentinel.all_stats().len(), AWKWARD_NAMES.len());
}

#[tokio::test]
async fn a_bad_parameter_is_named() {
    let app = Engine::new(Rules::builder()).app();
    for (query, cause) in [("sort=speed", "sort: unknown variant"), ("limit=-1", "limit: invalid")]
    {
        let answer = ask(&app, get(&format!("/sentinel/api/snapshot?{query}"))).await;
        assert_eq!(answer.status, 400);
        assert!(answer.text.contains(cause), "{}", answer.text);
    }
}

#[tokio::test]
async fn it_only_reads_and_is_never_cached() {
    let app = Engine::new(Rules::builder()).app();
    for path in ["/sentinel", "/sentinel/api/snapshot"] {
        assert_eq!(ask(&app, get(path)).await.headers["cache-control"], "no-store");
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            let request = Request::builder().method(method).uri(path).body(Body::empty());
            assert_eq!(ask(&app, request.unwrap()).await.status, 405);
        }
    }
}

#[tokio::test]
async fn the_page_allows_nothing_but_its_own_script_and_style() {
    let answer = ask(&Engine::new(Rules::builder()).app(), get("/sentinel")).await;
    let policy = answer.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'; script-src 'sha256-"), "{policy}");
    assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"), "{policy}");
}

#[tokio::test]
async fn it_fits_a_router_with_state() {
    let engine = Engine::new(Rules::builder());
    let app = Router::new()
        .route("/metrics", tower_sentinel::metrics::route(&engine.sentinel))
        .nest("/sentinel", dashboard::router(&engine.sentinel))
        .with_state("the application's state");
    for path in ["/metrics", "/sentinel", "/sentinel/api/snapshot"] {
        assert_eq!(ask(&app, get(path)).await.status, 200);
    }
}
