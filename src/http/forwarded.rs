//! The syntax of the headers that proxies write.
//!
//! All reading is from right to left. The left of a line is the client's, and nothing there, not
//! even an open quote, may change how the proxy's part is read.

use std::iter;
use std::net::IpAddr;

use crate::rule::Address;

/// The entries of one line of `X-Forwarded-For`, last first. `None` is an entry that is no address.
pub(super) fn addresses(line: &[u8]) -> impl Iterator<Item = Option<Address>> {
    line.rsplit(|byte| *byte == b',').filter(|entry| !entry.trim_ascii().is_empty()).map(node)
}

/// The `for` of each element of one line of `Forwarded`, last first.
pub(super) fn elements(line: &[u8]) -> impl Iterator<Item = Option<Address>> {
    rsplit_unquoted(line, b',').map(|element| {
        let mut values = rsplit_unquoted(element, b';').filter_map(|pair| {
            let (name, value) = pair.split_at_checked(4)?;
            name.eq_ignore_ascii_case(b"for=").then_some(value)
        });
        let value = values.next().filter(|_| values.next().is_none())?;
        node(value.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(value))
    })
}

/// An address, with or without brackets and a port.
#[inline]
pub(super) fn node(text: &[u8]) -> Option<Address> {
    let text = text.trim_ascii();
    plain_ipv4(text).or_else(|| ip_address(text).map(Address::from))
}

/// The usual entry, read in a third of the time that `str::parse` takes.
#[inline(always)]
pub(super) fn plain_ipv4(mut text: &[u8]) -> Option<Address> {
    let mut octets = [0_u8; 4];
    for (at, octet) in octets.iter_mut().enumerate() {
        let digit = |byte: &u8| u32::from(byte - b'0');
        let (value, rest) = match if at == 0 { text } else { text.strip_prefix(b".")? } {
            [a @ b'1'..=b'2', b @ b'0'..=b'9', c @ b'0'..=b'9', rest @ ..] => {
                (digit(a) * 100 + digit(b) * 10 + digit(c), rest)
            }
            [a @ b'1'..=b'9', b @ b'0'..=b'9', rest @ ..] => (digit(a) * 10 + digit(b), rest),
            [a @ b'0'..=b'9', rest @ ..] => (digit(a), rest),
            _ => return None,
        };
        (*octet, text) = (value.try_into().ok()?, rest);
    }
    text.is_empty().then(|| IpAddr::from(octets).into())
}

#[inline(never)]
fn ip_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    // RFC 7239 also allows a made-up port, which starts with an underscore.
    let is_port = |port: &str| port.parse::<u16>().is_ok() || port.starts_with('_');
    if let Some(bracketed) = text.strip_prefix('[') {
        let (address, rest) = bracketed.split_once(']')?;
        let ends_well = rest.is_empty() || rest.strip_prefix(':').is_some_and(is_port);
        return address.parse().ok().filter(|_| ends_well).map(IpAddr::V6);
    }
    text.parse().ok().or_else(|| {
        let (address, _) = text.split_once(':').filter(|(_, port)| is_port(port))?;
        address.parse().ok().map(IpAddr::V4)
    })
}

/// The trimmed, non-empty pieces between the separators that are outside quotes, last first.
fn rsplit_unquoted(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    let pieces = iter::from_fn(move || {
        let text = rest?;
        let mut quoted = false;
        let found = (0..text.len()).rev().find(|&at| {
            if text[at] == b'"' {
                let backslashes = text[..at].iter().rev().take_while(|byte| **byte == b'\\');
                quoted ^= backslashes.count() % 2 == 0;
            }
            !quoted && text[at] == separator
        });
        rest = found.map(|at| &text[..at]);
        Some(text[found.map_or(0, |at| at + 1)..].trim_ascii())
    });
    pieces.filter(|piece| !piece.is_empty())
}
