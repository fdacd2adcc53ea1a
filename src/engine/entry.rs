use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, thread};

use super::chain::Chain;
use super::permits::{Claim, Extras, Permit, Permits};
use super::plan::Plan;
use super::wait::wait;
use super::{Blocked, DiagnosticKind, Quota};
use crate::clock::{Clock, Nanos};
use crate::control::{CallEvent, End, Notice, Outcome, Request, Stage, Timing, UploadWait, Usage};
use crate::rule::KeyValue;
use crate::stats::Observation;

/// An admitted call. Dropping it ends the call, on any thread.
///
/// Say how the call went with [`finish`](Self::finish). [`Call::run`](crate::Call::run) does that for
/// a future, and is right about cancellation too.
///
/// An entry that is simply dropped is a good call to a breaker, but gets no permit back from
/// [`only_failures`](crate::Limit::only_failures). One that a panic drops is an exception.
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
    pub(super) plan: Arc<Plan>,
    /// When the call started or may start. Once it has responded, its response time.
    time: Nanos,
    pub(super) stage: Stage,
    /// `None` stands for a cancelled call.
    outcome: Option<Outcome>,
    is_presumed: bool,
    pub(super) permits: Permits,
}

impl Entry {
    /// An entry that has started and holds no permit. Going through `start` would add a tenth to
    /// the cost of such a call.
    #[inline(always)]
    pub(super) fn started(plan: Arc<Plan>, now: Nanos, quota: &Option<Usage>) -> Self {
        plan.recorder.record(Observation::Pass, now, true);
        let (stage, outcome) = (Stage::Started, Some(Outcome::Success));
        Self { plan, time: now, stage, outcome, is_presumed: true, permits: Permits::only(quota) }
    }

    #[inline(always)]
    pub(super) fn undecided(plan: Arc<Plan>, now: Nanos) -> Self {
        let (stage, outcome) = (Stage::Admitted, Some(Outcome::Success));
        Self { plan, time: now, stage, outcome, is_presumed: true, permits: Permits::default() }
    }

    /// Takes what the claims ask for, and starts the call unless it must wait.
    #[inline(always)]
    pub(super) fn decide(
        &mut self,
        request: &Request<'_>,
        claims: &[Claim],
    ) -> Result<(), Blocked> {
        let Self { plan, permits, .. } = self;
        let mut chain = Chain::new(request, &plan.steps.list, &plan.steps.threads, permits);
        chain.decide(claims);
        if !chain.notices.is_empty() {
            plan.report(&chain.notices, request.now);
        }
        if let Some(refusal) = chain.refusal {
            return Err(Blocked::record(plan.clone(), refusal, request.now));
        }
        drop(chain);
        if !self.permits.must_wait() {
            self.start(request.now, true);
        }
        Ok(())
    }

    /// Ends the call, and says how it went.
    #[inline]
    pub fn finish(mut self, outcome: Outcome) {
        self.set_outcome(Some(outcome));
    }

