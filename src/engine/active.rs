//! A rule that is in force, and what it has to tell.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::chain::Gate;
use super::cluster::Ledger;
use super::events::EventBus;
use super::gate::NO_RESOURCE;
use super::permits::Claim;
use super::rule_state::{Flag, RuleCounts, RuleState};
use super::selector::Selector;
use super::{BreakerEvent, Diagnostic, DiagnosticKind, Event};
use crate::clock::Nanos;
use crate::control::{BreakerState, Change, Inquiry, Notice, Request, Status};
use crate::rule::{Algorithm, Pattern, Rule, RuleKind};

const CANNOT_WAIT: &str = "Calls are refused because `enter` can't wait for Redis. Use \
    `enter_async` for resources with a cluster rule, or `enter_blocking` outside async code.";

const SLOT_NOT_HELD: &str = "A connection was upgraded, as to a WebSocket, and its slot was given \
    back at once, so open sockets are not limited. Have the handler take an `Admission`, and move \
    it into the socket's task.";

const TABLE_FULL: &str = "The table of keys has been full, so new keys were limited by an estimate \
    and may have been refused early. If they are real clients, raise `max_keys`, or \
    `max_key_memory` if memory is short too.";

const MEMORY_SHORT: &str = "The rules' keys have needed more memory than they may take, so some \
    were counted in coarser buckets or by an estimate, and may have been refused early. If they \
    are real clients, raise `max_key_memory`.";

pub(super) struct ActiveRule {
    pub(super) name: Arc<str>,
    pub(super) rule: Rule,
    pub(super) algorithm: Algorithm,
    /// The rule's own pattern, and then that of the traffic that it relates to.
    pub(super) patterns: Vec<Pattern>,
    /// One for each of the patterns.
    pub(super) has_matched: Arc<[Flag; 2]>,
    pub(super) selector: Selector,
    pub(super) gate: Arc<dyn Gate>,
    /// Whether a later version has taken over its table.
    pub(super) is_replaced: Flag,
    pub(super) state: Arc<RuleState>,
    pub(super) ledger: Option<Arc<Ledger>>,
    pub(super) events: Arc<EventBus>,
}

/// Stays the same for as long as a rule keeps its allowances.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Generation {
    load_order: (u64, usize),
    is_cluster: bool,
}

impl ActiveRule {
    pub(super) fn generation(&self) -> Generation {
        Generation { load_order: self.state.load_order, is_cluster: self.rule.is_cluster() }
    }

    /// The flags for the rule's next version. A changed pattern has to prove itself anew.
    pub(super) fn has_matched(&self, patterns: &[Pattern]) -> Arc<[Flag; 2]> {
        let same = |(a, b): (&Pattern, &Pattern)| {
            a.methods == b.methods && (a.text == b.text || a.canonical() == b.canonical())
        };
        if self.patterns.iter().zip(patterns).all(same) {
            self.has_matched.clone()
        } else {
            Arc::default()
        }
    }

    /// Whether it may have counted anything that should outlast its removal.
    pub(super) fn has_state(&self) -> bool {
        matches!(self.rule.kind(), RuleKind::Rate | RuleKind::InFlight | RuleKind::Breaker)
            && (self.has_matched.iter().any(Flag::is_raised) || self.state.was_set.is_raised())
    }

    pub(super) fn sum(&self, count: impl Fn(&RuleCounts) -> u64) -> u64 {
        let mut sum = 0;
        self.state.counts.for_each(|counts| sum += count(counts));
        sum
    }

    /// `counter` is the one of `counts` for the rule's mode. Says whether the client is listed, but has no name.
    #[inline]
    pub(super) fn count_refusal(
        &self,
        counts: &RuleCounts,
        counter: &AtomicU64,
        key: u64,
        now: Nanos,
    ) -> bool {
        counter.fetch_add(1, Relaxed);
        counts.refused_at.store(now + 1, Relaxed);
        let name = || Some(self.state.fullest.lock().iter().find(|it| it.0 == key)?.1.clone());
        self.rule.by().is_some() && counts.most_refused.lock().add(key, now, name)
    }

    /// Makes the changes that have waited for this client to be found.
    pub(super) fn catch_up(&self, client: u128, claim: &Claim, now: Nanos) {
        for change in self.state.pending.take(client, now) {
            let inquiry = Inquiry { change: Some(change), ..Inquiry::default() };
            self.gate.inquire(claim, &Request::new(now, NO_RESOURCE), inquiry);
        }
    }

    pub(super) fn hold(&self, key: u64, until: Nanos, now: Nanos) {
        // Redis would need the key's value.
        if !self.rule.is_cluster() {
            let inquiry = Inquiry { change: Some(Change::Hold { until }), ..Inquiry::default() };
            self.gate.inquire(
                &Claim::new(key, self.selector.limit, 0, 0),
                &Request::new(now, NO_RESOURCE),
                inquiry,
            );
            self.state.was_set.raise();
        }
    }

