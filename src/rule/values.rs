//! The values of keys, and looking them up among those that a rule lists.

use std::cmp::Reverse;
use std::hash::Hasher;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Address, Key, Range, Spelling};

/// One value of a key in a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Text(&'a [u8]),
    Address {
        address: Address,
        /// How many leading bits of an IPv6 address stand for one client.
        ipv6_prefix: u8,
    },
}

impl Value<'_> {
    /// Writes what tells one client from another, in a form that no other value starts with.
    #[inline(always)]
    pub(crate) fn identify(self, spelling: Spelling, identity: &mut impl Hasher) {
        #[inline(always)]
        fn write(text: &[u8], identity: &mut impl Hasher) {
            identity.write_u64(text.len() as u64);
            identity.write(text);
        }
        match self {
            Self::Text(text) if spelling.is_exact() => write(text, identity),
            Self::Text(text) => write(&spelling.fold(text), identity),
            Self::Address { address, ipv6_prefix } => {
                identity.write_u128(address.client(ipv6_prefix).0)
            }
        }
    }
}

/// What some values [write](Value::identify), as bytes that are the same on every platform and in
/// every release.
#[derive(Clone, Default)]
pub(crate) struct KeyValue(pub(crate) SmallVec<[u8; 48]>);

impl Hasher for KeyValue {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn write_u64(&mut self, number: u64) {
        self.write(&number.to_be_bytes());
    }

    fn write_u128(&mut self, number: u128) {
        self.write(&number.to_be_bytes());
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

/// Listed values, each with a `T`. A look-up is one probe for text, and one for each distinct
/// prefix length for an address.
#[derive(Debug)]
pub(crate) struct ValueMap<T> {
    spelling: Spelling,
    texts: HashMap<Box<[u8]>, T>,
    ranges: HashMap<Range, T>,
    /// A range of each family and length, narrowest first.
    kinds: Vec<Range>,
}

impl<T: Copy + Ord> ValueMap<T> {
    /// Values that differ only in `spelling` are one, with the least of their items.
    pub(crate) fn new<'a>(
        key: &Key,
        spelling: Spelling,
        values: impl IntoIterator<Item = (&'a String, T)>,
    ) -> Result<Self, String> {
        let (mut texts, mut ranges) = (HashMap::default(), HashMap::default());
        for (value, item) in values {
            if *key == Key::ClientIp {
                ranges.insert(Range::parse(value)?, item);
            } else {
                let least = texts.entry(spelling.fold(value.as_bytes()).into()).or_insert(item);
                *least = item.min(*least);
            }
        }
        let mut kinds: Vec<Range> = ranges.keys().copied().collect();
        kinds.sort_unstable_by_key(|range| Reverse((range.mask, range.is_v4)));
        kinds.dedup_by_key(|range| (range.mask, range.is_v4));
        Ok(Self { spelling, texts, ranges, kinds })
    }

    #[inline]
    pub(crate) fn get(&self, value: Value<'_>) -> Option<T> {
        match value {
            Value::Text(text) if self.spelling.is_exact() => self.texts.get(text).copied(),
            Value::Text(text) => self.texts.get(&*self.spelling.fold(text)).copied(),
            Value::Address { address, .. } => {
                address.translated().and_then(|it| self.find(it)).or_else(|| self.find(address))
            }
        }
    }

    /// Also goes by the end of an address's tunnel. That is no proof of who sent a request, so it
    /// is only for lists that restrict.
    #[inline]
    pub(crate) fn get_through_tunnel(&self, value: Value<'_>) -> Option<T> {
        self.get(value).or_else(|| match value {
            Value::Address { address, .. } => self.find(address.tunnelled()?),
            Value::Text(_) => None,
        })
    }

    #[inline]
    fn find(&self, address: Address) -> Option<T> {
        let mut ranges = self.kinds.iter().filter_map(|kind| address.range_like(*kind));
        ranges.find_map(|range| self.ranges.get(&range).copied())
    }
}
