//! What the engines that use clones of one store have in common.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::sync::Mutex;

pub(super) fn random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

pub(super) struct Replica {
    pub(super) id: u64,
    /// For each engine, the addresses that it writes, each with the first address of its rule.
    engines: Mutex<HashMap<u64, HashMap<u64, u64>>>,
}

impl Replica {
    pub(super) fn new() -> Self {
        Self { id: random_id(), engines: Mutex::default() }
    }

    /// Notes the addresses of an engine's rules, and says for each rule whether another engine has it.
    ///
    /// Rules with different names can have the same second address, which would make them one. So
    /// only the engine that came first keeps that.
    pub(super) fn claim(&self, engine: u64, rules: &mut [Vec<u64>]) -> Vec<bool> {
        let mut engines = self.engines.lock();
        engines.remove(&engine);
        let claims = |address: u64| engines.values().filter_map(move |it| it.get(&address));
        let is_shared = |addresses: &mut Vec<u64>| {
            let own = addresses[0];
            addresses.retain(|it| *it == own || claims(*it).all(|rule| *rule == own));
            claims(own).count() > 0
        };
        let shared = rules.iter_mut().map(is_shared).collect();
        let claimed = rules.iter().flat_map(|rule| rule.iter().map(|address| (*address, rule[0])));
        engines.insert(engine, claimed.collect());
        shared
    }

    pub(super) fn engines_at(&self, address: u64) -> u64 {
        self.engines.lock().values().filter(|it| it.contains_key(&address)).count().max(1) as u64
    }

    pub(super) fn leave(&self, engine: u64) {
        self.engines.lock().remove(&engine);
    }
}
