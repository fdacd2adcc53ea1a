//! Hot-parameter rules, and the gateway's rules, which Java runs as hot-parameter rules.

use std::collections::BTreeMap;
use std::time::Duration;

use super::entry::{Entry, code};
use super::flow::{BEHAVIOURS, GRADES};
use crate::config::fields::Field;
use crate::config::{ConfigError, Result, words};
use crate::rule::{Key, Limit};

const SECOND: Duration = Duration::from_secs(1);

/// How a rule decides, whatever the threshold of a value.
#[derive(Clone, Copy)]
enum Shape {
    InFlight,
    Window(Duration),
    Bucket { period: Duration, extra: u32 },
    Paced { period: Duration, max_wait: Duration },
}

impl Shape {
    fn read(
        entry: &mut Entry<'_>,
        period: Duration,
        burst: &'static str,
        max_wait_ms: u32,
    ) -> Result<Self> {
        let behaviour = entry.code("controlBehavior", 0, BEHAVIOURS)?;
        let extra = entry.whole(burst, 0)?;
        let shape = if entry.code("grade", 1, GRADES)? == 0 {
            Self::InFlight
        } else if behaviour == 2 {
            Self::Paced { period, max_wait: Duration::from_millis(max_wait_ms.into()) }
        } else if extra > 0 {
            Self::Bucket { period, extra }
        } else {
            Self::Window(period)
        };
        let unused = [
            ("controlBehavior", behaviour != 0 && !matches!(shape, Self::Paced { .. })),
            (burst, extra > 0 && !matches!(shape, Self::Bucket { .. })),
        ];
        for (name, _) in unused.into_iter().filter(|(_, is_unused)| *is_unused) {
            entry.warn(name, "has no effect on this rule, in Java or here");
        }
        Ok(shape)
    }

    fn limit(self, count: u32) -> Limit {
        let amount = u64::from(count);
        match self {
            Self::InFlight => Limit::in_flight(count),
            Self::Window(period) => Limit::rate(amount, period),
            Self::Bucket { period, extra } => {
                Limit::rate(amount, period).burst(amount + u64::from(extra))
            }
            Self::Paced { period, max_wait } => Limit::rate(amount, period).pace(max_wait),
        }
    }
}

pub(super) fn convert(entry: &mut Entry<'_>) -> Result<()> {
    let resource = entry.resource()?;
    entry.ignore_origin()?;
    let signed = |text| words::number(text).filter(|it| it.fract() == 0.0).map(|it| it as i32);
    let index = entry.fields.require("paramIdx")?.parse("a whole number", signed)?;
    let key = match entry.import.params.get(&index) {
        Some(key) => key.clone(),
        None if index >= 0 => Key::named(format!("param{index}")),
        None => {
            let problem = "counts from the end; say which key that is with `Import::param`";
            return Err(entry.error("paramIdx", problem));
        }
    };
    let amount = entry.amount("count", entry.count()?);
    let (period, max_wait) =
        (entry.span("durationInSec", 1, SECOND)?, entry.whole("maxQueueingTimeMs", 0)?);
    let shape = Shape::read(entry, period, "burstCount", max_wait)?;

    let overrides = overrides(entry)?;
    let mut tiers: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    for (value, amount) in &overrides {
        tiers.entry(*amount).or_default().push(value);
    }
    let mut limits = Vec::new();
    // A tier's bucket grows in proportion where Java adds to it, and tiers need a single key.
    if !tiers.is_empty() && (resource.is_regex || matches!(shape, Shape::Bucket { .. })) {
        limits.push(shape.limit(amount).unless(key.clone(), overrides.keys().copied()));
        limits
            .extend(tiers.into_iter().map(|(n, values)| shape.limit(n).when(key.clone(), values)));
    } else {
        limits.push(
            tiers
                .into_iter()
                .fold(shape.limit(amount), |it, (n, values)| it.tier(n.into(), values)),
        );
    }
    let by = resource.key(Some(key.clone())).unwrap_or(key);
    limits.into_iter().try_for_each(|limit| {
        let limit = entry.cluster(limit.by(by.clone()).skip_missing())?;
        entry.add(&resource.pattern, limit)
    })
}

/// Keys are text here, so `classType` plays no part. Of two for one value, the later wins.
fn overrides<'a>(entry: &Entry<'a>) -> Result<BTreeMap<&'a str, u32>> {
    let read = |item: Field<'a>| {
        let item = item.table(&["object", "classType", "count"])?;
        let value = item.require("object")?.parse("text or a number", Some)?;
        Ok((value, item.require("count")?.whole()?))
    };
    entry.fields.items("paramFlowItemList").map(read).collect()
}

pub(super) fn convert_gateway(entry: &mut Entry<'_>) -> Result<()> {
    let pattern = entry.resource()?.pattern;
    entry.ignore_origin()?;
    entry.code("strategy", 0, &["direct, the only one that a gateway rule has"])?;
    let is_mapped =
        entry.text("resource")?.is_some_and(|it| entry.import.resources.contains_key(it));
    if entry.code("resourceMode", 0, &["route", "API group"])? == 1 && !is_mapped {
        let problem = "names an API group, so the rule applies only to a resource of that name; \
                       give the group's pattern to `Import::resource`";
        entry.warn("resourceMode", problem);
    }
    let amount = entry.amount("count", entry.count()?);
    let (period, max_wait) = (interval(entry)?, entry.whole("maxQueueingTimeoutMs", 500)?);
    let limit = Shape::read(entry, period, "burst", max_wait)?.limit(amount);
    let limit = match entry.fields.get("paramItem") {
        Some(item) => by_attribute(limit, item)?,
        None => limit,
    };
    entry.add(&pattern, limit)
}

/// The console stores `interval` and `intervalUnit` where the gateway itself has `intervalSec`.
fn interval(entry: &Entry<'_>) -> Result<Duration> {
    let in_seconds = entry.span("intervalSec", 1, SECOND)?;
    if entry.fields.get("interval").is_none() && entry.fields.get("intervalUnit").is_none() {
        return Ok(in_seconds);
    }
    let unit = entry.code("intervalUnit", 0, &["seconds", "minutes", "hours", "days"])?;
    let in_units = entry.span("interval", 1, SECOND * [1, 60, 3_600, 86_400][unit as usize])?;
    if entry.fields.get("intervalSec").is_some() && in_seconds != in_units {
        return Err(entry.error("intervalSec", "disagrees with `interval` and `intervalUnit`"));
    }
    Ok(in_units)
}

fn by_attribute(limit: Limit, item: Field<'_>) -> Result<Limit> {
    let item = item.table(&["parseStrategy", "fieldName", "pattern", "matchStrategy", "index"])?;
    let sources = ["client address", "host", "header", "query parameter", "cookie"];
    let name = || Ok::<_, ConfigError>(item.require("fieldName")?.text()?.trim());
    let key = match item.read("parseStrategy", |it| code(it, &sources))?.unwrap_or(0) {
        0 => Key::ClientIp,
        1 => Key::header("host"),
        2 => Key::header(name()?),
        3 => Key::query(name()?),
        _ => Key::cookie(name()?),
    };
    let limit = limit.by(key.clone()).skip_missing();
    let Some(value) = item.read("pattern", Field::text)?.map(str::trim).filter(|it| !it.is_empty())
    else {
        return Ok(limit);
    };
    if item.read("matchStrategy", Field::whole)?.unwrap_or(0) != 0 {
        let problem = "can only be 0 (exact); for a prefix, a regex or a substring, do the test in \
                       a named key";
        return Err(item.error("matchStrategy", problem));
    }
    Ok(limit.when(key, [value]))
}
