//! The bytes on the heap for each key.

use std::alloc::System;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tower_sentinel::{Key, Limit, ManualClock, Sentinel};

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
}
