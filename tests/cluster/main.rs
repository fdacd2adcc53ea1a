//! Cluster rules, against real servers. `REDIS_SERVER` names another program, such as Valkey's.

#![cfg(feature = "redis")]

mod chaos;
mod client_log;
mod faults;
mod kinds;
mod load;
mod operators;
mod pauses;
mod quota;
mod released;
mod replica;
mod script;
mod server;
mod setup;
mod shutdown;
mod topology;

use std::time::Duration;

use tower_sentinel::{IntoRules, Limit, Outcome, RedisStore, Sentinel};

/// Long enough that a busy test machine is never taken for a fault.
const PATIENT: Duration = Duration::from_secs(10);

fn store(url: &str) -> RedisStore {
    RedisStore::new(url, "test").unwrap().deadline(PATIENT)
}

/// With the default deadlines.
fn usual_store(url: &str) -> RedisStore {
    RedisStore::new(url, "test").unwrap()
}

/// Replicas that know of each other.
async fn replicas<const N: usize>(limit: Limit, store: impl Fn() -> RedisStore) -> [Sentinel; N] {
    let replicas = [(); N].map(|()| engine(limit.clone().cluster(), store()));
    eventually("they saw each other", || {
        replicas
            .iter()
            .flat_map(Sentinel::cluster_status)
            .all(|it| it.connected && it.replicas as usize == N)
    })
    .await;
    replicas
}

fn engine(rules: impl IntoRules, store: RedisStore) -> Sentinel {
    Sentinel::builder(rules).key("user").redis(store).build().unwrap()
}

/// How many of `calls` calls by `user`, one after another, are admitted.
async fn admitted(sentinel: &Sentinel, user: &str, calls: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..calls {
        let entry = sentinel.call("api").key("user", user).enter_async().await;
        admitted += usize::from(entry.map(|it| it.finish(Outcome::Success)).is_ok());
    }
    admitted
}

async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..3_000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never happened that {what}");
}

async fn connected(sentinel: &Sentinel) {
    eventually("the engine connected", || sentinel.cluster_status().unwrap().connected).await;
}
