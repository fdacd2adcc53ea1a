//! The table of keys: new keys, splits, sweeps, the overflow and `clear`.

use crate::clock::{Nanos, SECOND};
use crate::harness::{CALL, Caller, by_key, callers};
use crate::model::{EITHER, both, model, outcomes};
use crate::rule::Limit;
use crate::store::SWEEP_EVERY;

const MILLI: Nanos = SECOND / 1000;

/// The key that splits a table which holds all those below it.
const LAST_KEY: u64 = 127;

/// Adds the keys between the first and the last.
fn fill(caller: &Caller) {
    assert!((1..LAST_KEY).all(|key| caller.passes(CALL.key(key))));
}

fn assert_has_just_split(caller: &Caller) {
    assert_eq!(caller.key_counts(), (LAST_KEY + 1, 0));
    assert!(caller.sweep(SWEEP_EVERY) > 1, "the table has one shard");
}

#[test]
fn two_threads_that_bring_one_new_key_share_its_allowance() {
    let passed = outcomes(|| {
        let [one, other] = callers([by_key(Limit::per_second(1)).max_keys(1)]);
        let passed = both(move || other.passes(CALL), || one.passes(CALL));
        assert_eq!(one.key_counts(), (1, 0));
        passed
    });
    assert_eq!(passed, EITHER);
}

#[test]
fn two_threads_that_sweep_to_make_room_for_one_key_share_its_allowance() {
    let passed = outcomes(|| {
        let [one, other] = callers([by_key(Limit::per_second(1)).max_keys(1)]);
        assert!(one.passes(CALL));
        let new = CALL.key(1).at(SECOND);
        both(move || other.passes(new), || one.passes(new))
    });
    assert_eq!(passed, EITHER);
}

#[test]
fn a_request_that_races_a_split_is_counted() {
    model(|| {
        let [one, other] = callers([by_key(Limit::per_minute(3))]);
        assert!(one.passes(CALL));
        fill(&one);
        let last = CALL.key(LAST_KEY);
        let passed =
            both(move || other.passes(last), || one.passes_alone(CALL) && one.passes(last));
        assert_eq!(passed, (true, true));
        assert!(one.has_left(CALL, 1) && one.has_left(last, 1));
        assert_has_just_split(&one);
    });
}

#[test]
fn a_permit_from_a_loan_that_races_a_split_is_counted() {
    model(|| {
        let [lender, other] = callers([by_key(Limit::per_minute(100))]);
        let spent = lender.borrow(CALL);
        fill(&other);
        let passed = both(move || other.passes(CALL.key(LAST_KEY)), || lender.passes(CALL));
        assert_eq!(passed, (true, true));
        assert!(lender.has_left(CALL, 100 - spent - 1));
        assert_has_just_split(&lender);
    });
}

#[test]
fn a_request_that_races_the_sweep_of_its_idle_key_is_counted() {
    model(|| {
        let [one, other] = callers([by_key(Limit::per_second(2))]);
        assert!(one.passes(CALL));
        let later = CALL.at(SWEEP_EVERY);
        assert_eq!(both(move || other.sweep(SWEEP_EVERY), || one.passes_alone(later)), (1, true));
        assert_eq!(one.key_counts(), (1, 0));
        assert!(one.has_left(later, 1));
    });
}

#[test]
fn a_permit_from_a_loan_that_races_a_sweep_is_counted() {
    model(|| {
        let [lender, other] = callers([by_key(Limit::per_second(100))]);
        let start = SWEEP_EVERY - SECOND;
        lender.borrow(CALL.at(start));
        // Of all the key's permits, only this one is live at the sweep.
        let last = CALL.at(start + MILLI);
        assert_eq!(both(move || other.sweep(SWEEP_EVERY), || lender.passes(last)), (1, true));
        assert!(!lender.passes(CALL.at(SWEEP_EVERY).cost(100)));
    });
}

