//! One point of the simulation, with an axum server and an HTTP client on loopback.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower_sentinel::{Adaptive, SentinelLayer};

use crate::peers::Contender;
use crate::sim::{Noise, Phase, Pool, Run, Second};

/// Slow enough that tokio's timer, which rounds up to a millisecond, adds little.
const POOL: Pool = Pool::new(16, 0.1, Noise::Exponential);

pub fn print(seed: u64) -> Result<(), Box<dyn Error>> {
    let phases = [POOL.at(0.5, 10), POOL.at(5.0, 60)];
    let real = tokio::runtime::Runtime::new()?.block_on(drive(&phases, seed))?;
    println!("| | Refused at 50% | Goodput at 5× | p99 at 5× |\n|---|---|---|---|");
    for (name, run) in [("simulated", Contender::Sentinel.run(&phases, seed)), ("sockets", real)] {
        let (refused, goodput) = (100.0 * run.refused(0..10), 100.0 * run.goodput(20..70));
        let p99 = run.p99(20..70) / POOL.unloaded_p99();
        println!("| {name} | {refused:.2}% | {goodput:.0}% | {p99:.1}× |");
    }
    Ok(())
}

async fn work(State(workers): State<Arc<Semaphore>>, Path(seconds): Path<f64>) {
    let _worker = workers.acquire().await;
    sleep(Duration::from_secs_f64(seconds)).await;
}

async fn drive(phases: &[Phase], seed: u64) -> Result<Run, Box<dyn Error>> {
    let app = Router::new()
        .route("/work/{seconds}", get(work))
        .layer(SentinelLayer::new(Adaptive::new()))
        .with_state(Arc::new(Semaphore::new(POOL.workers)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
    let (mut rng, mut calls) = (fastrand::Rng::with_seed(seed), JoinSet::new());
    let (start, mut due, mut end) = (Instant::now(), 0.0, 0);
    for phase in phases {
        end += phase.seconds;
        while due < end as f64 {
            sleep_until(start + Duration::from_secs_f64(due)).await;
            let work = POOL.time * POOL.noise.draw(&mut rng).1;
            let response = client.get(format!("http://{address}/work/{work}").parse()?);
            calls.spawn(timeout(Duration::from_secs(20), async move {
                let status = response.await?.status();
                // Timed from when the call was due, so that a late client hides no delay.
                Ok::<_, hyper_util::client::legacy::Error>((status, work, due, start.elapsed()))
            }));
            due += Noise::Exponential.draw(&mut rng).1 / phase.rate;
        }
    }

    let mut seconds = vec![Second::default(); end];
    for call in calls.join_all().await {
        let (status, work, due, answered) = call??;
        seconds[due as usize].offered += 1;
        if status != StatusCode::OK {
            seconds[due as usize].refused += 1;
        } else if let Some(second) = seconds.get_mut(answered.as_secs() as usize) {
            second.answers.push(answered.as_secs_f64() - due);
            second.work += work / POOL.workers as f64;
        }
    }
    Ok(Run(seconds))
}
