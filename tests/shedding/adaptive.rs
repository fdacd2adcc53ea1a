//! How the adaptive limit treats each kind of call, and how it combines with the rest.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, Response, StatusCode};
use futures_util::{FutureExt, stream};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{
    Adaptive, Key, ManualClock, Outcome, RuleKind, Sentinel, SentinelLayer, System,
};

use crate::ms;
use crate::sim::{Door, Guarded, Noise, Pool, simulate};

const POOL: Pool = Pool::new(10, 0.01, Noise::Constant);

/// Leaves the rule in the midst of shedding for a pool of ten workers, with nothing in flight.
fn shedding(rule: Adaptive) -> Guarded {
    let door = Guarded::by(rule);
    simulate(door.clone(), &[POOL.at(0.5, 1), POOL.at(3.0, 3)], None, 1);
    door
}

fn limit(door: &Guarded) -> u32 {
    door.limit().unwrap()
}

#[test]
fn a_refusal_names_the_kind_and_the_status_shows_the_limit_and_its_use() {
    let door = shedding(Adaptive::new());
    let held = door.burst(100);
    assert!((5..30).contains(&held.len()));
    assert_eq!((door.limit(), door.used()), (Some(held.len() as u32), Some(held.len() as u32)));

    let blocked = door.sentinel.enter("/work").unwrap_err();
    assert_eq!((blocked.kind(), blocked.retry_after()), (RuleKind::Adaptive, Some(ms(1000))));
    drop(held);
    assert_eq!(door.used(), Some(0));
}

#[test]
fn the_limit_stays_between_min_and_max() {
    assert_eq!(Guarded::by(Adaptive::new().max(7)).burst(100).len(), 7);
    assert_eq!(Guarded::by(Adaptive::new().min(3000)).burst(5000).len(), 3000);

    let door = Guarded::by(Adaptive::new().min(40).max(200));
    let run = simulate(door, &[POOL.at(0.5, 1), POOL.at(3.0, 20)], None, 1);
    assert!(run.0.iter().all(|second| (40..=200).contains(&second.limit.unwrap())));
    assert!(run.0[20].limit < Some(100));
}

#[test]
fn a_burst_on_a_quiet_service_that_copes_is_admitted() {
    let door = Guarded::by(Adaptive::new());
    door.waves(1000, 1, ms(10), Outcome::Success);
    for _ in 0..50 {
        assert_eq!(door.waves(1, 800, ms(10), Outcome::Success), 800);
    }
}

#[test]
fn the_limit_grows_past_its_start_for_a_service_that_copes() {
    let door = Guarded::by(Adaptive::new());
    assert_eq!(door.waves(40, 3000, ms(100), Outcome::Success), 3000);
}

#[test]
fn quick_failures_and_ignored_calls_do_not_move_the_limit() {
    for outcome in [Outcome::Exception, Outcome::Ignored] {
        let door = shedding(Adaptive::new());
        door.waves(1000, 50, ms(1), outcome);
        assert!((10..30).contains(&limit(&door)), "{outcome:?}: {}", limit(&door));
    }
}

#[test]
fn cancelled_calls_lower_the_limit_and_free_their_places() {
    let door = shedding(Adaptive::new());
    let layer = SentinelLayer::with_sentinel(door.sentinel.clone());
    let hangs = |_| std::future::pending::<Result<Response<Body>, Infallible>>();
    let service = layer.layer(service_fn(hangs));
    for _ in 0..100 {
        let request = || Box::pin(service.clone().oneshot(Request::new(Body::empty())));
        let mut calls: Vec<_> = (0..30).map(|_| request()).collect();
        calls.retain_mut(|call| call.now_or_never().is_none());
        door.clock.advance(ms(200));
    }
    assert_eq!((door.limit(), door.used()), (Some(1), Some(0)));

    assert_eq!(door.waves(200, 50, ms(10), Outcome::Success), 50);
}

#[test]
fn calls_that_never_end_do_not_shut_others_out() {
    let door = shedding(Adaptive::new());
    let _stuck = door.burst(100);
    assert_eq!(door.waves(50, 20, ms(10), Outcome::Success), 0);
    assert_eq!(door.waves(1000, 20, ms(10), Outcome::Success), 20);
}

#[tokio::test]
async fn an_open_stream_holds_no_place() {
    let layer = SentinelLayer::new(Adaptive::new().max(1));
    let service = layer.layer(service_fn(|_| async {
        let body = Body::from_stream(stream::pending::<Result<String, Infallible>>());
        Ok::<_, Infallible>(Response::new(body))
    }));
    let mut streams = Vec::new();
    for _ in 0..3 {
        streams.push(service.clone().oneshot(Request::new(Body::empty())).await.unwrap());
    }
    assert!(streams.iter().all(|response| response.status() == StatusCode::OK));
}

#[test]
fn a_reload_keeps_the_limit_and_the_calls_in_flight_and_applies_new_bounds() {
    let door = shedding(Adaptive::new());
    let (before, held) = (limit(&door), door.burst(4));
    door.sentinel.reload(Adaptive::new().max(500)).unwrap();
    assert_eq!((door.limit(), door.used()), (Some(before), Some(4)));

    door.sentinel.reload(Adaptive::new().max(4)).unwrap();
    assert!(door.burst(1).is_empty());
    drop(held);
    assert_eq!(door.burst(10).len(), 4);
}

#[test]
fn in_shadow_it_counts_refusals_and_makes_none() {
    let door = Guarded::by(Adaptive::new().shadow());
    let run = simulate(door.clone(), &[POOL.at(0.5, 1), POOL.at(3.0, 3)], None, 1);
    assert_eq!(run.refused(0..4), 0.0);
    assert!(door.sentinel.rule_status()[0].refused_in_shadow > 1000);
}

