//! `max_key_memory`, which bounds all of an engine's keys together.

use std::ops::Range;

use proptest::prelude::*;
use tower_sentinel::{
    Adaptive, Breaker, DiagnosticKind, IntoRules, Key, Limit, ManualClock, Outcome, Rules,
    RulesBuilder, Sentinel, SentinelLayer,
};

use crate::support::*;
use crate::{floods, model};

/// A fortieth of a million keys, and of the default memory.
const KEYS: u32 = 25_000;
const MEMORY: usize = 6_400_000;

/// For what is not keys: the resource's statistics, and this thread's caches.
const SLACK: usize = 50_000;

fn within(bytes: usize, rules: impl IntoRules) -> (Sentinel, ManualClock) {
    on_a_manual_clock(Sentinel::builder(rules).max_key_memory(bytes))
}

fn by_client(amount: u32) -> Limit {
    Limit::per_minute(amount.into()).by(Key::ClientIp).max_keys(KEYS)
}

/// Sends a call from each client in each of so many buckets, and checks the heap as it goes.
/// Returns the number of refusals.
fn stays_within(
    bytes: usize,
    (sentinel, clock): &(Sentinel, ManualClock),
    clients: Range<u32>,
    buckets: u32,
) -> usize {
    let (mut held, mut refused) = (0, 0);
    for bucket in 0..buckets {
        for client in clients.clone() {
            held += growth(|| match call(sentinel, client).enter() {
                Ok(entry) => entry.finish(Outcome::Success),
                Err(_) => refused += 1,
            });
            assert!(held <= (bytes + SLACK) as i64, "{held} bytes in bucket {bucket}");
        }
        clock.advance(MINUTE / 25);
    }
    refused
}

fn is_short(sentinel: &Sentinel) -> bool {
    let messages = diagnosed(sentinel, DiagnosticKind::KeyMemoryShort);
    assert!(messages.iter().all(|message| message.contains("max_key_memory")), "{messages:?}");
    !messages.is_empty()
}

#[test]
fn returning_keys_under_several_rules_fit_the_memory() {
    let rules = Rules::builder()
        .rule("*", by_client(100))
        .rule("*", by_client(200))
        .rule("*", by_client(300))
        .rule("*", Breaker::error_ratio(0.5).over(MINUTE).by(Key::ClientIp).max_keys(KEYS))
        .rule("*", Adaptive::new().by(Key::ClientIp).max_keys(KEYS));
    let engine = within(MEMORY, rules);
    stays_within(MEMORY, &engine, 0..KEYS, 25);
    assert!(is_short(&engine.0));
}

#[test]
fn new_keys_fit_the_memory_whatever_max_keys_allows() {
    let limit = || by_client(5).max_keys(100_000_000);
    for limit in [limit(), limit().burst(5), limit().pace(MINUTE), limit().warm_up(5 * MINUTE)] {
        let engine = within(1_000_000, limit);
        stays_within(1_000_000, &engine, 0..150_000, 1);
        assert!(is_short(&engine.0) && overflowed(&engine.0) > 0);
    }
}

#[test]
fn many_rules_share_the_memory() {
    let add = |rules: RulesBuilder, amount| rules.rule("*", by_client(amount));
    let engine = within(2_000_000, (100..120).fold(Rules::builder(), add));
    stays_within(2_000_000, &engine, 0..10_000, 2);
    assert!(is_short(&engine.0));
}

#[test]
fn buckets_are_merged_before_keys_are_turned_away() {
    // That is 100 bytes for each key, and 25 buckets take about three times as much.
    let engine = within(2_500_000, by_client(100));
    assert_eq!(stays_within(2_500_000, &engine, 0..KEYS - 1_000, 25), 0);
    assert!(is_short(&engine.0));

    assert_eq!(flood(&engine.0, REAL..REAL + 500), 500);
    assert_eq!(overflowed(&engine.0), 0);
    assert!(diagnosed(&engine.0, DiagnosticKind::KeyTableFull).is_empty());
}

