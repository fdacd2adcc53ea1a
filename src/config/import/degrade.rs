//! Circuit breakers.

use std::time::Duration;

use super::entry::Entry;
use crate::config::Result;
use crate::config::fields::Field;
use crate::rule::{Breaker, Window};

/// Written by versions before 1.8, and ignored since.
const LEGACY: [&str; 3] = ["passCount", "cut", "rtSlowRequestAmount"];

pub(super) fn convert(entry: &mut Entry<'_>) -> Result<()> {
    let resource = entry.resource()?;
    let count = entry.count()?;
    entry.ignore_origin()?;
    if let Some(name) = LEGACY.into_iter().find(|name| entry.fields.get(name).is_some()) {
        entry.warn(
            name,
            "is from before Sentinel 1.8; it is ignored, and the rule read as 1.8 does",
        );
    }

    let breaker = match entry.code("grade", 0, &["slow ratio", "error ratio", "error count"])? {
        0 => {
            if count > 0.0 && count < 1.0 {
                let problem =
                    "is below 1, so is likely a ratio, but with `grade` 0 it is milliseconds";
                entry.warn("count", problem);
            }
            let ratio = entry.fields.read("slowRatioThreshold", Field::number)?.unwrap_or(1.0);
            Breaker::slow_ratio(ratio, Duration::from_millis(count.round() as u64))
        }
        1 => {
            if count == 1.0 {
                let problem = "is 1, which never opens in Java; here it opens if all calls fail";
                entry.warn("count", problem);
            }
            Breaker::error_ratio(count)
        }
        _ => {
            if count > 0.0 && count < 1.0 {
                let problem = format!(
                    "is {count}, so is likely a ratio, which needs `grade` 1; as a number of \
                     errors, one is enough to open the breaker"
                );
                entry.warn("count", problem);
            }
            // Java opens above its count.
            Breaker::error_count((count as u32).saturating_add(1))
        }
    };
    let mut breaker = breaker
        .min_requests(entry.whole("minRequestAmount", 5)?)
        .over(entry.span("statIntervalMs", 1000, Duration::from_millis(1))?)
        .window(Window::Sentinel { buckets: 1 })
        .open_for(entry.span("timeWindow", 0, Duration::from_secs(1))?);
    if let Some(key) = resource.key(None) {
        breaker = breaker.by(key);
    }
    entry.add(&resource.pattern, breaker)
}
