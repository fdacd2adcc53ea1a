//! A rule's table of keys, when it is full and when keys expire.

use std::ops::Range;

use tower_sentinel::{DiagnosticKind, Entry, Key, Limit, Sentinel};

use crate::support::*;

fn by_user(limit: Limit, room: u32) -> Limit {
    limit.by(Key::named("user")).max_keys(room)
}

/// Sends one call for each of these keys, and says how many pass.
fn flood(sentinel: &Sentinel, keys: Range<u32>) -> usize {
    keys.filter(|key| sentinel.call("job").key("user", &key.to_le_bytes()).enter().is_ok()).count()
}

fn keys(sentinel: &Sentinel) -> u64 {
    sentinel.rule_status()[0].keys.unwrap()
}

#[test]
fn a_limited_client_stays_limited_while_a_million_new_keys_arrive() {
    let (sentinel, clock) = engine(by_user(Limit::per_hour(5), 10_000));
    assert_eq!(admitted_for(&sentinel, "early", 9), 5);
    assert_eq!(flood(&sentinel, 0..9999), 9999);
    assert!(diagnosed(&sentinel, DiagnosticKind::KeyTableFull).is_empty());
    assert_eq!(admitted_for(&sentinel, "late", 9), 5);
    assert!(flood(&sentinel, 10_000..10_020) >= 18, "the other allowances have room");

    for round in 1..=100 {
        flood(&sentinel, round * 10_020..(round + 1) * 10_020);
        clock.advance(secs(30));
        assert_eq!(["early", "late"].map(|user| admitted_for(&sentinel, user, 1)), [0, 0]);
    }
    assert_eq!(keys(&sentinel), 10_000);
    assert!(diagnosed(&sentinel, DiagnosticKind::KeyTableFull)[0].contains("max_keys"));
}

#[test]
fn two_new_keys_that_take_turns_get_no_more_than_their_limits() {
    let (sentinel, _) = engine(by_user(Limit::per_hour(5), 100));
    flood(&sentinel, 0..100);
    let (mut ann, mut bob) = (0, 0);
    for _ in 0..100 {
        ann += admitted_for(&sentinel, "ann", 1);
        bob += admitted_for(&sentinel, "bob", 1);
    }
    // By chance, they may share one allowance.
    assert!(matches!((ann, bob), (5, 5) | (3, 2)), "{ann} and {bob}");
}

#[test]
fn a_key_gets_no_fresh_quota_when_room_comes_free() {
    let (sentinel, clock) = engine(by_user(Limit::per_minute(5), 100));
    flood(&sentinel, 0..100);
    clock.set(secs(30));
    assert_eq!(admitted_for(&sentinel, "ann", 9), 5);
    clock.set(secs(75));
    assert_eq!((keys(&sentinel), admitted_for(&sentinel, "ann", 9)), (0, 0));
    clock.set(secs(90));
    assert_eq!((admitted_for(&sentinel, "ann", 9), keys(&sentinel)), (5, 1));
}

#[test]
fn expired_keys_make_room_with_no_clean_up_call() {
    let (sentinel, clock) = engine(by_user(Limit::per_second(1), 1000));
    for round in 0..20 {
        assert_eq!(flood(&sentinel, round * 1000..(round + 1) * 1000), 1000);
        clock.advance(secs(1));
    }
    assert_eq!(sentinel.rule_status()[0].overflowed, 0);
}

#[test]
fn keys_that_another_rule_refuses_take_no_room() {
    let (sentinel, _) =
        engine(rule("*", by_user(Limit::per_hour(1), 100)).rule("*", Limit::per_hour(3)));
    assert_eq!((flood(&sentinel, 0..1000), keys(&sentinel)), (3, 3));
}

#[test]
fn slots_in_flight_come_back_from_overflow_allowances() {
    let (sentinel, clock) = engine(by_user(Limit::in_flight(1), 10));
    let enter = |key: u32| sentinel.call("job").key("user", &key.to_le_bytes()).enter().ok();
    let held: Vec<Entry> = (0..3000).filter_map(enter).collect();
    clock.advance(secs(3600));
    assert_eq!(flood(&sentinel, 0..3000), 0);
    drop(held);
    assert_eq!(flood(&sentinel, 0..3000), 3000);
}

#[test]
fn the_default_is_room_for_a_million() {
    let (sentinel, _) = engine(Limit::per_hour(1).by(Key::named("user")));
    assert_eq!(sentinel.rule_status()[0].max_keys, Some(1_000_000));
}
