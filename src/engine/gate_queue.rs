//! How any control's slots or turns are shared out when there are too few.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;

use super::gate::{ControlGate, NO_RESOURCE};
use super::permits::{Claim, Queued};
use super::queue::{
    Grant, MAX_FOR_A_RULE, MAX_LENGTH, Position, Queue, Signal, WaitHandle, Waiter,
};
use super::shares::Shares;
use super::upkeep::{Progress, Waiting};
use crate::clock::{Nanos, SECOND};
use crate::control::{
    Context, Control, End, Queueing, Request, Retry, Stage, Taken, Ticket, Verdict,
};
use crate::rule::Scarce;
use crate::store::{self, Allowance, Room, Spent};

/// Without a `queue`, a request with favour still waits this long for a slot.
const WAIT_OF_THE_FAVOURED: Nanos = SECOND;
const FAVOUR_WORTH_A_WAIT: f32 = 0.2;
/// If it can't wait either, those that it outranks leave it one slot in so many.
const SLOTS_FOR_ONE_LEFT: u64 = 10;

/// A request's way into a queue.
pub(super) struct Joining {
    position: Position,
    max_wait: Nanos,
    /// How many less deserving waiters have to go for it.
    displaces: usize,
}

impl<C: Control> ControlGate<C> {
    /// The verdict of a rule that queues or ranks requests.
    #[inline(never)]
    pub(super) fn check_with_queue(
        &self,
        claim: &Claim,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
    ) -> (Verdict, Option<Joining>) {
        self.serve(allowance, cx);
        let (now, sharing) = (cx.now, &self.sharing);
        let (max_wait, usage) =
            if sharing.ranks { self.rank(claim, allowance, cx) } else { (sharing.max_wait, None) };
        Self::show_queue(allowance, cx);
        let verdict = self.control.check(allowance, cx);
        if !cx.request.may_wait
            || cx.queueing.is_barred
            || sharing.is_shadow
            || max_wait == 0
            || now < allowance.held_until()
        {
            return (verdict, None);
        }
        let is_paced = sharing.scarce == Some(Scarce::Turns);
        let (turn, too_late_by) = match verdict {
            Verdict::WaitUntil(turn) => (turn, 0),
            Verdict::Refuse(Retry::At(time)) if is_paced => {
                (now + max_wait, time.saturating_sub(now).max(1))
            }
            Verdict::Refuse(Retry::At(_)) => (now, 0),
            _ => return (verdict, None),
        };
        let mut empty = Queue::default();
        let queue = allowance.extension_mut::<Queue>().unwrap_or(&mut empty);
        let standing_if_before = if is_paced { 0 } else { now.saturating_sub(max_wait / 2) };
        let position = queue.position(claim.priority, claim.tenant, usage, standing_if_before);
        let is_full =
            queue.len() >= MAX_LENGTH || Arc::strong_count(&sharing.waiters) > MAX_FOR_A_RULE;
        let Some(displaces) = queue.displacements(position, too_late_by, is_full) else {
            queue.note_loss(claim.priority);
            return (
                if too_late_by > 0 { verdict } else { Verdict::Refuse(Retry::soon(now)) },
                None,
            );
        };
        (Verdict::WaitUntil(turn), Some(Joining { position, max_wait, displaces }))
    }

    /// Tells the control who is waiting already.
    pub(super) fn show_queue(allowance: &Allowance<C::State>, cx: &mut Context<'_>) {
        let queue = allowance.extension::<Queue>();
        (cx.queueing.backlog, cx.queueing.waiters) =
            queue.map_or((0, 0), |it| (it.turns_time, it.len() as u32));
    }

    /// Tells the control of the request's favour. Returns how long it may wait, and its tenant's usage.
    fn rank(
        &self,
        claim: &Claim,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
    ) -> (Nanos, Option<f32>) {
        let (sharing, mut max_wait) = (&self.sharing, self.sharing.max_wait);
        let Some(shares) = allowance.extend::<Shares>(cx.history.room) else {
            return (max_wait, None);
        };
        let rank = shares.rank(claim.priority, claim.tenant);
        let is_outranked = shares.outranked(rank, cx.now) >= 0.5;
        cx.queueing.favour = shares.favour(rank);
        if !cx.request.may_wait && sharing.scarce == Some(Scarce::Slots) && is_outranked {
            cx.limit -= cx.limit.div_ceil(SLOTS_FOR_ONE_LEFT).min(cx.limit.saturating_sub(1));
        } else if max_wait == 0
            && cx.queueing.favour >= FAVOUR_WORTH_A_WAIT
            && Handle::try_current().is_ok()
        {
            max_wait = WAIT_OF_THE_FAVOURED;
        }
        (max_wait, sharing.is_fair.then(|| shares.usage(claim.tenant)))
    }

