//! Whether a rule applies to a request, and to which allowance, going by the request's keys.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;

use super::Attributes;
use crate::rule::{Condition, Fault, Key, KeyValue, Pattern, Rule, Scope, Value, ValueMap};
use crate::store::{COMMON_KEY, table_key};

/// A request's attributes, together with the keys that the engine works out itself.
pub(super) struct Subject<'a, A> {
    pub(super) attributes: &'a A,
    pub(super) resource: &'a str,
    pub(super) pattern: &'a Pattern,
}

impl<A: Attributes> Subject<'_, A> {
    #[inline]
    fn values(&self, key: &Key, mut each: impl FnMut(Value<'_>)) {
        match key {
            Key::Resource => each(Value::Text(self.resource.as_bytes())),
            Key::Path(name) => {
                let path = self.attributes.path().unwrap_or(self.resource);
                for value in self.pattern.capture(path, name).iter().flatten() {
                    each(Value::Text(value.as_bytes()));
                }
            }
            _ => self.attributes.values(key, each),
        }
    }
}

/// What a request's keys say about one rule.
pub(super) struct Selection {
    /// The table's key and the limit, if the rule applies.
    pub(super) allowance: Option<(u64, u32)>,
    /// Whether a key was missing, or the rule's own was given twice.
    pub(super) lacks_key: bool,
    /// Whether that puts the request under the common key.
    pub(super) is_lumped: bool,
}

struct Test {
    key: Key,
    listed: ValueMap<()>,
}

impl Test {
    fn compile(field: &'static str, conditions: &[Condition]) -> Result<Vec<Self>, Fault> {
        let one = |Condition { key, values }: &Condition| {
            let listed = ValueMap::new(key, values.iter().map(|value| (value, ())));
            Ok(Self { key: key.clone(), listed: listed.map_err(|why| Fault::new(field, why))? })
        };
        conditions.iter().map(one).collect()
    }

    /// How many values the request gives, and how many of them are listed.
    fn run(&self, subject: &Subject<'_, impl Attributes>) -> (u32, u32) {
        let (mut given, mut listed) = (0, 0);
        subject.values(&self.key, |value| {
            given += 1;
            listed += u32::from(self.listed.get(value).is_some());
        });
        (given, listed)
    }
}

pub(super) struct Selector {
    by: Option<Key>,
    skip_missing: bool,
    hasher: RandomState,
    when: Vec<Test>,
    unless: Vec<Test>,
    tiers: Option<ValueMap<u32>>,
    pub(super) limit: u32,
}

impl Selector {
    pub(super) fn new(rule: &Rule, hasher: &RandomState) -> Result<Self, Fault> {
        let Scope { by, skip_missing, when, unless, name: _, max_keys: _, shadow: _ } = &rule.scope;
        let tiers = match (by, rule.limit()) {
            (Some(key), Some(limit)) if !limit.tiers.is_empty() => {
                let tiers = limit.tiers.iter().map(|(value, amount)| (value, *amount));
                Some(ValueMap::new(key, tiers).map_err(|why| Fault::new("tier", why))?)
            }
            _ => None,
        };
        Ok(Self {
            by: by.clone(),
            skip_missing: *skip_missing,
            hasher: hasher.clone(),
            when: Test::compile("when", when)?,
            unless: Test::compile("unless", unless)?,
            tiers,
            limit: rule.amount().unwrap_or(0),
        })
    }

    #[inline]
    fn has_tests(&self) -> bool {
        !self.when.is_empty() || !self.unless.is_empty()
    }

    pub(super) fn reads_keys(&self) -> bool {
        self.by.is_some() || self.has_tests()
    }

    /// Runs `when` and `unless`. Giving a key twice can only make a rule apply, never spare one.
    fn applies(&self, subject: &Subject<'_, impl Attributes>, lacks_key: &mut bool) -> bool {
        let mut run = |test: &Test| {
            let (given, listed) = test.run(subject);
            *lacks_key |= given == 0;
            (listed > 0, listed == given)
        };
        self.when.iter().all(|test| run(test).0)
            && !self.unless.iter().any(|test| run(test) == (true, true))
    }

    /// Writes what the table's key was hashed from to `value`, if there is one.
    #[inline]
    pub(super) fn select(
        &self,
        subject: &Subject<'_, impl Attributes>,
        runs_tests: bool,
        mut value: Option<&mut KeyValue>,
    ) -> Selection {
        let mut lacks_key = false;
        let applies = !(runs_tests && self.has_tests()) || self.applies(subject, &mut lacks_key);
        let common = applies.then_some((COMMON_KEY, self.limit));
        let Some(key) = self.by.as_ref().filter(|_| applies) else {
            return Selection { allowance: common, lacks_key, is_lumped: false };
        };

        let (mut hash, mut limit) = (self.hasher.build_hasher(), self.limit);
        let (mut is_missing, mut is_repeated) = (false, false);
        for part in key.parts() {
            let mut given = 0;
            subject.values(part, |each| {
                given += 1;
                each.identify(&mut hash);
                if let Some(value) = &mut value {
                    each.identify(value);
                }
                if let Some(tiers) = &self.tiers {
                    limit = tiers.get(each).unwrap_or(limit);
                }
            });
            is_missing |= given == 0;
            is_repeated |= given > 1;
        }
        if !is_missing && !is_repeated {
            let allowance = Some((table_key(hash.finish()), limit));
            return Selection { allowance, lacks_key, is_lumped: false };
        }
        let is_lumped = is_repeated || !self.skip_missing;
        Selection { allowance: common.filter(|_| is_lumped), lacks_key: true, is_lumped }
    }
}
