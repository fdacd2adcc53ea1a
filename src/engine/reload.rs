//! Replacing the rules of a running engine.

use std::collections::HashSet;
use std::fmt;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::inherit::inherit;
use super::rule_set::RuleSet;
use super::sentinel::Engine;
use super::{DiagnosticKind, Sentinel};
use crate::rule::{Fault, IntoRules, Key, Rule, RuleError, Rules};

/// What the application has provided, which any rules must make do with.
pub(super) struct Setup {
    keys: HashSet<String>,
    can_wait: bool,
    /// Kept so that a reload frees it, and not whichever request lets go of it last.
    replaced: Option<Arc<RuleSet>>,
}

impl Setup {
    pub(super) fn new(keys: Vec<String>) -> Self {
        Self { keys: keys.into_iter().collect(), can_wait: true, replaced: None }
    }

    fn check<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Result<(), RuleError> {
        let check = |rule: &Rule| {
            for (field, key) in rule.keys() {
                if let Key::Named(name) = key
                    && !self.keys.contains(name)
                {
                    let problem = format!(
                        "names the key {name:?}, which is not registered; \
                         add `.key({name:?}, ..)` to the builder"
                    );
                    return Err(Fault::new(field, problem));
                }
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

impl Sentinel {
    /// Replaces all the rules in one step, without pausing requests.
    ///
    /// A rule that is still there keeps its counts, keys, breaker, warm-up and slots in flight,
    /// even if its numbers or its place in the list have changed. It is still there if it has the
    /// same kind and key, and the same name or resource.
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
        let rules = self.0.install(rules.into_rules()?)?;
        self.0.notes.clear(DiagnosticKind::ReloadFailed);
        tracing::info!(rules, "reloaded the rules");
        Ok(())
    }

    /// A copy of the rules in force.
    pub fn rules(&self) -> Rules {
        self.0.current().to_rules()
    }

    /// How many reloads have failed since the engine started.
    pub fn reload_failures(&self) -> u64 {
        self.0.reload_failures.load(Relaxed)
    }

    pub(crate) fn reload_failed(&self, error: &dyn fmt::Display) {
        self.0.reload_failures.fetch_add(1, Relaxed);
        let message = format!("The last reload failed, so the old rules stay: {error}");
        self.0.notes.set(DiagnosticKind::ReloadFailed, message);
    }

    pub(crate) fn register_key(&self, name: &str) {
        self.0.setup.lock().keys.insert(name.to_owned());
    }

    /// Refuses, now and in later reloads, the rules that make a request wait.
    pub(crate) fn forbid_waiting(&self) -> Result<(), RuleError> {
        let mut setup = self.0.setup.lock();
        let could_wait = mem::replace(&mut setup.can_wait, false);
        let checked = setup.check(self.0.current().rules.iter().map(|active| &active.rule));
        checked.inspect_err(|_| setup.can_wait = could_wait)
    }
}

impl Engine {
    pub(super) fn current(&self) -> Arc<RuleSet> {
        self.rules.lock().clone()
    }

    /// Returns the number of rules.
    pub(super) fn install(&self, rules: Rules) -> Result<usize, RuleError> {
        let mut setup = self.setup.lock();
        setup.check(rules.iter())?;
        let old = self.current();
        let (count, version) = (rules.rules.len(), old.version + 1);
        let lives = inherit(&old.rules, &rules.rules);
        let new = Arc::new(RuleSet::new(self, rules, lives, version)?);

        *self.rules.lock() = new;
        self.version.store(version, Release);
        setup.replaced = Some(old);
        Ok(count)
    }
}
