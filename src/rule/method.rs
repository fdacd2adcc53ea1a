/// The order is part of the names of keys in Redis, so additions go at the end.
const NAMES: [&str; 19] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "DELETE",
    "PATCH",
    "OPTIONS",
    "CONNECT",
    "TRACE",
    "QUERY",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
];

/// A set of request methods. Clients can make methods up, so all unknown ones are one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Methods(pub(crate) u32);

impl Methods {
    pub(crate) const ALL: Self = Self(u32::MAX);
    pub(crate) const NONE: Self = Self(0);
    /// An unknown method, or none.
    pub(crate) const OTHER: Self = Self(1 << NAMES.len());

    #[inline]
    pub(crate) fn of(name: &str) -> Self {
        Self(1 << NAMES.iter().position(|known| *known == name).unwrap_or(NAMES.len()))
    }

    /// Reads a list such as `GET` or `put, delete`.
    pub(super) fn parse(list: &str) -> Result<Self, String> {
        let mut names = list.split([',', '|', ' ', '\t']).filter(|name| !name.is_empty());
        names.try_fold(Self::NONE, |methods, name| match Self::of(&name.to_ascii_uppercase()) {
            Self::OTHER => Err(format!("{name:?} is not a method, such as GET or POST")),
            // Servers answer HEAD with the GET handler, at the same cost.
            get if get == Self::of("GET") => Ok(methods.with(get).with(Self::of("HEAD"))),
            method => Ok(methods.with(method)),
        })
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
