//! What shedding rules cost on a real runtime while all is well, their yields included.

use std::cell::Cell;
use std::error::Error;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use tokio::runtime::Builder;
use tower::ServiceExt;
use tower_sentinel::{Adaptive, Rules, RulesBuilder, SentinelLayer, System};
use tower_sentinel_benches::{http, median};

use crate::server::spin_for;

const ROUNDS: usize = 41;
const TURN: Duration = Duration::from_millis(30);

thread_local! { static SPUN: Cell<Duration> = const { Cell::new(Duration::ZERO) }; }

/// The nanoseconds that a call takes outside its handler. The runtime has one worker.
async fn overhead(app: &Router) -> f64 {
    let (start, mut calls) = (Instant::now(), 0_u32);
    while start.elapsed() < TURN {
        let mut request = http::request(0);
        *request.uri_mut() = axum::http::Uri::from_static("/");
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), 200);
        calls += 1;
    }
    (start.elapsed() - SPUN.take()).as_nanos() as f64 / f64::from(calls)
}

async fn added(rules: RulesBuilder, spin: Duration) -> f64 {
    let handler = async move || {
        let start = Instant::now();
        spin_for(spin);
        SPUN.set(SPUN.get() + start.elapsed());
    };
    let [without, with] = [Rules::builder(), rules].map(|rules| {
        Router::new().route("/", get(handler)).layer(SentinelLayer::new(rules)).with_state(())
    });
    let mut differences = Vec::new();
    for _ in 0..ROUNDS {
        differences.push(overhead(&with).await - overhead(&without).await);
    }
    median(differences)
}

pub fn print() -> Result<(), Box<dyn Error>> {
    println!("| Runtime | Handler, µs | `Adaptive`, ns | `System::cpu`, ns |\n|---|--:|--:|--:|");
    let kinds = [
        ("current-thread", Builder::new_current_thread()),
        ("multi-thread", Builder::new_multi_thread()),
    ];
    for (name, mut builder) in kinds {
        let runtime = builder.worker_threads(1).enable_all().build()?;
        for micros in [0, 20, 200, 2000] {
            let time = |rules| {
                runtime.block_on(runtime.spawn(added(rules, Duration::from_micros(micros))))
            };
            let adaptive = time(Rules::builder().rule("*", Adaptive::new()))?;
            let system = time(Rules::builder().rule("*", System::cpu(0.99)))?;
            println!("| {name} | {micros} | {adaptive:.0} | {system:.0} |");
        }
    }
    Ok(())
}
