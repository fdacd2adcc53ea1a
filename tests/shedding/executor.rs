//! Handlers that keep the executor busy. They move a manual clock instead of spinning.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::oneshot;
use tokio::task::{JoinSet, yield_now};
use tower_sentinel::{Adaptive, IntoRules, ManualClock, Outcome, System};

use crate::ms;
use crate::sim::{Guarded, Noise, p99};

struct Found {
    refused: f64,
    goodput: f64,
    p99: f64,
}

/// The time to wait, to spin, and to wait again.
type Handler = [Duration; 3];

/// Timers that go off only when the executor has a moment.
type Timers = Arc<Mutex<Vec<(Duration, oneshot::Sender<()>)>>>;

async fn handle([before, spin, after]: Handler, clock: &ManualClock, timers: Timers) {
    let pause = async |time: Duration| {
        if !time.is_zero() {
            let (timer, gone_off) = oneshot::channel();
            timers.lock().unwrap().push((clock.now() + time, timer));
            gone_off.await.unwrap_err();
        }
    };
    pause(before).await;
    clock.advance(spin);
    pause(after).await;
}

/// When the call was sent, and its time unless it was refused.
async fn call(
    Guarded { sentinel, clock }: Guarded,
    handler: Handler,
    timers: Timers,
    sent: Duration,
) -> (Duration, Option<f64>) {
    let route = format!("{handler:?}");
    let call =
        sentinel.call(&route).run_with(handle(handler, &clock, timers), |()| Outcome::Success);
    (sent, call.await.ok().map(|()| (clock.now() - sent).as_secs_f64()))
}

/// If all the calls wait for timers, moves on to the first of those, or to the `next` arrival.
fn skip_idle_time(clock: &ManualClock, timers: &Timers, calls: usize, next: Duration) {
    let timers = timers.lock().unwrap();
    if calls == timers.len() {
        clock.set(timers.iter().map(|(time, _)| *time).fold(next, Duration::min).max(clock.now()));
    }
}

/// Runs each load for so many seconds, and judges the second half of the last. Calls are sent at each
/// `tick`. As with sockets, they are seen only when the executor has a moment.
fn run(rules: impl IntoRules, handler: Handler, tick: Duration, phases: &[(f64, u64)]) -> Found {
    let (door, timers, spin, mut log) =
        (Guarded::by(rules), Timers::default(), handler[1], Vec::new());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (mut rng, mut due, mut end, mut calls) =
        (Rng::with_seed(1), Duration::ZERO, Duration::ZERO, JoinSet::new());
    let sent = |due: Duration| tick * due.div_duration_f64(tick).ceil() as u32;
    runtime.block_on(async {
        for &(load, seconds) in phases.iter().chain(&[(phases.last().unwrap().0, 1)]) {
            end += Duration::from_secs(seconds);
            while due < end {
                log.extend(std::iter::from_fn(|| calls.try_join_next()).map(Result::unwrap));
                skip_idle_time(&door.clock, &timers, calls.len(), sent(due));
                while let sent = sent(due)
                    && sent <= door.clock.now()
                {
                    calls.spawn(call(door.clone(), handler, timers.clone(), sent));
                    due += spin.mul_f64(Noise::Exponential.draw(&mut rng).1 / load);
                }
                timers.lock().unwrap().retain(|(time, _)| *time > door.clock.now());
                yield_now().await;
            }
        }
    });
    let end = end - Duration::from_secs(1);
    let half = Duration::from_secs(phases.last().unwrap().1) / 2;
    let judged: Vec<_> =
        log.into_iter().filter(|(due, _)| (end - half..end).contains(due)).collect();
    let answers: Vec<f64> = judged.iter().filter_map(|(_, time)| *time).collect();
    Found {
        refused: 1.0 - answers.len() as f64 / judged.len() as f64,
        goodput: (spin * answers.len() as u32).div_duration_f64(half),
        p99: p99(answers),
    }
}

const NONE: Duration = Duration::ZERO;

/// Each with the seconds to run it for.
const HANDLERS: [(Handler, u64); 8] = [
    ([NONE, Duration::from_micros(200), NONE], 2),
    ([NONE, ms(2), NONE], 8),
    ([NONE, ms(20), NONE], 40),
    ([NONE, ms(2), ms(20)], 8),
    ([ms(20), ms(2), NONE], 8),
    ([ms(5), ms(1), ms(5)], 6),
    ([ms(200), ms(2), NONE], 30),
    ([ms(50), ms(20), NONE], 40),
];

#[test]
fn a_backlog_in_the_executor_is_shed() {
    for (handler, seconds) in HANDLERS {
        for phases in [&[(3.0, seconds)][..], &[(0.5, 1), (10.0, seconds)]] {
            let Found { goodput, p99, .. } = run(Adaptive::new(), handler, ms(1), phases);
            let most = (5 * handler.iter().sum::<Duration>()).max(ms(40)).as_secs_f64();
            assert!(goodput >= 0.9 && p99 <= most, "{handler:?} {phases:?}: {goodput}, {p99}");
        }
    }
}

#[test]
fn overload_that_comes_in_bursts_leaves_the_cpu_busy() {
    let Found { goodput, p99, .. } =
        run(Adaptive::new(), [NONE, ms(2), NONE], ms(100), &[(4.0, 20)]);
    assert!(goodput >= 0.85 && p99 <= 0.2, "{goodput}, {p99}");
}

#[test]
fn a_busy_executor_that_copes_is_left_alone_also_after_an_overload() {
    for (handler, seconds) in HANDLERS {
        for phases in [&[(0.65, 4 * seconds)][..], &[(5.0, seconds), (0.65, 4 * seconds)]] {
            let refused = run(Adaptive::new(), handler, ms(1), phases).refused;
            assert!(refused < 0.001, "{handler:?} {phases:?}: {refused}");
        }
    }
}

