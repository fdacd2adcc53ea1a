//! The words of a rule in a file. Reading, writing and the hints in errors all follow these lists.

use std::collections::BTreeMap;

use super::fields::{Field, Fields};
use super::node::{Value, is_spelling};
use super::setting::{Entry, Options, Setting, options};
use super::{Result, words};
use crate::rule::{
    Action, AdaptiveSpec, BreakerSpec, Condition, Key, LimitSpec, Priority, Rate, Rule, Scope,
    Sharing, Signal, SystemSpec, Trigger, Window, ZonedWindow,
};

// Fields are read, written and listed in errors in the order that they have here.
options!(Scope {
    name, by, ignore_case, skip_missing, max_keys, when, unless, obey_retry_after, shadow,
} except sharing);
options!(Sharing { queue, priority, fair });
options!(LimitSpec {
    named_amount as "amount", cost, tiers as "tier", tier_by, window, only_failures, lock_out, pace,
    burst, warm_up, relate, cluster,
} except amount, period);
options!(BreakerSpec {
    min_requests, over, window, open_for, max_open_for, probes, probe_timeout,
} except trigger);
options!(AdaptiveSpec { min, max });

// The reader and the writer both take these arrays apart, so neither can miss a new word.
pub(super) const KINDS: [&str; 6] = ["rate", "in_flight", "breaker", "adaptive", "system", "deny"];
pub(super) const TRIGGERS: [&str; 4] = ["error_ratio", "error_count", "error_streak", "slow_ratio"];
pub(super) const SIGNALS: [&str; 3] = ["mean_rt", "load", "cpu"];
const WINDOW: [&str; 3] = ["kind", "buckets", "zone"];
const CONDITION: [&str; 2] = ["key", "values"];
const TIER: [&str; 2] = ["amount", "values"];
const RESOURCE: &str = "resource";
pub(super) const SLOWER_THAN: &str = "slower_than";

const KEY: &str = "a key: \"client-ip\", \"resource\", or a name after \"header:\", \"query:\", \
                   \"cookie:\", \"path:\" or \"key:\"";

impl Setting for Rule {
    fn read(field: Field<'_>) -> Result<Self> {
        let fields = field.table(
            &[&[RESOURCE], Scope::WORDS, &KINDS, LimitSpec::WORDS, Sharing::WORDS].concat(),
        )?;
        let resource = fields.require(RESOURCE)?.text()?.to_owned();
        let kind = fields.one_of(&KINDS)?;
        let limit = |amount, period| LimitSpec { amount, period, ..LimitSpec::default() };
        let [rate, in_flight, breaker, adaptive, system, _deny] = KINDS;
        let action = match kind.name {
            word if word == rate => {
                let (amount, period) = kind.rate()?;
                Action::Limit(limit(amount, Some(period)).with(&fields)?)
            }
            word if word == in_flight => {
                Action::Limit(limit(kind.whole()?.into(), None).with(&fields)?)
            }
            word if word == breaker => Action::Breaker(Setting::read(kind)?),
            word if word == adaptive => Action::Adaptive(Setting::read(kind)?),
            word if word == system => Action::System(Setting::read(kind)?),
            _ => Action::Deny(switched_on(kind)?),
        };
        if !matches!(action, Action::Limit(_))
            && let Some(stray) = LimitSpec::WORDS.iter().find_map(|name| fields.get(name))
        {
            return Err(stray.error(format!("belongs to a limit, and not beside `{}`", kind.name)));
        }
        let scope = Scope { sharing: Sharing::default().with(&fields)?, ..Scope::default() };
        Ok(Self { resource, scope: scope.with(&fields)?, action })
    }

    fn write(&self) -> Value<'static> {
        let Self { resource, scope, action } = self;
        let [rate, in_flight, breaker, adaptive, system, deny] = KINDS;
        let kind = match action {
            Action::Limit(spec) => match spec.period {
                Some(period) => (rate, Value::text(Rate(spec.amount, period))),
                None => (in_flight, spec.amount.write()),
            },
            Action::Breaker(spec) => (breaker, spec.write()),
            Action::Adaptive(spec) => (adaptive, spec.write()),
            Action::System(spec) => (system, spec.write()),
            Action::Deny(()) => (deny, true.write()),
        };
        let limit = self.limit().into_iter().flat_map(|it| it.entries(&LimitSpec::default()));
        let mut entries = scope.entries(&Scope::default());
        // The name comes first, and the rest of the scope last.
        entries.splice(1..1, [(RESOURCE, resource.write()), kind].into_iter().chain(limit));
        entries.extend(scope.sharing.entries(&Sharing::default()));
        Value::table(entries)
    }
}

