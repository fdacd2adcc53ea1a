//! The values of keys, and looking them up among those that a rule lists.

use std::hash::Hasher;
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use super::Key;

/// A subscriber commonly has a whole /64, and can send from any address in it.
pub(crate) const DEFAULT_IPV6_PREFIX: u8 = 64;

/// One value of a key in a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Text(&'a [u8]),
    Address {
        address: IpAddr,
        /// How many leading bits of an IPv6 address stand for one client.
        ipv6_prefix: u8,
    },
}

impl Value<'_> {
    /// Writes what tells one client from another, in a form that no other value starts with.
    #[inline]
    pub(crate) fn identify(self, identity: &mut impl Hasher) {
        match self {
            Self::Text(text) => {
                identity.write_u64(text.len() as u64);
                identity.write(text);
            }
            Self::Address { address, ipv6_prefix } => {
                identity.write_u128(client_bits(address, ipv6_prefix));
            }
        }
    }
}

/// The values that tell one client from another, as bytes that are the same on every platform and
/// in every release.
#[derive(Default)]
pub(crate) struct KeyValue(SmallVec<[u8; 48]>);

impl KeyValue {
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn push(&mut self, value: Value<'_>) {
        match value {
            Value::Text(text) => {
                self.0.extend_from_slice(&(text.len() as u64).to_be_bytes());
                self.0.extend_from_slice(text);
            }
            Value::Address { address, ipv6_prefix } => {
                self.0.extend_from_slice(&client_bits(address, ipv6_prefix).to_be_bytes());
            }
        }
    }
}

#[inline]
fn client_bits(address: IpAddr, ipv6_prefix: u8) -> u128 {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
        IpAddr::V6(v6) => leading(v6.to_bits(), ipv6_prefix),
    }
}

fn leading(bits: u128, length: u8) -> u128 {
    bits & !u128::MAX.checked_shr(length.into()).unwrap_or(0)
}

/// Reads an address or a range. An IPv4 range in its mapped IPv6 form becomes IPv4.
pub(crate) fn parse_range(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let range: IpNet = (text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)))
        .map_err(|_| format!("{text:?} is not an address or a range such as \"10.0.0.0/8\""))?;
    Ok(match (range.addr(), range.addr().to_canonical()) {
        (IpAddr::V6(_), v4 @ IpAddr::V4(_)) if range.prefix_len() >= 96 => {
            IpNet::new_assert(v4, range.prefix_len() - 96)
        }
        _ => range,
    })
}

/// Whether the address is IPv6, and its bits from the left.
fn bits_of(address: IpAddr) -> (bool, u128) {
    match address {
        IpAddr::V4(v4) => (false, u128::from(v4.to_bits()) << 96),
        IpAddr::V6(v6) => (true, v6.to_bits()),
    }
}

/// Listed values, each with a `T`. A look-up is one probe for text, and one for each distinct
/// prefix length for an address.
#[derive(Debug)]
pub(crate) struct ValueMap<T> {
    texts: HashMap<Box<[u8]>, T>,
    ranges: HashMap<(bool, u8, u128), T>,
    /// The family and length of the ranges, narrowest first.
    lengths: Vec<(bool, u8)>,
}

impl<T: Copy> ValueMap<T> {
    pub(crate) fn new<'a>(
        key: &Key,
        values: impl IntoIterator<Item = (&'a String, T)>,
    ) -> Result<Self, String> {
        let mut map =
            Self { texts: HashMap::default(), ranges: HashMap::default(), lengths: Vec::new() };
        for (value, item) in values {
            if *key == Key::ClientIp {
                let range = parse_range(value)?;
                let (v6, bits) = bits_of(range.network());
                map.ranges.insert((v6, range.prefix_len(), bits), item);
                map.lengths.push((v6, range.prefix_len()));
            } else {
                map.texts.insert(value.as_bytes().into(), item);
            }
        }
        map.lengths.sort_unstable_by(|a, b| b.cmp(a));
        map.lengths.dedup();
        Ok(map)
    }

    #[inline]
    pub(crate) fn get(&self, value: Value<'_>) -> Option<T> {
        match value {
            Value::Text(text) => self.texts.get(text).copied(),
            Value::Address { address, .. } => {
                let (v6, bits) = bits_of(address.to_canonical());
                let mut lengths = self.lengths.iter().filter(|(family, _)| *family == v6);
                lengths.find_map(|&(_, n)| self.ranges.get(&(v6, n, leading(bits, n))).copied())
            }
        }
    }
}
