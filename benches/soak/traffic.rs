//! The clients, the operator and the scraper.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tower_sentinel::Sentinel;

use crate::ledger::{Ledger, Seen};
use crate::shop;

#[derive(Clone)]
struct World {
    address: SocketAddr,
    client: Client<HttpConnector, Body>,
    sentinel: Sentinel,
    ledger: Arc<Ledger>,
}

impl World {
    async fn get(&self, path: &str, user: &str) -> Seen {
        let request = Request::get(format!("http://{}{path}", self.address)).header("x-user", user);
        // A handler that panics takes its connection with it.
        let Ok(response) = self.client.request(request.body(Body::empty()).unwrap()).await else {
            return Seen::Failed;
        };
        let seen = match response.status().as_u16() {
            429 | 503 => Seen::Refused,
            500 => Seen::Failed,
            _ => Seen::Passed,
        };
        // A stream has no end, so its client hangs up.
        if path != "/stream" || seen != Seen::Passed {
            axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await.unwrap();
        }
        seen
    }

    async fn act(&self, role: &'static str) {
        let (sent, unique) = (Instant::now(), fastrand::u64(..).to_string());
        match role {
            "reload" => self.sentinel.reload(shop::rules()).unwrap(),
            "scrape" => assert!(self.get("/metrics", "").await == Seen::Passed),
            "new keys" => self.ledger.note("/keyed", self.get("/keyed", &unique).await, None),
            "new paths" => {
                self.ledger.note("made up", self.get(&format!("/{unique}"), "").await, None)
            }
            "new threads" => {
                let world = self.clone();
                // The entries end on this thread, after their own is gone.
                spawn_blocking(|| thread::spawn(move || world.work()).join().unwrap())
                    .await
                    .unwrap();
            }
            "/hang" => {
                let seen = timeout(Duration::from_millis(50), self.get(role, "")).await;
                self.ledger.note(role, seen.unwrap_or(Seen::Nothing), None);
            }
            route => self.ledger.note(route, self.get(route, "greedy").await, Some(sent)),
        }
    }

    fn work(&self) -> Vec<tower_sentinel::Entry> {
        let enter = |name: &str, counted_as| {
            let (sent, entry) = (Instant::now(), self.sentinel.enter(name).ok());
            self.ledger.note(
                counted_as,
                if entry.is_some() { Seen::Passed } else { Seen::Refused },
                Some(sent),
            );
            entry
        };
        let both = |_| [enter("job", "job"), enter(&format!("#{}", fastrand::u64(..)), "made up")];
        (0..20).flat_map(both).flatten().collect()
    }
}

pub fn start(
    address: SocketAddr,
    sentinel: &Sentinel,
    ledger: &Arc<Ledger>,
    end: Instant,
) -> JoinSet<()> {
    // Each role, how many play it, and their pause in milliseconds.
    const CAST: [(&str, usize, u64); 13] = [
        ("/shared", 4, 4),
        ("/keyed", 1, 20),
        ("/cluster", 2, 8),
        ("/slow", 8, 20),
        ("/stream", 2, 50),
        ("/hang", 4, 10),
        ("/panic", 1, 10),
        ("/flaky", 2, 5),
        ("new keys", 6, 1),
        ("new paths", 1, 2),
        ("new threads", 2, 50),
        ("reload", 1, 250),
        ("scrape", 1, 1_000),
    ];
    let client = Client::builder(TokioExecutor::new()).build_http();
    let world = World { address, client, sentinel: sentinel.clone(), ledger: ledger.clone() };
    let mut running = JoinSet::new();
    for (role, players, pause) in CAST {
        for world in vec![world.clone(); players] {
            running.spawn(async move {
                while Instant::now() < end {
                    world.act(role).await;
                    sleep(Duration::from_millis(pause)).await;
                }
            });
        }
    }
    running
}
