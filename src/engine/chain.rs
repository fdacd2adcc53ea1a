//! One decision across all of a request's rules.
//!
//! Each gate locks its allowance, gives its verdict, and asks the rest of the chain while it still
//! holds the lock. It spends only if all agreed. So a refusal spends nothing, and no refusal rests
//! on a permit that another rule's refusal then gives back.

use std::sync::Arc;

use smallvec::SmallVec;

use super::permits::{Claim, Extras, Permit, Permits, Threads};
use super::queue::Grant;
use super::upkeep::{Upkeep, Waiting};
use crate::clock::Nanos;
use crate::control::{End, Notice, Request, Retry, Usage, Verdict};
use crate::rule::{Methods, Rule, RuleKind, Scarce};
use crate::store::LoanSlot;

/// A control and its table, behind one interface for all kinds.
pub(super) trait Gate: Upkeep + Waiting {
    /// Answers the chain exactly once.
    fn pass(&self, step: &Step, claim: &Claim, chain: &mut Chain<'_>);

    /// Decides on a request that has no other rule and takes no ticket, unless that is not simple.
    fn pass_alone(
        &self,
        loan_slot: &LoanSlot,
        key: u64,
        limit_and_cost: (u64, u64),
        now: Nanos,
        quota: Option<&mut Option<Usage>>,
    ) -> Option<Verdict>;

    fn release(
        &self,
        step: &Step,
        permit: &Permit,
        request: &Request<'_>,
        end: End,
    ) -> Option<Notice>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Enforce,
    /// The request is the traffic that a rule relates to: it spends, and is never refused.
    Count,
    /// The rule relates to other traffic: it may refuse this request, which spends nothing.
    Check,
}

/// The order in which a request takes what it needs. While it queues for one thing it has all that
/// comes before and nothing that comes after. So waiters can't block each other, and don't sit on
/// slots that others could use. Of two limits alike, the lower comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Arrival,
    OwnSlot(u32),
    Turn,
    QueuedSlot(u32),
    SharedSlot,
    /// A breaker may open while the request waits.
    Start,
}

impl Phase {
    pub(super) fn of(rule: &Rule) -> Self {
        let size = rule.amount().and_then(|it| it.try_into().ok()).unwrap_or(u32::MAX);
        match rule.scarce() {
            _ if rule.is_shadow() => Self::Arrival,
            None if rule.kind() == RuleKind::Breaker => Self::Start,
            None => Self::Arrival,
            Some(Scarce::Turns) => Self::Turn,
            Some(Scarce::Slots) if rule.by().is_some() && rule.kind() == RuleKind::InFlight => {
                Self::OwnSlot(size)
            }
            Some(Scarce::Slots) if rule.scope.sharing.queue.is_some() => Self::QueuedSlot(size),
            Some(Scarce::Slots) => Self::SharedSlot,
        }
    }
}

/// A rule as one thread applies it to one resource.
pub(super) struct Step {
    pub(super) gate: Arc<dyn Gate>,
    pub(super) loan_slot: Arc<LoanSlot>,
    pub(super) methods: Methods,
    pub(super) role: Role,
    pub(super) shadow: bool,
    /// Whether the rule's limit is a quota to tell clients about.
    pub(super) has_quota: bool,
    /// Of the rules that refuse, the lowest is named.
    pub(super) precedence: u32,
    pub(super) phase: Phase,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    /// The first of the rules that refused.
    pub(super) step: u16,
    /// The request's key in that rule's table.
    pub(super) key: u64,
    /// The one with the longest wait, which the other fields describe.
    pub(super) binding: u16,
    pub(super) retry: Retry,
    pub(super) quota: Option<Usage>,
}

impl Refusal {
    #[inline]
    pub(super) fn by(step: u16, key: u64, retry: Retry, quota: Option<Usage>) -> Self {
        Self { step, key, binding: step, retry, quota }
    }
}

/// What happened at which step, to be reported once no lock is held.
pub(super) type Notices = SmallVec<[(u16, Notice); 8]>;

pub(super) struct Chain<'a> {
    pub(super) request: &'a Request<'a>,
    steps: &'a [Step],
    rest: &'a [Claim],
    threads: &'a Threads,
    permits: &'a mut Permits,
    /// The first of the rules that the request has to queue for.
    queues_at: Option<(Phase, u16)>,
    pub(super) refusal: Option<Refusal>,
    pub(super) notices: Notices,
}

