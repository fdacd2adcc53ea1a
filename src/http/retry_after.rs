//! An upstream's wish to be left alone.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};

use super::reply::outcome_of;
use crate::engine::Entry;

impl Entry {
    /// Tells the rules of the head of an HTTP reply, for a client that is no tower service.
    ///
    /// The status gives the outcome, as it does [for a layer](crate::Reply::outcome). Rules that
    /// [obey `Retry-After`](crate::Limit::obey_retry_after) do so.
    pub fn record_reply(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.obey(status, headers);
        self.set_outcome(Some(outcome_of(status)));
    }

    pub(super) fn obey(&self, status: StatusCode, headers: &HeaderMap) {
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
            && let Some(wait) = wait(headers, || self.clock().date())
        {
            self.retry_after(wait);
        }
    }
}

fn wait(headers: &HeaderMap, own_date: impl FnOnce() -> u64) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    // The standard has whole seconds, but some services send a fraction.
    if let Ok(seconds) = text(RETRY_AFTER)?.parse::<f64>() {
        return (seconds.is_finite() && seconds > 0.0)
            .then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    // The sender's own date is right even if its clock is not.
    let sent =
        date(DATE).unwrap_or_else(|| SystemTime::UNIX_EPOCH + Duration::from_nanos(own_date()));
    date(RETRY_AFTER)?.duration_since(sent).ok()
}
