//! What each control costs through each interface.

mod interface;

use std::mem;
use std::time::Duration;

use clap::Parser;
use interface::{Interface, Load};
use tower_sentinel::{
    Adaptive, Breaker, Deny, Key, Limit, Outcome, Rule, Rules, RulesBuilder, Sentinel, System,
};
use tower_sentinel_benches::{Arguments, PLENTY, added_ns};

struct Row {
    name: &'static str,
    /// Makes the rules from the key that the interface has.
    rules: fn(Key) -> RulesBuilder,
    load: Load,
    /// Brings the rules to the point where they refuse.
    exhaust: fn(&Sentinel),
}

fn one(rule: impl Into<Rule>) -> RulesBuilder {
    Rules::builder().rule("*", rule)
}

fn rate() -> Limit {
    Limit::per_second(PLENTY)
}

/// A rule for each of so many resources.
fn each_of(resources: u32) -> RulesBuilder {
    (0..resources).fold(Rules::builder(), |rules, n| rules.rule(interface::resource(n), rate()))
}

fn rows() -> Vec<Row> {
    const HOUR: Duration = Duration::from_secs(3600);
    let usual = Load::default();
    let numbered = Load { has_numbers: true, ..usual };
    let with = |name, rules, load| Row { name, rules, load, exhaust: |_| {} };
    let admitted = |name, rules| with(name, rules, usual);
    let refused =
        |name, rules, exhaust| Row { name, rules, load: Load { refused: true, ..usual }, exhaust };
    let hold: fn(&Sentinel) = |sentinel| mem::forget(sentinel.enter("holder"));
    let fail: fn(&Sentinel) =
        |sentinel| sentinel.enter("holder").unwrap().finish(Outcome::Exception);
    let tiers = |key| one(rate().by(key).tier(PLENTY - 1, (0..5_000).map(|n| format!("gold {n}"))));
    vec![
        admitted("no rule", |_| Rules::builder()),
        admitted("rate", |_| one(rate())),
        admitted("rate and closed breaker", |_| one(rate()).rule("*", Breaker::error_ratio(0.5))),
        admitted("rate by key", |key| one(rate().by(key))),
        with(
            "rate by key, 10,000 keys",
            |key| one(Limit::per_second(20_000).by(key)),
            Load { keys: 10_000, ..usual },
        ),
        admitted("rate, only failures", |_| one(rate().only_failures())),
        admitted("in flight", |_| one(Limit::in_flight(1_000))),
        admitted("in flight by key", |key| one(Limit::in_flight(1_000).by(key))),
        admitted("token bucket", |_| one(rate().burst(PLENTY))),
        admitted("pacing, no wait", |_| one(rate().burst(PLENTY).pace(HOUR))),
        admitted("warm-up", |_| one(rate().warm_up(HOUR))),
        admitted("relate", |_| one(rate().relate("other"))),
        admitted("breaker", |_| one(Breaker::error_ratio(0.5))),
        admitted("breaker, streak", |_| one(Breaker::error_streak(5))),
        admitted("breaker, slow calls", |_| one(Breaker::slow_ratio(0.5, HOUR))),
        admitted("in flight, queue", |_| one(Limit::in_flight(1_000).queue(HOUR))),
        admitted("in flight, priority", |key| one(Limit::in_flight(1_000).priority(key, ["gold"]))),
        admitted("in flight, fair", |key| one(Limit::in_flight(1_000).fair(key))),
        admitted("adaptive, queue, priority and fair", |key| {
            one(Adaptive::new().min(1_000).queue(HOUR).priority(key.clone(), ["gold"]).fair(key))
        }),
        admitted("adaptive", |_| one(Adaptive::new().min(1_000))),
        admitted("system", |_| one(System::mean_rt(HOUR))),
        admitted("deny list", |key| one(Deny::all().when(key, ["banned"]))),
        with("amount from the request", |key| one(rate().by(key).amount("plan")), numbered),
        admitted("tier by another key", |key| one(rate().tier_by(key).tier(PLENTY - 1, ["gold"]))),
        with("cost, not settled", |key| one(rate().by(key).cost("tokens")), numbered),
        with(
            "cost, settled",
            |key| one(rate().by(key).cost("tokens")),
            Load { settles: true, ..numbered },
        ),
        admitted("calendar", |key| one(Limit::per_calendar_month(1 << 53).by(key))),
        admitted("calendar in a zone", |key| {
            one(Limit::per_calendar_month(1 << 53).zone("Asia/Tokyo").by(key))
        }),
        admitted("lock-out", |key| one(rate().by(key).lock_out(HOUR))),
        admitted("obey Retry-After", |_| one(rate().by(Key::Resource).obey_retry_after(HOUR))),
        with(
            "rate by key, 10,000 keys, state file",
            |key| one(Limit::per_second(20_000).by(key)),
            Load { keys: 10_000, has_state_file: true, ..usual },
        ),
        admitted("10 rates", |_| {
            (0..10).fold(Rules::builder(), |rules, _| rules.rule("*", rate()))
        }),
        admitted("1 of 10 rules", |_| each_of(10)),
        admitted("1 of 10,000 rules", |_| each_of(10_000)),
        admitted("rate by key, 5,000 tiers", tiers),
        with(
            "rate by key of 1,000 bytes",
            |key| one(rate().by(key)),
            Load { key_length: 1_000, ..usual },
        ),
        with("rate, 5,000 resources", |_| each_of(5_000), Load { resources: 5_000, ..usual }),
        with("rate, with quota", |_| one(rate()), Load { quota: true, ..usual }),
        refused("refused: rate", |_| one(Limit::per_hour(1)), hold),
        refused("refused: rate by key", |key| one(Limit::per_hour(1).by(key)), |_| {}),
        refused("refused: calendar", |key| one(Limit::per_calendar_month(1).by(key)), |_| {}),
        refused(
            "refused: locked out",
            |key| one(Limit::per_hour(1).by(key).lock_out(HOUR)),
            |_| {},
        ),
        refused("refused: in flight", |_| one(Limit::in_flight(1)), hold),
        refused("refused: token bucket", |_| one(Limit::per_hour(1).burst(1)), hold),
        refused("refused: warm-up", |_| one(Limit::per_hour(1).warm_up(5 * HOUR)), hold),
        refused("refused: breaker", |_| one(Breaker::error_count(1).open_for(HOUR)), fail),
        refused("refused: adaptive", |_| one(Adaptive::new().max(1)), hold),
        refused("refused: in flight, fair", |key| one(Limit::in_flight(1).fair(key)), hold),
        refused("refused: deny", |_| one(Deny::all()), |_| {}),
    ]
}

