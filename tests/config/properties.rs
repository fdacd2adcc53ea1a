use std::fs;
use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tower_sentinel::config::{Import, Kind};
use tower_sentinel::{Adaptive, Breaker, Deny, IntoRules, Key, Limit, Rule, Rules, System, Window};

use crate::fixture;

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..6).prop_map(String::from_iter)
}

fn time() -> impl Strategy<Value = Duration> {
    let long = (1..=31_622_400_000_000_000_u64).prop_map(Duration::from_nanos);
    let units = select(vec![1, 1000, 60_000, 3_600_000, 86_400_000]);
    prop_oneof![long, (0..100_u64, units).prop_map(|(n, unit)| Duration::from_millis(n * unit))]
}

fn key() -> impl Strategy<Value = Key> {
    let awkward = select(vec!["a + client-ip", "a+resource", "a:b", "Ä"]).prop_map(String::from);
    prop_oneof![
        select(vec![Key::ClientIp, Key::Resource, Key::header("X-A+b"), Key::cookie("Sid")]),
        awkward.prop_map(Key::query),
        text().prop_map(Key::named),
    ]
}

fn window() -> impl Strategy<Value = Window> {
    select(vec![1, 2, 10]).prop_map(|buckets| Window::Sentinel { buckets })
}

/// Applies each setter or not, at random.
macro_rules! maybe {
    ($rules:expr, $($values:expr => $set:expr),+ $(,)?) => {{
        let rules = $rules.boxed();
        $(let rules = (rules, option::weighted(0.2, $values))
            .prop_map(|(rule, value)| match value {
                Some(value) => $set(rule, value),
                None => rule,
            })
            .boxed();)+
        rules
    }};
}

macro_rules! scoped {
    ($kind:ty, $rules:expr) => {
        maybe!($rules,
            text() => <$kind>::name,
            (key(), vec(text(), 0..3)) => |it: $kind, (key, values)| it.when(key, values),
            (key(), vec(text(), 0..3)) => |it: $kind, (key, values)| it.when(key, values),
            (key(), vec(text(), 0..3)) => |it: $kind, (key, values)| it.unless(key, values),
            Just(()) => |it: $kind, ()| it.shadow(),
        )
        .prop_map(Rule::from)
    };
}

fn rule() -> impl Strategy<Value = Rule> {
    let amount = || prop_oneof![0..10_u32, any::<u32>()];
    let ratio = || prop_oneof![0.0..=1.0, Just(1.0), Just(1e-300)];
    let keys = || vec(key(), 1..3).prop_map(Key::all);
    let large = || prop_oneof![0..10_u64, 0..=1_u64 << 53];
    let calendars = select(vec![
        Limit::per_calendar_day(7),
        Limit::per_calendar_week(7),
        Limit::per_calendar_month(7),
    ]);
    let rate = prop_oneof![
        4 => (large(), time()).prop_map(|(amount, period)| Limit::rate(amount, period)),
        1 => maybe!(calendars, select(vec!["UTC", "Asia/Tokyo"]) => Limit::zone),
    ];
    let limit = maybe!(prop_oneof![3 => rate, 1 => amount().prop_map(Limit::in_flight)],
        keys() => Limit::by,
        (key(), 1..9_u32) => |it: Limit, (key, room)| it.by(key).skip_missing().max_keys(room),
        text() => Limit::cost,
        text() => Limit::amount,
        time() => Limit::lock_out,
        time() => Limit::queue,
        keys() => Limit::fair,
        (key(), vec(text(), 1..3)) => |it: Limit, (key, values)| it.priority(key, values),
        (key(), text()) => |it: Limit, (key, value)| it.tier_by(key).tier(1, [value]),
        time() => |it: Limit, cap| it.by(Key::Resource).obey_retry_after(cap),
        (large(), vec(text(), 0..3)) => |it: Limit, (amount, values)| it.tier(amount, values),
        window() => Limit::window,
        time() => Limit::pace,
        large() => Limit::burst,
        time() => Limit::warm_up,
        text() => Limit::relate,
        Just(()) => |it: Limit, ()| it.only_failures(),
        Just(()) => |it: Limit, ()| it.cluster(),
    );
    let trigger = prop_oneof![
        ratio().prop_map(Breaker::error_ratio),
        amount().prop_map(Breaker::error_count),
        amount().prop_map(Breaker::error_streak),
        (ratio(), time()).prop_map(|(ratio, time)| Breaker::slow_ratio(ratio, time)),
    ];
    let breaker = maybe!(trigger,
        keys() => Breaker::by,
        amount() => Breaker::min_requests,
        time() => Breaker::over,
        window() => Breaker::window,
        time() => Breaker::open_for,
        time() => Breaker::max_open_for,
        amount() => Breaker::probes,
        time() => Breaker::probe_timeout,
    );
    let adaptive =
        maybe!(Just(Adaptive::new()), amount() => Adaptive::min, amount() => Adaptive::max);
    let system = prop_oneof![
        time().prop_map(System::mean_rt),
        any::<f64>().prop_map(System::load),
        ratio().prop_map(System::cpu),
    ];
    prop_oneof![
        6 => scoped!(Limit, limit),
        2 => scoped!(Breaker, breaker),
        1 => scoped!(Adaptive, adaptive),
        1 => scoped!(System, system),
        1 => scoped!(Deny, Just(Deny::all())),
    ]
}

