use std::collections::BTreeSet;
use std::{fmt, slice};

/// Something about a request that a rule can count by or test.
///
/// `Display` gives the form that rule files use, such as `header:x-api-key`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Key {
    /// The client's address: the socket's peer, unless
    /// [proxies are trusted](crate::SentinelLayer::trust_proxies). IPv6 clients are counted by
    /// their /64 network.
    ClientIp,
    /// The name of the resource, which gives each resource under a wildcard its own allowance.
    Resource,
    /// See [`Key::header`].
    #[non_exhaustive]
    Header(String),
    /// See [`Key::query`].
    #[non_exhaustive]
    Query(String),
    /// See [`Key::cookie`].
    #[non_exhaustive]
    Cookie(String),
    /// See [`Key::path`].
    #[non_exhaustive]
    Path(String),
    /// See [`Key::named`].
    #[non_exhaustive]
    Named(String),
    /// See [`Key::all`].
    #[non_exhaustive]
    All(Vec<Key>),
}

impl Key {
    /// The value of a request header.
    pub fn header(name: impl Into<String>) -> Self {
        Self::Header(name.into().to_ascii_lowercase())
    }

    /// The decoded value of a query parameter.
    pub fn query(name: impl Into<String>) -> Self {
        Self::Query(name.into())
    }

    /// The decoded value of a cookie.
    pub fn cookie(name: impl Into<String>) -> Self {
        Self::Cookie(name.into())
    }

    /// The decoded value of a parameter in the rule's own pattern, such as `org` in
    /// `/orgs/{org}/*`.
    pub fn path(name: impl Into<String>) -> Self {
        Self::Path(name.into())
    }

    /// A value that the application supplies, through
    /// [`LayerBuilder::key`](crate::LayerBuilder::key) or [`Call::key`](crate::Call::key).
    pub fn named(name: impl Into<String>) -> Self {
        Self::Named(name.into())
    }

    /// Several keys together: each combination of their values is one key. A request that lacks
    /// one of them lacks the key.
    pub fn all(keys: impl IntoIterator<Item = Key>) -> Self {
        let mut parts: Vec<Key> = keys.into_iter().flat_map(|key| key.parts().to_vec()).collect();
        if parts.len() == 1 { parts.remove(0) } else { Self::All(parts) }
    }

    pub(crate) fn parts(&self) -> &[Key] {
        match self {
            Self::All(parts) => parts,
            single => slice::from_ref(single),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClientIp => f.write_str("client-ip"),
            Self::Resource => f.write_str("resource"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Path(name) => write!(f, "path:{name}"),
            Self::Named(name) => write!(f, "key:{name}"),
            Self::All(parts) => {
                let parts: Vec<String> = parts.iter().map(Self::to_string).collect();
                f.write_str(&parts.join(" + "))
            }
        }
    }
}

/// A test of whether a key has one of some values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Condition {
    pub(crate) key: Key,
    pub(crate) values: BTreeSet<String>,
}

impl Condition {
    pub(crate) fn new(key: Key, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key, values: values.into_iter().map(Into::into).collect() }
    }
}
