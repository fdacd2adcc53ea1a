//! Real clients during and after a flood of keys that come once, at a tenth of the full size.

use tower_sentinel::{DiagnosticKind, Key, Limit, ManualClock, Sentinel};

use crate::support::*;

const ROOM: u32 = 100_000;

/// The flood fills the table for the first hour, and the clients stay at 60% of their limit.
#[test]
fn steady_clients_are_not_refused_once_a_flood_has_expired() {
    let engine = engine(Limit::per_hour(10).by(Key::ClientIp).max_keys(ROOM));
    flood(&engine.0, 0..ROOM);
    let refusals = refusals_by_hour(&engine, REAL..REAL + 5_000, 6);
    assert!(overflowed(&engine.0) > 0, "the flood left room");
    assert_eq!(refusals[1..], [0; 5]);
}

#[test]
fn steady_clients_move_into_the_table_once_a_flood_has_expired() {
    let engine = engine(Limit::per_hour(10).by(Key::ClientIp).max_keys(ROOM));
    let (sentinel, clients) = (&engine.0, REAL..REAL + 5_000);
    flood(sentinel, 0..ROOM);
    refusals_by_hour(&engine, clients.clone(), 3);

    let before = overflowed(sentinel);
    assert!(before > 0, "the flood left room");
    assert_eq!(refusals_by_hour(&engine, clients, 3), [0; 3]);
    assert_eq!((overflowed(sentinel), sentinel.rule_status()[0].keys), (before, Some(5_000)));
}

pub(crate) fn five_a_day() -> Limit {
    Limit::per_day(5).by(Key::ClientIp).max_keys(ROOM)
}

/// Sends ten times as many keys as there is room for, over ten hours, and then new clients.
pub(crate) fn new_clients_get_through((sentinel, clock): &(Sentinel, ManualClock)) {
    for hour in 0..10 {
        flood(sentinel, hour * ROOM..(hour + 1) * ROOM);
        clock.advance(HOUR);
    }
    let through = flood(sentinel, REAL..REAL + 10_000);
    assert!(through >= 9_900, "{through} of 10,000 new clients got through");
}

#[test]
fn new_clients_get_through_a_flood_of_ten_times_the_table() {
    new_clients_get_through(&engine(five_a_day()));
}

#[test]
fn nobody_gets_more_than_the_limit_in_a_flood_of_ten_times_the_table() {
    let (sentinel, clock) = engine(five_a_day());
    // The day of the flood then spans midnight, where fixed periods would end.
    clock.set(18 * HOUR);
    let mut totals = vec![0; 1_000];
    for hour in 0..10 {
        // A hundred more clients each hour. Only the first hundred find room in the table.
        for (client, total) in (REAL..).zip(&mut totals[..100 * (hour as usize + 1)]) {
            *total += admitted(&sentinel, client, 7);
        }
        flood(&sentinel, hour * ROOM..(hour + 1) * ROOM);
        clock.advance(HOUR);
    }
    clock.advance(13 * HOUR);
    for (client, total) in (REAL..).zip(&mut totals) {
        *total += admitted(&sentinel, client, 7);
    }
    assert_eq!(totals[..100], [5; 100]);
    assert_eq!(totals.iter().max(), Some(&5));
    assert!(diagnosed(&sentinel, DiagnosticKind::KeyTableFull)[0].contains("max_keys"));
}

#[test]
fn a_reload_that_changes_max_keys_gives_nobody_a_fresh_quota() {
    let with_room = |keys| Limit::per_hour(5).by(Key::ClientIp).max_keys(keys);
    let (sentinel, clock) = engine(with_room(1_000));
    let mut totals = vec![0; 3_000];
    for keys in [1_000, 1_000_000, 10, 50_000] {
        sentinel.reload(with_room(keys)).unwrap();
        for (client, total) in (0..).zip(&mut totals) {
            *total += admitted(&sentinel, client, 6);
        }
        assert_eq!(totals.iter().max(), Some(&5), "with room for {keys}");
        clock.advance(10 * MINUTE);
    }

    clock.advance(2 * HOUR);
    assert!((0..3_000).all(|client| admitted(&sentinel, client, 6) == 5));
}
