//! The names of keys in Redis, which all replicas must work out alike.
//!
//! A name is `namespace:v1:{client}:rule`, where both are hashes. The braces put all the keys of
//! one client in one slot of a Redis Cluster, so that a changed rule can read its earlier key.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};

use sha2::{Digest as _, Sha256};

use super::RedisStore;
use crate::rule::{Condition, Pattern, Rule};

/// A hash that is the same on every platform and in every release.
#[derive(Clone, Default)]
pub(crate) struct Digest(Sha256);

impl Digest {
    pub(super) fn of_client(store: &RedisStore) -> Self {
        let mut digest = Self::default();
        digest.piece(&store.secret);
        digest.piece(store.namespace.as_bytes());
        digest
    }

    fn piece(&mut self, bytes: &[u8]) {
        self.write_u64(bytes.len() as u64);
        self.write(bytes);
    }

    pub(super) fn finish_long(&self) -> u128 {
        let hash = self.0.clone().finalize();
        hash.iter().take(16).fold(0, |long, byte| long << 8 | u128::from(*byte))
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn write_u64(&mut self, number: u64) {
        self.write(&number.to_be_bytes());
    }

    fn write_u128(&mut self, number: u128) {
        self.write(&number.to_be_bytes());
    }

    fn finish(&self) -> u64 {
        self.finish_long() as u64
    }
}

pub(super) fn key(store: &RedisStore, client: u128, rule: u64) -> String {
    format!("{}:v1:{{{client:032x}}}:{rule:016x}", store.namespace)
}

/// A key that no other call uses, in the same slot as the client's others.
pub(super) fn call_key(store: &RedisStore, client: u128) -> String {
    format!("{}:v1:sent:{{{client:032x}}}:{:016x}", store.namespace, random_id())
}

pub(super) fn random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// What stands for each cluster rule in Redis: its resource, its key and its period.
///
/// Its amount, its name and its place in the list play no part, so replicas go on sharing a quota
/// while a change of those rolls out. Its tests do only where they tell two rules apart.
pub(crate) fn identities<'a>(rules: impl Iterator<Item = &'a Rule> + Clone) -> Vec<Option<u64>> {
    let plain: Vec<Option<Digest>> = rules.clone().map(plain_identity).collect();
    let mut alike: HashMap<u64, u32> = HashMap::new();
    plain.iter().flatten().for_each(|digest| *alike.entry(digest.finish()).or_default() += 1);

    let mut twins: HashMap<u64, u64> = HashMap::new();
    let identity = |(rule, digest): (&Rule, Option<Digest>)| {
        let mut digest = digest?;
        if alike[&digest.finish()] > 1 {
            for tests in [&rule.scope.when, &rule.scope.unless] {
                digest.write_u64(tests.len() as u64);
                tests.iter().for_each(|test| write_test(&mut digest, test));
            }
            digest.write_u64(rule.is_shadow().into());
            let earlier = twins.entry(digest.finish()).or_default();
            digest.write_u64(*earlier);
            *earlier += 1;
        }
        Some(digest.finish())
    };
    rules.zip(plain).map(identity).collect()
}

fn plain_identity(rule: &Rule) -> Option<Digest> {
    let limit = rule.limit().filter(|limit| limit.cluster)?;
    let mut digest = Digest::default();
    digest.piece(Pattern::parse(&rule.resource).ok()?.canonical().as_bytes());
    digest.piece(rule.scope.by.as_ref().map(ToString::to_string).unwrap_or_default().as_bytes());
    digest.write_u128(limit.period?.as_nanos());
    digest.write_u64(limit.only_failures.into());
    Some(digest)
}

fn write_test(digest: &mut Digest, test: &Condition) {
    digest.piece(test.key.to_string().as_bytes());
    digest.write_u64(test.values.len() as u64);
    test.values.iter().for_each(|value| digest.piece(value.as_bytes()));
}