    /// Runs `work`, and records how it went as [`Call::run`](crate::Call::run) does. The call goes on
    /// until the entry is dropped, so it can still be [settled](Self::settle).
    ///
    /// # Errors
    ///
    /// Those of `work`.
    pub async fn run<T, E: 'static>(
        &mut self,
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.run_with(work, Blocked::outcome_of).await
    }

    pub(super) async fn run_with<T>(
        &mut self,
        work: impl IntoFuture<Output = T>,
        classify: impl FnOnce(&T) -> Outcome,
    ) -> T {
        self.set_outcome(None);
        let mut work = pin!(work.into_future());
        let result = poll_fn(|cx| self.poll_work(work.as_mut(), cx)).await;
        self.set_outcome(Some(classify(&result)));
        result
    }

    /// Polls the future that does the call's work.
    #[inline(always)]
    pub(crate) fn poll_work<F: Future>(
        &mut self,
        work: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        match self.permits.extras.as_mut().and_then(|extras| extras.slicing.as_mut()) {
            Some(slicing) => slicing.poll(work, &self.plan.steps.clock, cx),
            None => work.poll(cx),
        }
    }

    /// The quota with least left after this call, if [`Call::with_quota`](crate::Call::with_quota)
    /// asked for it and a limit applies.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        Some(Quota::new(&self.plan, self.permits.quota()?, self.plan.steps.clock.now()))
    }

    /// The same for a call that is about to end. One reading of the clock serves for both.
    pub(crate) fn last_quota(&mut self) -> Option<Quota> {
        let usage = self.permits.quota()?;
        let now =
            if self.holds_nothing() { self.advance(Stage::Responded) } else { self.clock().now() };
        Some(Quota::new(&self.plan, usage, now))
    }

    #[inline]
    pub(crate) fn must_wait(&self) -> bool {
        self.stage == Stage::Admitted
    }

    /// Dropping the future withdraws the request.
    pub(crate) async fn wait(mut self, wants_quota: bool) -> Result<Self, Blocked> {
        let (plan, steps) = (&self.plan, &*self.plan.steps);
        let request = Request::new(self.time, plan.resource_id());
        let request = Request { may_wait: true, revocable: true, wants_quota, ..request };
        let place = (&*steps.list, &*steps.threads, &steps.clock);
        let report = |notices: &_, now| plan.report(notices, now);
        match wait(request, &mut self.permits, place, report).await {
            Ok(()) => self.start(self.plan.steps.clock.now(), self.plan.is_own_thread()),
            Err(refusal) => return Err(Blocked::record(plan.clone(), refusal, steps.clock.now())),
        }
        Ok(self)
    }

    #[inline(always)]
    fn start(&mut self, now: Nanos, is_own_thread: bool) {
        self.plan.recorder.record(Observation::Pass, now, is_own_thread);
        (self.stage, self.time) = (Stage::Started, now);
        self.permits.discard_due(Stage::Admitted);
    }

    /// Sets what the call counts as if it goes no further.
    #[inline]
    pub(crate) fn set_outcome(&mut self, outcome: Option<Outcome>) {
        (self.outcome, self.is_presumed) = (outcome, false);
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.outcome
    }

    #[inline]
    pub(crate) fn holds_nothing(&self) -> bool {
        self.permits.is_empty()
    }

    /// Whether anything is held until the very end.
    #[inline]
    pub(crate) fn holds_slot(&self) -> bool {
        self.permits.has_due(Stage::Ended)
    }

    /// Whether a rule judges the service by this call's time or outcome.
    #[inline]
    pub(crate) fn is_judged(&self) -> bool {
        self.permits.has_due(Stage::Concluded) || self.permits.has_due(Stage::Responded)
    }

    pub(crate) fn may_be_refunded(&self) -> bool {
        self.permits.has_due(Stage::Final)
    }

    /// Reports something about the set-up, once. The entry must have a rule.
    pub(crate) fn note(&self, kind: DiagnosticKind, message: &str) {
        self.plan.rule(0).events.note_once(kind, || message.into());
    }

    /// Only known until the call has responded.
    pub(crate) fn started_at(&self) -> Nanos {
        self.time
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.plan.steps.clock
    }

    pub(super) fn extras(&mut self) -> &mut Extras {
        self.permits.extras(&self.plan.steps.threads)
    }

    /// Only a request that has waited, has reservations or has no room in a table can need them.
    pub(super) fn keep_key_values(
        &mut self,
        key_values: impl IntoIterator<Item = (u16, KeyValue)>,
    ) {
        if self.permits.extras.is_some()
            || self.permits.due_at(Stage::Final).any(|it| it.0.in_overflow)
        {
            self.extras().key_values.extend(key_values);
        }
    }

    /// Has the rules leave so much out of the response time.
    pub(crate) fn excuse(&mut self, time: Nanos) {
        if time > 0 {
            self.extras().excused = time;
        }
    }

    /// Tells the rules that look at running calls where to ask for that time.
    pub(crate) fn excuse_while_running(&self, excuse: &Arc<dyn UploadWait>) {
        let request = Request::new(self.time, self.plan.resource_id());
        for mut permit in self
            .permits
            .due_at(Stage::Responded)
            .copied()
            .filter(|(_, it)| it.timing == Timing::Running)
        {
            let step = &self.plan.steps.list[usize::from(permit.0.step)];
            step.gate.follow(&mut permit, &request, CallEvent::Uploads(excuse));
        }
    }

    pub(crate) fn report_unheld_slots(&self) {
        for (claim, _) in self.permits.due_at(Stage::Ended) {
            self.plan.report(&[(claim.step, Notice::SlotNotHeld)], self.clock().now());
        }
    }

    /// Counts an exception of a call that was concluded as good, and tells the rules that did so.
    pub(super) fn fail_late(&self) {
        let now = self.clock().now();
        self.plan.recorder.record(Observation::Exception, now, self.plan.is_own_thread());
        let Some(Extras { judges, judged_at, .. }) = self.permits.extras.as_deref() else { return };
        for permit in judges {
            let end = End::Failed { judged_at: *judged_at };
            let notice = self.plan.release(permit, &[], now, end);
            self.plan.report(notice.as_slice(), now);
        }
    }

    /// Takes a started call as far as `stage`, does what falls due on the way, and returns the time.
    #[inline]
    pub(super) fn advance(&mut self, stage: Stage) -> Nanos {
        let now = if self.stage == Stage::Started {
            self.complete()
        } else {
            self.plan.steps.clock.now()
        };
        if self.outcome == Some(Outcome::Exception)
            && self.stage < Stage::Concluded
            && stage >= Stage::Concluded
        {
            self.plan.recorder.record(Observation::Exception, now, self.plan.is_own_thread());
        }
        self.stage = stage;
        if !self.permits.is_empty() {
            let (excused, lag) = self
                .permits
                .extras
                .as_ref()
                .map_or((0, 0), |it| (it.excused, it.slicing.as_ref().map_or(0, |it| it.lag)));
            let rt = self.time.saturating_sub(excused);
            self.release(
                stage,
                now,
                End::Ran { rt, lag, outcome: self.outcome, is_presumed: self.is_presumed },
            );
        }
        now
    }

    /// Ends the response time, and returns the time.
    #[inline(always)]
    fn complete(&mut self) -> Nanos {
        let (is_own_thread, now) = (self.plan.is_own_thread(), self.plan.steps.clock.now());
        self.time = now.saturating_sub(self.time);
        self.plan.recorder.record(Observation::Complete { rt: self.time }, now, is_own_thread);
        now
    }

    #[inline(never)]
    fn end(&mut self) {
        if self.stage == Stage::Admitted {
            if let Some(queued @ (claim, _)) =
                &self.permits.extras.as_mut().and_then(|it| it.queued.take())
            {
                let request = Request::new(self.plan.steps.clock.now(), self.plan.resource_id());
                self.plan.steps.list[usize::from(claim.step)].gate.leave(queued, &request);
            }
            if !self.permits.is_empty() {
                self.release(Stage::Ended, self.plan.steps.clock.now(), End::Withdrawn);
            }
            return;
        }
        if thread::panicking() {
            self.outcome = Some(Outcome::Exception);
        }
        // Otherwise there is nothing left to do, and no need to read the clock.
        if self.stage == Stage::Started
            || !self.permits.is_empty()
            || self.outcome == Some(Outcome::Exception)
        {
            self.advance(Stage::Ended);
        }
    }

    #[inline(always)]
    fn release(&mut self, stage: Stage, now: Nanos, end: End) {
        let plan = &*self.plan;
        let release =
            |permit: &Permit, key_values: &[_]| plan.release(permit, key_values, now, end);
        while let Some(notice) = self.permits.remove_due(stage, release) {
            plan.report(&[notice], now);
        }
        if stage == Stage::Ended {
            self.permits.recycle(&plan.steps.threads);
        }
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        let is_failure = self.outcome == Some(Outcome::Exception) || thread::panicking();
        if self.stage == Stage::Started && self.permits.is_empty() && !is_failure {
            self.complete();
        } else {
            self.end();
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("resource", self.plan.resource()).finish_non_exhaustive()
    }
}