fn switched_on(field: Field<'_>) -> Result<()> {
    let problem = "can only be true; to switch the rule off, remove it or add `shadow = true`";
    field.flag()?.then_some(()).ok_or_else(|| field.error(problem))
}

impl Setting for BreakerSpec {
    fn read(field: Field<'_>) -> Result<Self> {
        let fields = field.table(&[&TRIGGERS[..], &[SLOWER_THAN], Self::WORDS].concat())?;
        let threshold = fields.one_of(&TRIGGERS)?;
        let [error_ratio, _error_count, error_streak, slow_ratio] = TRIGGERS;
        let trigger = match threshold.name {
            word if word == slow_ratio => Trigger::SlowRatio {
                ratio: threshold.ratio()?,
                slower_than: fields.require(SLOWER_THAN)?.time()?,
            },
            _ if fields.get(SLOWER_THAN).is_some() => {
                return Err(fields.error(SLOWER_THAN, "needs `slow_ratio`"));
            }
            word if word == error_ratio => Trigger::ErrorRatio(threshold.ratio()?),
            word if word == error_streak => Trigger::ErrorStreak(threshold.whole()?),
            _ if threshold.ratio().is_ok_and(|count| count > 0.0 && count < 1.0) => {
                return Err(threshold.error("is below 1, so is likely a ratio; use `error_ratio`"));
            }
            _ => Trigger::ErrorCount(threshold.whole()?),
        };
        Self::new(trigger).with(&fields)
    }

    fn write(&self) -> Value<'static> {
        let [error_ratio, error_count, error_streak, slow_ratio] = TRIGGERS;
        let trigger = match self.trigger {
            Trigger::ErrorRatio(ratio) => vec![(error_ratio, Value::number(ratio))],
            Trigger::ErrorCount(count) => vec![(error_count, count.write())],
            Trigger::ErrorStreak(calls) => vec![(error_streak, calls.write())],
            Trigger::SlowRatio { ratio, slower_than } => {
                vec![(slow_ratio, Value::number(ratio)), (SLOWER_THAN, slower_than.write())]
            }
        };
        Value::table(trigger.into_iter().chain(self.entries(&Self::new(self.trigger))))
    }
}

impl Setting for AdaptiveSpec {
    fn read(field: Field<'_>) -> Result<Self> {
        if !field.is_table() {
            return switched_on(field).map(|()| Self::default());
        }
        Self::default().with(&field.table(Self::WORDS)?)
    }

    fn write(&self) -> Value<'static> {
        let default = Self::default();
        if *self == default { true.write() } else { Value::table(self.entries(&default)) }
    }
}

impl Setting for SystemSpec {
    fn read(field: Field<'_>) -> Result<Self> {
        let threshold = field.table(&SIGNALS)?.one_of(&SIGNALS)?;
        let [mean_rt, load, _cpu] = SIGNALS;
        let signal = match threshold.name {
            word if word == mean_rt => Signal::MeanRt(threshold.time()?),
            word if word == load => Signal::Load(threshold.number()?),
            _ => Signal::Cpu(threshold.ratio()?),
        };
        Ok(Self { signal })
    }

    fn write(&self) -> Value<'static> {
        let [mean_rt, load, cpu] = SIGNALS;
        Value::table([match self.signal {
            Signal::MeanRt(threshold) => (mean_rt, threshold.write()),
            Signal::Load(threshold) => (load, Value::number(threshold)),
            Signal::Cpu(threshold) => (cpu, Value::number(threshold)),
        }])
    }
}

impl Setting for Key {
    fn read(field: Field<'_>) -> Result<Self> {
        let Value::List(_) = field.node.value else { return field.parse(KEY, words::keys) };
        field.each(|part| part.parse(KEY, words::key)).map(Self::all)
    }

    fn write(&self) -> Value<'static> {
        // Outside a list, a `+` in a name could be read as joining two keys.
        if self.to_string().contains('+') { Value::texts(self.parts()) } else { Value::text(self) }
    }
}

impl Setting for Vec<Condition> {
    fn read(field: Field<'_>) -> Result<Self> {
        let [key, values] = CONDITION;
        field.each(|test| {
            let fields = test.table(&CONDITION)?;
            let key = fields.require(key)?.parse(KEY, words::key)?;
            Ok(Condition::new(key, fields.require(values)?.each(Field::text)?))
        })
    }

