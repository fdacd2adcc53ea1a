//! Requests that hold the locks of two rules. Loom fails a model that deadlocks.

use crate::harness::{CALL, by_key, callers};
use crate::model::{EITHER, both, model, outcomes};
use crate::rule::Limit;
use crate::store::SWEEP_EVERY;

#[test]
fn a_refusal_by_a_later_rule_hides_no_permit_of_an_earlier_one() {
    model(|| {
        let [one, other] = callers([Limit::per_second(2), Limit::per_second(1)]);
        assert_eq!(both(move || other.passes(CALL.cost(2)), || one.passes(CALL)), (false, true));
        assert!(one.has_left(CALL.only(0), 1));
    });
}

#[test]
fn chains_through_loans_and_recalls_do_not_deadlock_and_the_refused_one_spends_nothing() {
    // Either rule is the one that runs out, and the lender's loans are enough for it or too small.
    for (limits, cost) in [([100, 200], 1), ([200, 100], 1), ([100, 200], 20), ([200, 100], 20)] {
        let passed = outcomes(move || {
            let [lender, other] = callers(limits.map(Limit::per_second));
            let before = lender.borrow(CALL);
            let rest = CALL.cost(100 - before);
            let passed = both(move || other.passes(rest), || lender.passes(CALL.cost(cost)));
            let spent = if passed.0 { 100 } else { before + cost };
            for (rule, limit) in (0..).zip(limits) {
                assert!(lender.has_left(CALL.only(rule), limit as u32 - spent));
            }
            passed
        });
        assert_eq!(passed, EITHER);
    }
}

#[test]
fn a_chain_through_two_full_tables_does_not_deadlock_with_a_sweep() {
    model(|| {
        let [one, other] = callers([2, 2].map(|it| by_key(Limit::per_minute(it)).max_keys(1)));
        assert!(one.passes(CALL));
        let new = CALL.key(1).at(SWEEP_EVERY);
        assert!(both(move || other.sweep(SWEEP_EVERY), || one.passes(new)).1);
        assert_eq!(one.key_counts(), (1, 1));
        assert!(one.has_left(new.only(0), 1) && one.has_left(new.only(1), 1));
    });
}
