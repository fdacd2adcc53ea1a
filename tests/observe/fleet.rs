//! Consoles on several replicas, with a real Redis.

use serde_json::{Value, json};
use tower_sentinel::{Breaker, DiagnosticKind, Key, Limit, RedisStore, Rules, Sentinel};

use crate::redis_server::Server;
use crate::support::{Console, column, eventually};

const SECRET: &str = "sk_live_51HxQ2bKj8Zx9c1d";

pub(crate) fn engine(redis: &Server) -> Sentinel {
    let limit = |amount| Limit::per_hour(amount).by(Key::named("user"));
    let rules = Rules::builder()
        .rule("local", limit(5).name("local"))
        .rule("shared", limit(10).name("shared").cluster())
        .rule("trial", limit(2).name("trial").cluster().shadow())
        .rule("pay", Breaker::error_count(1));
    let store = RedisStore::new(&redis.url(), "test").unwrap();
    Sentinel::builder(rules).key("user").redis(store).build().unwrap()
}

pub(crate) async fn admitted(
    sentinel: &Sentinel,
    resource: &str,
    user: &str,
    calls: usize,
) -> usize {
    let mut admitted = 0;
    for _ in 0..calls {
        admitted +=
            usize::from(sentinel.call(resource).key("user", user).enter_async().await.is_ok());
    }
    admitted
}