    /// Emits an event for what has happened, unless that would flood.
    pub(super) fn report(&self, notice: Notice, resource: &Arc<str>, now: Nanos) {
        let (state, names) = (&self.state, || (self.name.clone(), resource.clone()));
        let fault = |kind, message: &str| Event::Diagnostic(self.diagnostic(kind, message));
        self.events.emit(&match notice {
            Notice::Refused(_) | Notice::RefusedInShadow(_) if state.refusals.allows(now, 1) => {
                let (rule, resource) = names();
                Event::Refusing { rule, resource, shadow: self.rule.is_shadow() }
            }
            Notice::Breaker(new) => {
                let (rule, resource) = names();
                let event = Event::Breaker(BreakerEvent {
                    rule,
                    resource,
                    state: new,
                    shadow: self.rule.is_shadow(),
                });
                if !state.changes.allows(now, 10) {
                    return self.events.send(&event);
                }
                event
            }
            Notice::Held(time) => {
                let event =
                    Event::Held { rule: self.name.clone(), time: Duration::from_nanos(time) };
                if !state.holds.allows(now, 10) {
                    return self.events.send(&event);
                }
                event
            }
            Notice::TableFull if state.overflows.allows(now, 1) => {
                fault(DiagnosticKind::KeyTableFull, TABLE_FULL)
            }
            Notice::CannotWait if state.could_not_wait.raise() => {
                fault(DiagnosticKind::CannotWait, CANNOT_WAIT)
            }
            Notice::SlotNotHeld if state.has_unheld_slots.raise() => {
                fault(DiagnosticKind::SlotNotHeld, SLOT_NOT_HELD)
            }
            Notice::KeyMissing => fault(DiagnosticKind::KeyMissing, &self.lumped_requests()),
            Notice::MemoryShort => {
                let kind = DiagnosticKind::KeyMemoryShort;
                return self.events.note_once(kind, || MEMORY_SHORT.into());
            }
            _ => return,
        });
    }

    /// A look at a breaker can find calls that hang, and so open it.
    pub(super) fn report_found(&self, status: &Status, now: Nanos) {
        if status.has_opened {
            self.report(Notice::Breaker(BreakerState::Open), &self.rule.resource().into(), now);
        }
    }

    fn diagnostic(&self, kind: DiagnosticKind, message: impl Into<String>) -> Diagnostic {
        Diagnostic { kind, rule: Some(self.name.clone()), message: message.into() }
    }

    fn keys(&self) -> String {
        self.rule.keys().map(|(_, key)| key.to_string()).collect::<Vec<_>>().join(", ")
    }

    fn lumped_requests(&self) -> String {
        format!(
            "Requests that lack the key ({}) or give it twice share one allowance. If they should \
             have it, check its spelling, and that whatever adds it, such as authentication, is \
             outside this layer.",
            self.keys()
        )
    }

    pub(super) fn diagnose(&self, now: Nanos, found: &mut Vec<Diagnostic>) {
        let mut report = |kind, message: &str| found.push(self.diagnostic(kind, message));
        for (pattern, has_matched) in self.patterns.iter().zip(&*self.has_matched) {
            if !has_matched.is_raised() {
                let message = format!(
                    "No request has matched {:?} yet. If some should have, check the pattern and \
                     its method, and that it is not exempt.",
                    pattern.text
                );
                report(DiagnosticKind::NeverMatched, &message);
            }
        }
        if self.state.could_not_wait.is_raised() {
            report(DiagnosticKind::CannotWait, CANNOT_WAIT);
        }
        if self.state.has_unheld_slots.is_raised() {
            report(DiagnosticKind::SlotNotHeld, SLOT_NOT_HELD);
        }
        if self.rule.kind() == RuleKind::System && self.gate.status(now).is_blind {
            let message = "The signal can no longer be read, so its last value stands.";
            report(DiagnosticKind::SignalUnreadable, message);
        }
        if self.gate.key_counts().is_some_and(|(_, overflowed)| overflowed > 0) {
            report(DiagnosticKind::KeyTableFull, TABLE_FULL);
        }

        let numbers = self.rule.limit().map(|limit| [&limit.named_amount, &limit.cost]);
        for (number, is_seen) in numbers.into_iter().flatten().zip(&self.state.has_seen_numbers) {
            if let Some(name) = number
                && self.has_matched[0].is_raised()
                && !is_seen.is_raised()
            {
                report(
                    DiagnosticKind::NumberMissing,
                    &format!("No request so far has had the number {name:?}."),
                );
            }
        }
        let lacked = self.sum(|counts| counts.lacked_key.load(Relaxed));
        if lacked == 0 || !self.selector.reads_keys() {
            return;
        }
        if self.state.has_lumped_requests.is_raised() {
            report(
                DiagnosticKind::KeyMissing,
                &format!("{} So far: {lacked}.", self.lumped_requests()),
            );
        } else if !self.state.has_seen_keys.is_raised() {
            let keys = self.keys();
            let message =
                format!("No request so far has had all the keys that the rule reads ({keys}).");
            report(DiagnosticKind::KeyMissing, &message);
        }
    }
}