#[test]
fn the_executors_lag_counts_towards_a_system_rules_response_time() {
    let Found { goodput, p99, .. } =
        run(System::mean_rt(ms(50)), [NONE, ms(2), NONE], ms(1), &[(0.5, 1), (3.0, 10)]);
    assert!(goodput >= 0.9 && p99 <= 0.04, "{goodput}, {p99}");
}

#[tokio::test]
async fn one_burst_on_an_idle_executor_is_admitted() {
    let door = Guarded::by(Adaptive::new());
    for calls in [1, 1, 1, 1, 200, 1, 1, 1, 200] {
        let call = |Guarded { sentinel, clock }| async move {
            sentinel.call("work").enter_async().await.map(|_entry| clock.advance(ms(2))).is_ok()
        };
        let burst: JoinSet<_> = (0..calls).map(|_| call(door.clone())).collect();
        assert!(burst.join_all().await.into_iter().all(|is_served| is_served));
        door.clock.advance(ms(500));
    }
}

#[tokio::test]
async fn a_backlog_that_stands_on_a_fixed_number_of_connections_is_shed() {
    let door = Guarded::by(Adaptive::new());
    let connection = |Guarded { sentinel, clock }| async move {
        while clock.now() < ms(3000) {
            let Ok(entry) = sentinel.call("work").enter_async().await else { return true };
            clock.advance(ms(2));
            drop(entry);
            yield_now().await;
        }
        false
    };
    let connections: JoinSet<_> = (0..100).map(|_| connection(door.clone())).collect();
    let refused = connections.join_all().await.into_iter().filter(|it| *it).count();
    assert!((80..100).contains(&refused), "{refused}");
}

#[test]
fn bursts_that_the_executor_gets_through_are_admitted() {
    let found = run(Adaptive::new(), [NONE, ms(2), NONE], ms(100), &[(0.6, 20)]);
    assert!(found.refused < 0.001, "{}", found.refused);
}

#[tokio::test]
async fn calls_that_hang_during_an_overload_do_not_shut_the_others_out() {
    let door = Guarded::by(Adaptive::new());
    let call = |Guarded { sentinel, clock }| async move {
        sentinel.call("work").enter_async().await.map(|_entry| clock.advance(ms(2))).is_ok()
    };
    for calls in [1, 1, 1, 1, 50, 500] {
        (0..calls).map(|_| call(door.clone())).collect::<JoinSet<_>>().join_all().await;
    }
    let hung: Vec<_> = std::iter::from_fn(|| door.sentinel.enter("work").ok()).collect();
    assert!(hung.len() < 100);
    door.clock.advance(ms(100));
    assert!(call(door.clone()).await || call(door.clone()).await);
}

/// The share of the calls that are refused, of those due from `from` on. Each flow has a handler, a rate
/// and its span in seconds.
fn refused_of_mix(flows: &[(Handler, f64, std::ops::Range<f64>)], from: f64) -> f64 {
    let (door, timers, mut rng) =
        (Guarded::by(Adaptive::new()), Timers::default(), Rng::with_seed(1));
    let mut due = Vec::new();
    for (handler, rate, span) in flows {
        let times = std::iter::successors(Some(span.start), |it| {
            Some(it + Noise::Exponential.draw(&mut rng).1 / rate)
        });
        due.extend(
            times.take_while(|it| *it < span.end).map(|it| (Duration::from_secs_f64(it), *handler)),
        );
    }
    due.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    let (mut calls, mut log) = (JoinSet::new(), Vec::new());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        while let Some(&(next, _)) = due.last() {
            log.extend(std::iter::from_fn(|| calls.try_join_next()).map(Result::unwrap));
            skip_idle_time(&door.clock, &timers, calls.len(), next);
            while let Some((sent, handler)) = due.pop_if(|(time, _)| *time <= door.clock.now()) {
                calls.spawn(call(door.clone(), handler, timers.clone(), sent));
            }
            timers.lock().unwrap().retain(|(time, _)| *time > door.clock.now());
            yield_now().await;
        }
    });
    log.retain(|(sent, _)| sent.as_secs_f64() >= from);
    log.iter().filter(|(_, time)| time.is_none()).count() as f64 / log.len() as f64
}

#[test]
fn a_few_heavy_calls_among_light_ones_are_no_overload_until_there_are_too_many() {
    for (rate, heavy) in [(10.0, 30), (3.0, 100), (1.0, 300)] {
        let mix = |load: f64, seconds| {
            let light = ([NONE, Duration::from_micros(500), NONE], load * 600.0, 0.0..seconds);
            refused_of_mix(
                &[light, ([NONE, ms(heavy), NONE], load * rate, 0.0..seconds)],
                seconds / 4.0,
            )
        };
        let (calm, overloaded) = (mix(1.0, 120.0), mix(5.0, 20.0));
        assert!(calm < 0.001 && overloaded > 0.5, "{heavy} ms: {calm}, {overloaded}");
    }
}

#[test]
fn calls_that_only_wait_are_admitted_soon_after_an_overload() {
    for (rate, wait) in [(200.0, 200), (20.0, 3000)] {
        let waiting = ([NONE, Duration::from_micros(50), ms(wait)], rate, 6.0..30.0);
        assert_eq!(
            refused_of_mix(&[([NONE, ms(2), NONE], 1500.0, 0.0..5.0), waiting], 7.0),
            0.0,
            "{wait}"
        );
    }
}
