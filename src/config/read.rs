//! From a tree to rules.

use std::collections::BTreeMap;

use super::fields::{Field, Fields};
use super::node::{Node, Value, is_spelling};
use super::{ConfigError, words};
use crate::rule::{
    Action, AdaptiveSpec, BreakerSpec, Condition, Key, LimitSpec, Pattern, Rule, RuleError, Rules,
    Scope, Signal, SystemSpec, Trigger, Window,
};

/// The fields of a rule: those of all kinds, those that give its kind, and those of a limit.
#[rustfmt::skip]
const RULE: [&str; 22] = [
    "resource", "name", "by", "skip_missing", "max_keys", "when", "unless", "shadow",
    "rate", "in_flight", "breaker", "adaptive", "system", "deny",
    "tier", "window", "only_failures", "pace", "burst", "warm_up", "relate", "cluster",
];
const KINDS: &[&str] = RULE.split_at(8).1.split_at(6).0;
const LIMIT_ONLY: &[&str] = RULE.split_at(14).1;

const KEY: &str = "a key: \"client-ip\", \"resource\", or a name after \"header:\", \"query:\", \
                   \"cookie:\", \"path:\" or \"key:\"";

pub(super) fn rules(node: &Node<'_>) -> Result<Rules, ConfigError> {
    let root = Field::root(node);
    if !root.is_table() || node.child("count").is_some() {
        return Err(root.error(
            "expected a table with `rule` and `exempt`; Java Sentinel's rules need `Import`, or \
             `--sentinel` in check_rules",
        ));
    }
    let file = root.table(&["rule", "exempt"])?;
    // A file that is being written is empty for a moment, which must not remove every limit.
    let Some(list) = file.get("rule").map(|field| field.node.items()) else {
        return Err(root.error("there are no rules; if that is meant, write `rule = []`"));
    };
    Rules::check_count(list.len()).map_err(|error| locate(&error, node))?;

    let read = |(index, node)| rule(node).map_err(|error| error.in_rule(index, label(node)));
    let rules = Rules {
        rules: list.iter().enumerate().map(read).collect::<Result<_, _>>()?,
        exempt: file.items("exempt").map(exempt).collect::<Result<_, _>>()?,
    };
    rules.checked().map_err(|error| locate(&error, node))
}

fn label<'a>(rule: &'a Node<'a>) -> Option<&'a str> {
    rule.child("name").or_else(|| rule.child("resource"))?.scalar()
}

/// Finds the place in the text that an error about the finished rules refers to.
pub(super) fn locate(error: &RuleError, file: &Node<'_>) -> ConfigError {
    let at = |offset| ConfigError::new(offset, &error.fault.problem).in_field(error.field());
    let rule = |index| Some((index, file.child("rule")?.items().get(index)?));
    let Some((index, rule)) = error.rule_index().and_then(rule) else { return at(None) };
    let field = error.field().split('.').fold(rule, |it, name| it.child(name).unwrap_or(it));
    at(field.offset).in_rule(index, label(rule))
}

fn exempt(field: Field<'_>) -> Result<String, ConfigError> {
    let text = field.text()?;
    Pattern::parse(text).map_err(|problem| field.error(format!("has an entry that {problem}")))?;
    Ok(text.to_owned())
}

fn rule(node: &Node<'_>) -> Result<Rule, ConfigError> {
    if let Some(stray) = node.child("exempt") {
        let problem = "must come before the first rule, or it becomes part of one";
        return Err(ConfigError::new(stray.offset, problem).in_field("exempt"));
    }
    let fields = Field::root(node).table(&RULE)?;
    let resource = fields.require("resource")?.text()?.to_owned();
    let kind = fields.one_of(KINDS)?;
    let action = match kind.name {
        "rate" | "in_flight" => Action::Limit(limit(kind, &fields)?),
        "breaker" => Action::Breaker(breaker(kind)?),
        "adaptive" => Action::Adaptive(adaptive(kind)?),
        "system" => Action::System(system(kind)?),
        _ => Action::Deny(switched_on(kind)?),
    };
    if !matches!(action, Action::Limit(_))
        && let Some(stray) = LIMIT_ONLY.iter().find_map(|name| fields.get(name))
    {
        return Err(stray.error(format!("belongs to a limit, and not beside `{}`", kind.name)));
    }

    let scope = Scope {
        name: fields.read("name", Field::text)?.map(str::to_owned),
        by: fields.read("by", by)?,
        skip_missing: fields.flag("skip_missing")?,
        max_keys: fields.read("max_keys", Field::whole)?,
        when: fields.items("when").map(condition).collect::<Result<_, _>>()?,
        unless: fields.items("unless").map(condition).collect::<Result<_, _>>()?,
        shadow: fields.flag("shadow")?,
    };
    Ok(Rule { resource, scope, action })
}

fn switched_on(field: Field<'_>) -> Result<(), ConfigError> {
    let problem = "can only be true; to switch the rule off, remove it or add `shadow = true`";
    field.flag()?.then_some(()).ok_or_else(|| field.error(problem))
}

fn by(field: Field<'_>) -> Result<Key, ConfigError> {
    let Value::List(_) = field.node.value else { return field.parse(KEY, words::keys) };
    let parts: Result<Vec<_>, _> = field.items().map(|part| part.parse(KEY, words::key)).collect();
    parts.map(Key::all)
}

