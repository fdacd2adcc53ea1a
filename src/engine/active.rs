//! A rule that is in force.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::events::RuleLog;
use super::selector::{Attributes, Given, Selector, Subject};
use super::sentinel::Engine;
use crate::control::{Claim, Gate, Memory, Role, Seat, Station};
use crate::per_thread::PerThread;
use crate::rule::{Fault, Pattern, Rule, RuleError};
use crate::sync::Mutex;

/// The allowance of all requests to a rule without a key, and of those that lack a rule's key.
pub(super) const COMMON_KEY: u64 = 0;

pub(super) struct ActiveRule {
    pub(super) name: Arc<str>,
    pub(super) rule: Rule,
    /// The rule's own pattern, and then that of the traffic that it relates to.
    pub(super) patterns: Vec<Pattern>,
    /// One for each of the patterns.
    pub(super) has_matched: Arc<[Flag; 2]>,
    pub(super) selector: Selector,
    pub(super) gate: Arc<dyn Gate>,
    pub(super) log: Arc<RuleLog>,
    pub(super) life: Arc<Life>,
    /// The same as `gate`, for a cluster rule.
    #[cfg(feature = "redis")]
    pub(super) cluster: Option<Arc<crate::cluster::ClusterGate>>,
}

/// All that a rule keeps through a reload.
#[derive(Default)]
pub(super) struct Life {
    /// The rule's place in the order of locks. The written order would not do: during a reload,
    /// threads follow two lists at once.
    pub(super) rank: (u64, usize),
    pub(super) memory: Memory,
    #[cfg(feature = "redis")]
    pub(super) cluster: crate::cluster::Continuity,
    pub(super) seats: PerThread<Seat>,
    /// The latest patterns, and their flags. A changed pattern has to prove itself anew.
    matched: Mutex<(Vec<String>, Arc<[Flag; 2]>)>,
    pub(super) has_seen_keys: Flag,
    pub(super) has_lumped_requests: Flag,
}

impl Life {
    pub(super) fn new(rank: (u64, usize)) -> Self {
        Self { rank, ..Self::default() }
    }

    fn has_matched(&self, patterns: &[Pattern]) -> Arc<[Flag; 2]> {
        let patterns: Vec<String> = patterns.iter().map(Pattern::canonical).collect();
        let mut matched = self.matched.lock();
        if matched.0 != patterns {
            *matched = (patterns, Arc::default());
        }
        matched.1.clone()
    }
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

impl ActiveRule {
    pub(super) fn new(
        engine: &Engine,
        version: u64,
        index: usize,
        rule: Rule,
        name: Arc<str>,
        life: Arc<Life>,
    ) -> Result<Self, RuleError> {
        let blame = |fault: Fault| fault.in_rule(index, &rule);
        if rule.limit().is_some_and(|limit| limit.cluster) && !engine.has_store() {
            let problem = if cfg!(feature = "redis") {
                "needs a Redis; add `.redis(..)` to the builder"
            } else {
                "needs a Redis; turn on the `redis` feature, and add `.redis(..)` to the builder"
            };
            return Err(blame(Fault::new("cluster", problem)));
        }
        let patterns = rule.patterns().map_err(blame)?;
        let log = Arc::new(RuleLog::new(name.clone(), engine.subscribers.clone()));
        Ok(Self {
            name,
            has_matched: life.has_matched(&patterns),
            patterns,
            selector: Selector::new(&rule).map_err(blame)?,
            gate: life.memory.gate(&rule, version, log.clone()).map_err(blame)?,
            rule,
            log,
            life,
            #[cfg(feature = "redis")]
            cluster: None,
        })
    }

    pub(super) fn reads_keys(&self) -> bool {
        self.rule.scope.by.is_some() || self.selector.has_tests()
    }

    /// The allowance that a request falls under, if the rule applies to it.
    #[inline]
    pub(super) fn claim<'a>(
        &self,
        station: &'a Station,
        resource: &str,
        attributes: &impl Attributes,
        key_hasher: &impl BuildHasher,
    ) -> Option<Claim<'a>> {
        // Related traffic counts whoever sends it: the tests choose who is refused.
        let related = station.role == Role::Count;
        let subject =
            Subject { attributes, resource, pattern: &self.patterns[usize::from(related)] };
        let mut lacks_key = false;
        let applies = related
            || !self.selector.has_tests()
            || self.selector.applies(&subject, &mut lacks_key);

        let mut claim =
            applies.then_some(Claim { station, key: COMMON_KEY, limit: self.selector.limit });
        if applies && let Some(key) = &self.rule.scope.by {
            let mut identity = key_hasher.build_hasher();
            match self.selector.identify(key, &subject, &mut identity) {
                Given::Once { limit } => {
                    claim = Some(Claim { station, key: identity.finish(), limit })
                }
                Given::Never if self.rule.scope.skip_missing => (lacks_key, claim) = (true, None),
                Given::Never | Given::Twice => {
                    lacks_key = true;
                    if self.life.has_lumped_requests.raise() {
                        self.log.key_missing(key);
                    }
                }
            }
        }
        if lacks_key {
            station.seat.lacked_key.add(1);
        } else {
            self.life.has_seen_keys.raise();
        }
        claim
    }
}
