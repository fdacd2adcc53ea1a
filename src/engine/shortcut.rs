//! Most resources have one plain rate, or no rule. Such a request needs no chain of locks, holds
//! nothing and has nothing to report, so it goes straight to its rule's gate.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use super::Attributes;
use super::chain::{Gate, Step};
use super::hasher::KeyHasher;
use super::rule_state::Flag;
use crate::clock::Nanos;
use crate::control::{Usage, Verdict};
use crate::rule::{Key, LimitSpec, Methods, Rule, Scope, Spelling};
use crate::store::{COMMON_KEY, LoanSlot, table_key};

pub(super) struct Shortcut {
    /// Raised once a request has shown the diagnostics that the rule matches and finds its key.
    pub(super) is_open: Flag,
    methods: Methods,
    by: Option<Key>,
    spelling: Spelling,
    limit: u64,
    hasher: KeyHasher,
    gate: Arc<dyn Gate>,
    loan_slot: Arc<LoanSlot>,
}

impl Shortcut {
    /// The shortcut for a resource's only step, if its rule is plain enough.
    pub(super) fn new(rule: &Rule, step: &Step, hasher: &KeyHasher) -> Option<Self> {
        // Taken apart in full, so that a new setting can't be skipped here unnoticed. Those that are
        // ignored are the gate's business, or covered by `has_quota`, `waits` and `follows_up`.
        let Scope {
            by,
            when,
            unless,
            name: _,
            ignore_case: _,
            skip_missing: _,
            max_keys: _,
            obey_retry_after: _,
            sharing: _,
            shadow: _,
        } = &rule.scope;
        let LimitSpec {
            amount,
            period,
            tiers,
            only_failures,
            named_amount,
            lock_out,
            cost: _,
            tier_by: _,
            window: _,
            pace: _,
            burst: _,
            warm_up: _,
            cluster: _,
            relate: _,
        } = rule.limit()?;
        let is_plain = period.is_some()
            && step.has_quota
            && rule.waits().is_none()
            && !only_failures
            && !rule.follows_up()
            && (named_amount.is_none() && lock_out.is_none())
            && (tiers.is_empty() && when.is_empty() && unless.is_empty())
            && !matches!(by, Some(Key::Resource | Key::Path(_) | Key::All(_)));
        is_plain.then(|| Self {
            is_open: Flag::default(),
            methods: step.methods,
            by: by.clone(),
            spelling: by.as_ref().map(|key| rule.scope.spelling(key)).unwrap_or_default(),
            limit: *amount,
            hasher: hasher.clone(),
            gate: step.gate.clone(),
            loan_slot: step.loan_slot.clone(),
        })
    }

    /// The rule's verdict, on which it has acted, and the table's key. `None` leaves the request to the chain.
    #[inline(always)]
    pub(super) fn decide(
        &self,
        request: &impl Attributes,
        now: Nanos,
        quota: Option<&mut Option<Usage>>,
    ) -> Option<(Verdict, u64)> {
        if !self.is_open.is_raised()
            || self.methods != Methods::ALL && !self.methods.overlaps(request.method())
        {
            return None;
        }
        let key = match (&self.by, &self.hasher) {
            (None, _) => COMMON_KEY,
            (Some(key), KeyHasher::Fast(state)) => self.hash(request, key, state.build_hasher())?,
            #[cfg(feature = "state")]
            (Some(key), KeyHasher::Stable(_)) => self.stable_hash(request, key)?,
        };
        let limit_and_cost = (self.limit, request.cost().into());
        Some((self.gate.pass_alone(&self.loan_slot, key, limit_and_cost, now, quota)?, key))
    }

    #[cfg(feature = "state")]
    #[inline(never)]
    fn stable_hash(&self, request: &impl Attributes, key: &Key) -> Option<u64> {
        self.hash(request, key, self.hasher.start())
    }

    /// The table's key, if the request gives exactly one value.
    #[inline(always)]
    fn hash(&self, request: &impl Attributes, key: &Key, mut hash: impl Hasher) -> Option<u64> {
        let mut given = 0;
        request.values(
            key,
            #[inline(always)]
            |value| {
                given += 1;
                value.identify(self.spelling, &mut hash);
            },
        );
        (given == 1).then(|| table_key(hash.finish()))
    }
}
