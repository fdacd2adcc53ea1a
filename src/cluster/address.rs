//! The names of keys in Redis, which all replicas must work out alike.
//!
//! A name is `namespace:v1:{client}:rule`, where both are hashes. The braces put all the keys of
//! one client in one slot of a Redis Cluster, so that a changed rule can read its earlier key.

use std::collections::HashMap;
use std::sync::LazyLock;

use sha2::{Digest as _, Sha256};

use super::RedisStore;
use crate::rule::{Condition, Identity};

pub(super) const SLOTS: usize = 16_384;
pub(super) const ALL_SLOTS: std::ops::RangeInclusive<u16> = 0..=SLOTS as u16 - 1;
/// Each guess at an earlier address is one more key to read.
const MAX_GUESSES: usize = 16;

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

/// Stands for a key's value.
#[derive(Clone, Copy)]
pub(super) struct ClientHash {
    hex: [u8; 32],
    pub(super) slot: u16,
}

pub(super) fn client(store: &RedisStore, key_value: &[u8]) -> ClientHash {
    client_id(store, key_value).into()
}

pub(super) fn client_id(store: &RedisStore, key_value: &[u8]) -> u128 {
    Digest::default().piece(&store.secret).piece(&store.namespace).raw(key_value).finish()
}

impl From<u128> for ClientHash {
    fn from(id: u128) -> Self {
        let hex = hex(id);
        Self { hex, slot: slot(&hex) }
    }
}

impl ClientHash {
    pub(super) fn id(&self) -> u128 {
        self.hex
            .iter()
            .fold(0, |id, digit| id << 4 | u128::from(char::from(*digit).to_digit(16).unwrap_or(0)))
    }
}

/// Formatting would take longer than the hash.
fn hex<const DIGITS: usize>(number: u128) -> [u8; DIGITS] {
    let bytes = number.to_be_bytes();
    let digit = |at: usize| bytes[16 - DIGITS / 2 + at / 2] >> (4 - at % 2 * 4) & 15;
    std::array::from_fn(|at| b"0123456789abcdef"[usize::from(digit(at))])
}

/// The slot of the keys that have this in braces, or are this.
pub(super) fn slot(tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag) % SLOTS as u16
}

/// For each slot, the lowest number that falls in it.
fn tag(of: u16) -> [u8; 6] {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![0; SLOTS], SLOTS);
        for number in 1.. {
            let tag = &mut tags[usize::from(slot(&hex::<6>(number.into())))];
            if *tag == 0 {
                (*tag, missing) = (number, missing - 1);
            }
            if missing == 0 {
                break;
            }
        }
        tags
    });
    hex(TAGS[usize::from(of)].into())
}

fn key<'a>(to: &'a mut Vec<u8>, namespace: &str, sort: &str, tag: &[u8], id: u64) -> &'a [u8] {
    to.clear();
    let parts =
        [namespace.as_bytes(), b":v1:", sort.as_bytes(), b"{", tag, b"}:", &hex::<16>(id.into())];
    parts.into_iter().for_each(|part| to.extend_from_slice(part));
    to
}

pub(super) fn allowance<'a>(
    to: &'a mut Vec<u8>,
    namespace: &str,
    client: &ClientHash,
    rule: u64,
) -> &'a [u8] {
    key(to, namespace, "", &client.hex, rule)
}

/// The allowance of those clients of a slot that a replica has no room for.
pub(super) fn cell<'a>(to: &'a mut Vec<u8>, namespace: &str, slot: u16, rule: u64) -> &'a [u8] {
    key(to, namespace, "cell:", &tag(slot), rule)
}

/// A key that no other call uses, in the same slot as the client's others.
pub(super) fn marker<'a>(
    to: &'a mut Vec<u8>,
    namespace: &str,
    client: &ClientHash,
    id: u64,
) -> &'a [u8] {
    key(to, namespace, "sent:", &client.hex, id)
}

/// Where replicas note the period of the rule that has this address.
pub(super) fn period(namespace: &str, rule: u64) -> String {
    format!("{namespace}:v1:period:{rule:016x}")
}

/// What `SCAN` finds a rule's allowances by.
pub(super) fn pattern(namespace: &str, rule: u64) -> String {
    format!("{namespace}:v1:*}}:{rule:016x}")
}

/// Whose allowance a key is.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Client(ClientHash),
    /// That of a cell, with a client that has nothing but the cell's slot.
    Cell(ClientHash),
}

