use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, poll};
use proptest::collection::vec;
use proptest::prelude::*;
use tower::ServiceExt;
use tower_sentinel::{Blocked, Clock, Entry, Key, Limit, Sentinel, SentinelLayer};

use crate::support::*;

type Waiter<'a> = BoxFuture<'a, Result<Entry, Blocked>>;

/// A call that has been given a later turn.
#[track_caller]
fn waiter(sentinel: &Sentinel) -> Waiter<'_> {
    let mut call = sentinel.call("job").enter_async().boxed();
    assert!(!has_started(&mut call));
    call
}

#[track_caller]
fn has_started(waiter: &mut Waiter<'_>) -> bool {
    waiter.now_or_never().map(Result::unwrap).is_some()
}

#[test]
fn turns_are_evenly_spaced_at_high_and_low_rates() {
    for (limit, gap) in [(Limit::per_second(5000), us(200)), (Limit::rate(1, secs(5)), secs(5))] {
        let (sentinel, clock) = engine(limit.pace(gap * 10));
        assert_eq!(admitted(&sentinel, 1), 1);
        let waiters: Vec<_> = (0..10).map(|_| waiter(&sentinel)).collect();
        for (turn, mut waiter) in (1..).zip(waiters) {
            clock.set(gap * turn - NANO);
            assert!(!has_started(&mut waiter));
            clock.advance(NANO);
            assert!(has_started(&mut waiter));
        }
    }
}

#[test]
fn a_turn_beyond_the_longest_wait_is_refused_at_once_with_a_true_retry_after() {
    let (sentinel, clock) = engine(Limit::per_second(10).pace(ms(250)));
    admitted(&sentinel, 1);
    let _queue = [waiter(&sentinel), waiter(&sentinel)];
    let blocked = sentinel.call("job").enter_async().now_or_never().unwrap().unwrap_err();
    assert_eq!(blocked.retry_after(), Some(ms(50)));
    clock.advance(ms(50));
    drop(waiter(&sentinel));
}

#[test]
fn enter_never_waits_and_says_when_it_would_pass() {
    let (sentinel, clock) = engine(Limit::per_second(10).pace(secs(1)));
    admitted(&sentinel, 1);
    assert_eq!(sentinel.enter("job").unwrap_err().retry_after(), Some(ms(100)));
    clock.advance(ms(100));
    assert_eq!(admitted(&sentinel, 2), 1);
}

#[test]
fn cancelled_waiters_give_back_their_turns_permits_and_slots_in_any_order() {
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let (sentinel, clock) = engine(
            rule("*", Limit::per_hour(4))
                .rule("*", Limit::per_hour(4).by(Key::Resource))
                .rule("*", Limit::per_second(10).pace(secs(1)))
                .rule("*", Limit::in_flight(3)),
        );
        admitted(&sentinel, 1);
        let mut waiters = [(); 3].map(|()| Some(waiter(&sentinel)));
        for cancelled in order {
            waiters[cancelled] = None;
        }
        let stats = sentinel.stats("job");
        assert_eq!((stats.total.pass, stats.total.complete, stats.in_flight), (1, 1, 0));

        for mut waiter in [(); 3].map(|()| waiter(&sentinel)) {
            clock.advance(ms(100));
            assert!(has_started(&mut waiter), "after cancelling in the order {order:?}");
        }
    }
}

#[test]
fn each_key_has_its_own_queue() {
    let (sentinel, _) = engine(Limit::per_second(1).pace(secs(5)).by(Key::named("user")));
    let starts =
        |user| has_started(&mut sentinel.call("job").key("user", user).enter_async().boxed());
    assert_eq!(["ann", "bob", "ann"].map(starts), [true, true, false]);
}

#[test]
fn in_shadow_mode_nothing_waits() {
    let (sentinel, _) = engine(Limit::per_second(10).pace(ms(200)).shadow());
    assert!((0..5).all(|_| has_started(&mut sentinel.call("job").enter_async().boxed())));
    assert_eq!(sentinel.rule_status()[0].refused_in_shadow, 2);
}

#[tokio::test(start_paused = true)]
async fn the_handler_runs_after_the_wait_which_blocks_no_task_and_is_no_part_of_rt() {
    let limit = Limit::per_second(10).pace(secs(1));
    let layer = SentinelLayer::builder(rule("/", limit)).clock(Clock::tokio()).build().unwrap();
    let sentinel = layer.sentinel().clone();
    let starts = Arc::new(Mutex::new(Vec::new()));
    let note = {
        let (starts, sentinel) = (starts.clone(), sentinel.clone());
        move || starts.lock().unwrap().push(sentinel.now())
    };
    let handler = {
        let note = note.clone();
        async move || {
            note();
            tokio::time::sleep(ms(7)).await;
        }
    };
    let app = Router::new().route("/", get(handler)).layer(layer);

    tokio::spawn(tokio::time::sleep(ms(150)).map(move |()| note()));
    join_all((0..3).map(|_| app.clone().oneshot(request("/").body(Body::empty()).unwrap()))).await;
    assert_eq!(*starts.lock().unwrap(), [0, 100, 150, 200].map(ms));
    assert_eq!(sentinel.stats("/").total.rt_sum, ms(21));
}

