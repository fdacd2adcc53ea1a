//! Requests that wait, and what they give back if they never start.
//!
//! Each rule has spent something before the race, so that giving back twice would show.

use std::task::Poll;
use std::time::Duration;

use crate::clock::SECOND;
use crate::harness::{CALL, Caller, Waiter, callers};
use crate::model::{EITHER, both, model, outcomes};
use crate::rule::Limit;

fn paced() -> Limit {
    Limit::per_second(1).pace(Duration::from_secs(10))
}

fn waiting(caller: &Caller) -> Waiter {
    let mut waiter = caller.queue(CALL).unwrap();
    assert_eq!(waiter.poll(), Poll::Pending);
    waiter
}

#[test]
fn a_waiter_that_is_dropped_while_another_joins_gives_back_its_permit_and_its_turn() {
    let turns = outcomes(|| {
        let [one, other] = callers([Limit::per_minute(5), paced()]);
        assert!(one.passes(CALL));
        let first = waiting(&other);
        let ((), second) = both(move || drop(first), || waiting(&one));
        let turn = second.turn;
        drop(second);
        assert_eq!(waiting(&one).turn, Some(SECOND));
        assert!(one.has_left(CALL.only(0), 4));
        turn
    });
    assert_eq!(turns, [Some(SECOND), Some(2 * SECOND)]);
}

#[test]
fn two_waiters_that_are_dropped_at_once_give_back_both_turns() {
    model(|| {
        let [one, other] = callers([Limit::per_minute(5), paced()]);
        assert!(one.passes(CALL));
        let [first, second] = [&other, &one].map(waiting);
        both(move || drop(first), || drop(second));
        assert_eq!(waiting(&one).turn, Some(SECOND));
        assert!(one.has_left(CALL.only(0), 4));
    });
}

#[test]
fn no_refusal_outlasts_the_waiter_whose_permit_caused_it() {
    let passed = outcomes(|| {
        let [one, other] = callers([Limit::per_minute(2), paced()]);
        assert!(other.passes(CALL));
        let (waiter, call) = (waiting(&other), CALL.only(0));
        let ((), during) = both(move || drop(waiter), || one.passes(call));
        let after = one.passes(call);
        assert!(!one.passes(call));
        (during, after)
    });
    assert_eq!(passed, EITHER);
}

#[test]
fn a_waiter_that_is_dropped_as_its_answer_comes_gives_back_all_that_it_took() {
    // One that is granted goes on to wait for its turn, with a second permit.
    for (is_granted, expected) in [(true, &[false][..]), (false, &[false, true])] {
        let was_refused = outcomes(move || {
            let rate = Limit::per_minute(5);
            let [one, other] = callers([rate.clone(), rate.cluster(), paced()]);
            assert!(one.passes(CALL));
            let mut waiter = waiting(&one);
            let ((), last) = both(move || other.answer(is_granted), move || waiter.poll());
            assert_ne!(last, Poll::Ready(true), "its turn has not come");
            assert_eq!(one.queue(CALL).unwrap().turn, Some(SECOND));
            assert!(one.has_left(CALL.only(0), 4) && one.has_left(CALL.only(1), 4));
            last.is_ready()
        });
        assert_eq!(was_refused, expected);
    }
}

#[test]
fn of_two_waiters_that_are_answered_for_the_last_permit_one_runs_and_one_gives_back() {
    let ran = outcomes(|| {
        let [one, other] = callers([Limit::per_minute(5), Limit::per_minute(2).cluster()]);
        assert!(one.passes(CALL));
        let [mut first, mut second] = [&other, &one].map(waiting);
        one.answer(true);
        let (Poll::Ready(first), Poll::Ready(second)) =
            both(move || first.poll(), move || second.poll())
        else {
            panic!("both have their answers");
        };
        assert!(one.has_left(CALL.only(0), 3) && one.has_left(CALL.only(1), 0));
        (first, second)
    });
    assert_eq!(ran, EITHER);
}
