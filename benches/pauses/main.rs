//! The longest that one request takes while the table of keys grows, expires or is replaced.
//!
//! The time is the thread's own on the processor, so being preempted doesn't count. Page faults
//! do, and so does the system call that reads that time, which the first row shows.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use clap::Parser;
use rustix::time::{ClockId, clock_gettime};
use tower_sentinel::{IntoRules, Key, Limit, ManualClock, Rules, RulesBuilder, Sentinel};
use tower_sentinel_benches::Arguments;

const MILLION: u32 = 1_000_000;
const PERIOD: Duration = Duration::from_secs(60);
const TARGET: Duration = Duration::from_millis(5);

/// Returns the time of each request that it measured.
type Case = fn() -> Vec<Duration>;

const CASES: [(&str, Case); 7] = [
    ("no rule", no_rule),
    ("a million new keys arrive", arrival),
    ("a million keys that came in 2 buckets expire together", || expiry(2)),
    ("a million keys that came in 25 buckets expire together", || expiry(25)),
    ("a reload removed a rule with a million keys", removal),
    ("a reload raised max_keys from 1,000 to a million", more_room),
    ("memory runs short under returning keys", shortage),
];

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

fn by_client(amount: u32) -> Limit {
    Limit::rate(amount.into(), PERIOD).by(Key::ClientIp)
}

struct Engine {
    sentinel: Sentinel,
    clock: ManualClock,
}

impl Engine {
    fn new(rules: impl IntoRules) -> Self {
        let clock = ManualClock::new();
        Self { sentinel: Sentinel::builder(rules).clock(clock.clone()).build().unwrap(), clock }
    }

    /// A million of these take one bucket of the period.
    fn call(&self, client: u32) {
        self.clock.advance(PERIOD / 25 / MILLION);
        drop(self.sentinel.call("api").client_ip(Ipv4Addr::from_bits(client).into()).enter());
    }

    /// Brings in a million keys, each in so many buckets.
    fn fill(&self, buckets: u32) {
        (0..buckets).flat_map(|_| 0..MILLION).for_each(|client| self.call(client));
    }

    /// Times each of the clients' calls, `rounds` times over.
    fn time(&self, clients: Range<u32>, rounds: usize) -> Vec<Duration> {
        let mut times = Vec::with_capacity(clients.len() * rounds);
        for client in (0..rounds).flat_map(|_| clients.clone()) {
            let start = thread_time();
            self.call(client);
            times.push(thread_time() - start);
        }
        times
    }
}

fn no_rule() -> Vec<Duration> {
    Engine::new(Rules::builder()).time(0..MILLION, 1)
}

fn arrival() -> Vec<Duration> {
    Engine::new(by_client(100)).time(0..MILLION, 1)
}

fn expiry(buckets: u32) -> Vec<Duration> {
    let engine = Engine::new(by_client(100));
    engine.fill(buckets);
    engine.clock.advance(2 * PERIOD);
    engine.time(MILLION..2 * MILLION, 1)
}

/// There are two reloads, in case an engine keeps the rules from before the last one.
fn removal() -> Vec<Duration> {
    let engine = Engine::new(by_client(100));
    engine.fill(5);
    for _ in 0..2 {
        engine.sentinel.reload(Limit::per_second(MILLION.into())).unwrap();
    }
    engine.time(0..MILLION, 1)
}

fn more_room() -> Vec<Duration> {
    let engine = Engine::new(by_client(100).max_keys(1_000));
    (0..1_000).for_each(|client| engine.call(client));
    engine.sentinel.reload(by_client(100).max_keys(MILLION)).unwrap();
    engine.time(0..MILLION, 1)
}

/// At 12 bytes for a bucket, three rules need 432 MB for this, and the default is 256 MB.
fn shortage() -> Vec<Duration> {
    let add = |rules: RulesBuilder, amount| rules.rule("*", by_client(amount));
    Engine::new([100, 200, 300].into_iter().fold(Rules::builder(), add)).time(0..MILLION, 12)
}

fn main() {
    let arguments = Arguments::parse();
    println!("| While | 99.99%, µs | Longest, µs | Over {TARGET:?} |\n|---|--:|--:|--:|");
    for (name, case) in CASES.iter().filter(|case| case.0.contains(&arguments.filter)) {
        let mut times = case();
        times.sort_unstable();
        let last = times.len() - 1;
        let [rare, longest] = [last - last / 10_000, last].map(|at| times[at].as_secs_f64() * 1e6);
        let over = times.iter().filter(|time| **time > TARGET).count();
        println!("| {name} | {rare:.0} | {longest:.0} | {over} |");
    }
}
