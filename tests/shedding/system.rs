//! System protection. The reading of cgroups is tested beside its code, on made-up files.

use tower_sentinel::{Outcome, RuleKind, Sentinel, System};

use crate::ms;
use crate::sim::{Door, Guarded, Noise, Pool, simulate};

const POOL: Pool = Pool::new(8, 0.02, Noise::Exponential);

#[test]
fn under_the_threshold_everything_is_admitted() {
    let door = Guarded::by(System::mean_rt(ms(200)));
    door.waves(50, 4, ms(200), Outcome::Success);
    assert_eq!((door.burst(5000).len(), door.limit()), (5000, None));
}

#[test]
fn over_the_threshold_what_the_service_has_carried_is_admitted() {
    let door = Guarded::by(System::mean_rt(ms(50)));
    assert_eq!(door.waves(50, 10, ms(100), Outcome::Success), 10);

    let held = door.burst(100);
    assert!((10..=20).contains(&held.len()), "{}", held.len());
    assert_eq!(door.sentinel.enter("/work").unwrap_err().kind(), RuleKind::System);
    assert_eq!(door.used(), Some(held.len() as u32));

    drop(held);
    door.waves(500, 2, ms(10), Outcome::Success);
    assert_eq!(door.burst(5000).len(), 5000);
}

#[test]
fn overload_is_shed_without_oscillating_and_only_while_it_lasts() {
    let phases = [POOL.at(0.6, 20), POOL.at(5.0, 120), POOL.at(0.6, 30)];
    let run = simulate(Guarded::by(System::mean_rt(ms(200))), &phases, None, 1);
    assert_eq!((run.refused(0..20), run.refused(150..170)), (0.0, 0.0));
    assert!(run.goodput(30..140) >= 0.9);
    for second in 30..140 {
        let span = second..second + 1;
        assert!(run.goodput(span.clone()) > 0.3 && run.p99(span) < 3.0 * POOL.unloaded_p99());
    }
}

#[test]
fn a_signal_that_stays_high_does_not_wear_the_limit_down() {
    for noise in [Noise::Constant, Noise::LogNormal, Noise::TwoRoutes] {
        let pool = Pool::new(8, 0.05, noise);
        let run = simulate(Guarded::by(System::mean_rt(ms(1))), &[pool.at(3.0, 300)], None, 2);
        assert!(run.goodput(200..300) >= 0.9, "{noise:?}: {}", run.goodput(200..300));
        assert!(run.p99(200..300) <= 3.0 * pool.unloaded_p99());
    }
}

#[test]
fn a_cheap_endpoint_does_not_wreck_the_estimate() {
    let door = Guarded::by(System::mean_rt(ms(1)));
    for wave in 0..200 {
        (0..20).for_each(|_| drop(door.sentinel.enter("/ping")));
        let admitted = door.waves(1, 20, ms(100), Outcome::Success);
        assert!(wave < 100 || admitted == 20, "{admitted} in wave {wave}");
    }
}

#[test]
fn a_service_that_stops_answering_counts_as_slow() {
    let door = Guarded::by(System::mean_rt(ms(200)));
    door.waves(100, 4, ms(10), Outcome::Success);
    let mut hung = Vec::new();
    for _ in 0..100 {
        hung.extend(door.burst(10));
        door.clock.advance(ms(100));
    }
    assert!(hung.len() < 200, "{}", hung.len());
}

#[test]
fn a_new_threshold_takes_effect_on_reload() {
    let door = Guarded::by(System::mean_rt(ms(500)));
    door.waves(50, 4, ms(100), Outcome::Success);
    door.sentinel.reload(System::mean_rt(ms(50))).unwrap();
    assert!(door.burst(100).len() < 10);
}

#[cfg(target_os = "linux")]
#[test]
fn the_load_average_is_read_from_the_host() {
    let door = Guarded::by(System::load(1e9));
    door.waves(50, 4, ms(100), Outcome::Success);
    assert_eq!(door.burst(2000).len(), 2000);
}

#[test]
fn a_signal_of_the_host_either_works_or_is_an_error_that_names_the_field() {
    for (rule, field) in [(System::cpu(0.9), "system.cpu"), (System::load(8.0), "system.load")] {
        match Sentinel::new(rule) {
            Ok(sentinel) => assert!(cfg!(target_os = "linux") && sentinel.enter("/work").is_ok()),
            Err(error) => assert_eq!(error.field(), field),
        }
    }
}