async fn replicas<const N: usize>(redis: &Server) -> [(Sentinel, Console); N] {
    let all =
        [(); N].map(|()| engine(redis)).map(|sentinel| (sentinel.clone(), Console::new(&sentinel)));
    for (sentinel, console) in &all {
        // A replica shows itself even before it has connected.
        eventually(async || sentinel.cluster_status().unwrap().connected, true).await;
        eventually(
            async || console.get("snapshot").await["replicas"].as_array().unwrap().len() >= N,
            true,
        )
        .await;
    }
    all
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn figures_and_clients_are_those_of_all_replicas_or_of_one() {
    let redis = Server::new();
    let [(a, on_a), (b, on_b)] = replicas(&redis).await;
    for (sentinel, resource, user, calls) in [
        (&a, "local", "ann", 7),
        (&b, "local", "ann", 8),
        (&b, "local", "bob", 2),
        (&a, "shared", "ann", 6),
        (&b, "shared", "ann", 6),
        (&a, "trial", "ann", 4),
        (&b, "trial", "ann", 5),
        (&b, "trial", "bob", 1),
        (&b, "pay", "", 1),
    ] {
        admitted(sentinel, resource, user, calls).await;
    }
    let all = on_a.get("snapshot").await;
    assert_eq!(
        column(&all["resources"]["items"], "name"),
        json!(["local", "shared", "trial", "pay"])
    );
    assert_eq!([&all["traffic"]["minute"]["pass"], &all["traffic"]["minute"]["block"]], [33, 7]);
    assert_eq!(
        (column(&all["rules"]["items"], "refused"), &all["diagnostics"]["total"]),
        (json!([5, 2, 0, 0]), &json!(0))
    );
    let name_of_b = all["replicas"][1].as_str().unwrap();
    assert_eq!(
        on_a.get(&format!("snapshot?replica={name_of_b}")).await["traffic"]["minute"]["block"],
        5
    );

    let fullest = |found: &Value| {
        json!(["key", "used", "refused"].map(|field| column(&found["fullest"], field)))
    };
    let local = on_a.get("clients?rule=local").await;
    assert_eq!(fullest(&local), json!([["ann", "bob"], [5, 2], [5, 0]]));
    assert_eq!(
        local["refused"][0]["fingerprint"],
        on_b.get("clients?rule=local").await["refused"][0]["fingerprint"]
    );
    assert_eq!(
        on_a.get(&format!("clients?rule=local&replica={name_of_b}")).await["refused"][0]["refused"],
        3
    );
    assert_eq!(fullest(&on_a.get("clients?rule=shared").await), json!([["ann"], [10], [2]]));
    let spread = on_a.get("clients?rule=trial&limit=6").await["spread"].take();
    assert_eq!(
        [&spread["uses"], &spread["over"]],
        [&json!([[1, 1], [9, 1]]), &json!({ "limit": 6, "clients": 1, "use": 3 })]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_action_is_in_force_on_all_replicas_when_it_is_answered_and_on_later_ones() {
    let redis = Server::new();
    let [(a, on_a), (b, on_b)] = replicas(&redis).await;
    let mut monitor = redis.connection();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    for rule in ["local", "shared"] {
        for user in ["mallory", SECRET] {
            on_a.post(
                "allowance",
                json!({ "rule": rule, "key": user, "action": "hold", "time": "1h" }),
            )
            .await;
            assert_eq!(
                (admitted(&a, rule, user, 1).await, admitted(&b, rule, user, 1).await),
                (0, 0),
                "{rule} {user}"
            );
        }
    }
    on_a.post("allowance", json!({ "rule": "pay", "action": "hold", "time": "1h" })).await;
    let done = on_a.post("override", json!({ "rule": "local", "set": { "rate": "2/hour" } })).await;
    assert_eq!(
        (done["replicas"].as_array().unwrap().len(), admitted(&b, "local", "bob", 9).await),
        (2, 2)
    );

    let [(late, _console)] = replicas(&redis).await;
    eventually(async || late.rule_status()[0].description.clone(), "2/h by key:user").await;
    eventually(async || late.enter("pay").is_err(), true).await;
    assert_eq!(
        admitted(&late, "local", SECRET, 1).await + admitted(&late, "local", "mallory", 1).await,
        0
    );
    on_b.post("allowance", json!({ "rule": "local", "key": SECRET, "action": "release" })).await;
    on_b.undo(&done).await;
    for sentinel in [&a, &b, &late] {
        assert_eq!(admitted(sentinel, "local", SECRET, 9).await, 5);
    }

    redis.run::<String>("ECHO the-end");
    let commands = std::iter::repeat_with(|| format!("{:?}", monitor.recv_response().unwrap()));
    let commands: String = commands.take_while(|it| !it.contains("the-end")).collect();
    assert!(commands.contains("9c1d") && !commands.contains(SECRET));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_that_only_another_replica_has_seen_is_reset_by_its_id() {
    let redis = Server::new();
    let [(_, on_a), (b, _on_b)] = replicas(&redis).await;
    for (rule, limit) in [("local", 5), ("shared", 10)] {
        assert_eq!(admitted(&b, rule, SECRET, 20).await, limit);
        let client = on_a.get(&format!("clients?rule={rule}")).await["refused"][0]["client"].take();
        let reset = json!({ "rule": rule, "client": client, "action": "reset" });
        let done = on_a.post("allowance", reset.clone()).await;
        assert_eq!([&done["key"], &done["used"]], [&json!("…9c1d"), &json!(0)]);
        assert_eq!(on_a.get(&format!("clients?rule={rule}")).await["fullest"], json!([]));
        on_a.undo(&done).await;
        assert_eq!(admitted(&b, rule, SECRET, 1).await, 0, "{rule}");
        on_a.post("allowance", reset).await;
        assert_eq!(admitted(&b, rule, SECRET, 20).await, limit, "{rule}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn actions_at_the_same_moment_on_two_replicas_are_all_kept() {
    let redis = Server::new();
    let both: [_; 2] = replicas(&redis).await;
    let add = async |number: usize| {
        let set = json!({ "resource": format!("job{number}"), "rate": "1/s" });
        both[number % 2].1.post("override", json!({ "rule": number.to_string(), "set": set })).await
    };
    futures_util::future::join_all((0..10).map(add)).await;
    assert_eq!(both.each_ref().map(|(sentinel, _)| sentinel.rule_status().len()), [14; 2]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_redis_a_replica_shows_itself_keeps_its_overrides_and_gives_them_back() {
    let mut redis = Server::new();
    let [(a, on_a), _b] = replicas(&redis).await;
    let body = |rate| json!({ "rule": "local", "set": { "rate": rate } });
    on_a.post("override", body("2/hour")).await;

    on_a.post(
        "allowance",
        json!({ "rule": "shared", "key": SECRET, "action": "hold", "time": "1h" }),
    )
    .await;

    redis.stop();
    eventually(async || on_a.get("snapshot").await["fleet_error"].is_string(), true).await;
    assert_eq!(on_a.get("snapshot").await["replicas"].as_array().unwrap().len(), 1);
    let (status, error) = on_a.error("override", body("3/hour")).await;
    assert!(status == 503 && error.contains("actions need Redis"), "{error}");
    assert_eq!(admitted(&a, "local", "bob", 9).await, 2);

    redis.start();
    let [(late, console)] = replicas(&redis).await;
    eventually(async || late.rule_status()[0].description.clone(), "2/h by key:user").await;
    eventually(async || console.get("snapshot").await["replicas"].as_array().unwrap().len(), 3)
        .await;
    eventually(async || late.allowance("shared").key(SECRET).peek().await.unwrap().remaining, 0)
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_action_on_an_emptied_redis_is_joined_with_those_that_other_replicas_remember() {
    let (redis, elsewhere) = (Server::new(), Server::new());
    let ([(a, on_a)], [(_, on_b)]) = (replicas(&redis).await, replicas(&elsewhere).await);
    on_a.post("override", json!({ "rule": "local", "set": { "rate": "2/hour" } })).await;
    on_b.post("override", json!({ "rule": "pay", "set": { "shadow": true } })).await;
    elsewhere.run::<()>(&format!(
        "MIGRATE 127.0.0.1 {} test:v1:console 0 5000 COPY REPLACE",
        redis.port
    ));

    eventually(async || a.rule_status()[3].shadow, true).await;
    let [(_, late)] = replicas(&redis).await;
    eventually(
        async || column(&late.get("snapshot").await["overrides"], "rule"),
        json!(["local", "pay"]),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_acl_that_keeps_actions_from_a_replica_is_reported() {
    let redis = Server::new();
    let [(sentinel, _console)] = replicas(&redis).await;
    for (rule, is_reported) in [("-hget", true), ("+hget", false)] {
        redis.run::<()>(&format!("ACL SETUSER default {rule}"));
        let found = async || {
            sentinel.diagnostics().iter().any(|it| it.kind == DiagnosticKind::ActionsNotFollowed)
        };
        eventually(found, is_reported).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn its_tasks_and_connections_end_with_the_engine() {
    let redis = Server::new();
    drop(replicas::<1>(&redis).await);
    eventually(async || redis.run::<String>("CLIENT LIST").lines().count(), 1).await;
}
