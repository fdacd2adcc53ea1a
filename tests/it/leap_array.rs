use std::thread;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sentinel::{Bucket, Counts, Geometry, LeapArray};

use crate::support::{ms, secs, seeded, us};

fn passes(pass: u64) -> Counts {
    Counts { pass, ..Counts::default() }
}

#[test]
fn the_default_is_two_buckets_of_half_a_second() {
    let geometry = LeapArray::default().geometry();
    assert_eq!((geometry.buckets(), geometry.bucket_length()), (2, ms(500)));
    for (time, slot, start) in [(1200, 0, 1000), (1700, 1, 1500), (2200, 0, 2000)] {
        assert_eq!((geometry.slot(ms(time)), geometry.bucket_start(ms(time))), (slot, ms(start)));
    }
}

#[test]
fn a_bucket_leaves_the_sum_when_its_slot_comes_round() {
    let window = LeapArray::default();
    window.add(ms(1200), passes(5));
    window.add(ms(1700), passes(3));
    assert_eq!([1700, 1999, 2000, 2500].map(|time| window.sum(ms(time)).pass), [8, 8, 3, 0]);

    window.add(ms(2200), passes(1));
    let live = [(1500, 3), (2000, 1)].map(|(at, n)| Bucket { start: ms(at), counts: passes(n) });
    assert_eq!(window.buckets(ms(2200)).collect::<Vec<_>>(), live);
}

#[test]
fn a_slot_is_clean_however_often_it_is_reused() {
    let window = LeapArray::new(Geometry::new(1, ms(1)).unwrap());
    window.add(ms(0), Counts { block: 9, min_rt: Some(us(1)), ..Counts::default() });
    for time in 1..2000 {
        window.add(ms(time), passes(1));
        assert_eq!(window.sum(ms(time)), passes(1), "at {time} ms");
    }
}

#[test]
fn counters_saturate_and_the_latest_time_overflows_nothing() {
    let window = LeapArray::new(Geometry::new(3, us(1)).unwrap());
    window.add(Duration::MAX, passes(u64::MAX));
    window.add(Duration::MAX, passes(1));
    assert_eq!(window.sum(Duration::MAX), passes((1 << 56) - 1));
}

#[test]
fn an_impossible_geometry_is_an_error_that_shows_it() {
    for (buckets, length) in [(0, ms(1)), (100_001, ms(1)), (2, ms(0)), (2, secs(86_401))] {
        let error = Geometry::new(buckets, length).unwrap_err().to_string();
        assert!(error.ends_with(&format!("not {buckets} of {length:?}")), "{error}");
    }
}

#[test]
fn threads_that_race_to_claim_slots_lose_nothing() {
    let window = LeapArray::new(Geometry::new(5000, ms(1)).unwrap());
    // Every slot holds an old bucket, which must be gone from the sum.
    (0..5000).for_each(|time| window.add(ms(time), passes(1000)));
    let gate = std::sync::Barrier::new(4);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                gate.wait();
                (10_000..15_000).for_each(|time| window.add(ms(time), passes(1)));
            });
        }
    });
    assert_eq!(window.sum(ms(14_999)).pass, 20_000);
}

fn counts() -> impl Strategy<Value = Counts> {
    (any::<[u8; 5]>(), any::<Option<u16>>()).prop_map(|(values, min_rt)| {
        let [pass, block, complete, exception, rt] = values.map(u64::from);
        let min_rt = min_rt.map(|rt| us(rt.into()));
        Counts { pass, block, complete, exception, rt_sum: us(rt), min_rt }
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_geometry_agrees_with_a_list_of_buckets(
        buckets in 1..12u32,
        length in 1..300u64,
        steps in vec((-200..500i64, counts(), 0..1500u64), 1..60),
    ) {
        let window = LeapArray::new(Geometry::new(buckets, ms(length)).unwrap());
        let mut all: Vec<Bucket> = Vec::new();
        let mut now = 0u64;
        for (step, counts, look_ahead) in steps {
            now = now.saturating_add_signed(step);
            window.add(ms(now), counts);
            let start = ms(now - now % length);
            match all.last_mut() {
                // A time that steps back counts in the newest bucket.
                Some(newest) if newest.start >= start => newest.counts = newest.counts + counts,
                _ => all.push(Bucket { start, counts }),
            }

            let then = now + look_ahead;
            let current = ms(then - then % length).max(all.last().unwrap().start);
            let is_live = |bucket: &Bucket| bucket.start + ms(length) * buckets > current;
            let live: Vec<_> = all.iter().copied().filter(is_live).collect();
            prop_assert_eq!(&window.buckets(ms(then)).collect::<Vec<_>>(), &live);
            let sum = window.sum(ms(then));
            prop_assert_eq!(sum.pass, live.iter().map(|it| it.counts.pass).sum::<u64>());
            prop_assert_eq!(sum.min_rt, live.iter().filter_map(|it| it.counts.min_rt).min());
        }
    }
}
