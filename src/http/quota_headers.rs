use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::number;
use super::reason::whole_seconds;
use crate::engine::Quota;

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");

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
    /// The names of these headers, and `Retry-After`. A script on another origin can read them only
    /// if CORS exposes them.
    pub fn names(self) -> Vec<HeaderName> {
        let x_ratelimit = (self != Self::Ietf).then_some([LIMIT, REMAINING, RESET]);
        let ietf = (self != Self::XRateLimit).then_some([IETF_POLICY, IETF_STATE]);
        let own = x_ratelimit.into_iter().flatten().chain(ietf.into_iter().flatten());
        own.chain([header::RETRY_AFTER]).collect()
    }

    pub(super) fn write(self, quota: Option<Quota>, headers: &mut HeaderMap) {
        let Some(quota) = quota else { return };
        let numbers = [quota.limit(), quota.remaining(), whole_seconds(quota.reset())];
        let _ = headers.try_reserve(if self == Self::Both { 6 } else { 4 });
        if self != Self::Ietf {
            write_x_ratelimit(numbers, headers);
        }
        if self != Self::XRateLimit {
            write_ietf(&quota, numbers, headers);
        }
    }
}

/// Header values that share one allocation.
struct Values(BytesMut);

impl Values {
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    /// A structured field's string, which is printable ASCII.
    fn string(&mut self, text: &str) -> &mut Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\\');
        utf8_percent_encode(text, ESCAPED).fold(self.text("\""), Self::text).text("\"")
    }

    fn finish(&mut self) -> Option<HeaderValue> {
        HeaderValue::from_maybe_shared(self.0.split().freeze()).ok()
    }
}

fn write_x_ratelimit([limit, remaining, reset]: [u64; 3], headers: &mut HeaderMap) {
    let is_tighter = |inner: &HeaderValue| {
        inner.to_str().ok().and_then(|it| it.parse::<u64>().ok()).is_some_and(|it| it <= remaining)
    };
    match headers.entry(REMAINING) {
        // These headers describe one limit, so an inner layer's stay if its limit is the tighter.
        header::Entry::Occupied(inner) if is_tighter(inner.get()) => return,
        header::Entry::Occupied(mut inner) => _ = inner.insert(number::value(remaining)),
        header::Entry::Vacant(free) => _ = free.insert(number::value(remaining)),
    }
    headers.insert(LIMIT, number::value(limit));
    headers.insert(RESET, number::value(reset));
}

fn write_ietf(quota: &Quota, [limit, remaining, reset]: [u64; 3], headers: &mut HeaderMap) {
    let mut values = Values(BytesMut::with_capacity(128));
    let policy = values.string(quota.rule()).text(";q=").number(limit);
    let policy = match quota.period() {
        None => policy.text(";qu=\"concurrent-requests\""),
        Some(period) if period.subsec_nanos() > 0 => policy,
        Some(period) => policy.text(";w=").number(period.as_secs()),
    };
    let policy = policy.finish();
    let state = values.string(quota.rule()).text(";r=").number(remaining);
    let state = if quota.period().is_some() { state.text(";t=").number(reset) } else { state };
    if let (Some(policy), Some(state)) = (policy, state.finish()) {
        headers.append(IETF_POLICY, policy);
        headers.append(IETF_STATE, state);
    }
}
