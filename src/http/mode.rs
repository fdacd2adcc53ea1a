use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use axum_core::response::Response;
use http::request::Parts;

use super::proxy_check::{ProxyCheck, Sampler};
use super::{Classifier, QuotaHeaders, TrustedProxies};
use crate::engine::Blocked;
use crate::rule::DEFAULT_IPV6_PREFIX;
use crate::service::{Mode, ReadName, Readers, Sealed, Wrap};

type Refuser = Arc<dyn Fn(&Blocked, &Parts) -> Response + Send + Sync>;
type ReadPeer = Arc<dyn Fn(&Parts) -> Option<IpAddr> + Send + Sync>;

/// The default mode of a [`SentinelLayer`](crate::SentinelLayer): it wraps an HTTP server's
/// service, and refuses with a response.
#[derive(Clone)]
pub struct Http {
    pub(super) resource: Option<ReadName<Parts>>,
    pub(super) readers: Readers<Parts>,
    pub(super) classify: Option<Classifier>,
    pub(super) refuse: Option<Refuser>,
    pub(super) peer: Option<ReadPeer>,
    pub(super) proxies: Option<TrustedProxies>,
    pub(super) ipv6_prefix: u8,
    pub(super) quota_headers: Option<QuotaHeaders>,
    pub(super) expose_quota: bool,
    pub(super) expose_admission: bool,
    pub(super) is_client: bool,
    /// Picks the requests in which to look for a proxy that is not trusted.
    pub(super) sampler: Sampler,
    pub(super) proxy_check: Arc<ProxyCheck>,
}

impl Sealed for Http {}

impl<S> Wrap<S> for Http {}

impl Mode for Http {
    type Request = Parts;

    const CAN_WAIT: bool = true;

    fn readers(&mut self) -> &mut Readers<Parts> {
        &mut self.readers
    }
}

impl Http {
    /// Whether the application has a closure that reads admitted requests.
    #[inline]
    pub(super) fn has_readers(&self) -> bool {
        self.resource.is_some() || self.peer.is_some() || !self.readers.is_empty()
    }

    #[inline]
    pub(super) fn wants_quota(&self) -> bool {
        self.expose_quota || self.quota_headers.is_some()
    }

    /// A setting that only a server can use, if any has been made.
    pub(super) fn server_setting(&self) -> Option<&'static str> {
        first_set([
            ("on_refusal", self.refuse.is_some()),
            ("trust_proxies", self.proxies.is_some()),
            ("quota_headers", self.quota_headers.is_some()),
        ])
    }

    /// Any setting that has been made.
    pub(super) fn setting(&self) -> Option<&'static str> {
        // Taken apart in full, so that a new setting can't be dropped in silence.
        #[rustfmt::skip]
        let Self {
            resource, readers, classify, peer, ipv6_prefix, expose_quota, expose_admission,
            refuse: _, proxies: _, quota_headers: _, is_client: _, sampler: _, proxy_check: _,
        } = self;
        self.server_setting().or(first_set([
            ("resource", resource.is_some()),
            ("cost", readers.cost.is_some()),
            ("number", readers.has_numbers()),
            ("key", !readers.is_empty()),
            ("classify", classify.is_some()),
            ("peer_address", peer.is_some()),
            ("ipv6_prefix", *ipv6_prefix != DEFAULT_IPV6_PREFIX),
            ("expose_quota", *expose_quota),
            ("expose_admission", *expose_admission),
        ]))
    }

    pub(super) fn new() -> Self {
        Self {
            resource: None,
            readers: Readers::default(),
            classify: None,
            refuse: None,
            peer: None,
            proxies: None,
            ipv6_prefix: DEFAULT_IPV6_PREFIX,
            quota_headers: None,
            expose_quota: false,
            expose_admission: false,
            is_client: false,
            sampler: Sampler::default(),
            proxy_check: Arc::default(),
        }
    }
}

fn first_set<const N: usize>(settings: [(&'static str, bool); N]) -> Option<&'static str> {
    settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http")
            .field("proxies", &self.proxies)
            .field("quota_headers", &self.quota_headers)
            .finish_non_exhaustive()
    }
}
