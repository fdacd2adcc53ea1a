use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use super::chain::Gate;
use super::pending::PendingChanges;
use crate::per_thread::PerThread;
use crate::store::{Fullest, LoanSlot, MostRefused};
use crate::sync::Mutex;
use crate::throttle::Throttle;

/// What a rule keeps through a reload, beside its table.
#[derive(Default)]
pub(super) struct RuleState {
    /// The rule's place in the order of locks. The written order would not do: during a reload,
    /// threads follow two lists at once.
    pub(super) load_order: (u64, usize),
    /// The gate of the version in force, and its amount.
    pub(super) latest: Mutex<Option<(Weak<dyn Gate>, u64)>>,
    pub(super) loan_slots: PerThread<LoanSlot>,
    pub(super) counts: Arc<PerThread<RuleCounts>>,
    pub(super) fullest: Mutex<Fullest>,
    pub(super) pending: PendingChanges,
    pub(super) has_seen_keys: Flag,
    /// The amount, and the cost.
    pub(super) has_seen_numbers: [Flag; 2],
    pub(super) has_lumped_requests: Flag,
    /// Whether an allowance has been changed by other means than a request.
    pub(super) was_set: Flag,
    pub(super) could_not_wait: Flag,
    pub(super) has_unheld_slots: Flag,
    pub(super) refusals: Throttle,
    pub(super) changes: Throttle,
    pub(super) holds: Throttle,
    pub(super) overflows: Throttle,
}

/// One thread's part of a rule's status.
#[derive(Default)]
pub(super) struct RuleCounts {
    pub(super) refused: AtomicU64,
    pub(super) refused_in_shadow: AtomicU64,
    pub(super) lacked_key: AtomicU64,
    /// One more than the time of the last refusal, in shadow mode or not.
    pub(super) refused_at: AtomicU64,
    /// How far the [samples](super::sampling) so far have used up their time.
    pub(super) sampled_until: AtomicU64,
    /// Locked before the rule's list of the fullest.
    pub(super) most_refused: Mutex<MostRefused>,
}

/// Written once, so that it costs requests only a read.
#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    /// Raises the flag, and says whether this call was the one that did.
    #[inline]
    pub(super) fn raise(&self) -> bool {
        !self.is_raised() && !self.0.swap(true, Relaxed)
    }

    #[inline]
    pub(super) fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }
}
