//! Sentinel's window, warm-up, and limits that relate to other traffic.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sentinel::{Key, Limit, ManualClock, Sentinel, Window};

use crate::support::*;

/// How many calls pass in each of the next seconds, when one is offered every `gap`.
fn each_second(engine: &(Sentinel, ManualClock), gap: Duration, seconds: u64) -> Vec<usize> {
    let start = engine.1.now();
    (1..=seconds).map(|second| offer(engine, gap, start + secs(second)).len()).collect()
}

#[test]
fn sentinels_window_admits_twice_the_limit_across_an_edge() {
    let (sentinel, clock) = engine(Limit::per_second(100).window(Window::Sentinel { buckets: 2 }));
    let passes = [499, 999, 1000, 1999].map(|time| {
        clock.set(ms(time));
        admitted(&sentinel, 150)
    });
    assert_eq!(passes, [100, 0, 100, 0]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn sentinels_window_admits_until_its_last_buckets_hold_the_limit(
        buckets in prop::sample::select(vec![1, 2, 5, 40]),
        amount in 1..200usize,
        keyed: bool,
        bursts in vec((0..400u64, 1..60usize), 1..50),
    ) {
        let limit = Limit::per_second(amount as u64).window(Window::Sentinel { buckets });
        let (sentinel, clock) = engine(if keyed { limit.by(Key::named("user")) } else { limit });
        let mut log: Vec<(u32, usize)> = Vec::new();
        for (pause, calls) in bursts {
            clock.advance(ms(pause));
            let bucket = clock.now().as_millis() as u32 / (1000 / buckets);
            log.retain(|(old, _)| old + buckets > bucket);
            let room = amount - log.iter().map(|(_, passes)| passes).sum::<usize>();
            prop_assert_eq!(admitted_for(&sentinel, "ann", calls), calls.min(room));
            log.push((bucket, calls.min(room)));
        }
    }
}

#[test]
fn warm_up_rises_from_a_third_of_the_rate_to_all_of_it_and_cools_when_idle() {
    let limit = Limit::per_second(300).warm_up(secs(10));
    for limit in [limit.clone().by(Key::named("user")), limit] {
        let engine = engine(limit);
        let passes = each_second(&engine, ms(1), 15);
        assert_eq!(passes[0], 100);
        assert!(passes[..12].is_sorted() && passes[5] < 200, "{passes:?}");
        assert!(passes[12..].iter().all(|count| (285..=300).contains(count)), "{passes:?}");

        engine.1.advance(secs(11));
        assert_eq!(each_second(&engine, ms(1), 1), [100]);
    }
}

#[test]
fn light_traffic_leaves_a_service_cold() {
    let engine = engine(Limit::per_second(300).warm_up(secs(10)));
    assert_eq!(each_second(&engine, ms(100), 30), [10; 30]);
    assert_eq!(engine.0.rule_status()[0].limit, Some(100));
}

#[test]
fn warm_up_to_two_a_second_admits_requests_and_gets_there() {
    let passes = each_second(&engine(Limit::per_second(2).warm_up(secs(10))), ms(100), 30);
    assert!(passes.iter().all(|count| (1..=2).contains(count)), "{passes:?}");
    assert_eq!((passes[0], passes[29]), (1, 2));
}

#[test]
fn warm_up_with_pacing_limits_a_high_rate() {
    let engine = engine(Limit::per_second(5000).warm_up(secs(2)).pace(Duration::ZERO));
    let cold = offer(&engine, us(50), secs(1));
    assert!((1500..=1667).contains(&cold.len()), "{}", cold.len());
    assert_eq!(busiest(&cold, us(600)), 1);
    assert_eq!(each_second(&engine, us(50), 4)[3], 5000);
}

#[test]
fn retry_after_is_true_during_warm_up() {
    for amount in [2, 10, 300] {
        let (sentinel, clock) = engine(Limit::per_second(amount).warm_up(secs(5)));
        for round in 0..60 {
            clock.advance(ms(round * round * 7 % 1900));
            admitted(&sentinel, amount as usize);
            clock.advance(sentinel.enter("job").unwrap_err().retry_after().unwrap());
            assert_eq!(admitted(&sentinel, 1), 1, "at {amount}/s in round {round}");
        }
    }
}

#[test]
fn a_related_rate_gives_way_to_the_other_resource_and_never_refuses_it() {
    let (sentinel, clock) = engine(rule("job", Limit::per_second(3).relate("write")));
    let write = |calls| (0..calls).all(|_| sentinel.enter("write").is_ok());
    assert!(write(2));
    assert_eq!(admitted(&sentinel, 50), 50);
    assert!(write(5));
    assert_eq!(sentinel.enter("job").unwrap_err().retry_after(), Some(secs(1)));
    clock.advance(secs(1));
    assert_eq!(admitted(&sentinel, 1), 1);
}

#[test]
fn a_related_limit_in_flight_works_by_key_and_under_a_wildcard() {
    let (sentinel, _) = engine(Limit::in_flight(1).relate("write").by(Key::named("user")));
    let writes = [(); 2].map(|()| sentinel.call("write").key("user", "ann").enter().unwrap());
    assert_eq!(["ann", "bob"].map(|user| admitted_for(&sentinel, user, 1)), [0, 1]);
    drop(writes);
    assert_eq!(admitted_for(&sentinel, "ann", 1), 1);
}
