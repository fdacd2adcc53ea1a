//! While Redis is away, and when it comes back.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower_sentinel::{DiagnosticKind, Fallback, Limit, RedisStore, Sentinel};

use crate::server::Server;
use crate::{admitted, connected, engine, eventually, replicas, store};

/// How many of `calls` are admitted, none of which may wait.
pub(crate) fn admitted_at_once(sentinel: &Sentinel, calls: usize) -> usize {
    let decide = |_| sentinel.call("api").enter_async().now_or_never().expect("it waited");
    (0..calls).flat_map(decide).count()
}

pub(crate) fn is_reported(sentinel: &Sentinel) -> bool {
    sentinel.diagnostics().iter().any(|it| it.kind == DiagnosticKind::StoreUnreachable)
}

async fn three_replicas(store: impl Fn() -> RedisStore) -> [Sentinel; 3] {
    replicas(Limit::per_hour(30), store).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn when_redis_stops_a_replica_takes_its_share_of_what_was_left_and_then_goes_back() {
    let mut server = Server::new();
    let [a, b, _c] = three_replicas(|| store(&server.url())).await;
    assert_eq!(admitted(&a, "", 4).await, 4);

    server.stop();
    assert_eq!(admitted(&a, "", 1).await, 1);
    assert_eq!(admitted_at_once(&a, 20), (30 - 4) / 3 - 1);
    let status = a.cluster_status().unwrap();
    assert!(!status.connected && status.failures > 0 && is_reported(&a));
    assert_eq!(status.local_decisions, 21);

    eventually("the heartbeat noticed", || is_reported(&b)).await;
    server.start();
    connected(&a).await;
    connected(&b).await;
    assert!(!is_reported(&a));
    // The server has lost the first four, and is told of the next eight.
    eventually("it was told", || !server.allowances().is_empty()).await;
    assert_eq!(admitted(&b, "", 25).await, 22);
    assert_eq!(admitted(&a, "", 25).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn when_redis_freezes_only_the_first_requests_wait() {
    let server = Server::new();
    let [a, _b, _c] =
        three_replicas(|| store(&server.url()).deadline(Duration::from_secs(1))).await;

    server.signal("-STOP");
    let first = join_all((0..25).map(|_| a.call("api").enter_async())).await;
    assert_eq!(first.iter().flatten().count(), 10);
    eventually("the call failed", || is_reported(&a)).await;
    assert_eq!(admitted_at_once(&a, 20), 0);

    server.signal("-CONT");
    connected(&a).await;
    // Redis has now run the call that was given up, and that is not counted twice.
    a.allowance("*").peek().await.unwrap();
    assert_eq!(admitted(&a, "", 30).await, 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_engine_that_starts_without_redis_uses_the_configured_count_and_joins_later() {
    let mut server = Server::stopped(&[]);
    let sentinel = engine(Limit::per_hour(20).cluster(), store(&server.url()).replicas(4));
    assert_eq!(admitted(&sentinel, "", 1).await, 1);
    assert_eq!(admitted_at_once(&sentinel, 20), 4);

    server.start();
    connected(&sentinel).await;
    assert_eq!(sentinel.cluster_status().unwrap().replicas, 1);
    assert_eq!(admitted(&sentinel, "", 30).await, 15);
}

#[tokio::test]
async fn the_fallback_can_allow_or_refuse_everything() {
    let server = Server::stopped(&[]);
    for (fallback, expected) in
        [(Fallback::AllowAll, 9), (Fallback::RefuseAll, 0), (Fallback::Share, 1)]
    {
        let store = store(&server.url()).fallback(fallback).replicas(10);
        assert_eq!(admitted(&engine(Limit::per_hour(3).cluster(), store), "", 9).await, expected);
    }
}

#[tokio::test]
async fn requests_beyond_the_queue_are_refused_without_waiting() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", silent.local_addr().unwrap());
    let sentinel = engine(Limit::per_hour(1_000_000).cluster(), store(&url));

    // Nothing else runs on this runtime meanwhile, so the queue only grows.
    let mut calls: Vec<_> = (0..66_000)
        .map(|_| Box::pin(tokio::task::unconstrained(sentinel.call("api").enter_async())))
        .collect();
    let decided: Vec<_> = calls.iter_mut().filter_map(|call| call.now_or_never()).collect();
    assert_eq!(decided.len(), 66_000 - 65_536);
    assert!(decided.iter().all(Result::is_err));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_script_flush_the_next_request_is_counted_once() {
    let server = Server::new();
    let sentinel = engine(Limit::per_hour(5).cluster(), store(&server.url()));
    assert_eq!(admitted(&sentinel, "", 2).await, 2);

    server.run::<()>("SCRIPT FLUSH");
    assert_eq!(admitted(&sentinel, "", 1).await, 1);
    let other = engine(Limit::per_hour(5).cluster(), store(&server.url()));
    assert_eq!(admitted(&other, "", 9).await, 2);
    assert_eq!(sentinel.cluster_status().unwrap().failures, 0);
}

/// An address of `server` at which each reply comes `delay` late.
pub(crate) async fn far_from(server: &Server, delay: Duration) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.port);
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            [&client, &server].iter().for_each(|it| it.set_nodelay(true).unwrap());
            let (mut calls, mut client) = client.into_split();
            let (mut replies, mut server) = server.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut calls, &mut server).await });
            tokio::spawn(async move {
                let mut reply = [0; 4096];
                while let Ok(length @ 1..) = replies.read(&mut reply).await {
                    tokio::time::sleep(delay).await;
                    _ = client.write_all(&reply[..length]).await;
                }
            });
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_that_runs_out_of_time_behind_another_call_counts_as_a_failure() {
    let server = Server::new();
    let limit = Limit::per_hour(10).cluster();
    let near = engine(limit.clone(), store(&server.url()));
    assert_eq!(admitted(&near, "", 8).await, 8);
    // There is time for one call, but not for two.
    let url = far_from(&server, Duration::from_millis(600)).await;
    let far = engine(limit, store(&url).deadline(Duration::from_secs(1)));
    connected(&far).await;

    let behind = async {
        eventually("the first call left", || far.cluster_status().unwrap().calls > 0).await;
        join_all((0..4).map(|_| far.call("api").enter_async())).await.iter().flatten().count()
    };
    let (first, behind) = tokio::join!(admitted(&far, "", 1), behind);
    let (total, status) = (8 + first + behind, far.cluster_status().unwrap());
    assert!(status.local_decisions > 0 && status.failures > 0, "{total} of 10 with {status:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn an_engine_that_outlives_its_runtime_reports_a_fault_and_stops_waiting() {
    let (server, runtime) = (Server::new(), || tokio::runtime::Runtime::new().unwrap());
    let sentinel = runtime().block_on(async {
        let store = store(&server.url()).deadline(Duration::from_millis(500));
        let sentinel = engine(Limit::per_hour(5).cluster(), store);
        connected(&sentinel).await;
        sentinel
    });
    runtime().block_on(async {
        assert_eq!(admitted(&sentinel, "", 1).await, 1);
        assert_eq!(admitted_at_once(&sentinel, 9), 4);
        assert!(is_reported(&sentinel));
    });
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fault_does_not_reopen_a_quota_that_was_seen_spent() {
    let mut server = Server::new();
    let [a, b, _c] = three_replicas(|| store(&server.url())).await;
    assert_eq!((admitted(&a, "", 40).await, admitted(&b, "", 1).await), (30, 0));

    server.stop();
    eventually("the heartbeat noticed", || is_reported(&b)).await;
    assert_eq!(admitted_at_once(&b, 20), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refund_reaches_redis_if_the_connection_was_cut_while_idle() {
    let server = Server::new();
    let sentinel =
        engine(Limit::per_hour(5).only_failures().name("rule").cluster(), store(&server.url()));
    let entry = sentinel.call("api").enter_async().await.unwrap();
    server.run::<u32>("CLIENT KILL TYPE normal");
    tokio::time::sleep(Duration::from_millis(50)).await;
    entry.finish(tower_sentinel::Outcome::Success);
    assert_eq!(sentinel.allowance("rule").peek().await.unwrap().used, 0);
}
