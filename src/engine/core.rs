//! The decision on one request, and the change from one set of rules to the next.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::chain::{Refusal, Role};
use super::overrides::{self, Override};
use super::permits::Claim;
use super::plan::{Plan, StepRule};
use super::plan_cache::Plans;
use super::rule_set::{RuleSet, Services};
use super::selector::Subject;
use super::{Attributes, Blocked, DiagnosticKind, Entry, Event, sampling};
use crate::clock::{Nanos, SECOND};
use crate::control::{Notice, Request, Verdict};
use crate::rule::{DEFAULT_IPV6_PREFIX, Fault, Input, KeyValue, Rule, RuleError, Rules};
use crate::store::COMMON_KEY;
use crate::sync::{Mutex, MutexGuard};

/// How many tables one request asks whether they are due.
const MAX_TABLES_FOR_A_SWEEP: usize = 64;

type KeyValues = SmallVec<[(u16, KeyValue); 2]>;

/// Aligned, so that cloning a [`Sentinel`](super::Sentinel) does not write to a line that requests
/// read.
#[repr(align(64))]
pub(super) struct Engine {
    pub(super) plans: Plans,
    pub(super) services: Services,
    /// When a request should next see whether a table is due for a sweep.
    pub(super) sweeps_at: AtomicU64,
    /// When the first of the overrides ends.
    pub(super) overrides_end_at: AtomicU64,
    sweep_turn: Mutex<SweepTurn>,
    /// Locked for the whole of a reload.
    pub(super) provided: Mutex<Provided>,
    pub(super) reload_failures: AtomicU64,
    /// How many bits of an IPv6 address make a client for the layers.
    pub(super) ipv6_prefix: AtomicU8,
    #[cfg(feature = "dashboard")]
    pub(super) attachment: std::sync::OnceLock<Arc<dyn std::any::Any + Send + Sync>>,
    #[cfg(feature = "state")]
    pub(super) state_file: Option<super::state::StateFile>,
}

#[derive(Default)]
struct SweepTurn {
    rule: usize,
    /// How many rules in a row have had nothing to sweep.
    not_due: usize,
}

/// What the application has provided, which any rules must make do with.
pub(super) struct Provided {
    pub(super) inputs: HashSet<Input>,
    /// In the order in which they apply.
    pub(super) overrides: Vec<Override>,
    can_wait: bool,
    /// Kept so that a reload frees it, and not whichever request lets go of it last.
    replaced: Option<Arc<RuleSet>>,
}

/// A request that is not simply admitted.
pub(crate) struct Undecided {
    plan: Arc<Plan>,
    now: Nanos,
    /// If its only rule has refused it.
    refusal: Option<Refusal>,
}

impl Provided {
    pub(super) fn new(inputs: Vec<Input>) -> Self {
        Self {
            inputs: inputs.into_iter().collect(),
            overrides: Vec::new(),
            can_wait: true,
            replaced: None,
        }
    }

