//! Whether a rule applies to a request, and to which allowance, going by the request's keys.

use std::hash::Hasher;

use crate::rule::{Condition, Fault, Key, Pattern, Rule, Value, ValueMap};

/// Where the values of a request's keys come from.
pub(crate) trait Attributes {
    /// Passes each value that the request gives for `key` to `each`.
    fn values(&self, key: &Key, each: impl FnMut(Value<'_>));

    /// The path that holds the values of a pattern's parameters, if that is not the resource.
    fn path(&self) -> Option<&str> {
        None
    }
}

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

/// How many times a request gave a rule's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Given {
    Never,
    Once { limit: u32 },
    Twice,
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
    when: Vec<Test>,
    unless: Vec<Test>,
    tiers: Option<ValueMap<u32>>,
    pub(super) limit: u32,
}

impl Selector {
    pub(super) fn new(rule: &Rule) -> Result<Self, Fault> {
        let tiers = match (&rule.scope.by, rule.limit()) {
            (Some(key), Some(limit)) if !limit.tiers.is_empty() => {
                let tiers = limit.tiers.iter().map(|(value, amount)| (value, *amount));
                Some(ValueMap::new(key, tiers).map_err(|why| Fault::new("tier", why))?)
            }
            _ => None,
        };
        Ok(Self {
            when: Test::compile("when", &rule.scope.when)?,
            unless: Test::compile("unless", &rule.scope.unless)?,
            tiers,
            limit: rule.limit().map_or(0, |limit| limit.amount),
        })
    }

    pub(super) fn has_tests(&self) -> bool {
        !self.when.is_empty() || !self.unless.is_empty()
    }

    /// Runs `when` and `unless`. Giving a key twice can only make a rule apply, never spare one.
    pub(super) fn applies(
        &self,
        subject: &Subject<'_, impl Attributes>,
        lacks_key: &mut bool,
    ) -> bool {
        let mut run = |test: &Test| {
            let (given, listed) = test.run(subject);
            *lacks_key |= given == 0;
            (listed > 0, listed == given)
        };
        self.when.iter().all(|test| run(test).0)
            && !self.unless.iter().any(|test| run(test) == (true, true))
    }

    /// Writes what identifies the request's allowance, which is only of use if it is given once.
    #[inline]
    pub(super) fn identify(
        &self,
        key: &Key,
        subject: &Subject<'_, impl Attributes>,
        identity: &mut impl Hasher,
    ) -> Given {
        let mut limit = self.limit;
        let (mut lacking, mut repeated) = (false, false);
        for part in key.parts() {
            let mut given = 0;
            subject.values(part, |value| {
                given += 1;
                value.identify(identity);
                if let Some(tiers) = &self.tiers {
                    limit = tiers.get(value).unwrap_or(limit);
                }
            });
            lacking |= given == 0;
            repeated |= given > 1;
        }
        match (repeated, lacking) {
            (true, _) => Given::Twice,
            (_, true) => Given::Never,
            _ => Given::Once { limit },
        }
    }
}
