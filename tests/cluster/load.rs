//! A replica of the fault test: a process that plays its own clients, and writes down what they see.

use std::env;
use std::fs::File;
use std::io::{Write, stdin};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tower_sentinel::{Key, Limit, RedisStore, Rules, RulesBuilder, Sentinel};

use crate::client_log::{BUSY, Line, QUOTA, REPLICAS, SLOTS, micros};
use crate::server::signal;

pub(crate) const STREAMING_USERS: u64 = 4;
const TOPOLOGY: &str = "REPLICA_TOPOLOGY";
const FOLDER: &str = "REPLICA_FOLDER";

#[derive(Serialize, Deserialize)]
pub(crate) enum Topology {
    Single(String),
    Cluster(Vec<String>),
    Sentinel(Vec<String>),
}

/// Versions differ in their periods, and in another rule that comes and goes.
fn rules(version: u64) -> RulesBuilder {
    let period = Duration::from_secs(3600 * (1 + version % 2));
    let shared = |limit: Limit| limit.by(Key::named("user")).cluster();
    let other = (0..version % 3)
        .fold(Rules::builder(), |it, at| it.rule(format!("other{at}"), shared(Limit::per_day(1))));
    other
        .rule("quota", shared(Limit::rate(QUOTA, period)).name("quota"))
        .rule("busy", shared(Limit::rate(BUSY, period)))
        .rule("slots", shared(Limit::in_flight(SLOTS as u32)).name("slots"))
}

impl Topology {
    pub(crate) fn engine(&self) -> Sentinel {
        let store = match self {
            Self::Single(url) => RedisStore::new(url, "test"),
            Self::Cluster(urls) => RedisStore::cluster(urls, "test"),
            Self::Sentinel(urls) => RedisStore::sentinel(urls, "redis://main", "test"),
        };
        crate::engine(rules(0), store.unwrap().replicas(REPLICAS as u32))
    }
}

pub(crate) struct Process(Child);

impl Process {
    /// The test's own program, as which one of its tests takes this part.
    pub(crate) fn start(topology: &Topology, folder: &Path) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["chaos::one_server", "--exact", "--ignored", "--nocapture"]);
        command.env(TOPOLOGY, serde_json::to_string(topology).unwrap()).env(FOLDER, folder);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }

    /// Sends `stop`, or the version of the rules to load.
    pub(crate) fn tell(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").expect("the replica has ended");
    }

    pub(crate) async fn pause(&self, millis: u64) {
        signal(&self.0, "-STOP");
        sleep(Duration::from_millis(millis)).await;
        signal(&self.0, "-CONT");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub(crate) fn is_replica() -> bool {
    env::var_os(TOPOLOGY).is_some()
}

/// One client, which makes one request at a time. `user` says whose, given the time.
async fn client(
    sentinel: Sentinel,
    log: Arc<(File, AtomicBool)>,
    rule: &str,
    user: impl Fn(u64) -> u64,
    pause: u64,
) {
    while !log.1.load(Relaxed) {
        let (asked, write) = (micros(), |line: &Line| {
            (&log.0).write_all((serde_json::to_string(line).unwrap() + "\n").as_bytes()).unwrap()
        });
        let user = user(asked);
        let entry = sentinel.call(rule).key("user", &user.to_string()).enter_async().await;
        let mut line = Line {
            rule: rule.into(),
            user,
            is_admitted: entry.is_ok(),
            asked,
            answered: micros(),
            ended: 0,
        };
        if rule == "slots" && entry.is_ok() {
            sleep(Duration::from_millis(fastrand::u64(20..400))).await;
        }
        line.ended = micros();
        write(&line);
        drop(entry);
        sleep(Duration::from_millis(fastrand::u64(0..=2 * pause))).await;
    }
}

pub(crate) async fn serve() {
    let topology: Topology = serde_json::from_str(&env::var(TOPOLOGY).unwrap()).unwrap();
    let path = Path::new(&env::var(FOLDER).unwrap()).join(std::process::id().to_string());
    let (sentinel, log) =
        (topology.engine(), Arc::new((File::create(path).unwrap(), AtomicBool::new(false))));
    // Each of these users is busy on all replicas for a second, and wants more than the limit.
    for lane in 0..4 {
        let user = move |now: u64| (now + lane * 250_000) / 1_000_000 * 4 + lane;
        tokio::spawn(client(sentinel.clone(), log.clone(), "quota", user, 40));
    }
    tokio::spawn(client(sentinel.clone(), log.clone(), "busy", |now| now / 1_000_000, 1));
    for client_number in 0..3 * STREAMING_USERS {
        tokio::spawn(client(
            sentinel.clone(),
            log.clone(),
            "slots",
            move |_| client_number % STREAMING_USERS,
            30,
        ));
    }
    while let Some(Ok(line)) = tokio::task::spawn_blocking(|| stdin().lines().next()).await.unwrap()
    {
        match line.parse() {
            Ok(version) => sentinel.reload(rules(version)).unwrap(),
            Err(_) => log.1.store(true, Relaxed),
        }
    }
}
