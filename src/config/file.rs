//! The top level of a file: its rules and its exemptions.

use super::fields::Field;
use super::node::{Node, Value};
use super::setting::Setting;
use super::{ConfigError, Result};
use crate::rule::{Pattern, Rule, RuleError, Rules};

pub(super) fn read(node: &Node<'_>) -> Result<Rules> {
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
        rules: list.iter().enumerate().map(read).collect::<Result<_>>()?,
        exempt: file.items("exempt").map(exempt).collect::<Result<_>>()?,
    };
    rules.checked().map_err(|error| locate(&error, node))
}

pub(super) fn write(Rules { rules, exempt }: &Rules) -> Node<'static> {
    let exempt = if exempt.is_empty() { Value::Null } else { Value::texts(exempt) };
    Value::table([("exempt", exempt), ("rule", Value::list(rules.iter().map(Rule::write)))]).into()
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

fn exempt(field: Field<'_>) -> Result<String> {
    let text = field.text()?;
    Pattern::parse(text).map_err(|problem| field.error(format!("has an entry that {problem}")))?;
    Ok(text.to_owned())
}

fn rule(node: &Node<'_>) -> Result<Rule> {
    if let Some(stray) = node.child("exempt") {
        let problem = "must come before the first rule, or it becomes part of one";
        return Err(ConfigError::new(stray.offset, problem).in_field("exempt"));
    }
    Rule::read(Field::root(node))
}
