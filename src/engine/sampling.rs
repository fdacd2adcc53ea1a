//! Learning who a rule's clients are, from a sample of its requests.
//!
//! The sample is bounded in time, so at low traffic it has every request, and at high traffic it costs
//! each of them next to nothing. A client that sends many is sure to be in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Attributes;
use super::chain::Role;
use super::permits::Claim;
use super::plan::{Plan, StepRule};
use super::rule_set::Services;
use super::selector::Subject;
use crate::clock::{Nanos, SECOND, nanos};
use crate::control::{BreakerState, Status};
use crate::rule::KeyValue;
use crate::store::{Budget, ClientName};

/// For each thread and rule: the time between samples, and how many may come at once.
const SAMPLE_EVERY: Nanos = SECOND / 500;
const BURST: u64 = 128;

/// How full a key is, where 1 is spent. One that is held comes before all others.
pub(super) fn fullness(status: &Status, now: Nanos) -> f32 {
    match (status.usage, status.breaker) {
        _ if now < status.held_until => 1e6,
        (Some(usage), _) => usage.used as f32 / usage.limit.max(1) as f32,
        (None, Some(BreakerState::Open | BreakerState::HalfOpen)) => 1.0,
        (None, _) => 0.0,
    }
}

/// Looks at who has sent a request, before that is decided.
pub(super) fn sample(plan: &Plan, attributes: &impl Attributes, services: &Services, now: Nanos) {
    let (steps, mut next_at) = (&*plan.steps, Nanos::MAX);
    for (at, rule) in steps.rules.iter().enumerate().filter(|(_, it)| it.active.rule.by().is_some())
    {
        let is_sampled = take_sample(&rule.counts.sampled_until, now);
        let is_pending = rule.active.state.pending.are_any(now);
        next_at = next_at.min(if is_pending { 0 } else { due_at(&rule.counts.sampled_until) });
        if let Some(sender) =
            (is_sampled || is_pending).then(|| Sender::of(plan, at, attributes)).flatten()
        {
            if is_pending {
                rule.active.catch_up(sender.id(services), &sender.claim, now);
            }
            if is_sampled {
                note(rule, &sender.claim, now, &services.name_budget, || sender.name(services));
            }
        }
    }
    steps.next_sample_at.store(next_at, Relaxed);
}

/// Names the client that a rule has just refused, if the sample has missed it.
#[inline]
pub(super) fn name_refused(
    plan: &Plan,
    attributes: &impl Attributes,
    services: &Services,
    now: Nanos,
) {
    #[cold]
    fn name(plan: &Plan, attributes: &impl Attributes, services: &Services, now: Nanos) {
        plan.steps.lacks_name.store(false, Relaxed);
        if take_sample(&plan.steps.named_until, now) {
            for sender in
                (0..plan.steps.list.len()).filter_map(|at| Sender::of(plan, at, attributes))
            {
                sender
                    .rule
                    .counts
                    .most_refused
                    .lock()
                    .name(sender.claim.key, || sender.name(services));
            }
        }
    }
    if plan.steps.lacks_name.load(Relaxed) {
        name(plan, attributes, services, now);
    }
}

/// `used_until` is how far the samples so far have used up their time.
fn due_at(used_until: &AtomicU64) -> Nanos {
    used_until.load(Relaxed).saturating_sub(BURST * SAMPLE_EVERY)
}

fn take_sample(used_until: &AtomicU64, now: Nanos) -> bool {
    let is_due = now >= due_at(used_until);
    if is_due {
        used_until.store(used_until.load(Relaxed).max(now) + SAMPLE_EVERY, Relaxed);
    }
    is_due
}

/// Who has sent a request, to one rule with a key.
struct Sender<'a, A> {
    rule: &'a StepRule,
    subject: Subject<'a, A>,
    claim: Claim,
    /// `None` if the request lacks the key.
    value: Option<KeyValue>,
}

impl<'a, A: Attributes> Sender<'a, A> {
    fn of(plan: &'a Plan, at: usize, attributes: &'a A) -> Option<Self> {
        let (step, rule) = (&plan.steps.list[at], &plan.steps.rules[at]);
        rule.active.rule.by().filter(|_| step.methods.overlaps(attributes.method()))?;
        let (is_related, mut value) = (step.role == Role::Count, KeyValue::default());
        let subject = Subject::new(
            attributes,
            plan.resource(),
            &rule.active.patterns[usize::from(is_related)],
        );
        let found = rule.active.selector.select(&subject, !is_related, Some(&mut value));
        let (key, limit) = found.allowance?;
        Some(Self {
            rule,
            subject,
            claim: Claim::new(key, limit, 0, 0),
            value: (!found.is_lumped).then_some(value),
        })
    }

    fn id(&self, services: &Services) -> u128 {
        services.client_id(self.claim.key, self.value.as_ref().unwrap_or(&KeyValue::default()))
    }

    /// This reads only what the rule has read already, so it runs none of the application's code.
    fn name(&self, services: &Services) -> ClientName {
        let label = self.value.as_ref().map(|_| self.rule.active.selector.label_of(&self.subject));
        ClientName {
            id: self.id(services),
            label: label.unwrap_or_default(),
            limit: self.claim.limit,
        }
    }
}

fn note(
    StepRule { active, counts, .. }: &StepRule,
    claim: &Claim,
    now: Nanos,
    budget: &Arc<Budget>,
    name: impl Fn() -> ClientName,
) {
    let mut status = active.gate.key_status(claim, now, false);
    if let Some(usage) = &mut status.usage {
        usage.used += 1;
    }
    // Clients of whom nothing is known, as under a breaker, take turns.
    let fullness = fullness(&status, now).max(f32::EPSILON);
    counts.most_refused.lock().name(claim.key, &name);
    active.state.fullest.lock().offer(
        claim.key,
        fullness,
        (now, nanos(active.rule.memory())),
        budget,
        &name,
    );
}
