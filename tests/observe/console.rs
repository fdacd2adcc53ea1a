//! Who may see and act, and actions on clients and breakers.

use std::time::Duration;

use axum::http::Request;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tower_sentinel::{Breaker, Event, Key, Limit, Outcome, Rules};

use crate::support::{Engine, SECOND, ask, column, get};

fn logins() -> Engine {
    let limit = Limit::per_minute(5).by(Key::named("user")).name("login");
    Engine::new(Rules::builder().rule("api", limit).rule("pay", Breaker::error_count(1)))
}

fn action(action: &str, key: &str) -> Value {
    json!({ "rule": "login", "key": key, "action": action, "time": "10min" })
}

#[tokio::test]
async fn only_operators_see_who_a_client_is() {
    let engine = logins();
    let console = engine.console();
    engine.admitted("mallory", 20);
    console.post("allowance", action("hold", "mallory")).await;
    let set = json!({ "unless": { "key": "key:user", "values": ["trent"] } });
    console.post("override", json!({ "rule": "login", "set": set })).await;

    let seen = console.get("clients?rule=login").await["refused"][0].take();
    assert_eq!(
        [&seen["key"], &seen["refused"], &seen["used"]],
        [&json!("mallory"), &json!(15), &json!(5)]
    );
    for (app, prefix) in [(engine.app(), "/sentinel"), (console.0.clone(), "")] {
        let clients = ask(&app, get(&format!("{prefix}/api/clients?rule=login"))).await;
        assert_eq!(clients.json()["refused"][0]["fingerprint"], seen["fingerprint"]);
        let snapshot = ask(&app, get(&format!("{prefix}/api/snapshot"))).await;
        assert_eq!(snapshot.json()["holds"][0]["fingerprint"], seen["fingerprint"]);
        let all = clients.text + &snapshot.text;
        for secret in ["mallory", "trent", "\"ann\"", seen["client"].as_str().unwrap()] {
            assert!(!all.contains(secret), "{secret}");
        }
    }
    assert_eq!(ask(&console.0, get("/api/overrides.toml")).await.status, 403);
}

#[tokio::test]
async fn nobody_else_can_act_and_no_other_site() {
    let engine = logins();
    let (console, operator) = (engine.console(), ("x-operator", "ann"));
    let send = async |app, path: &str, headers: &[(&str, &str)]| {
        let request = headers
            .iter()
            .fold(Request::post(path).header("host", "shop.test"), |it, (name, value)| {
                it.header(*name, *value)
            });
        ask(&app, request.body(action("hold", "bob").to_string().into()).unwrap()).await.status
    };
    let json = ("content-type", "application/json");
    assert_eq!(send(engine.app(), "/sentinel/api/allowance", &[operator, json]).await, 404);
    for (headers, status) in [
        (&[json][..], 403),
        (&[json, ("x-operator", " ")], 403),
        (&[operator, json, ("sec-fetch-site", "cross-site")], 403),
        (&[operator, json, ("sec-fetch-site", "same-site"), ("origin", "http://shop.test")], 403),
        (&[operator, json, ("origin", "http://shop.test:8080")], 403),
        (&[operator, json, ("origin", "null")], 403),
        (&[operator, ("content-type", "text/plain")], 415),
    ] {
        assert_eq!(send(console.0.clone(), "/api/allowance", headers).await, status, "{headers:?}");
    }
    assert_eq!(engine.admitted("bob", 1), 1);
    for own in [("origin", "https://SHOP.test"), ("sec-fetch-site", "same-origin")] {
        assert_eq!(send(console.0.clone(), "/api/allowance", &[operator, json, own]).await, 200);
    }
    assert_eq!(engine.admitted("bob", 1), 0);
}

#[tokio::test]
async fn a_client_is_looked_up_held_released_and_reset_and_each_is_undone() {
    let engine = logins();
    let console = engine.console();
    engine.admitted("bob", 3);
    let state = async || {
        let found = console.post("allowance", action("peek", "bob")).await;
        json!([found["limit"], found["used"], found["remaining"], found["held_for_seconds"]])
    };
    let steps = [
        ("hold", json!([5, 3, 0, 600.0])),
        ("release", json!([5, 3, 2, null])),
        ("reset", json!([5, 0, 5, null])),
    ];
    let (mut before, mut done) = (json!([5, 3, 2, null]), Vec::new());
    for (verb, after) in steps {
        let mut dry_run = action(verb, "bob");
        dry_run["dry_run"] = true.into();
        assert!(console.post("allowance", dry_run).await["change"].is_string());
        assert_eq!(state().await, before);
        done.push((console.post("allowance", action(verb, "bob")).await, before));
        assert_eq!(state().await, after, "{verb}");
        before = after;
    }
    assert_eq!(console.error("undo", json!({ "id": done[0].0["undo"] })).await.0, 409);
    for (done, before) in done.iter().rev() {
        console.undo(done).await;
        assert_eq!(state().await, *before, "{done}");
        assert_eq!(console.error("undo", json!({ "id": done["undo"] })).await.0, 409);
    }
    assert_eq!(engine.admitted("bob", 9), 2);

    let reset = console.post("allowance", action("reset", "bob")).await;
    engine.clock.advance(60 * SECOND);
    assert_eq!(console.error("undo", json!({ "id": reset["undo"] })).await.0, 409);
}

