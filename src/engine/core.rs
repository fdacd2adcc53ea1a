//! The decision on one request.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::chain::{Refusal, Role};
use super::permits::Claim;
use super::plan::{Plan, StepRule};
use super::plan_cache::Plans;
use super::provided::Provided;
#[cfg(feature = "state")]
use super::rule_set::RuleSet;
use super::rule_set::Services;
use super::selector::Subject;
use super::{Attributes, Blocked, Entry, sampling};
use crate::clock::{Nanos, SECOND};
use crate::control::{Notice, Request, Usage, Verdict};
use crate::rule::{DEFAULT_IPV6_PREFIX, KeyValue, RuleError};
use crate::store::COMMON_KEY;
use crate::sync::Mutex;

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

/// A request that is simply admitted. This fits in registers, where copying a whole entry out of a
/// result would stall the processor.
pub(crate) struct Admitted {
    plan: Arc<Plan>,
    now: Nanos,
}

impl Admitted {
    #[inline(always)]
    pub(crate) fn start(self, quota: &Option<Usage>) -> Entry {
        Entry::started(self.plan, self.now, quota)
    }
}

/// A request that is not simply admitted.
pub(crate) struct Undecided {
    plan: Arc<Plan>,
    now: Nanos,
    so_far: SoFar,
}

enum SoFar {
    /// It is to sweep a table, or to show who has sent it.
    HasChores,
    NeedsChain,
    /// By its only rule.
    IsRefused(Refusal),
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
        let mut quota = None;
        match self.try_admit(attributes, &mut quota) {
            Ok(admitted) => Ok(admitted.start(&quota)),
            Err(undecided) => self.decide(undecided, attributes),
        }
    }

    /// The usual case of [`Self::admit`]. It fills in `quota`, if the request wants that.
    #[inline(always)]
    pub(super) fn try_admit(
        &self,
        attributes: &impl Attributes,
        quota: &mut Option<Usage>,
    ) -> Result<Admitted, Undecided> {
        // Read first, so that the processor looks up the plan meanwhile.
        let now = self.now();
        let plan = self.plans.get(attributes);
        if now >= self.sweeps_at.load(Relaxed) || now >= plan.steps.next_sample_at.load(Relaxed) {
            return Err(Undecided { plan, now, so_far: SoFar::HasChores });
        }
        Self::take_shortcut(plan, now, attributes, quota)
    }

    #[inline(always)]
    fn take_shortcut(
        plan: Arc<Plan>,
        now: Nanos,
        attributes: &impl Attributes,
        quota: &mut Option<Usage>,
    ) -> Result<Admitted, Undecided> {
        let verdict = match &plan.steps.shortcut {
            Some(only) => {
                only.decide(attributes, now, attributes.wants_quota().then_some(&mut *quota))
            }
            None => plan.steps.list.is_empty().then_some((Verdict::Admit, COMMON_KEY)),
        };
        match verdict {
            Some((Verdict::Admit, _)) => Ok(Admitted { plan, now }),
            Some((Verdict::Refuse(retry), key)) => Err(Undecided {
                plan,
                now,
                so_far: SoFar::IsRefused(Refusal::by(0, key, retry, *quota)),
            }),
            _ => Err(Undecided { plan, now, so_far: SoFar::NeedsChain }),
        }
    }

    #[cold]
    #[inline(never)]
    fn decide_after_chores(
        &self,
        mut plan: Arc<Plan>,
        now: Nanos,
        attributes: &impl Attributes,
    ) -> Result<Entry, Blocked> {
        if now >= self.overrides_end_at.load(Relaxed) {
            self.end_overrides(now);
            plan = self.plans.get(attributes);
        }
        if now >= self.sweeps_at.load(Relaxed) {
            self.sweep(now);
        }
        if now >= plan.steps.next_sample_at.load(Relaxed) {
            sampling::sample(&plan, attributes, &self.services, now);
        }
        let mut quota = None;
        match Self::take_shortcut(plan, now, attributes, &mut quota) {
            Ok(admitted) => Ok(admitted.start(&quota)),
            Err(undecided) => self.decide(undecided, attributes),
        }
    }

    #[inline(never)]
    pub(super) fn decide(
        &self,
        Undecided { plan, now, so_far }: Undecided,
        attributes: &impl Attributes,
    ) -> Result<Entry, Blocked> {
        match so_far {
            SoFar::HasChores => return self.decide_after_chores(plan, now, attributes),
            SoFar::IsRefused(refusal) => {
                let blocked = Blocked::record(plan, refusal, now);
                sampling::name_refused(&blocked.plan, attributes, &self.services, now);
                return Err(blocked);
            }
            SoFar::NeedsChain => {}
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
        let decided = entry.decide(&request, &claims);
        sampling::name_refused(&entry.plan, attributes, &self.services, now);
        decided?;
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

    /// Refuses, now and in later reloads, the rules that make a request wait.
    pub(super) fn forbid_waiting(&self) -> Result<(), RuleError> {
        let mut provided = self.provided.lock();
        let could_wait = mem::replace(&mut provided.can_wait, false);
        let checked = provided.check(self.plans.rules().rules.iter().map(|active| &active.rule));
        checked.inspect_err(|_| provided.can_wait = could_wait)
    }
}
