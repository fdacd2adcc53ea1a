//! Some fields of a rule file, laid over a rule.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;

use super::fields::Field;
use super::node::{Node, Value, is_spelling};
use super::setting::Setting;
use super::text::rule_as_toml;
use super::vocabulary::{KINDS, SIGNALS, SLOWER_THAN, TRIGGERS};
use super::{ConfigError, Result};
use crate::rule::{LimitSpec, Rule};

/// It makes the rule invalid, so that a file with it is refused rather than misread.
const LEFT_OUT: &str = "(it lists credentials; copy it from your own rules)";

type Entries = Vec<(Cow<'static, str>, Node<'static>)>;

/// The rule with these `fields`, of which `null` removes one. Without a rule, they must make a whole one.
///
/// Errors are those of a file in which it is at `index`.
pub(crate) fn apply(
    name: &str,
    rule: Option<&Rule>,
    index: usize,
    fields: &serde_json::Value,
) -> Result<Rule> {
    let new = || Value::table([("name", Value::text(name))]);
    let patched = Node::deserialize(fields)
        .map_err(|error| ConfigError::new(None, error.to_string()))
        .and_then(|given| {
            let written: Vec<String> = given.entries().map(|(field, _)| field.to_owned()).collect();
            let patched = Rule::read(Field::root(
                &merge(rule.map_or_else(new, Rule::write), given.value).into(),
            ))?;
            patched
                .validate()
                .map_err(|fault| ConfigError::new(None, fault.problem).in_field(fault.field))?;
            check(name, rule, &patched, &written).map(|()| patched)
        });
    patched.map_err(|error| error.in_rule(index, Some(name)))
}

fn check(name: &str, old: Option<&Rule>, new: &Rule, written: &[String]) -> Result<()> {
    let error = |field, problem| Err(ConfigError::new(None, problem).in_field(field));
    let lists_credentials = |rule: &Rule| rule.fields_with_credentials().contains(&"tier");
    let is_written = |field: &&str| written.iter().any(|it| is_spelling(it, field));
    match (new.fields_with_credentials().into_iter().find(is_written), old) {
        (Some(field), _) => error(
            field,
            "lists credentials, which an override must not store; put it in the rules, or hold the client",
        ),
        (_, Some(old))
            if !is_written(&"tier") && lists_credentials(old) != lists_credentials(new) =>
        {
            error(
                "tier",
                "would list credentials only before or only after this change of its key; set it too",
            )
        }
        _ if new.name() != old.map_or(Some(name), Rule::name) => {
            error("name", "can't be overridden")
        }
        (_, Some(old)) if old.name().is_none() && old.resource() != new.resource() => {
            error("resource", "can be overridden only for a rule that has a name")
        }
        (_, Some(old))
            if old.limit().is_some_and(LimitSpec::is_calendar) && new.period() < old.period() =>
        {
            error(
                "rate",
                "can't have a shorter period than the calendar quota, whose usage would be forgotten; add a second rule instead",
            )
        }
        _ => Ok(()),
    }
}

fn merge(old: Value<'static>, given: Value<'static>) -> Value<'static> {
    let (mut entries, given): (Entries, Entries) = match (old, given) {
        (Value::Table(old), Value::Table(given)) => (old, given),
        (_, given) => return given,
    };
    let gives = |word: &str| given.iter().any(|(written, _)| is_spelling(written, word));
    // A breaker has one trigger, and a system rule one signal.
    for choices in [&TRIGGERS[..], &SIGNALS].into_iter().filter(|it| it.iter().copied().any(gives))
    {
        let goes_with_old = |word: &str| word == SLOWER_THAN && !gives(TRIGGERS[3]);
        entries.retain(|(word, _)| {
            gives(word) || !(choices.contains(&&**word) || goes_with_old(word))
        });
    }
    let mut added = Entries::new();
    for (written, node) in given {
        let old = entries
            .iter()
            .position(|(word, _)| is_spelling(&written, word))
            .map(|at| entries.remove(at));
        // The settings of a breaker and the like are fields in their own right. A list is one value.
        let old = old
            .filter(|(word, _)| KINDS.contains(&&**word))
            .map_or(Value::Null, |(_, old)| old.value);
        added.push((written, merge(old, node.value).into()));
    }
    entries.append(&mut added);
    Value::Table(entries)
}

/// The rule as a rule file has it, but for any credentials.
pub(crate) fn to_toml(rule: &Rule) -> String {
    let (mut value, hidden) = (rule.write(), rule.fields_with_credentials());
    if let Value::Table(entries) = &mut value {
        entries
            .iter_mut()
            .filter(|(word, _)| hidden.contains(&&**word))
            .for_each(|(_, it)| it.value = Value::text(LEFT_OUT));
    }
    rule_as_toml(&value.into())
}

/// Whether the fields are meant for a new rule, if there is none of their name.
pub(crate) fn makes_a_rule(fields: &serde_json::Value) -> bool {
    fields.as_object().is_some_and(|fields| fields.keys().any(|it| is_spelling(it, "resource")))
}

/// Reads a time as a rule file does.
pub(crate) fn time(text: &str) -> Result<Duration> {
    Field::root(&Value::text(text).into()).time().map_err(|error| error.in_field("time"))
}