#[test]
fn a_late_request_does_not_revive_a_forgotten_key_at_a_time_when_it_was_live() {
    let passed = outcomes(|| {
        let [one, other] = callers([by_key(Limit::per_second(1))]);
        assert!(one.passes(CALL.at(SWEEP_EVERY - SECOND)));
        let late = CALL.at(SWEEP_EVERY - 500 * MILLI);
        let (_, late) = both(move || other.sweep(SWEEP_EVERY), || one.passes(late));
        // If the late one passed, that was after the sweep, and it counts from then.
        (late, one.passes(CALL.at(SWEEP_EVERY + SECOND - 1)))
    });
    assert_eq!(passed, EITHER);
}

/// One order of events is enough here: a thread reads the clock, and is held up for a whole sweep.
#[test]
fn a_late_request_does_not_revive_a_key_that_the_overflow_has_forgotten() {
    for stays_full in [false, true] {
        model(move || {
            let [one, other] = callers([by_key(Limit::per_second(2)).max_keys(128)]);
            let (start, late) = (SWEEP_EVERY - SECOND, SWEEP_EVERY - 500 * MILLI);
            let all_pass = |now| (0..=LAST_KEY).all(|key| one.passes(CALL.key(key).at(now)));
            // This key is in the first shard, which it sweeps itself as it looks for room.
            let call = CALL.key(232).cost(2);
            assert!(all_pass(start) && one.passes(call.at(start)));
            assert!(!stays_full || all_pass(late));
            assert!(other.sweep(SWEEP_EVERY) > 1);

            assert!(one.passes(call.at(late)));
            assert_eq!(one.key_counts().1, 1 + u64::from(stays_full));
            assert!(!one.passes(call.at(SWEEP_EVERY + SECOND - 1)), "it counts from the sweep");
        });
    }
}

#[test]
fn a_key_that_leaves_the_overflow_takes_along_what_is_being_counted_there() {
    // With nothing spent before, the race is also for the overflow's first use.
    for spent in [0, 1] {
        let passed = outcomes(move || {
            let [one, other] = callers([by_key(Limit::per_second(spent + 1)).max_keys(1)]);
            assert!(one.passes(CALL));
            let (while_full, with_room) = (CALL.key(1).at(50 * MILLI), CALL.key(1).at(SECOND));
            assert!((0..spent).all(|_| one.passes(while_full)));
            let passed = both(move || other.passes(while_full), || one.passes(with_room));
            assert!(!one.passes(with_room));
            passed
        });
        assert_eq!(passed, EITHER);
    }
}

#[test]
fn a_key_does_not_leave_a_shared_allowance_in_which_it_holds_a_slot() {
    let entered = outcomes(|| {
        let [one, other] = callers([by_key(Limit::in_flight(1)).max_keys(1)]);
        assert!(one.passes(CALL));
        let (while_full, with_room) = (CALL.key(1), CALL.key(1).at(SECOND));
        let entries = both(move || other.enter(while_full), || one.enter(with_room));
        let entered = (entries.0.is_some(), entries.1.is_some());
        drop(entries);
        let again = [one.enter(with_room), one.enter(with_room)];
        assert!(matches!(again, [Some(_), None]), "the slot came back, once");
        entered
    });
    assert_eq!(entered, EITHER);
}

#[test]
fn a_key_that_races_clear_is_kept_whole_or_not_at_all() {
    let keys_and_room = outcomes(|| {
        let [one, other] = callers([by_key(Limit::per_second(1))]);
        assert!(one.passes(CALL.key(1)));
        assert_eq!(both(move || other.clear(), || one.passes(CALL)), ((), true));
        (one.key_counts().0, one.passes(CALL))
    });
    assert_eq!(keys_and_room, [(0, true), (1, false)]);
}

#[test]
fn no_loan_outlives_clear() {
    model(|| {
        let [lender, other] = callers([by_key(Limit::per_second(100))]);
        lender.borrow(CALL);
        let clearer = other.clone();
        assert_eq!(both(move || clearer.clear(), || lender.passes(CALL)), ((), true));
        assert!(other.passes(CALL.cost(100)) || other.passes(CALL.cost(99)));
        assert!(!lender.passes(CALL));
    });
}
