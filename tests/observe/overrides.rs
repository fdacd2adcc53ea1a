//! Overrides on top of the rules that are loaded.

use serde_json::{Value, json};
use tower_sentinel::{Breaker, DiagnosticKind, Key, Limit, Rules, RulesBuilder};

use crate::support::{Console, Engine, SECOND, ask, column, get};

fn rules(amount: u64) -> RulesBuilder {
    let limit = Limit::per_hour(amount).by(Key::named("user")).name("rule");
    Rules::builder()
        .rule("api", limit)
        .rule("pay", Breaker::slow_ratio(0.5, SECOND).min_requests(7))
}

fn set(fields: Value) -> Value {
    Value::from_iter([("rule", json!("rule")), ("set", fields)])
}

fn described(engine: &Engine) -> Vec<String> {
    engine.sentinel.rule_status().into_iter().map(|it| it.description).collect()
}

async fn export(console: &Console) -> String {
    console.send("GET", "overrides.toml", &Value::Null).await.text
}

#[tokio::test]
async fn an_override_keeps_the_counts_survives_reloads_and_ends_on_time() {
    let engine = Engine::new(rules(2));
    let console = engine.console();
    assert_eq!(engine.admitted("bob", 9), 2);
    let mut body = json!({ "rule": "rule", "set": { "Rate": "4 per hour" }, "time": "10min", "dry_run": true });
    let preview = console.post("override", body.clone()).await;
    assert_eq!(
        [&preview["before"], &preview["after"]],
        ["2/h by key:user on api", "4/h by key:user on api"]
    );
    assert_eq!(engine.admitted("bob", 9), 0);

    body["dry_run"] = false.into();
    console.post("override", body).await;
    assert_eq!(engine.admitted("bob", 9), 2);
    engine.sentinel.reload(rules(3)).unwrap();
    assert_eq!(engine.sentinel.rules(), rules(3).build().unwrap());
    engine.clock.advance(600 * SECOND - SECOND / 1000);
    assert_eq!(engine.admitted("carol", 9), 4);
    engine.clock.advance(SECOND / 1000);
    assert_eq!((engine.admitted("dave", 9), engine.admitted("bob", 9)), (3, 0));
    assert_eq!(console.get("snapshot").await["overrides"], json!([]));
}

#[tokio::test]
async fn overrides_stack_and_each_is_undone_or_removed() {
    let engine = Engine::new(rules(2));
    let console = engine.console();
    console.post("override", set(json!({ "rate": "3/hour" }))).await;
    let second = console.post("override", set(json!({ "rate": "4/hour" }))).await;
    console
        .post("override", json!({ "rule": "rule", "set": { "shadow": true }, "time": "1min" }))
        .await;
    assert_eq!(
        column(&console.get("snapshot").await["overrides"], "fields"),
        json!([["rate"], ["shadow"]])
    );
    assert_eq!(engine.admitted("a", 9), 9);
    engine.clock.advance(60 * SECOND);
    assert_eq!(engine.admitted("b", 9), 4);
    console.undo(&second).await;
    assert_eq!(engine.admitted("c", 9), 3);

    assert_eq!(
        console.send("DELETE", "override?rule=rule&dry-run=true", &Value::Null).await.status,
        400
    );
    assert_eq!(
        console.send("DELETE", "override?rule=rule", &json!({ "dry_run": true })).await.status,
        400
    );
    let removed = console.send("DELETE", "override?rule=rule", &Value::Null).await.json();
    assert_eq!(engine.admitted("d", 9), 2);
    assert_eq!(console.send("DELETE", "override?rule=rule", &Value::Null).await.status, 404);
    console.undo(&removed).await;
    assert_eq!(engine.admitted("e", 9), 3);
}

#[tokio::test]
async fn added_and_overridden_rules_export_as_a_file_would_have_them() {
    let engine = Engine::new(rules(2));
    let console = engine.console();
    let ban = json!({ "resource": "api", "deny": true, "when": { "key": "key:user", "values": ["mallory"] } });
    console.post("override", json!({ "rule": "ban", "set": ban })).await;
    console
        .post("override", json!({ "rule": "pay", "set": { "breaker": { "error_ratio": 0.2 } } }))
        .await;
    console.post("override", set(json!({ "rate": null, "in_flight": 1 }))).await;
    assert_eq!((engine.admitted("mallory", 1), engine.admitted("bob", 9)), (0, 9));

    let expected = Rules::builder()
        .rule("api", tower_sentinel::Deny::all().when(Key::named("user"), ["mallory"]).name("ban"))
        .rule("pay", Breaker::error_ratio(0.2).min_requests(7))
        .rule("api", Limit::in_flight(1).by(Key::named("user")).name("rule"));
    assert_eq!(Rules::from_toml(&export(&console).await).unwrap(), expected.build().unwrap());
}

