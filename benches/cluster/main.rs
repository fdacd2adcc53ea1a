//! Cluster rules against one script call for each request, on a `redis-server` of its own.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/cluster/server.rs"]
mod server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Parser;
use redis::aio::MultiplexedConnection;
use server::Server;
use tokio::task::JoinSet;
use tower_sentinel::{Key, Limit, RedisStore, Rule, Sentinel};
use tower_sentinel_benches::{Arguments, PLENTY, median};

const RUN: Duration = Duration::from_secs(3);
const ROUND: Duration = Duration::from_secs(2);
const ROUNDS: usize = 3;

/// Each with its number of keys, and its rule for an amount.
type Case = (&'static str, u32, fn(u64) -> Limit);
const FLAT_OUT: [Case; 7] = [
    ("one key", 1, Limit::per_second),
    ("100,000 keys", 100_000, Limit::per_second),
    ("each key once", u32::MAX, Limit::per_second),
    ("100,000 keys, a named rule", 100_000, |amount| Limit::per_minute(amount).name("rule")),
    ("100,000 keys, a calendar", 100_000, Limit::per_calendar_day),
    ("100,000 keys, a token bucket", 100_000, |amount| Limit::per_hour(amount).burst(amount)),
    ("100,000 keys, in flight", 100_000, |_| Limit::in_flight(1000)),
];

/// The least that any script can do, which flatters the other side: a fixed window.
const COUNT: &str = "local count = redis.call('INCR', KEYS[1])
    if count == 1 then redis.call('PEXPIRE', KEYS[1], 1000) end
    return count";

#[derive(Clone)]
enum Limiter {
    Ours(Sentinel),
    Script(MultiplexedConnection, Arc<redis::Script>, u64),
}

impl Limiter {
    async fn both(server: &Server, rule: Limit) -> [(&'static str, Self); 2] {
        server.run::<()>("FLUSHALL");
        // A fault would let requests skip Redis, and so flatter our side.
        let store = RedisStore::new(&server.url(), "bench").unwrap().deadline(RUN);
        let limit = Rule::from(rule.clone()).amount().unwrap();
        let rule = rule.by(Key::named("user")).cluster();
        let sentinel = Sentinel::builder(rule).key("user").redis(store).build().unwrap();
        let client = redis::Client::open(server.url()).unwrap();
        let connection = client.get_multiplexed_async_connection().await.unwrap();
        let script = Self::Script(connection, redis::Script::new(COUNT).into(), limit);
        let mut both = [("ours", Self::Ours(sentinel)), ("a script for each request", script)];
        for (_, limiter) in &mut both {
            limiter.admits(u32::MAX).await;
        }
        both
    }

    async fn admits(&mut self, user: u32) -> bool {
        match self {
            Self::Ours(sentinel) => {
                sentinel.call("api").key("user", &user.to_le_bytes()).enter_async().await.is_ok()
            }
            Self::Script(connection, script, limit) => {
                script.key(user).invoke_async::<u64>(connection).await.unwrap() <= *limit
            }
        }
    }
}

/// Sends 10,000 requests a second. Gives each one's latency, and whether it was admitted.
async fn steady(limiter: &Limiter, keys: u32) -> Vec<(Duration, bool)> {
    let (mut tick, mut running) = (tokio::time::interval(Duration::from_millis(1)), JoinSet::new());
    for _ in 0..RUN.as_millis() {
        tick.tick().await;
        for _ in 0..10 {
            let (mut limiter, user) = (limiter.clone(), fastrand::u32(..keys));
            running.spawn(async move {
                let start = Instant::now();
                let admitted = limiter.admits(user).await;
                (start.elapsed(), admitted)
            });
        }
    }
    running.join_all().await
}

/// Decisions a second, with 64 callers that never pause.
async fn flat_out(limiter: &Limiter, keys: u32) -> f64 {
    let (start, mut running) = (Instant::now(), JoinSet::new());
    for mut limiter in vec![limiter.clone(); 64] {
        running.spawn(async move {
            let mut decisions = 0u32;
            while start.elapsed() < ROUND {
                assert!(limiter.admits(fastrand::u32(..keys)).await);
                decisions += 1;
                tokio::task::coop::consume_budget().await;
            }
            f64::from(decisions)
        });
    }
    running.join_all().await.iter().sum::<f64>() / start.elapsed().as_secs_f64()
}

fn cpu_seconds(server: &Server) -> f64 {
    let report: redis::InfoDict = server.run("INFO cpu");
    ["used_cpu_sys", "used_cpu_user"].iter().map(|name| report.get::<f64>(name).unwrap()).sum()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (server, filter) = (Server::new(), Arguments::parse().filter);
    println!(
        "| 10,000 requests/s | Limiter | Admitted | Commands/s | Redis CPU | Median, µs | p99, µs |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    let cases = [
        ("one key, limit never reached", 1, PLENTY),
        ("one key, limit 10,000/s", 1, 10_000),
        ("one key, limit 5,000/s", 1, 5_000),
        ("100,000 keys, limit 100/s", 100_000, 100),
    ];
    for (case, keys, limit) in cases.into_iter().filter(|it| it.0.contains(&filter)) {
        for (name, limiter) in Limiter::both(&server, Limit::per_second(limit)).await {
            let (commands, cpu) = (server.commands(), cpu_seconds(&server));
            let mut results = steady(&limiter, keys).await;
            let commands = (server.commands() - commands) / RUN.as_secs();
            let cpu = 100.0 * (cpu_seconds(&server) - cpu) / RUN.as_secs_f64();
            results.sort_unstable();
            let admitted =
                100 * results.iter().filter(|(_, admitted)| *admitted).count() / results.len();
            let [median, p99] =
                [50, 99].map(|at| results[results.len() * at / 100].0.as_secs_f64() * 1e6);
            println!(
                "| {case} | {name} | {admitted}% | {commands} | {cpu:.1}% | {median:.1} | {p99:.0} |"
            );
        }
    }

    println!("\n| Flat out | Limiter | Decisions/s | Redis CPU for each, µs |\n|---|---|--:|--:|");
    for (case, keys, limit) in
        FLAT_OUT.into_iter().filter(|it| format!("{};", it.0).contains(&filter))
    {
        let (both, mut rounds) =
            (Limiter::both(&server, limit(PLENTY)).await, [Vec::new(), Vec::new()]);
        for _ in 0..ROUNDS {
            for ((_, limiter), rounds) in both.iter().zip(&mut rounds) {
                server.run::<()>("FLUSHALL");
                let cpu = cpu_seconds(&server);
                let rate = flat_out(limiter, keys).await;
                rounds
                    .push((rate, 1e6 * (cpu_seconds(&server) - cpu) / rate / ROUND.as_secs_f64()));
            }
        }
        for ((name, _), rounds) in both.iter().zip(rounds) {
            let (rates, times) = rounds.into_iter().unzip();
            println!("| {case} | {name} | {:.0} | {:.2} |", median(rates), median(times));
        }
    }
}
