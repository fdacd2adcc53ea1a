//! A handler's handle on its entry.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::ws::WebSocket;
use axum::extract::{Request, WebSocketUpgrade};
use axum::middleware::{Next, from_fn};
use axum::routing::{any, get};
use axum::{Extension, Router};
use futures_util::{FutureExt, SinkExt, StreamExt};
use http::StatusCode;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use tower::{Layer, ServiceExt, service_fn};
use tower_http::catch_panic::CatchPanicLayer;
use tower_sentinel::{
    Admission, Breaker, BreakerState, DiagnosticKind, IntoRules, Limit, Outcome, Rules, Sentinel,
};

use crate::support::*;

async fn echo(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let _ = socket.send(message).await;
    }
}

fn sockets() -> Router {
    let held = |admission: Admission, upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(|socket| echo(socket).map(|()| drop(admission)))
    };
    (Router::new().route("/held", any(async move |admission, upgrade| held(admission, upgrade))))
        .route("/extension", any(async move |Extension(it), upgrade| held(it, upgrade)))
        .route("/unheld", any(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo)))
        .route("/dropped", any(async |_: Admission, it: WebSocketUpgrade| it.on_upgrade(echo)))
}

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

async fn open(server: SocketAddr, path: &str) -> Result<Socket, StatusCode> {
    let (mut socket, _) = connect_async(format!("ws://{server}{path}")).await.map_err(|error| {
        let Error::Http(response) = error else { panic!("{error}") };
        response.status()
    })?;
    socket.send(Message::text("hello")).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("hello"));
    Ok(socket)
}

fn used(sentinel: &Sentinel) -> u64 {
    sentinel.rule_status()[0].used.unwrap()
}

#[tokio::test]
async fn the_third_socket_is_refused_while_two_are_open() {
    for path in ["/held", "/extension"] {
        let layer = frozen(Limit::in_flight(2));
        let (sentinel, server) = (layer.sentinel().clone(), serve(sockets().layer(layer)).await);
        let (first, _second) =
            (open(server, path).await.unwrap(), open(server, path).await.unwrap());
        assert_eq!(open(server, path).await.err(), Some(StatusCode::TOO_MANY_REQUESTS));
        drop(first);
        until(|| used(&sentinel) == 1).await;
        assert!(open(server, path).await.is_ok());
        assert_eq!(sentinel.diagnostics(), []);
    }
}

#[tokio::test]
async fn a_socket_over_http2_holds_its_slot_too() {
    let layer = frozen(rule("GET *", Limit::in_flight(1)));
    let (sentinel, server) = (layer.sentinel().clone(), serve(sockets().layer(layer)).await);
    let mut client = connect_http2(server).await;
    // The server's settings, which allow a socket, come before any response.
    client.send_request(Request::get("http://a/").body(Body::empty()).unwrap()).await.unwrap();
    let mut connect = async |path| {
        let request = Request::connect(format!("http://a{path}"))
            .extension(hyper::ext::Protocol::from_static("websocket"))
            .header("sec-websocket-version", "13");
        client.send_request(request.body(Body::empty()).unwrap()).await.unwrap()
    };
    let socket = hyper::upgrade::on(connect("/held").await).await.unwrap();
    assert_eq!(connect("/held").await.status(), 429);
    drop(socket);
    until(|| used(&sentinel) == 0).await;
    assert_eq!(connect("/unheld").await.status(), 200);
    assert_eq!(diagnosed(&sentinel, DiagnosticKind::SlotNotHeld).len(), 1);
}