#[test]
fn each_key_has_its_own_limit_and_is_forgotten_when_unused() {
    let door = shedding(Adaptive::new().by(Key::Resource));
    assert!(door.burst(100).len() < 30);
    let others: Vec<_> = (0..100).flat_map(|_| door.sentinel.enter("/other")).collect();
    assert_eq!(others.len(), 100);

    door.clock.advance(ms(120_000));
    assert_eq!(door.sentinel.rule_status()[0].keys, Some(1));
}

#[test]
fn no_call_allocates_from_calm_through_overload_and_back() {
    for door in [Guarded::by(Adaptive::new()), Guarded::by(System::mean_rt(ms(20)))] {
        let mut held = Vec::with_capacity(2000);
        // Ten workers, so the calls of a wave take 10 ms for every ten.
        let mut waves = |times, calls| {
            (0..times).fold(0, |refused, _| {
                held.extend((0..calls).filter_map(|_| door.sentinel.enter("/work").ok()));
                door.clock.advance(ms(held.len().max(10) as u64));
                refused + calls - held.drain(..).count()
            })
        };
        // Long enough for the statistics to have made room for their history.
        waves(110, 5);
        let allocations = allocation_counter::measure(|| {
            waves(500, 5);
            assert!(waves(100, 2000) > 0);
            assert_eq!(waves(1000, 1), 0);
        });
        assert_eq!(allocations.count_total, 0);
    }
}

#[test]
fn threads_never_exceed_the_limit_and_leave_nothing_in_flight() {
    let sentinel = Sentinel::builder(Adaptive::new().max(5)).clock(ManualClock::new());
    let sentinel = sentinel.build().unwrap();
    let held: Vec<_> = std::thread::scope(|scope| {
        let burst = || (0..100).flat_map(|_| sentinel.enter("/work")).collect::<Vec<_>>();
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(burst)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(held.len(), 5);
    drop(held);
    assert_eq!(sentinel.rule_status()[0].used, Some(0));
}

#[test]
fn a_clock_that_stands_still_or_steps_back_breaks_nothing() {
    let door = shedding(Adaptive::new());
    for step in 0..2000 {
        let held = door.burst(40);
        assert!(!held.is_empty());
        door.clock.set(ms([4000, 4000, 2400][step % 3]));
    }
    assert_eq!(door.used(), Some(0));
}

#[test]
fn spells_of_slow_calls_on_a_service_without_a_queue_are_no_overload() {
    for (slow_route, slow_per_second) in [("/slow", 50.0), ("/fast", 50.0), ("/slow", 500.0)] {
        let (door, mut rng) = (Guarded::by(Adaptive::new()), fastrand::Rng::with_seed(3));
        let (mut running, mut now, mut calls, mut refused) =
            (std::collections::BTreeMap::new(), 0.0, 0, 0);
        while now < 300.0 {
            let slow = if now % 60.0 >= 50.0 { slow_per_second } else { 0.0 };
            now += Noise::Exponential.draw(&mut rng).1 / (200.0 + slow);
            let time = std::time::Duration::from_secs_f64(now);
            while let Some(first) = running.first_entry().filter(|it| *it.key() <= time) {
                door.clock.set(*first.key());
                drop(first.remove());
            }
            door.clock.set(time);
            let (route, rt) =
                if rng.f64() * (200.0 + slow) < slow { (slow_route, 1000) } else { ("/fast", 5) };
            calls += 1;
            match door.sentinel.enter(route) {
                Ok(entry) => drop(running.insert(time + ms(rt), entry)),
                Err(_) => refused += 1,
            }
        }
        assert!(refused * 1000 < calls, "{slow_route} at {slow_per_second}: {refused} of {calls}");
    }
}

/// 100,000 calls a second, at which most are not timed.
fn keep_busy(door: &Guarded) {
    door.waves(2000, 10, Duration::from_micros(100), Outcome::Success);
}

#[test]
fn a_very_busy_service_has_every_call_counted_wherever_and_however_it_ends() {
    let door = Guarded::by(Adaptive::new());
    for outcome in [Outcome::Success, Outcome::Exception] {
        keep_busy(&door);
        let (few, many) = (door.burst(5), door.burst(300));
        std::thread::spawn(move || few.into_iter().for_each(|it| it.finish(outcome)))
            .join()
            .unwrap();
        assert_eq!(door.used(), Some(300));
        drop(many);
        keep_busy(&door);
        let few = door.burst(5);
        std::thread::spawn(move || few.into_iter().for_each(|it| it.finish(outcome)))
            .join()
            .unwrap();
        assert_eq!(door.used(), Some(0));
    }
    let door = Guarded::by(Adaptive::new().max(20));
    keep_busy(&door);
    assert_eq!(door.burst(100).len(), 20);
}

#[test]
fn a_very_busy_service_is_left_alone_until_it_is_overloaded() {
    for pool in [Pool::new(16, 0.0002, Noise::Exponential), Pool::new(400, 0.005, Noise::TwoRoutes)]
    {
        let run =
            simulate(Guarded::by(Adaptive::new()), &[pool.at(0.65, 4), pool.at(2.0, 4)], None, 1);
        assert_eq!(run.refused(0..4), 0.0, "{pool:?}");
        assert!(run.goodput(6..8) > 0.9 && run.p99(6..8) < 3.0 * pool.unloaded_p99(), "{pool:?}");
    }
}
