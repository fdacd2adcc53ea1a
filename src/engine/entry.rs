use std::sync::Arc;
use std::{fmt, thread};

use super::extras::Extras;
use super::plan::Plan;
use super::wait::wait;
use super::{Blocked, Quota};
use crate::clock::Nanos;
use crate::control::{End, Outcome, Request, Stage};
use crate::stats::Observation;

/// An admitted call. Dropping it ends the call, on any thread.
///
/// The call counts as a success unless [`finish`](Self::finish) says otherwise, or a panic is
/// what drops it.
///
/// ```
/// use tower_sentinel::{Breaker, Outcome, Sentinel};
///
/// # fn charge() -> Result<(), &'static str> { Err("declined") }
/// let sentinel = Sentinel::new(Breaker::error_count(1))?;
///
/// let entry = sentinel.enter("payments")?;
/// if charge().is_err() {
///     entry.finish(Outcome::Exception);
/// }
/// assert!(sentinel.enter("payments").is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the call ends when the entry is dropped"]
pub struct Entry {
    plan: Arc<Plan>,
    /// When the call started or may start. Once it has responded, its response time.
    time: Nanos,
    cost: u32,
    stage: Stage,
    /// `None` stands for a cancelled call.
    outcome: Option<Outcome>,
    extras: Option<Box<Extras>>,
}

impl Entry {
    /// An entry that has started, unless its extras say that it must wait.
    #[inline(always)]
    pub(super) fn new(plan: Arc<Plan>, now: Nanos, cost: u32, extras: Option<Box<Extras>>) -> Self {
        let outcome = Some(Outcome::Success);
        let mut entry = Self { plan, time: now, cost, stage: Stage::Admitted, outcome, extras };
        if !entry.extras.as_ref().is_some_and(|extras| extras.must_wait()) {
            entry.start(now, true);
        }
        entry
    }

    /// Ends the call, and says how it went.
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    /// The quota with least left after this call, if [`Call::with_quota`](crate::Call::with_quota)
    /// asked for it and a limit applies.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        Some(Quota::new(&self.plan, self.extras.as_ref()?.quota?, self.plan.steps.clock.now()))
    }

    #[inline]
    pub(crate) fn must_wait(&self) -> bool {
        self.stage == Stage::Admitted
    }

    /// Dropping the future withdraws the request.
    pub(crate) async fn wait(mut self, wants_quota: bool) -> Result<Self, Blocked> {
        let (plan, steps) = (&self.plan, &*self.plan.steps);
        let request = Request::new(self.time, self.cost, plan.resource());
        let request = Request { may_wait: true, revocable: true, wants_quota, ..request };
        let place = (&*steps.list, &*steps.threads, &steps.clock);
        let report = |notices: &_, now| plan.report(notices, now);
        match wait(request, &mut self.extras, place, report).await {
            Ok(()) => self.start(self.plan.steps.clock.now(), self.plan.is_at_home()),
            Err(refusal) => return Err(Blocked::record(plan.clone(), refusal, steps.clock.now())),
        }
        Ok(self)
    }

    #[inline(always)]
    fn start(&mut self, now: Nanos, at_home: bool) {
        self.plan.recorder.record(Observation::Pass, now, at_home);
        (self.stage, self.time) = (Stage::Started, now);
        if let Some(extras) = &mut self.extras {
            extras.tickets.retain(|(_, ticket)| ticket.due != Stage::Admitted);
        }
    }

    /// Sets what the call counts as if it goes no further.
    #[inline]
    pub(crate) fn expect(&mut self, outcome: Option<Outcome>) {
        self.outcome = outcome;
    }

    /// Whether anything is held until the very end.
    #[inline]
    pub(crate) fn holds_slot(&self) -> bool {
        let mut tickets = self.extras.iter().flat_map(|extras| &extras.tickets);
        tickets.any(|(_, ticket)| ticket.due == Stage::Ended)
    }

    /// Takes a started call as far as `stage`, and does what falls due on the way.
    #[inline]
    pub(crate) fn advance(&mut self, stage: Stage) {
        let plan = &*self.plan;
        let (now, at_home) = (plan.steps.clock.now(), plan.is_at_home());
        if self.stage == Stage::Started {
            self.time = now.saturating_sub(self.time);
            plan.recorder.record(Observation::Complete { rt: self.time }, now, at_home);
        }
        if self.outcome == Some(Outcome::Exception)
            && self.stage < Stage::Concluded
            && stage >= Stage::Concluded
        {
            plan.recorder.record(Observation::Exception, now, at_home);
        }
        self.stage = stage;
        if self.extras.is_some() {
            self.release(stage, now, End::Ran { rt: self.time, outcome: self.outcome });
        }
    }

    fn release(&mut self, stage: Stage, now: Nanos, end: End) {
        let (plan, Some(extras)) = (&*self.plan, &mut self.extras) else { return };
        let request = Request::new(now, self.cost, plan.resource());
        while let Some(at) = extras.tickets.iter().rposition(|(_, ticket)| ticket.due <= stage) {
            let permit @ (claim, _) = extras.tickets.swap_remove(at);
            let step = &plan.steps.list[usize::from(claim.step)];
            if let Some(notice) = step.gate.release(step, &permit, &request, end) {
                plan.report(&[(claim.step, notice)], now);
            }
        }
        if stage == Stage::Ended
            && let Some((thread, extras)) = plan.steps.threads.known().zip(self.extras.take())
        {
            thread.recycle(extras);
        }
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if self.stage == Stage::Admitted {
            return self.release(Stage::Ended, self.plan.steps.clock.now(), End::Withdrawn);
        }
        if thread::panicking() {
            self.outcome = Some(Outcome::Exception);
        }
        self.advance(Stage::Ended);
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("resource", self.plan.resource()).finish_non_exhaustive()
    }
}
