use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sentinel::{
    Clock, Counts, Geometry, Limit, ManualClock, Outcome, Rules, Sentinel, SentinelLayer, Stats,
};

use crate::support::{Crew, admitted, engine, finish, ms, resources, rule, secs, seeded, us};

#[test]
fn a_resource_without_a_rule_has_statistics_finer_than_a_millisecond() {
    let (sentinel, clock) = engine(Rules::default());
    for (rt, outcome) in [(us(150), Outcome::Success), (us(50), Outcome::Exception)] {
        let entry = sentinel.enter("job").unwrap();
        clock.advance(rt);
        entry.finish(outcome);
    }
    let _running = sentinel.enter("job").unwrap();

    let stats = sentinel.stats("job");
    let (rt_sum, min_rt) = (us(200), Some(us(50)));
    let expected = Counts { pass: 3, block: 0, complete: 2, exception: 1, rt_sum, min_rt };
    assert_eq!([stats.second, stats.minute, stats.total], [expected; 3]);
    assert_eq!((stats.total.mean_rt(), stats.in_flight), (Some(us(100)), 1));
}

#[test]
fn asking_about_an_unknown_resource_gives_zeros_and_creates_nothing() {
    let (sentinel, _) = engine(Rules::default());
    let stats = sentinel.stats("nothing");
    assert_eq!((stats.total, stats.total.mean_rt()), (Counts::default(), None));
    assert_eq!((sentinel.history("nothing"), sentinel.all_stats()), (vec![], vec![]));
}

#[test]
fn each_resource_counts_requests_and_not_their_cost() {
    let (sentinel, _) = engine(rule("b", Limit::per_second(10)));
    for name in ["b", "b", "a"] {
        drop(sentinel.call(name).cost(7).enter());
    }
    let counts: Vec<_> =
        sentinel.all_stats().iter().map(|stats| (stats.total.pass, stats.total.block)).collect();
    assert_eq!(resources(&sentinel), ["a", "b"]);
    assert_eq!(counts, [(1, 0), (1, 1)]);
}

#[test]
fn only_an_exception_counts_as_one() {
    let (sentinel, _) = engine(Rules::default());
    for outcome in [Outcome::Success, Outcome::ClientError, Outcome::Ignored, Outcome::Exception] {
        finish(&sentinel, 1, outcome);
    }
    let total = sentinel.stats("job").total;
    assert_eq!((total.complete, total.exception), (4, 1));
}

#[test]
fn the_history_has_the_busy_seconds_of_the_last_minute() {
    let (sentinel, clock) = engine(Rules::default());
    for (time, calls) in [(500, 1), (2100, 2), (2900, 3), (60_000, 4)] {
        clock.set(ms(time));
        admitted(&sentinel, calls);
    }
    let history: Vec<_> =
        sentinel.history("job").iter().map(|it| (it.start, it.counts.pass)).collect();
    assert_eq!(history, [(secs(2), 5), (secs(60), 4)]);
}

#[test]
fn the_short_window_can_have_any_geometry() {
    let clock = ManualClock::new();
    let builder = Sentinel::builder(Rules::default()).clock(clock.clone());
    let sentinel = builder.short_window(Geometry::new(3, ms(70)).unwrap()).build().unwrap();
    for time in [0, 69, 70, 209] {
        clock.set(ms(time));
        admitted(&sentinel, 1);
    }
    assert_eq!(sentinel.stats("job").second.pass, 4);
    clock.set(ms(210));
    assert_eq!(sentinel.stats("job").second.pass, 2);
}

#[test]
fn the_layers_builder_sets_the_short_window_too() {
    let (clock, geometry) = (ManualClock::new(), Geometry::new(3, ms(70)).unwrap());
    let builder = SentinelLayer::builder(Rules::default()).clock(clock.clone());
    let sentinel = builder.short_window(geometry).build().unwrap().sentinel().clone();
    admitted(&sentinel, 1);
    for (time, pass) in [(209, 1), (210, 0)] {
        clock.set(ms(time));
        assert_eq!(sentinel.stats("job").second.pass, pass);
    }
}