    /// `expected` is the request's turn, if that is known.
    #[inline(never)]
    pub(super) fn join(
        &self,
        claim: &Claim,
        allowance: &mut Allowance<C::State>,
        cx: &mut Context<'_>,
        joining: &Joining,
        expected: Nanos,
    ) -> Queued {
        let (&Joining { position, max_wait, displaces }, signal) =
            (joining, Arc::<Signal>::default());
        let (&Claim { limit, cost, tenant, .. }, turn_length) = (claim, cx.queueing.turn_length);
        if let Some(queue) = allowance.extend::<Queue>(Room::Plenty) {
            (0..displaces).for_each(|_| queue.drop_last());
            let (resource, signal) = (cx.request.resource, signal.clone());
            queue.join(
                position,
                Waiter {
                    limit: (limit != self.limit || self.sharing.scarce == Some(Scarce::Turns))
                        .then_some(limit),
                    cost,
                    tenant,
                    resource,
                    since: cx.now,
                    turn_length,
                    signal,
                },
            );
            cx.queueing.backlog = queue.turns_time;
        }
        let place = WaitHandle {
            position,
            signal,
            expected,
            deadline: cx.now + max_wait,
            _counted: self.sharing.waiters.clone(),
        };
        (Claim { in_overflow: cx.place != store::Place::Own, ..*claim }, place)
    }

    pub(super) fn note_admission(
        &self,
        (priority, tenant): (u8, u32),
        allowance: &mut Allowance<C::State>,
        cx: &Context<'_>,
    ) {
        if let Some(shares) = allowance.extension_mut::<Shares>() {
            // A slot is a slot, whatever the request's cost.
            let cost = if self.sharing.scarce == Some(Scarce::Turns) { cx.cost } else { 1 };
            let has_jumped = cx.queueing.is_beyond_limit
                || cx.queueing.since.is_some() && self.sharing.max_wait == 0;
            shares.admit(
                shares.rank(priority, tenant),
                // Keys without room share allowances that have none for tenants.
                (self.sharing.is_fair && cx.place == store::Place::Own).then_some((tenant, cost)),
                has_jumped,
                cx.now,
            );
        }
    }

    #[inline(never)]
    pub(super) fn note_free_slot(
        (claim, ticket): (&Claim, Ticket),
        allowance: &mut Allowance<C::State>,
        now: Nanos,
        end: End,
    ) {
        if let (Some(shares), End::Ran { rt, .. }) = (allowance.extension_mut::<Shares>(), end) {
            // A slot that lasts beyond the response's head has the time at which it was taken.
            let outlasts = ticket.due == Stage::Ended && ticket.value > 0;
            shares.note_time_held(
                claim.tenant,
                if outlasts { now.saturating_sub(ticket.value) } else { rt },
            );
        }
        // Callers may last through the queue, only to give up during the call.
        if let (End::Ran { outcome: None, .. }, Some(queue)) =
            (end, allowance.extension_mut::<Queue>())
        {
            queue.note_loss(claim.priority);
        }
    }

