//! The mode for HTTP servers, and the layer for HTTP clients.

mod admission;
mod attachments;
mod body;
mod client;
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
mod proxy_check;
mod quota_headers;
mod reason;
mod refusal;
mod reply;
mod retry_after;
mod service;
mod upload;

pub use admission::Admission;
pub use client::{ClientFuture, ClientLayer, ClientService};
pub use future::ResponseFuture;
pub use mode::Http;
pub use proxies::{ForwardedHeader, InvalidProxy, TrustedProxies};
pub use quota_headers::QuotaHeaders;
use reply::Classifier;
pub use reply::Reply;
