use std::convert::{Infallible, identity};
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Path};
use axum::response::Response;
use axum::response::sse::{Event, Sse};
use axum::routing::{any, get};
use futures_util::{FutureExt, StreamExt, stream};
use http::request::Builder;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt};
use tower_sentinel::{IntoRules, ManualClock, Sentinel, SentinelLayer};

pub(crate) fn routes() -> Router {
    let status = |Path(code): Path<u16>| async move { StatusCode::from_u16(code).unwrap() };
    let events = || async {
        let first = Ok::<_, Infallible>(Event::default().data("hello"));
        Sse::new(stream::iter([first]).chain(stream::pending()))
    };
    ["/", "/login", "/healthz", "/users/{id}", "/users/me", "/orgs/{org}/repos", "/files/{*rest}"]
        .into_iter()
        .fold(Router::new(), |app, route| app.route(route, any(|| async { "ok" })))
        .route("/search", get(|| async { "ok" }))
        .route("/status/{code}", any(status))
        .route("/events", get(events))
}

/// A request from a line such as `POST /login`, or from a path alone for `GET`.
pub(crate) fn request(line: &str) -> Builder {
    let (method, uri) = line.split_once(' ').unwrap_or(("GET", line));
    Request::builder().method(method).uri(uri)
}

pub(crate) trait Peer {
    /// Sets the address at the other end of the socket.
    fn peer(self, address: &str) -> Self;
}

impl Peer for Builder {
    fn peer(self, address: &str) -> Self {
        self.extension(ConnectInfo(SocketAddr::new(address.parse().unwrap(), 4000)))
    }
}

pub(crate) fn header<'a, B>(response: &'a http::Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

pub(crate) fn text(response: Response) -> String {
    let body = response.into_body().collect().now_or_never().unwrap().unwrap();
    String::from_utf8(body.to_bytes().to_vec()).unwrap()
}

/// An axum app behind a layer on a manual clock, which answers without a runtime.
pub(crate) struct Site {
    pub(crate) app: Router,
    pub(crate) sentinel: Sentinel,
    pub(crate) clock: ManualClock,
}

impl Site {
    pub(crate) fn new(rules: impl IntoRules) -> Self {
        Self::with(rules, identity)
    }

    pub(crate) fn with(
        rules: impl IntoRules,
        set_up: impl FnOnce(SentinelLayer) -> SentinelLayer,
    ) -> Self {
        Self::mounted(rules, |layer| routes().layer(set_up(layer)))
    }

    /// The layer is around the router, where it sees no `MatchedPath`.
    pub(crate) fn unrouted(rules: impl IntoRules) -> Self {
        let app = Router::new().fallback(|| async { "ok" });
        Self::mounted(rules, |layer| Router::new().fallback_service(layer.layer(app)))
    }

    pub(crate) fn mounted(
        rules: impl IntoRules,
        mount: impl FnOnce(SentinelLayer) -> Router,
    ) -> Self {
        let (sentinel, clock) = super::engine(rules);
        let app = mount(SentinelLayer::with_sentinel(sentinel.clone())).with_state(());
        Self { app, sentinel, clock }
    }

    pub(crate) fn send(&self, request: Builder) -> Response {
        let call = self.app.clone().oneshot(request.body(Body::empty()).unwrap());
        call.now_or_never().expect("the request had to wait").unwrap()
    }

    pub(crate) fn status(&self, request: Builder) -> u16 {
        self.send(request).status().as_u16()
    }

    pub(crate) fn statuses<const N: usize>(&self, lines: [&str; N]) -> [u16; N] {
        lines.map(|line| self.status(request(line)))
    }

    /// How many of `count` numbered requests get 200.
    pub(crate) fn passes(&self, count: usize, request: impl Fn(usize) -> Builder) -> usize {
        (0..count).filter(|number| self.status(request(*number)) == 200).count()
    }
}
