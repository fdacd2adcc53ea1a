//! Flow rules.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Kind;
use super::entry::Entry;
use crate::config::{ConfigError, Result};
use crate::rule::{Condition, Key, Limit, Rule};

pub(super) const GRADES: &[&str] = &["calls in flight", "calls per second"];
pub(super) const BEHAVIOURS: &[&str] = &["reject", "warm-up", "pacing", "warm-up with pacing"];

/// Takes the origins that have a flow rule of their own out of the resource's rules for `other`.
///
/// Of the flow rules, only those for one origin have a `when`, and only those for `other` skip a
/// missing key.
pub(super) fn spare_from_others(rules: &mut [(Kind, Rule)], origin: &Key) -> Result<()> {
    let flow = rules.iter_mut().filter(|(kind, _)| *kind == Kind::Flow).map(|(_, rule)| rule);
    let (others, rest): (Vec<_>, Vec<_>) = flow.partition(|rule| rule.scope.skip_missing);
    let mut named: HashMap<&str, BTreeSet<&String>> = HashMap::new();
    for rule in &rest {
        for test in &rule.scope.when {
            named.entry(&rule.resource).or_default().extend(&test.values);
        }
    }
    // Each rule gets a copy of its resource's list, so their product must stay in bounds.
    let mut listed = 0;
    for rule in others {
        let Some(named) = named.get(&*rule.resource) else { continue };
        listed += named.len();
        if listed > 1_000_000 {
            let problem = "is \"other\" in too many rules beside too many named origins";
            return Err(ConfigError::new(None, problem).in_field("limitApp"));
        }
        rule.scope.unless.push(Condition::new(origin.clone(), named.iter().copied()));
    }
    Ok(())
}

pub(super) fn is_for_all(rule: &Rule) -> bool {
    rule.scope.when.is_empty() && !rule.scope.skip_missing
}

pub(super) fn convert(entry: &mut Entry<'_>) -> Result<()> {
    let resource = entry.resource()?;
    let (mut limit, is_shaped) = limit(entry)?;
    let callers = entry.text("limitApp")?.filter(|name| *name != "default");

    let related = match entry.code("strategy", 0, &["direct", "relate", "chain"])? {
        0 => None,
        1 => Some(entry.pattern("refResource", false)?),
        _ => {
            let problem = "is 2 (chain), which can't be expressed: there are no call chains; pass \
                           the entrance as a named key, and test it with `when`";
            return Err(entry.error("strategy", problem));
        }
    };
    // To relate a resource to itself is to count it directly.
    let related = related.filter(|other| *other != resource.pattern || callers.is_some());
    if let Some(other) = &related {
        if resource.is_regex {
            return Err(entry.error("regex", "can't be expressed together with `strategy` 1"));
        }
        limit = limit.relate(other);
    }

    let mut each_origin = None;
    match callers {
        None => {}
        Some("other") if is_shaped || related.is_some() => {
            let problem = "is \"other\", which can't be expressed with pacing, warm-up or a \
                           related resource: Java shares those among all such callers";
            return Err(entry.error("limitApp", problem));
        }
        Some("other") => {
            each_origin = Some(entry.import.origin.clone());
            limit = limit.skip_missing();
        }
        Some(origin) => {
            if origin.contains(',') {
                entry.warn(
                    "limitApp",
                    "has a comma, but in a flow rule it is one origin, not a list",
                );
            }
            if ["default", "other"].iter().any(|word| origin.eq_ignore_ascii_case(word)) {
                entry.warn("limitApp", "is not in lower case, so it is the name of one origin");
            }
            limit = limit.when(entry.import.origin.clone(), [origin]);
        }
    }
    if let Some(key) = resource.key(each_origin) {
        limit = limit.by(key);
    }
    let limit = entry.cluster(limit)?;
    entry.add(&resource.pattern, limit)
}

/// The limit, and whether it paces or warms up.
fn limit(entry: &mut Entry<'_>) -> Result<(Limit, bool)> {
    let count = entry.count()?;
    let behaviour = entry.code("controlBehavior", 0, BEHAVIOURS)?;
    if entry.code("grade", 1, GRADES)? == 0 {
        if behaviour != 0 {
            entry.warn("controlBehavior", "has no effect with `grade` 0, in Java or here");
        }
        return Ok((Limit::in_flight(entry.amount("count", count)), false));
    }

    let (warms_up, paces) = (behaviour & 1 != 0, behaviour & 2 != 0);
    // Pacing alone can keep a fraction: 0.2 a second is one request every five.
    let is_whole = |seconds: &u32| {
        let amount = count * f64::from(*seconds);
        (amount - amount.round()).abs() < 1e-9
    };
    let longest = if paces && !warms_up { 10_000 } else { 1 };
    let mut limit = match (1..=longest).find(is_whole) {
        Some(seconds) => {
            let amount = entry.amount("count", (count * f64::from(seconds)).round());
            Limit::rate(amount.into(), Duration::from_secs(seconds.into()))
        }
        None => Limit::per_second(entry.amount("count", count).into()),
    };
    if paces {
        limit = limit.pace(entry.span("maxQueueingTimeMs", 500, Duration::from_millis(1))?);
    } else if !entry.fields.flag("clusterMode")? {
        limit = limit.window(entry.import.window);
    }
    if warms_up {
        limit = limit.warm_up(entry.span("warmUpPeriodSec", 10, Duration::from_secs(1))?);
    }
    Ok((limit, behaviour != 0))
}
