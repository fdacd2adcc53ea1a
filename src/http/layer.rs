//! The layer's settings for HTTP servers.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use axum_core::response::IntoResponse;
use http::request::Parts;

use super::{Http, QuotaHeaders, Reply, TrustedProxies};
use crate::control::Outcome;
use crate::engine::{Blocked, Sentinel};
use crate::rule::{IntoRules, Rules};
use crate::service::{LayerBuilder, SentinelLayer};

impl SentinelLayer {
    /// A layer with an engine of its own.
    ///
    /// # Panics
    ///
    /// If a rule is invalid, or needs something from [`builder`](Self::builder), whose `build`
    /// returns the error instead. A [named key](Self::key) may be given until the layer is applied.
    #[track_caller]
    pub fn new(rules: impl IntoRules) -> Self {
        let build = |rules: Rules| {
            let lacking = Vec::from_iter(rules.inputs());
            let engine = lacking
                .iter()
                .fold(Sentinel::builder(rules), |engine, it| engine.input(it.clone()));
            Ok(Self { lacking, ..Self::with_sentinel(engine.build()?) })
        };
        match rules.into_rules().and_then(build) {
            Ok(layer) => layer,
            Err(error) => panic!("{error}"),
        }
    }

    /// Starts a layer with named keys, another clock or other settings of the engine.
    pub fn builder(rules: impl IntoRules) -> LayerBuilder {
        LayerBuilder { engine: Sentinel::builder(rules), mode: Http::new() }
    }

    /// A layer on an engine that other layers, or other code, use too.
    pub fn with_sentinel(sentinel: Sentinel) -> Self {
        Self::with_mode(sentinel, Http::new())
    }

    /// Names each request's resource.
    ///
    /// By default it is axum's route template. Where there is none, it is the closest pattern that
    /// the request's path matches, or else `<other>`.
    ///
    /// ```
    /// use tower_sentinel::{Key, Limit, SentinelLayer};
    ///
    /// // Under tonic, the path is the service and the method.
    /// let layer = SentinelLayer::new(Limit::per_second(100).by(Key::Resource))
    ///     .resource(|request| request.uri.path().into());
    /// ```
    pub fn resource(self, name: impl Fn(&Parts) -> Cow<'_, str> + Send + Sync + 'static) -> Self {
        self.set(|mode| mode.resource = Some(Arc::new(name)))
    }

    /// Decides which replies are exceptions, instead of [`Reply::outcome`].
    ///
    /// A panic is always an exception, and a refusal by an inner layer is always ignored.
    ///
    /// ```
    /// use tower_sentinel::{Breaker, Outcome, Reply, SentinelLayer};
    ///
    /// let layer = SentinelLayer::new(Breaker::error_ratio(0.5)).classify(|reply| match reply {
    ///     Reply::Response(head) if head.status == 501 => Outcome::ClientError,
    ///     other => other.outcome(),
    /// });
    /// ```
    pub fn classify(self, outcome: impl Fn(Reply<'_>) -> Outcome + Send + Sync + 'static) -> Self {
        self.set(|mode| mode.classify = Some(Arc::new(Box::new(outcome))))
    }

    /// Makes the response to a refused request. gRPC calls are still refused in gRPC's way.
    ///
    /// The default is a small `application/problem+json` body, with 429 from a limit, 503 from a
    /// breaker or shedding, and 403 from a deny rule. The layer adds `Retry-After` unless the
    /// response has one, and puts the [`Blocked`] in the response's extensions.
    ///
    /// ```
    /// use axum::http::StatusCode;
    /// use tower_sentinel::{Limit, SentinelLayer};
    ///
    /// let layer = SentinelLayer::new(Limit::per_second(10)).on_refusal(|blocked, _request| {
    ///     (StatusCode::TOO_MANY_REQUESTS, format!("Slow down: {}", blocked.binding_rule()))
    /// });
    /// ```
    pub fn on_refusal<R: IntoResponse>(
        self,
        respond: impl Fn(&Blocked, &Parts) -> R + Send + Sync + 'static,
    ) -> Self {
        let respond =
            move |blocked: &Blocked, request: &Parts| respond(blocked, request).into_response();
        self.set(|mode| mode.refuse = Some(Arc::new(respond)))
    }

    /// Takes the client's address from a header when the request comes through these proxies. By
    /// default no header is believed.
    pub fn trust_proxies(self, proxies: TrustedProxies) -> Self {
        self.set(|mode| (mode.proxies, mode.proxy_check) = (Some(proxies), Arc::default()))
    }

    /// Supplies the address of the socket's peer, for servers without axum's
    /// `ConnectInfo<SocketAddr>`.
    ///
    /// ```
    /// use tonic::transport::server::TcpConnectInfo;
    /// use tower_sentinel::{Key, Limit, SentinelLayer};
    ///
    /// let layer = SentinelLayer::new(Limit::per_second(10).by(Key::ClientIp)).peer_address(|request| {
    ///     Some(request.extensions.get::<TcpConnectInfo>()?.remote_addr()?.ip())
    /// });
    /// ```
    pub fn peer_address(
        self,
        peer: impl Fn(&Parts) -> Option<IpAddr> + Send + Sync + 'static,
    ) -> Self {
        self.set(|mode| mode.peer = Some(Arc::new(peer)))
    }

    /// Sets how many leading bits of an IPv6 address make one client. The default is 64.
    ///
    /// # Panics
    ///
    /// If `bits` is over 128.
    #[track_caller]
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        assert!(bits <= 128, "an IPv6 prefix has at most 128 bits, not {bits}");
        self.sentinel().register_ipv6_prefix(bits);
        self.set(|mode| mode.ipv6_prefix = bits)
    }

    /// Tells clients, in admitted and refused responses, what is left of the limit that binds.
    pub fn quota_headers(self, headers: QuotaHeaders) -> Self {
        self.set(|mode| mode.quota_headers = Some(headers))
    }

    /// Puts the [`Quota`](crate::Quota) in the extensions of each request that a limit applies to.
    ///
    /// ```
    /// use axum::{Extension, Router, routing::get};
    /// use tower_sentinel::{Limit, Quota, SentinelLayer};
    ///
    /// async fn usage(Extension(quota): Extension<Quota>) -> String {
    ///     format!("{} of {} left", quota.remaining(), quota.limit())
    /// }
    ///
    /// let layer = SentinelLayer::new(Limit::per_day(1000)).expose_quota();
    /// let app: Router = Router::new().route("/usage", get(usage)).layer(layer);
    /// ```
    pub fn expose_quota(self) -> Self {
        self.set(|mode| mode.expose_quota = true)
    }

    /// Puts an [`Admission`](crate::Admission) in the extensions of each admitted request, for
    /// services without axum's extractors.
    ///
    /// A request has one anyway under [`only_failures`](crate::Limit::only_failures), and under a
    /// limit in flight if it asks for a WebSocket or another upgrade.
    ///
    /// ```
    /// use tower_sentinel::{Admission, Limit, SentinelLayer};
    ///
    /// fn start_export(request: http::Request<String>) {
    ///     let admission = request.extensions().get::<Admission>().cloned();
    ///     tokio::spawn(async move {
    ///         // The export goes on after the response, and keeps its slot.
    ///         drop(admission);
    ///     });
    /// }
    ///
    /// let layer = SentinelLayer::new(Limit::in_flight(4)).expose_admission();
    /// ```
    pub fn expose_admission(self) -> Self {
        self.set(|mode| mode.expose_admission = true)
    }
}
