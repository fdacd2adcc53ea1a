//! Numbers, times, rates and keys, as people type them.

use std::time::Duration;

use super::node::is_spelling;
use crate::rule::Key;

pub(super) fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Reads `1000`, `1,000`, `1 000` or `1_000`.
pub(super) fn whole(text: &str) -> Option<u64> {
    let mut groups = text.split(|it: char| it == ',' || it == '_' || it.is_whitespace());
    let first: u64 = groups.next()?.parse().ok()?;
    groups.try_fold(first, |so_far, group| {
        // `0,500` is a half to many people.
        let fits = so_far > 0 && group.len() == 3 && group.bytes().all(|it| it.is_ascii_digit());
        so_far.checked_mul(1000)?.checked_add(group.parse().ok().filter(|_| fits)?)
    })
}

pub(super) fn ratio(text: &str) -> Option<f64> {
    text.strip_suffix('%').map_or_else(|| number(text), |percent| Some(number(percent)? / 100.0))
}

pub(super) fn time(text: &str) -> Option<Duration> {
    // No real time is this long, and the parser can panic on sums near the largest `Duration`.
    let is_sane = text.len() <= 64 && text.bytes().filter(u8::is_ascii_digit).count() <= 18;
    // A minute to some, and a month to others.
    let is_ambiguous = text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M");
    let text = (is_sane && !is_ambiguous).then(|| text.to_lowercase().replace(['µ', 'μ'], "u"))?;
    humantime::parse_duration(&text).ok()
}

/// Reads `100/s`, `20 / 10 Seconds`, `5 per minute` or `5 requests/min`.
pub(super) fn rate(text: &str) -> Option<(u64, Duration)> {
    let lower = text.to_ascii_lowercase();
    let (amount, period) = lower.split_once('/').or_else(|| lower.split_once("per"))?;
    // The period keeps its case, which tells `M` from `m`.
    let period = &text[text.len() - period.len()..];
    let (amount, period) = (amount.trim(), period.trim());
    let nouns = ["requests", "request", "reqs", "req", "r"];
    let amount = nouns.iter().find_map(|noun| amount.strip_suffix(noun)).unwrap_or(amount);
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Some((whole(amount.trim_end())?, time(&format!("{one}{period}"))?))
}

/// Reads one key, such as `client-ip` or `header:x-api-key`.
pub(super) fn key(text: &str) -> Option<Key> {
    let Some((source, name)) = text.split_once(':') else {
        let plain = [("client-ip", Key::ClientIp), ("resource", Key::Resource)];
        return plain.into_iter().find(|(word, _)| is_spelling(text, word)).map(|(_, key)| key);
    };
    let name = name.trim();
    Some(match source.trim().to_ascii_lowercase().as_str() {
        "header" => Key::header(name),
        "query" => Key::query(name),
        "cookie" => Key::cookie(name),
        "path" => Key::path(name),
        "key" => Key::named(name),
        _ => return None,
    })
}

/// Reads one key, or several with a `+` between them.
pub(super) fn keys(text: &str) -> Option<Key> {
    let parts: Option<Vec<Key>> = text.split('+').map(key).collect();
    // A `+` may be part of a name, but not with spaces around it.
    parts.map(Key::all).or_else(|| key(text).filter(|_| !text.contains(" + ")))
}
