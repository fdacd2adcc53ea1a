//! The value of a key as an operator may see it. A credential is never kept whole.

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv6Addr};

use smallvec::SmallVec;

use super::{Key, Spelling, Value};

const MAX_BYTES: usize = 96;
const CUT: &str = "…";
/// A key with one of these in its name holds credentials. Of passwords, not even the end is shown.
const CREDENTIALS: [&str; 10] = [
    "auth",
    "bearer",
    "cookie",
    "credential",
    "jwt",
    "key",
    "secret",
    "sess",
    "signature",
    "token",
];
const PASSWORDS: [&str; 3] = ["pass", "pwd", "otp"];
/// A value with so long a run of random-looking characters is taken for one too, whatever its key.
const RANDOM_RUN: usize = 20;
/// So many characters are shown of a credential that is at least four times as long.
const TAIL: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Label {
    text: SmallVec<[u8; MAX_BYTES]>,
    is_cut: bool,
    /// Whether a part of it is hidden.
    pub(crate) has_credential: bool,
}

fn is_named_for(key: &Key, words: &[&str]) -> bool {
    let (Key::Header(name)
    | Key::Query(name)
    | Key::Cookie(name)
    | Key::Path(name)
    | Key::Named(name)) = key
    else {
        return false;
    };
    let has = |word: &&str| {
        name.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    words.iter().any(has)
}

fn looks_random(text: &[u8]) -> bool {
    let mut runs = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_+/=".contains(byte));
    runs.any(|run| {
        let is_mixed =
            run.iter().any(u8::is_ascii_uppercase) && run.iter().any(u8::is_ascii_lowercase);
        // A UUID is far more often a name than a secret.
        let is_uuid = run.split(|byte| *byte == b'-').map(<[u8]>::len).eq([8, 4, 4, 4, 12]);
        run.len() >= RANDOM_RUN && !is_uuid && (is_mixed || run.iter().any(u8::is_ascii_digit))
    })
}

impl Key {
    /// Whether this value of the key may let its holder in somewhere.
    pub(crate) fn is_credential(&self, value: &[u8]) -> bool {
        match self {
            Self::ClientIp | Self::Resource => false,
            Self::Cookie(_) => true,
            _ => {
                is_named_for(self, &CREDENTIALS)
                    || is_named_for(self, &PASSWORDS)
                    || looks_random(value)
            }
        }
    }
}

impl Label {
    /// Adds the value of one part of a key.
    pub(crate) fn add(&mut self, key: &Key, spelling: Spelling, value: Value<'_>) {
        let separator = if self.text.is_empty() { "" } else { " + " };
        let _ = match value {
            Value::Address { address, ipv6_prefix } => {
                match Ipv6Addr::from_bits(address.client(ipv6_prefix).0).to_canonical() {
                    IpAddr::V6(network) if ipv6_prefix < 128 => {
                        write!(self, "{separator}{network}/{ipv6_prefix}")
                    }
                    address => write!(self, "{separator}{address}"),
                }
            }
            Value::Text(text) if key.is_credential(text) => {
                // The token of Basic authentication ends in the password.
                let is_basic = text.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"basic"));
                let token = text.rsplit(u8::is_ascii_whitespace).next().unwrap_or(text);
                let shows_tail =
                    token.len() >= 4 * TAIL && !is_basic && !is_named_for(key, &PASSWORDS);
                let tail = if shows_tail { &token[token.len() - TAIL..] } else { &[] };
                self.has_credential = true;
                write!(self, "{separator}{CUT}{}", String::from_utf8_lossy(tail))
            }
            Value::Text(text) => {
                write!(self, "{separator}{}", String::from_utf8_lossy(&spelling.fold(text)))
            }
        };
    }
}

impl Write for Label {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = |(at, it): &(usize, char)| self.text.len() + at + it.len_utf8() <= MAX_BYTES;
        let end = text
            .char_indices()
            .find(|it| self.is_cut || !fits(it))
            .map_or(text.len(), |(at, _)| at);
        self.text.extend_from_slice(&text.as_bytes()[..end]);
        self.is_cut |= end < text.len();
        Ok(())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", String::from_utf8_lossy(&self.text), if self.is_cut { CUT } else { "" })
    }
}
