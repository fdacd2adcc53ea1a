//! What passes between a table and its rule.

use super::Uses;
use super::{Allowance, History, Loans, State};
use crate::clock::Nanos;
use crate::window::{Span, TallyBucket};

/// What a table needs to know of its rule, whose settings can change while the table lives.
pub(crate) trait Policy {
    type State: State;

    /// Whether the state says no more than a new one would, so that its key can be forgotten.
    fn is_idle(&self, state: &Self::State, now: Nanos) -> bool;

    /// Whether an idle state is still of some use, so that a small table with room keeps it.
    fn is_worth_keeping(&self, _: &Self::State) -> bool {
        false
    }

    /// The window of the state's [counts](State::counts), if it has any.
    fn span(&self, _now: Nanos) -> Option<Span> {
        None
    }

    /// Takes in the uses of a loan that has ended.
    fn add_uses(&self, _: &mut Self::State, _: &mut History, _: Uses) {}

    /// How to limit keys that have no room by counting them. With `None`, they share allowances.
    fn sketch_window(&self, _now: Nanos) -> Option<SketchWindow> {
        None
    }

    /// Has a new state spend what its key was [counted](Self::sketch_window) for, oldest first.
    fn add_estimate(&self, _: &mut Self::State, _: &mut History, _: TallyBucket, _: &Lookup) {}

    /// Adds the times and numbers that the state can be restored from. Without any, it starts afresh.
    #[cfg(feature = "state")]
    fn save(&self, _: &mut Self::State, _: &mut History, _now: Nanos, _: &mut Vec<(i64, u64)>) {}

    /// `coarse` is the span that the state was saved under, if its buckets are too long for the rule.
    #[cfg(feature = "state")]
    fn restore(
        &self,
        _: &mut Self::State,
        _: &mut History,
        _now: Nanos,
        _: &[(i64, u64)],
        _coarse: Option<&Span>,
    ) {
    }

    /// The state that a key starts with when it leaves a shared allowance, unless it must stay.
    /// That allowance's waiters have been `promised` turns that take so long.
    fn leave_shared(
        &self,
        shared: &Self::State,
        _promised: Nanos,
        now: Nanos,
    ) -> Option<Self::State> {
        self.is_idle(shared, now).then(Self::State::default)
    }
}

/// A control around another. It keeps its own state in an [`Extension`](super::Extension), so the
/// table treats it as it would the inner one.
pub(crate) trait Wrapper {
    type Inner: Policy;

    fn inner(&self) -> &Self::Inner;
}

impl<W: Wrapper> Policy for W {
    type State = <W::Inner as Policy>::State;

    fn is_idle(&self, state: &Self::State, now: Nanos) -> bool {
        self.inner().is_idle(state, now)
    }

    fn is_worth_keeping(&self, state: &Self::State) -> bool {
        self.inner().is_worth_keeping(state)
    }

    fn span(&self, now: Nanos) -> Option<Span> {
        self.inner().span(now)
    }

    fn add_uses(&self, state: &mut Self::State, history: &mut History, uses: Uses) {
        self.inner().add_uses(state, history, uses);
    }

    fn sketch_window(&self, now: Nanos) -> Option<SketchWindow> {
        self.inner().sketch_window(now)
    }

    fn add_estimate(
        &self,
        state: &mut Self::State,
        log: &mut History,
        it: TallyBucket,
        at: &Lookup,
    ) {
        self.inner().add_estimate(state, log, it, at);
    }

    #[cfg(feature = "state")]
    fn save(
        &self,
        state: &mut Self::State,
        log: &mut History,
        now: Nanos,
        to: &mut Vec<(i64, u64)>,
    ) {
        self.inner().save(state, log, now, to);
    }

    #[cfg(feature = "state")]
    fn restore(
        &self,
        state: &mut Self::State,
        log: &mut History,
        now: Nanos,
        from: &[(i64, u64)],
        coarse: Option<&Span>,
    ) {
        self.inner().restore(state, log, now, from, coarse);
    }

    fn leave_shared(
        &self,
        shared: &Self::State,
        promised: Nanos,
        now: Nanos,
    ) -> Option<Self::State> {
        self.inner().leave_shared(shared, promised, now)
    }
}

/// A window that keeps a key within its rule's bound.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "state", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct SketchWindow {
    pub(crate) period: Nanos,
    /// The most that any key may spend in it.
    pub(crate) most: u64,
    /// For a calendar, when its current window began and when it ends.
    pub(crate) window: Option<(Nanos, Nanos)>,
}

impl SketchWindow {
    /// When what was counted at `time` stops counting.
    pub(super) fn expiry(&self, time: Nanos) -> Nanos {
        match self.window {
            Some((began, ends)) => {
                if time < began {
                    began
                } else {
                    ends
                }
            }
            None => time + self.period,
        }
    }
}

/// The allowance that is wanted, and when.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookup {
    pub(crate) key: u64,
    pub(crate) limit: u64,
    /// The limit again, if an allowance that is made for it must remember it.
    pub(crate) noted_limit: Option<u64>,
    pub(crate) now: Nanos,
    pub(crate) max_keys: u32,
    /// Whether it is in the overflow, whatever room there is now.
    pub(crate) in_overflow: bool,
}

/// Where a key's allowance was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Own,
    /// With other keys that have no room.
    Shared,
    /// Made up for this visit from the key's counts, all of which have expired by `clear_at`.
    Sketch {
        clear_at: Nanos,
    },
}

/// What a visit has spent, for a key that is [counted](Place::Counted).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spent {
    pub(crate) for_good: u64,
    /// What may yet be given back. It is below zero when that has been decided.
    pub(crate) reserved: i64,
}

/// An allowance while it is locked.
pub(crate) struct Visit<'a, S> {
    pub(crate) allowance: &'a mut Allowance<S>,
    pub(crate) history: &'a mut History,
    /// Only an allowance that is in the table already can lend.
    pub(crate) loans: Option<&'a mut Loans>,
    /// The time to use, which never goes back.
    pub(crate) now: Nanos,
    pub(crate) place: Place,
}
