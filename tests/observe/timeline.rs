//! The last hour, and what happened in it.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tower_sentinel::{Breaker, Key, Limit, Outcome, Rules};

use crate::support::{Engine, SECOND, column};

#[tokio::test]
async fn each_range_has_a_burst_at_its_clock_time_for_an_hour() {
    let engine = Engine::new(Rules::builder().rule("a", Limit::per_second(30)));
    let (console, start) = (engine.console(), 1_800_000_000);
    engine.clock.set_date(SystemTime::UNIX_EPOCH + start * SECOND);
    engine.clock.advance(92 * SECOND);
    engine.finish("a", 50, Duration::from_millis(20), Outcome::Success);
    engine.call("b", 7);

    for (wait, range, is_within) in [
        (100, "5min", true),
        (300, "5min", false),
        (0, "15min", true),
        (3100, "1h", true),
        (200, "1h", false),
    ] {
        engine.clock.advance(wait * SECOND);
        let found = console.get(&format!("snapshot?range={range}&resource=a")).await;
        let (history, step) =
            (&found["traffic"]["history"], found["step_seconds"].as_u64().unwrap());
        let steps = history["pass"].as_array().unwrap();
        let busy = steps.iter().enumerate().filter(|(_, pass)| **pass != 0).map(|(at, pass)| {
            let began =
                found["history_end"].as_u64().unwrap() / 1000 - step * (steps.len() - at) as u64;
            json!([
                began - u64::from(start),
                pass,
                history["block"][at],
                history["mean_rt_ms"][at].as_f64().map(f64::round)
            ])
        });
        assert_eq!(
            busy.collect::<Vec<_>>(),
            Vec::from_iter(is_within.then(|| json!([90, 30, 20, 20.0]))),
            "{range}"
        );
    }
}

#[tokio::test]
async fn the_timeline_says_what_happened_and_what_a_reload_changed() {
    let rules = |amount| {
        Rules::builder()
            .rule("api", Limit::per_hour(amount).name("rate"))
            .rule("pay", Breaker::error_count(1))
    };
    let engine = Engine::new(rules(1).rule("old", Limit::in_flight(1)));
    engine.finish("pay", 1, Duration::ZERO, Outcome::Exception);
    for _ in 0..5 {
        engine.clock.advance(10 * SECOND);
        engine.call("api", 2);
    }
    engine.clock.advance(SECOND);
    engine.sentinel.reload(rules(2).rule("new", Limit::in_flight(3))).unwrap();
    engine.clock.advance(SECOND);
    let console = engine.console();
    console
        .post("override", json!({ "rule": "rate", "set": { "shadow": true }, "time": "1s" }))
        .await;
    engine.clock.advance(SECOND);

    let events = console.get("snapshot").await["events"]["items"].take();
    assert_eq!(
        column(&events, "kind"),
        json!(["override_ended", "action", "reloaded", "refusing", "breaker_open"])
    );
    assert_eq!(column(&events, "at"), json!([53_000, 52_000, 51_000, 10_000, 0]));
    assert_eq!([&events[1]["operator"], &events[3]["until"]], [&json!("ann"), &json!(50_000)]);
    let changes = json!([
        "rate: 1/h on api → 2/h on api",
        "new: added, 3 in flight on new",
        "old: removed, was 1 in flight on old"
    ]);
    assert_eq!(events[2]["details"], changes);
    assert_eq!(console.get("snapshot?events_before=20000").await["events"]["matching"], 2);
}

#[tokio::test]
async fn a_breaker_that_flaps_and_a_flood_of_lock_outs_push_out_nothing_else() {
    let lock_out = Limit::per_hour(1).by(Key::named("user")).lock_out(600 * SECOND);
    let engine = Engine::new(
        Rules::builder()
            .rule("api", lock_out)
            .rule("pay", Breaker::error_count(1).open_for(SECOND)),
    );
    engine.sentinel.reload(engine.sentinel.rules()).unwrap();
    for number in 0..2000 {
        engine.admitted(&number.to_string(), 2);
        engine.finish("pay", 1, SECOND, Outcome::Exception);
        engine.clock.advance(SECOND);
    }
    let events = engine.console().get("snapshot?limit=1000").await["events"]["items"].take();
    let of = |kind: &str| {
        events
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == kind)
            .map(|it| it["times"].clone())
            .collect::<Value>()
    };
    assert_eq!(
        (of("reloaded"), of("held"), events.as_array().unwrap().len()),
        (json!([1]), json!([2000]), 103)
    );
}
