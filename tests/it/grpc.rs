//! A real tonic client and server. The service's name is the status code to answer with.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::service::Routes;
use tonic::transport::server::{TcpConnectInfo, TcpIncoming};
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest as Ask, HealthCheckResponse as Answer};
use tower_sentinel::{
    Breaker, BreakerState, Deny, Key, Limit, Outcome, Reply, Rule, SentinelLayer,
};

use crate::support::*;

const CHECK: &str = "/grpc.health.v1.Health/Check";
const WATCH: &str = "/grpc.health.v1.Health/Watch";

struct Scripted;

fn scripted(request: Request<Ask>) -> Result<Answer, Status> {
    match Code::from_i32(request.into_inner().service.parse().unwrap()) {
        Code::Ok => Ok(Answer::default()),
        code => Err(Status::new(code, "as asked")),
    }
}

#[tonic::async_trait]
impl Health for Scripted {
    type WatchStream = BoxStream<'static, Result<Answer, Status>>;

    async fn check(&self, request: Request<Ask>) -> Result<Response<Answer>, Status> {
        if request.get_ref().service == "hang" {
            std::future::pending::<()>().await;
        }
        scripted(request).map(Response::new)
    }

    /// Sends a message first, so that the status has to go in trailers.
    async fn watch(&self, request: Request<Ask>) -> Result<Response<Self::WatchStream>, Status> {
        if request.get_ref().service == "hang" {
            return Ok(Response::new(stream::pending().boxed()));
        }
        let messages = stream::iter([Ok(Answer::default()), scripted(request)]);
        Ok(Response::new(messages.boxed()))
    }
}

struct Client(HealthClient<Channel>);

impl Client {
    async fn of(server: SocketAddr) -> Self {
        let endpoint = Endpoint::from_shared(format!("http://{server}")).unwrap();
        Self(HealthClient::new(endpoint.connect().await.unwrap()))
    }

    async fn behind(layer: SentinelLayer) -> Self {
        Self::behind_server(Server::builder(), layer).await
    }

    async fn behind_server(server: Server, layer: SentinelLayer) -> Self {
        let (listener, address) = listen().await;
        let server = server.layer(layer).add_service(HealthServer::new(Scripted));
        let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::spawn(server.serve_with_incoming(connections));
        Self::of(address).await
    }

    async fn check(&mut self, code: Code) -> Status {
        let result = self.0.check(Ask { service: (code as i32).to_string() }).await;
        result.err().unwrap_or_else(|| Status::ok(""))
    }

    /// Makes a call that only a timeout ends.
    async fn hang(&mut self, deadline: Option<Duration>) -> Code {
        let mut request = Request::new(Ask { service: "hang".into() });
        deadline.into_iter().for_each(|time| request.set_timeout(time));
        self.0.check(request).await.unwrap_err().code()
    }

    /// The status in the trailers of a call that must be admitted.
    async fn watch(&mut self, code: Code) -> Code {
        let response = self.0.watch(Ask { service: (code as i32).to_string() }).await.unwrap();
        let messages: Streaming<Answer> = response.into_inner();
        let results: Vec<_> = messages.collect().await;
        assert!(results[0].is_ok());
        results[1].as_ref().map_or_else(Status::code, |_| Code::Ok)
    }
}

#[tokio::test]
async fn a_refusal_has_the_status_of_its_kind_and_a_pushback() {
    let cases: [(Rule, _, _); 3] = [
        (Limit::per_minute(1).name("100% é").into(), Code::ResourceExhausted, "60000"),
        (Breaker::error_count(1).name("100% é").into(), Code::Unavailable, "10000"),
        (Deny::all().name("100% é").into(), Code::PermissionDenied, "-1"),
    ];
    for (refuser, code, pushback) in cases {
        let mut client = Client::behind(frozen(rule(CHECK, refuser))).await;
        client.check(Code::Internal).await;
        let status = client.check(Code::Ok).await;
        assert_eq!(status.code(), code);
        assert!(status.message().ends_with("refused by rule \"100% é\""), "{status}");
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), pushback);
        assert_eq!(client.watch(Code::Ok).await, Code::Ok);
    }
}

#[tokio::test]
async fn on_one_router_grpc_is_refused_in_its_way_and_json_with_429() {
    let grpc = Routes::new(HealthServer::new(Scripted)).into_axum_router();
    let server = serve(grpc.merge(routes()).layer(frozen(Limit::per_hour(1)))).await;
    let mut client = Client::of(server).await;
    assert_eq!(client.check(Code::Ok).await.code(), Code::Ok);
    assert_eq!(client.check(Code::Ok).await.code(), Code::ResourceExhausted);
    let json = request("POST /login").header("content-type", "application/json");
    assert_eq!(fetch(server, json).await.status(), 429);
}

