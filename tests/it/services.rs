//! What the layer asks of the service inside it.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use axum::Router;
use axum::body::Body;
use futures_util::FutureExt;
use http::{Request, Response};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_sentinel::middleware::{Http, Requests, SentinelService};
use tower_sentinel::*;

use crate::support::*;

/// A service that is not `Send`, and panics if it is called without having been polled ready.
#[derive(Default)]
struct Strict {
    busy: Rc<Cell<bool>>,
    clones: Rc<Cell<usize>>,
    is_ready: bool,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        self.clones.set(self.clones.get() + 1);
        Self { busy: self.busy.clone(), clones: self.clones.clone(), is_ready: false }
    }
}

impl Service<Request<()>> for Strict {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.is_ready = !self.busy.get();
        if self.is_ready { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, _: Request<()>) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called before it was ready");
        ready(Ok(Response::default()))
    }
}

fn is_ready(service: &mut impl Service<Request<()>>) -> bool {
    service.poll_ready(&mut Context::from_waker(Waker::noop())).is_ready()
}

fn job(_: &Request<()>) -> std::borrow::Cow<'_, str> {
    "job".into()
}

fn run<S: Service<R>, R>(service: &mut S, request: R) -> Result<S::Response, S::Error> {
    service.oneshot(request).now_or_never().unwrap()
}

#[test]
fn back_pressure_passes_through_in_every_mode() {
    let (inner, layer) = (Strict::default(), || frozen(Limit::in_flight(0)));
    let mut http = layer().layer(inner.clone());
    let mut plain = layer().for_requests(job).layer(inner.clone());
    let mut waiting = layer().for_waiting_requests(job).layer(inner.clone());
    for busy in [true, false] {
        inner.busy.set(busy);
        assert_eq!([is_ready(&mut http), is_ready(&mut plain), is_ready(&mut waiting)], [!busy; 3]);
    }
}

#[test]
fn a_thousand_ready_but_idle_clones_hold_nothing() {
    let layer = frozen(rule("*", Limit::in_flight(1)).rule("*", Limit::per_hour(1)));
    let mut clones = vec![layer.layer(Strict::default()); 1000];
    assert!(clones.iter_mut().all(is_ready));
    assert_eq!(run(&mut clones[999], Request::new(())).unwrap().status(), 200);
}

#[test]
fn only_a_request_that_waits_clones_and_it_calls_the_service_that_was_ready() {
    fn check<S: Service<Request<()>>>(wrap: impl Fn(SentinelLayer, Strict) -> S) {
        let (sentinel, clock) = engine(Limit::per_second(1).pace(secs(1)));
        let inner = Strict::default();
        let clones = inner.clones.clone();
        let mut service = wrap(SentinelLayer::with_sentinel(sentinel), inner);
        assert!(run(&mut service, Request::new(())).is_ok());
        assert_eq!(clones.get(), 0);

        assert!(is_ready(&mut service));
        let mut call = Box::pin(service.call(Request::new(())));
        assert!(call.as_mut().now_or_never().is_none());
        clock.advance(secs(1));
        assert!(call.now_or_never().unwrap().is_ok());
        assert_eq!(clones.get(), 1);
    }
    check(|layer, inner| layer.layer(inner));
    check(|layer, inner| layer.for_waiting_requests(job).layer(inner));
}

#[test]
fn any_service_can_be_wrapped_though_it_is_neither_send_nor_clone() {
    struct Job(Rc<str>, u32);
    struct Ledger(Vec<u32>);

    let (mut ledger, seen) = (Ledger(Vec::new()), Rc::new(RefCell::new(0)));
    let layer = SentinelLayer::builder(Limit::per_hour(5).by(Key::named("owner")))
        .for_requests(|_: &Job| "job".into())
        .key("owner", |job| Some((*job.0).into()))
        .build()
        .unwrap()
        .cost(|job| job.1);
    let mut service = layer.layer(service_fn(|job: Job| {
        ledger.0.push(job.1);
        let seen = seen.clone();
        async move { Ok::<_, Infallible>(seen.replace(job.1)) }
    }));

    assert_eq!(run(&mut service, Job("ann".into(), 4)).unwrap(), 0);
    assert!(run(&mut service, Job("ann".into(), 2)).unwrap_err().is::<Blocked>());
    assert_eq!(run(&mut service, Job("bob".into(), 3)).unwrap(), 4);
    assert_eq!(ledger.0, [4, 3]);
}

