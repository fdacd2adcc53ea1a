//! What makes a rule the same rule after a reload, after a restart, and on another replica.

use std::mem::{self, Discriminant};
use std::time::Duration;

use super::{Action, Condition, Key, Pattern, Rule, RuleKind, Scope, Signal, Trigger};

/// A rule is known by its shape and its name. One without a name is known by its shape and the
/// other fields here. Its amounts, its place in the list and the other rules play no part.
pub(crate) struct Identity<'a> {
    pub(crate) shape: Shape<'a>,
    pub(crate) algorithm: Algorithm,
    pub(crate) name: Option<&'a str>,
    /// As it is written, for messages.
    #[cfg(feature = "redis")]
    pub(crate) resource: &'a str,
    /// However it is spelt.
    pub(crate) pattern: String,
    pub(crate) period: Option<Duration>,
    pub(crate) is_calendar: bool,
    pub(crate) only_failures: bool,
    pub(crate) tests: [&'a [Condition]; 2],
    pub(crate) shadow: bool,
}

/// What a rule limits. Rules that differ in it are never the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape<'a> {
    kind: RuleKind,
    pub(crate) by: Option<&'a Key>,
    pub(crate) cost: Option<&'a str>,
    relate: Option<&'a str>,
}

/// What its allowances mean. A rule that changes this keeps only its counters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Algorithm {
    pub(crate) is_paced: bool,
    /// Waiters for a slot or a turn of Redis are not those for one of the replica's own.
    queues_for_redis: bool,
    counts_slow_calls: bool,
    counts_streak: bool,
    signal: Option<Discriminant<Signal>>,
}

impl<'a> Identity<'a> {
    /// `pattern` is the rule's own, parsed.
    pub(crate) fn of(rule: &'a Rule, pattern: &Pattern) -> Self {
        let (breaker, signal) = match &rule.action {
            Action::Breaker(breaker) => (Some(breaker), None),
            Action::System(system) => (None, Some(mem::discriminant(&system.signal))),
            _ => (None, None),
        };
        // Taken apart in full, so that a new setting can't be forgotten.
        let Scope {
            name,
            by,
            when,
            unless,
            shadow,
            ignore_case: _,
            skip_missing: _,
            max_keys: _,
            obey_retry_after: _,
            sharing: _,
        } = &rule.scope;
        let limit = rule.limit();
        let relate = limit.and_then(|limit| limit.relate.as_deref());
        Self {
            shape: Shape { kind: rule.kind(), by: by.as_ref(), cost: rule.cost(), relate },
            algorithm: Algorithm {
                is_paced: limit.is_some_and(|limit| limit.is_paced()),
                queues_for_redis: limit
                    .is_some_and(|it| it.cluster && (it.is_paced() || it.period.is_none())),
                counts_slow_calls: breaker
                    .is_some_and(|it| matches!(it.trigger, Trigger::SlowRatio { .. })),
                counts_streak: breaker
                    .is_some_and(|it| matches!(it.trigger, Trigger::ErrorStreak(_))),
                signal,
            },
            name: name.as_deref(),
            #[cfg(feature = "redis")]
            resource: rule.resource(),
            pattern: pattern.canonical(),
            period: rule.period().or(breaker.map(|breaker| breaker.over)),
            is_calendar: limit.is_some_and(|limit| limit.is_calendar()),
            only_failures: limit.is_some_and(|limit| limit.only_failures),
            tests: [when, unless],
            shadow: *shadow,
        }
    }

    /// Whether a rule of the same shape and pattern as a removed one is that rule coming back.
    pub(crate) fn is_return_of(&self, removed: &Self) -> bool {
        self.counting() == removed.counting() && self.tests[0] == removed.tests[0]
    }

    pub(crate) fn counting(&self) -> (Option<Duration>, bool, bool) {
        (self.period, self.is_calendar, self.only_failures)
    }

    /// How likely one rule is an edit of another on the same pattern. The same identity is highest.
    pub(crate) fn likeness(&self, other: &Self) -> [bool; 7] {
        let counting = self.counting() == other.counting();
        let (tests, shadow) = (self.tests == other.tests, self.shadow == other.shadow);
        let mut both = self.tests[0].iter().zip(other.tests[0]);
        let a_value = both.any(|(a, b)| a.key == b.key && !a.values.is_disjoint(&b.values));
        let same = counting && tests;
        let algorithm = self.algorithm == other.algorithm;
        [algorithm, same && shadow, same, counting && a_value, tests && shadow, tests, counting]
    }
}
