//! The names of keys in Redis, which all replicas must work out alike.
//!
//! A name is `namespace:v1:{client}:rule`, where both are hashes. The braces put all the keys of
//! one client in one slot of a Redis Cluster, so that a changed rule can read its earlier key.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use sha2::{Digest as _, Sha256};

use super::RedisStore;
use crate::rule::{Condition, Identity};

/// A hash that is the same on every platform and in every release.
#[derive(Clone, Default)]
struct Digest(Sha256);

impl Digest {
    fn raw(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(self.0.chain_update(bytes))
    }

    fn number(self, number: u64) -> Self {
        self.raw(number.to_be_bytes())
    }

    fn piece(self, bytes: impl AsRef<[u8]>) -> Self {
        self.number(bytes.as_ref().len() as u64).raw(bytes)
    }

    fn test(self, test: &Condition) -> Self {
        let digest = self.piece(test.key.to_string()).number(test.values.len() as u64);
        test.values.iter().fold(digest, Self::piece)
    }

    fn finish(self) -> u128 {
        self.0.finalize().iter().take(16).fold(0, |long, byte| long << 8 | u128::from(*byte))
    }
}

pub(super) fn client(store: &RedisStore, key_value: &[u8]) -> u128 {
    Digest::default().piece(&store.secret).piece(&store.namespace).raw(key_value).finish()
}

pub(super) fn key(store: &RedisStore, client: u128, rule: u64) -> String {
    format!("{}:v1:{{{client:032x}}}:{rule:016x}", store.namespace)
}

/// A key that no other call uses, in the same slot as the client's others.
pub(super) fn call_key(store: &RedisStore, client: u128, id: u64) -> String {
    format!("{}:v1:sent:{{{client:032x}}}:{id:016x}", store.namespace)
}

pub(super) fn random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// What stands for each cluster rule in Redis: its identity, and then its name in format 1 if that
/// is another.
///
/// Format 1 knows a rule by its pattern, key and period, and by its tests only where they tell two
/// rules apart. Counts are kept under both, so they hold across releases and while those are mixed.
pub(super) fn rules(identities: &[&Identity<'_>]) -> Vec<Vec<u64>> {
    let by = |rule: &Identity<'_>| rule.shape.by.map(ToString::to_string).unwrap_or_default();
    let with_cost = |digest: Digest, rule: &Identity<'_>| match rule.shape.cost {
        Some(number) => digest.piece("cost").piece(number),
        None => digest,
    };
    let without_tests = |rule: &Identity<'_>| {
        let period = rule.period.unwrap_or_default().as_nanos().to_be_bytes();
        let digest = Digest::default().piece(&rule.pattern).piece(by(rule));
        let digest = with_cost(digest.raw(period).number(rule.only_failures.into()), rule);
        if rule.is_calendar { digest.piece("calendar") } else { digest }
    };
    let with_tests = |rule: &Identity<'_>| {
        let add = |digest: Digest, tests: &[Condition]| {
            tests.iter().fold(digest.number(tests.len() as u64), Digest::test)
        };
        rule.tests.into_iter().fold(without_tests(rule), add).number(rule.shadow.into())
    };
    // Rules that differ in nothing but their amounts can only be numbered.
    let number = |seen: &mut HashMap<u128, u64>, digest: Digest| {
        *seen.entry(digest.finish()).and_modify(|number| *number += 1).or_default()
    };

    let (mut alike, mut twins, mut unnamed_twins) = Default::default();
    identities.iter().for_each(|rule| _ = number(&mut alike, without_tests(rule)));
    let addresses = |rule: &&Identity<'_>| {
        let own = match rule.name {
            Some(name) => {
                with_cost(Digest::default().piece("name").piece(name).piece(by(rule)), rule)
            }
            None => match number(&mut unnamed_twins, with_tests(rule)) {
                0 if rule.tests.iter().all(|tests| tests.is_empty()) && !rule.shadow => {
                    without_tests(rule)
                }
                // Marked, or it could be the format 1 name of a named twin.
                twin => with_tests(rule).piece("unnamed").number(twin),
            },
        };
        // Format 1 has neither costs nor calendars.
        if rule.shape.cost.is_some() || rule.is_calendar {
            return vec![own.finish() as u64];
        }
        let format_1 = match alike[&without_tests(rule).finish()] {
            0 => without_tests(rule),
            _ => with_tests(rule).number(number(&mut twins, with_tests(rule))),
        };
        let mut both = vec![own.finish() as u64, format_1.finish() as u64];
        both.dedup();
        both
    };
    identities.iter().map(addresses).collect()
}
