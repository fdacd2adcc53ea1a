//! How an allowance that many threads want stays out of their way.
//!
//! It lends each thread a batch of permits, or the right to refuse until some time, and calls the
//! loans back before any decision that they could change.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::clock::Nanos;
use crate::sync::{Mutex, MutexGuard};

/// The lead over all other keys together that makes a key hot, and the most that it can have.
const HOT_LEAD: (u32, u32) = (24, 48);

/// What a loan holds for: an allowance, and the limit and the version of the rules that made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) key: u64,
    pub(crate) limit: u64,
    pub(crate) version: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Loan {
    pub(crate) terms: Terms,
    /// A loan of no permits says that the allowance is spent until it expires.
    pub(crate) permits: u64,
    pub(crate) expires: Nanos,
    uses: Uses,
}

/// What a thread has done with a loan.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Uses {
    /// Below zero if more slots in flight came back than were taken.
    pub(crate) net: i64,
    /// How many slots came back.
    pub(crate) returns: u32,
    pub(crate) last_at: Nanos,
}

impl Loan {
    pub(crate) fn new(terms: Terms, permits: u64, now: Nanos, expires: Nanos) -> Self {
        Self { terms, permits, expires, uses: Uses { last_at: now, ..Uses::default() } }
    }

    #[inline]
    pub(crate) fn is_valid_for(&self, terms: Terms, now: Nanos) -> bool {
        self.terms == terms && now < self.expires
    }

    #[inline]
    pub(crate) fn covers(&self, uses: i64) -> bool {
        self.uses.net + uses <= self.permits as i64
    }

    #[inline]
    pub(crate) fn spend(&mut self, now: Nanos, uses: i64) {
        self.uses.net += uses;
        self.uses.returns = self.uses.returns.wrapping_add((uses < 0).into());
        self.uses.last_at = self.uses.last_at.max(now);
    }
}

/// One thread's loan from one rule, for the key that most of its requests have.
#[derive(Debug, Default)]
pub(crate) struct LoanSlot {
    leader: AtomicU64,
    lead: AtomicU32,
    /// Locked after its rule's table, and before those of later rules.
    loan: Mutex<Option<Loan>>,
}

impl LoanSlot {
    /// Counts a request in a majority vote (Boyer and Moore), and says whether its key is hot.
    #[inline]
    pub(crate) fn vote(&self, key: u64) -> bool {
        let lead = self.lead.load(Relaxed);
        let leads = self.leader.load(Relaxed) == key;
        match lead {
            _ if leads => self.lead.store((lead + 1).min(HOT_LEAD.1), Relaxed),
            0 => self.leader.store(key, Relaxed),
            _ => self.lead.store(lead - 1, Relaxed),
        }
        leads && lead >= HOT_LEAD.0
    }

    #[inline]
    pub(crate) fn is_hot(&self, key: u64) -> bool {
        self.leader.load(Relaxed) == key && self.lead.load(Relaxed) >= HOT_LEAD.0
    }

    /// The key that it has a loan for.
    pub(crate) fn key(&self) -> Option<u64> {
        self.lock().map(|loan| loan.terms.key)
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Option<Loan>> {
        self.loan.lock()
    }
}

/// The loans that the keys of one shard have made, as they were when made.
#[derive(Default)]
pub(crate) struct Loans(Vec<(Loan, Arc<LoanSlot>)>);

impl Loans {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The permits of `key` that are out, used or not.
    pub(crate) fn lent(&self, key: u64) -> u64 {
        let loans = self.0.iter().filter(|(loan, _)| loan.terms.key == key);
        loans.fold(0, |sum, (loan, _)| loan.permits.saturating_add(sum))
    }

    /// Does nothing if the slot has a loan already.
    pub(crate) fn lend(&mut self, slot: &Arc<LoanSlot>, loan: Loan) {
        let mut held = slot.lock();
        if held.is_none() {
            *held = Some(loan);
            self.0.push((loan, slot.clone()));
        }
    }

    /// Ends the loans that `is_due` picks, and passes on each one's key and uses.
    pub(crate) fn recall(
        &mut self,
        is_due: impl Fn(&Loan, &Arc<LoanSlot>) -> bool,
        mut count: impl FnMut(u64, Uses),
    ) {
        for (_, slot) in self.0.extract_if(.., |(loan, slot)| is_due(loan, slot)) {
            if let Some(loan) = slot.lock().take() {
                count(loan.terms.key, loan.uses);
            }
        }
    }
}
