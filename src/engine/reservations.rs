//! What a request does to its allowances after it was admitted: settling a cost, and passing on an
//! upstream's wish to be left alone.

use std::sync::Arc;
use std::time::Duration;

use super::permits::{Claim, Reservation};
use super::plan::Plan;
use super::{DiagnosticKind, Entry};
use crate::clock::{Nanos, nanos};
use crate::control::{Change, Notice, Request};
use crate::rule::{KeyValue, MAX_AMOUNT};

/// A request's reservations, apart from its entry, so that they can be settled however that ends.
pub(crate) struct Reservations {
    plan: Arc<Plan>,
    list: Vec<Reservation>,
    key_values: Vec<(u16, KeyValue)>,
}

impl Reservations {
    /// Runs none of the application's code.
    pub(crate) fn settle(&mut self, number: &str, actual: u64) {
        settle(&self.plan, &mut self.list, &self.key_values, number, actual);
    }

    /// Something that checks a number's name later, where no lock is held.
    pub(crate) fn name_check(&self) -> impl FnOnce(&str) + use<> {
        let plan = self.plan.clone();
        move |number| check_name(&plan, number)
    }
}

impl Entry {
    /// Replaces the call's estimate of a named number with the true amount, for each rule that has
    /// that number as its [cost](crate::Limit::cost).
    ///
    /// A surplus comes back, and an excess is owed. To settle again replaces the amount again.
    ///
    /// ```
    /// use tower_sentinel::{Limit, Sentinel};
    ///
    /// let sentinel = Sentinel::builder(Limit::per_minute(1000).cost("tokens")).number("tokens").build()?;
    /// let chat = |estimate| sentinel.call("chat").number("tokens", estimate).enter();
    ///
    /// let mut entry = chat(900)?;
    /// assert!(chat(500).is_err());
    /// entry.settle("tokens", 300);
    /// assert!(chat(500).is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle(&mut self, number: &str, actual: u64) {
        if let Some(extras) = self.permits.extras.as_mut().filter(|it| !it.reservations.is_empty())
        {
            settle(&self.plan, &mut extras.reservations, &extras.key_values, number, actual);
            check_name(&self.plan, number);
        }
    }

    /// A copy of the reservations, if any can be settled. The entry's own must then not be.
    pub(crate) fn reservations(&self) -> Option<Reservations> {
        let extras = self.permits.extras.as_deref()?;
        extras
            .reservations
            .iter()
            .any(|it| self.plan.rule(it.claim.step).rule.cost().is_some())
            .then(|| Reservations {
                plan: self.plan.clone(),
                list: extras.reservations.clone(),
                key_values: extras.key_values.clone(),
            })
    }

    #[inline]
    pub(crate) fn has_reservations(&self) -> bool {
        self.permits.extras.as_ref().is_some_and(|extras| !extras.reservations.is_empty())
    }

    /// Holds the allowances of the rules that obey `Retry-After`.
    pub(crate) fn retry_after(&self, wait: Duration) {
        let Some(extras) = self.permits.extras.as_deref().filter(|_| !wait.is_zero()) else {
            return;
        };
        for reservation @ Reservation { claim, .. } in &extras.reservations {
            if let Some(cap) = self.plan.rule(claim.step).rule.scope.obey_retry_after {
                let (now, time) = (self.clock().now(), nanos(wait.min(cap)));
                change(
                    &self.plan,
                    reservation,
                    &extras.key_values,
                    now,
                    Change::Hold { until: now + time },
                );
                self.plan.report(&[(claim.step, Notice::Held(time))], now);
            }
        }
    }
}

fn change(
    plan: &Plan,
    reservation: &Reservation,
    key_values: &[(u16, KeyValue)],
    now: Nanos,
    change: Change,
) {
    let request = Request { key_values, ..Request::new(now, plan.resource_id()) };
    let (active, claim) = (plan.rule(reservation.claim.step), reservation.claim);
    // A long request may have outlived its version of the rule.
    let latest =
        active.is_replaced.is_raised().then(|| active.state.latest.lock().clone()).flatten();
    match latest.and_then(|(gate, amount)| Some((gate.upgrade()?, amount))) {
        Some((gate, amount)) => {
            let limit = if claim.limit == active.selector.limit { amount } else { claim.limit };
            gate.change(
                &Reservation { claim: Claim { limit, ..claim }, ..*reservation },
                &request,
                change,
            );
        }
        None => active.gate.change(reservation, &request, change),
    }
}

fn settle(
    plan: &Plan,
    list: &mut [Reservation],
    key_values: &[(u16, KeyValue)],
    number: &str,
    actual: u64,
) {
    let (now, actual) = (plan.steps.clock.now(), actual.min(MAX_AMOUNT));
    for it in list.iter_mut().filter(|it| plan.rule(it.claim.step).rule.cost() == Some(number)) {
        let (estimate, reservation) = (it.claim.cost, *it);
        let apply = |each| change(plan, &reservation, key_values, now, each);
        let (within, beyond) = (actual.min(estimate), actual.saturating_sub(estimate));
        if beyond > it.excess {
            apply(Change::Spend(beyond - it.excess));
            it.spent_at = if it.excess == 0 { now } else { it.spent_at };
        } else if beyond < it.excess {
            apply(Change::Credit { amount: it.excess - beyond, spent_at: it.spent_at });
        }
        if let Some(ticket) = it.ticket.filter(|_| within < estimate) {
            apply(Change::Refund(ticket, estimate - within));
        }
        (it.claim.cost, it.excess) = (within, beyond);
    }
}

/// The plan must have a rule.
fn check_name(plan: &Plan, number: &str) {
    if !plan.steps.costs.contains(number) {
        plan.rule(0).events.note_once(DiagnosticKind::NumberMissing, || {
            format!(
                "The number {number:?} was settled, but no rule has it as its cost. If it is \
                 misspelt, the estimate stands."
            )
        });
    }
}
