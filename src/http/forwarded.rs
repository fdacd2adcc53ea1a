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
pub(super) fn node(text: &[u8]) -> Option<Address> {
    ip_address(text).map(Address::from)
}

#[inline]
fn ip_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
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
