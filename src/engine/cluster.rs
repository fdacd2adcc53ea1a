//! Cluster rules, and the requests that are admitted only if Redis agrees.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::Attributes;
use super::active::ActiveRule;
use super::plan::Plan;
use super::selector::{Given, Subject};
use super::sentinel::Engine;
use crate::cluster::{Answer, PENDING, identities};
use crate::control::{Binding, Chain, End, Hold, Holds, Refusal, Request};

/// Puts each cluster rule's gate before its local one.
pub(super) fn connect(engine: &Engine, rules: &mut [ActiveRule]) {
    let Some(link) = &engine.link else { return };
    let identities = identities(rules.iter().map(|active| &active.rule));
    for (active, identity) in rules.iter_mut().zip(identities) {
        if let Some(identity) = identity {
            let (local, clock) = (active.gate.clone(), engine.clock.clone());
            let gate = Arc::new(active.life.cluster.gate(
                &active.rule,
                identity,
                local,
                link.clone(),
                clock,
            ));
            (active.gate, active.cluster) = (gate.clone(), Some(gate));
        }
    }
}

/// The questions that one request has put to Redis.
#[derive(Default)]
pub(super) struct Errands(Vec<Errand>);

struct Errand {
    hold: Hold,
    answer: oneshot::Receiver<Answer>,
    deadline: Instant,
}

impl Errands {
    pub(super) fn send(
        plan: &Plan,
        holds: &Holds,
        request: &Request<'_>,
        resource: &str,
        attributes: &impl Attributes,
    ) -> Self {
        let send = |hold: &Hold| {
            let step = &plan.steps[usize::from(hold.position)];
            let (rule, gate) = (&step.rule, step.rule.cluster.as_ref()?);
            let answer = gate.ask(&hold.claim(&step.station), request, |digest| {
                let subject = Subject { attributes, resource, pattern: &rule.patterns[0] };
                let given = rule
                    .rule
                    .scope
                    .by
                    .as_ref()
                    .map(|key| rule.selector.identify(key, &subject, digest));
                matches!(given, Some(Given::Once { .. }))
            });
            Some(Errand { hold: *hold, answer, deadline: gate.link().deadline() })
        };
        Self(holds.iter().filter(|hold| hold.ticket == PENDING).filter_map(send).collect())
    }

    /// Waits for the answers, and then decides as one chain would have.
    pub(super) async fn conclude(
        &mut self,
        plan: &Plan,
        cost: u32,
        holds: &mut Holds,
        quota: &mut Option<Binding>,
    ) -> Option<Refusal> {
        let mut answers = Vec::with_capacity(self.0.len());
        for Errand { hold, answer, deadline } in self.0.drain(..) {
            let answer = timeout_at(deadline, answer).await;
            if let (Err(_), Some(gate)) = (&answer, &plan.rule(hold.position).cluster) {
                gate.link().missed_deadline();
            }
            answers.push((hold, answer.ok().and_then(Result::ok)));
        }

        let past = Request::past(plan.clock.now(), cost, plan.resource());
        let request = Request { revocable: true, wants_quota: quota.is_some(), ..past };
        let mut chain = Chain::new(&request, &[], holds);
        // A later answer may still refuse, so what is taken here must be held.
        (chain.quota, chain.waits_later) = (*quota, true);
        for (pending, answer) in answers {
            let step = &plan.steps[usize::from(pending.position)];
            if !matches!(answer, Some(Answer::Granted(_))) {
                chain.holds.retain(|hold| {
                    let is_this_rules = hold.position == pending.position;
                    if is_this_rules {
                        hold.release(&step.station, &request, End::Withdrawn);
                    }
                    !is_this_rules
                });
            }
            if let Some(gate) = &step.rule.cluster {
                gate.conclude(&pending.claim(&step.station), &mut chain, answer);
            }
        }
        *quota = chain.quota;
        chain.refusal
    }
}
