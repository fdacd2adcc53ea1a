//! Replacing the rules of a running engine.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use super::active::ActiveRule;
use super::rule_set::RuleSet;
use super::{DiagnosticKind, Event, RuleChange, Sentinel};
use crate::rule::{IntoRules, RuleError, Rules};

/// How many changed rules an event lists.
const MAX_CHANGES: usize = 100;

pub(super) fn changes(old: &RuleSet, new: &RuleSet) -> Vec<RuleChange> {
    let describe = |ActiveRule { rule, .. }: &ActiveRule| {
        format!(
            "{rule} on {}{}",
            rule.resource(),
            if rule.is_shadow() { ", in shadow mode" } else { "" }
        )
    };
    let removed = old.rules.iter().filter(|it| new.named(&it.name).is_none());
    let changed =
        new.rules.iter().filter(|it| old.named(&it.name).is_none_or(|old| old.rule != it.rule));
    let change = |active: &std::sync::Arc<ActiveRule>| {
        let [before, after] = [old, new].map(|set| set.named(&active.name).map(|it| describe(it)));
        let both = old.named(&active.name).zip(new.named(&active.name));
        let starts_afresh = both.is_some_and(|(old, new)| old.generation() != new.generation());
        RuleChange { rule: active.name.clone(), before, after, starts_afresh }
    };
    changed.chain(removed).take(MAX_CHANGES).map(change).collect()
}

impl Sentinel {
    /// Replaces all the rules in one step, without pausing requests.
    ///
    /// A rule that is still there keeps its counts, keys, breaker, warm-up and slots in flight,
    /// even if its numbers or its place in the list have changed. It is still there if it has the
    /// same kind, key, `cost` and `relate`, and the same name or resource. The
    /// [guide](crate::guide::rules#what-a-reload-keeps) has the exceptions.
    ///
    /// ```
    /// use tower_sentinel::{Limit, Sentinel};
    ///
    /// let sentinel = Sentinel::new(Limit::per_hour(1))?;
    /// assert!(sentinel.enter("job").is_ok());
    ///
    /// sentinel.reload(Limit::per_hour(2))?;
    /// assert!(sentinel.enter("job").is_ok());
    /// assert!(sentinel.enter("job").is_err());
    /// # Ok::<(), tower_sentinel::RuleError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a rule is invalid, or needs something that the engine was not set up with. The old rules
    /// then stay, and the error shows in the log and the [diagnostics](Self::diagnostics).
    pub fn reload(&self, rules: impl IntoRules) -> Result<(), RuleError> {
        self.try_reload(rules).inspect_err(|error| self.reload_failed(error))
    }

    /// Reloads, and leaves it to the caller to report a failure.
    pub(crate) fn try_reload(&self, rules: impl IntoRules) -> Result<(), RuleError> {
        let rules = rules.into_rules()?;
        let [old, new] = self.0.install(self.0.provided.lock(), rules, None)?;
        self.clear_note(DiagnosticKind::ReloadFailed);
        self.0
            .services
            .events
            .emit(&Event::Reloaded { rules: new.rules.len(), changes: changes(&old, &new) });
        Ok(())
    }

    /// A copy of the rules that were last loaded, without any overrides from the console.
    pub fn rules(&self) -> Rules {
        self.0.plans.rules().loaded()
    }

    /// How many reloads have failed since the engine started.
    pub fn reload_failures(&self) -> u64 {
        self.0.reload_failures.load(Relaxed)
    }

    pub(crate) fn reload_failed(&self, error: &dyn fmt::Display) {
        self.0.reload_failures.fetch_add(1, Relaxed);
        let message = format!("The last reload failed, so the old rules stay: {error}");
        self.0.services.events.set_note(DiagnosticKind::ReloadFailed, message);
    }
}
