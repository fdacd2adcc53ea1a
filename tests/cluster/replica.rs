//! Replicas that are separate processes: the test runs itself again, once for each.

use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use futures_util::future::join_all;
use tower_sentinel::{Limit, Sentinel};

use crate::client_log::micros;
use crate::server::Server;
use crate::{connected, engine, store};

const URL: &str = "REPLICA_OF";

/// Microseconds since 1970, read just before a call and just after it.
type Span = (u64, u64);

struct Replica(Child, BufReader<ChildStdout>);

impl Replica {
    fn start(server: &Server) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"])
            .env(URL, server.url())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut replica = Self(process, output);
        replica.admissions();
        replica
    }

    /// Has the replica make `calls` calls, spread evenly over `millis`.
    fn send(&mut self, calls: u64, millis: u64) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{calls} {millis}").unwrap();
    }

    fn admissions(&mut self) -> Vec<Span> {
        let mut lines = (&mut self.1).lines().map(Result::unwrap);
        lines.find_map(|line| serde_json::from_str(line.split_once("admitted ")?.1).ok()).unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// In a replica, this takes the place of the test.
#[tokio::main(flavor = "current_thread")]
async fn serve(url: &str, limit: Limit) {
    async fn call(sentinel: Sentinel) -> Option<Span> {
        let before = micros();
        sentinel.call("api").enter_async().await.ok().map(|_| (before, micros()))
    }

    let sentinel = engine(limit.cluster(), store(url));
    connected(&sentinel).await;
    println!("admitted []");
    let next_order = || tokio::task::spawn_blocking(|| stdin().lines().next());
    while let Some(Ok(order)) = next_order().await.unwrap() {
        let (calls, millis) = order.split_once(' ').unwrap();
        let (calls, time) =
            (calls.parse().unwrap(), Duration::from_millis(millis.parse().unwrap()));
        let (start, mut running) = (tokio::time::Instant::now(), Vec::new());
        for number in 0..calls {
            let due = start + time * number / calls;
            if tokio::time::Instant::now() < due {
                tokio::time::sleep_until(due).await;
            }
            running.push(tokio::spawn(call(sentinel.clone())));
        }
        let admitted: Vec<Span> =
            join_all(running).await.into_iter().flat_map(Result::unwrap).collect();
        assert_eq!(sentinel.cluster_status().unwrap().local_decisions, 0);
        println!("admitted {}", serde_json::to_string(&admitted).unwrap());
    }
}

fn three_replicas(
    limit: Limit,
    test: impl FnOnce(&Server, &mut dyn FnMut([u64; 3], u64) -> Vec<Span>),
) {
    if let Ok(url) = env::var(URL) {
        return serve(&url, limit);
    }
    let server = Server::new();
    let mut replicas = [(); 3].map(|()| Replica::start(&server));
    test(&server, &mut |calls, millis| {
        replicas.iter_mut().zip(calls).for_each(|(replica, calls)| replica.send(calls, millis));
        replicas.iter_mut().flat_map(Replica::admissions).collect()
    });
}

#[test]
#[ignore = "needs redis-server"]
fn concurrent_calls_on_three_replicas_share_one_limit_and_refusals_are_remembered() {
    three_replicas(Limit::per_minute(100), |server, send| {
        let first = send([334, 333, 333], 0).len();
        assert!((91..=100).contains(&first), "{first}");

        let before = server.commands();
        let later = send([3_334, 3_333, 3_333], 0).len();
        assert!(first + later <= 100, "{first} + {later}");
        let commands = server.commands() - before;
        assert!(commands < 150, "{commands}");
    });
}

fn overload(shares: [u64; 3]) {
    const LIMIT: usize = 1_000;
    const SECONDS: u64 = 6;
    three_replicas(Limit::per_second(LIMIT as u64), |_, send| {
        let mut spans = send(shares.map(|percent| 30 * percent * SECONDS), 1_000 * SECONDS);
        spans.sort_unstable();
        for (at, (start, _)) in spans.iter().enumerate() {
            let surely_within = spans[at..].iter().filter(|(_, end)| end - start < 1_000_000);
            assert!(surely_within.count() <= LIMIT);
        }
        let share = spans.len() as f64 / (LIMIT as f64 * SECONDS as f64);
        assert!(share >= 0.9, "only {share} of the limit was admitted");
    });
}

#[test]
#[ignore = "needs redis-server"]
fn even_overload_gets_most_of_the_limit_and_never_more() {
    overload([34, 33, 33]);
}

#[test]
#[ignore = "needs redis-server"]
fn overload_of_one_replica_gets_most_of_the_limit_and_never_more() {
    overload([90, 5, 5]);
}