#[test]
fn percentiles_lie_in_the_range_of_the_true_value_and_leave_with_the_minute() {
    let (sentinel, clock) = engine(Rules::default());
    for rt in [ms(3); 98].into_iter().chain([ms(700); 2]) {
        let _entry = sentinel.enter("job").unwrap();
        clock.advance(rt);
    }
    let histogram = sentinel.stats("job").minute_rt;
    assert!((us(2500)..=ms(5)).contains(&histogram.percentile(50.0).unwrap()));
    assert!((ms(500)..=ms(1000)).contains(&histogram.percentile(99.0).unwrap()));
    let used: Vec<_> = histogram.ranges().filter(|(_, count)| *count > 0).collect();
    assert_eq!(used, [(Some(ms(5)), 98), (Some(secs(1)), 2)]);

    clock.advance(secs(60));
    let Stats { minute_rt, total_rt, .. } = sentinel.stats("job");
    assert_eq!((minute_rt.percentile(50.0), total_rt), (None, histogram));
}

#[tokio::test(start_paused = true)]
async fn tokios_paused_clock_drives_limits_and_response_times() {
    let sentinel = Sentinel::builder(Limit::per_hour(1)).clock(Clock::tokio()).build().unwrap();
    let entry = sentinel.enter("job").unwrap();
    tokio::time::advance(secs(3599)).await;
    drop(entry);
    assert_eq!(admitted(&sentinel, 1), 0);
    tokio::time::advance(secs(1)).await;
    assert_eq!(sentinel.stats("job").total.rt_sum, secs(3599));
    assert_eq!(admitted(&sentinel, 2), 1);
}

#[test]
fn the_system_clock_moves() {
    let sentinel = Sentinel::new(Rules::default()).unwrap();
    let entry = sentinel.enter("job").unwrap();
    std::thread::sleep(ms(2));
    drop(entry);
    assert_ne!(sentinel.stats("job").total.rt_sum, Duration::ZERO);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn every_window_agrees_with_a_log_of_events(
        steps in vec(
            (0..Crew::SIZE, prop_oneof![4 => 0..700u64, 1 => 0..40_000u64], any::<[bool; 3]>()),
            1..60,
        ),
    ) {
        let (sentinel, clock) = engine(Limit::in_flight(3));
        let (crew, none) = (Crew::new(), Counts::default());
        let (mut log, mut running) = (Vec::new(), Vec::new());
        let mut now = 0;
        for (thread, step, [ends, fails, looks]) in steps {
            now += step;
            clock.set(ms(now));
            let event = if let Some((entry, start)) = running.pop_if(|_| ends) {
                let outcome = if fails { Outcome::Exception } else { Outcome::Success };
                crew.run(thread, move || tower_sentinel::Entry::finish(entry, outcome));
                let (rt_sum, exception) = (ms(now - start), fails.into());
                Counts { complete: 1, exception, rt_sum, min_rt: Some(rt_sum), ..none }
            } else {
                let sentinel = sentinel.clone();
                let entry = crew.run(thread, move || sentinel.enter("job").ok());
                let pass = u64::from(entry.is_some());
                running.extend(entry.map(|entry| (entry, now)));
                Counts { pass, block: 1 - pass, ..none }
            };
            log.push((now, event));

            if looks {
                let window = |buckets: u64, length: u64| {
                    let live = log.iter().filter(|(at, _)| at / length + buckets > now / length);
                    live.fold(none, |sum, (_, event)| sum + *event)
                };
                let stats = sentinel.stats("job");
                prop_assert_eq!(stats.second, window(2, 500));
                prop_assert_eq!(stats.minute, window(60, 1000));
                prop_assert_eq!(stats.total, window(1, u64::MAX));
                prop_assert_eq!(stats.in_flight, running.len() as u64);
            }
        }
    }
}
