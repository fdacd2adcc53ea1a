//! The ways to put the layer in a server, over real connections.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::get;
use futures_util::future::join_all;
use http::Response;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{Blocked, Breaker, Key, Limit, Outcome, SentinelLayer};

use crate::support::*;

async fn ok() -> &'static str {
    "ok"
}

fn five() -> SentinelLayer {
    frozen(rule("GET /api/users/{id}", Limit::per_minute(5)))
}

async fn passes_of_fifty(server: SocketAddr) -> usize {
    let all = (0..50).map(|id| fetch(server, request(&format!("/api/users/{id}"))));
    let statuses: Vec<_> = join_all(all).await.iter().map(|it| it.status().as_u16()).collect();
    assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
    statuses.iter().filter(|status| **status == 200).count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_of_fifty_connections_pass_wherever_the_layer_is_in_a_router() {
    for with_state in [false, true] {
        let done = |app: Router| if with_state { app.with_state(()) } else { app };
        let whole = || Router::new().route("/api/users/{id}", get(ok));
        let inner = || Router::new().route("/users/{id}", get(ok));
        for (place, app) in [
            ("layer", whole().layer(five())),
            ("route_layer", whole().route_layer(five())),
            ("the method router", Router::new().route("/api/users/{id}", get(ok).layer(five()))),
            ("inside nest", Router::new().nest("/api", inner().layer(five()))),
            ("outside nest", Router::new().nest("/api", inner()).layer(five())),
            (
                "inside nest_service",
                Router::new().nest_service("/api", done(inner().layer(five()))),
            ),
            ("around a nested service", Router::new().nest_service("/api", five().layer(inner()))),
            ("outside nest_service", Router::new().nest_service("/api", inner()).layer(five())),
        ] {
            assert_eq!(passes_of_fifty(serve(done(app)).await).await, 5, "{place}, {with_state}");
        }

        let (listener, server) = listen().await;
        let around = five().layer(done(whole()));
        let around = axum::ServiceExt::<axum::extract::Request>::into_make_service(around);
        tokio::spawn(axum::serve(listener, around).into_future());
        assert_eq!(passes_of_fifty(server).await, 5, "around the router, {with_state}");
    }
}

#[tokio::test]
async fn it_works_under_plain_hyper() {
    let (listener, server) = listen().await;
    let layer = five();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let hello =
                |_| async { Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hi")))) };
            let service = TowerToHyperService::new(layer.layer(service_fn(hello)));
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
        }
    });
    assert_eq!(passes_of_fifty(server).await, 5);
    let body = fetch(server, request("/other")).await.into_body().collect().await.unwrap();
    assert_eq!(body.to_bytes(), "hi");
}

#[tokio::test]
async fn connect_info_tells_the_client_whatever_its_port() {
    let layer = frozen(Limit::per_minute(1).by(Key::ClientIp).tier(5, ["127.0.0.1"]));
    let app = Router::new().route("/api/users/{id}", get(ok)).layer(layer);
    let (listener, server) = listen().await;
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    assert_eq!(passes_of_fifty(server).await, 5);
}

#[tokio::test]
async fn an_http_client_is_refused_with_a_typed_error() {
    let server = serve(routes()).await;
    let layer = frozen(Breaker::error_count(2))
        .for_requests(|request: &http::Request<Body>| request.uri().host().unwrap().into())
        .classify(|result: &Result<Response<_>, _>| match result {
            Ok(response) if !response.status().is_server_error() => Outcome::Success,
            _ => Outcome::Exception,
        });
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    let get = || request(&format!("http://{server}/status/502")).body(Body::empty()).unwrap();

    for _ in 0..2 {
        assert_eq!(client.clone().oneshot(get()).await.unwrap().status(), 502);
    }
    let blocked = client.oneshot(get()).await.unwrap_err().downcast::<Blocked>().unwrap();
    assert_eq!(blocked.resource(), "127.0.0.1");
}

#[test]
fn a_limit_beside_its_routes_is_one_quota_for_all_its_clones() {
    let site = Site::mounted(Limit::per_minute(2), |layer| {
        let app = Router::new().route("/a", get(ok).layer(layer.clone()));
        app.route("/b", get(ok).layer(layer)).route("/free", get(ok))
    });
    assert_eq!(site.statuses(["/a", "/b", "/a", "/b", "/free"]), [200, 200, 429, 429, 200]);
}

#[test]
fn layers_and_plain_code_can_share_one_engine() {
    let site = Site::mounted(Limit::per_minute(3), |layer| {
        let other = SentinelLayer::with_sentinel(layer.sentinel().clone());
        Router::new().route("/a", get(ok).layer(layer)).route("/b", get(ok).layer(other))
    });
    assert_eq!(site.statuses(["/a", "/b"]), [200, 200]);
    assert_eq!(admitted(&site.sentinel, 5), 1);
    assert_eq!(resources(&site.sentinel), ["/a", "/b", "job"]);
}

#[test]
fn an_escaped_space_below_an_exempt_folder_is_exempt_wherever_the_layer_sits() {
    let rules = rule("*", Limit::per_hour(0)).exempt("/files/*");
    for site in [Site::new(rules.clone()), Site::unrouted(rules)] {
        assert_eq!(
            site.statuses(["/files/a%20b", "/%66iles/a", "/files/..%2Flogin"]),
            [200, 429, 429]
        );
    }
}