#[test]
fn merged_buckets_give_nobody_more_than_the_limit() {
    let (sentinel, clock) = within(500_000, by_client(20));
    let mut logs = vec![Vec::new(); 5_000];
    for _ in 0..75 {
        for (client, log) in (0..).zip(&mut logs) {
            log.extend(call(&sentinel, client).enter().map(|_| clock.now()));
        }
        clock.advance(MINUTE / 25);
    }
    assert!(is_short(&sentinel));
    for log in &logs {
        assert!(log.len() > 20 && log.windows(21).all(|it| it[20] - it[0] >= MINUTE), "{log:?}");
    }

    clock.advance(2 * MINUTE);
    assert!((0..1_000).all(|client| admitted(&sentinel, client, 21) == 20));
}

#[test]
fn nothing_is_reported_while_the_keys_fit() {
    let engine = within(MEMORY, by_client(100));
    assert_eq!(stays_within(MEMORY, &engine, 0..KEYS / 2, 5), 0);
    assert_eq!(engine.0.diagnostics(), []);
}

#[test]
fn a_table_that_is_full_by_max_keys_is_not_short_of_memory() {
    let (sentinel, _) = within(MEMORY, by_client(100).max_keys(100));
    flood(&sentinel, 0..1_000);
    assert!(overflowed(&sentinel) > 0 && !is_short(&sentinel));
}

#[test]
fn a_removed_rule_gives_up_its_keys_to_a_flood() {
    let (sentinel, clock) = within(MEMORY, Limit::per_day(5).by(Key::ClientIp));
    flood(&sentinel, 0..3 * KEYS);
    sentinel.reload(Rules::builder().rule("job", Limit::per_day(5).by(Key::ClientIp))).unwrap();
    for thousand in 0..90 {
        flood(&sentinel, thousand * 1_000..(thousand + 1) * 1_000);
        clock.advance(MINUTE / 10_000);
    }
    assert_eq!((overflowed(&sentinel), is_short(&sentinel)), (0, false));
}

#[test]
fn the_memory_of_a_removed_rule_goes_to_the_next() {
    let (sentinel, _) = within(MEMORY, by_client(5));
    for round in 1..=20 {
        assert_eq!(flood(&sentinel, 0..KEYS - 1_000), KEYS as usize - 1_000);
        assert_eq!((overflowed(&sentinel), is_short(&sentinel)), (0, false), "in round {round}");
        sentinel.reload(Rules::builder()).unwrap();
        // With another period, it is not the same rule coming back.
        sentinel.reload(Limit::rate(5, round * HOUR).by(Key::ClientIp)).unwrap();
    }
}

#[test]
fn the_memory_of_expired_keys_goes_to_another_rule() {
    let roomy = || by_client(5).max_keys(1_000_000);
    let rules = Rules::builder().rule("other", roomy()).rule("job", roomy());
    let (sentinel, clock) = within(2_000_000, rules);
    flood(&sentinel, 0..200_000);
    assert!(is_short(&sentinel));

    // No call of `job` comes again to clear its table.
    clock.advance(3 * MINUTE);
    for client in 0..10_000u32 {
        drop(sentinel.call("other").client_ip(client.to_be_bytes().into()).enter().unwrap());
    }
    assert_eq!(overflowed(&sentinel), 0);
}

#[test]
fn new_clients_get_through_a_flood_with_a_tenth_of_the_memory_too() {
    floods::new_clients_get_through(&within(25_600_000, floods::five_a_day()));
}

#[test]
fn the_layers_builder_sets_the_memory_too() {
    let (limit, clock) = (by_client(5).max_keys(1_000_000), ManualClock::new());
    let builder = SentinelLayer::builder(limit).clock(clock.clone()).max_key_memory(1_000_000);
    let engine = (builder.build().unwrap().sentinel().clone(), clock);
    stays_within(1_000_000, &engine, 0..150_000, 1);
    assert!(is_short(&engine.0));
}

proptest! {
    #![proptest_config(model::seeded())]

    #[test]
    fn tiny_memory_never_admits_too_much_and_always_recovers(
        amount in 1..40u32,
        bytes in prop_oneof![1..20_000usize, 20_000..200_000usize],
        max_keys in prop_oneof![1..40u32, Just(1_000_000)],
        steps in model::steps(prop_oneof![1..400u32, Just(1_000_000)]),
    ) {
        model::check(amount, max_keys, &steps, |builder| builder.max_key_memory(bytes))?;
    }
}