#[tokio::test]
async fn an_invalid_override_gets_the_error_of_a_file_and_changes_nothing() {
    let engine = Engine::new(rules(2));
    let (console, before) = (engine.console(), described(&engine));
    for (field, value) in [
        ("rate", json!("100/1M")),
        ("rtae", json!("1/s")),
        ("burst", json!(-1)),
        ("lock_out", json!("0s")),
    ] {
        let mut rule =
            json!({ "name": "rule", "resource": "api", "rate": "2/hour", "by": "key:user" });
        rule[field] = value.clone();
        let of_file =
            Rules::from_json(&json!({ "rule": [rule] }).to_string()).unwrap_err().to_string();
        let (status, error) = console.error("override", set(json!({ field: value }))).await;
        assert_eq!((status, format!("line 1: {error}")), (400, of_file));
    }
    for (body, status, cause) in [
        (set(json!({ "by": "key:tenant" })), 400, "`by` names the key \"tenant\""),
        (set(json!({ "cluster": true })), 400, "`cluster` needs a Redis"),
        (set(json!({ "name": "other" })), 400, "`name` can't be overridden"),
        (set(json!({})), 400, "no fields"),
        (
            json!({ "rule": "pay", "set": { "resource": "other" } }),
            400,
            "only for a rule that has a name",
        ),
        (json!({ "rule": "new", "set": { "rate": "1/s" } }), 404, "give its `resource` too"),
        (json!({ "rule": "new", "set": { "resource": "*" } }), 400, "needs one of `rate`"),
    ] {
        let found = console.error("override", body).await;
        assert!(found.0 == status && found.1.contains(cause), "{found:?}");
    }
    assert_eq!(
        (described(&engine), console.get("snapshot").await["events"]["total"].take()),
        (before, json!(0))
    );
}

#[tokio::test]
async fn credentials_are_neither_stored_nor_exported() {
    let key = || Key::header("x-api-key");
    let engine = Engine::new(Limit::per_hour(2).by(key()).tier(9, ["hunter2"]).name("rule"));
    let console = engine.console();
    let (status, error) = console
        .error("override", set(json!({ "tier": { "amount": 5, "values": ["swordfish"] } })))
        .await;
    assert!(
        status == 400 && error.contains("`tier` lists credentials") && !error.contains("swordfish"),
        "{error}"
    );

    assert_eq!(console.error("override", set(json!({ "by": "key:user" }))).await.0, 400);
    console.post("override", set(json!({ "rate": "3/hour" }))).await;
    let exported = export(&console).await;
    assert!(exported.contains("3/h") && !exported.contains("hunter2"), "{exported}");
    assert_eq!(Rules::from_toml(&exported).unwrap_err().field(), Some("tier"));
}

#[tokio::test]
async fn an_override_that_no_longer_fits_waits_and_stops_no_reload() {
    let engine = Engine::new(rules(2));
    engine.console().post("override", set(json!({ "rate": "4/hour" }))).await;
    let is_reported = || {
        engine.sentinel.diagnostics().iter().any(|it| it.kind == DiagnosticKind::OverrideNotApplied)
    };
    for (other, expected) in
        [(Limit::in_flight(1).name("rule"), "1 in flight"), (Limit::per_hour(7), "7/h")]
    {
        engine.sentinel.reload(other).unwrap();
        assert!(described(&engine) == [expected] && is_reported());
    }
    engine.sentinel.reload(rules(1)).unwrap();
    assert_eq!((engine.admitted("bob", 9), is_reported()), (4, false));
}

#[tokio::test]
async fn a_hold_outlasts_an_override_that_makes_the_rule_count_in_another_way() {
    let engine = Engine::new(rules(2));
    let console = engine.console();
    console
        .post("allowance", json!({ "rule": "rule", "key": "bob", "action": "hold", "time": "1h" }))
        .await;
    for fields in [json!({ "burst": 5 }), json!({ "rate": null, "burst": null, "in_flight": 3 })] {
        console.post("override", set(fields)).await;
        assert_eq!((engine.admitted("bob", 1), engine.admitted("carol", 1)), (0, 1));
    }
}

#[tokio::test]
async fn only_operators_learn_why_an_override_does_not_fit() {
    let engine = Engine::new(rules(2));
    let console = engine.console();
    console
        .post("override", set(json!({ "tier": { "amount": 9, "values": ["bob@corp.test"] } })))
        .await;
    engine.sentinel.reload(Limit::per_hour(2).by(Key::ClientIp).name("rule")).unwrap();
    assert!(
        console.get("snapshot").await["overrides"][0]["problem"].as_str().unwrap().contains("bob@")
    );
    let public = ask(&console.0, get("/api/snapshot")).await.text;
    assert!(public.contains("OverrideNotApplied") && !public.contains("bob@"));
}

#[tokio::test]
async fn an_override_cannot_make_a_calendar_quota_forget_its_usage() {
    let engine =
        Engine::new(Rules::builder().rule("api", Limit::per_calendar_month(9).name("rule")));
    let console = engine.console();
    let (_, error) = console.error("override", set(json!({ "rate": "5/min" }))).await;
    assert!(error.contains("add a second rule"), "{error}");
    console.post("override", set(json!({ "rate": "5/month" }))).await;
    assert_eq!(engine.admitted("bob", 9), 5);
}
