use std::sync::Arc;

use super::{
    Answer, BreakerState, CallEvent, Change, End, Inquiry, RemoteStatus, Taken, Ticket, Usage,
    Verdict,
};
use crate::clock::Nanos;
use crate::rule::KeyValue;
use crate::store::{Allowance, History, Place, Policy};
use crate::window::CalendarWindows;

/// A way to decide. It sees one allowance at a time, under that allowance's lock.
pub(crate) trait Control: Policy + Send + Sync + 'static {
    /// The verdict on every request, if it takes no allowance to know it.
    const VERDICT: Option<Verdict> = None;

    /// Whether a refusal stays true until its time, unless a ticket is released.
    const REFUSALS_LAST: bool = false;

    /// Whether it sees to holds itself, because they are kept elsewhere.
    const KEEPS_HOLDS: bool = false;

    /// Whether it hands out slots or turns, which requests may queue for.
    const CAN_QUEUE: bool = false;

    /// Whether its loans only spare it some of the requests, so that the end of another changes nothing
    /// for them.
    const SAMPLES: bool = false;

    /// Says what the rule wants for the request, and spends nothing.
    fn check(&self, allowance: &mut Allowance<Self::State>, cx: &mut Context<'_>) -> Verdict;

    /// Spends, once every rule has agreed.
    fn take(&self, allowance: &mut Allowance<Self::State>, cx: &mut Context<'_>) -> Taken;

    /// Hears what became of a request whose ticket has fallen due.
    fn release(&self, _: &mut Allowance<Self::State>, _: &mut Context<'_>, _: Ticket, _: End) {}

    /// Makes the part of a change that concerns the control's own state.
    fn change(&self, _: &mut Allowance<Self::State>, _: &mut Context<'_>, _: Change) {}

    /// Hears of a request that it is [timing](Ticket::timing).
    fn follow(
        &self,
        _: &mut Allowance<Self::State>,
        _: &mut Context<'_>,
        _: &mut Ticket,
        _: CallEvent<'_>,
    ) {
    }

    /// Brings the state up to date without a request.
    fn refresh(&self, _: &mut Allowance<Self::State>, _: &mut Context<'_>) {}

    /// Passes an inquiry on, if the allowance is kept elsewhere.
    fn inquire(
        &self,
        _: &mut Allowance<Self::State>,
        _: &mut Context<'_>,
        _: Inquiry,
    ) -> Option<RemoteStatus> {
        None
    }

    /// Hears that the last waiter has left the queue without being served.
    fn note_empty_queue(&self, _: &Allowance<Self::State>) {}

    fn calendar(&self) -> Option<&Arc<CalendarWindows>> {
        None
    }

    /// How full the allowance is, where that has a meaning.
    fn peek(&self, _: &mut Allowance<Self::State>, _: &mut Context<'_>) -> Option<Usage> {
        None
    }

    /// The end of the key's hold, as far as that is known here.
    fn held_until(&self, allowance: &Allowance<Self::State>) -> Nanos {
        allowance.held_until()
    }

    /// What all replicas know the key by, if its allowance is kept elsewhere.
    fn client_id(&self, _: &Allowance<Self::State>) -> Option<u128> {
        None
    }

    fn breaker_state(&self, _: &Self::State) -> Option<BreakerState> {
        None
    }

    /// Whether a signal that the rule depends on can't be read.
    fn is_blind(&self, _: &Self::State) -> bool {
        false
    }

    /// How many permits a thread may borrow after a request has taken its own, and until when.
    /// Only a control that [can take on loan](Self::take_on_loan) is asked.
    fn lend(&self, _: &mut Allowance<Self::State>, _: &mut Context<'_>) -> Option<(u64, Nanos)> {
        None
    }

    /// Stands in for `take` under a loan: how much of it the request uses, and its ticket.
    #[inline]
    fn take_on_loan(&self, _: &Request<'_>, _cost: u64) -> Option<(i64, Option<Ticket>)> {
        None
    }

    /// Stands in for `release` under a loan, unless all loans must end for it.
    #[inline]
    fn release_on_loan(&self, _: Ticket, _: End) -> Option<i64> {
        None
    }
}

/// What every rule is told about a request.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) now: Nanos,
    /// Tells resources apart, and is never zero.
    pub(crate) resource: usize,
    pub(crate) may_wait: bool,
    /// The request may yet be withdrawn, so rules must be able to give back what they take.
    pub(crate) revocable: bool,
    pub(crate) wants_quota: bool,
    /// What it brings for some of its rules, by their steps.
    pub(crate) key_values: &'a [(u16, KeyValue)],
    pub(crate) answers: &'a [(u16, Answer)],
}

impl Request<'_> {
    /// A request that can't wait, or has been decided on already.
    #[inline]
    pub(crate) fn new(now: Nanos, resource: usize) -> Self {
        let (may_wait, revocable, wants_quota, key_values, answers) = Default::default();
        Self { now, resource, may_wait, revocable, wants_quota, key_values, answers }
    }
}

/// What a control and its allowance's queue tell each other of one request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Queueing {
    /// How long the turns of the waiters ahead of it take.
    pub(crate) backlog: Nanos,
    /// How many are in the queue.
    pub(crate) waiters: u32,
    /// From the control: whether the request may not join the queue.
    pub(crate) is_barred: bool,
    /// When it joined the queue, if it is now at its head.
    pub(crate) since: Option<Nanos>,
    /// From 0 to 1, how much it outranks the requests that fill the limit.
    pub(crate) favour: f32,
    /// From the control: how long the request's own turn takes.
    pub(crate) turn_length: Nanos,
    /// From the control: whether only favour gets it in.
    pub(crate) is_beyond_limit: bool,
    /// From the control: a ticket for [`Stage::Started`](super::Stage), if the request is to let the
    /// executor's other tasks run first. How long they took comes back as its response time.
    pub(crate) yield_ticket: Option<Ticket>,
}

/// A request, as one control sees it.
pub(crate) struct Context<'a> {
    pub(crate) request: &'a Request<'a>,
    /// The request's time, or the allowance's if that is later.
    pub(crate) now: Nanos,
    /// The rule's limit for this request, less what is lent. A wrapper may lower it.
    pub(crate) limit: u64,
    pub(crate) cost: u64,
    /// The key's last limit and its new one, if they differ. A control that adapts its state takes this.
    pub(crate) limit_change: Option<[u64; 2]>,
    /// Whether some of the cost may have to be given back, which takes a ticket.
    pub(crate) wants_ticket: bool,
    /// Set with a refusal that is not for going over the limit, and so locks nobody out.
    pub(crate) spares_lock_out: bool,
    /// Whether most of this thread's requests to the rule are for this allowance.
    pub(crate) is_hot: bool,
    /// Whether a wrapper decides without its store, once it has looked. `take` must agree with `check`.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) is_alone: Option<bool>,
    pub(crate) place: Place,
    pub(crate) history: &'a mut History,
    /// The rule's position among those of the request.
    pub(crate) step: u16,
    pub(crate) queueing: Queueing,
    /// Something to tell the application once no lock is held.
    pub(crate) notice: Option<Notice>,
}

