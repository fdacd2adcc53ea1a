//! The promises, with threads that really race.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use tower_sentinel::{Breaker, Entry, Key, Limit, Outcome, Rules};

use crate::support::*;

/// Runs `work` on several threads at once, and gathers what they return.
fn race<T: Send>(threads: usize, work: impl Fn(usize) -> Vec<T> + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(threads), &work);
    thread::scope(|scope| {
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        let running: Vec<_> = (0..threads).map(spawn).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn on_a_frozen_clock_exactly_the_limit_passes() {
    for amount in [100, 20_000] {
        let limit = Limit::per_second(amount);
        for limit in [limit.clone().by(Key::named("user")), limit.clone().burst(amount), limit] {
            let (sentinel, _) = engine(limit);
            let passes = race(32, |_| vec![admitted_for(&sentinel, "ann", 1000)]);
            assert_eq!(passes.iter().sum::<usize>(), amount as usize);
        }
    }
}

#[test]
fn of_a_hundred_held_calls_exactly_four_run() {
    let (sentinel, _) = engine(Limit::in_flight(4));
    let held: Vec<Entry> = race(20, |_| (0..5).flat_map(|_| sentinel.enter("job")).collect());
    assert_eq!((held.len(), sentinel.stats("job").in_flight), (4, 4));
}

#[test]
fn no_refusal_rests_on_a_permit_that_another_rule_gives_back() {
    let never = Limit::per_second(0).when(Key::named("user"), ["bob"]);
    let (sentinel, _) = engine(rule("*", Limit::in_flight(1)).rule("*", never));
    let passes = race(4, |thread| {
        vec![admitted_for(&sentinel, if thread == 0 { "ann" } else { "bob" }, 10_000)]
    });
    assert_eq!(passes, [10_000, 0, 0, 0]);
}

#[test]
fn totals_equal_the_calls_made_across_thousands_of_bucket_edges() {
    let (sentinel, clock) = engine(Limit::per_second(8));
    let passes = race(4, |thread| {
        let call = |number: usize| {
            clock.advance(ms(100));
            if thread == 0 && number.is_multiple_of(64) {
                sentinel.stats("job");
            }
            sentinel.enter("job").ok().map(|entry| entry.finish(Outcome::Exception))
        };
        (0..10_000).filter_map(call).collect()
    });
    let (stats, passes) = (sentinel.stats("job"), passes.len() as u64);
    let total = stats.total;
    assert_eq!([total.pass, total.complete, total.exception], [passes; 3]);
    assert_eq!((total.block, stats.in_flight), (40_000 - passes, 0));
}

#[test]
fn the_minute_window_loses_nothing_at_its_edges() {
    let (sentinel, clock) = engine(Rules::default());
    race(4, |_| (0..10_000).map(|_| (clock.advance(us(1400)), admitted(&sentinel, 1))).collect());
    let stats = sentinel.stats("job");
    assert_eq!((stats.minute, stats.minute.complete), (stats.total, 40_000));
}

#[test]
fn threads_that_end_leave_their_counts_their_entries_and_their_unused_permits() {
    let (sentinel, _) = engine(rule("*", Limit::per_hour(1000)).rule("*", Limit::in_flight(200)));
    let enter = |_| race(4, |_| vec![sentinel.enter("job").unwrap()]);
    let orphans: Vec<Entry> = (0..50).flat_map(enter).collect();
    assert_eq!((admitted(&sentinel, 1), sentinel.stats("job").in_flight), (0, 200));

    drop(orphans);
    assert_eq!(admitted(&sentinel, 1000), 800);
    assert_eq!(sentinel.stats("job").total.complete, 1000);
}

#[test]
fn entries_that_end_on_other_threads_are_all_counted() {
    let (sentinel, _) = engine(Limit::in_flight(5));
    let swap = std::sync::Mutex::new(None);
    race(4, |_| {
        let pass_on = |_| {
            let others = swap.lock().unwrap().replace(sentinel.enter("job").unwrap());
            drop(others);
        };
        (0..5000).map(pass_on).collect()
    });
    drop(swap);
    let stats = sentinel.stats("job");
    assert_eq!((stats.total.pass, stats.total.complete, stats.in_flight), (20_000, 20_000, 0));
}

#[test]
fn a_half_open_breaker_lets_exactly_its_probes_through() {
    let (sentinel, clock) = engine(Breaker::error_count(1).probes(3));
    finish(&sentinel, 1, Outcome::Exception);
    clock.advance(secs(10));
    let probes: Vec<Entry> = race(8, |_| (0..100).flat_map(|_| sentinel.enter("job")).collect());
    assert_eq!(probes.len(), 3);
}

/// A call that was decided at some time from `from` to `to`.
struct Decision {
    from: Duration,
    to: Duration,
    admitted: bool,
}

#[test]
fn on_a_moving_clock_a_limit_is_never_exceeded_and_refuses_only_when_full() {
    for (amount, keyed) in [(5, false), (400, false), (2000, false), (50, true)] {
        let limit = Limit::per_second(amount);
        let limit = if keyed { limit.by(Key::named("user")) } else { limit };
        // The second rule never binds, and puts batches of its own in the way.
        let (sentinel, clock) = engine(rule("*", limit).rule("*", Limit::per_second(1_000_000)));
        let decisions = race(4, |_| {
            let call = |_| {
                clock.advance(secs(1) / (2 * amount as u32));
                let from = clock.now();
                let admitted = admitted_for(&sentinel, "ann", 1) == 1;
                Decision { from, to: clock.now(), admitted }
            };
            (0..8000).map(call).collect()
        });
        let (mut passed, refused): (Vec<_>, Vec<_>) =
            decisions.into_iter().partition(|it| it.admitted);
        assert!(!refused.is_empty() && passed.len() > amount as usize);

        passed.sort_by_key(|it| it.from);
        for (at, first) in passed.iter().enumerate().step_by(1 + amount as usize / 100) {
            let end = first.from + secs(1);
            let inside =
                passed[at..].iter().take_while(|it| it.from < end).filter(|it| it.to < end);
            assert!(inside.count() <= amount as usize, "over {amount}/s from {:?}", first.from);
        }

        let mut ends: Vec<_> = passed.iter().map(|it| it.to).collect();
        ends.sort();
        for refusal in refused {
            let begun = passed.partition_point(|it| it.from <= refusal.to);
            let expired = ends.partition_point(|to| *to + ms(1040) <= refusal.from);
            assert!(
                begun - expired >= amount as usize,
                "{amount}/s had room at {:?}",
                refusal.from
            );
        }
    }
}