#[tokio::test]
async fn a_rule_on_one_method_applies_under_a_router_that_has_one_route_for_the_service() {
    let layer = frozen(rule(CHECK, Limit::per_hour(0)));
    let app = Routes::new(HealthServer::new(Scripted)).into_axum_router().layer(layer);
    let mut client = Client::of(serve(app).await).await;
    assert_eq!(client.check(Code::Ok).await.code(), Code::ResourceExhausted);
    assert_eq!(client.watch(Code::Ok).await, Code::Ok);
}

#[tokio::test]
async fn only_server_faults_are_exceptions_in_headers_and_in_trailers() {
    let layer = frozen(Limit::in_flight(1)).resource(|request| request.uri.path().into());
    let mut client = Client::behind(layer.clone()).await;
    let mut faults = 0;
    for number in 0..=16 {
        let code = Code::from_i32(number);
        assert_eq!((client.check(code).await.code(), client.watch(code).await), (code, code));
        faults += u64::from([2, 4, 13, 14, 15].contains(&number));
        let exceptions = [CHECK, WATCH].map(|name| layer.sentinel().stats(name).total.exception);
        assert_eq!(exceptions, [faults; 2], "after {code:?}");
    }
}

#[tokio::test]
async fn faults_in_trailers_open_a_breaker_and_callers_errors_do_not() {
    let mut client = Client::behind(frozen(Breaker::error_ratio(0.5).min_requests(5))).await;
    for code in [Code::NotFound; 5].into_iter().chain([Code::Internal; 6]) {
        assert_eq!(client.watch(code).await, code);
    }
    assert_eq!(client.check(Code::Ok).await.code(), Code::Unavailable);
}

#[tokio::test]
async fn a_closure_classifies_the_status_in_trailers() {
    let layer = frozen(Breaker::error_count(1)).classify(|reply| match reply {
        Reply::Grpc(5) => Outcome::Exception,
        _ => Outcome::Success,
    });
    let mut client = Client::behind(layer).await;
    client.watch(Code::Internal).await;
    client.watch(Code::NotFound).await;
    assert_eq!(client.check(Code::Ok).await.code(), Code::Unavailable);
}

#[tokio::test]
async fn a_closure_supplies_the_peer() {
    let layer = frozen(Limit::per_hour(0).by(Key::ClientIp).tier(1, ["127.0.0.1"])).peer_address(
        |request| Some(request.extensions.get::<TcpConnectInfo>()?.remote_addr()?.ip()),
    );
    let mut client = Client::behind(layer).await;
    assert_eq!(client.check(Code::Ok).await.code(), Code::Ok);
    assert_eq!(client.check(Code::Ok).await.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn calls_that_the_servers_timeout_cuts_off_are_slow() {
    let layer = SentinelLayer::new(Breaker::slow_ratio(0.5, ms(5)).min_requests(3));
    let mut client = Client::behind_server(Server::builder().timeout(ms(20)), layer).await;
    for _ in 0..3 {
        assert_eq!(client.hang(None).await, Code::Cancelled);
    }
    assert_eq!(client.check(Code::Ok).await.code(), Code::Unavailable);
}

#[tokio::test]
async fn a_clients_short_deadline_opens_no_breaker() {
    for rule in [Breaker::slow_ratio(0.0, ms(200)).min_requests(1), Breaker::error_streak(1)] {
        let (sentinel, clock) = engine(rule);
        let mut client = Client::behind(SentinelLayer::with_sentinel(sentinel.clone())).await;
        for _ in 0..3 {
            assert_eq!(client.hang(Some(ms(20))).await, Code::Cancelled);
        }
        until(|| sentinel.stats("<other>").total.complete == 3).await;
        clock.advance(secs(1));
        assert_eq!(client.check(Code::Ok).await.code(), Code::Ok);
        assert_eq!(breaker(&sentinel), BreakerState::Closed);
    }
}

#[tokio::test]
async fn an_answered_stream_is_no_hung_call() {
    let (sentinel, clock) = engine(Breaker::slow_ratio(0.0, ms(200)).min_requests(1));
    let mut client = Client::behind(SentinelLayer::with_sentinel(sentinel.clone())).await;
    let _stream = client.0.watch(Ask { service: "hang".into() }).await.unwrap();
    clock.advance(secs(1));
    assert_eq!(client.check(Code::Ok).await.code(), Code::Ok);
}