fn condition(field: Field<'_>) -> Result<Condition, ConfigError> {
    let fields = field.table(&["key", "values"])?;
    let key = fields.require("key")?.parse(KEY, words::key)?;
    let values: Result<Vec<_>, _> = fields.require("values")?.items().map(Field::text).collect();
    Ok(Condition::new(key, values?))
}

fn limit(kind: Field<'_>, fields: &Fields<'_>) -> Result<LimitSpec, ConfigError> {
    let (amount, period) = if kind.name == "rate" {
        let expected =
            "a whole number in a period, such as \"100/s\", \"5 per minute\" or \"1/2s\"";
        let (amount, period) = kind.parse(expected, words::rate)?;
        (amount, Some(period))
    } else {
        (kind.whole()?, None)
    };
    Ok(LimitSpec {
        amount,
        period,
        tiers: tiers(fields)?,
        window: fields.read("window", window)?.unwrap_or_default(),
        only_failures: fields.flag("only_failures")?,
        pace: fields.read("pace", Field::time)?,
        burst: fields.read("burst", Field::whole)?,
        warm_up: fields.read("warm_up", Field::time)?,
        relate: fields.read("relate", Field::text)?.map(str::to_owned),
        cluster: fields.flag("cluster")?,
    })
}

fn tiers(fields: &Fields<'_>) -> Result<BTreeMap<String, u32>, ConfigError> {
    let mut tiers = BTreeMap::new();
    for tier in fields.items("tier") {
        let tier = tier.table(&["amount", "values"])?;
        let amount = tier.require("amount")?.whole()?;
        for value in tier.require("values")?.items() {
            if tiers.insert(value.text()?.to_owned(), amount).is_some_and(|old| old != amount) {
                return Err(value.error("has a value that is in an earlier tier too"));
            }
        }
    }
    Ok(tiers)
}

fn window(field: Field<'_>) -> Result<Window, ConfigError> {
    if field.is_table() {
        let fields = field.table(&["kind", "buckets"])?;
        let is_sentinel = |text| is_spelling(text, "sentinel").then_some(());
        fields.require("kind")?.parse("\"sentinel\"", is_sentinel)?;
        return Ok(Window::Sentinel { buckets: fields.require("buckets")?.whole()? });
    }
    let expected = "\"sliding\" or a table such as { kind = \"sentinel\", buckets = 2 }; the \
                    period goes in `rate`, or in a breaker's `over`";
    field.parse(expected, |text| is_spelling(text, "sliding").then_some(Window::Sliding))
}

fn breaker(field: Field<'_>) -> Result<BreakerSpec, ConfigError> {
    #[rustfmt::skip]
    const FIELDS: [&str; 10] = [
        "error_ratio", "error_count", "slow_ratio",
        "slower_than", "min_requests", "over", "window", "open_for", "probes", "probe_timeout",
    ];
    let fields = field.table(&FIELDS)?;
    let threshold = fields.one_of(&FIELDS[..3])?;
    let trigger = match threshold.name {
        "slow_ratio" => Trigger::SlowRatio {
            ratio: threshold.ratio()?,
            slower_than: fields.require("slower_than")?.time()?,
        },
        _ if fields.get("slower_than").is_some() => {
            return Err(fields.error("slower_than", "needs `slow_ratio`"));
        }
        "error_ratio" => Trigger::ErrorRatio(threshold.ratio()?),
        _ if threshold.ratio().is_ok_and(|count| count > 0.0 && count < 1.0) => {
            return Err(threshold.error("is below 1, so is likely a ratio; use `error_ratio`"));
        }
        _ => Trigger::ErrorCount(threshold.whole()?),
    };
    let default = BreakerSpec::new(trigger);
    Ok(BreakerSpec {
        trigger,
        min_requests: fields.read("min_requests", Field::whole)?.unwrap_or(default.min_requests),
        over: fields.read("over", Field::time)?.unwrap_or(default.over),
        window: fields.read("window", window)?.unwrap_or(default.window),
        open_for: fields.read("open_for", Field::time)?.unwrap_or(default.open_for),
        probes: fields.read("probes", Field::whole)?.unwrap_or(default.probes),
        probe_timeout: fields.read("probe_timeout", Field::time)?.unwrap_or(default.probe_timeout),
    })
}

fn adaptive(field: Field<'_>) -> Result<AdaptiveSpec, ConfigError> {
    let default = AdaptiveSpec::default();
    if !field.is_table() {
        return switched_on(field).map(|()| default);
    }
    let fields = field.table(&["min", "max"])?;
    Ok(AdaptiveSpec {
        min: fields.read("min", Field::whole)?.unwrap_or(default.min),
        max: fields.read("max", Field::whole)?.unwrap_or(default.max),
    })
}

fn system(field: Field<'_>) -> Result<SystemSpec, ConfigError> {
    const SIGNALS: [&str; 3] = ["mean_rt", "load", "cpu"];
    let threshold = field.table(&SIGNALS)?.one_of(&SIGNALS)?;
    let signal = match threshold.name {
        "mean_rt" => Signal::MeanRt(threshold.time()?),
        "load" => Signal::Load(threshold.number()?),
        _ => Signal::Cpu(threshold.ratio()?),
    };
    Ok(SystemSpec { signal })
}
