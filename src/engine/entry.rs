use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::thread;

use super::plan::Plan;
use super::{Blocked, Quota};
use crate::clock::Nanos;
use crate::control::{AT_ONCE, Binding, End, Holds, Outcome, Request, Stage};
use crate::stats::Event;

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
    holds: Holds,
    extras: Option<Box<Extras>>,
}

/// What few entries have, kept apart so that the others stay small.
#[derive(Default)]
pub(super) struct Extras {
    pub(super) quota: Option<Binding>,
    pub(super) ready_at: Nanos,
    #[cfg(feature = "redis")]
    pub(super) errands: super::cluster::Errands,
}

/// A request's wait for its turn. Dropping it withdraws the request.
pub(crate) type Wait = Pin<Box<dyn Future<Output = Result<Entry, Blocked>> + Send + Sync>>;

impl Entry {
    #[inline(always)]
    pub(super) fn new(
        plan: Arc<Plan>,
        time: Nanos,
        cost: u32,
        holds: Holds,
        extras: Option<Box<Extras>>,
    ) -> Self {
        let waits = extras.as_ref().is_some_and(|extras| extras.ready_at != 0);
        let stage = if waits { Stage::Admitted } else { Stage::Started };
        Self { plan, time, cost, stage, outcome: Some(Outcome::Success), holds, extras }
    }

    /// Ends the call, and says how it went.
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    /// The quota with least left after this call, if [`Call::with_quota`](crate::Call::with_quota)
    /// asked for it and a limit applies.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        Some(Quota::new(self.extras.as_ref()?.quota?, &self.plan, self.plan.clock.now()))
    }

    #[inline]
    pub(crate) fn must_wait(&self) -> bool {
        self.stage == Stage::Admitted
    }

    pub(crate) fn wait(mut self) -> Wait {
        Box::pin(async move {
            #[cfg(feature = "redis")]
            if let Some(Extras { quota, errands, .. }) = self.extras.as_deref_mut()
                && let Some(refusal) =
                    errands.conclude(&self.plan, self.cost, &mut self.holds, quota).await
            {
                let (plan, now) = (self.plan.clone(), self.plan.clock.now());
                return Err(Blocked::record(plan, now, refusal, *quota));
            }
            if let Some(extras) = self.extras.as_ref().filter(|it| it.ready_at > AT_ONCE) {
                self.plan.clock.sleep_until(extras.ready_at).await;
            }
            self.start(self.plan.clock.now(), self.plan.is_at_home());
            Ok(self)
        })
    }

    #[inline]
    fn start(&mut self, now: Nanos, at_home: bool) {
        self.plan.recorder.record(Event::Pass, now, at_home);
        (self.stage, self.time) = (Stage::Started, now);
        if !self.holds.is_empty() {
            self.holds.retain(|hold| hold.due != Stage::Admitted);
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
        self.holds.iter().any(|hold| hold.due == Stage::Ended)
    }

    /// Takes a started call as far as `stage`, and does what falls due on the way.
    #[inline]
    pub(crate) fn advance(&mut self, stage: Stage) {
        let plan = &*self.plan;
        let (now, at_home) = (plan.clock.now(), plan.is_at_home());
        if self.stage == Stage::Started {
            self.time = now.saturating_sub(self.time);
            plan.recorder.record(Event::Complete { rt: self.time }, now, at_home);
        }
        if self.outcome == Some(Outcome::Exception)
            && self.stage < Stage::Concluded
            && stage >= Stage::Concluded
        {
            plan.recorder.record(Event::Exception, now, at_home);
        }
        self.stage = stage;
        if !self.holds.is_empty() {
            self.release(stage, now, End::Ran { rt: self.time, outcome: self.outcome });
        }
    }

    fn release(&mut self, stage: Stage, now: Nanos, end: End) {
        let request = Request::past(now, self.cost, self.plan.resource());
        for hold in self.holds.iter().filter(|hold| hold.due <= stage) {
            hold.release(&self.plan.steps[usize::from(hold.position)].station, &request, end);
        }
        if stage == Stage::Ended {
            self.holds.clear();
        } else {
            self.holds.retain(|hold| hold.due > stage);
        }
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        match self.stage {
            Stage::Admitted => self.release(Stage::Ended, self.plan.clock.now(), End::Withdrawn),
            _ => {
                if thread::panicking() {
                    self.outcome = Some(Outcome::Exception);
                }
                self.advance(Stage::Ended);
            }
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("resource", self.plan.resource()).finish_non_exhaustive()
    }
}
