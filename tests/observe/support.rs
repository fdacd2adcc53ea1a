//! An engine on a manual clock, and ways to talk to a router.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::net::TcpListener;
use tower::ServiceExt;
use tower_sentinel::{IntoRules, ManualClock, Outcome, Sentinel, dashboard, metrics};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Names that would break out of markup, a label or a URL if they were not kept as text.
pub(crate) const AWKWARD_NAMES: [&str; 5] = [
    "<script>document.title = 'run'</script>",
    "<img src=x onerror=\"document.title = 'run'\">",
    "two\nlines\r\n\"quoted\" back\\slash\\",
    "x\"} 1\nsentinel_forged 1\n#",
    "a&sort=b#c+d %41 ünï 🫖",
];

pub(crate) struct Engine {
    pub(crate) sentinel: Sentinel,
    pub(crate) clock: ManualClock,
}

impl Engine {
    pub(crate) fn new(rules: impl IntoRules) -> Self {
        let clock = ManualClock::new();
        let sentinel = Sentinel::builder(rules).key("user").clock(clock.clone()).build().unwrap();
        Self { sentinel, clock }
    }

    pub(crate) fn call(&self, resource: &str, times: usize) {
        self.finish(resource, times, Duration::ZERO, Outcome::Success);
    }

    /// Starts the calls together, and ends them together after `rt`.
    pub(crate) fn finish(&self, resource: &str, times: usize, rt: Duration, outcome: Outcome) {
        let entries: Vec<_> = (0..times).flat_map(|_| self.sentinel.enter(resource)).collect();
        self.clock.advance(rt);
        entries.into_iter().for_each(|entry| entry.finish(outcome));
    }

    /// How many of `times` calls by `user` are admitted.
    pub(crate) fn admitted(&self, user: &str, times: usize) -> usize {
        (0..times).flat_map(|_| self.sentinel.call("api").key("user", user).enter()).count()
    }

    pub(crate) fn console(&self) -> Console {
        Console::new(&self.sentinel)
    }

    pub(crate) fn app(&self) -> Router {
        app(&self.sentinel)
    }
}

pub(crate) fn app(sentinel: &Sentinel) -> Router {
    Router::new()
        .route("/metrics", metrics::route(sentinel))
        .nest_service("/sentinel", dashboard::router(sentinel))
}

/// A console whose operators name themselves in a header, and a client that does so as Ann.
pub(crate) struct Console(pub(crate) Router);

impl Console {
    pub(crate) fn new(sentinel: &Sentinel) -> Self {
        Self(dashboard::console(sentinel, |request| {
            Some(request.headers.get("x-operator")?.to_str().ok()?.to_owned())
        }))
    }

    pub(crate) async fn send(&self, method: &str, path: &str, body: &Value) -> Answer {
        let request = Request::builder()
            .method(method)
            .uri(format!("/api/{path}"))
            .header("x-operator", "ann");
        let request = request.header("content-type", "application/json").body(if body.is_null() {
            Body::empty()
        } else {
            body.to_string().into()
        });
        ask(&self.0, request.unwrap()).await
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.send("GET", path, &Value::Null).await.json()
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, &body).await.json()
    }

    /// The status and the message of a request that must fail.
    pub(crate) async fn error(&self, path: &str, body: Value) -> (u16, String) {
        let answer = self.send("POST", path, &body).await;
        let error: Value = serde_json::from_str(&answer.text).unwrap();
        (
            answer.status.as_u16(),
            error["error"].as_str().unwrap_or_else(|| panic!("{error}")).to_owned(),
        )
    }

    pub(crate) async fn undo(&self, done: &Value) {
        self.post("undo", serde_json::json!({ "id": done["undo"] })).await;
    }
}

/// One field of each item of a list.
pub(crate) fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// An engine whose Redis, the listener, never answers, after three calls under a cluster rule.
#[cfg(feature = "redis")]
pub(crate) async fn cut_off_from_redis() -> (Sentinel, TcpListener) {
    use tower_sentinel::{Limit, RedisStore};

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", silent.local_addr().unwrap());
    let sentinel = Sentinel::builder(Limit::per_minute(100).cluster())
        .redis(RedisStore::new(&url, "shop").unwrap())
        .build()
        .unwrap();
    for _ in 0..3 {
        drop(sentinel.call("search").enter_async().await);
    }
    (sentinel, silent)
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Answer {
    async fn read(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Self { status: head.status, headers: head.headers, text }
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }
}

pub(crate) fn get(uri: &str) -> Request<Body> {
    Request::get(uri).body(Body::empty()).unwrap()
}

pub(crate) fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub(crate) async fn ask(app: &Router, request: Request<Body>) -> Answer {
    Answer::read(app.clone().oneshot(request).await.unwrap()).await
}

/// Sends a request over a real socket.
pub(crate) async fn send(request: Request<Body>) -> Answer {
    let client = Client::builder(TokioExecutor::new()).build_http();
    Answer::read(client.request(request).await.unwrap().map(Body::new)).await
}

/// Serves until the test ends.
pub(crate) async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// Waits for another program to catch up. The deadline only turns a hang into a failure.
pub(crate) async fn eventually<T: PartialEq<E> + Debug, E: Debug>(
    read: impl AsyncFn() -> T,
    expected: E,
) {
    let deadline = Instant::now() + 60 * SECOND;
    loop {
        let found = read().await;
        if found == expected {
            return;
        }
        assert!(Instant::now() < deadline, "expected {expected:?}, but still found {found:?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