#[test]
fn a_socket_that_does_not_keep_its_admission_is_reported() {
    for path in ["/unheld", "/dropped"] {
        let layer = frozen(Limit::in_flight(2).name("sockets"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let log = logged(|| {
            runtime.block_on(async {
                let server =
                    serve(sockets().layer(layer.clone()).layer(frozen(Rules::default()))).await;
                assert!(open(server, path).await.is_ok() && open(server, path).await.is_ok());
            });
        });
        assert_eq!(log.iter().filter(|line| line.contains("take an `Admission`")).count(), 1);
        assert!(
            diagnosed(layer.sentinel(), DiagnosticKind::SlotNotHeld)[0].contains("\"sockets\"")
        );
    }
}

/// The admissions that handlers have passed on.
#[derive(Clone, Default)]
struct Kept(Arc<Mutex<Vec<Admission>>>);

impl Kept {
    fn routes(&self) -> Router {
        let keep = async |Extension(kept): Extension<Kept>, admission: Admission| {
            kept.0.lock().unwrap().push(admission);
        };
        (Router::new().route("/", get(keep)))
            .route(
                "/hangs",
                get(async move |kept, it| keep(kept, it).then(|()| pending::<()>()).await),
            )
            .route("/wrong", get(async |it: Admission| it.set_outcome(Outcome::ClientError)))
            .route("/failed", get(async |it: Admission| it.set_outcome(Outcome::Exception)))
            .layer(Extension(self.clone()))
    }

    fn site(&self, rules: impl IntoRules) -> Site {
        Site::mounted(rules, |layer| self.routes().layer(layer))
    }

    fn take(&self) -> Admission {
        self.0.lock().unwrap().pop().unwrap()
    }
}

#[test]
fn a_handlers_outcome_overrides_its_status() {
    let site = Kept::default().site(Limit::per_minute(2).only_failures());
    assert_eq!(site.statuses(["/wrong"; 3]), [200, 200, 429]);
    let site = Kept::default().site(Rules::default());
    site.send(request("/failed"));
    assert_eq!(site.sentinel.stats("/failed").total.exception, 1);
}

#[test]
fn only_failures_waits_for_an_outcome_from_after_the_response() {
    let kept = Kept::default();
    let site = kept.site(Limit::per_minute(9).only_failures());
    for (outcome, spent) in
        [(None, 0), (Some(Outcome::Success), 0), (Some(Outcome::ClientError), 1)]
    {
        site.send(request("/"));
        let admission = kept.take();
        assert_eq!(used(&site.sentinel), 1);
        match outcome {
            Some(outcome) => admission.set_outcome(outcome),
            None => drop(admission),
        }
        assert_eq!(used(&site.sentinel), spent);
    }
}

#[test]
fn an_exception_from_after_the_response_counts_once() {
    let kept = Kept::default();
    let site = kept.site(Breaker::error_count(2));
    for (exceptions, state) in [(1, BreakerState::Closed), (2, BreakerState::Open)] {
        site.send(request("/"));
        let admission = kept.take();
        for outcome in [Outcome::Exception, Outcome::Success, Outcome::Exception] {
            admission.set_outcome(outcome);
        }
        assert_eq!(site.sentinel.stats("/").total.exception, exceptions);
        assert_eq!(breaker(&site.sentinel), state);
    }
}

#[test]
fn work_that_outlives_a_cancelled_request_keeps_its_slot() {
    let kept = Kept::default();
    let site = kept.site(Limit::in_flight(1));
    let hanging = site.app.clone().oneshot(request("/hangs").body(Body::empty()).unwrap());
    assert!(hanging.now_or_never().is_none());
    assert_eq!(used(&site.sentinel), 1);
    kept.take();
    assert_eq!(used(&site.sentinel), 0);
}

#[test]
fn one_admission_stands_for_all_the_layers_around_the_handler() {
    let (kept, inner) = (Kept::default(), frozen(Limit::in_flight(5)));
    let site =
        Site::mounted(Limit::in_flight(5), |outer| kept.routes().layer(inner.clone()).layer(outer));
    site.send(request("/"));
    assert_eq!([&site.sentinel, inner.sentinel()].map(used), [1, 1]);
    kept.take();
    assert_eq!([&site.sentinel, inner.sentinel()].map(used), [0, 0]);
}

#[tokio::test]
async fn an_admission_that_no_layer_would_hear_of_is_refused_until_it_is_exposed() {
    let (kept, layer) = (Kept::default(), frozen(Limit::in_flight(1)));
    let spawns =
        from_fn(async |request, next: Next| tokio::spawn(next.run(request)).await.unwrap());
    let send =
        async |app: Router| app.oneshot(request("/").body(Body::empty()).unwrap()).await.unwrap();
    let app = kept.routes().layer(spawns);
    for app in [kept.routes(), app.clone().layer(layer.clone())] {
        assert!(text(send(app).await).contains("no `SentinelLayer` runs it"));
    }
    assert_eq!(send(app.layer(layer.clone().expose_admission())).await.status(), 200);
    assert_eq!(used(layer.sentinel()), 1);
}

#[test]
fn without_axum_it_is_in_the_extensions() {
    let layer = frozen(Limit::in_flight(1)).expose_admission();
    let kept = Mutex::new(None);
    let service = layer.layer(service_fn(async |request: http::Request<()>| {
        *kept.lock().unwrap() = request.extensions().get::<Admission>().cloned();
        Ok::<_, Infallible>(http::Response::new(String::new()))
    }));
    service.oneshot(http::Request::new(())).now_or_never().unwrap().unwrap();
    assert_eq!(used(layer.sentinel()), 1);
    drop(kept);
    assert_eq!(used(layer.sentinel()), 0);
}

#[test]
fn a_panic_is_an_exception_whatever_the_handler_said_before() {
    async fn handler(admission: Admission) {
        admission.set_outcome(Outcome::Success);
        panic!("oops");
    }
    let site = Site::mounted(Breaker::error_count(1), |layer| {
        Router::new().route("/", get(handler)).layer(layer).layer(CatchPanicLayer::new())
    });
    assert_eq!(site.statuses(["/", "/"]), [500, 503]);
}

#[test]
fn a_job_that_panics_is_an_exception_while_others_hold_the_admission_too() {
    let kept = Kept::default();
    let site = kept.site(Breaker::error_count(1));
    site.send(request("/"));
    let admission = kept.take();
    let clone = admission.clone();
    let job = std::thread::spawn(move || panic!("oops, with {clone:?}"));
    assert!(job.join().is_err());
    assert_eq!(breaker(&site.sentinel), BreakerState::Open);
}

#[test]
fn the_success_of_a_request_that_the_handler_makes_earns_its_own_no_refund() {
    let succeeds = async |admission: Admission| admission.set_outcome(Outcome::Success);
    let audit = Router::new().route("/", get(succeeds)).layer(frozen(Rules::default()));
    let log_in = async move || {
        audit.oneshot(Request::new(Body::empty())).await.unwrap();
        StatusCode::UNAUTHORIZED
    };
    let failures = Limit::per_minute(2).only_failures();
    let site = Site::mounted(failures, |layer| Router::new().route("/", get(log_in)).layer(layer));
    assert_eq!(site.statuses(["/"; 3]), [401, 401, 429]);
}

#[test]
fn the_failure_of_a_request_that_the_handler_makes_does_not_open_its_own_breaker() {
    let fails = async |admission: Admission| admission.set_outcome(Outcome::Exception);
    let inner = Router::new().route("/extras", get(fails)).layer(frozen(Rules::default()));
    let page = async move || inner.oneshot(request("/extras").body(Body::empty()).unwrap()).await;
    let app = Router::new()
        .route("/page", get(page))
        .nest("/own", Router::new().route("/page", get(fails)));
    let site = Site::mounted(Breaker::error_count(1), |layer| app.layer(layer));
    assert_eq!(site.statuses(["/page", "/page", "/own/page", "/page"]), [200, 200, 200, 503]);
}