fn main() {
    let arguments = Arguments::parse();
    if !arguments.json {
        println!("| Case | Guard | tower | axum | tonic |\n|---|--:|--:|--:|--:|");
    }
    for row in rows().iter().filter(|row| row.name.contains(&arguments.filter)) {
        let cell = |interface: Interface| {
            let folder = tempfile::tempdir().unwrap();
            let mut builder = Sentinel::builder((row.rules)(interface.key()))
                .key("user")
                .number("plan")
                .number("tokens");
            if row.load.has_state_file {
                builder = builder.state_file(folder.path().join("state"));
            }
            let sentinel = builder.build().unwrap();
            (row.exhaust)(&sentinel);
            let baseline = interface.contender(None, row.load);
            let ours = interface.contender(Some(sentinel), row.load);
            let time = |threads| {
                let ns = added_ns(&baseline, &[&ours], threads, arguments.rounds.unwrap_or(7))[0];
                if arguments.json {
                    let name = row.name;
                    println!(
                        r#"{{"case": "{name}", "interface": "{interface:?}", "threads": {threads}, "ours_ns": {ns:.1}}}"#
                    );
                }
                format!("{ns:.0}")
            };
            let threads = arguments.threads.map_or(vec![1, 2, 64], |threads| vec![threads]);
            threads.into_iter().map(time).collect::<Vec<_>>().join(" / ")
        };
        let cells =
            [Interface::Guard, Interface::Tower, Interface::Axum, Interface::Tonic].map(cell);
        if !arguments.json {
            println!("| {} | {} |", row.name, cells.join(" | "));
        }
    }
}