    fn check<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Result<(), RuleError> {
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

impl Engine {
    pub(super) fn new(plans: Plans, services: Services, provided: Provided) -> Self {
        let (sweeps_at, sweep_turn, reload_failures) = Default::default();
        let provided = Mutex::new(provided);
        Self {
            plans,
            services,
            sweeps_at,
            overrides_end_at: Nanos::MAX.into(),
            sweep_turn,
            provided,
            reload_failures,
            ipv6_prefix: DEFAULT_IPV6_PREFIX.into(),
            #[cfg(feature = "dashboard")]
            attachment: std::sync::OnceLock::new(),
            #[cfg(feature = "state")]
            state_file: None,
        }
    }

    /// This comes before the first rules.
    #[cfg(feature = "state")]
    pub(super) fn with_state_file(self, state_file: Option<super::state::StateFile>) -> Self {
        if let Some(file) = &state_file {
            self.plans.set_rules(RuleSet::empty(file.key_hasher()).into());
        }
        Self { state_file, ..self }
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        self.plans.clock.now()
    }

    #[inline(always)]
    pub(super) fn admit(&self, attributes: &impl Attributes) -> Result<Entry, Blocked> {
        self.try_admit(attributes).or_else(|undecided| self.decide(undecided, attributes))
    }

    /// The usual case of [`Self::admit`]. A caller that takes the entry from here does not have to
    /// copy it out of a larger result, which would stall the processor.
    #[inline(always)]
    pub(super) fn try_admit(&self, attributes: &impl Attributes) -> Result<Entry, Undecided> {
        // Read first, so that the processor looks up the plan meanwhile.
        let now = self.now();
        if now >= self.sweeps_at.load(Relaxed) {
            self.sweep(now);
        }
        let plan = self.plans.get(attributes);
        if now >= plan.steps.looks_at.load(Relaxed) {
            sampling::look_at(&plan, attributes, &self.services, now);
        }
        let mut quota = None;
        let verdict = match &plan.steps.shortcut {
            Some(only) => {
                only.decide(attributes, now, attributes.wants_quota().then_some(&mut quota))
            }
            None => plan.steps.list.is_empty().then_some((Verdict::Admit, COMMON_KEY)),
        };
        match verdict {
            Some((Verdict::Admit, _)) => Ok(Entry::started(plan, now, quota)),
            Some((Verdict::Refuse(retry), key)) => {
                Err(Undecided { plan, now, refusal: Some(Refusal::by(0, key, retry, quota)) })
            }
            _ => Err(Undecided { plan, now, refusal: None }),
        }
    }

    #[inline(never)]
    pub(super) fn decide(
        &self,
        Undecided { plan, now, refusal }: Undecided,
        attributes: &impl Attributes,
    ) -> Result<Entry, Blocked> {
        if let Some(refusal) = refusal {
            return Err(Blocked::record(plan, refusal, now));
        }
        let cost = attributes.cost().into();
        let (steps, method, may_wait) = (&*plan.steps, attributes.method(), attributes.may_wait());

        // Keys are read first, because the application's closures must not run under a lock.
        let mut claims = SmallVec::<[Claim; 16]>::new();
        let mut key_values = KeyValues::new();
        for (at, (step, rule)) in steps.list.iter().zip(&steps.rules).enumerate() {
            if !step.methods.overlaps(method) {
                continue;
            }
            let claim = match rule.plain_limit {
                Some(limit) if rule.is_proven.is_raised() => {
                    Some(Claim::new(COMMON_KEY, limit, cost, at as u16))
                }
                _ => self.select(&plan, at, attributes, &mut key_values),
            };
            if let Some(claim) = claim {
                claims.push(claim);
            }
        }

        let request = Request {
            may_wait,
            revocable: may_wait && steps.waits.overlaps(method),
            wants_quota: attributes.wants_quota(),
            key_values: &key_values,
            ..Request::new(now, plan.resource_id())
        };
        let mut entry = Entry::undecided(plan, now);
        entry.decide(&request, &claims)?;
        if !key_values.is_empty() {
            entry.keep_key_values(key_values);
        }
        Ok(entry)
    }

    /// The request's claim on the allowance that it falls under, if the rule applies.
    #[inline]
    fn select(
        &self,
        plan: &Plan,
        at: usize,
        attributes: &impl Attributes,
        key_values: &mut KeyValues,
    ) -> Option<Claim> {
        let StepRule { active, counts, is_proven, .. } = &plan.steps.rules[at];
        let is_related = plan.steps.list[at].role == Role::Count;
        active.has_matched[usize::from(is_related)].raise();
        let subject =
            Subject::new(attributes, plan.resource(), &active.patterns[usize::from(is_related)]);
        let mut value = active.ledger.as_ref().map(|_| KeyValue::default());
        // Related traffic counts whoever sends it: the tests choose who is refused.
        let found = active.selector.select(&subject, !is_related, value.as_mut());
        if let Some(value) = value.filter(|_| !found.is_lumped) {
            key_values.push((at as u16, value));
        }

        let (priority, tenant, lacks_rank) =
            found.allowance.and_then(|_| active.selector.rank(&subject)).unwrap_or_default();
        if found.lacks_key || lacks_rank {
            counts.lacked_key.fetch_add(1, Relaxed);
        } else if is_proven.raise() {
            active.state.has_seen_keys.raise();
            plan.steps.shortcut.as_ref().inspect(|shortcut| _ = shortcut.is_open.raise());
        }
        if found.is_lumped && active.state.has_lumped_requests.raise() {
            plan.report(&[(at as u16, Notice::KeyMissing)], self.now());
        }
        let (key, limit) = found.allowance?;
        let mut claim = Claim {
            priority,
            tenant,
            ..Claim::new(key, limit, attributes.cost().into(), at as u16)
        };
        if active.selector.reads_numbers() {
            let numbers @ [limit, cost] = active.selector.numbers(attributes);
            (claim.limit, claim.cost) = (limit.unwrap_or(claim.limit), cost.unwrap_or(claim.cost));
            for (number, is_seen) in numbers.iter().zip(&active.state.has_seen_numbers) {
                _ = number.is_some() && is_seen.raise();
            }
        }
        Some(claim)
    }

    /// Sweeps one part of one table. So expired keys are freed even if their rule gets no more
    /// requests, and no request does much of the work.
    #[cold]
    fn sweep(&self, now: Nanos) {
        self.end_overrides(now);
        let Some(mut turn) = self.sweep_turn.try_lock() else { return };
        let set = self.plans.rules();
        let tables = set.rules.len() + set.removed.len();
        for _ in 0..MAX_TABLES_FOR_A_SWEEP {
            if turn.not_due >= tables {
                turn.not_due = 0;
                // A removed rule must give up its memory before a flood can use up the rest.
                let keeps_any = set.removed.iter().any(|(_, until)| now < *until);
                let pause = if keeps_any { SECOND / 50 } else { SECOND };
                return self
                    .sweeps_at
                    .store((now + pause).min(self.overrides_end_at.load(Relaxed)), Relaxed);
            }
            // In turns, or at low traffic a large table would always be due and starve the rest.
            turn.rule = (turn.rule + 1) % tables;
            let has_swept = match turn.rule.checked_sub(set.rules.len()).map(|at| &set.removed[at])
            {
                None => set.rules[turn.rule].gate.sweep(now),
                Some((removed, until)) if now >= *until || self.services.budget.is_wanted() => {
                    removed.gate.clear(1)
                }
                Some((removed, _)) => removed.gate.sweep(now),
            };
            if has_swept {
                turn.not_due = 0;
                return;
            }
            turn.not_due += 1;
        }
    }

    /// The version of the rules that would follow the present one. Overrides that don't fit it are told why.
    pub(super) fn compile(
        &self,
        provided: &Provided,
        rules: Rules,
        overrides: &mut [Override],
    ) -> Result<RuleSet, RuleError> {
        let (old, clock) = (self.plans.rules(), &self.plans.clock);
        let compile = |rules: Rules| {
            provided.check(rules.iter()).and_then(|()| old.next(rules, &self.services, clock))
        };
        Ok(overrides::apply(compile(rules)?, overrides, |rules| compile(rules.checked()?)))
    }

    /// Ends the overrides whose time is up. It leaves them to a later request while a reload is under way.
    pub(super) fn end_overrides(&self, now: Nanos) {
        let is_due = now >= self.overrides_end_at.load(Relaxed);
        let Some(mut provided) = is_due.then(|| self.provided.try_lock()).flatten() else { return };
        let ended: Vec<_> = provided.overrides.extract_if(.., |it| it.until <= now).collect();
        let result = self.install(provided, self.plans.rules().loaded());
        for Override { rule, .. } in ended.into_iter().filter(|_| result.is_ok()) {
            self.services.events.emit(&Event::OverrideEnded { rule: rule.into() });
        }
    }

    /// Returns the rules that were in force before, and those that are now.
    pub(super) fn install(
        &self,
        mut provided: MutexGuard<'_, Provided>,
        rules: Rules,
    ) -> Result<[Arc<RuleSet>; 2], RuleError> {
        let mut overrides = provided.overrides.clone();
        self.overrides_end_at
            .store(overrides.iter().map(|it| it.until).min().unwrap_or(Nanos::MAX), Relaxed);
        let (old, new) =
            (self.plans.rules(), Arc::new(self.compile(&provided, rules, &mut overrides)?));
        let before: HashMap<_, _> = old.with_tables().map(|it| (it.state.rank, it)).collect();
        for active in &new.rules {
            if let Some(before) = before.get(&active.state.rank) {
                before.gate.hand_over(&*active.gate, self.now());
                *active.state.latest.lock() =
                    Some((Arc::downgrade(&active.gate), active.selector.limit));
                before.is_replaced.raise();
            }
        }
        #[cfg(feature = "state")]
        self.state_file.as_ref().inspect(|file| file.follow(&new));
        self.plans.set_rules(new.clone());

        let kept: HashSet<_> = new.with_tables().map(|active| active.state.rank).collect();
        let dropped = before.iter().filter(|(rank, _)| !kept.contains(rank));
        dropped.for_each(|(_, active)| _ = active.gate.clear(usize::MAX));
        for (removed, _) in new.removed.iter().take_while(|_| self.services.budget.is_wanted()) {
            removed.gate.clear(usize::MAX);
        }
        self.sweeps_at.store(0, Relaxed);
        let dormant = overrides::describe_dormant(&overrides);
        (provided.replaced, provided.overrides) = (Some(old.clone()), overrides);
        drop(provided);
        match dormant {
            Some(message) => {
                self.services.events.set_note(DiagnosticKind::OverrideNotApplied, message)
            }
            None => self.services.events.clear_note(DiagnosticKind::OverrideNotApplied),
        }
        Ok([old, new])
    }

    /// Refuses, now and in later reloads, the rules that make a request wait.
    pub(super) fn forbid_waiting(&self) -> Result<(), RuleError> {
        let mut provided = self.provided.lock();
        let could_wait = mem::replace(&mut provided.can_wait, false);
        let checked = provided.check(self.plans.rules().rules.iter().map(|active| &active.rule));
        checked.inspect_err(|_| provided.can_wait = could_wait)
    }
}
