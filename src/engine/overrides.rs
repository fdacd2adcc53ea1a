//! Operators' edits, which lie on top of whatever rules are loaded.

use std::sync::Arc;

use super::rule_set::RuleSet;
use crate::clock::Nanos;
use crate::rule::{Rule, RuleError, Rules};

/// Makes a rule from the one of its name, if there is any. It is given the rule's position, for its errors.
pub(crate) type Edit = Arc<dyn Fn(Option<&Rule>, usize) -> Result<Rule, String> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Override {
    #[cfg_attr(not(feature = "dashboard"), expect(dead_code))]
    pub(crate) id: u64,
    pub(crate) rule: String,
    pub(crate) until: Nanos,
    pub(crate) edit: Edit,
    /// Why it does not fit the rules that are loaded, if it does not.
    pub(crate) problem: Option<String>,
}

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

pub(super) fn describe_dormant(overrides: &[Override]) -> Option<String> {
    let (rule, problem) = overrides.iter().find_map(|it| Some((&it.rule, it.problem.as_ref()?)))?;
    Some(format!(
        "The override of {rule:?} does not fit the rules that are loaded, and has no effect for now: {problem}"
    ))
}
