//! How any control's table is changed, inspected and swept.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::gate::{ControlGate, Locked, NO_RESOURCE};
use super::permits::{Claim, Permit, Reservation};
use super::queue::{Queue, SharingTerms};
use super::reset_mark::ResetMark;
use super::shadow_refusals::ShadowRefusals;
use super::upkeep::{Finding, Upkeep, Use};
use crate::clock::Nanos;
use crate::control::{BreakerState, CallEvent, Change, Context, Control, Inquiry, Request, Status};
use crate::store::{Allowance, COMMON_KEY, Lookup, Place, SWEEP_EVERY, Spent};
#[cfg(feature = "state")]
use crate::store::{SavedKey, SavedTable};
use crate::window::{CalendarWindows, Span, is_too_coarse};

impl<C: Control> ControlGate<C> {
    fn apply(&self, locked: &mut Locked<'_, C>, change: Change) -> Spent {
        locked.recall(|_, _| true);
        let Locked { allowance, cx, .. } = locked;
        self.apply_to(allowance, cx, change);
        if matches!(change, Change::Release | Change::Reset)
            && allowance.extension::<Queue>().is_some()
        {
            // Waiters' turns start from the end of the last hold, or they would all be due at once.
            allowance.hold(cx.request.now);
        }
        self.serve(allowance, cx);
        if let Change::Spend(_) = change {
            self.hold_for_debt(allowance, cx);
        }
        Spent { for_good: if let Change::Spend(amount) = change { amount } else { 0 }, reserved: 0 }
    }

    /// An estimate can't keep a debt's times, so a key without room is held until that is paid.
    fn hold_for_debt(&self, allowance: &mut Allowance<C::State>, cx: &mut Context<'_>) {
        if matches!(cx.place, Place::Sketch { .. })
            && !C::KEEPS_HOLDS
            && let Some(usage) = self.control.peek(allowance, cx).filter(|it| it.used > it.limit)
        {
            allowance.hold(usage.frees_at);
        }
    }

    /// Goes by `limit`, or else by the key's last one, or else by the claim's.
    fn assume_limit(&self, locked: &mut Locked<'_, C>, limit: Option<u64>, is_kept: bool) {
        let last = locked.allowance.last_limit().filter(|_| self.limit_varies);
        let is_known = self.limit_varies && !self.control.is_idle(locked.allowance, locked.cx.now);
        locked.cx.limit =
            limit.or(last).or(is_known.then_some(self.limit)).unwrap_or(locked.cx.limit);
        self.follow_limit(locked, locked.cx.limit, is_kept);
    }

    fn status_of(&self, locked: &mut Locked<'_, C>) -> Status {
        locked.recall(|_, _| true);
        let Locked { allowance, cx, .. } = locked;
        self.control.refresh(allowance, cx);
        Self::show_queue(allowance, cx);
        Status {
            has_opened: cx.notice.is_some(),
            usage: self.control.peek(allowance, cx),
            held_until: allowance.held_until(),
            breaker: self.breaker_of(allowance, cx.now),
            is_blind: self.control.is_blind(allowance),
        }
    }

    fn breaker_of(&self, allowance: &Allowance<C::State>, now: Nanos) -> Option<BreakerState> {
        let state = self.control.breaker_state(allowance)?;
        Some(if now < allowance.held_until() { BreakerState::Open } else { state })
    }

    fn look(&self, claim: &Claim, request: &Request<'_>, mut work: impl FnMut(Locked<'_, C>)) {
        let lookup = self.lookup(claim, request.now);
        self.table
            .look(&self.control, &lookup, &mut |visit| work(self.locked(claim, request, visit)));
    }

    /// Says whether the change could be made.
    fn overrule(
        &self,
        claim: &Claim,
        request: &Request<'_>,
        limit: Option<u64>,
        change: Change,
    ) -> bool {
        // Only a key's own allowance can be relieved, so for that the table makes an exception.
        let relieves = !matches!(change, Change::Spend(_) | Change::Hold { .. });
        let max_keys = self.max_keys * if relieves { 2 } else { 1 };
        let lookup = Lookup { max_keys, ..self.lookup(claim, request.now) };
        let (overflows_until, mut is_made) = (self.table.overflows_until(), false);
        self.table.visit(&self.control, &lookup, &mut |visit| {
            let mut locked = self.locked(claim, request, visit);
            is_made = !relieves || locked.cx.place == Place::Own;
            if !is_made {
                return Spent::default();
            }
            // The reservations from before a reset could be refunded for a period more.
            let has_reservations = self.follows_up && matches!(change, Change::Reset);
            let memory = self
                .control
                .sketch_window(request.now)
                .filter(|_| has_reservations)
                .map(|it| request.now + it.period);
            let until = memory.unwrap_or(0).max(overflows_until);
            if relieves && request.now < until {
                ResetMark::mark(locked.allowance, until, has_reservations);
            }
            self.assume_limit(&mut locked, limit, true);
            self.apply(&mut locked, change)
        });
        is_made
    }
}