    /// Grants the first waiters what has come free. The one that is then first is told of its turn.
    #[inline]
    pub(super) fn serve(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) {
        while C::CAN_QUEUE
            && let Some(queue) = allowance.extension::<Queue>()
            && let Some((position, waiter)) = queue.first()
        {
            let &Waiter { limit, cost, tenant, resource, since, .. } = waiter;
            let limit = limit.unwrap_or_else(|| self.sharing.amount_in_force.load(Relaxed));
            let since = since.max(allowance.held_until());
            let shares = allowance.extension::<Shares>();
            let favour = shares.map_or(0.0, |it| it.favour(it.rank(position.priority(), tenant)));
            let request =
                &Request { may_wait: true, revocable: true, ..Request::new(cx.now, resource) };
            let queueing = Queueing {
                since: Some(since),
                favour,
                waiters: queue.len() as u32,
                ..Queueing::default()
            };
            let mut cx = Context {
                request,
                limit,
                cost,
                wants_ticket: true,
                limit_change: None,
                queueing,
                history: cx.history,
                ..*cx
            };
            let mut verdict = match allowance.held_until() {
                until if cx.now < until => Verdict::WaitUntil(until),
                _ => self.control.check(allowance, &mut cx),
            };
            let grant =
                match (verdict == Verdict::Admit).then(|| self.control.take(allowance, &mut cx)) {
                    Some(Taken::Now(ticket)) => {
                        Some(self.grant((position.priority(), tenant), ticket, allowance, &cx))
                    }
                    // What it was to have from Redis has just gone to another.
                    Some(Taken::Later(_)) => {
                        verdict = Verdict::WaitUntil(cx.now + 1);
                        None
                    }
                    None => None,
                };
            let Some(queue) = allowance.extension_mut::<Queue>() else { return };
            if grant.is_none() {
                let turn = if let Verdict::WaitUntil(turn) = verdict {
                    Some((position, turn))
                } else {
                    None
                };
                if std::mem::replace(&mut queue.announced, turn) != turn && turn.is_some() {
                    queue.first().inspect(|(_, waiter)| waiter.signal.changed.notify_one());
                }
                return;
            }
            if let Some(Waiter { signal, .. }) = queue.remove(position) {
                *signal.grant.lock() = grant;
                signal.changed.notify_one();
            }
        }
    }

    /// When a waiter that has lost its place should come again.
    fn retry(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Retry {
        let soonest = Retry::soon(cx.now).max(Retry::At(allowance.held_until()));
        Self::show_queue(allowance, cx);
        let is_paced = self.sharing.scarce == Some(Scarce::Turns);
        match is_paced.then(|| self.control.check(allowance, cx)) {
            Some(Verdict::Refuse(retry)) => retry.max(soonest),
            _ => soonest,
        }
    }

    /// Takes a waiter out of its queue, and returns anything that it was granted meanwhile.
    fn withdraw(&self, place: &WaitHandle, allowance: &mut Allowance<C::State>) -> Option<Grant> {
        if let Some(queue) = allowance.extension_mut::<Queue>().filter(|it| it.has(place)) {
            queue.remove(place.position);
            queue.note_loss(place.position.priority());
            if queue.len() == 0 {
                self.control.note_empty_queue(allowance);
            }
        }
        place.signal.grant.lock().take()
    }
}

impl<C: Control> Waiting for ControlGate<C> {
    fn progress(&self, (claim, place): &Queued, now: Nanos) -> Progress {
        if let Some(grant) = place.signal.grant.lock().take() {
            return Progress::Served(grant);
        }
        let mut progress = Progress::Lost(Retry::soon(now));
        let request = Request { may_wait: true, ..Request::new(now, NO_RESOURCE) };
        self.lock(claim, &request, |mut locked| {
            self.serve(locked.allowance, &mut locked.cx);
            progress = match locked
                .allowance
                .extension::<Queue>()
                .filter(|it| it.has(place) && now < place.deadline)
            {
                Some(queue) => {
                    // The first waiter sees to the turns. The others look in too, in case it is not polled.
                    let own = queue
                        .announced
                        .filter(|(first, _)| *first == place.position)
                        .map(|(_, turn)| turn);
                    let next = own.or((now < place.expected).then_some(place.expected));
                    Progress::Waits { until: next.unwrap_or(place.deadline).min(place.deadline) }
                }
                None => {
                    let grant = self.withdraw(place, locked.allowance);
                    self.serve(locked.allowance, &mut locked.cx);
                    grant.map_or_else(
                        || Progress::Lost(self.retry(locked.allowance, &mut locked.cx)),
                        Progress::Served,
                    )
                }
            };
            Spent::default()
        });
        progress
    }

    fn leave(&self, (claim, place): &Queued, request: &Request<'_>) {
        self.lock(claim, request, |mut locked| {
            let grant = self.withdraw(place, locked.allowance);
            for ticket in grant.into_iter().flat_map(|it| [it.yield_ticket, it.ticket]).flatten() {
                self.control.release(locked.allowance, &mut locked.cx, ticket, End::Withdrawn);
            }
            self.serve(locked.allowance, &mut locked.cx);
            Spent::default()
        });
    }
}
