use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_sentinel::{Outcome, RtHistogram, Rules};

use crate::support::{Engine, SECOND};

fn histogram_of(times: &[Duration]) -> RtHistogram {
    let engine = Engine::new(Rules::builder());
    times.iter().for_each(|rt| engine.finish("job", 1, *rt, Outcome::Success));
    engine.sentinel.stats("job").total_rt
}

fn range_of(time: Duration) -> usize {
    RtHistogram::default()
        .ranges()
        .position(|(bound, _)| bound.is_none_or(|bound| time <= bound))
        .unwrap()
}

/// Spread evenly over the orders of magnitude from 1 µs to 50 s.
fn times() -> impl Strategy<Value = Vec<Duration>> {
    let time = (0.0..7.7).prop_map(|power| Duration::from_micros(10_f64.powf(power) as u64));
    prop::collection::vec(time, 1..100)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_percentile_is_close_to_the_true_one_and_in_its_range(mut times in times(), percent in 1..=100_usize) {
        let estimate = histogram_of(&times).percentile(percent as f64).unwrap();
        times.sort();
        let exact = times[(times.len() * percent).div_ceil(100) - 1];
        let error = estimate.div_duration_f64(exact.max(Duration::from_micros(10))) - 1.0;
        prop_assert!(error.abs() < 0.16, "{:?} for {:?}", estimate, exact);
        prop_assert_eq!(range_of(estimate), range_of(exact), "{:?} for {:?}", estimate, exact);
    }

    #[test]
    fn histograms_add_up_to_that_of_all_their_calls(a in times(), b in times()) {
        prop_assert_eq!(histogram_of(&a) + histogram_of(&b), histogram_of(&[a, b].concat()));
    }
}

#[test]
fn a_percentile_at_the_edge_of_a_range_stays_in_it() {
    for fast in 1..100 {
        let times = [vec![Duration::from_millis(1); fast], vec![SECOND; 100 - fast]].concat();
        let estimate = histogram_of(&times).percentile(fast as f64);
        assert_eq!(estimate, histogram_of(&times[..1]).percentile(50.0), "p{fast}");
    }
}

#[test]
fn there_is_no_percentile_without_calls_and_none_above_a_minute() {
    assert_eq!(histogram_of(&[]).percentile(50.0), None);
    assert_eq!(histogram_of(&[3_600 * SECOND]).percentile(99.0), Some(60 * SECOND));
}

#[test]
fn the_minute_forgets_old_response_times_and_the_total_keeps_them() {
    let engine = Engine::new(Rules::builder());
    engine.finish("job", 1, SECOND, Outcome::Success);
    let estimate = engine.sentinel.stats("job").minute_rt.percentile(100.0);
    assert_eq!(estimate.map(range_of), Some(range_of(SECOND)));

    engine.clock.advance(60 * SECOND);
    let stats = engine.sentinel.stats("job");
    assert_eq!(stats.minute_rt.percentile(100.0), None);
    assert_eq!(stats.total_rt.percentile(100.0), estimate);
}

#[test]
fn more_calls_than_a_threads_own_counters_hold_are_all_counted() {
    let engine = Engine::new(Rules::builder());
    (0..140).for_each(|_| engine.call("job", 1000));
    let stats = engine.sentinel.stats("job");
    assert_eq!(
        (stats.total.complete, stats.in_flight, stats.minute_rt.ranges().next().unwrap().1),
        (140_000, 0, 140_000)
    );
}
