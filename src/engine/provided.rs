use std::collections::HashSet;
use std::sync::Arc;

use super::rule_set::RuleSet;
use crate::rule::{Fault, Input, Rule, RuleError};

/// What the application has provided, which any rules must make do with.
pub(super) struct Provided {
    pub(super) inputs: HashSet<Input>,
    pub(super) can_wait: bool,
    /// Kept so that a reload frees it, and not whichever request lets go of it last.
    pub(super) replaced: Option<Arc<RuleSet>>,
}

impl Provided {
    pub(super) fn new(inputs: Vec<Input>) -> Self {
        Self { inputs: inputs.into_iter().collect(), can_wait: true, replaced: None }
    }

    pub(super) fn check<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Result<(), RuleError> {
        let check = |rule: &Rule| {
            if let Some((field, input)) = rule.inputs().find(|(_, it)| !self.inputs.contains(it)) {
                return Err(Fault::new(field, input.missing_from("builder")));
            }
            let problem = "makes requests wait, which a service wrapped with `for_requests` can't \
                           do; use `for_waiting_requests`";
            rule.waits()
                .filter(|_| !self.can_wait)
                .map_or(Ok(()), |it| Err(Fault::new(it, problem)))
        };
        rules.enumerate().try_for_each(|(at, rule)| check(rule).map_err(|it| it.in_rule(at, rule)))
    }
}
