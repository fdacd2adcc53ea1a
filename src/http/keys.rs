//! An HTTP request, as the engine reads it: its name, and the values of its keys.

use std::borrow::Cow;
use std::cell::Cell;

use http::Method;
use http::header::COOKIE;
use http::request::Parts;
use http::uri::Authority;
use percent_encoding::percent_decode;

use super::Http;
use super::head::Head;
use crate::engine::{Attributes, DiagnosticKind, Name};
use crate::rule::{Address, Key, Methods, Value, host};
use crate::service::{LayerState, Named};

const NO_CLIENT_ADDRESS: &str = "A rule needs the client's address, but the request has none. \
    With axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic or \
    hyper, set `SentinelLayer::peer_address`.";

const NO_PEER_FOR_PROXIES: &str = "A request has no peer address, as on a Unix socket, and no \
    trusted header gives one, so all such requests count as one address. `TrustedProxies::ranges` \
    can't match without a peer: on a Unix socket, use `TrustedProxies::hops`. Over TCP, serve \
    `app.into_make_service_with_connect_info::<SocketAddr>()` or set `SentinelLayer::peer_address`.";

const UNTRUSTED_PROXY: &str = "A request has a forwarded-address header, which is ignored because \
    no proxy is trusted. If this service is behind a proxy, all its clients count as one until \
    you set `SentinelLayer::trust_proxies`.";

const PROXY_HEADERS: [&str; 3] = ["x-forwarded-for", "forwarded", "x-real-ip"];

pub(super) struct HttpRequest<'a, 'p> {
    shared: &'a LayerState<Http>,
    request: Head<'a>,
    client: Cell<Option<Option<Address>>>,
    closures: Option<&'a FromClosures<'p>>,
}

/// What the application's closures make of a request.
pub(super) struct FromClosures<'a> {
    parts: &'a Parts,
    name: Option<Cow<'a, str>>,
    cost: u32,
    named: Named<'a, Parts>,
}

impl<'a> FromClosures<'a> {
    pub(super) fn new(mode: &'a Http, parts: &'a Parts) -> Self {
        let name = mode.resource.as_ref().map(|name| name(parts));
        Self { parts, name, cost: mode.readers.cost(parts), named: mode.readers.named(parts) }
    }
}

impl<'a, 'p> HttpRequest<'a, 'p> {
    #[inline]
    pub(super) fn new(
        shared: &'a LayerState<Http>,
        request: Head<'a>,
        closures: Option<&'a FromClosures<'p>>,
    ) -> Self {
        Self { shared, request, client: Cell::new(None), closures }
    }

    #[inline(always)]
    fn client(&self) -> Option<Address> {
        let mode = &self.shared.mode;
        let is_sampled = mode.sampler.picks();
        if mode.peer.is_none()
            && !is_sampled
            && let Some(peer) = self.request.peer()
        {
            return match &mode.proxies {
                Some(proxies) => proxies.client(Some(peer), self.request.headers),
                None => Some(peer),
            };
        }
        let client = self
            .client
            .get()
            .unwrap_or_else(|| find_client(self.shared, self.request, self.closures, is_sampled));
        self.client.set(Some(client));
        client
    }
}

fn find_client(
    shared: &LayerState<Http>,
    request: Head<'_>,
    closures: Option<&FromClosures<'_>>,
    is_sampled: bool,
) -> Option<Address> {
    let (LayerState { sentinel, mode, .. }, headers) = (shared, request.headers);
    let peer = match mode.peer.as_ref().zip(closures) {
        Some((read, closures)) => read(closures.parts).map(Address::from),
        None => request.peer(),
    };
    let client = mode.proxies.as_ref().map_or(peer, |proxies| proxies.client(peer, headers));
    match (&mode.proxies, client) {
        _ if !is_sampled => {}
        (Some(_), Some(client)) => mode.proxy_check.observe(sentinel, client, headers),
        (None, _) if headers.keys().any(|name| PROXY_HEADERS.contains(&name.as_str())) => {
            sentinel.note(DiagnosticKind::UntrustedProxy, UNTRUSTED_PROXY);
        }
        _ => {}
    }
    if client.is_none() && peer.is_none() {
        let message = if mode.proxies.is_some() { NO_PEER_FOR_PROXIES } else { NO_CLIENT_ADDRESS };
        sentinel.note(DiagnosticKind::NoClientAddress, message);
    }
    client
}

