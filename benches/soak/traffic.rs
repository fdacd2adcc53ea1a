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

    /// Acts in ways that only tighten the limits. While Redis is down, the console says that it can't.
    async fn operate(&self, user: &str) {
        let (path, body) = match fastrand::u8(..4) {
            0 => {
                ("override", r#"{"rule": "shared", "set": {"rate": "200/s"}, "time": "1s"}"#.into())
            }
            1 => ("allowance", r#"{"rule": "monthly", "action": "peek"}"#.into()),
            choice => {
                let key = if choice == 2 { "greedy" } else { user };
                (
                    "allowance",
                    format!(
                        r#"{{"rule": "keyed", "key": "{key}", "action": "hold", "time": "1s"}}"#
                    ),
                )
            }
        };
        let request = Request::post(format!("http://{}/console/api/{path}", self.address))
            .header("content-type", "application/json");
        let response = self.client.request(request.body(Body::from(body)).unwrap()).await.unwrap();
        assert!(matches!(response.status().as_u16(), 200 | 503), "{response:?}");
    }

    async fn act(&self, role: &'static str) {
        let (sent, unique) = (Instant::now(), fastrand::u64(..).to_string());
        match role {
            "reload" => self.sentinel.reload(shop::rules()).unwrap(),
            "scrape" => {
                for path in ["/metrics", "/console/api/snapshot", "/console/api/clients?rule=keyed"]
                {
                    assert!(self.get(path, "").await == Seen::Passed, "{path}");
                }
            }
            "operate" => self.operate(&unique).await,
            "new tenants" => self.ledger.note("/queued", self.get("/queued", &unique).await, None),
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
    const CAST: [(&str, usize, u64); 21] = [
        ("/shared", 4, 4),
        ("/keyed", 1, 20),
        ("/cluster", 2, 8),
        ("/slow", 8, 20),
        ("/stream", 2, 50),
        ("/hang", 4, 10),
        ("/panic", 1, 10),
        ("/flaky", 2, 5),
        ("/chat", 2, 5),
        ("/plan", 1, 10),
        ("/login", 2, 20),
        ("/queued", 3, 20),
        ("/slots", 4, 20),
        ("/paced", 6, 20),
        ("new tenants", 8, 10),
        ("operate", 1, 1_000),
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
