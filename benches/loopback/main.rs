//! The throughput of one application with and without the layer, as `wrk` sees it on loopback.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use axum::Router;
use clap::Parser;
use tokio::net::TcpListener;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;
use tower_sentinel::{Breaker, Key, Limit, Rules, SentinelLayer};
use tower_sentinel_benches::http::{ROUTE, router};
use tower_sentinel_benches::{Arguments, PLENTY, median};

/// The limit for a second of the one client, which is more than one core can serve.
const PER_CLIENT: u32 = 1_000_000;

async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    address
}

fn requests_a_second(address: SocketAddr) -> f64 {
    let url = format!("http://{address}/orders/7");
    let output =
        Command::new("wrk").args(["-t1", "-c32", "-d1s", &url]).output().expect("can't run wrk");
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

/// One core for the server, and one for `wrk`.
#[tokio::main(worker_threads = 1)]
async fn main() {
    let one = Rules::builder().rule(ROUTE, Limit::per_second(PLENTY));
    let three = one
        .clone()
        .rule("*", Limit::per_second(PLENTY).by(Key::ClientIp))
        .rule(ROUTE, Breaker::error_ratio(0.5));
    let by_client = Limit::per_second(PER_CLIENT.into()).by(Key::ClientIp);
    let governor = GovernorConfigBuilder::default()
        .period(Duration::from_secs(1) / PER_CLIENT)
        .burst_size(PER_CLIENT)
        .finish()
        .unwrap();
    let apps = [
        ("no layer", router(|app| app)),
        ("a layer that does nothing", router(|app| app.layer(tower::layer::util::Identity::new()))),
        ("a rate", router(|app| app.layer(SentinelLayer::new(one)))),
        ("a rate by client", router(|app| app.layer(SentinelLayer::new(by_client)))),
        ("tower_governor by client", router(|app| app.layer(GovernorLayer::new(governor)))),
        (
            "a rate, a rate by client and a breaker",
            router(|app| app.layer(SentinelLayer::new(three))),
        ),
    ];
    let mut servers = Vec::new();
    for (name, app) in apps {
        servers.push((name, serve(app).await, Vec::new()));
    }

    let count = servers.len();
    for round in 0..Arguments::parse().rounds.unwrap_or(31) {
        for at in (0..count).map(|offset| (round + offset) % count) {
            let (_, address, rates) = &mut servers[at];
            rates.push(requests_a_second(*address));
        }
    }
    println!("| Application | Requests/s | Share |\n|---|--:|--:|");
    for (name, _, rates) in &servers {
        let share = median(
            rates.iter().zip(&servers[0].2).map(|(rate, bare)| 100.0 * rate / bare).collect(),
        );
        println!("| {name} | {:.0} | {share:.1}% |", median(rates.clone()));
    }
}
