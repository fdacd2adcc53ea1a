//! The mode for HTTP servers.

mod body;
mod finish;
mod forwarded;
mod future;
mod grpc;
mod head;
mod keys;
mod proxies;
mod quota_headers;
mod refusal;
mod reply;
mod service;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use axum_core::response::Response;
pub use future::ResponseFuture;
use http::request::Parts;
pub use proxies::{ForwardedHeader, InvalidProxy, TrustedProxies};
pub use quota_headers::QuotaHeaders;
pub use reply::Reply;

use crate::control::Outcome;
use crate::engine::Blocked;
use crate::rule::DEFAULT_IPV6_PREFIX;
use crate::service::{ReadName, Readers};

type Classifier = Arc<dyn Fn(Reply<'_>) -> Outcome + Send + Sync>;
type Refuser = Arc<dyn Fn(&Blocked, &Parts) -> Response + Send + Sync>;
type ReadPeer = Arc<dyn Fn(&Parts) -> Option<IpAddr> + Send + Sync>;

/// The default mode of a [`SentinelLayer`](crate::SentinelLayer): it wraps an HTTP server's
/// service, and refuses with a response.
#[derive(Clone)]
pub struct Http {
    pub(crate) resource: Option<ReadName<Parts>>,
    pub(crate) readers: Readers<Parts>,
    pub(crate) classify: Option<Classifier>,
    pub(crate) refuse: Option<Refuser>,
    pub(crate) peer: Option<ReadPeer>,
    pub(crate) proxies: Option<TrustedProxies>,
    pub(crate) ipv6_prefix: u8,
    pub(crate) quota_headers: Option<QuotaHeaders>,
    pub(crate) expose_quota: bool,
}

impl Http {
    /// Whether the application has a closure that reads admitted requests.
    #[inline]
    pub(crate) fn has_readers(&self) -> bool {
        self.resource.is_some() || self.peer.is_some() || !self.readers.is_empty()
    }

    pub(crate) fn new() -> Self {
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
