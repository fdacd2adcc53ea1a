//! What the adaptive limit achieves in front of a simulated pool of workers.

use std::ops::Range;

use tower_sentinel::Adaptive;

use crate::sim::{Guarded, Noise, Phase, Pool, Run, simulate};

/// Each can answer 160 calls a second.
const POOL: Pool = Pool::new(8, 0.05, Noise::Exponential);
const STEADY: Pool = Pool::new(16, 0.1, Noise::Constant);
const SKEWED: Pool = Pool::new(4, 0.025, Noise::LogNormal);
const MIXED: Pool = Pool::new(8, 0.05, Noise::TwoRoutes);

fn run(phases: &[Phase], seed: u64) -> Run {
    simulate(Guarded::by(Adaptive::new()), phases, None, seed)
}

#[track_caller]
fn assert_sheds_well(run: &Run, pool: Pool, span: Range<usize>) {
    let (goodput, p99) = (run.goodput(span.clone()), run.p99(span.clone()) / pool.unloaded_p99());
    assert!(goodput >= 0.9 && p99 <= 3.0, "{pool:?} in {span:?}: goodput {goodput}, p99 {p99}x");
}

#[track_caller]
fn assert_refuses_little(run: &Run, span: Range<usize>) {
    let refused = run.refused(span);
    assert!(refused < 0.001, "refused {refused}");
}

fn holds_for_ten_minutes(load: f64) {
    let run = run(&[POOL.at(load, 600)], 1);
    assert_sheds_well(&run, POOL, 0..600);
    for minute in 1..10 {
        assert_sheds_well(&run, POOL, 60 * minute..60 * (minute + 1));
    }
    let limits = |span: Range<usize>| run.0[span].iter().flat_map(|it| it.limit).sum::<u32>();
    let creep = f64::from(limits(420..600)) / f64::from(limits(60..240));
    assert!(creep < 1.2, "the limit grew {creep} times");
}

#[test]
fn twice_the_capacity_is_shed_for_ten_minutes_without_creep() {
    holds_for_ten_minutes(2.0);
}

#[test]
fn five_times_the_capacity_is_shed_for_ten_minutes_without_creep() {
    holds_for_ten_minutes(5.0);
}

#[test]
fn ten_times_the_capacity_is_shed_for_ten_minutes_without_creep() {
    holds_for_ten_minutes(10.0);
}

#[test]
fn overload_is_shed_whatever_the_size_speed_and_noise_of_the_pool() {
    let pools = [
        (STEADY, 60),
        (SKEWED, 60),
        (Pool::new(1, 0.001, Noise::Exponential), 10),
        (Pool::new(300, 1.0, Noise::LogNormal), 120),
    ];
    for (pool, seconds) in pools {
        assert_sheds_well(&run(&[pool.at(3.0, 2 * seconds)], 2), pool, seconds..2 * seconds);
    }
}

#[test]
fn a_mix_of_fast_and_slow_routes_is_shed() {
    assert_sheds_well(&run(&[MIXED.at(0.5, 30), MIXED.at(5.0, 200)], 3), MIXED, 40..230);
}

#[test]
fn a_service_that_slices_its_time_is_shed() {
    let pool = Pool { time_sliced: true, ..POOL };
    assert_sheds_well(&run(&[pool.at(0.5, 30), pool.at(5.0, 120)], 4), pool, 50..150);
    assert_sheds_well(&run(&[pool.at(5.0, 200)], 4), pool, 100..200);
}

#[test]
fn a_backlog_that_grows_slowly_does_not_become_the_norm() {
    assert_sheds_well(&run(&[POOL.at(0.5, 30), POOL.at(1.1, 400)], 5), POOL, 330..430);
}

#[test]
fn below_seventy_percent_next_to_nothing_is_refused() {
    for pool in [POOL, STEADY, SKEWED, MIXED, Pool::new(1, 0.01, Noise::Exponential)] {
        assert_refuses_little(&run(&[pool.at(0.69, 600)], 6), 0..600);
    }
}

#[test]
fn a_cold_start_on_a_big_slow_pool_refuses_next_to_nothing() {
    for noise in [Noise::Constant, Noise::Exponential, Noise::LogNormal, Noise::TwoRoutes] {
        assert_refuses_little(&run(&[Pool::new(500, 1.0, noise).at(0.65, 60)], 7), 0..60);
    }
}

#[test]
fn health_checks_before_the_first_traffic_do_not_set_the_norm() {
    let door = Guarded::by(Adaptive::new());
    (0..20).for_each(|_| drop(door.sentinel.enter("/healthz")));
    let phases = [Pool::new(500, 1.0, Noise::Exponential).at(0.65, 60)];
    assert_refuses_little(&simulate(door, &phases, None, 12), 0..60);
}

#[test]
fn refusals_stop_when_the_overload_does() {
    for pool in [POOL, STEADY, SKEWED, MIXED] {
        assert_refuses_little(&run(&[pool.at(5.0, 30), pool.at(0.65, 120)], 8), 40..150);
    }
}

#[test]
fn it_settles_within_ten_seconds_when_capacity_halves_or_doubles() {
    for small in [POOL, STEADY] {
        let more_workers = Pool { workers: 2 * small.workers, ..small };
        let quicker = Pool { time: small.time / 2.0, ..small };
        for big in [more_workers, quicker] {
            let phases = [big, small, big].map(|pool| Phase { pool, ..big.at(2.0, 40) });
            let run = run(&phases, 9);
            assert_sheds_well(&run, small, 50..70);
            assert_sheds_well(&run, big, 90..110);
        }
    }
}

#[test]
fn a_service_that_becomes_slower_for_good_is_not_taken_for_overloaded() {
    let slow = Pool::new(100, 0.1, Noise::Exponential);
    let before = Phase { pool: Pool { time: 0.02, ..slow }, ..slow.at(0.65, 20) };
    assert_refuses_little(&run(&[before, slow.at(0.65, 60)], 10), 30..80);
}

#[test]
fn callers_that_time_out_are_served_again() {
    let phases = [POOL.at(0.5, 20), POOL.at(5.0, 100)];
    let run = simulate(Guarded::by(Adaptive::new()), &phases, Some(0.6), 11);
    assert_sheds_well(&run, POOL, 40..120);
}
