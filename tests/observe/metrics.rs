use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tower_sentinel::metrics::SentinelCollector;
use tower_sentinel::{Adaptive, Breaker, Key, Limit, Outcome, Rules, Sentinel};

use crate::support::{Engine, SECOND, app, ask, get};

pub(crate) async fn scrape(sentinel: &Sentinel) -> String {
    let answer = ask(&app(sentinel), get("/metrics")).await;
    assert_eq!(answer.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    answer.text
}

/// Each line of `expected` is a line of the scrape.
async fn assert_has(sentinel: &Sentinel, expected: &str) {
    let text = scrape(sentinel).await;
    for wanted in expected.trim().lines().map(str::trim) {
        assert!(text.lines().any(|line| line == wanted), "no `{wanted}` in:\n{text}");
    }
}

#[tokio::test]
async fn requests_are_counted_by_resource_and_outcome() {
    let engine = Engine::new(Rules::builder().rule("db", Limit::per_minute(6).name("db-rate")));
    let _held = engine.sentinel.enter("db").unwrap();
    engine.finish("db", 2, Duration::from_millis(250), Outcome::Exception);
    engine.finish("db", 7, 2 * SECOND, Outcome::Success);

    let expected = r#"
        sentinel_requests_total{resource="db",outcome="pass"} 6
        sentinel_requests_total{resource="db",outcome="block"} 4
        sentinel_exceptions_total{resource="db"} 2
        sentinel_requests_in_flight{resource="db"} 1
        sentinel_response_time_seconds_bucket{resource="db",le="0.1"} 0
        sentinel_response_time_seconds_bucket{resource="db",le="0.25"} 2
        sentinel_response_time_seconds_bucket{resource="db",le="1"} 2
        sentinel_response_time_seconds_bucket{resource="db",le="2.5"} 5
        sentinel_response_time_seconds_bucket{resource="db",le="+Inf"} 5
        sentinel_response_time_seconds_sum{resource="db"} 6.5
        sentinel_response_time_seconds_count{resource="db"} 5
        sentinel_rule_refusals_total{rule="db-rate",kind="rate"} 4
        sentinel_rule_limit{rule="db-rate",kind="rate"} 6
        sentinel_rule_used{rule="db-rate",kind="rate"} 6"#;
    assert_has(&engine.sentinel, expected).await;
}

#[tokio::test]
async fn shadow_refusals_are_counted_apart_and_survive_a_reload() {
    let engine = Engine::new(Limit::per_minute(1).name("trial").shadow());
    engine.call("db", 4);
    engine.sentinel.reload(Limit::per_minute(1).name("trial")).unwrap();
    engine.call("db", 2);

    let expected = r#"
        sentinel_requests_total{resource="db",outcome="pass"} 4
        sentinel_rule_shadow_refusals_total{rule="trial",kind="rate"} 3
        sentinel_rule_refusals_total{rule="trial",kind="rate"} 2"#;
    assert_has(&engine.sentinel, expected).await;
}

#[tokio::test]
async fn a_breaker_is_in_one_state_at_a_time() {
    let engine = Engine::new(Breaker::error_count(1).name("pay"));
    let assert_state = async |current| {
        for state in ["closed", "half_open", "open"] {
            let value = u8::from(state == current);
            let line = format!(r#"sentinel_breaker_state{{rule="pay",state="{state}"}} {value}"#);
            assert_has(&engine.sentinel, &line).await;
        }
    };
    engine.finish("pay", 1, Duration::ZERO, Outcome::Exception);
    assert_state("open").await;
    engine.clock.advance(10 * SECOND);
    let probe = engine.sentinel.enter("pay").unwrap();
    assert_state("half_open").await;
    probe.finish(Outcome::Success);
    assert_state("closed").await;
}

#[tokio::test]
async fn an_adaptive_rule_shows_its_limit() {
    let engine = Engine::new(Adaptive::new().min(7).max(7).name("shed"));
    engine.call("db", 1);
    assert_has(&engine.sentinel, r#"sentinel_rule_limit{rule="shed",kind="adaptive"} 7"#).await;
}

#[tokio::test]
async fn keys_are_counted_and_never_shown() {
    let engine = Engine::new(Limit::per_minute(5).by(Key::named("user")).max_keys(2).name("users"));
    for user in ["secret-1", "secret-2", "secret-3"] {
        drop(engine.sentinel.call("db").key("user", user).enter());
    }
    let expected = r#"
        sentinel_rule_keys{rule="users",kind="rate"} 2
        sentinel_rule_max_keys{rule="users",kind="rate"} 2
        sentinel_rule_key_overflows_total{rule="users",kind="rate"} 1
        sentinel_diagnostics{kind="KeyTableFull"} 1"#;
    assert_has(&engine.sentinel, expected).await;
    assert!(!scrape(&engine.sentinel).await.contains("secret"));

    engine.call("db", 1);
    let expected = r#"sentinel_rule_missing_keys_total{rule="users",kind="rate"} 1"#;
    assert_has(&engine.sentinel, expected).await;
}

#[tokio::test]
async fn a_failed_reload_is_counted_and_diagnosed_until_one_succeeds() {
    let engine = Engine::new(Rules::builder());
    engine.sentinel.reload(Breaker::error_ratio(7.0)).unwrap_err();
    assert_has(&engine.sentinel, r#"sentinel_diagnostics{kind="ReloadFailed"} 1"#).await;

    engine.sentinel.reload(Rules::builder()).unwrap();
    assert_has(&engine.sentinel, "sentinel_reload_failures_total 1").await;
    assert!(!scrape(&engine.sentinel).await.contains("ReloadFailed"));
}

#[tokio::test]
async fn made_up_names_add_no_series_past_the_bound() {
    let sentinel = Sentinel::builder(Rules::builder()).max_resources(10).build().unwrap();
    let series_after = async |names: std::ops::Range<u32>| {
        names.for_each(|name| drop(sentinel.enter(&name.to_string())));
        scrape(&sentinel).await.lines().count()
    };
    assert_eq!(series_after(0..20).await, series_after(20..2_000).await);
}

#[tokio::test]
async fn quotes_and_line_breaks_in_a_name_are_escaped() {
    let engine = Engine::new(Rules::builder());
    engine.call("a\"b\\c\nd", 1);
    assert_has(&engine.sentinel, r#"sentinel_exceptions_total{resource="a\"b\\c\nd"} 0"#).await;
}

#[test]
fn two_engines_share_a_registry_under_their_own_prefixes() {
    let mut registry = Registry::default();
    for (prefix, calls) in [("inbound", 2), ("outbound", 3)] {
        let engine = Engine::new(Rules::builder());
        let collector = Box::new(SentinelCollector::new(&engine.sentinel));
        registry.sub_registry_with_prefix(prefix).register_collector(collector);
        engine.call("db", calls);
    }
    let mut text = String::new();
    encode(&mut text, &registry).unwrap();
    assert!(text.contains(r#"inbound_sentinel_requests_total{resource="db",outcome="pass"} 2"#));
    assert!(text.contains(r#"outbound_sentinel_requests_total{resource="db",outcome="pass"} 3"#));
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn an_outage_of_redis_shows() {
    assert!(!scrape(&Engine::new(Rules::builder()).sentinel).await.contains("sentinel_cluster"));

    let (sentinel, _redis) = crate::support::cut_off_from_redis().await;
    let expected = "sentinel_cluster_connected 0\nsentinel_cluster_local_decisions_total 3";
    assert_has(&sentinel, expected).await;
}

#[test]
fn a_scrape_and_a_snapshot_leave_the_executor_free() {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let app = Engine::new(Rules::builder()).app();
        for path in ["/metrics", "/sentinel/api/snapshot"] {
            // While the only blocking thread is taken, just work on the executor can finish.
            let (release, held) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || held.recv());
            let mut reading = Box::pin(ask(&app, get(path)));
            assert!(futures_util::poll!(&mut reading).is_pending());
            assert_eq!(ask(&app, get("/sentinel")).await.status, 200);

            drop(release);
            assert_eq!(reading.await.status, 200);
        }
    });
}