#[tokio::test]
async fn a_client_whose_credential_is_hidden_is_held_by_its_id_for_the_time_given() {
    let (engine, key) = (logins(), "sk_live_51HxQ2bKj8Zx9c1d");
    let console = engine.console();
    engine.admitted(key, 1);
    let client = console.get("clients?rule=login").await["fullest"][0]["client"].take();
    let held = console
        .post(
            "allowance",
            json!({ "rule": "login", "client": client, "action": "hold", "time": "2 h" }),
        )
        .await;
    assert_eq!(held["key"], "…9c1d");
    engine.clock.advance(7199 * SECOND);
    assert_eq!(
        (engine.admitted(key, 1), column(&console.get("snapshot").await["holds"], "value")),
        (0, json!(["…9c1d"]))
    );
    engine.clock.advance(SECOND);
    assert_eq!(
        (engine.admitted(key, 1), console.get("snapshot").await["holds"].take()),
        (1, json!([]))
    );
}

#[tokio::test]
async fn a_breaker_is_forced_open_and_reset_under_the_operators_name() {
    let engine = logins();
    let (console, mut events) = (engine.console(), engine.sentinel.events());
    let forced =
        console.post("allowance", json!({ "rule": "pay", "action": "hold", "time": "1min" })).await;
    assert!(forced["breaker"] == "open" && engine.sentinel.enter("pay").is_err());
    engine.clock.advance(60 * SECOND);
    engine.finish("pay", 1, Duration::ZERO, Outcome::Exception);
    assert!(engine.sentinel.enter("pay").is_err());
    let reset = console.post("allowance", json!({ "rule": "pay", "action": "reset" })).await;
    assert!(reset["breaker"] == "closed" && engine.sentinel.enter("pay").is_ok());

    let actions = std::iter::from_fn(|| events.next().now_or_never().flatten()).filter_map(
        |event| match event {
            Event::Operator { name, rule, action, .. } => Some(format!("{name}, {rule}: {action}")),
            _ => None,
        },
    );
    assert_eq!(
        actions.collect::<Vec<_>>(),
        ["ann, pay: Forced the breaker open for 1min", "ann, pay: Reset the breaker"]
    );
}

#[tokio::test]
async fn a_bad_action_names_its_cause_and_is_not_recorded() {
    let console = logins().console();
    for (body, status, cause) in [
        (
            json!({ "rule": "logins", "key": "a", "action": "reset" }),
            404,
            "the rules are \"login\", \"pay\"",
        ),
        (json!({ "rule": "login", "action": "reset" }), 400, "takes 1 value(s), not 0"),
        (json!({ "rule": "pay", "key": "a", "action": "reset" }), 400, "has no key"),
        (json!({ "rule": "login", "key": "a", "action": "ban" }), 400, "expected one of `peek`"),
        (json!({ "rule": "login", "key": "a", "action": "hold" }), 400, "needs a `time`"),
        (
            json!({ "rule": "login", "key": "a", "action": "hold", "time": "10" }),
            400,
            "`time` must be a time with its unit",
        ),
        (
            json!({ "rule": "login", "key": "a", "action": "hold", "time": "0s" }),
            400,
            "from 1ms to 366 days",
        ),
        (
            json!({ "rule": "login", "key": "a", "action": "hold", "tiem": "1s" }),
            400,
            "unknown field `tiem`",
        ),
        (json!({ "rule": "login", "client": "a", "action": "reset" }), 400, "32 hex digits"),
        (json!({ "rule": "login", "key": "a".repeat(20_000), "action": "reset" }), 413, "limit"),
    ] {
        let found = console.error("allowance", body).await;
        assert!(found.0 == status && found.1.contains(cause), "{found:?}");
    }
    assert_eq!(console.get("snapshot").await["events"]["total"], 0);
}

#[cfg(feature = "state")]
#[tokio::test]
async fn without_redis_the_state_file_keeps_it_all_and_repeats_nothing() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), tower_sentinel::ManualClock::new());
    let start = || {
        let builder = tower_sentinel::Sentinel::builder(logins().sentinel.rules())
            .key("user")
            .clock(clock.clone());
        let engine = Engine {
            sentinel: builder.state_file(folder.path().join("state")).build().unwrap(),
            clock: clock.clone(),
        };
        (engine.console(), engine)
    };
    let (console, engine) = start();
    console
        .post("override", json!({ "rule": "login", "set": { "rate": "8/hour" }, "time": "30min" }))
        .await;
    let held = console.post("allowance", action("hold", "mallory")).await;
    console.post("allowance", action("reset", "bob")).await;
    assert_eq!(engine.admitted("bob", 6), 6);
    drop((console, engine));

    clock.advance(120 * SECOND);
    let (console, engine) = start();
    assert_eq!((engine.admitted("bob", 9), engine.admitted("mallory", 1)), (2, 0));
    console.undo(&held).await;
    assert_eq!(engine.admitted("mallory", 9), 8);
    drop((console, engine));

    clock.advance(1800 * SECOND);
    assert_eq!(start().1.admitted("carol", 9), 5);
}

#[tokio::test]
async fn undoing_a_reset_brings_back_the_use_of_every_kind_of_rate() {
    let hourly = Limit::per_hour(3);
    for limit in [hourly.clone().burst(3), hourly.pace(SECOND), Limit::per_calendar_month(3)] {
        let engine = Engine::new(limit.by(Key::named("user")).name("login"));
        let console = engine.console();
        engine.admitted("bob", 2);
        for user in ["bob", "carol"] {
            let before = console.post("allowance", action("peek", user)).await;
            console.undo(&console.post("allowance", action("reset", user)).await).await;
            assert_eq!(console.post("allowance", action("peek", user)).await, before);
        }
    }
}