#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only cluster rules ask"))]
impl<'a> Context<'a> {
    /// What the key was hashed from, for a cluster rule. It is empty for the common key.
    pub(crate) fn key_value(&self) -> &'a [u8] {
        let found = self.request.key_values.iter().find(|it| it.0 == self.step);
        found.map_or(&[], |(_, value)| &value.0)
    }

    /// What the request has [waited for](Taken::Later), if anything.
    pub(crate) fn answer<A: 'static>(&self) -> Option<&'a A> {
        self.request.answers.iter().find(|(step, _)| *step == self.step)?.1.downcast_ref()
    }
}

impl Context<'_> {
    /// Lowers the limit, but not so far that the request could never pass.
    #[inline]
    pub(crate) fn lower_limit(&mut self, limit: u64) {
        self.limit = limit.max(self.cost.max(1)).min(self.limit);
    }
}

/// Something that happened to a rule during a decision.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    /// With the table's key.
    Refused(u64),
    RefusedInShadow(u64),
    Breaker(BreakerState),
    /// An allowance is held for so long.
    Held(Nanos),
    TableFull,
    MemoryShort,
    KeyMissing,
    /// A connection has changed its protocol, and its slot was given back.
    SlotNotHeld,
    /// A caller that can't wait has met a rule that has to.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    CannotWait,
}
