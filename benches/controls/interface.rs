//! The four ways in which users call the engine, each with and without it.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use axum::http::{Method, Response, Uri};
use axum::routing::get;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::layer::util::Identity;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_sentinel::middleware::Mode;
use tower_sentinel::{Admission, Key, Outcome, QuotaHeaders, Sentinel, SentinelLayer};
use tower_sentinel_benches::{Contender, PLENTY, contender, http, picker};

const PLAN: u64 = 2 * PLENTY;
const ESTIMATE: u64 = 10;
const ACTUAL: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub enum Interface {
    Guard,
    Tower,
    Axum,
    Tonic,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub resources: u32,
    pub keys: u32,
    pub key_length: usize,
    pub quota: bool,
    pub refused: bool,
    pub has_numbers: bool,
    /// A tower service of any other kind has no way to.
    pub settles: bool,
    pub has_state_file: bool,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            resources: 1,
            keys: 1,
            key_length: 16,
            quota: false,
            refused: false,
            has_numbers: false,
            settles: false,
            has_state_file: false,
        }
    }
}

pub fn resource(number: u32) -> String {
    format!("/shop.Service{number}/Get")
}

/// Calls random resources with random keys. `set_up` makes each thread's own caller, which says if
/// it was admitted.
fn calls<Call: FnMut(&'static str, &'static str) -> bool>(
    load: Load,
    is_guarded: bool,
    set_up: impl Fn() -> Call + Sync + 'static,
) -> Contender {
    let names: Vec<&str> = (0..load.resources).map(|number| &*resource(number).leak()).collect();
    let key = |number| &*format!("{number:k>length$}", length = load.key_length).leak();
    let keys: Vec<&str> = (0..load.keys).map(key).collect();
    let (names, keys) = (&*names.leak(), &*keys.leak());
    let mut first = set_up();
    keys.iter().for_each(|key| _ = first(names[0], key));
    contender(move |_| {
        let (mut call, mut pick, mut pick_key) =
            (set_up(), picker(load.resources), picker(load.keys));
        // A thread's first call of a resource sets it up, which is not what is measured.
        names.iter().for_each(|name| _ = call(name, keys[0]));
        move || {
            let is_admitted = call(names[pick() as usize], keys[pick_key() as usize]);
            assert_eq!(is_admitted, !(is_guarded && load.refused));
        }
    })
}

fn request(path: &'static str, key: &'static str) -> Request {
    let mut request = http::request(0);
    *request.uri_mut() = Uri::from_static(path);
    let name = const { HeaderName::from_static("x-api-key") };
    request.headers_mut().insert(name, HeaderValue::from_static(key));
    request
}

fn job_calls<S>(load: Load, is_guarded: bool, service: S) -> Contender
where
    S: Service<(&'static str, &'static str), Error: Debug> + Clone + Sync + 'static,
{
    calls(load, is_guarded, move || {
        let mut service = service.clone();
        move |name, key| black_box(http::call(&mut service, (name, key))).is_ok()
    })
}

fn grpc_calls<S, B>(load: Load, is_guarded: bool, service: S) -> Contender
where
    S: Service<Request, Response = Response<B>, Error: Debug> + Clone + Sync + 'static,
    B: http_body::Body,
{
    calls(load, is_guarded, move || {
        let service = service.clone();
        move |name, key| {
            let mut call = request(name, key);
            *call.method_mut() = Method::POST;
            *call.body_mut() = Body::from(Bytes::from_static(&[0; 5]));
            call.headers_mut()
                .insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
            // tonic clones its service for each request.
            let (head, body) = http::call(&mut service.clone(), call).unwrap().into_parts();
            let (mut body, mut cx) = (pin!(body), Context::from_waker(Waker::noop()));
            while let Poll::Ready(Some(Ok(_))) = body.as_mut().poll_frame(&mut cx) {}
            !head.headers.contains_key("grpc-status")
        }
    })
}

fn with_numbers<M: Mode>(layer: SentinelLayer<M>, load: Load) -> SentinelLayer<M> {
    if !load.has_numbers {
        return layer;
    }
    layer.number("plan", |_| Some(PLAN)).number("tokens", |_| Some(ESTIMATE))
}

impl Interface {
    pub fn key(self) -> Key {
        match self {
            Self::Guard | Self::Tower => Key::named("user"),
            Self::Axum | Self::Tonic => Key::header("x-api-key"),
        }
    }

    pub fn contender(self, sentinel: Option<Sentinel>, load: Load) -> Contender {
        let layer = sentinel.clone().map(SentinelLayer::with_sentinel);
        let http_layer = layer
            .clone()
            .map(|it| if load.quota { it.quota_headers(QuotaHeaders::Both) } else { it })
            .map(|it| with_numbers(it, load));
        match (self, sentinel) {
            (Self::Guard, None) => {
                calls(load, false, || |name, key| !black_box((name, key)).0.is_empty())
            }
            (Self::Guard, Some(sentinel)) => calls(load, true, move || {
                let sentinel = sentinel.clone();
                move |name, key| {
                    let call = sentinel.call(name).key("user", key);
                    if load.has_numbers {
                        let entry = call.number("plan", PLAN).number("tokens", ESTIMATE).enter();
                        return entry
                            .map(|mut it| load.settles.then(|| it.settle("tokens", ACTUAL)))
                            .is_ok();
                    }
                    let entry = if load.quota { call.with_quota() } else { call }.enter();
                    entry.map(|entry| entry.finish(Outcome::Success)).is_ok()
                }
            }),
            (Self::Tower, _) => {
                let worker = service_fn(|job| ready(Ok::<_, Infallible>(black_box(job))));
                let Some(layer) = layer else { return job_calls(load, false, worker) };
                let layer = layer.for_waiting_requests(|job: &(&str, &str)| job.0.into());
                job_calls(
                    load,
                    true,
                    with_numbers(layer, load).key("user", |job| Some(job.1.into())).layer(worker),
                )
            }
            (Self::Axum, sentinel) => {
                let settle = async |admission: Admission| admission.settle("tokens", ACTUAL);
                let handler =
                    if load.settles && sentinel.is_some() { get(settle) } else { get(|| async {}) };
                let add_route = |app: Router, number| app.route(&resource(number), handler.clone());
                let app = (0..load.resources).fold(Router::new(), add_route);
                let app: Router = match http_layer {
                    Some(layer) => app.layer(layer).with_state(()),
                    None => app.layer(Identity::new()).with_state(()),
                };
                calls(load, sentinel.is_some(), move || {
                    let mut app = app.clone();
                    move |name, key| {
                        http::call(&mut app, request(name, key)).unwrap().status() == 200
                    }
                })
            }
            (Self::Tonic, _) => {
                // One method stands behind all the paths.
                let server =
                    HealthServer::new(HealthService::from_health_reporter(HealthReporter::new()));
                let server = server.map_request(move |mut call: Request| {
                    if load.settles
                        && let Some(admission) = call.extensions().get::<Admission>()
                    {
                        admission.settle("tokens", ACTUAL);
                    }
                    *call.uri_mut() = Uri::from_static("/grpc.health.v1.Health/Check");
                    call
                });
                match http_layer {
                    Some(layer) => grpc_calls(load, true, layer.layer(server)),
                    None => grpc_calls(load, false, server),
                }
            }
        }
    }
}
