//! Pauses of Redis and of the application, and what is done after an outage. Deadlines are the default ones.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tower_sentinel::{DiagnosticKind, Key, Limit, Outcome, Rules, Sentinel};

use crate::faults::{admitted_at_once, far_from, is_reported};
use crate::server::Server;
use crate::{admitted, connected, engine, eventually, replicas, store, usual_store};

fn local_decisions(replicas: &[Sentinel]) -> u64 {
    replicas.iter().flat_map(Sentinel::cluster_status).map(|it| it.local_decisions).sum()
}

fn has(sentinel: &Sentinel, kind: DiagnosticKind) -> bool {
    sentinel.diagnostics().iter().any(|it| it.kind == kind)
}

fn by_user(limit: Limit) -> Limit {
    limit.by(Key::named("user")).cluster()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_pause_of_redis_neither_refuses_within_a_long_limit_nor_exceeds_it() {
    let server = Server::new();
    let all: [_; 4] = replicas(Limit::per_day(30), || usual_store(&server.url())).await;
    assert_eq!(admitted(&all[0], "", 10).await, 10);

    assert_eq!(tokio::join!(biased; server.pause(500), admitted(&all[0], "", 5)).1, 5);
    let rush = join_all(all.iter().map(|it| admitted(it, "", 20)));
    assert_eq!(tokio::join!(biased; server.pause(500), rush).1.iter().sum::<usize>(), 15);
    assert_eq!(local_decisions(&all), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_stall_of_the_application_is_no_fault_even_under_a_short_limit() {
    let server = Server::new();
    let url = far_from(&server, Duration::from_millis(5)).await;
    let all: [_; 1] = replicas(Limit::per_second(30), || usual_store(&url)).await;
    let stall = async {
        while all[0].cluster_status().unwrap().calls == 0 {
            tokio::task::yield_now().await;
        }
        std::thread::sleep(Duration::from_millis(1500));
    };
    assert_eq!(tokio::join!(admitted(&all[0], "", 1), stall).0, 1);
    assert!(local_decisions(&all) == 0 && !is_reported(&all[0]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_short_limit_does_not_wait_out_a_pause_and_neither_does_a_deadline() {
    let server = Server::new();
    let short = engine(Limit::per_second(30).cluster(), usual_store(&server.url()));
    let hurried = engine(
        Limit::per_day(30).cluster(),
        usual_store(&server.url()).deadline(Duration::from_millis(20)),
    );
    let long = engine(Limit::per_minute(30).cluster(), usual_store(&server.url()));
    join_all([&short, &hurried, &long].map(connected)).await;

    server.signal("-STOP");
    let others = async { admitted(&short, "", 1).await + admitted(&hurried, "", 1).await };
    tokio::select! {
        biased;
        _ = admitted(&long, "", 1) => panic!("it gave up as soon as the others"),
        passed = others => assert_eq!(passed, 2),
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn thousands_of_new_keys_at_once_start_no_fault() {
    let server = Server::new();
    let all: [_; 1] = replicas(by_user(Limit::per_second(5)), || usual_store(&server.url())).await;
    let call = async |user: u32| admitted(&all[0], &user.to_string(), 1).await;
    assert_eq!(join_all((0..5000).map(call)).await.iter().sum::<usize>(), 5000);
    assert_eq!(local_decisions(&all), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_that_start_during_a_pause_admit_nothing_of_a_spent_quota() {
    let server = Server::new();
    let start = async || {
        admitted(&engine(Limit::per_day(20).cluster(), usual_store(&server.url())), "", 30).await
    };
    assert_eq!(start().await, 20);
    let passed = tokio::join!(biased; server.pause(500), join_all((0..8).map(|_| start()))).1;
    assert_eq!(passed, [0; 8]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_an_outage_replicas_share_what_was_left_and_redis_learns_of_it() {
    let mut server = Server::with(&["--appendonly", "yes"]);
    let [a, b] = replicas(Limit::per_day(30), || usual_store(&server.url())).await;
    assert_eq!(admitted(&a, "", 19).await + admitted(&b, "", 1).await, 20);

    server.stop();
    eventually("both noticed", || is_reported(&a) && is_reported(&b)).await;
    assert_eq!((admitted_at_once(&a, 2), admitted_at_once(&b, 20)), (2, 5));
    let refused = b.call("api").enter_async().await.unwrap_err();
    assert_eq!(refused.retry_after(), Some(Duration::from_secs(1)));

    server.start();
    for replica in [&a, &b] {
        connected(replica).await;
        replica.allowance("*").peek().await.unwrap();
    }
    assert_eq!(
        admitted(&engine(Limit::per_day(30).cluster(), store(&server.url())), "", 9).await,
        3
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_connection_that_is_cut_is_no_fault() {
    let server = Server::new();
    let all: [_; 1] = replicas(Limit::per_day(5), || usual_store(&server.url())).await;
    assert_eq!(admitted(&all[0], "", 2).await, 2);
    server.run::<()>("CLIENT KILL TYPE normal");
    assert_eq!((admitted(&all[0], "", 9).await, local_decisions(&all)), (3, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slow_handshake_connects() {
    let server = Server::new();
    server.signal("-STOP");
    let sentinel = engine(
        Limit::per_day(5).cluster(),
        usual_store(&far_from(&server, Duration::from_millis(1300)).await),
    );
    server.signal("-CONT");
    eventually("it was counted", || server.run::<bool>("EXISTS test:v1:replicas")).await;
    assert_eq!(admitted(&sentinel, "", 2).await, 2);
    eventually("it told of its admissions", || !server.allowances().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_value_that_is_added_to_a_test_keeps_the_counts() {
    let server = Server::new();
    let start = |free: &[&str]| {
        let rule = |plans: &[&str]| {
            Limit::per_day(5).when(Key::named("user"), plans.iter().copied()).cluster()
        };
        engine(
            Rules::builder().rule("api", rule(free)).rule("api", rule(&["pro"])),
            store(&server.url()),
        )
    };
    let (old, new) = (start(&["free"]), start(&["free", "trial"]));
    assert_eq!((admitted(&old, "free", 3).await, admitted(&new, "free", 9).await), (3, 2));
    assert_eq!((admitted(&old, "free", 3).await, admitted(&new, "pro", 9).await), (0, 5));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reload_of_the_period_on_one_replica_keeps_the_limit_and_the_refunds() {
    for period in [7200, 60].map(Duration::from_secs) {
        let server = Server::new();
        let [a, b] = [(); 2]
            .map(|()| engine(Limit::per_hour(10).only_failures().cluster(), store(&server.url())));
        let fail = async |it: &Sentinel| it.call("api").enter_async().await.map(drop).is_ok();
        let running = a.call("api").enter_async().await.unwrap();
        a.reload(Limit::rate(10, period).only_failures().cluster()).unwrap();
        assert!(fail(&a).await);
        running.finish(tower_sentinel::Outcome::Success);
        a.allowance("*").peek().await.unwrap();
        let mut failed = 1;
        for replica in [&a, &b].repeat(10) {
            failed += u32::from(fail(replica).await);
        }
        assert_eq!(failed, 10, "{period:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_engines_with_one_store_are_one_replica_and_say_if_they_share_a_limit() {
    let server = Server::new();
    let (limit, shared) = (Limit::per_hour(3).cluster(), store(&server.url()));
    let [login, signup] =
        ["login", "signup"].map(|name| engine(limit.clone().name(name), shared.clone()));
    assert_eq!((admitted(&login, "", 9).await, admitted(&signup, "", 9).await), (3, 3));
    assert!(
        signup.cluster_status().unwrap().replicas == 1
            && !has(&signup, DiagnosticKind::QuotaShared)
    );

    let [_first, second] = [(); 2].map(|()| engine(Limit::per_day(3).cluster(), shared.clone()));
    eventually("it said so", || has(&second, DiagnosticKind::QuotaShared)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn evictions_are_reported() {
    let server = Server::with(&["--maxmemory-policy", "volatile-lru"]);
    let sentinel = engine(Limit::per_hour(10).cluster(), store(&server.url()));
    assert_eq!(admitted(&sentinel, "", 10).await, 10);
    assert!(!has(&sentinel, DiagnosticKind::StoreEvicts));
    server.run::<()>("CONFIG SET maxmemory 1");
    server.run::<()>("CONFIG SET maxmemory 0");
    eventually("it was reported", || has(&sentinel, DiagnosticKind::StoreEvicts)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_of_keys_leaves_a_bounded_number_in_redis() {
    let server = Server::new();
    let rule = by_user(Limit::per_hour(50));
    let flooded = engine(rule.clone().max_keys(1000), store(&server.url()));
    for thousand in 0..40 {
        join_all(
            (0..1000).map(async |it| admitted(&flooded, &format!("{thousand} {it}"), 1).await),
        )
        .await;
    }
    assert!(server.run::<usize>("DBSIZE") <= 1000 + 16_384 + 1);

    // What a client has spent without a key of its own counts on a replica that has room.
    assert_eq!(admitted(&flooded, "late", 20).await, 20);
    let passed = admitted(&engine(rule, store(&server.url())), "late", 50).await;
    assert!((15..=30).contains(&passed), "{passed}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_commands_that_release_0_1_asked_for_are_enough() {
    let server = Server::new();
    server.run::<()>("ACL SETUSER app on >word ~test:* +eval +evalsha +time +get +set +del +expire +zadd +zremrangebyscore +zcard");
    let url = format!("redis://app:word@127.0.0.1:{}", server.port);
    let all: [_; 2] = replicas(by_user(Limit::per_hour(3)), || store(&url)).await;
    assert_eq!(admitted(&all[0], "ann", 2).await + admitted(&all[1], "ann", 2).await, 3);
    assert_eq!(local_decisions(&all), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn code_that_is_not_async_can_use_a_cluster_rule() {
    let server = Server::new();
    let [a, b] = [(); 2].map(|()| engine(Limit::per_hour(3).cluster(), store(&server.url())));
    let calls = |it: Sentinel| (0..2).filter(|_| it.call("api").enter_blocking().is_ok()).count();
    let on_a_plain_thread = move || std::thread::spawn(move || calls(b)).join().unwrap();
    let passed = tokio::task::spawn_blocking(move || (calls(a), on_a_plain_thread())).await;
    assert_eq!(passed.unwrap(), (2, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_longer_period_keeps_the_counts_of_keys_that_stay_quiet() {
    for (name, restarts) in [(Some("rule"), false), (Some("rule"), true), (None, false)] {
        let server = Server::new();
        let rule = |limit: Limit| name.into_iter().fold(by_user(limit).cluster(), Limit::name);
        let start = |limit| engine(rule(limit), store(&server.url()));
        let short = || Limit::rate(5, Duration::from_secs(2));
        let (gone, mut kept) = (start(short()), start(short()));
        assert_eq!(admitted(&gone, "ann", 4).await, 4);
        assert_eq!(admitted(&kept, "bob", 3).await, 3);
        eventually("the period was noted", || has_period(&server)).await;
        drop(gone);
        match restarts {
            true => kept = start(Limit::per_hour(5)),
            false => kept.reload(rule(Limit::per_hour(5))).unwrap(),
        }

        sleep(Duration::from_millis(2500)).await;
        let newcomer = start(Limit::per_hour(5));
        let left = (admitted(&newcomer, "ann", 4).await, admitted(&kept, "bob", 4).await);
        assert_eq!(left, (1, 2), "{name:?}, {restarts}");
    }
}

fn has_period(server: &Server) -> bool {
    !server.run::<Vec<String>>("KEYS test:v1:period:*").is_empty()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_longer_period_keeps_the_counts_of_keys_without_room() {
    let server = Server::new();
    let start =
        |limit| engine(by_user(limit).max_keys(1).name("rule").cluster(), store(&server.url()));
    let first = start(Limit::rate(5, Duration::from_secs(2)));
    assert_eq!(admitted(&first, "ann", 1).await + admitted(&first, "late", 4).await, 5);
    eventually("the period was noted", || has_period(&server)).await;
    drop(first);

    let second = start(Limit::per_calendar_month(5));
    sleep(Duration::from_millis(2500)).await;
    assert_eq!(admitted(&second, "late", 4).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_refuses_the_scan_for_a_longer_period_is_reported() {
    let server = Server::new();
    server.run::<()>("ACL SETUSER default -scan");
    let rule = |limit| by_user(limit).name("rule").cluster();
    let sentinel = engine(rule(Limit::per_minute(5)), store(&server.url()));
    eventually("the period was noted", || has_period(&server)).await;
    let is_reported = || has(&sentinel, DiagnosticKind::StoreRefusesScan);
    assert!(!is_reported());

    sentinel.reload(rule(Limit::per_hour(5))).unwrap();
    eventually("it was reported", is_reported).await;
    assert_eq!(admitted(&sentinel, "ann", 9).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_learns_of_an_outages_admissions_for_keys_without_room() {
    for only_failures in [false, true] {
        let server = Server::new();
        let limit = Limit::per_hour(5).by(Key::named("user")).max_keys(1).cluster();
        let limit = if only_failures { limit.only_failures() } else { limit };
        let start = || engine(limit.clone(), usual_store(&server.url()));
        let first = start();
        first
            .call("api")
            .key("user", "ann")
            .enter_async()
            .await
            .unwrap()
            .finish(Outcome::Exception);
        server.signal("-STOP");
        eventually("it was away", || !first.cluster_status().unwrap().connected).await;
        for outcome in [Outcome::Exception, Outcome::Success, Outcome::Exception] {
            first.call("api").key("user", "bob").enter_async().await.unwrap().finish(outcome);
        }
        server.signal("-CONT");
        connected(&first).await;
        sleep(Duration::from_millis(300)).await;

        let (second, mut left) = (start(), 0);
        while let Ok(entry) = second.call("api").key("user", "bob").enter_async().await {
            entry.finish(Outcome::Exception);
            left += 1;
        }
        assert_eq!(left, if only_failures { 3 } else { 2 });
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_first_connection_that_is_cut_is_no_outage() {
    let (server, proxy) = (Server::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, port) = (format!("redis://{}", proxy.local_addr().unwrap()), server.port);
    tokio::spawn(async move {
        drop(proxy.accept().await);
        let (mut client, _) = proxy.accept().await.unwrap();
        let mut redis = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut redis).await
    });
    let sentinel = engine(Limit::per_hour(5).cluster(), usual_store(&url));
    assert_eq!(admitted(&sentinel, "", 9).await, 5);
    assert_eq!(local_decisions(&[sentinel]), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_longer_period_reaches_the_keys_of_a_rollout_through_a_pause_and_a_second_restart() {
    let server = Server::new();
    let start = |limit| engine(by_user(limit).name("rule").cluster(), store(&server.url()));
    let old = start(Limit::rate(5, Duration::from_secs(6)));
    assert_eq!(admitted(&old, "ann", 4).await, 4);
    eventually("the period was noted", || has_period(&server)).await;

    let first = start(Limit::per_calendar_month(5));
    server.pause(400).await;
    let lives_long = |key: &String| server.run::<i64>(&format!("TTL {key}")) > 7;
    eventually("it was scanned", || server.allowances().iter().any(lives_long)).await;
    assert_eq!(admitted(&old, "bob", 3).await, 3);
    drop((old, first));

    let second = start(Limit::per_calendar_month(5));
    sleep(Duration::from_millis(6500)).await;
    assert_eq!((admitted(&second, "ann", 4).await, admitted(&second, "bob", 4).await), (1, 2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn refunds_return_to_the_share_while_redis_is_frozen() {
    let server = Server::new();
    let limit = by_user(Limit::per_hour(5)).only_failures();
    let [a, _b, _c] = replicas(limit, || usual_store(&server.url())).await;
    server.signal("-STOP");
    admitted(&a, "first", 1).await;
    for user in ["ann", "bob", "eve"] {
        for _ in 0..6 {
            let entry = a.call("api").key("user", user).enter_async().await.unwrap();
            sleep(Duration::from_millis(10)).await;
            entry.finish(Outcome::Success);
        }
    }
    server.signal("-CONT");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_unnamed_rule_keeps_the_counts_of_keys_without_room_through_a_reload_of_its_period() {
    for (before, after, pause) in [(3, 3600, 3500), (3600, 600, 0)] {
        let server = Server::new();
        let rule =
            |seconds| by_user(Limit::rate(5, Duration::from_secs(seconds))).max_keys(1).cluster();
        let [a, b] = [(); 2].map(|()| engine(rule(before), store(&server.url())));
        assert_eq!(admitted(&a, "ann", 1).await + admitted(&b, "ann", 1).await, 2);
        assert_eq!(admitted(&a, "late", 4).await, 4);

        b.reload(rule(after)).unwrap();
        drop(a);
        sleep(Duration::from_millis(pause)).await;
        assert_eq!(admitted(&b, "late", 4).await, 1, "{before} to {after}");
    }
}
