//! Whether a rule applies to a request, and to which allowance, going by the request's keys.

use std::collections::BTreeMap;
use std::hash::Hasher;

use super::hasher::KeyHasher;
use super::ranking::Ranking;
use super::{Attributes, Name};
use crate::rule::{
    Condition, Fault, Key, KeyValue, Label, MAX_AMOUNT, Pattern, Rule, Scope, Spelling, Value,
    ValueMap,
};
use crate::store::{COMMON_KEY, table_key};

/// A request's attributes, together with the keys that the engine works out itself.
pub(super) struct Subject<'a, A> {
    attributes: &'a A,
    resource: &'a str,
    pattern: &'a Pattern,
}

impl<'a, A: Attributes> Subject<'a, A> {
    /// `counted_as` is the name that the request's statistics go under.
    #[inline]
    pub(super) fn new(attributes: &'a A, counted_as: &'a str, pattern: &'a Pattern) -> Self {
        let resource = match attributes.name() {
            Name::Route(name) | Name::Given(name) => name,
            Name::Path(_) => counted_as,
        };
        Self { attributes, resource, pattern }
    }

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
    pub(super) allowance: Option<(u64, u64)>,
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
    fn compile(
        field: &'static str,
        conditions: &[Condition],
        spelling: impl Fn(&Key) -> Spelling,
    ) -> Result<Vec<Self>, Fault> {
        let one = |Condition { key, values }: &Condition| {
            let listed = ValueMap::new(key, spelling(key), values.iter().map(|value| (value, ())));
            Ok(Self { key: key.clone(), listed: listed.map_err(|why| Fault::new(field, why))? })
        };
        conditions.iter().map(one).collect()
    }

    /// How many values the request gives, and how many of them `find` finds.
    fn run(
        &self,
        subject: &Subject<'_, impl Attributes>,
        find: impl Fn(&ValueMap<()>, Value<'_>) -> Option<()>,
    ) -> (u32, u32) {
        let (mut given, mut listed) = (0, 0);
        subject.values(&self.key, |value| {
            given += 1;
            listed += u32::from(find(&self.listed, value).is_some());
        });
        (given, listed)
    }
}

/// The limits of listed values. One that is only likely the same as a listed one can get a lower
/// limit by that, but not a higher.
struct Tiers {
    certain: ValueMap<u64>,
    likely: Option<ValueMap<u64>>,
}

impl Tiers {
    fn new(key: &Key, spelling: Spelling, tiers: &BTreeMap<String, u64>) -> Result<Self, String> {
        let map = |spelling| ValueMap::new(key, spelling, tiers.iter().map(|(it, n)| (it, *n)));
        let certain = spelling.without_guesses();
        let likely = (certain != spelling || *key == Key::ClientIp).then(|| map(spelling));
        Ok(Self { certain: map(certain)?, likely: likely.transpose()? })
    }

    #[inline]
    fn limit(&self, value: Value<'_>, base: u64) -> u64 {
        let likely = || Some(self.likely.as_ref()?.get_through_tunnel(value)?.min(base));
        self.certain.get(value).or_else(likely).unwrap_or(base)
    }
}

pub(super) struct Selector {
    /// The parts of the key.
    by: Vec<(Key, Spelling)>,
    skip_missing: bool,
    hasher: KeyHasher,
    when: Vec<Test>,
    unless: Vec<Test>,
    tiers: Option<Tiers>,
    /// The key whose values the tiers list, if that is not `by`.
    tier_by: Option<Key>,
    ranking: Option<Ranking>,
    named_amount: Option<String>,
    cost: Option<String>,
    pub(super) limit: u64,
}

impl Selector {
    pub(super) fn new(rule: &Rule, hasher: &KeyHasher) -> Result<Self, Fault> {
        #[rustfmt::skip]
        let Scope {
            by, skip_missing, when, unless, ignore_case: _, name: _, max_keys: _, shadow: _,
            obey_retry_after: _, sharing: _,
        } = &rule.scope;
        let spelling = |key: &Key| rule.scope.spelling(key);
        let tier_by = rule.limit().and_then(|limit| limit.tier_by.as_ref());
        let tiers =
            tier_by.or(by.as_ref()).zip(rule.limit().filter(|limit| !limit.tiers.is_empty()));
        let tiers = tiers.map(|(key, limit)| Tiers::new(key, spelling(key), &limit.tiers));
        Ok(Self {
            by: by.iter().flat_map(Key::parts).map(|key| (key.clone(), spelling(key))).collect(),
            skip_missing: *skip_missing,
            hasher: hasher.clone(),
            when: Test::compile("when", when, spelling)?,
            // Another spelling never gets a request onto an allow list.
            unless: Test::compile("unless", unless, |_| Spelling::default())?,
            tiers: tiers.transpose().map_err(|why| Fault::new("tier", why))?,
            tier_by: tier_by.cloned(),
            ranking: Ranking::new(rule, hasher)?,
            named_amount: rule.limit().and_then(|limit| limit.named_amount.clone()),
            cost: rule.cost().map(str::to_owned),
            limit: rule.amount().unwrap_or(0),
        })
    }

