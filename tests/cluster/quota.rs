//! What a shared quota admits while Redis is well.

use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use axum::{Router, routing::get};
use futures_util::FutureExt;
use tower::ServiceExt;
use tower_sentinel::{
    DiagnosticKind, Key, Limit, ManualClock, Outcome, QuotaHeaders, Rules, Sentinel, SentinelLayer,
};

use crate::server::Server;
use crate::{admitted, connected, engine, eventually, store};

fn by_user(limit: Limit) -> Limit {
    limit.by(Key::named("user")).cluster()
}

fn pair(server: &Server, limit: &Limit) -> [Sentinel; 2] {
    [(); 2].map(|()| engine(limit.clone(), store(&server.url())))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_small_limit_is_exact_for_each_key_and_strands_nothing() {
    let server = Server::new();
    let [a, b] = pair(&server, &by_user(Limit::per_minute(5).tier(7, ["gold"])));

    assert_eq!(admitted(&a, "ann", 3).await, 3);
    assert_eq!(admitted(&b, "ann", 9).await, 2);
    assert_eq!(admitted(&a, "ann", 9).await, 0);
    assert_eq!(admitted(&a, "gold", 4).await + admitted(&b, "gold", 9).await, 7);
    assert_eq!((a.stats("api").total.pass, a.stats("api").total.block), (7, 9));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_whose_clocks_disagree_share_the_limit() {
    let server = Server::new();
    let mut total = 0;
    for seconds in [100, 110, 90] {
        let clock = ManualClock::new();
        clock.set(Duration::from_secs(seconds));
        let builder = Sentinel::builder(Limit::rate(4, Duration::from_secs(9)).cluster());
        let sentinel = builder.clock(clock).redis(store(&server.url())).build().unwrap();
        total += admitted(&sentinel, "", 3).await;
    }
    assert_eq!(total, 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_retry_after_the_stated_time_passes_on_another_replica() {
    let server = Server::new();
    let [a, b] = pair(&server, &Limit::rate(2, Duration::from_secs(2)).cluster());
    assert_eq!(admitted(&a, "", 2).await, 2);

    let blocked = b.call("api").enter_async().await.unwrap_err();
    tokio::time::sleep(blocked.retry_after().unwrap()).await;
    assert_eq!(admitted(&b, "", 1).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refusal_by_redis_gives_back_local_permits_and_those_of_other_cluster_rules() {
    let server = Server::new();
    let rules = Rules::builder()
        .rule("api", Limit::per_hour(3).name("local"))
        .rule("api", Limit::in_flight(1))
        .rule("api", Limit::per_hour(3).cluster().name("everyone"))
        .rule("api", by_user(Limit::per_hour(1)).name("each"));
    let [a, b] = [(); 2].map(|()| engine(rules.clone(), store(&server.url())));
    assert_eq!(admitted(&a, "ann", 1).await, 1);

    let blocked = b.call("api").key("user", "ann").enter_async().await.unwrap_err();
    assert_eq!(blocked.rule(), "each");
    assert_eq!(b.rule_status()[0].used, Some(0));
    eventually("the permit went back", || b.rule_status()[2].used == Some(1)).await;
    for (user, expected) in [("bob", 1), ("cy", 1), ("di", 0)] {
        assert_eq!(admitted(&b, user, 1).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_local_refusal_never_reaches_redis() {
    let server = Server::new();
    let rules =
        Rules::builder().rule("*", Limit::per_hour(9).cluster()).rule("*", Limit::per_hour(1));
    let sentinel = engine(rules, store(&server.url()));

    assert_eq!(admitted(&sentinel, "", 50).await, 1);
    assert_eq!(sentinel.cluster_status().unwrap().calls, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cancelled_request_spends_nothing() {
    let server = Server::new();
    let [a, b] = pair(&server, &Limit::per_hour(1).cluster());
    connected(&a).await;

    let mut waiting = Box::pin(a.call("api").enter_async());
    assert!((&mut waiting).now_or_never().is_none());
    eventually("Redis counted it", || !server.allowances().is_empty()).await;
    drop(waiting);

    eventually("it went back", || server.allowances().is_empty()).await;
    assert_eq!(admitted(&b, "", 2).await, 1);
    assert_eq!(a.stats("api").total.pass, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn only_failed_logins_count_across_replicas() {
    let server = Server::new();
    let [a, b] = pair(&server, &by_user(Limit::per_hour(2).only_failures()));
    assert_eq!(admitted(&a, "ann", 20).await, 20);
    eventually("all went back", || server.allowances().is_empty()).await;

    for sentinel in [&a, &b] {
        let entry = sentinel.call("api").key("user", "ann").enter_async().await.unwrap();
        entry.finish(Outcome::ClientError);
    }
    assert_eq!(admitted(&a, "ann", 1).await + admitted(&b, "ann", 1).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn successful_logins_are_given_back_for_a_key_without_room() {
    let server = Server::new();
    let [a, _] = pair(&server, &by_user(Limit::per_hour(2).only_failures().max_keys(1)));
    a.call("api").key("user", "bob").enter_async().await.unwrap().finish(Outcome::ClientError);
    for _ in 0..5 {
        assert_eq!(admitted(&a, "ann", 1).await, 1);
        eventually("it went back", || server.allowances().len() == 1).await;
    }
    assert!(a.rule_status()[0].overflowed >= 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_busy_limit_leases_and_gives_back_what_it_did_not_use() {
    let server = Server::new();
    let [a, b] = pair(&server, &Limit::per_hour(20_000).cluster());

    assert_eq!(admitted(&a, "", 10_001).await, 10_001);
    let calls = a.cluster_status().unwrap().calls;
    assert!(calls < 500, "{calls}");

    eventually("the lease ended", || a.cluster_status().unwrap().calls > calls).await;
    assert_eq!(admitted(&b, "", 11_000).await, 9_999);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn costs_are_spent_whole_or_not_at_all() {
    let server = Server::new();
    let [a, b] = pair(&server, &Limit::per_hour(10).cluster());
    let spend =
        async |sentinel: &Sentinel, cost| sentinel.call("api").cost(cost).enter_async().await;

    let (six, seven, three) = tokio::join!(spend(&a, 6), spend(&b, 7), spend(&b, 3));
    assert!(six.is_ok() != seven.is_ok() && three.is_ok());
    assert_eq!(spend(&a, 11).await.unwrap_err().retry_after(), None);
    assert!(spend(&a, 0).await.is_ok());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn counts_survive_a_reload_of_the_amount_or_the_period() {
    let server = Server::new();
    let [a, b] = pair(&server, &by_user(Limit::per_hour(5)));
    assert_eq!(admitted(&a, "ann", 9).await, 5);

    b.reload(by_user(Limit::per_hour(7)).name("renamed")).unwrap();
    assert_eq!(admitted(&b, "ann", 9).await, 2);
    b.reload(by_user(Limit::per_day(8))).unwrap();
    assert_eq!(admitted(&b, "ann", 9).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_steady_client_is_not_refused_when_a_day_becomes_a_minute() {
    for restarts in [false, true] {
        let server = Server::new();
        let mut redis = server.connection();
        let sentinel = engine(by_user(Limit::per_day(100_000)).name("api"), store(&server.url()));
        assert_eq!(admitted(&sentinel, "ann", 1).await, 1);

        // Redis's clock can't be set, so the key is given what five requests a second would have left.
        let keys: Vec<String> = redis::cmd("KEYS").arg("*:v1:{*").query(&mut redis).unwrap();
        let (now, _): (u64, u64) = redis::cmd("TIME").query(&mut redis).unwrap();
        let bucket = |last: u64, count: u64| {
            [&((last * 1_000_000) as f64).to_be_bytes()[..], &(count as u32).to_be_bytes()].concat()
        };
        let (into_bucket, expires) = (now % 3456, (now + 86_400) * 1000);
        let stored =
            [bucket(now - into_bucket - 1, 3456 * 5), bucket(now, (into_bucket + 1) * 5)].concat();
        for key in keys {
            redis::cmd("SET")
                .arg(key)
                .arg(&stored)
                .arg("PXAT")
                .arg(expires)
                .exec(&mut redis)
                .unwrap();
        }

        let by_minute = by_user(Limit::per_minute(600)).name("api");
        let sentinel = if restarts {
            engine(by_minute, store(&server.url()))
        } else {
            sentinel.reload(by_minute).map(|()| sentinel).unwrap()
        };
        let admitted = admitted(&sentinel, "ann", 600).await;
        // In the second minute of a bucket, it holds too little for a restart to tell.
        let least = if restarts && (60..120).contains(&into_bucket) { 0 } else { 250 };
        assert!((least..400).contains(&admitted), "{admitted}, {into_bucket} s into a bucket");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn rules_that_differ_only_in_their_tests_have_their_own_quotas_in_any_order() {
    let server = Server::new();
    let rules = |users: [&str; 2]| {
        let rule = |user| Limit::per_hour(2).when(Key::named("user"), [user]).cluster();
        Rules::builder().rule("api", rule(users[0])).rule("api", rule(users[1]))
    };
    let a = engine(rules(["ann", "bob"]), store(&server.url()));
    let b = engine(rules(["bob", "ann"]), store(&server.url()));

    assert_eq!(admitted(&a, "ann", 3).await, 2);
    assert_eq!((admitted(&b, "ann", 3).await, admitted(&b, "bob", 3).await), (0, 2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_beyond_the_room_of_the_table_get_no_more_than_their_limit() {
    let server = Server::new();
    let [a, b] = pair(&server, &by_user(Limit::per_hour(2)).max_keys(2));
    for user in (0..300).map(|number| format!("user {number}")) {
        let passed = admitted(&a, &user, 1).await + admitted(&b, &user, 3).await;
        assert!(passed <= 2, "{user}");
    }
    assert!(a.rule_status()[0].overflowed > 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_shadow_rule_reports_what_the_cluster_would_refuse() {
    let server = Server::new();
    let [a, b] = pair(&server, &Limit::per_hour(3).cluster().shadow());

    assert_eq!(admitted(&a, "", 2).await + admitted(&b, "", 5).await, 7);
    assert_eq!(b.rule_status()[0].refused_in_shadow, 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_that_cannot_wait_is_refused_and_diagnosed() {
    let server = Server::new();
    let sentinel = engine(Limit::per_hour(3).cluster(), store(&server.url()));

    assert!(sentinel.enter("api").is_err());
    assert_eq!(sentinel.diagnostics()[0].kind, DiagnosticKind::CannotWait);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn http_responses_tell_the_quota_of_the_whole_cluster() {
    let server = Server::new();
    let apps = [(); 2].map(|()| {
        let layer =
            SentinelLayer::builder(Limit::per_minute(3).cluster()).redis(store(&server.url()));
        let layer = layer.build().unwrap().quota_headers(QuotaHeaders::XRateLimit);
        Router::new().route("/", get(|| async {})).layer(layer)
    });

    for (app, (status, left)) in
        apps.iter().cycle().zip([(200, "2"), (200, "1"), (200, "0"), (429, "0")])
    {
        let response = app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["x-ratelimit-remaining"], left);
        assert_eq!(response.headers().contains_key("retry-after"), status == 429);
    }
}

/// What users have in Redis must stay theirs in every later release.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_stored_format_is_stable_expires_and_holds_no_value_of_a_key() {
    let server = Server::new();
    let rules = Rules::builder().rule("api", by_user(Limit::per_hour(5)));
    let sentinel = engine(rules.clone(), store(&server.url()));
    let key = "test:v1:{0feb836acdcdefb08bc1e2b26d5e17d6}:4560087654194512";
    let now = server.run::<(f64, f64)>("TIME").0 * 1e6;
    let three = [&now.to_be_bytes()[..], &3u32.to_be_bytes()].concat();
    redis::cmd("SET").arg(key).arg(three).exec(&mut server.connection()).unwrap();

    let passed = admitted(&sentinel, "secret-api-key", 9).await;
    assert_eq!((server.allowances(), passed), (vec![key.to_owned()], 2));
    for key in server.run::<Vec<String>>("KEYS *") {
        assert!(key.starts_with("test:v1:"), "{key}");
        // The note of a rule's period outlasts the keys that are written before its next renewal.
        let longest = if key.contains(":period:") { 3_615 } else { 3_601 };
        assert!((1..=longest).contains(&server.run::<i64>(&format!("TTL {key}"))), "{key}");
    }

    let with_secret = engine(rules, store(&server.url()).secret("pepper"));
    assert_eq!(admitted(&with_secret, "secret-api-key", 9).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn counts_survive_a_reload_that_is_undone() {
    let server = Server::new();
    let alone = Rules::builder().rule("api", Limit::per_hour(5).cluster());
    let with_trial = alone.clone().rule("api", Limit::per_hour(9).cluster().shadow());
    let [a, b] = [(); 2].map(|()| engine(alone.clone(), store(&server.url())));
    assert_eq!(admitted(&a, "", 1).await, 1);

    for (rules, sentinel, expected) in [(with_trial, &a, 4), (alone, &b, 0)] {
        a.reload(rules.clone()).unwrap();
        b.reload(rules).unwrap();
        assert_eq!(admitted(sentinel, "", 9).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_spent_the_whole_limit_states_the_wait_that_redis_will_keep_to() {
    let (server, clock) = (Server::new(), ManualClock::new());
    let builder = Sentinel::builder(Limit::per_hour(2).cluster()).clock(clock.clone());
    let sentinel = builder.redis(store(&server.url())).build().unwrap();
    // The two fall in different buckets here. Redis keeps both for an hour after the second.
    assert_eq!(admitted(&sentinel, "", 1).await, 1);
    clock.advance(Duration::from_secs(600));
    assert_eq!(admitted(&sentinel, "", 1).await, 1);

    clock.advance(Duration::from_secs(60));
    let wait = sentinel.call("api").enter_async().await.unwrap_err().retry_after().unwrap();
    assert!(wait > Duration::from_secs(3_500), "{wait:?}");
}