impl<C: Control> Upkeep for ControlGate<C> {
    fn change(
        &self,
        &Reservation { ref claim, resets, .. }: &Reservation,
        request: &Request<'_>,
        change: Change,
    ) {
        // What is given back goes to where it was taken, and all else to where the key is now.
        let in_overflow = claim.in_overflow && matches!(change, Change::Refund(..));
        self.lock(&Claim { in_overflow, ..*claim }, request, |mut locked| {
            let was_reset = ![0, resets].contains(&ResetMark::resets(locked.allowance));
            if was_reset && matches!(change, Change::Refund(..) | Change::Credit { .. }) {
                return Spent::default();
            }
            self.assume_limit(&mut locked, None, true);
            self.apply(&mut locked, change)
        });
    }

    fn follow(&self, (claim, ticket): &mut Permit, request: &Request<'_>, event: CallEvent<'_>) {
        self.lock(claim, request, |mut locked| {
            self.control.follow(locked.allowance, &mut locked.cx, ticket, event);
            Spent::default()
        });
    }

    fn inquire(&self, claim: &Claim, request: &Request<'_>, inquiry: Inquiry) -> Finding {
        let mut remote = None;
        let mut pass_on = |mut it: Locked<'_, C>| {
            remote = self.control.inquire(it.allowance, &mut it.cx, inquiry);
            // There may be a hold from before the rule was kept elsewhere.
            if remote.is_some() && matches!(inquiry.change, Some(Change::Release | Change::Reset)) {
                it.allowance.end_hold();
            }
            Spent::default()
        };
        match inquiry.change {
            _ if !C::KEEPS_HOLDS => {}
            Some(Change::Hold { .. }) => _ = self.lock(claim, request, pass_on),
            _ => self.look(claim, request, |it| _ = pass_on(it)),
        }
        if let Some(status) = remote {
            return Finding::Elsewhere(status);
        }
        if inquiry.change.is_some_and(|it| !self.overrule(claim, request, inquiry.limit, it)) {
            return Finding::NoRoom;
        }
        let mut status = Status::default();
        self.look(claim, request, |mut locked| {
            self.assume_limit(&mut locked, inquiry.limit, false);
            status = self.status_of(&mut locked);
        });
        Finding::Here(status)
    }

    fn status(&self, now: Nanos) -> Status {
        let mut status =
            Status { breaker: self.breaker_of(&Allowance::default(), now), ..Status::default() };
        if !self.is_keyed {
            let (claim, request) =
                (Claim::new(COMMON_KEY, self.limit, 0, 0), Request::new(now, NO_RESOURCE));
            self.look(&claim, &request, |mut locked| status = self.status_of(&mut locked));
            return status;
        }
        while self.sweep(now) {}
        if status.breaker.is_some() {
            self.table.for_each(|it| status.breaker = self.breaker_of(it, now).max(status.breaker));
        }
        status
    }

    fn key_status(&self, claim: &Claim, now: Nanos, exact: bool) -> Status {
        let mut status = Status::default();
        self.look(claim, &Request::new(now, NO_RESOURCE), |mut locked| {
            if exact {
                locked.recall(|_, _| true);
            }
            self.assume_limit(&mut locked, None, false);
            let Locked { allowance, cx, .. } = &mut locked;
            status.usage = self.control.peek(allowance, cx);
            (status.held_until, status.breaker) =
                (self.control.held_until(allowance), self.breaker_of(allowance, now));
        });
        status
    }

    fn for_each_use(&self, now: Nanos, each: &mut dyn FnMut(Use)) {
        let (claim, request) =
            (Claim::new(COMMON_KEY, self.limit, 0, 0), Request::new(now, NO_RESOURCE));
        self.table.look_at_all(&self.control, now, |_, visit| {
            let mut locked = self.locked(&claim, &request, visit);
            self.assume_limit(&mut locked, None, false);
            let Locked { allowance, cx, .. } = &mut locked;
            each(Use {
                client: self.control.client_id(allowance),
                used: self.control.peek(allowance, cx).map_or(0, |usage| usage.used),
                excess: allowance
                    .extension_mut::<ShadowRefusals>()
                    .map_or(0, |it| it.total(cx.now)),
            });
        });
    }

    fn for_each_hold(&self, now: Nanos, each: &mut dyn FnMut(u64, Nanos)) {
        let mut holds = Vec::new();
        self.table.look_at_all(&self.control, now, |key, visit| {
            holds.extend(Some((key, visit.allowance.held_until())).filter(|it| now < it.1))
        });
        holds.into_iter().for_each(|(key, until)| each(key, until));
    }

    fn key_counts(&self) -> Option<(u64, u64)> {
        self.table.key_counts()
    }

    fn sweep(&self, now: Nanos) -> bool {
        self.table.sweep(&self.control, now, SWEEP_EVERY)
    }

    fn clear(&self, shards: usize) -> bool {
        self.table.clear(shards)
    }

    fn rate(&self, now: Nanos) -> Option<(Span, u64)> {
        Some((self.control.span(now)?, self.control.sketch_window(now)?.most))
    }

    fn sharing(&self) -> &SharingTerms {
        &self.sharing
    }

    fn hand_over(&self, next: &dyn Upkeep, now: Nanos) {
        self.sharing.amount_in_force.store(next.sharing().amount, Relaxed);
        let Some((own, new)) = self.rate(now).zip(next.rate(now)) else { return };
        if is_too_coarse(own, new) {
            self.table.refine(&self.control, &new.0, now);
        }
    }

    fn table(&self) -> Arc<dyn Any + Send + Sync> {
        self.table.clone()
    }

    fn calendar(&self) -> Option<&Arc<CalendarWindows>> {
        self.control.calendar()
    }

    #[cfg(feature = "state")]
    fn save(&self, now: Nanos) -> SavedTable {
        self.table.save(&self.control, now)
    }

    #[cfg(feature = "state")]
    fn restore(&self, saved: &SavedTable, rate: Option<(Span, u64)>, now: Nanos) {
        let coarse = rate.filter(|old| self.rate(now).is_some_and(|own| is_too_coarse(*old, own)));
        let request = Request::new(now, NO_RESOURCE);
        self.table.restore_overflow(saved);
        let overflows_until = self.table.overflows_until();
        for SavedKey { key, held_until, last_limit, state } in saved.keys() {
            let last_limit = last_limit.filter(|_| self.limit_varies);
            let claim = Claim::new(key, last_limit.unwrap_or(self.limit), 0, 0);
            // As many as an operator can have let in.
            let lookup = Lookup { max_keys: 2 * self.max_keys, ..self.lookup(&claim, now) };
            self.table.visit(&self.control, &lookup, &mut |visit| {
                let Locked { allowance, mut cx, .. } = self.locked(&claim, &request, visit);
                self.control.restore(
                    allowance,
                    cx.history,
                    cx.now,
                    &state,
                    coarse.as_ref().map(|it| &it.0),
                );
                allowance.end_hold();
                allowance.hold(if now < held_until { held_until } else { 0 });
                allowance.set_last_limit(last_limit);
                if now < overflows_until && self.control.is_idle(allowance, cx.now) {
                    ResetMark::mark(allowance, overflows_until, false);
                }
                // The table may have less room than it had.
                self.hold_for_debt(allowance, &mut cx);
                let usage = (cx.place != Place::Own)
                    .then(|| self.control.peek(allowance, &mut cx))
                    .flatten();
                Spent { for_good: usage.map_or(0, |it| it.used), reserved: 0 }
            });
        }
    }
}
