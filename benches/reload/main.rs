//! The time to parse 10,000 rules and put them in force.

use std::time::Instant;

use tower_sentinel::{Breaker, Key, Limit, Rule, Rules, Sentinel};

/// Ten thousand rules of four kinds, each on its own route.
fn rules(raise: u32) -> Rules {
    let rule = |n: u32| -> Rule {
        match n % 4 {
            0 => Limit::per_second((n + raise).into()).into(),
            1 => Limit::per_minute((n + raise).into()).by(Key::ClientIp).into(),
            2 => Limit::in_flight(n + raise).into(),
            _ => Breaker::error_ratio(0.5).min_requests(n + raise).into(),
        }
    };
    let route = |n| format!("GET /service{}/things{n}/{{id}}", n / 100);
    (0..10_000).fold(Rules::builder(), |all, n| all.rule(route(n), rule(n))).build().unwrap()
}

fn main() {
    let new = rules(0);
    let formats = [
        ("TOML", new.to_toml(), Rules::from_toml as fn(&str) -> _),
        ("JSON", new.to_json(), Rules::from_json),
    ];
    for (format, text, parse) in formats {
        for (before, old) in [("no", Rules::default()), ("the same", rules(0)), ("other", rules(1))]
        {
            let load = |_| {
                let sentinel = Sentinel::new(old.clone()).unwrap();
                // A reload frees the rules from two reloads ago.
                sentinel.reload(old.clone()).unwrap();
                let start = Instant::now();
                let parsed = parse(&text).unwrap();
                let parsing = start.elapsed();
                sentinel.reload(parsed).unwrap();
                let total = start.elapsed();
                assert!(sentinel.rules() == new);
                (total, parsing)
            };
            let mut rounds: Vec<_> = (0..15).map(load).collect();
            rounds.sort();
            let (total, parsing) = rounds[rounds.len() / 2];
            println!("{format} over {before} rules: {total:.1?}, of which parsing {parsing:.1?}");
        }
    }
}
