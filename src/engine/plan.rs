//! All that one thread needs to decide on, and count, the requests to one resource.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::ThreadId;

use foldhash::HashSet;

use super::Attributes;
use super::active::ActiveRule;
use super::chain::{Phase, Role, Step};
use super::matcher::Ids;
use super::permits::{Permit, Threads};
use super::rule_set::{Effect, RuleSet};
use super::rule_state::{Flag, RuleCounts};
use super::shortcut::Shortcut;
use crate::clock::{Clock, Nanos};
use crate::control::{End, Notice, Request};
use crate::per_thread;
use crate::rule::{KeyValue, Methods, PathView, RuleKind};
use crate::stats::Recorder;

pub(super) struct Plan {
    pub(super) recorder: Recorder,
    pub(super) steps: Arc<Steps>,
    pub(super) is_valid_for: ValidFor,
}

/// The requests to a route that match the same rules as its template. For others, the path decides.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum ValidFor {
    AllPaths,
    /// Those whose path has [one reading](PathView::may_differ).
    PlainPaths {
        is_nested: bool,
    },
    NoPath,
}

/// The part of a plan that all of a thread's resources with the same rules share.
pub(super) struct Steps {
    pub(super) shortcut: Option<Shortcut>,
    /// From when a request is to show [who sent it](super::sampling).
    pub(super) next_sample_at: AtomicU64,
    /// Whether the last refusal was of a client without a name, and what naming them has used up.
    pub(super) lacks_name: AtomicBool,
    pub(super) named_until: AtomicU64,
    /// In the order of locks.
    pub(super) list: Box<[Step]>,
    /// One for each step.
    pub(super) rules: Box<[StepRule]>,
    /// The methods for which some rule can make a request wait.
    pub(super) waits: Methods,
    /// The numbers that any rule in force has as its cost.
    pub(super) costs: Arc<HashSet<String>>,
    pub(super) clock: Clock,
    pub(super) threads: Arc<Threads>,
    home: ThreadId,
}

pub(super) struct StepRule {
    pub(super) active: Arc<ActiveRule>,
    pub(super) counts: Arc<RuleCounts>,
    /// The limit, if the rule reads nothing. With `is_proven`, it saves a look at the rule itself.
    pub(super) plain_limit: Option<u64>,
    /// Whether the diagnostics know that the rule matches and finds its keys.
    pub(super) is_proven: Flag,
}

/// The patterns that a name matches.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Matches {
    pub(super) targets: Ids,
    /// The method, if the name starts with one.
    pub(super) method: Option<Methods>,
}

