use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use axum_core::response::Response;
use http::request::Parts;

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
    /// Picks the requests in which to look for a proxy that is not trusted.
    pub(super) proxy_checks: Sampler,
}

/// Picks each of the first thousand, and then one in 61. A clone starts afresh.
#[derive(Default)]
pub(super) struct Sampler(AtomicU32);

impl Sampler {
    #[inline]
    pub(super) fn picks(&self) -> bool {
        let seen = self.0.load(Relaxed);
        self.0.store(if seen < 1060 { seen + 1 } else { 1000 }, Relaxed);
        seen <= 1000
    }
}

impl Clone for Sampler {
    fn clone(&self) -> Self {
        Self::default()
    }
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
            proxy_checks: Sampler::default(),
        }
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http")
            .field("proxies", &self.proxies)
            .field("quota_headers", &self.quota_headers)
            .finish_non_exhaustive()
    }
}