pub(super) fn owner(namespace: &str, key: &[u8]) -> Option<Owner> {
    let rest = str::from_utf8(key).ok()?.strip_prefix(namespace)?.strip_prefix(":v1:")?;
    let (sort, tag) = rest.split_once('}')?.0.split_once('{')?;
    let slot = slot(tag.as_bytes());
    match sort {
        "" => Some(Owner::Client(ClientHash { hex: tag.as_bytes().try_into().ok()?, slot })),
        "cell:" => Some(Owner::Cell(ClientHash { hex: [0; 32], slot })),
        _ => None,
    }
}

/// Each node counts the replicas, so that their number is known whichever is away.
pub(super) fn replicas(
    namespace: &str,
    has_slot: impl Fn(u16) -> bool,
    first_slot: Option<u16>,
) -> String {
    let key = format!("{namespace}:v1:replicas");
    match first_slot.filter(|_| !has_slot(slot(key.as_bytes()))) {
        Some(slot) => format!("{key}:{{{}}}", String::from_utf8_lossy(&tag(slot))),
        None => key,
    }
}

fn by(rule: &Identity<'_>) -> String {
    rule.shape.by.map(ToString::to_string).unwrap_or_default()
}

/// Adds what format 1 does not have, if the rule has any of it.
fn with_shape(digest: Digest, rule: &Identity<'_>) -> Digest {
    let digest = rule.shape.cost.into_iter().fold(digest, |it, cost| it.piece("cost").piece(cost));
    match rule.period {
        None => digest.piece("slots"),
        Some(_) if rule.algorithm.is_paced => digest.piece("bucket"),
        Some(_) => digest,
    }
}

fn without_tests(rule: &Identity<'_>) -> Digest {
    let period = rule.period.unwrap_or_default().as_nanos().to_be_bytes();
    let digest = Digest::default().piece(&rule.pattern).piece(by(rule));
    let digest = with_shape(digest.raw(period).number(rule.only_failures.into()), rule);
    if rule.is_calendar { digest.piece("calendar") } else { digest }
}

fn with_tests(rule: &Identity<'_>) -> Digest {
    let add = |digest: Digest, tests: &[Condition]| {
        tests.iter().fold(digest.number(tests.len() as u64), Digest::test)
    };
    rule.tests.into_iter().fold(without_tests(rule), add).number(rule.shadow.into())
}

fn unnamed(rule: &Identity<'_>, twin: u64) -> Digest {
    match twin {
        0 if rule.tests.iter().all(|tests| tests.is_empty()) && !rule.shadow => without_tests(rule),
        // Marked, or it could be the format 1 name of a named twin.
        twin => with_tests(rule).piece("unnamed").number(twin),
    }
}

/// The addresses that an unnamed rule had if one of the values in its tests is new.
pub(super) fn before_an_edit(rule: &Identity<'_>) -> Vec<u64> {
    let values: usize = rule.tests.iter().copied().flatten().map(|it| it.values.len()).sum();
    let mut addresses = Vec::new();
    for sort in (0..2).filter(|_| rule.name.is_none() && values <= MAX_GUESSES) {
        for (at, test) in rule.tests[sort].iter().enumerate().filter(|(_, it)| it.values.len() > 1)
        {
            for value in &test.values {
                let (mut edited, mut tests) = (rule.tests[sort].to_vec(), rule.tests);
                edited[at].values.remove(value);
                tests[sort] = &edited;
                let earlier = Identity { pattern: rule.pattern.clone(), tests, ..*rule };
                addresses.push(unnamed(&earlier, 0).finish() as u64);
            }
        }
    }
    addresses
}

/// What stands for each cluster rule in Redis: its identity, and then its name in format 1 if that
/// is another.
///
/// Format 1 knows a rule by its pattern, key and period, and by its tests only where they tell two
/// rules apart. Counts are kept under both, so they hold across releases and while those are mixed.
pub(super) fn rules(identities: &[&Identity<'_>]) -> Vec<Vec<u64>> {
    // Rules that differ in nothing but their amounts can only be numbered.
    let number = |seen: &mut HashMap<u128, u64>, digest: Digest| {
        *seen.entry(digest.finish()).and_modify(|number| *number += 1).or_default()
    };

    let (mut alike, mut twins, mut unnamed_twins) = Default::default();
    identities.iter().for_each(|rule| _ = number(&mut alike, without_tests(rule)));
    let addresses = |rule: &&Identity<'_>| {
        let own = match rule.name {
            Some(name) => {
                with_shape(Digest::default().piece("name").piece(name).piece(by(rule)), rule)
            }
            None => unnamed(rule, number(&mut unnamed_twins, with_tests(rule))),
        };
        // Format 1 has only sliding windows, and no costs.
        if rule.shape.cost.is_some()
            || rule.is_calendar
            || rule.period.is_none()
            || rule.algorithm.is_paced
        {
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