/// The valid ones of some random rules.
fn rules() -> impl Strategy<Value = Rules> {
    let routes = select(vec!["*", "GET /a/{id}", " /é/* "]).prop_map(String::from);
    let entry = (prop_oneof![routes, text()], option::weighted(0.9, rule()));
    vec(entry, 0..8).prop_map(|entries| {
        entries.into_iter().fold(Rules::default(), |so_far, (resource, rule)| {
            let builder = Rules::builder().extend(so_far.clone());
            let builder = match rule {
                Some(rule) => builder.rule(resource, rule),
                None => builder.exempt(resource),
            };
            builder.into_rules().unwrap_or(so_far)
        })
    })
}

/// What may replace a word or a sign in a file.
fn piece() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    let pieces = vec![
        "", "0", "1", "2", "3", "-1", "0.5", "1e308", "4294967295", "4294967296", "null", "true", "[]",
        "{}", "\"", "[", "{", "/", "*", "**", ":", "\\\\", "\n", "other", "rule", "count", "regex",
        "18446744073709551615s 1000ms", "999999999999999999years", "0.000000001", "%", "+",
    ];
    prop_oneof![4 => select(pieces).prop_map(String::from), 1 => text()]
}

fn mutate(text: &str, edits: &[(Index, String)]) -> String {
    let is_word = |it: &char| it.is_alphanumeric() || *it == '.';
    let chars: Vec<char> = text.chars().collect();
    let words = chars.chunk_by(|a, b| is_word(a) && is_word(b));
    let mut words: Vec<String> = words.map(String::from_iter).collect();
    let numbers: Vec<usize> =
        (0..words.len()).filter(|at| words[*at].parse::<f64>().is_ok()).collect();
    // Half of the edits go to numbers, so that many files get past the syntax.
    for (turn, (place, piece)) in edits.iter().enumerate() {
        let at = if turn % 2 == 0 { *place.get(&numbers) } else { place.index(words.len()) };
        words[at].clone_from(piece);
    }
    words.concat()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn rules_survive_a_round_trip_through_text(rules in rules()) {
        prop_assert_eq!(Rules::from_toml(&rules.to_toml()), Ok(rules.clone()));
        prop_assert_eq!(Rules::from_json(&rules.to_json()), Ok(rules.clone()));
        let value = serde_json::to_value(&rules).unwrap();
        prop_assert_eq!(serde_json::from_value::<Rules>(value).unwrap(), rules);
    }

    #[test]
    fn a_damaged_file_gives_valid_rules_or_an_error_with_a_line(
        edits in vec((any::<Index>(), piece()), 1..4),
    ) {
        let damaged = |name: &str| mutate(&fs::read_to_string(fixture(name)).unwrap(), &edits);
        let kinds = [Kind::Flow, Kind::Degrade, Kind::Param, Kind::Authority, Kind::System, Kind::Gateway];
        let imports = kinds.map(|kind| {
            let import = Import::new().text(kind, damaged(&format!("sentinel/{kind}.json")));
            import.load().map(|imported| imported.rules)
        });
        let own =
            [Rules::from_toml(&damaged("every_word.toml")), Rules::from_json(&damaged("every_word.json"))];
        for result in own.into_iter().chain(imports) {
            match result {
                Ok(rules) => prop_assert_eq!(Rules::from_toml(&rules.to_toml()), Ok(rules)),
                Err(error) => prop_assert!(error.line().is_some(), "{}", error),
            }
        }
    }

    #[test]
    fn any_text_is_a_rate_that_reads_back_or_an_error(
        amount in piece(),
        period in vec(prop_oneof![piece(), select(vec!["s", "ns", " day", "y"]).prop_map(String::from)], 0..5),
    ) {
        let rate = format!("{amount}/{}", period.concat());
        let file = serde_json::json!({ "rule": { "resource": "*", "rate": rate } });
        match Rules::from_json(&file.to_string()) {
            Ok(rules) => prop_assert_eq!(Rules::from_toml(&rules.to_toml()), Ok(rules)),
            Err(error) => prop_assert_eq!(error.field(), Some("rate")),
        }
    }
}
