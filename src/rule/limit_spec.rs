//! A limit's settings: which go together, and how they read.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::validate::{SHORTEST, listed, name, require, time};
use super::{Fault, Key, Rate, Time, Window, ZonedWindow};

/// Redis's scripts count in doubles, which are exact up to here.
pub(crate) const MAX_AMOUNT: u64 = 1 << 53;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LimitSpec {
    pub(crate) amount: u64,
    /// `None` for a limit in flight.
    pub(crate) period: Option<Duration>,
    pub(crate) named_amount: Option<String>,
    pub(crate) cost: Option<String>,
    pub(crate) tiers: BTreeMap<String, u64>,
    pub(crate) tier_by: Option<Key>,
    pub(crate) window: ZonedWindow,
    pub(crate) only_failures: bool,
    pub(crate) lock_out: Option<Duration>,
    pub(crate) pace: Option<Duration>,
    pub(crate) burst: Option<u64>,
    pub(crate) warm_up: Option<Duration>,
    pub(crate) relate: Option<String>,
    pub(crate) cluster: bool,
}

impl LimitSpec {
    /// Whether the limit spaces requests out, rather than counting them in a window.
    pub(crate) fn is_paced(&self) -> bool {
        self.pace.is_some() || self.burst.is_some()
    }

    /// For a rate, about how long an admission has any effect.
    pub(crate) fn memory(&self) -> Option<Duration> {
        let periods = self.burst.map_or(1, |size| size.div_ceil(self.amount.max(1)));
        // A calendar's window can be longer than the mean.
        let periods = if self.is_calendar() { 2 } else { periods };
        Some(self.period?.saturating_mul(periods.try_into().unwrap_or(u32::MAX)))
    }

    pub(crate) fn is_calendar(&self) -> bool {
        self.window.kind == Window::Calendar
    }

    /// Whether one key's limit can differ from one request to the next.
    pub(crate) fn varies(&self) -> bool {
        self.named_amount.is_some() || self.tier_by.is_some()
    }

    /// The highest amount that is written in the rule.
    pub(crate) fn most(&self) -> u64 {
        self.tiers.values().copied().fold(self.amount, u64::max)
    }

    /// The named numbers that it reads, with the field that names each.
    pub(super) fn numbers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let fields = [("amount", &self.named_amount), ("cost", &self.cost)].into_iter();
        fields.filter_map(|(field, name)| Some((field, name.as_deref()?)))
    }

    pub(super) fn validate(&self, by: Option<&Key>) -> Result<(), Fault> {
        #[rustfmt::skip]
        let Self {
            amount, period, named_amount: _, cost, tiers, tier_by, window, only_failures, lock_out,
            pace, burst, warm_up, relate, cluster,
        } = self;
        if !tiers.is_empty() {
            let key = tier_by.as_ref().or(by);
            listed(
                "tier",
                key.ok_or_else(|| Fault::new("tier", "needs `by` or `tier_by`"))?,
                tiers.keys(),
            )?;
        }
        require(tier_by.is_none() || !tiers.is_empty(), "tier_by", "needs at least one `tier`")?;
        for (field, amount) in
            [("rate", *amount), ("tier", self.most()), ("burst", burst.unwrap_or(0))]
        {
            require(amount <= MAX_AMOUNT, field, "must be at most 9007199254740992")?;
        }
        for (field, number) in self.numbers() {
            name(field, number)?;
            let problem = "takes the name of a number that requests bring, such as \"tokens\", and not a figure";
            require(number.parse::<u64>().is_err(), field, problem)?;
        }
        if let Some(lock_out) = *lock_out {
            time("lock_out", lock_out, SHORTEST)?;
            require(relate.is_none(), "lock_out", "can't be combined with `relate`")?;
        }
        let windowed =
            [("window", *window != ZonedWindow::default()), ("only_failures", *only_failures)];
        let shaped =
            [("pace", pace.is_some()), ("burst", burst.is_some()), ("warm_up", warm_up.is_some())];
        let forbid = |fields: &[(&'static str, bool)], problem| {
            fields.iter().try_for_each(|&(field, set)| require(!set, field, problem))
        };

        if *cluster {
            let others = [
                ("warm_up", warm_up.is_some()),
                ("window", matches!(window.kind, Window::Sentinel { .. })),
                ("relate", relate.is_some()),
            ];
            forbid(&others, "can't be combined with `cluster`")?;
        }
        let Some(period) = *period else {
            let of_rates = [&windowed[..], &shaped, &[("cost", cost.is_some())]].concat();
            return forbid(&of_rates, "needs a rate, not a limit in flight");
        };
        time("rate", period, SHORTEST)?;
        window.kind.validate("window", period)?;
        window.calendar(period)?;
        require(
            cost.is_none() || !only_failures,
            "cost",
            "can't be combined with `only_failures`",
        )?;
        require(
            warm_up.is_none() || !self.is_calendar(),
            "warm_up",
            "can't be combined with a calendar",
        )?;
        if self.is_paced() {
            forbid(&windowed, "can't be combined with `pace` or `burst`")?;
        }
        if relate.is_some() {
            forbid(&shaped, "can't be combined with `relate`")?;
        }
        if let Some(max_wait) = *pace {
            time("pace", max_wait, Duration::ZERO)?;
        }
        require(*burst != Some(0), "burst", "must be at least 1")?;
        if let Some(warm_up) = *warm_up {
            time("warm_up", warm_up, SHORTEST)?;
            let problem = "must be at least the rate's period; write the rate over a shorter one";
            require(warm_up >= period, "warm_up", problem)?;
        }
        Ok(())
    }
}

impl fmt::Display for LimitSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[rustfmt::skip]
        let Self {
            amount, period, named_amount, cost, tiers, tier_by, window, only_failures, lock_out,
            pace, burst, warm_up, relate, cluster,
        } = self;
        match period {
            Some(period) => Rate(*amount, *period).fmt(f)?,
            None => write!(f, "{amount} in flight")?,
        }
        let notes = [
            relate.as_ref().map(|other| format!("of {other}")),
            cost.as_ref().map(|number| format!("in {number}")),
            named_amount.as_ref().map(|number| format!("or the number {number}")),
            self.is_calendar()
                .then(|| format!("calendar in {}", window.zone.as_deref().unwrap_or("UTC"))),
            cluster.then(|| "for the cluster".into()),
            only_failures.then(|| "failures only".into()),
            (!tiers.is_empty()).then(|| {
                tier_by.as_ref().map_or("with tiers".into(), |key| format!("with tiers by {key}"))
            }),
            lock_out.map(|time| format!("locks out for {}", Time(time))),
            burst.map(|size| format!("burst {size}")),
            pace.map(|wait| format!("paced, waits up to {}", Time(wait))),
            warm_up.map(|time| format!("warm-up {}", Time(time))),
        ];
        let notes: Vec<String> = notes.into_iter().flatten().collect();
        if notes.is_empty() { Ok(()) } else { write!(f, " ({})", notes.join(", ")) }
    }
}
