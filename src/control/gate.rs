//! A rule with its state, behind one interface for all kinds.

use std::sync::Arc;

use super::store::{Keeper, Store};
use super::{BreakerState, Chain, Claim, Control, End, Request, Stage, Usage};
use crate::clock::Nanos;

pub(crate) trait Gate: Send + Sync {
    /// Answers the chain exactly once, and says whether the rule spent anything.
    fn pass(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> bool;

    fn release(&self, claim: &Claim<'_>, request: &Request<'_>, ticket: u64, end: End);

    fn status(&self, limit: u32, now: Nanos) -> Status;

    fn observer(&self) -> &dyn Observer;
}

/// Hears what happens to one rule. It is called under locks, so it must not call the engine.
pub(crate) trait Observer: Send + Sync {
    fn refused(&self, request: &Request<'_>, in_shadow: bool);

    fn breaker_changed(&self, request: &Request<'_>, state: BreakerState);

    fn table_full(&self, now: Nanos);

    /// A caller that can't wait has met a rule that needs to ask Redis.
    #[cfg(feature = "redis")]
    fn could_not_wait(&self);
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Status {
    pub(crate) usage: Option<Usage>,
    pub(crate) breaker: Option<BreakerState>,
    pub(crate) keys: Option<u64>,
    /// How many requests were decided on an overflow allowance.
    pub(crate) overflowed: u64,
    pub(crate) is_blind: bool,
}

/// A control, and the allowances that it decides on.
pub(super) struct Guarded<C: Control> {
    pub(super) control: C,
    pub(super) store: Arc<Store<C::State>>,
    pub(super) max_keys: u32,
    pub(super) observer: Arc<dyn Observer>,
}

impl<C: Control> Guarded<C> {
    /// Apart from `pass`, so that the unlocked path does not pay for this one's stack frame.
    #[inline(never)]
    fn pass_locked(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> bool {
        let request = chain.request;
        self.store.with(claim.key, request.now, self, |state, now| {
            let ask = claim.ask(request, now);
            let spends = chain.answer(claim, self.control.check(state, &ask));
            // A request that starts at once can't be withdrawn, and more holds would allocate.
            if spends
                && let Some(ticket) = self.control.take(state, &ask)
                && (ticket.due != Stage::Admitted || chain.ready_at != 0 || chain.waits_later)
            {
                chain.hold(claim, ticket);
            }
            if chain.wants_quota(claim)
                && let Some(usage) = self.control.usage(state, ask.limit, now)
            {
                chain.offer_quota(claim.station, usage);
            }
            spends
        })
    }
}

impl<C: Control> Gate for Guarded<C> {
    fn pass(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> bool {
        match self.control.pass_unlocked(claim, chain) {
            Some(spent) => spent,
            None => self.pass_locked(claim, chain),
        }
    }

    fn release(&self, claim: &Claim<'_>, request: &Request<'_>, ticket: u64, end: End) {
        if !self.control.release_unlocked(&claim.ask(request, request.now), ticket, end) {
            self.store.with(claim.key, request.now, self, |state, now| {
                self.control.release(state, &claim.ask(request, now), ticket, end);
            });
        }
    }

    fn status(&self, limit: u32, now: Nanos) -> Status {
        match &*self.store {
            Store::Shared(state) => {
                let mut state = state.lock();
                Status {
                    usage: self.control.usage(&mut state, limit, now),
                    breaker: C::BREAKER.map(|state_of| state_of(&state)),
                    is_blind: self.control.is_blind(&state),
                    ..Status::default()
                }
            }
            Store::Keyed(table) => {
                let (keys, overflowed) = table.census(now, self);
                let worst = |state_of: fn(&C::State) -> BreakerState| {
                    table.fold(BreakerState::Closed, |worst, state| worst.max(state_of(state)))
                };
                Status {
                    breaker: C::BREAKER.map(worst),
                    keys: Some(keys),
                    overflowed,
                    ..Status::default()
                }
            }
        }
    }

    fn observer(&self) -> &dyn Observer {
        &*self.observer
    }
}

impl<C: Control> Keeper<C::State> for Guarded<C> {
    fn max_keys(&self) -> u32 {
        self.max_keys
    }

    #[inline]
    fn is_idle(&self, state: &C::State, now: Nanos) -> bool {
        self.control.is_idle(state, now)
    }

    fn overflowed(&self, now: Nanos) {
        self.observer.table_full(now);
    }
}
