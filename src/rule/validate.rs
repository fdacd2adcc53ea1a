//! The checks that several fields share.

use std::time::Duration;

use super::{Fault, Key, Pattern, Range, Time};

pub(super) const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(366 * 86_400);

pub(super) fn require(holds: bool, field: &'static str, problem: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::new(field, problem)) }
}

pub(super) fn time(field: &'static str, value: Duration, least: Duration) -> Result<(), Fault> {
    if (least..=LONGEST).contains(&value) {
        return Ok(());
    }
    let (least, value) = (Time(least), Time(value));
    Err(Fault::new(field, format!("needs a time from {least} to 366 days, not {value}")))
}

pub(super) fn ratio(field: &'static str, value: f64) -> Result<(), Fault> {
    require((0.0..=1.0).contains(&value), field, "must be from 0 to 1, such as 0.5 for 50%")
}

pub(super) fn listed<'a>(
    field: &'static str,
    key: &Key,
    mut values: impl Iterator<Item = &'a String>,
) -> Result<(), Fault> {
    match key {
        Key::All(_) => Err(Fault::new(field, "needs a single key, not a combination")),
        Key::ClientIp => {
            values.find(|value| Range::parse(value).is_err()).map_or(Ok(()), |value| {
                let problem = "is not an address or a range such as \"10.0.0.0/8\"";
                Err(Fault::new(field, format!("value {:?} {problem}", masked(value))))
            })
        }
        Key::Header(_) => require(
            values.all(|value| value.trim_ascii() == value),
            field,
            "has a value with spaces around it, which no header can have",
        ),
        _ => Ok(()),
    }
}

/// Enough of a listed value to find it by. One that is long and nothing like an address may be an
/// API key in the wrong list, and errors reach the log.
fn masked(value: &str) -> String {
    let like_address = value.len() <= 64
        && value.contains(['.', ':'])
        && value.chars().all(|it| it.is_ascii_hexdigit() || ".:/*-, ".contains(it));
    if like_address || value.len() < 16 {
        return value.to_owned();
    }
    value.chars().take(4).chain(['…']).collect()
}

pub(super) fn name(field: &'static str, name: &str) -> Result<(), Fault> {
    if name.is_empty() || name.trim() != name {
        return Err(Fault::new(
            field,
            format!("has the name {name:?}, which is empty or has spaces around it"),
        ));
    }
    Ok(())
}

pub(super) fn key(field: &'static str, key: &Key, patterns: &[Pattern]) -> Result<(), Fault> {
    let token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let problem = match key {
        Key::Header(name) | Key::Cookie(name) if name.is_empty() || !name.bytes().all(token) => {
            // What follows the first odd character may be a value, as in "x-api-key = 123".
            let end = name.find(|it: char| !u8::try_from(it).is_ok_and(token));
            let shown = match end.map(|end| name.split_at(end)) {
                Some((valid, rest)) if name.len() >= 16 => format!("{valid}{rest:.1}…"),
                _ => name.clone(),
            };
            format!("has {shown:?}, which is not a valid name for a header or a cookie")
        }
        Key::Query(text) | Key::Named(text) => return name(field, text),
        Key::Path(name) if !patterns.iter().all(|pattern| pattern.has_parameter(name)) => {
            format!("reads the path parameter {name:?}, but the pattern has no `{{{name}}}`")
        }
        _ => return Ok(()),
    };
    Err(Fault::new(field, problem))
}