    fn write(&self) -> Value<'static> {
        let [key, values] = CONDITION;
        let one = |test: &Condition| {
            Value::table([(key, Value::text(&test.key)), (values, Value::texts(&test.values))])
        };
        if let [only] = &self[..] { one(only) } else { Value::list(self.iter().map(one)) }
    }
}

impl Setting for Priority {
    fn read(field: Field<'_>) -> Result<Self> {
        let ([key, values], fields) = (CONDITION, field.table(&CONDITION)?);
        let key = fields.require(key)?.parse(KEY, words::key)?;
        Ok(Self { key, values: fields.require(values)?.each(Setting::read)? })
    }

    fn write(&self) -> Value<'static> {
        let [key, values] = CONDITION;
        Value::table([(key, Value::text(&self.key)), (values, Value::texts(&self.values))])
    }
}

/// Tiers, as the amount for each listed value.
impl Setting for BTreeMap<String, u64> {
    fn read(field: Field<'_>) -> Result<Self> {
        let [amount, values] = TIER;
        let mut tiers = BTreeMap::new();
        for tier in field.items() {
            let tier = tier.table(&TIER)?;
            let amount = tier.require(amount)?.amount()?;
            for value in tier.require(values)?.items() {
                if tiers.insert(value.text()?.to_owned(), amount).is_some_and(|old| old != amount) {
                    return Err(value.error("has a value that is in an earlier tier too"));
                }
            }
        }
        Ok(tiers)
    }

    fn write(&self) -> Value<'static> {
        let [amount, values] = TIER;
        let mut by_amount: BTreeMap<u64, Vec<&str>> = BTreeMap::new();
        for (value, amount) in self {
            by_amount.entry(*amount).or_default().push(value);
        }
        Value::list(by_amount.into_iter().map(|(each, listed)| {
            Value::table([(amount, each.write()), (values, Value::texts(listed))])
        }))
    }
}

impl Setting for ZonedWindow {
    fn read(field: Field<'_>) -> Result<Self> {
        let [kind, buckets, zone] = WINDOW;
        let plain = |text| {
            let kinds = [("sliding", Window::Sliding), ("calendar", Window::Calendar)];
            kinds.into_iter().find(|(word, _)| is_spelling(text, word)).map(|(_, kind)| kind)
        };
        if !field.is_table() {
            let expected = "\"sliding\", \"calendar\" or a table such as { kind = \"sentinel\", buckets = 2 }; \
                the period goes in `rate`, or in a breaker's `over`";
            return Ok(Self { kind: field.parse(expected, plain)?, zone: None });
        }
        let fields = field.table(&WINDOW)?;
        let any =
            |text| if is_spelling(text, "sentinel") { Some(None) } else { plain(text).map(Some) };
        let kind = match (
            fields.require(kind)?.parse("\"sentinel\" or \"calendar\"", any)?,
            fields.get(buckets),
        ) {
            (None, _) => Window::Sentinel { buckets: fields.require(buckets)?.whole()? },
            (Some(_), Some(stray)) => return Err(stray.error("needs the kind \"sentinel\"")),
            (Some(kind), None) => kind,
        };
        Ok(Self { kind, zone: fields.read(zone, Setting::read)? })
    }

    fn write(&self) -> Value<'static> {
        let [kind, buckets, zone] = WINDOW;
        match (self.kind, &self.zone) {
            (Window::Sliding, _) => Value::text("sliding"),
            (Window::Calendar, None) => Value::text("calendar"),
            (Window::Calendar, Some(name)) => {
                Value::table([(kind, Value::text("calendar")), (zone, name.write())])
            }
            (Window::Sentinel { buckets: count }, _) => {
                Value::table([(kind, Value::text("sentinel")), (buckets, count.write())])
            }
        }
    }
}

/// A breaker's window. Its validation refuses a calendar, and so any zone.
impl Setting for Window {
    fn read(field: Field<'_>) -> Result<Self> {
        match ZonedWindow::read(field)? {
            ZonedWindow { kind, zone } if zone.is_none() || kind == Self::Calendar => Ok(kind),
            _ => Err(field.error("has a zone, which only a calendar can have")),
        }
    }

    fn write(&self) -> Value<'static> {
        ZonedWindow { kind: *self, zone: None }.write()
    }
}
