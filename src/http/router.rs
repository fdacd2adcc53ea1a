//! What axum has found out about a request.

use std::net::IpAddr;

use http::request::Parts;

/// The template of the route that matched.
#[inline]
#[cfg_attr(not(feature = "axum"), expect(unused_variables))]
pub(super) fn route(request: &Parts) -> Option<&str> {
    #[cfg(feature = "axum")]
    if let Some(route) = request.extensions.get::<axum::extract::MatchedPath>() {
        return Some(route.as_str());
    }
    None
}

/// The path, with any prefix that a nested router has stripped.
#[inline]
pub(super) fn whole_path(request: &Parts) -> &str {
    #[cfg(feature = "axum")]
    if let Some(original) = request.extensions.get::<axum::extract::OriginalUri>() {
        return original.path();
    }
    request.uri.path()
}

/// The address at the other end of the socket.
#[inline]
#[cfg_attr(not(feature = "axum"), expect(unused_variables))]
pub(super) fn peer(request: &Parts) -> Option<IpAddr> {
    #[cfg(feature = "axum")]
    {
        use std::net::SocketAddr;

        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};

        if let Some(ConnectInfo(peer)) = request.extensions.get::<ConnectInfo<SocketAddr>>() {
            return Some(peer.ip());
        }
        if let Some(MockConnectInfo(peer)) = request.extensions.get::<MockConnectInfo<SocketAddr>>()
        {
            return Some(peer.ip());
        }
    }
    None
}
