use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Quota;
use super::chain::Refusal;
use super::plan::Plan;
use crate::clock::Nanos;
use crate::control::{Notice, Outcome, Retry};
use crate::rule::RuleKind;
use crate::stats::Observation;

/// A refusal: which rule refused, why, and when to try again.
///
/// It names the first rule that refused, in the order written; a deny rule comes before all
/// others. The request has spent nothing, of any rule.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Limit, ManualClock, RuleKind, Sentinel};
///
/// let limit = Limit::per_minute(1).name("exports");
/// let sentinel = Sentinel::builder(limit).clock(ManualClock::new()).build()?;
/// drop(sentinel.enter("export")?);
///
/// let blocked = sentinel.enter("export").unwrap_err();
/// assert_eq!((blocked.rule(), blocked.kind()), ("exports", RuleKind::Rate));
/// assert_eq!(blocked.retry_after(), Some(Duration::from_secs(60)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Blocked {
    pub(super) plan: Arc<Plan>,
    refusal: Refusal,
    at: Nanos,
}

impl Blocked {
    /// Counts a refusal, and describes it.
    pub(super) fn record(plan: Arc<Plan>, refusal: Refusal, now: Nanos) -> Self {
        plan.recorder.record(Observation::Block, now, plan.is_own_thread());
        plan.report(&[(refusal.step, Notice::Refused(refusal.key))], now);
        Self { plan, refusal, at: now }
    }

    /// The name of the rule that refused.
    pub fn rule(&self) -> &str {
        &self.plan.rule(self.refusal.step).name
    }

    /// The kind of the rule that refused.
    pub fn kind(&self) -> RuleKind {
        self.plan.rule(self.refusal.step).rule.kind()
    }

    /// The name of the rule with the longest wait, among all that refused.
    ///
    /// [`retry_after`](Self::retry_after), [`quota`](Self::quota) and the HTTP response all
    /// describe this one.
    pub fn binding_rule(&self) -> &str {
        &self.plan.rule(self.refusal.binding).name
    }

    pub(crate) fn binding_kind(&self) -> RuleKind {
        self.plan.rule(self.refusal.binding).rule.kind()
    }

    /// The default outcome of a result. A refusal further in says nothing of the call.
    pub(super) fn outcome_of<T, E: 'static>(result: &Result<T, E>) -> Outcome {
        match result {
            Ok(_) => Outcome::Success,
            Err(error) if Self::is_in(error) => Outcome::Ignored,
            Err(_) => Outcome::Exception,
        }
    }

    /// Whether an error is a refusal, as it is or in a box.
    fn is_in(error: &dyn Any) -> bool {
        error.is::<Self>()
            || error
                .downcast_ref::<Box<dyn Error + Send + Sync>>()
                .is_some_and(|it| it.is::<Self>())
            || error.downcast_ref::<Box<dyn Error>>().is_some_and(|it| it.is::<Self>())
    }

    /// The resource that the request was counted under.
    pub fn resource(&self) -> &str {
        self.plan.resource()
    }

    /// How long until the request gets past all the rules that refused it, if nobody else takes
    /// the room.
    ///
    /// This is exact for rates and open breakers. Rules that depend on other requests ending
    /// suggest one second. It is `None` if waiting can't help: for a deny rule, a limit of 0, or a
    /// cost above the limit.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.refusal.retry {
            Retry::At(time) => Some(Duration::from_nanos(time.saturating_sub(self.at))),
            Retry::Never => None,
        }
    }

    /// The quota of the [binding rule](Self::binding_rule), if it is a limit and quotas were asked for.
    pub fn quota(&self) -> Option<Quota> {
        Some(Quota::new(&self.plan, (self.refusal.binding, self.refusal.quota?), self.at))
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = &self.plan.rule(self.refusal.step).rule;
        write!(f, "{:?} was refused by rule {:?} ({rule})", self.resource(), self.rule())?;
        let rounded_up =
            |wait: Duration| Duration::from_millis(wait.as_nanos().div_ceil(1_000_000) as u64);
        self.retry_after().map_or(Ok(()), |wait| write!(f, "; retry in {:.1?}", rounded_up(wait)))
    }
}

impl fmt::Debug for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocked")
            .field("resource", &self.resource())
            .field("rule", &self.rule())
            .field("kind", &self.kind())
            .field("retry_after", &self.retry_after())
            .finish()
    }
}

impl Error for Blocked {}
