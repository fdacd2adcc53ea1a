//! The mode for HTTP servers.

mod body;
mod finish;
mod forwarded;
mod future;
mod grpc;
mod head;
mod keys;
mod layer;
mod mode;
mod number;
mod other_requests;
mod proxies;
mod quota_headers;
mod reason;
mod refusal;
mod reply;
mod service;

pub use future::ResponseFuture;
pub use mode::Http;
pub use proxies::{ForwardedHeader, InvalidProxy, TrustedProxies};
pub use quota_headers::QuotaHeaders;
use reply::Classifier;
pub use reply::Reply;
