//! A thread's loan, while another thread calls it back.

use crate::control::Outcome;
use crate::harness::{CALL, Call, Caller, by_key, callers};
use crate::model::{EITHER, both, model, outcomes};
use crate::rule::{Breaker, Limit};

/// One thread spends from its loan while another asks for all that is left.
fn race_a_recall(limit: Limit, passes: fn(&Caller, Call) -> bool) -> Vec<(bool, bool)> {
    outcomes(move || {
        let [lender, other] = callers([limit.clone()]);
        let left = 100 - lender.borrow(CALL);
        let passed = both(move || passes(&other, CALL.cost(left)), || passes(&lender, CALL));
        assert!(lender.has_left(CALL, if passed.0 { 0 } else { left - 1 }));
        passed
    })
}

#[test]
fn a_permit_is_spent_from_a_batch_or_called_back_but_not_both() {
    assert_eq!(race_a_recall(Limit::per_second(100), Caller::passes), EITHER);
    assert_eq!(race_a_recall(by_key(Limit::per_second(100)), Caller::passes), EITHER);
}

#[test]
fn the_shortcut_spends_no_permit_that_is_called_back_or_lent_to_another() {
    assert_eq!(race_a_recall(Limit::per_second(100), Caller::passes_alone), EITHER);
    assert_eq!(race_a_recall(by_key(Limit::per_second(100)), Caller::passes_alone), EITHER);
}

#[test]
fn a_slot_that_goes_back_to_a_loan_during_a_recall_is_freed_once() {
    let entered = outcomes(|| {
        let [lender, other] = callers([Limit::in_flight(3)]);
        lender.borrow(CALL);
        let [ending, _kept, _others] = [&lender, &lender, &other].map(|it| it.enter(CALL).unwrap());
        assert_eq!(lender.borrow(CALL), 0, "the loan is still out");
        let (during, ()) = both(move || other.enter(CALL), || ending.finish(Outcome::Success));
        let after = lender.enter(CALL);
        assert!(!lender.passes(CALL));
        (during.is_some(), after.is_some())
    });
    assert_eq!(entered, EITHER);
}

#[test]
fn good_calls_in_a_batch_count_when_another_thread_judges_the_breaker() {
    model(|| {
        let [good, bad] = callers([Breaker::error_ratio(0.3).min_requests(3)]);
        let [first, second, third] = [&good, &good, &bad].map(|it| it.enter(CALL).unwrap());
        first.finish(Outcome::Success);
        both(move || third.finish(Outcome::Exception), || second.finish(Outcome::Success));
        assert!(!good.passes(CALL), "one call in three was bad");
    });
}
