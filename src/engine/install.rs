//! The change from one set of rules to the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::core::Engine;
use super::provided::Provided;
use super::rule_set::RuleSet;
use super::{DiagnosticKind, Event, overrides};
use crate::clock::{Nanos, SECOND};
use crate::rule::{Override, RuleError, Rules};
use crate::sync::MutexGuard;

impl Engine {
    /// The version of the rules that would follow the present one. Overrides that don't fit it are told why.
    pub(super) fn compile(
        &self,
        provided: &Provided,
        rules: Rules,
        mut overrides: Vec<Override>,
    ) -> Result<RuleSet, RuleError> {
        let (old, clock) = (self.plans.rules(), &self.plans.clock);
        let compile = |rules: Rules| {
            provided.check(rules.iter()).and_then(|()| old.next(rules, &self.services, clock))
        };
        let mut set =
            overrides::apply(compile(rules)?, &mut overrides, |rules| compile(rules.checked()?));
        set.overrides = overrides;
        Ok(set)
    }

    /// Ends the overrides whose time is up. It leaves them to a later request while a reload is under way.
    pub(super) fn end_overrides(&self, now: Nanos) {
        let is_due = now >= self.overrides_end_at.load(Relaxed);
        let Some(provided) = is_due.then(|| self.provided.try_lock()).flatten() else { return };
        let old = self.plans.rules();
        let (ended, left): (Vec<_>, _) =
            old.overrides.iter().cloned().partition(|it| it.until <= now);
        // Should the rules no longer compile, not every request must try again.
        self.overrides_end_at.store(now + SECOND, Relaxed);
        let result = self.install(provided, old.loaded(), Some(left));
        for Override { rule, .. } in ended.into_iter().filter(|_| result.is_ok()) {
            self.services.events.emit(&Event::OverrideEnded { rule: rule.into() });
        }
    }

    /// Without `overrides`, the present ones stay. Returns the rules that were in force, and those that are now.
    pub(super) fn install(
        &self,
        mut provided: MutexGuard<'_, Provided>,
        rules: Rules,
        overrides: Option<Vec<Override>>,
    ) -> Result<[Arc<RuleSet>; 2], RuleError> {
        let old = self.plans.rules();
        let new = Arc::new(self.compile(
            &provided,
            rules,
            overrides.unwrap_or_else(|| old.overrides.clone()),
        )?);
        self.overrides_end_at
            .store(new.overrides.iter().map(|it| it.until).min().unwrap_or(Nanos::MAX), Relaxed);
        let before: HashMap<_, _> = old.with_tables().map(|it| (it.state.load_order, it)).collect();
        for active in &new.rules {
            if let Some(before) = before.get(&active.state.load_order) {
                before.gate.hand_over(&*active.gate, self.now());
                *active.state.latest.lock() =
                    Some((Arc::downgrade(&active.gate), active.selector.limit));
                before.is_replaced.raise();
            } else if let Some(before) =
                old.named(&active.name).filter(|it| it.rule.by() == active.rule.by())
            {
                // It counts in another way now, but whoever was held still is.
                before.gate.for_each_hold(self.now(), &mut |key, until| {
                    active.hold(key, until, self.now())
                });
            }
        }
        #[cfg(feature = "state")]
        self.state_file.as_ref().inspect(|file| file.follow(&new));
        self.plans.set_rules(new.clone());
        if let Some(periods) = &self.services.periods {
            periods.follow(new.rules.iter().filter_map(|it| it.ledger.as_ref()));
        }

        let kept: HashSet<_> = new.with_tables().map(|active| active.state.load_order).collect();
        let dropped = before.iter().filter(|(load_order, _)| !kept.contains(load_order));
        dropped.for_each(|(_, active)| _ = active.gate.clear(usize::MAX));
        for (removed, _) in new.removed.iter().take_while(|_| self.services.budget.is_wanted()) {
            removed.gate.clear(usize::MAX);
        }
        self.sweeps_at.store(0, Relaxed);
        provided.replaced = Some(old.clone());
        drop(provided);
        match overrides::describe_dormant(&new.overrides) {
            Some(message) => {
                self.services.events.set_note(DiagnosticKind::OverrideNotApplied, message)
            }
            None => self.services.events.clear_note(DiagnosticKind::OverrideNotApplied),
        }
        Ok([old, new])
    }
}
