use http::HeaderMap;
use http::header::HeaderName;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::refusal::whole_seconds;
use crate::engine::Quota;

static LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
static REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
static RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
static IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
static IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");

/// The headers that tell clients their [`Quota`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuotaHeaders {
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset`. The last is in
    /// seconds from now.
    XRateLimit,
    /// The fields of draft-ietf-httpapi-ratelimit-headers-10:
    /// `RateLimit-Policy: "login";q=5;w=60` and `RateLimit: "login";r=3;t=42`.
    Ietf,
    /// Both sets.
    Both,
}

impl QuotaHeaders {
    pub(super) fn write(self, quota: &Quota, headers: &mut HeaderMap) {
        if self != Self::Ietf {
            write_x_ratelimit(quota, headers);
        }
        if self != Self::XRateLimit {
            write_ietf(quota, headers);
        }
    }
}

fn write_x_ratelimit(quota: &Quota, headers: &mut HeaderMap) {
    let inner = headers.get(&REMAINING).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    // These headers describe one limit, so an inner layer's stay if its limit is the tighter.
    if inner.is_none_or(|remaining| remaining > quota.remaining().into()) {
        headers.insert(&LIMIT, quota.limit().into());
        headers.insert(&REMAINING, quota.remaining().into());
        headers.insert(&RESET, whole_seconds(quota.reset()).into());
    }
}

fn write_ietf(quota: &Quota, headers: &mut HeaderMap) {
    // A structured field's string is printable ASCII.
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\\');
    let name = utf8_percent_encode(quota.rule(), ESCAPED);
    let (limit, remaining, reset) =
        (quota.limit(), quota.remaining(), whole_seconds(quota.reset()));
    let policy = match quota.period() {
        None => format!("\"{name}\";q={limit};qu=\"concurrent-requests\""),
        Some(period) if period.subsec_nanos() > 0 => format!("\"{name}\";q={limit}"),
        Some(period) => format!("\"{name}\";q={limit};w={}", period.as_secs()),
    };
    let state = match quota.period() {
        None => format!("\"{name}\";r={remaining}"),
        Some(_) => format!("\"{name}\";r={remaining};t={reset}"),
    };
    for (field, value) in [(&IETF_POLICY, policy), (&IETF_STATE, state)] {
        if let Ok(value) = value.try_into() {
            headers.append(field, value);
        }
    }
}
