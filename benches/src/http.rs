//! Requests and services for the HTTP cases.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, MatchedPath, Request};
use axum::http::header::{ACCEPT, HOST, HeaderValue, USER_AGENT};
use axum::response::Response;
use axum::routing::get;
use tower::Service;

pub const ROUTE: &str = "/orders/{id}";

/// A service that answers at once with an empty 200.
#[derive(Clone, Copy)]
pub struct Handler;

impl Service<Request> for Handler {
    type Response = Response;
    type Error = Infallible;
    type Future = Ready<Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        black_box(request);
        ready(Ok(Response::new(Body::empty())))
    }
}

/// Calls a service that never has to wait.
#[inline]
pub fn call<S: Service<R, Error: Debug>, R>(
    service: &mut S,
    request: R,
) -> Result<S::Response, S::Error> {
    let mut cx = Context::from_waker(Waker::noop());
    assert!(service.poll_ready(&mut cx).is_ready());
    match pin!(service.call(request)).poll(&mut cx) {
        Poll::Ready(result) => result,
        Poll::Pending => panic!("the service waited"),
    }
}

/// A request as a server hands it to the application.
#[inline]
pub fn request(client: u32) -> Request {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = axum::http::Uri::from_static("/orders/7");
    let headers = request.headers_mut();
    headers.insert(HOST, const { HeaderValue::from_static("shop.example") });
    headers.insert(USER_AGENT, const { HeaderValue::from_static("bench") });
    headers.insert(ACCEPT, const { HeaderValue::from_static("*/*") });
    let address = Ipv4Addr::from_bits(0x0a00_0000 + client);
    request.extensions_mut().insert(ConnectInfo(SocketAddr::from((address, 40_000))));
    request
}

/// A request as a router hands it to a layer.
#[inline]
pub fn routed_request(client: u32, route: &MatchedPath) -> Request {
    let mut request = request(client);
    request.extensions_mut().insert(route.clone());
    request
}

/// Only a router can make one of these.
pub fn matched_path() -> MatchedPath {
    let (sender, receiver) = mpsc::channel();
    let handler = move |path: MatchedPath| ready(sender.send(path).map_err(drop));
    call(&mut Router::new().route(ROUTE, get(handler)), request(0)).unwrap();
    receiver.recv().unwrap()
}

/// A few routes, to which `wrap` adds layers, as they are once a server has started.
pub fn router(wrap: impl FnOnce(Router) -> Router) -> Router {
    let routes = ["/login", "/search", "/users/{id}", ROUTE].into_iter();
    wrap(routes.fold(Router::new(), |app, route| app.route(route, get(|| async {})))).with_state(())
}