#[inline(never)]
fn header(request: Head<'_>, name: &str, mut each: impl FnMut(Value<'_>)) {
    // HTTP/2 carries the host in the URI, and HTTP/1 may. If the header names another, the
    // application may go by either, so the key is given twice.
    let authority = request.uri.authority().filter(|_| name == "host").map(Authority::as_str);
    authority.inspect(|authority| each(Value::Text(authority.as_bytes())));
    // Faster than a look-up, which would parse and hash the name each time.
    for (_, value) in request.headers.iter().filter(|(it, _)| it.as_str() == name) {
        if authority.is_none_or(|it| Some(host(it)) != value.to_str().ok().map(host)) {
            each(Value::Text(value.as_bytes().trim_ascii()));
        }
    }
}

#[inline(never)]
fn query(request: Head<'_>, wanted: &str, mut each: impl FnMut(Value<'_>)) {
    let pairs = form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes());
    for (_, value) in pairs.filter(|(name, _)| name == wanted) {
        each(Value::Text(value.as_bytes()));
    }
}

#[inline(never)]
fn cookie(request: Head<'_>, wanted: &str, mut each: impl FnMut(Value<'_>)) {
    fn decode(text: &[u8]) -> Cow<'_, [u8]> {
        let text = text.trim_ascii();
        let unquoted = text.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\""));
        percent_decode(unquoted.unwrap_or(text)).into()
    }
    let lines = request.headers.get_all(COOKIE).into_iter();
    for pair in lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')) {
        if let Some(at) = pair.iter().position(|byte| *byte == b'=')
            && *decode(&pair[..at]) == *wanted.as_bytes()
        {
            each(Value::Text(&decode(&pair[at + 1..])));
        }
    }
}

impl Attributes for HttpRequest<'_, '_> {
    #[inline(always)]
    fn name(&self) -> Name<'_> {
        match self.closures.and_then(|closures| closures.name.as_ref()) {
            Some(name) => Name::Given(name),
            None => match self.request.route() {
                Some(route) => Name::Route(route),
                None => Name::Path(self.request.whole_path()),
            },
        }
    }

    #[inline]
    fn cost(&self) -> u32 {
        self.closures.map_or(1, |closures| closures.cost)
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.closures?.named.number(name)
    }

    #[inline]
    fn may_wait(&self) -> bool {
        true
    }

    #[inline]
    fn wants_quota(&self) -> bool {
        self.shared.mode.wants_quota()
    }

    #[inline]
    fn method(&self) -> Methods {
        let method = Methods::of(self.request.method.as_str());
        // This is how HTTP/2 asks for a WebSocket, where HTTP/1 sends a GET (RFC 8441).
        let is_get_too =
            self.request.method == Method::CONNECT && !self.request.uri.path().is_empty();
        if is_get_too { method.with(Methods::of("GET")) } else { method }
    }

    #[inline(always)]
    fn values(&self, key: &Key, mut each: impl FnMut(Value<'_>)) {
        let mode = &self.shared.mode;
        match key {
            Key::ClientIp => {
                if let Some(address) = self.client() {
                    each(Value::Address { address, ipv6_prefix: mode.ipv6_prefix });
                }
            }
            Key::Header(name) => header(self.request, name, each),
            Key::Query(name) => query(self.request, name, each),
            Key::Cookie(name) => cookie(self.request, name, each),
            Key::Named(name) => {
                if let Some(closures) = self.closures {
                    closures.named.value(name, each);
                }
            }
            Key::Resource | Key::Path(_) | Key::All(_) => {}
        }
    }

    fn path(&self) -> Option<&str> {
        Some(self.request.whole_path())
    }

    #[inline(always)]
    fn local_path(&self) -> Option<&str> {
        Some(self.request.uri.path())
    }
}