impl Steps {
    /// The steps for the thread that calls this.
    pub(super) fn new(
        set: &RuleSet,
        matches: &Matches,
        clock: Clock,
        threads: Arc<Threads>,
    ) -> Self {
        let mut exempt = Methods::NONE;
        // For each rule, the methods for which it is matched, and for which it is related to.
        let mut matched: BTreeMap<_, [Methods; 2]> = BTreeMap::new();
        for target in matches.targets.iter().map(|id| &set.targets[*id as usize]) {
            let methods = match matches.method {
                Some(method) if target.pattern.methods.overlaps(method) => Methods::ALL,
                Some(_) => continue,
                None => target.pattern.methods,
            };
            let ranked = |index: usize| (set.rules[index].state.load_order, index);
            match target.effect {
                Effect::Exempt => exempt = exempt.with(methods),
                Effect::Rule(index) => matched.entry(ranked(index)).or_default()[0] = methods,
                Effect::RelatedTo(index) => matched.entry(ranked(index)).or_default()[1] = methods,
            }
        }

        let thread = threads.current().number;
        let (mut list, mut rules, mut waits) = (Vec::new(), Vec::new(), Methods::NONE);
        for ((_, index), [own, related]) in matched {
            let active = &set.rules[index];
            let ActiveRule { rule, selector, state, .. } = &**active;
            let own_role = if active.patterns.len() > 1 { Role::Check } else { Role::Enforce };
            // An exempt request is never refused, but it is still traffic that others relate to.
            let roles = [(own_role, own.without(related.with(exempt))), (Role::Count, related)];
            for (role, methods) in roles.into_iter().filter(|(_, it)| *it != Methods::NONE) {
                list.push(Step {
                    gate: active.gate.clone(),
                    loan_slot: state.loan_slots.get(thread),
                    methods,
                    role,
                    shadow: rule.is_shadow(),
                    has_quota: rule.limit().is_some() && role == Role::Enforce && !rule.is_shadow(),
                    phase: Phase::of(rule),
                    precedence: u32::from(rule.kind() != RuleKind::Deny) << 31 | index as u32,
                });
                rules.push(StepRule {
                    active: active.clone(),
                    counts: state.counts.get(thread),
                    is_proven: Flag::default(),
                    plain_limit: (!selector.reads_keys() && !selector.reads_numbers())
                        .then_some(selector.limit),
                });
                waits = if rule.waits().is_some() || rule.scope.sharing.ranks_requests() {
                    waits.with(methods)
                } else {
                    waits
                };
            }
        }
        let shortcut = match (&list[..], &rules[..]) {
            ([step], [only]) => Shortcut::new(&only.active.rule, step, &set.key_hasher),
            _ => None,
        };
        Self {
            shortcut,
            next_sample_at: if rules.iter().any(|it| it.active.rule.by().is_some()) {
                0
            } else {
                Nanos::MAX
            }
            .into(),
            lacks_name: false.into(),
            named_until: 0.into(),
            list: list.into(),
            rules: rules.into(),
            waits,
            costs: set.costs.clone(),
            clock,
            threads,
            home: per_thread::current_id(),
        }
    }
}

impl Plan {
    #[inline(always)]
    pub(super) fn is_valid_for(&self, request: &impl Attributes) -> bool {
        match self.is_valid_for {
            ValidFor::AllPaths => true,
            ValidFor::PlainPaths { is_nested } => {
                let path = if is_nested { request.path() } else { request.local_path() };
                !path.is_some_and(PathView::may_differ)
            }
            ValidFor::NoPath => false,
        }
    }

    /// Whether this is the thread that the plan was made for.
    #[inline]
    pub(super) fn is_own_thread(&self) -> bool {
        per_thread::is_current(self.steps.home)
    }

    #[inline]
    pub(super) fn resource(&self) -> &Arc<str> {
        &self.recorder.resource.name
    }

    #[inline]
    pub(super) fn resource_id(&self) -> usize {
        Arc::as_ptr(&self.recorder.resource).addr()
    }

    pub(super) fn rule(&self, step: u16) -> &ActiveRule {
        &self.steps.rules[usize::from(step)].active
    }

    /// Shows a rule its permit again, and returns what there is to report.
    #[inline(always)]
    pub(super) fn release(
        &self,
        permit @ (claim, _): &Permit,
        key_values: &[(u16, KeyValue)],
        now: Nanos,
        end: End,
    ) -> Option<(u16, Notice)> {
        let (step, request) = (
            &self.steps.list[usize::from(claim.step)],
            Request { key_values, ..Request::new(now, self.resource_id()) },
        );
        Some((claim.step, step.gate.release(step, permit, &request, end)?))
    }

    /// Counts and tells what happened at some steps. No lock may be held.
    pub(super) fn report(&self, notices: &[(u16, Notice)], now: Nanos) {
        for &(step, notice) in notices {
            let StepRule { active, counts, .. } = &self.steps.rules[usize::from(step)];
            let lacks_name = match notice {
                Notice::Refused(key) => active.count_refusal(counts, &counts.refused, key, now),
                Notice::RefusedInShadow(key) => {
                    active.count_refusal(counts, &counts.refused_in_shadow, key, now)
                }
                _ => false,
            };
            if lacks_name {
                self.steps.lacks_name.store(true, Relaxed);
            }
            active.report(notice, self.resource(), now);
        }
    }
}
