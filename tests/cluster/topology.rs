//! Redis Cluster, and a change of primary.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tower_sentinel::{Key, Limit, RedisStore, Rules, Sentinel};

use crate::faults::is_reported;
use crate::server::{Server, free_port};
use crate::{PATIENT, admitted, connected, engine, eventually, store};

async fn join(nodes: &[(Server, u16)]) {
    let (first, bus) = &nodes[0];
    for (node, _) in &nodes[1..] {
        node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", first.port));
    }
    let expected = ["cluster_state:ok".into(), format!("cluster_known_nodes:{}", nodes.len())];
    eventually("the cluster formed", || {
        let reports = nodes.iter().map(|(node, _)| node.run::<String>("CLUSTER INFO"));
        reports.into_iter().all(|report| expected.iter().all(|line| report.contains(line)))
    })
    .await;
}

fn node(arguments: &[&str]) -> (Server, u16) {
    let bus = free_port();
    let cluster = ["--cluster-enabled", "yes", "--cluster-port", &bus.to_string()];
    (Server::with(&[arguments, &cluster[..], &["--repl-diskless-sync-delay", "0"]].concat()), bus)
}

async fn in_step(replica: &Server, primary: &Server) {
    eventually("the replica caught up", || {
        replica.run::<String>("INFO replication").contains("master_link_status:up")
            && replica.allowances().len() == primary.allowances().len()
    })
    .await;
}

async fn three_primaries() -> Vec<(Server, u16)> {
    three_primaries_with(&[]).await
}

pub(crate) async fn three_primaries_with(arguments: &[&str]) -> Vec<(Server, u16)> {
    let nodes = vec![node(arguments), node(arguments), node(arguments)];
    for ((node, _), slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
    }
    join(&nodes).await;
    nodes
}

pub(crate) async fn add_successor(nodes: &mut Vec<(Server, u16)>, of: usize, arguments: &[&str]) {
    nodes.push(node(arguments));
    join(nodes).await;
    let (primary, successor) = (&nodes[of].0, &nodes[3].0);
    let id: String = primary.run("CLUSTER MYID");
    eventually("it was known", || successor.run::<String>("CLUSTER NODES").contains(&id)).await;
    successor.run::<()>(&format!("CLUSTER REPLICATE {id}"));
    in_step(successor, primary).await;
}

