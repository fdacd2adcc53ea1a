//! Everything at once, on loopback, for a while. It ends in a panic if a promise was broken.
//!
//! It needs `redis-server`.

mod gateway;
mod ledger;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/cluster/server.rs"]
mod server;
mod shop;
mod slots;
mod traffic;

use std::alloc::System;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Parser;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::sleep;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 15, value_parser = 3..=60)]
    minutes: i64,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn heap_megabytes() -> f64 {
    let stats = HEAP.stats();
    (stats.bytes_allocated as f64 - stats.bytes_deallocated as f64) / 1e6
}

#[tokio::main(worker_threads = 4)]
async fn main() {
    let minutes = Arguments::parse().minutes as u32;
    let mut redis = server::Server::new();
    let folder = tempfile::tempdir().unwrap();
    let state_file = folder.path().join("state");
    let (address, sentinel) = shop::serve(&redis.url(), &state_file).await;
    let ledger = Arc::new(ledger::Ledger::default());
    let end = Instant::now() + minutes * Duration::from_secs(60);
    let traffic = traffic::start(address, &sentinel, &ledger, end);

    let (mut heap, mut retired) = (Vec::new(), ledger::Retired::default());
    for minute in 1..=minutes {
        let mut samples = Vec::new();
        for second in 0..60 {
            match second {
                20 => redis.stop(),
                25 => tokio::task::block_in_place(|| redis.start()),
                _ => {}
            }
            sleep(Duration::from_secs(1)).await;
            retired.watch(&sentinel);
            samples.push(heap_megabytes());
        }
        heap.push(tower_sentinel_benches::median(samples));
        println!("minute {minute}: {} requests, {:.1} MB", ledger.requests(), heap[heap.len() - 1]);
    }
    traffic.join_all().await;
    // The server notices a client that has gone only when it next writes.
    sleep(Duration::from_secs(2)).await;

    retired.watch(&sentinel);
    ledger.check(&sentinel, &retired);
    shop::check(&sentinel);
    gateway::check(&sentinel, &state_file).await;
    let redis = sentinel.cluster_status().unwrap();
    println!("{redis:?}");
    assert!(redis.connected && redis.local_decisions > 0 && redis.calls > 0);
    let (settled, last) = (heap[1], heap[heap.len() - 1]);
    assert!(last <= 1.1 * settled, "the heap grew from {settled:.1} MB to {last:.1} MB");
    println!("No limit was exceeded, all counts agree, nothing is in flight, and memory was flat.");
}
