//! Who is served under overload.

use tower_sentinel::{Adaptive, Key, Limit, Rule, System};

use crate::crowd::{POOL, flow, goodput, guarded, noisy_tenant, simulate, spike};
use crate::ms;
use crate::sim::{Noise, Pool};

/// Each kind of rule, with and without a queue, and whether its callers can wait.
macro_rules! rules {
    ($($setting:tt)*) => {[
        (Rule::from(Adaptive::new()$($setting)*), false),
        (Adaptive::new().queue(ms(500))$($setting)*.into(), true),
        (System::mean_rt(ms(150))$($setting)*.into(), true),
        (Limit::in_flight(16)$($setting)*.into(), true),
        (Limit::in_flight(16).queue(ms(500))$($setting)*.into(), true),
        (Limit::per_second(150).pace(ms(500))$($setting)*.into(), true),
    ]};
}

#[test]
fn the_top_priority_is_served_through_a_twelvefold_spike() {
    for (rule, may_wait) in rules!(.priority(Key::named("plan"), ["top", "pro"])) {
        let run = simulate(|| guarded(rule.clone(), may_wait), POOL, &spike(), 40, 1);
        let found = (run[0].served(), run[0].p99() / POOL.unloaded_p99(), goodput(&run));
        assert!(found.0 >= 0.999 && found.1 <= 3.0 && found.2 >= 0.9, "{rule}: {found:?}");
    }
}

#[test]
fn priority_and_fairness_together_keep_the_service_busy() {
    let rule = Adaptive::new()
        .queue(ms(500))
        .priority(Key::named("plan"), ["top"])
        .fair(Key::named("tenant"));
    let run = simulate(|| guarded(rule.clone(), true), POOL, &spike(), 100, 4);
    assert!(run[0].served() >= 0.999 && goodput(&run) >= 0.9, "{}", goodput(&run));
}

#[test]
fn a_noisy_tenant_takes_only_what_the_others_leave() {
    for (rule, may_wait) in rules!(.fair(Key::named("tenant"))) {
        let run = simulate(|| guarded(rule.clone(), may_wait), POOL, &noisy_tenant(), 40, 2);
        let least = run[..20].iter().map(|tenant| tenant.served()).fold(1.0, f64::min);
        assert!(least >= 0.99 && goodput(&run) >= 0.9, "{rule}: {least}, {}", goodput(&run));
    }
}

#[test]
fn two_noisy_tenants_get_about_the_same_however_much_each_offers() {
    for (rule, may_wait) in rules!(.fair(Key::named("tenant"))) {
        let run = simulate(
            || guarded(rule.clone(), may_wait),
            POOL,
            &[flow("", 1, 1.0), flow("", 2, 5.0)],
            40,
            3,
        );
        assert!(
            run[0].work > 0.33 && run[1].work > 0.33,
            "{rule}: {}, {}",
            run[0].work,
            run[1].work
        );
    }
}

#[test]
fn a_top_priority_that_overloads_the_service_by_itself_is_shed_too() {
    for (rule, may_wait) in rules!(.priority(Key::named("plan"), ["top"])) {
        let run = simulate(
            || guarded(rule.clone(), may_wait),
            POOL,
            &[flow("top", 1, 2.0), flow("", 2, 2.0)],
            60,
            4,
        );
        let found = (run[0].work, run[0].p99() / POOL.unloaded_p99());
        assert!(found.0 >= 0.75 && found.1 <= 3.0, "{rule}: {found:?}");
    }
}

#[test]
fn no_capacity_is_kept_for_a_priority_that_does_not_come() {
    for (rule, may_wait) in rules!(.priority(Key::named("plan"), ["top"])) {
        let run = simulate(|| guarded(rule.clone(), may_wait), POOL, &[flow("", 1, 5.0)], 20, 5);
        assert!(goodput(&run) >= 0.9, "{rule}: {}", goodput(&run));
    }
}

#[test]
fn callers_that_can_not_wait_still_go_by_priority_under_a_fixed_limit() {
    let (limit, pool) = (
        Limit::in_flight(100).priority(Key::named("plan"), ["top"]),
        Pool::new(100, 0.5, Noise::Exponential),
    );
    let run = simulate(|| guarded(limit, false), pool, &spike(), 20, 6);
    assert!(
        run[0].served() >= 0.98 && goodput(&run) >= 0.88,
        "{}, {}",
        run[0].served(),
        goodput(&run)
    );
}

#[test]
fn a_standing_queue_does_not_make_every_answer_late() {
    for (max_wait, patience) in [(2000, 10_000), (5000, 1000)] {
        let (limit, mut callers) = (Limit::in_flight(16).queue(ms(max_wait)), flow("", 1, 2.0));
        callers.patience = ms(patience);
        let run = simulate(|| guarded(limit, true), POOL, &[callers], 30, 7);
        assert!(
            goodput(&run) >= 0.9 && run[0].p99() <= 1.5 * POOL.unloaded_p99(),
            "{}, {}",
            goodput(&run),
            run[0].p99()
        );
    }
}

#[test]
fn paced_turns_that_are_given_up_go_to_the_next() {
    let (limit, pool) = (Limit::per_second(20).pace(ms(500)), Pool::new(1, 0.001, Noise::Constant));
    let mut callers = flow("", 1, 0.04);
    callers.patience = ms(300);
    let run = simulate(|| guarded(limit, true), pool, &[callers], 30, 8);
    assert!((18 * 30..=20 * 31).contains(&run[0].answers.len()), "{}", run[0].answers.len());
}
