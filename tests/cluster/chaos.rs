//! Replicas as processes, under faults that come in a seeded order.
//!
//! `FAULT_ROUNDS` says how often each kind of fault comes, and `FAULT_SEED` sets the seed.

use std::env;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;
use tower_sentinel::Sentinel;

use crate::client_log::{self, Outages, judge, micros};
use crate::load::{self, Process, Topology};
use crate::server::Server;
use crate::topology::{
    add_successor, ask_for_failover, migrate, three_primaries_with, watched_pair,
};
use crate::{connected, eventually};

const PERSISTENT: &[&str] = &["--appendonly", "yes"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    PauseRedis,
    PauseReplica,
    Reload,
    KillReplica,
    CutConnections,
    FreezeRedis,
    RestartRedis,
    FailOver,
    PlannedFailOver,
    Migrate,
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name)
        .map_or(default, |it| it.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Sentinel cuts a server's connections when it changes its role, so this may take a second try.
fn replication(server: &Server) -> String {
    let ask = |_| {
        redis::cmd("INFO")
            .arg("replication")
            .query(&mut redis::Client::open(server.url()).ok()?.get_connection().ok()?)
            .ok()
    };
    (0..5).find_map(ask).expect("the server does not answer")
}

fn is_primary(server: &Server) -> bool {
    replication(server).contains("role:master")
}

fn is_in_step(server: &Server) -> bool {
    is_primary(server) || replication(server).contains("master_link_status:up")
}

struct Site {
    topology: Topology,
    servers: Vec<Server>,
    replicas: Vec<Process>,
    folder: tempfile::TempDir,
    /// An engine that makes no requests, and so is only counted.
    observer: Sentinel,
    outages: Outages,
    rng: Rng,
}

impl Site {
    fn primary(&mut self) -> usize {
        let primaries = (0..self.servers.len()).filter(|at| is_primary(&self.servers[*at]));
        self.rng.choice(primaries.collect::<Vec<_>>()).unwrap()
    }

    async fn suffer(&mut self, fault: Fault) {
        let (at, replica) = (self.primary(), self.rng.usize(..self.replicas.len()));
        let (began, pause) = (micros(), self.rng.u64(100..=500));
        match fault {
            Fault::PauseRedis => return self.servers[at].pause(pause).await,
            Fault::PauseReplica => return self.replicas[replica].pause(pause).await,
            Fault::Reload => {
                let version = self.rng.u8(..);
                for replica in &mut self.replicas {
                    replica.tell(&version.to_string());
                    sleep(Duration::from_millis(pause / 2)).await;
                }
                return;
            }
            Fault::KillReplica => {
                self.replicas[replica] = Process::start(&self.topology, self.folder.path());
                return self.outages.lost_calls.push(began..micros());
            }
            Fault::CutConnections => {
                self.servers[at].run::<()>("CLIENT KILL TYPE normal");
                return self.outages.lost_calls.push(began..micros());
            }
            Fault::Migrate => return self.migrate(at).await,
            Fault::FailOver if matches!(self.topology, Topology::Cluster(_)) => {
                let successor = self.servers.iter().find(|it| !is_primary(it)).unwrap();
                // The others don't vote again soon after another fail-over, and an attempt lasts five seconds.
                for check in (0..900).take_while(|_| !is_primary(successor)) {
                    if check % 60 == 0 {
                        successor.run::<()>("CLUSTER FAILOVER");
                    }
                    sleep(Duration::from_millis(100)).await;
                }
                assert!(is_primary(successor), "it never took over");
            }
            Fault::FailOver => {
                self.servers[at].stop();
                eventually("the other took over", || is_primary(&self.servers[1 - at])).await;
                let port = self.servers[1 - at].port;
                self.servers[at].start();
                eventually("it had loaded", || self.servers[at].is_loaded()).await;
                self.servers[at].run::<()>(&format!("REPLICAOF 127.0.0.1 {port}"));
            }
            Fault::PlannedFailOver => {
                let Topology::Sentinel(sentinels) = &self.topology else { unreachable!() };
                // Sentinel takes ten seconds to demote the old primary.
                for check in (0..900).take_while(|_| is_primary(&self.servers[at])) {
                    if check % 200 == 0 {
                        ask_for_failover(&sentinels[0]).await;
                    }
                    sleep(Duration::from_millis(100)).await;
                }
                assert!(!is_primary(&self.servers[at]), "it never stepped down");
                // It is no outage, so limits have to stay exact.
                return eventually("all were in step", || self.servers.iter().all(is_in_step))
                    .await;
            }
            Fault::FreezeRedis => self.servers[at].pause(1500 + 4 * pause).await,
            Fault::RestartRedis => {
                self.servers[at].stop();
                sleep(Duration::from_millis(4 * pause)).await;
                self.servers[at].start();
                eventually("it had loaded", || self.servers[at].is_loaded()).await;
            }
        }
        eventually("all were in step", || self.servers.iter().all(is_in_step)).await;
        sleep(Duration::from_millis(1100)).await;
        connected(&self.observer).await;
        // Each replica reconnects in its own time.
        sleep(Duration::from_millis(1000)).await;
        self.outages.long.push(began..micros());
    }

    /// Moves the slots of the keys that were written last.
    async fn migrate(&self, at: usize) {
        let (from, others) = (&self.servers[at], self.servers.iter().filter(|it| is_primary(it)));
        let to = others.clone().find(|it| it.port != from.port).unwrap();
        let (mut keys, mut redis) = (from.allowances(), from.connection());
        keys.sort_by_cached_key(|key| {
            redis::cmd("OBJECT").arg("IDLETIME").arg(key).query(&mut redis).unwrap_or(u32::MAX)
        });
        let mut slots: Vec<u16> =
            keys.iter().take(6).map(|key| from.run(&format!("CLUSTER KEYSLOT {key}"))).collect();
        slots.sort_unstable();
        slots.dedup();
        for slot in slots {
            migrate(slot, from, to, async || sleep(Duration::from_millis(40)).await).await;
        }
    }
}

async fn run(topology: Topology, servers: Vec<Server>, own_faults: &[Fault]) {
    use Fault::{CutConnections, KillReplica, PauseRedis, PauseReplica, Reload};
    let (seed, folder) = (setting("FAULT_SEED", 1), tempfile::tempdir().unwrap());
    let replicas =
        (0..client_log::REPLICAS).map(|_| Process::start(&topology, folder.path())).collect();
    let (observer, rng) = (topology.engine(), Rng::with_seed(seed));
    let mut site =
        Site { topology, servers, replicas, folder, observer, outages: Outages::default(), rng };
    for _ in 0..setting("FAULT_ROUNDS", 1) {
        let mut faults = [
            &[PauseRedis, PauseRedis, PauseReplica, Reload, KillReplica, CutConnections],
            own_faults,
        ]
        .concat();
        site.rng.shuffle(&mut faults);
        for fault in faults {
            sleep(Duration::from_millis(site.rng.u64(500..1200))).await;
            println!("{} {fault:?}", micros());
            site.suffer(fault).await;
        }
    }
    sleep(Duration::from_secs(1)).await;

    site.replicas.iter_mut().for_each(|replica| replica.tell("stop"));
    for user in 0..load::STREAMING_USERS {
        let (slots, mut tries) = (site.observer.allowance("slots").key(user.to_string()), 0..150);
        while slots.peek().await.unwrap().used > 0 {
            tries.next().expect("a slot was lost");
            sleep(Duration::from_millis(100)).await;
        }
    }
    site.replicas.clear();
    println!("seed {seed}: {}", judge(&client_log::read(site.folder.path()), &site.outages));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_server() {
    if load::is_replica() {
        return load::serve().await;
    }
    let server = Server::with(PERSISTENT);
    run(Topology::Single(server.url()), vec![server], &[Fault::FreezeRedis, Fault::RestartRedis])
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_cluster() {
    let mut nodes = three_primaries_with(PERSISTENT).await;
    add_successor(&mut nodes, 0, PERSISTENT).await;
    let servers: Vec<Server> = nodes.into_iter().map(|(node, _)| node).collect();
    let faults =
        [Fault::FreezeRedis, Fault::RestartRedis, Fault::FailOver, Fault::Migrate, Fault::Migrate];
    run(Topology::Cluster(servers.iter().map(Server::url).collect()), servers, &faults).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_sentinel() {
    let (servers, sentinels) = watched_pair(PERSISTENT).await;
    let topology = Topology::Sentinel(sentinels.iter().map(Server::url).collect());
    run(topology, servers.into(), &[Fault::FailOver, Fault::PlannedFailOver]).await;
}
