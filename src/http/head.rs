//! The head of a request, and what axum has found out about it.

use std::mem;
use std::num::NonZeroU32;

use http::request::Parts;
use http::{Extensions, HeaderMap, Method, Request, Uri};

use crate::rule::Address;

/// Taking a request apart and putting it together again costs as much as a decision, so it is
/// only done for the application's closures, which are given `Parts`.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub(super) method: &'a Method,
    pub(super) uri: &'a Uri,
    pub(super) headers: &'a HeaderMap,
    #[cfg_attr(not(feature = "axum"), expect(dead_code))]
    extensions: &'a Extensions,
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub(super) fn of_request<B>(request: &'a Request<B>) -> Self {
        let (method, uri) = (request.method(), request.uri());
        Self { method, uri, headers: request.headers(), extensions: request.extensions() }
    }

    #[inline(always)]
    pub(super) fn of_parts(parts: &'a Parts) -> Self {
        let Parts { method, uri, headers, extensions, .. } = parts;
        Self { method, uri, headers, extensions }
    }

    /// The template of the route that matched.
    #[inline(always)]
    pub(super) fn route(&self) -> Option<&'a str> {
        #[cfg(feature = "axum")]
        if let Some(route) = self.extensions.get::<axum::extract::MatchedPath>() {
            return Some(route.as_str());
        }
        None
    }

    /// The path, with any prefix that a nested router has stripped.
    #[inline(always)]
    pub(super) fn whole_path(&self) -> &'a str {
        #[cfg(feature = "axum")]
        if let Some(original) = self.extensions.get::<axum::extract::OriginalUri>() {
            return original.path();
        }
        self.uri.path()
    }

    /// The address at the other end of the socket.
    #[inline(always)]
    pub(super) fn peer(&self) -> Option<Address> {
        #[cfg(feature = "axum")]
        {
            use std::net::SocketAddr;

            use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};

            if let Some(ConnectInfo(peer)) = self.extensions.get::<ConnectInfo<SocketAddr>>() {
                return Some(peer.ip().into());
            }
            if let Some(MockConnectInfo(peer)) =
                self.extensions.get::<MockConnectInfo<SocketAddr>>()
            {
                return Some(peer.ip().into());
            }
        }
        None
    }
}

/// Tells a request from others that are alive. It is where axum keeps the original path, which no
/// middleware moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RequestId(NonZeroU32);

impl RequestId {
    #[cfg_attr(not(feature = "axum"), expect(unused_variables))]
    pub(super) fn of(extensions: &Extensions) -> Option<Self> {
        #[cfg(feature = "axum")]
        if let Some(original) = extensions.get::<axum::extract::OriginalUri>() {
            return NonZeroU32::new(original.path().as_ptr().addr() as u32).map(Self);
        }
        None
    }
}

/// Moves the head out of a request, until [`exchange_parts`] puts it back.
#[inline(never)]
pub(super) fn take_parts<B>(request: &mut Request<B>) -> Parts {
    let (mut parts, ()) = Request::new(()).into_parts();
    parts.version = request.version();
    exchange_parts(request, &mut parts);
    parts
}

#[inline(never)]
pub(super) fn exchange_parts<B>(request: &mut Request<B>, parts: &mut Parts) {
    mem::swap(&mut parts.method, request.method_mut());
    mem::swap(&mut parts.uri, request.uri_mut());
    mem::swap(&mut parts.headers, request.headers_mut());
    mem::swap(&mut parts.extensions, request.extensions_mut());
}
