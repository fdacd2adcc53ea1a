//! Learning who a rule's clients are, from a sample of its requests.
//!
//! The sample is bounded in time, so at low traffic it has every request, and at high traffic it costs
//! each of them next to nothing. A client that sends many is sure to be in it.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Attributes;
use super::chain::Role;
use super::permits::Claim;
use super::plan::{Plan, StepRule};
use super::rule_set::Services;
use super::selector::Subject;
use crate::clock::{Nanos, SECOND, nanos};
use crate::control::{BreakerState, Status};
use crate::rule::{KeyValue, Label};
use crate::store::{Budget, ClientName};

/// For each thread and set of matching rules: the time between samples, and how many may come at once.
const SAMPLE_EVERY: Nanos = SECOND / 4000;
const BURST: u64 = 256;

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
pub(super) fn look_at(plan: &Plan, attributes: &impl Attributes, services: &Services, now: Nanos) {
    let steps = &*plan.steps;
    let due_at = |sampled_until: Nanos| sampled_until.saturating_sub(BURST * SAMPLE_EVERY);
    let mut sampled_until = steps.sampled_until.load(Relaxed);
    let is_sampled = now >= due_at(sampled_until);
    if is_sampled {
        sampled_until = sampled_until.max(now) + SAMPLE_EVERY;
        steps.sampled_until.store(sampled_until, Relaxed);
    }
    let mut has_pending = false;
    for (step, rule) in steps.list.iter().zip(&steps.rules) {
        let is_pending = rule.active.state.pending.are_any(now);
        has_pending |= is_pending;
        if (is_sampled || is_pending)
            && rule.active.rule.by().is_some()
            && step.methods.overlaps(attributes.method())
        {
            let is_related = step.role == Role::Count;
            let subject = Subject::new(
                attributes,
                plan.resource(),
                &rule.active.patterns[usize::from(is_related)],
            );
            let mut value = KeyValue::default();
            let found = rule.active.selector.select(&subject, !is_related, Some(&mut value));
            let Some((key, limit)) = found.allowance else { continue };
            let value = if found.is_lumped { KeyValue::default() } else { value };
            let (id, claim) =
                (LazyCell::new(|| services.client_id(key, &value)), Claim::new(key, limit, 0, 0));
            if is_pending {
                rule.active.catch_up(*id, &claim, now);
            }
            if is_sampled {
                let label = || {
                    if found.is_lumped {
                        Label::default()
                    } else {
                        rule.active.selector.label_of(&subject)
                    }
                };
                note(rule, &claim, now, &services.name_budget, || ClientName {
                    id: *id,
                    label: label(),
                    limit,
                });
            }
        }
    }
    steps.looks_at.store(if has_pending { 0 } else { due_at(sampled_until) }, Relaxed);
}

/// `name` reads only what the rule has read already, so it runs none of the application's code.
fn note(
    StepRule { active, counts, .. }: &StepRule,
    claim: &Claim,
    now: Nanos,
    budget: &Arc<Budget>,
    name: impl Fn() -> ClientName,
) {
    let mut status = active.gate.glance(claim, now, false);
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
