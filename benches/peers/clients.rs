//! A limit for each client, inside a router, with the requests that browsers send.

use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use governor::middleware::NoOpMiddleware;
use tower::layer::util::Identity;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{PeerIpKeyExtractor, SmartIpKeyExtractor};
use tower_sentinel::{Key, Limit, QuotaHeaders, SentinelLayer, TrustedProxies};
use tower_sentinel_benches::http::{call, router};
use tower_sentinel_benches::{Contender, contender, picker};

use crate::{Case, PER_KEY};

const CLIENTS: u32 = 10_000;
const PROXY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);

const fn header(name: &'static str, value: &'static str) -> (HeaderName, HeaderValue) {
    (HeaderName::from_static(name), HeaderValue::from_static(value))
}

static BROWSER: [(HeaderName, HeaderValue); 8] = [
    header("host", "shop.example"),
    header("user-agent", "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"),
    header("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
    header("accept-language", "en-GB,en;q=0.5"),
    header("accept-encoding", "gzip, deflate, br, zstd"),
    header("referer", "https://shop.example/search"),
    header("cookie", "theme=dark; sid=4f1c9a7be2d04c58"),
    header("sec-fetch-mode", "navigate"),
];

/// Where a request comes from.
struct Sender {
    socket: Ipv4Addr,
    forwarded_for: Option<HeaderValue>,
}

impl Sender {
    fn direct(client: Ipv4Addr) -> Self {
        Self { socket: client, forwarded_for: None }
    }

    fn proxied(client: Ipv4Addr) -> Self {
        // A static value has no count of references for the threads to contend for.
        let value = HeaderValue::from_static(client.to_string().leak());
        Self { socket: PROXY, forwarded_for: Some(value) }
    }

    fn request(&self) -> Request {
        let mut headers = HeaderMap::with_capacity(BROWSER.len() + 1);
        for (name, value) in &BROWSER {
            headers.insert(name, value.clone());
        }
        if let Some(client) = &self.forwarded_for {
            headers.insert(const { HeaderName::from_static("x-forwarded-for") }, client.clone());
        }
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = Uri::from_static("/orders/7");
        *request.headers_mut() = headers;
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((self.socket, 40_000))));
        request
    }
}

/// A side that took all the clients for one would soon refuse, and so fail the assertion.
fn served(app: Router, senders: &'static [Sender]) -> Contender {
    contender(move |_| {
        let (mut app, mut pick) = (app.clone(), picker(CLIENTS));
        move || {
            let response = call(&mut app, senders[pick() as usize].request()).unwrap();
            assert_eq!(black_box(response).status(), StatusCode::OK);
        }
    })
}

fn case(sender: fn(Ipv4Addr) -> Sender, ours: Router, peer: Router) -> Case {
    let first = Ipv4Addr::new(198, 18, 0, 0).to_bits();
    let senders: Vec<Sender> = (first..first + CLIENTS).map(|bits| sender(bits.into())).collect();
    let senders = &*senders.leak();
    Case {
        baseline: served(router(|app| app.layer(Identity::new())), senders),
        ours: served(ours, senders),
        peer: served(peer, senders),
    }
}

fn ours() -> SentinelLayer {
    SentinelLayer::new(Limit::per_second(PER_KEY.into()).by(Key::ClientIp))
}

fn theirs() -> GovernorConfigBuilder<PeerIpKeyExtractor, NoOpMiddleware> {
    let mut config = GovernorConfigBuilder::default();
    config.period(Duration::from_secs(1) / PER_KEY).burst_size(PER_KEY);
    config
}

pub fn by_socket() -> Case {
    let peer = GovernorLayer::new(theirs().finish().unwrap());
    case(Sender::direct, router(|app| app.layer(ours())), router(|app| app.layer(peer)))
}

/// The peer believes the header whoever sent it. We also check that a trusted proxy did.
pub fn behind_a_proxy() -> Case {
    let ours = ours().trust_proxies(TrustedProxies::ranges(["10.0.0.0/8"]).unwrap());
    let peer = GovernorLayer::new(theirs().key_extractor(SmartIpKeyExtractor).finish().unwrap());
    case(Sender::proxied, router(|app| app.layer(ours)), router(|app| app.layer(peer)))
}

/// Both write the limit and what remains of it. We also write when it resets.
pub fn with_quota_headers() -> Case {
    let ours = ours().quota_headers(QuotaHeaders::XRateLimit);
    let peer = GovernorLayer::new(theirs().use_headers().finish().unwrap());
    let (mut ours, mut peer) = (router(|app| app.layer(ours)), router(|app| app.layer(peer)));
    for app in [&mut ours, &mut peer] {
        let response = call(app, Sender::direct(Ipv4Addr::LOCALHOST).request()).unwrap();
        assert_eq!(response.headers()["x-ratelimit-limit"], PER_KEY.to_string());
        assert!(response.headers().contains_key("x-ratelimit-remaining"));
    }
    case(Sender::direct, ours, peer)
}
