//! All that one thread needs to decide on, and count, the requests to one resource.

use std::collections::BTreeMap;
use std::sync::Arc;

use thread_local::ThreadLocal;

use super::active::{ActiveRule, Flag};
use super::rule_set::{Effect, RuleSet};
use super::sentinel::Engine;
use crate::clock::Clock;
use crate::control::{Role, Station};
use crate::rule::{Methods, RuleKind};
use crate::stats::{Recorder, Resource};

/// Aligned, so that counting references to it writes to no other thread's cache line.
#[repr(align(64))]
pub(super) struct Plan {
    pub(super) clock: Clock,
    pub(super) recorder: Recorder,
    /// In the order of locks.
    pub(super) steps: Box<[Step]>,
    /// The methods for which some rule can make a request wait.
    pub(super) waits: Methods,
    thread: usize,
    thread_numbers: Arc<ThreadLocal<usize>>,
}

pub(super) struct Step {
    pub(super) methods: Methods,
    /// The limit, if the rule reads no keys. With `is_noted`, it saves a look at the rule itself.
    pub(super) plain_limit: Option<u32>,
    is_noted: Flag,
    pub(super) station: Station,
    pub(super) rule: Arc<ActiveRule>,
}

/// The patterns that a name matches.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Matches {
    pub(super) targets: super::matcher::Ids,
    /// The method, if the name starts with one.
    pub(super) method: Option<Methods>,
}

impl Plan {
    pub(super) fn new(
        engine: &Engine,
        set: &RuleSet,
        thread: usize,
        resource: Arc<Resource>,
        matches: &Matches,
    ) -> Self {
        let mut exempt = Methods::NONE;
        // For each rule, the methods for which it is matched, and for which it is related to.
        let mut matched: BTreeMap<usize, [Methods; 2]> = BTreeMap::new();
        for target in matches.targets.iter().map(|id| &set.targets[*id as usize]) {
            let methods = match matches.method {
                Some(method) if target.methods.overlaps(method) => Methods::ALL,
                Some(_) => continue,
                None => target.methods,
            };
            match target.effect {
                Effect::Exempt => exempt = exempt.with(methods),
                Effect::Rule(index) => matched.entry(index).or_default()[0] = methods,
                Effect::RelatedTo(index) => matched.entry(index).or_default()[1] = methods,
            }
        }
        let mut matched: Vec<_> = matched.into_iter().collect();
        matched.sort_by_key(|(index, _)| set.rules[*index].life.rank);

        let mut steps = Vec::new();
        for (index, [own, related]) in matched {
            let active = &set.rules[index];
            let own_role = if active.patterns.len() > 1 { Role::Check } else { Role::Enforce };
            // An exempt request is never refused, but it is still traffic that others relate to.
            for (role, methods) in
                [(own_role, own.without(related.with(exempt))), (Role::Count, related)]
            {
                if methods != Methods::NONE {
                    steps.push(Step::new(active, index, role, methods, thread, steps.len()));
                }
            }
        }
        let waiting = steps.iter().filter(|step| step.rule.rule.waits().is_some());
        Self {
            clock: engine.clock.clone(),
            recorder: resource.recorder(thread),
            waits: waiting.fold(Methods::NONE, |all, step| all.with(step.methods)),
            steps: steps.into(),
            thread,
            thread_numbers: engine.thread_numbers.clone(),
        }
    }

    /// Whether this is the thread that the plan was made for.
    #[inline]
    pub(super) fn is_at_home(&self) -> bool {
        self.thread_numbers.get() == Some(&self.thread)
    }

    #[inline]
    pub(super) fn resource(&self) -> &Arc<str> {
        &self.recorder.resource.name
    }

    pub(super) fn rule(&self, position: u16) -> &ActiveRule {
        &self.steps[usize::from(position)].rule
    }
}

impl Step {
    fn new(
        active: &Arc<ActiveRule>,
        index: usize,
        role: Role,
        methods: Methods,
        thread: usize,
        position: usize,
    ) -> Self {
        let rule = &active.rule;
        let station = Station {
            gate: active.gate.clone(),
            seat: active.life.seats.get(thread),
            role,
            shadow: rule.is_shadow(),
            has_quota: rule.limit().is_some() && role == Role::Enforce && !rule.is_shadow(),
            precedence: u32::from(rule.kind() != RuleKind::Deny) << 31 | index as u32,
            position: position as u16,
        };
        let plain_limit = (!active.reads_keys()).then_some(active.selector.limit);
        Self { methods, plain_limit, is_noted: Flag::default(), station, rule: active.clone() }
    }

    #[inline]
    pub(super) fn note_match(&self) {
        if self.is_noted.raise() {
            self.rule.has_matched[usize::from(self.station.role == Role::Count)].raise();
        }
    }
}
