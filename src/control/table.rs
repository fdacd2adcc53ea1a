//! The bounded table of keys.
//!
//! A live key is never evicted, or a flood of new keys would reset everyone's limits. While there
//! is no room, new keys share overflow allowances, which can only refuse too much.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::store::Keeper;
use crate::clock::{Nanos, SECOND};
use crate::sync::Mutex;

/// Keeps a sweep or a growth of one shard well under a millisecond.
const KEYS_PER_SHARD: u32 = 4096;
const OVERFLOW_PER_SHARD: usize = 1024;
const SWEEP_EVERY: Nanos = 10 * SECOND;
const SWEEP_WHEN_FULL_EVERY: Nanos = SECOND / 10;

/// Keys are seeded hashes already.
#[derive(Default)]
struct AsIs(u64);

impl Hasher for AsIs {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, byte| hash << 8 | u64::from(*byte));
    }

    #[inline]
    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// Keeps a value that is written often off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(64))]
struct Apart<T>(T);

type Shards<S> = Box<[Apart<Mutex<Shard<S>>>]>;

#[derive(Default)]
pub(crate) struct Table<S> {
    shards: OnceLock<Shards<S>>,
    len: Box<Apart<AtomicUsize>>,
}

#[derive(Default)]
struct Shard<S> {
    keys: HashMap<u64, S, BuildHasherDefault<AsIs>>,
    swept_at: Nanos,
    misses_since_sweep: u32,
    overflow: Option<Box<Overflow<S>>>,
}

struct Overflow<S> {
    allowances: Vec<S>,
    uses: u64,
}

impl<S: Default> Table<S> {
    #[inline]
    pub(super) fn with<R>(
        &self,
        key: u64,
        now: Nanos,
        keeper: &impl Keeper<S>,
        work: impl FnOnce(&mut S, Nanos) -> R,
    ) -> R {
        let shards = self.shards.get_or_init(|| {
            let shards = keeper.max_keys().div_ceil(KEYS_PER_SHARD).next_power_of_two();
            (0..shards).map(|_| Apart::default()).collect()
        });
        // The map itself uses the lowest and the highest bits.
        let mut shard = shards[(key >> 32) as usize & (shards.len() - 1)].0.lock();
        // A key that a sweep forgot must not come back at a time when it was still live.
        let now = now.max(shard.swept_at);
        match shard.keys.get_mut(&key) {
            Some(state) => work(state, now),
            None => self.with_new(&mut shard, key, now, keeper, work),
        }
    }

    #[inline(never)]
    fn with_new<R>(
        &self,
        shard: &mut Shard<S>,
        key: u64,
        now: Nanos,
        keeper: &impl Keeper<S>,
        work: impl FnOnce(&mut S, Nanos) -> R,
    ) -> R {
        let is_full = || self.len.0.load(Relaxed) >= keeper.max_keys() as usize;
        shard.misses_since_sweep = shard.misses_since_sweep.saturating_add(1);
        let full = is_full();
        // Enough misses pay for a sweep, so the cost for each stays constant.
        let paid = shard.misses_since_sweep as usize > shard.keys.len() / 4;
        let cramped = full || shard.keys.len() == shard.keys.capacity();
        let every = if full { SWEEP_WHEN_FULL_EVERY } else { SWEEP_EVERY };
        if (cramped && paid) || now >= shard.swept_at + every {
            self.sweep(shard, now, keeper);
        }

        // A key that has spent on an overflow allowance stays there until it empties, or the move
        // would hand it a fresh quota.
        let slot = (key >> 47) as usize % OVERFLOW_PER_SHARD;
        let spent = |overflow: &Overflow<S>| !keeper.is_idle(&overflow.allowances[slot], now);
        if (full && is_full()) || shard.overflow.as_deref().is_some_and(spent) {
            keeper.overflowed(now);
            let overflow = shard.overflow.get_or_insert_with(|| {
                let allowances = (0..OVERFLOW_PER_SHARD).map(|_| S::default()).collect();
                Box::new(Overflow { allowances, uses: 0 })
            });
            overflow.uses += 1;
            return work(&mut overflow.allowances[slot], now);
        }

        let mut state = S::default();
        let result = work(&mut state, now);
        if !keeper.is_idle(&state, now) {
            shard.keys.insert(key, state);
            self.len.0.fetch_add(1, Relaxed);
        }
        result
    }

    fn sweep(&self, shard: &mut Shard<S>, now: Nanos, keeper: &impl Keeper<S>) {
        let before = shard.keys.len();
        shard.keys.retain(|_, state| !keeper.is_idle(state, now));
        let left = shard.keys.len();
        if left < shard.keys.capacity() / 8 && shard.keys.capacity() > 64 {
            shard.keys.shrink_to(before.max(2 * left));
        }
        self.len.0.fetch_sub(before - left, Relaxed);
        shard.swept_at = now;
        shard.misses_since_sweep = 0;
    }

    fn shards(&self) -> impl Iterator<Item = &Mutex<Shard<S>>> {
        self.shards.get().into_iter().flatten().map(|shard| &shard.0)
    }

    /// The number of keys, and of uses of the overflow allowances. It sweeps the shards that are
    /// due, which no new key may have come to do.
    pub(crate) fn census(&self, now: Nanos, keeper: &impl Keeper<S>) -> (u64, u64) {
        self.shards().fold((0, 0), |(keys, overflowed), shard| {
            let mut shard = shard.lock();
            if now >= shard.swept_at + SWEEP_EVERY {
                self.sweep(&mut shard, now, keeper);
            }
            let uses = shard.overflow.as_ref().map_or(0, |overflow| overflow.uses);
            (keys + shard.keys.len() as u64, overflowed + uses)
        })
    }

    pub(super) fn fold<T>(&self, first: T, step: impl Fn(T, &S) -> T) -> T {
        self.shards().fold(first, |sum, shard| shard.lock().keys.values().fold(sum, &step))
    }
}