    #[inline]
    fn has_tests(&self) -> bool {
        !self.when.is_empty() || !self.unless.is_empty()
    }

    pub(super) fn reads_keys(&self) -> bool {
        !self.by.is_empty() || self.has_tests() || self.tier_by.is_some() || self.ranking.is_some()
    }

    /// If the rule ranks requests: this one's priority, its tenant, and whether it lacks a key for them.
    #[inline]
    pub(super) fn rank(&self, subject: &Subject<'_, impl Attributes>) -> Option<(u8, u32, bool)> {
        Some(self.ranking.as_ref()?.of(|key, each| subject.values(key, each)))
    }

    #[inline]
    pub(super) fn reads_numbers(&self) -> bool {
        self.named_amount.is_some() || self.cost.is_some()
    }

    /// The amount and the cost that the request brings by name. A cost that is past any limit stays so.
    pub(super) fn numbers(&self, attributes: &impl Attributes) -> [Option<u64>; 2] {
        let number =
            |name: &Option<String>, most| Some(attributes.number(name.as_deref()?)?.min(most));
        [number(&self.named_amount, MAX_AMOUNT), number(&self.cost, MAX_AMOUNT + 1)]
    }

    /// The limit of a listed value, or else the rule's own.
    #[inline]
    pub(super) fn tier(&self, value: Value<'_>) -> u64 {
        self.tiers.as_ref().map_or(self.limit, |tiers| tiers.limit(value, self.limit))
    }

    /// The table's key, the limit and what the key is hashed from, given a value for each of its parts.
    pub(super) fn identify(&self, values: &[Value<'_>]) -> (u64, u64, KeyValue) {
        let (mut hash, mut written) = (self.hasher.start(), KeyValue::default());
        for ((_, spelling), value) in self.by.iter().zip(values) {
            value.identify(*spelling, &mut hash);
            value.identify(*spelling, &mut written);
        }
        let listed = values.first().filter(|_| self.tier_by.is_none());
        let key = if values.is_empty() { COMMON_KEY } else { table_key(hash.finish()) };
        (key, listed.map_or(self.limit, |value| self.tier(*value)), written)
    }

    /// The same values, as an operator may see them.
    pub(super) fn label(&self, values: &[Value<'_>]) -> Label {
        let mut label = Label::default();
        self.by
            .iter()
            .zip(values)
            .for_each(|((key, spelling), value)| label.add(key, *spelling, *value));
        label
    }

    pub(super) fn label_of(&self, subject: &Subject<'_, impl Attributes>) -> Label {
        let mut label = Label::default();
        for (key, spelling) in &self.by {
            subject.values(key, |value| label.add(key, *spelling, value));
        }
        label
    }

    /// Runs `when` and `unless`. Giving a key twice can only make a rule apply, never spare one.
    fn applies(&self, subject: &Subject<'_, impl Attributes>, lacks_key: &mut bool) -> bool {
        let mut counts = |(given, listed): (u32, u32)| {
            *lacks_key |= given == 0;
            (listed > 0, listed == given)
        };
        self.when.iter().all(|test| counts(test.run(subject, ValueMap::get_through_tunnel)).0)
            && !self
                .unless
                .iter()
                .any(|test| counts(test.run(subject, ValueMap::get)) == (true, true))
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
        // A key that is given twice gets the lowest tier of its values.
        let mut lowest = None::<u64>;
        let lower = |lowest: Option<u64>, value: Value<'_>| {
            Some(self.tier(value).min(lowest.unwrap_or(u64::MAX)))
        };
        if applies && let Some(key) = &self.tier_by {
            subject.values(key, |value| lowest = lower(lowest, value));
            lacks_key |= lowest.is_none();
        }
        if !applies || self.by.is_empty() {
            let allowance = applies.then_some((COMMON_KEY, lowest.unwrap_or(self.limit)));
            return Selection { allowance, lacks_key, is_lumped: false };
        }

        let mut hash = self.hasher.start();
        let (mut is_missing, mut is_repeated) = (false, false);
        for (part, spelling) in &self.by {
            let mut given = 0;
            subject.values(part, |each| {
                given += 1;
                each.identify(*spelling, &mut hash);
                if let Some(value) = &mut value {
                    each.identify(*spelling, value);
                }
                if self.tiers.is_some() && self.tier_by.is_none() {
                    lowest = lower(lowest, each);
                }
            });
            is_missing |= given == 0;
            is_repeated |= given > 1;
        }
        let limit = lowest.unwrap_or(self.limit);
        if !is_missing && !is_repeated {
            let allowance = Some((table_key(hash.finish()), limit));
            return Selection { allowance, lacks_key, is_lumped: false };
        }
        let is_lumped = is_repeated || !self.skip_missing;
        Selection {
            allowance: is_lumped.then_some((COMMON_KEY, limit)),
            lacks_key: true,
            is_lumped,
        }
    }
}
