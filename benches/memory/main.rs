//! The bytes on the heap for each key, and for a whole engine at its fullest.

use std::alloc::System;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tower_sentinel::{Adaptive, Breaker, Key, Limit, ManualClock, Rules, Sentinel};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn live_bytes() -> f64 {
    let stats = HEAP.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

fn addresses(range: std::ops::Range<u32>) -> impl Iterator<Item = IpAddr> {
    range.map(|number| Ipv4Addr::from_bits(number).into())
}

fn engine(clock: &ManualClock) -> Sentinel {
    Sentinel::builder(Limit::per_minute(100).by(Key::ClientIp))
        .clock(clock.clone())
        .build()
        .unwrap()
}

/// Each key comes once in each of `buckets` buckets.
fn ours(keys: u32, buckets: u32) -> f64 {
    let (before, clock) = (live_bytes(), ManualClock::new());
    let sentinel = engine(&clock);
    for _ in 0..buckets {
        addresses(0..keys)
            .for_each(|client| drop(sentinel.call("api").client_ip(client).enter().unwrap()));
        clock.advance(Duration::from_millis(2_400));
    }
    (live_bytes() - before) / f64::from(keys)
}

fn governor(keys: u32) -> f64 {
    let before = live_bytes();
    let limiter =
        governor::RateLimiter::keyed(governor::Quota::per_minute(NonZeroU32::new(100).unwrap()));
    addresses(0..keys).for_each(|client| limiter.check_key(&client).unwrap());
    (live_bytes() - before) / f64::from(keys)
}

/// The most megabytes at the end of any bucket, and the percentage of calls that were refused.
fn returning_keys_under_five_rules() -> (f64, f64) {
    const KEYS: u32 = 1_000_000;
    let minute = Duration::from_secs(60);
    let rules = Rules::builder()
        .rule("*", Limit::per_minute(100).by(Key::ClientIp))
        .rule("*", Limit::per_minute(200).by(Key::ClientIp))
        .rule("*", Limit::per_minute(300).by(Key::ClientIp))
        .rule("*", Breaker::error_ratio(0.5).over(minute).by(Key::ClientIp))
        .rule("*", Adaptive::new().by(Key::ClientIp));
    let (before, clock) = (live_bytes(), ManualClock::new());
    let sentinel = Sentinel::builder(rules).clock(clock.clone()).build().unwrap();
    let (mut most, mut refused) = (0.0, 0);
    for _ in 0..25 {
        let is_refused = |client: &IpAddr| sentinel.call("api").client_ip(*client).enter().is_err();
        refused += addresses(0..KEYS).filter(is_refused).count();
        most = f64::max(most, live_bytes() - before);
        clock.advance(minute / 25);
    }
    (most / 1e6, 100.0 * refused as f64 / f64::from(25 * KEYS))
}

/// The megabytes once each thread has called each resource, while all the threads are alive.
fn resources_on_many_threads() -> f64 {
    const THREADS: usize = 64;
    let names: Vec<String> = (0..10_000).map(|number| format!("resource {number}")).collect();
    let before = live_bytes();
    let sentinel =
        Sentinel::builder(Limit::per_minute(1_000_000)).clock(ManualClock::new()).build().unwrap();
    let (called, measured) = (Barrier::new(THREADS + 1), Barrier::new(THREADS + 1));
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                names.iter().for_each(|name| drop(sentinel.enter(name)));
                called.wait();
                measured.wait();
            });
        }
        called.wait();
        let bytes = live_bytes() - before;
        measured.wait();
        bytes / 1e6
    })
}

fn main() {
    println!("| Keys | Seen once | In 5 buckets | In all 25 | governor |\n|--:|--:|--:|--:|--:|");
    for keys in [100_000, 300_000, 700_000, 1_000_000] {
        let [once, some, all] = [1, 5, 25].map(|buckets| ours(keys, buckets));
        println!("| {keys} | {once:.0} | {some:.0} | {all:.0} | {:.0} |", governor(keys));
    }

    println!("\n| Distinct keys so far | MB, all live | MB, 10,000 a second |\n|--:|--:|--:|");
    let flood = |pause| {
        let (before, clock) = (live_bytes(), ManualClock::new());
        let sentinel = engine(&clock);
        [0, 1, 2, 3, 4].map(|step| {
            for client in addresses(step * 2_000_000..(step + 1) * 2_000_000) {
                drop(sentinel.call("api").client_ip(client).enter());
                clock.advance(pause);
            }
            (live_bytes() - before) / 1e6
        })
    };
    let (all_live, expiring) = (flood(Duration::ZERO), flood(Duration::from_micros(100)));
    for (step, (all_live, expiring)) in all_live.iter().zip(expiring).enumerate() {
        println!("| {} million | {all_live:.0} | {expiring:.0} |", 2 * (step + 1));
    }

    println!("\n| Load | MB | Refused |\n|---|--:|--:|");
    let (megabytes, refused) = returning_keys_under_five_rules();
    let load = "A million keys in all 25 buckets; three rates, a breaker and an adaptive rule";
    println!("| {load} | {megabytes:.0} | {refused:.2}% |");
    println!("| 10,000 resources on 64 threads | {:.0} | |", resources_on_many_threads());
}
