//! What the dashboard needs of an engine beyond its public API.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::active::Generation;
use super::cluster::Channel;
use super::core::Engine;
use super::matcher::Paths;
use super::reload::changes;
use super::rule_set::Effect;
use super::timeline::TimelineEntry;
use super::{
    AllowanceError, AllowanceHandle, ClientStatus, Event, RuleChange, RuleStatus, Sentinel,
};
use crate::clock::{Clock, Nanos, nanos};
use crate::control::Change;
use crate::rule::{Override, Pattern, Route, Rule, RuleError};
use crate::store::ClientName;
use crate::window::Bucket;

/// For tasks that end with their engine.
#[derive(Clone)]
pub(crate) struct WeakSentinel(Weak<Engine>);

impl WeakSentinel {
    pub(crate) fn upgrade(&self) -> Option<Sentinel> {
        self.0.upgrade().map(Sentinel)
    }
}

impl Sentinel {
    pub(crate) fn downgrade(&self) -> WeakSentinel {
        WeakSentinel(Arc::downgrade(&self.0))
    }

    /// The engine's one value of this kind, which is made by whoever asks first.
    pub(crate) fn attachment<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.0
            .attachment
            .get_or_init(|| make())
            .clone()
            .downcast()
            .expect("only the dashboard attaches")
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.plans.clock
    }

    /// The way to the other replicas, if the engine has Redis.
    pub(crate) fn channel(&self) -> Option<Channel> {
        self.0.services.link.as_deref().map(Channel::new)
    }

    pub(crate) fn status_of(&self, rule: &str) -> Option<RuleStatus> {
        self.0.plans.rules().named(rule).map(|active| RuleStatus::new(active, self.0.now()))
    }

    /// What was last [kept](Self::keep_journal), also by an earlier process.
    pub(crate) fn kept_journal(&self) -> Vec<u8> {
        #[cfg(feature = "state")]
        if let Some(file) = &self.0.state_file {
            return file.journal();
        }
        Vec::new()
    }

    /// Writes the state file with this, if there is one. A failure shows in the diagnostics.
    #[cfg_attr(not(feature = "state"), expect(unused_variables))]
    pub(crate) fn keep_journal(&self, journal: &[u8]) {
        #[cfg(feature = "state")]
        if let Some(file) = &self.0.state_file {
            file.set_journal(journal.to_vec());
            let _ = file.save();
        }
    }

    pub(crate) fn emit(&self, event: &Event) {
        self.0.services.events.emit(event);
    }

    /// Oldest first.
    pub(crate) fn timeline(&self) -> Vec<TimelineEntry> {
        self.0.services.events.timeline.entries()
    }

    /// Shows each stretch of ten seconds in the last hour in which anything happened to `resource`.
    pub(crate) fn hour(&self, resource: &str, each: impl FnMut(Bucket)) {
        if let Some(found) = self.0.plans.resources.get(resource) {
            found.hour(self.0.now(), each);
        }
    }

    pub(crate) fn has_resource(&self, name: &str) -> bool {
        self.0.plans.resources.get(name).is_some()
    }

    /// The rule in force of this name.
    pub(crate) fn rule(&self, name: &str) -> Result<Rule, AllowanceError> {
        self.0.plans.rules().find(name).map(|active| active.rule.clone())
    }

    pub(crate) fn generation_of(&self, rule: &str) -> Option<Generation> {
        self.0.plans.rules().named(rule).map(|active| active.generation())
    }

    /// The names of the rules that can apply to a resource's requests.
    pub(crate) fn rules_for(&self, resource: &str) -> BTreeSet<Arc<str>> {
        let set = self.0.plans.rules();
        let name = Pattern::split_methods(resource).map_or(resource, |(_, rest)| rest);
        let mut ids = set.matcher.find_route(&Route::parse(name), Paths::Any);
        ids.retain(|_| name.starts_with('/'));
        set.matcher.find(name, true, &mut ids);
        let name_of = |id: &u32| match set.targets[*id as usize].effect {
            Effect::Rule(index) => Some(set.rules[index].name.clone()),
            _ => None,
        };
        ids.iter().filter_map(name_of).collect()
    }

    /// The clients that a rule knows by name, fullest first. This does not read its whole table.
    pub(crate) fn named_clients(&self, rule: &str) -> Vec<ClientStatus> {
        self.0
            .plans
            .rules()
            .named(rule)
            .map_or_else(Vec::new, |active| active.clients(self.0.now()))
    }

    /// What these overrides would change, and the same with the problems of those that would not fit.
    pub(crate) fn try_overrides(
        &self,
        overrides: Vec<Override>,
    ) -> Result<(Vec<RuleChange>, Vec<Override>), RuleError> {
        let provided = self.0.provided.lock();
        let old = self.0.plans.rules();
        let new = self.0.compile(&provided, old.loaded(), overrides)?;
        Ok((changes(&old, &new), new.overrides))
    }

    /// Puts the overrides in force that an earlier process has kept.
    pub(crate) fn restore_overrides(&self, overrides: Vec<Override>) {
        if !overrides.is_empty() {
            self.set_overrides(overrides);
        }
        #[cfg(feature = "state")]
        self.0.state_file.as_ref().inspect(|file| file.end_start());
    }

    pub(crate) fn set_overrides(&self, overrides: Vec<Override>) {
        let provided = self.0.provided.lock();
        if let Err(error) = self.0.install(provided, self.0.plans.rules().loaded(), Some(overrides))
        {
            self.reload_failed(&error);
        }
    }

    /// The overrides that have not ended, each with any reason why it does not fit.
    pub(crate) fn overrides(&self) -> Vec<Override> {
        self.0.end_overrides(self.0.now());
        self.0.plans.rules().overrides.clone()
    }
}

impl AllowanceHandle {
    pub(crate) fn client_name(&self) -> Result<ClientName, AllowanceError> {
        let set = self.sentinel.0.plans.rules();
        self.locate(set.find(&self.rule)?, self.sentinel.0.now()).map(|it| it.name)
    }

    /// Makes a change to a local rule once its client is found, unless that is after `until`.
    pub(crate) fn change_when_found(&self, change: Change, until: Nanos) {
        if let Some((active, client)) =
            self.sentinel.0.plans.rules().named(&self.rule).zip(self.client)
        {
            active.state.pending.add(
                client,
                change,
                until,
                (self.sentinel.0.now(), nanos(active.rule.memory())),
            );
        }
    }
}