async fn admitted_for_each(sentinel: &Sentinel, calls: usize) -> Vec<usize> {
    let mut counts = Vec::new();
    for user in 0..30 {
        counts.push(admitted(sentinel, &user.to_string(), calls).await);
    }
    counts
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_spread_over_a_three_node_cluster_and_survive_a_failover() {
    let mut nodes = three_primaries().await;
    let store = RedisStore::cluster([nodes[0].0.url()], "test").unwrap().deadline(PATIENT);
    let limit = |limit: Limit| limit.by(Key::named("user")).cluster();
    let [a, b] = [(); 2].map(|()| engine(limit(Limit::per_hour(5)), store.clone()));

    assert_eq!(admitted_for_each(&a, 2).await, [2; 30]);
    assert!(nodes.iter().all(|(node, _)| !node.allowances().is_empty()));

    add_successor(&mut nodes, 1, &[]).await;
    let (primary, successor) = (&nodes[1].0, &nodes[3].0);
    let is_replica = |node: &Server| node.run::<String>("INFO replication").contains("role:slave");
    eventually("it took over", || {
        // A takeover is undone if the nodes were still settling their epochs.
        if is_replica(successor) {
            successor.run::<()>("CLUSTER FAILOVER TAKEOVER");
        }
        is_replica(primary)
    })
    .await;

    assert_eq!(admitted_for_each(&a, 1).await, [1; 30]);
    // A changed period reads two keys in one script, which must be in one slot.
    b.reload(limit(Limit::per_day(5))).unwrap();
    assert_eq!(admitted_for_each(&b, 9).await, [2; 30]);
    assert_eq!([a, b].map(|it| it.cluster_status().unwrap().local_decisions), [0, 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_is_found_again_after_the_only_node_that_was_named_has_gone() {
    let mut nodes = three_primaries().await;
    let store = RedisStore::cluster([nodes[0].0.url()], "test").unwrap();
    let limit = Limit::per_hour(5).by(Key::named("user")).cluster();
    add_successor(&mut nodes, 0, &[]).await;
    let sentinel = engine(limit, store.deadline(Duration::from_secs(1)));
    connected(&sentinel).await;

    nodes[0].0.stop();
    admitted_for_each(&sentinel, 1).await;
    assert!(!sentinel.cluster_status().unwrap().connected);

    nodes[3].0.run::<()>("CLUSTER FAILOVER TAKEOVER");
    let gone = format!(":{}@", nodes[0].0.port);
    eventually("the others heard of it", || {
        let reports = nodes[1..].iter().map(|(node, _)| node.run::<String>("CLUSTER NODES"));
        reports
            .into_iter()
            .all(|it| !it.lines().any(|it| it.contains(&gone) && it.ends_with("5460")))
    })
    .await;
    connected(&sentinel).await;
    admitted_for_each(&sentinel, 1).await;
    assert!(!nodes[3].0.allowances().is_empty());
}

fn local_decisions(sentinel: &Sentinel) -> u64 {
    sentinel.cluster_status().unwrap().local_decisions
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn only_the_keys_of_a_node_that_is_away_are_decided_locally() {
    for signal in ["-STOP", "-KILL"] {
        let nodes = three_primaries().await;
        let start = || {
            let store = RedisStore::cluster(nodes.iter().map(|(node, _)| node.url()), "test");
            engine(Limit::per_hour(5).by(Key::named("user")).cluster(), store.unwrap())
        };
        let early = start();
        assert_eq!(admitted_for_each(&early, 1).await, [1; 30]);
        let its_keys = nodes[0].0.allowances().len() as u64;

        nodes[0].0.signal(signal);
        // The first node that this one names is away from the start.
        for sentinel in [early, start()] {
            assert_eq!(admitted_for_each(&sentinel, 1).await, [1; 30]);
            assert!(local_decisions(&sentinel) == its_keys && is_reported(&sentinel), "{signal}");
        }
    }
}

/// Moves a slot in its three steps, and gives `between` a turn after each.
pub(crate) async fn migrate(slot: u16, from: &Server, to: &Server, mut between: impl AsyncFnMut()) {
    let [source, target] = [from, to].map(|it| it.run::<String>("CLUSTER MYID"));
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source}"));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target}"));
    between().await;
    while let Some(key) = from.run::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop()
    {
        from.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
        between().await;
    }
    for node in [to, from] {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {target}"));
    }
    between().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slot_that_migrates_causes_no_fault_and_keeps_its_counts() {
    let nodes = three_primaries().await;
    let store = RedisStore::cluster([nodes[0].0.url()], "test").unwrap();
    let sentinel = engine(Limit::per_hour(10).by(Key::named("user")).name("rule").cluster(), store);
    let mut passed = admitted(&sentinel, "ann", 1).await;

    let at = nodes.iter().position(|(node, _)| !node.allowances().is_empty()).unwrap();
    let (from, to) = (&nodes[at].0, &nodes[(at + 1) % 3].0);
    let slot = from.run(&format!("CLUSTER KEYSLOT {}", from.allowances()[0]));
    migrate(slot, from, to, async || passed += admitted(&sentinel, "ann", 1).await).await;
    assert_eq!((passed, admitted(&sentinel, "ann", 9).await), (5, 5));
    assert_eq!(sentinel.cluster_status().unwrap().failures, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_address_that_takes_only_one_slot_at_a_time_works() {
    let (node, _) = node(&[]);
    node.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("it was up", || node.run::<String>("CLUSTER INFO").contains("cluster_state:ok"))
        .await;
    let sentinel = engine(Limit::per_hour(2).by(Key::named("user")).cluster(), store(&node.url()));
    let calls = (0..30).map(async |user: u32| admitted(&sentinel, &user.to_string(), 3).await);
    assert_eq!(futures_util::future::join_all(calls).await, [2; 30]);
    assert_eq!(local_decisions(&sentinel), 0);
}

/// A primary, its replica, and sentinels that know of both and of each other.
pub(crate) async fn watched_pair(arguments: &[&str]) -> ([Server; 2], [Server; 3]) {
    let arguments = [arguments, &["--repl-diskless-sync-delay", "0"]].concat();
    let primary = Server::with(&arguments);
    let replica = Server::with(
        &[&arguments[..], &["--replicaof", "127.0.0.1", &primary.port.to_string()]].concat(),
    );
    in_step(&replica, &primary).await;
    let sentinels = [(); 3].map(|()| Server::sentinel(&primary, 2));
    eventually("the sentinels met", || {
        sentinels
            .iter()
            .all(|it| it.run::<String>("INFO sentinel").contains("slaves=1,sentinels=3"))
    })
    .await;
    ([primary, replica], sentinels)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_sentinel_leads_to_the_next_primary_even_if_one_sentinel_is_frozen() {
    let ([mut primary, replica], sentinels) = watched_pair(&[]).await;
    sentinels[0].signal("-STOP");
    let start = || {
        let store = RedisStore::sentinel(sentinels.iter().map(Server::url), "redis://main", "test");
        engine(Limit::per_hour(10).name("rule").cluster(), store.unwrap())
    };
    let a = start();
    assert_eq!((admitted(&a, "", 4).await, local_decisions(&a)), (4, 0));
    in_step(&replica, &primary).await;

    primary.stop();
    assert_eq!((admitted(&a, "", 2).await, local_decisions(&a)), (2, 2));
    connected(&a).await;
    assert_eq!(a.allowance("rule").peek().await.unwrap().used, 6);
    // It has followed the fail-over sooner than the sentinels tell a newcomer.
    let b = start();
    connected(&b).await;
    assert_eq!(admitted(&b, "", 9).await, 4);
}

async fn listening(sentinels: &[Server]) {
    eventually("it listened", || {
        sentinels.iter().all(|it| it.run::<String>("CLIENT LIST").contains(" sub=3"))
    })
    .await;
}

/// Has a healthy primary replaced, once Sentinel is ready to.
pub(crate) async fn ask_for_failover(sentinel: &str) {
    let mut sentinel = redis::Client::open(sentinel).unwrap().get_connection().unwrap();
    let ask = redis::cmd("SENTINEL").arg("FAILOVER").arg("main").clone();
    eventually("the fail-over began", || ask.exec(&mut sentinel).is_ok()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_planned_failover_loses_no_count_and_no_slot() {
    let ([_primary, replica], sentinels) = watched_pair(&[]).await;
    let rules = Rules::builder()
        .rule("api", Limit::per_hour(30).by(Key::named("user")).name("rate").cluster())
        .rule("api", Limit::in_flight(5).name("slots").cluster());
    let store = RedisStore::sentinel(sentinels.iter().map(Server::url), "redis://main", "test");
    let sentinel = engine(rules, store.unwrap());
    listening(&sentinels).await;
    let held = sentinel.call("api").key("user", "ann").enter_async().await.unwrap();

    ask_for_failover(&sentinels[2].url()).await;
    let mut held = Some(held);
    for call in 0..90 {
        assert_eq!(admitted(&sentinel, &(call % 3).to_string(), 1).await, 1);
        held.take_if(|_| call == 10);
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
    let rule = Limit::per_hour(30).by(Key::named("user")).name("rate").cluster();
    let direct = engine(rule, crate::store(&replica.url()));
    for user in ["0", "1", "2"] {
        assert_eq!(direct.allowance("rate").key(user).peek().await.unwrap().used, 30);
    }
    assert_eq!(sentinel.allowance("slots").peek().await.unwrap().used, 0);
    assert_eq!(local_decisions(&sentinel), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_failover_and_one_straight_back_count_each_request_once_even_on_a_new_replica() {
    let (_servers, sentinels) = watched_pair(&[]).await;
    let start = || {
        let store = RedisStore::sentinel(sentinels.iter().map(Server::url), "redis://main", "test");
        engine(Limit::per_hour(1000).name("rate").cluster(), store.unwrap().deadline(PATIENT))
    };
    let mut replicas = vec![start()];
    listening(&sentinels).await;
    let (url, mut calls) = (sentinels[0].url(), 0);
    for _ in 0..2 {
        ask_for_failover(&url).await;
        for round in 0..50 {
            replicas.extend((round == 3).then(start));
            for replica in &replicas {
                calls += admitted(replica, "", 1).await as u64;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    assert_eq!(replicas[0].allowance("rate").peek().await.unwrap().used, calls);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_promotion_that_is_given_up_loses_no_count_no_hold_and_no_slot() {
    let ([primary, replica], sentinels) = watched_pair(&[]).await;
    let rules = Rules::builder()
        .rule("api", Limit::per_hour(30).by(Key::named("user")).name("rate").cluster())
        .rule("api", Limit::in_flight(5).name("slots").cluster());
    let watched = RedisStore::sentinel(sentinels.iter().map(Server::url), "redis://main", "test");
    let sentinel = engine(rules.clone(), watched.unwrap());
    listening(&sentinels).await;
    assert_eq!(admitted(&sentinel, "ann", 3).await, 3);
    let held = sentinel.call("api").key("user", "bob").enter_async().await.unwrap();

    // The sentinels can't see that the promotion has worked.
    replica.run::<()>("ACL SETUSER default -info");
    ask_for_failover(&sentinels[0].url()).await;
    let has_replica =
        |server: &Server| server.run::<String>("INFO replication").contains("slave0:");
    eventually("it was promoted", || !has_replica(&primary)).await;
    assert_eq!(admitted(&sentinel, "ann", 4).await, 4);
    sentinel.allowance("rate").key("eve").hold(Duration::from_secs(600)).await.unwrap();
    drop(held);
    let direct = engine(rules, store(&primary.url()));
    let ann = direct.allowance("rate").key("ann");
    assert_eq!(ann.peek().await.unwrap().used, 3);

    let mut tries = 0..600;
    while ann.peek().await.unwrap().used < 7 {
        tries.next().expect("the counts never came back");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(admitted(&sentinel, "ann", 30).await, 23);
    assert_eq!(admitted(&direct, "eve", 1).await, 0);
    assert_eq!(sentinel.allowance("slots").peek().await.unwrap().used, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_target_of_a_migration_affects_only_the_keys_that_have_moved() {
    let nodes = three_primaries().await;
    let store = RedisStore::cluster([nodes[0].0.url()], "test").unwrap();
    let sentinel = engine(Limit::per_hour(10).by(Key::named("user")).cluster(), store);
    admitted(&sentinel, "ann", 1).await;
    let at = nodes.iter().position(|(node, _)| !node.allowances().is_empty()).unwrap();
    let (from, to) = (&nodes[at].0, &nodes[(at + 1) % 3].0);
    let key = from.allowances().remove(0);
    admitted_for_each(&sentinel, 1).await;

    let slot: u16 = from.run(&format!("CLUSTER KEYSLOT {key}"));
    let [source, target] = [from, to].map(|it| it.run::<String>("CLUSTER MYID"));
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source}"));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target}"));
    from.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
    let away = to.run::<Vec<String>>("KEYS test:v1:{*").len() as u64;
    to.signal("-STOP");

    assert_eq!(admitted(&sentinel, "ann", 1).await, 1);
    assert_eq!(admitted_for_each(&sentinel, 1).await, [1; 30]);
    assert_eq!(local_decisions(&sentinel), away);
    to.signal("-CONT");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_that_sentinel_does_not_know_is_reported() {
    let primary = Server::new();
    let sentinel = Server::sentinel(&primary, 1);
    let store = RedisStore::sentinel([sentinel.url()], "redis://other", "test").unwrap();
    let engine = engine(Limit::per_hour(10).cluster(), store);
    eventually("it was reported", || {
        engine.diagnostics().iter().any(|it| it.message.contains("name not found"))
    })
    .await;
}

/// One address that leads to whichever server is the primary, as hosted services provide.
async fn endpoint(primary: Arc<AtomicU16>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server =
                TcpStream::connect(("127.0.0.1", primary.load(Ordering::SeqCst))).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_connection_to_a_demoted_primary_is_replaced() {
    let old = Server::with(&["--repl-diskless-sync-delay", "0"]);
    let new = Server::with(&["--replicaof", "127.0.0.1", &old.port.to_string()]);
    let primary = Arc::new(AtomicU16::new(old.port));
    let sentinel = engine(Limit::per_hour(5).cluster(), store(&endpoint(primary.clone()).await));
    assert_eq!(admitted(&sentinel, "", 2).await, 2);

    in_step(&new, &old).await;
    new.run::<()>("REPLICAOF NO ONE");
    old.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    primary.store(new.port, Ordering::SeqCst);
    eventually("the heartbeat failed", || sentinel.cluster_status().unwrap().failures > 0).await;
    connected(&sentinel).await;

    assert_eq!(admitted(&sentinel, "", 1).await, 1);
    assert_eq!(admitted(&engine(Limit::per_hour(5).cluster(), store(&new.url())), "", 9).await, 2);
}
