//! The shards of one table, which grow in number with its keys.
//!
//! A shard that gets too large splits into eight, by the next three bits of its keys. So an unused
//! table is small, and no shard is ever large enough for a request to notice a sweep of it.

use std::sync::OnceLock;

use super::shard::Shard;
use super::{Policy, State};
use crate::sync::{Mutex, MutexGuard};

const BITS: u32 = 3;
const CHILDREN: usize = 1 << BITS;
/// How many keys make a shard split, by its depth. The first splits keep threads apart.
const SPLIT_AT: [usize; 3] = [48, 192, 2400];

/// Aligned, so that no two locks are in one cache line.
#[derive(Default)]
#[repr(align(64))]
struct Locked<S>(Mutex<Shard<S>>);

#[derive(Default)]
pub(super) struct Tree<S> {
    /// Set under the shard's lock, which is then empty for good.
    children: OnceLock<Box<[Tree<S>; CHILDREN]>>,
    shard: Box<Locked<S>>,
}

/// The shard that a key belongs in, locked.
pub(super) struct Leaf<'a, S> {
    pub(super) shard: MutexGuard<'a, Shard<S>>,
    node: &'a Tree<S>,
    depth: u32,
}

fn child_of(key: u64, depth: u32) -> usize {
    key.rotate_left((depth + 1) * BITS) as usize % CHILDREN
}

impl<S: State> Tree<S> {
    #[inline]
    pub(super) fn lock(&self, key: u64) -> Leaf<'_, S> {
        let (mut node, mut depth) = (self, 0);
        loop {
            while let Some(children) = node.children.get() {
                (node, depth) = (&children[child_of(key, depth)], depth + 1);
            }
            let shard = node.shard.0.lock();
            if node.children.get().is_none() {
                return Leaf { shard, node, depth };
            }
        }
    }

    /// Locks each shard in turn.
    pub(super) fn leaves(&self) -> impl Iterator<Item = Leaf<'_, S>> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let key = next?;
            let leaf = self.lock(key);
            next = leaf.first_key_after(key);
            Some(leaf)
        })
    }
}

impl<S: State> Leaf<'_, S> {
    /// The first key of the next shard, given any key of this one.
    pub(super) fn first_key_after(&self, key: u64) -> Option<u64> {
        (key | u64::MAX >> (self.depth * BITS)).checked_add(1)
    }

    /// Splits the shard if that is due, and returns its bytes before and after.
    pub(super) fn split(mut self, policy: &impl Policy<State = S>) -> Option<(usize, usize)> {
        if self.shard.len < SPLIT_AT[(self.depth as usize).min(SPLIT_AT.len() - 1)] {
            return None;
        }
        let before = self.shard.size();
        let parts: [_; CHILDREN] = self.shard.split(policy, |key| child_of(key, self.depth));
        let after = parts.iter().map(|it| it.size() + size_of::<(Locked<S>, Tree<S>)>()).sum();
        let leaf =
            |shard| Tree { children: OnceLock::new(), shard: Locked(Mutex::new(shard)).into() };
        self.node.children.get_or_init(|| Box::new(parts.map(leaf)));
        Some((before, after))
    }
}
