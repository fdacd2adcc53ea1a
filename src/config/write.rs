//! From rules to a tree, and to TOML. Settings that have their default are left out.
//!
//! Every struct is taken apart in full, so that a new setting can't be forgotten here.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use toml::ser::ValueSerializer;

use super::node::{Node, Value};
use crate::rule::{
    Action, AdaptiveSpec, BreakerSpec, Condition, Key, LimitSpec, Rule, Rules, Scope, Signal,
    SystemSpec, Trigger, Window,
};
use crate::rule::{Rate, Time};

type Tree = Node<'static>;
type Entry = (&'static str, Option<Tree>);

fn text(text: &(impl ToString + ?Sized)) -> Tree {
    Value::Text(text.to_string().into()).into()
}

fn number(number: impl Debug) -> Tree {
    Value::Number(format!("{number:?}").into()).into()
}

fn time(time: Duration) -> Tree {
    text(&Time(time))
}

fn flag(is_set: bool) -> Option<Tree> {
    is_set.then(|| Value::Bool(true).into())
}

fn list(items: impl IntoIterator<Item = Tree>) -> Tree {
    Value::List(items.into_iter().collect()).into()
}

fn table(entries: impl IntoIterator<Item = Entry>) -> Tree {
    let given = entries.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
    Value::Table(given.collect()).into()
}

fn changed<T: PartialEq>(value: T, default: &T) -> Option<T> {
    (value != *default).then_some(value)
}

pub(super) fn toml(all: &Rules) -> String {
    fn assign(name: &str, value: &Node<'_>) -> String {
        let mut line = format!("{name} = ");
        value.serialize(ValueSerializer::new(&mut line)).expect("TOML can hold any rule");
        line + "\n"
    }
    let mut paragraphs = Vec::new();
    for (name, value) in rules(all).entries() {
        if name != "rule" || value.items().is_empty() {
            paragraphs.push(assign(name, value));
            continue;
        }
        for rule in value.items() {
            let lines: String = rule.entries().map(|(name, value)| assign(name, value)).collect();
            paragraphs.push(format!("[[rule]]\n{lines}"));
        }
    }
    paragraphs.join("\n")
}

pub(super) fn rules(Rules { rules, exempt }: &Rules) -> Tree {
    table([
        ("exempt", (!exempt.is_empty()).then(|| list(exempt.iter().map(text)))),
        ("rule", Some(list(rules.iter().map(rule)))),
    ])
}

fn rule(Rule { resource, scope, action }: &Rule) -> Tree {
    let Scope { name, by, skip_missing, max_keys, when, unless, shadow } = scope;
    let head = [("name", name.as_ref().map(text)), ("resource", Some(text(resource)))];
    let action = match action {
        Action::Limit(spec) => limit(spec),
        Action::Breaker(spec) => vec![("breaker", Some(breaker(spec)))],
        Action::Adaptive(spec) => vec![("adaptive", adaptive(spec))],
        Action::System(spec) => vec![("system", Some(system(spec)))],
        Action::Deny(()) => vec![("deny", flag(true))],
    };
    table(head.into_iter().chain(action).chain([
        ("by", by.as_ref().map(keys)),
        ("skip_missing", flag(*skip_missing)),
        ("max_keys", max_keys.map(number)),
        ("when", conditions(when)),
        ("unless", conditions(unless)),
        ("shadow", flag(*shadow)),
    ]))
}

fn keys(key: &Key) -> Tree {
    // Outside a list, a `+` in a name could be read as joining two keys.
    if key.to_string().contains('+') { list(key.parts().iter().map(text)) } else { text(key) }
}

fn conditions(all: &[Condition]) -> Option<Tree> {
    let one = |Condition { key, values }: &Condition| {
        table([("key", Some(text(key))), ("values", Some(list(values.iter().map(text))))])
    };
    match all {
        [] => None,
        [only] => Some(one(only)),
        _ => Some(list(all.iter().map(one))),
    }
}

fn limit(spec: &LimitSpec) -> Vec<Entry> {
    let LimitSpec {
        amount,
        period,
        tiers,
        only_failures,
        pace,
        burst,
        warm_up,
        relate,
        cluster,
        window: kind,
    } = spec;
    let mut by_amount: BTreeMap<u32, Vec<Tree>> = BTreeMap::new();
    for (value, amount) in tiers {
        by_amount.entry(*amount).or_default().push(text(value));
    }
    let tier = |(amount, values): (u32, Vec<Tree>)| {
        table([("amount", Some(number(amount))), ("values", Some(list(values)))])
    };
    vec![
        ("rate", period.map(|period| text(&Rate(*amount, period)))),
        ("in_flight", period.is_none().then(|| number(amount))),
        ("tier", (!tiers.is_empty()).then(|| list(by_amount.into_iter().map(tier)))),
        ("window", window(*kind)),
        ("only_failures", flag(*only_failures)),
        ("pace", pace.map(time)),
        ("burst", burst.map(number)),
        ("warm_up", warm_up.map(time)),
        ("relate", relate.as_ref().map(text)),
        ("cluster", flag(*cluster)),
    ]
}

fn window(window: Window) -> Option<Tree> {
    match window {
        Window::Sliding => None,
        Window::Sentinel { buckets } => {
            Some(table([("kind", Some(text("sentinel"))), ("buckets", Some(number(buckets)))]))
        }
    }
}

fn breaker(spec: &BreakerSpec) -> Tree {
    let BreakerSpec { trigger, min_requests, over, window: kind, open_for, probes, probe_timeout } =
        *spec;
    let default = BreakerSpec::new(trigger);
    let (name, threshold, slower_than) = match trigger {
        Trigger::ErrorRatio(ratio) => ("error_ratio", number(ratio), None),
        Trigger::ErrorCount(count) => ("error_count", number(count), None),
        Trigger::SlowRatio { ratio, slower_than } => {
            ("slow_ratio", number(ratio), Some(slower_than))
        }
    };
    table([
        (name, Some(threshold)),
        ("slower_than", slower_than.map(time)),
        ("min_requests", changed(min_requests, &default.min_requests).map(number)),
        ("over", changed(over, &default.over).map(time)),
        ("window", window(kind)),
        ("open_for", changed(open_for, &default.open_for).map(time)),
        ("probes", changed(probes, &default.probes).map(number)),
        ("probe_timeout", changed(probe_timeout, &default.probe_timeout).map(time)),
    ])
}

fn adaptive(spec: &AdaptiveSpec) -> Option<Tree> {
    let (AdaptiveSpec { min, max }, default) = (spec, AdaptiveSpec::default());
    flag(*spec == default).or_else(|| {
        Some(table([
            ("min", changed(*min, &default.min).map(number)),
            ("max", changed(*max, &default.max).map(number)),
        ]))
    })
}

fn system(SystemSpec { signal }: &SystemSpec) -> Tree {
    table([match *signal {
        Signal::MeanRt(threshold) => ("mean_rt", Some(time(threshold))),
        Signal::Load(threshold) => ("load", Some(number(threshold))),
        Signal::Cpu(threshold) => ("cpu", Some(number(threshold))),
    }])
}