#[test]
fn a_request_that_closures_have_read_reaches_the_service_whole() {
    let sent = || {
        let request = request("PATCH /a?b").version(http::Version::HTTP_2);
        request.header("c", "d").extension(7_u8).body("body").unwrap()
    };
    let inner = service_fn(async |seen: Request<&str>| {
        assert_eq!(format!("{seen:?}"), format!("{:?}", sent()));
        assert_eq!(seen.extensions().get(), Some(&7_u8));
        Ok::<_, Infallible>(Response::new(Body::empty()))
    });
    let layer = frozen(Rules::default()).resource(|head| {
        format!("{} {} {:?} {:?}", head.method, head.uri, head.version, head.headers).into()
    });
    run(&mut layer.layer(inner), sent()).unwrap();
    assert_eq!(resources(layer.sentinel()), [r#"PATCH /a?b HTTP/2.0 {"c": "d"}"#]);
}

#[test]
fn the_inner_error_comes_out_as_it_went_in() {
    let fail =
        service_fn(async |_| Err::<Response<Body>, _>(io::Error::from(io::ErrorKind::TimedOut)));
    let mut http = frozen(Rules::default()).layer(fail);
    let error: io::Error = run(&mut http, Request::new(())).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);

    let mut plain = frozen(Rules::default()).for_requests(job).layer(fail);
    let error: BoxError = run(&mut plain, Request::new(())).unwrap_err();
    assert_eq!(error.downcast::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
}

#[test]
fn a_closure_decides_which_results_are_exceptions() {
    let layer = frozen(Rules::default()).for_requests(|_: &bool| "job".into()).classify(
        |result: &Result<(), &str>| {
            if result.is_ok() { Outcome::Exception } else { Outcome::Success }
        },
    );
    let mut service = layer.layer(service_fn(|ok: bool| ready(ok.then_some(()).ok_or("no"))));
    assert_eq!([true, false, false].map(|ok| run(&mut service, ok).is_ok()), [true, false, false]);
    assert_eq!(layer.sentinel().stats("job").total.exception, 1);
}

#[test]
fn an_inner_layers_typed_refusal_is_no_exception() {
    let [inner, outer] = [0, 9].map(|amount| frozen(Limit::per_hour(amount)).for_requests(job));
    let mut service = outer.layer(inner.layer(Strict::default()));
    assert!(run(&mut service, Request::new(())).unwrap_err().is::<Blocked>());
    let total = outer.sentinel().stats("job").total;
    assert_eq!((total.complete, total.exception), (1, 0));
}

/// The auto traits, which the compiler checks.
const _: fn(&Sentinel) = |sentinel| {
    fn shareable<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    fn error<T: std::error::Error + Clone + Send + Sync + 'static>() {}
    fn sendable<S: Service<R, Future: Send + 'static>, R>() {}

    shareable::<(Sentinel, SentinelBuilder, Entry, Quota, Rules, RulesBuilder, Rule, Key)>();
    shareable::<(Stats, LeapArray, Clock, ManualClock, BreakerEvents, RuleStatus, Diagnostic)>();
    shareable::<(SentinelLayer, LayerBuilder, SentinelLayer<Requests<Rc<str>>>, TrustedProxies)>();
    shareable::<SentinelService<Router, Http>>();
    error::<Blocked>();
    error::<RuleError>();
    error::<GeometryError>();
    error::<InvalidProxy>();
    sendable::<SentinelService<Router, Http>, Request<Body>>();
    sendable::<SentinelService<Router, Requests<Request<Body>>>, Request<Body>>();
    let _: &dyn Send = &sentinel.call("job").key("user", "ann").enter_async();
};