impl<'a> Chain<'a> {
    #[inline]
    pub(super) fn new(
        request: &'a Request<'a>,
        steps: &'a [Step],
        threads: &'a Threads,
        permits: &'a mut Permits,
    ) -> Self {
        let (rest, refusal, notices) = Default::default();
        // One that comes back from Redis while it stands in a queue can't join another.
        let is_queued = permits.extras.as_ref().is_some_and(|it| it.queued.is_some());
        let queues_at = is_queued.then_some((Phase::Arrival, u16::MAX));
        Self { request, steps, rest, threads, permits, queues_at, refusal, notices }
    }

    /// The claims must be in the order of their steps, which is the order of locks.
    #[inline]
    pub(super) fn decide(&mut self, claims: &'a [Claim]) {
        if let Some((claim, rest)) = claims.split_first() {
            self.rest = rest;
            let step = &self.steps[usize::from(claim.step)];
            step.gate.pass(step, claim, self);
        }
    }

    /// Takes one gate's verdict, asks the gates after it, and says whether this one should spend
    /// or have the request join its queue.
    #[inline(always)]
    pub(super) fn answer(&mut self, step: &Step, claim: &Claim, verdict: Verdict) -> bool {
        let agrees = matches!(verdict, Verdict::Admit) || self.object(step, claim, verdict);
        self.decide(self.rest);
        agrees
            && self.refusal.is_none()
            && step.role != Role::Check
            && (self.queues_at.is_none() || self.take_now_or_defer(step, claim))
    }

    /// Puts off a claim that comes after the queue which the request joins.
    #[cold]
    fn take_now_or_defer(&mut self, step: &Step, claim: &Claim) -> bool {
        let is_in_time = Some((step.phase, claim.step)) <= self.queues_at;
        if !is_in_time {
            self.extras().deferred.push(*claim);
        }
        is_in_time
    }

    fn object(&mut self, step: &Step, claim: &Claim, verdict: Verdict) -> bool {
        let &Claim { step: position, key, .. } = claim;
        let retry = match verdict {
            _ if step.role == Role::Count => return true,
            Verdict::Admit => return true,
            Verdict::WaitUntil(_) if step.shadow => return true,
            Verdict::WaitUntil(_) if self.request.may_wait => {
                self.queues_at = self.queues_at.into_iter().chain([(step.phase, position)]).min();
                return true;
            }
            Verdict::WaitUntil(time) => Retry::At(time),
            Verdict::Refuse(retry) => retry,
        };
        if step.shadow {
            self.notice(position, Notice::RefusedInShadow(key));
            return false;
        }
        let refusal = self.refusal.get_or_insert(Refusal::by(position, key, retry, None));
        let comes_before = |other: u16| step.precedence < self.steps[usize::from(other)].precedence;
        if comes_before(refusal.step) {
            (refusal.step, refusal.key) = (position, key);
        }
        if retry > refusal.retry || retry == refusal.retry && comes_before(refusal.binding) {
            (refusal.binding, refusal.retry) = (position, retry);
        }
        false
    }

    #[cold]
    pub(super) fn notice(&mut self, step: u16, notice: Notice) {
        self.notices.push((step, notice));
    }

    #[inline]
    pub(super) fn extras(&mut self) -> &mut Extras {
        self.permits.extras(self.threads)
    }

    #[inline(always)]
    pub(super) fn keep(&mut self, claim: Claim, grant: Grant) {
        self.permits.keep(claim, grant, self.threads);
    }

    #[inline]
    pub(super) fn wants_quota(&self, step: &Step) -> bool {
        self.request.wants_quota && step.has_quota
    }

    /// The quota that binds is that of the refusal with the longest wait, or else the one with least left.
    #[inline]
    pub(super) fn offer_quota(&mut self, position: u16, usage: Usage) {
        if let Some(refusal) = &mut self.refusal {
            if refusal.binding == position {
                refusal.quota = Some(usage);
            }
            return;
        }
        let tightness = |usage: Usage| (u64::MAX - usage.remaining(), usage.frees_at);
        let quota = &mut self.extras().quota;
        if quota.is_none_or(|(_, other)| tightness(usage) >= tightness(other)) {
            *quota = Some((position, usage));
        }
    }
}
