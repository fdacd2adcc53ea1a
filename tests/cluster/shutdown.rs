//! What a replica leaves in Redis when its runtime ends, or when it is killed.

use std::sync::mpsc;

use tokio::runtime::Builder;
use tower_sentinel::{Key, Limit, Rules, Sentinel};

use crate::server::Server;
use crate::{admitted, store};

fn start(server: &Server) -> Sentinel {
    let monthly = Limit::per_calendar_month(5_000_000).by(Key::named("user")).cluster();
    let rules = Rules::builder()
        .rule("api", monthly.clone().name("requests"))
        .rule("chat", monthly.cost("tokens").name("tokens"))
        .rule("chat", Limit::in_flight(50).by(Key::named("user")).cluster().name("slots"));
    let builder = Sentinel::builder(rules).key("user").number("tokens");
    builder.redis(store(&server.url())).build().unwrap()
}

async fn chat(sentinel: &Sentinel) -> tower_sentinel::Entry {
    sentinel.call("chat").key("user", "ann").number("tokens", 1000).enter_async().await.unwrap()
}

#[tokio::main]
async fn used(server: &Server, rule: &str) -> u64 {
    start(server).allowance(rule).key("ann").peek().await.unwrap().used
}

#[test]
#[ignore = "needs redis-server"]
fn the_last_settlements_slots_and_leases_reach_redis_when_main_returns() {
    for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let server = Server::new();
        runtime.enable_all().build().unwrap().block_on(async {
            let sentinel = start(&server);
            let (mut last, endless) = (chat(&sentinel).await, chat(&sentinel).await);
            tokio::spawn(async move {
                let _entry = endless;
                std::future::pending::<()>().await;
            });
            assert_eq!(admitted(&sentinel, "ann", 300).await, 300);
            last.settle("tokens", 7);
        });
        let used = ["requests", "tokens", "slots"].map(|rule| used(&server, rule));
        assert_eq!(used, [300, 1007, 0]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_stops_dead_leaves_only_its_requests_on_the_bill() {
    let (server, runtime) = (Server::new(), Builder::new_current_thread().enable_all().build());
    // The runtime is neither driven any further nor dropped.
    runtime.as_ref().unwrap().block_on(async {
        let sentinel = start(&server);
        for _ in 0..40 {
            drop(chat(&sentinel).await);
        }
    });
    assert_eq!(used(&server, "tokens"), 40_000);
}

#[test]
#[ignore = "needs redis-server"]
fn a_frozen_server_does_not_keep_the_process_alive() {
    let server = Server::new();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { drop(chat(&start(&server)).await) });
    server.signal("-STOP");
    let (ended, has_ended) = mpsc::channel();
    std::thread::spawn(move || {
        drop(runtime);
        ended.send(()).unwrap();
    });
    assert!(has_ended.recv_timeout(6 * crate::PATIENT).is_ok());
}
