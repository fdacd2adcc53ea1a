//! Laying operators' overrides on the rules that are loaded.

use super::rule_set::RuleSet;
use crate::rule::{Override, RuleError, Rules};

/// Makes all the edits that fit. One that does not must never keep a reload from taking effect.
pub(super) fn apply(
    plain: RuleSet,
    overrides: &mut [Override],
    compile: impl Fn(Rules) -> Result<RuleSet, RuleError>,
) -> RuleSet {
    overrides.iter_mut().for_each(|it| it.problem = None);
    while overrides.iter().any(|it| it.problem.is_none()) {
        let (mut rules, mut edited) = (plain.to_rules(), Vec::new());
        let mut names: Vec<&str> = plain.rules.iter().map(|it| &*it.name).collect();
        for Override { rule: name, edit, problem, .. } in
            overrides.iter_mut().filter(|it| it.problem.is_none())
        {
            let index = names.iter().position(|it| it == name).unwrap_or(names.len());
            match edit(rules.rules.get(index), index) {
                Ok(rule) if index < names.len() => rules.rules[index] = rule,
                Ok(rule) => {
                    rules.rules.push(rule);
                    names.push(name);
                }
                Err(error) => *problem = Some(error),
            }
            edited.extend(problem.is_none().then_some((index, problem)));
        }
        let error = match compile(rules) {
            Ok(mut set) => {
                set.base = Some(plain.to_rules());
                return set;
            }
            Err(error) => error,
        };
        let culprit = edited.iter().rposition(|(index, _)| Some(*index) == error.rule_index());
        let Some(at) = culprit.or(edited.len().checked_sub(1)) else { break };
        *edited[at].1 = Some(error.to_string());
    }
    plain
}

/// It leaves out the problem, which may quote a value of a key.
pub(super) fn describe_dormant(overrides: &[Override]) -> Option<String> {
    let rule = &overrides.iter().find(|it| it.problem.is_some())?.rule;
    Some(format!(
        "An override of {rule:?} does not fit the rules that are loaded, and has no effect for now. The console tells operators why."
    ))
}
