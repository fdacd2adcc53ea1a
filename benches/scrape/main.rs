//! Measures what it costs to watch 5,000 busy resources: memory, the time of a scrape and of a
//! dashboard refresh, and the delay that they cause to requests.
//!
//! The server has one executor thread, so any work done on that thread shows as delay. Memory is
//! read from Linux's `/proc`.

use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower_sentinel::{Limit, ManualClock, Sentinel, SentinelLayer, dashboard, metrics};

const RESOURCES: u64 = 5_000;
const ROUNDS: u32 = 10;
const TURN: Duration = Duration::from_millis(500);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let sentinel = busy_engine()?;
    let app = Router::new()
        .route("/", get("ok"))
        .layer(SentinelLayer::with_sentinel(sentinel.clone()))
        .route("/metrics", metrics::route(&sentinel))
        .nest_service("/sentinel", dashboard::router(&sentinel));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = Client::builder(TokioExecutor::new()).build_http();
    let paths = [None, Some("/metrics"), Some("/sentinel/api/snapshot?limit=12")];
    let mut results = paths.map(|_| (Samples::default(), Samples::default()));
    for _ in 0..ROUNDS {
        for (path, (requests, reads)) in paths.iter().zip(&mut results) {
            let reading = async {
                let Some(path) = path else { return Ok(()) };
                reads.gather(&client, address, path).await
            };
            tokio::try_join!(requests.gather(&client, address, "/"), reading)?;
        }
    }
    for (path, (requests, reads)) in paths.iter().zip(results) {
        match path {
            Some(path) => println!("{path}, {} bytes: {}", reads.bytes, reads.summary()),
            None => println!("nothing watching"),
        }
        println!("  requests meanwhile: {}", requests.summary());
    }
    Ok(())
}

/// Every resource has traffic in every second of the minute, and the clock then stands still.
fn busy_engine() -> Result<Sentinel> {
    let clock = ManualClock::new();
    let sentinel =
        Sentinel::builder(Limit::per_second(u32::MAX.into())).clock(clock.clone()).build()?;
    let before = resident_bytes()?;
    for _ in 0..60 {
        clock.advance(Duration::from_secs(1));
        for number in 0..RESOURCES {
            drop(sentinel.enter(&format!("/api/v1/things/{number}"))?);
        }
    }
    println!("memory for each resource: {} bytes", (resident_bytes()? - before) / RESOURCES);
    Ok(sentinel)
}

fn resident_bytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}

#[derive(Default)]
struct Samples {
    times: Vec<Duration>,
    bytes: usize,
}

impl Samples {
    /// Fetches `path` again and again for one turn.
    async fn gather(
        &mut self,
        client: &Client<HttpConnector, Body>,
        address: SocketAddr,
        path: &str,
    ) -> Result<()> {
        let end = Instant::now() + TURN;
        while Instant::now() < end {
            let start = Instant::now();
            let response = client.get(format!("http://{address}{path}").parse()?).await?;
            if !response.status().is_success() {
                return Err(format!("{path} answered {}", response.status()).into());
            }
            let mut body = response.into_body();
            self.bytes = 0;
            while let Some(frame) = body.frame().await {
                self.bytes += frame?.data_ref().map_or(0, |data| data.len());
            }
            self.times.push(start.elapsed());
        }
        Ok(())
    }

    fn summary(&self) -> String {
        let mut times = self.times.clone();
        times.sort_unstable();
        let [median, p99, longest] = [50, 99, 100].map(|p| times[(times.len() - 1) * p / 100]);
        format!("median {median:.2?}, p99 {p99:.2?}, longest {longest:.2?}, of {}", times.len())
    }
}