#[tokio::test]
async fn moving_a_manual_clock_wakes_a_waiting_task() {
    let site = Site::new(Limit::per_second(1).pace(secs(1)));
    assert_eq!(site.status(request("/")), 200);
    let mut task = tokio::spawn(site.app.oneshot(request("/").body(Body::empty()).unwrap()));
    tokio::task::yield_now().await;
    assert!(poll!(&mut task).is_pending());
    site.clock.advance(secs(1));
    assert_eq!(task.await.unwrap().unwrap().status(), 200);
}

#[test]
fn a_token_bucket_starts_full_refills_evenly_and_holds_no_more_than_its_size() {
    let (sentinel, clock) = engine(Limit::per_second(10).burst(5));
    let passes = [secs(0), ms(100) - NANO, ms(100), ms(350), secs(60)].map(|time| {
        clock.set(time);
        admitted(&sentinel, 20)
    });
    assert_eq!(passes, [5, 0, 1, 2, 5]);
    assert_eq!(sentinel.call("job").cost(6).enter().unwrap_err().retry_after(), None);
}

#[test]
fn a_full_bucket_gives_all_its_permits_at_rates_that_divide_a_second_unevenly() {
    for (rate, size) in [(3, 3), (7, 1000), (30_000, 10_000)] {
        let (sentinel, _) = engine(Limit::per_second(rate).burst(size));
        assert_eq!(admitted(&sentinel, size as usize + 50), size as usize, "at {rate}/s");
    }
}

#[test]
fn rounding_costs_a_huge_bucket_under_a_thousandth_of_its_size() {
    for (rate, size) in [(30_000, 50_000), (700_001, 20_000)] {
        let (sentinel, _) = engine(Limit::per_second(rate).burst(size as u64));
        let passes = admitted(&sentinel, size + 50);
        assert!((size - size / 1000..=size).contains(&passes), "{passes} at {rate}/s");
    }
}

#[test]
fn with_pacing_a_request_waits_for_an_empty_bucket() {
    let (sentinel, clock) = engine(Limit::per_second(10).burst(3).pace(secs(1)));
    assert_eq!(admitted(&sentinel, 3), 3);
    let mut fourth = waiter(&sentinel);
    clock.advance(ms(100));
    assert!(has_started(&mut fourth));
}

#[test]
fn a_tiers_bucket_is_larger_in_proportion() {
    let limit = Limit::per_second(10).burst(4).by(Key::named("user")).tier(30, ["ann"]);
    let (sentinel, _) = engine(limit);
    assert_eq!(["ann", "bob"].map(|user| admitted_for(&sentinel, user, 99)), [12, 4]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_token_bucket_agrees_with_counting_tokens(
        rate in 1..300u64,
        size in 1..20u64,
        calls in vec((prop_oneof![Just(0), 0..40u64, 0..2000u64], 1..4u64), 1..150),
    ) {
        let (sentinel, clock) = engine(Limit::per_second(rate).burst(size));
        // In thousandths, so that a millisecond's refill is whole.
        let mut tokens = size * 1000;
        for (pause, cost) in calls {
            clock.advance(ms(pause));
            tokens = (tokens + pause * rate).min(size * 1000);
            match sentinel.call("job").cost(cost as u32).enter() {
                Ok(_) => tokens = tokens.checked_sub(cost * 1000).expect("over size + t × rate"),
                // Each permit's time is rounded up, so a tie may go either way.
                Err(_) => prop_assert!(tokens <= cost * 1000),
            }
        }
    }

    #[test]
    fn starts_are_never_closer_than_the_pace_whoever_cancels(
        steps in vec((0..3u64, prop::option::weighted(0.3, any::<prop::sample::Index>())), 1..150),
    ) {
        let (sentinel, clock) = engine(Limit::per_second(200).pace(ms(40)));
        let (mut waiting, mut starts) = (Vec::<(Duration, Waiter<'_>)>::new(), Vec::new());
        for (pause, cancel) in steps {
            match cancel.filter(|_| !waiting.is_empty()) {
                Some(which) => drop(waiting.remove(which.index(waiting.len()))),
                None => waiting.push((clock.now(), sentinel.call("job").enter_async().boxed())),
            }
            for tick in 0..=pause {
                clock.advance(ms(tick.min(1)));
                waiting.retain_mut(|(since, call)| {
                    assert!(clock.now() <= *since + ms(40), "waited too long");
                    let decision = call.now_or_never();
                    starts.extend(matches!(decision, Some(Ok(_))).then(|| clock.now()));
                    decision.is_none()
                });
            }
        }
        prop_assert_eq!(busiest(&starts, ms(5)), 1);
    }
}

#[test]
fn a_cost_above_the_whole_amount_is_refused_for_good() {
    let (sentinel, _) = engine(Limit::per_second(20).pace(secs(5)));
    assert_eq!(sentinel.call("job").cost(21).enter().unwrap_err().retry_after(), None);
    assert!(sentinel.call("job").cost(20).enter().is_ok());
}
