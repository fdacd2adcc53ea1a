//! A request's priority and tenant, for a rule that ranks requests.

use std::hash::Hasher;

use super::hasher::KeyHasher;
use crate::rule::{Fault, Key, Priority, Rule, Spelling, Value, ValueMap};

pub(super) struct Ranking {
    /// The key, the place of each listed value, and that of all others.
    priority: Option<(Key, ValueMap<u8>, u8)>,
    fair: Vec<(Key, Spelling)>,
    hasher: KeyHasher,
}

impl Ranking {
    pub(super) fn new(rule: &Rule, hasher: &KeyHasher) -> Result<Option<Self>, Fault> {
        let (sharing, spelling) = (&rule.scope.sharing, |key| rule.scope.spelling(key));
        let places = |Priority { key, values }: &Priority| {
            // A spelling that is only likely the same must not gain a request anything.
            let listed = ValueMap::new(
                key,
                rule.scope.spelling(key).without_guesses(),
                values.iter().zip(0..),
            );
            Ok((
                key.clone(),
                listed.map_err(|why| Fault::new("priority", why))?,
                values.len() as u8,
            ))
        };
        let priority = sharing.priority.as_ref().map(places).transpose()?;
        let fair = sharing.fair.iter().flat_map(Key::parts).map(|key| (key.clone(), spelling(key)));
        Ok(sharing.ranks_requests().then(|| Self {
            priority,
            fair: fair.collect(),
            hasher: hasher.clone(),
        }))
    }

    /// A key that is given twice gets the lower priority. Requests that lack the tenant's key, or
    /// give it twice, are one tenant. The last result says whether any key was missing.
    pub(super) fn of(&self, values: impl Fn(&Key, &mut dyn FnMut(Value<'_>))) -> (u8, u32, bool) {
        let (mut priority, mut lacks_key) = (0, false);
        if let Some((key, listed, last)) = &self.priority {
            let mut lowest = None;
            values(key, &mut |value| lowest = lowest.max(Some(listed.get(value).unwrap_or(*last))));
            (priority, lacks_key) = (lowest.unwrap_or(*last), lowest.is_none());
        }
        let (mut hash, mut is_known) = (self.hasher.start(), true);
        for (key, spelling) in &self.fair {
            let mut given = 0;
            values(key, &mut |value| {
                given += 1;
                value.identify(*spelling, &mut hash);
            });
            is_known &= given == 1;
        }
        (priority, if is_known { hash.finish() as u32 } else { 0 }, lacks_key || !is_known)
    }
}
