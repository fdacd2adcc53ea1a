//! Rules in words.

use std::fmt;
use std::time::Duration;

use super::{Action, LimitSpec, Rule, RuleKind, Signal, Trigger};

/// A duration in the largest unit that holds it exactly, such as `90s` or `5min`.
pub(crate) struct Time(pub(crate) Duration);

impl Time {
    fn in_units(&self) -> (u128, &'static str) {
        const UNITS: [(u128, &str); 6] = [
            (86_400_000_000_000, "day"),
            (3_600_000_000_000, "h"),
            (60_000_000_000, "min"),
            (1_000_000_000, "s"),
            (1_000_000, "ms"),
            (1_000, "us"),
        ];
        match self.0.as_nanos() {
            0 => (0, "s"),
            nanos => (UNITS.iter().find(|(unit, _)| nanos.is_multiple_of(*unit)))
                .map_or((nanos, "ns"), |(unit, name)| (nanos / unit, name)),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self.in_units();
        write!(f, "{count}{unit}")
    }
}

/// An amount in a period, such as `5/min` or `20/10s`.
pub(crate) struct Rate(pub(crate) u32, pub(crate) Duration);

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Time(self.1).in_units() {
            (1, unit) => write!(f, "{}/{unit}", self.0),
            _ => write!(f, "{}/{}", self.0, Time(self.1)),
        }
    }
}

impl fmt::Display for RuleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rate => "rate",
            Self::InFlight => "in_flight",
            Self::Breaker => "breaker",
            Self::Adaptive => "adaptive",
            Self::System => "system",
            Self::Deny => "deny",
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Limit(limit) => limit.fmt(f),
            Action::Breaker(breaker) => match breaker.trigger {
                Trigger::ErrorRatio(ratio) => write!(f, "breaker on an error ratio over {ratio}"),
                Trigger::ErrorCount(count) => write!(f, "breaker on an error count of {count}"),
                Trigger::SlowRatio { ratio, slower_than } => {
                    write!(f, "breaker on over {ratio} of calls slower than {}", Time(slower_than))
                }
            },
            Action::Adaptive(_) => f.write_str("adaptive limit"),
            Action::System(system) => match system.signal {
                Signal::MeanRt(time) => write!(f, "shed while mean RT is over {}", Time(time)),
                Signal::Load(load) => write!(f, "shed while load is over {load}"),
                Signal::Cpu(ratio) => write!(f, "shed while CPU use is over {ratio}"),
            },
            Action::Deny(()) => f.write_str("deny"),
        }?;
        if let Some(key) = &self.scope.by {
            write!(f, " by {key}")?;
        }
        for (word, tests) in [("when", &self.scope.when), ("unless", &self.scope.unless)] {
            tests.iter().try_for_each(|test| write!(f, ", {word} {} is listed", test.key))?;
        }
        Ok(())
    }
}

impl fmt::Display for LimitSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period {
            Some(period) => Rate(self.amount, period).fmt(f)?,
            None => write!(f, "{} in flight", self.amount)?,
        }
        let notes = [
            self.relate.as_ref().map(|other| format!("of {other}")),
            self.cluster.then(|| "for the cluster".into()),
            self.only_failures.then(|| "failures only".into()),
            (!self.tiers.is_empty()).then(|| "with tiers".into()),
            self.burst.map(|size| format!("burst {size}")),
            self.pace.map(|wait| format!("paced, waits up to {}", Time(wait))),
            self.warm_up.map(|time| format!("warm-up {}", Time(time))),
        ];
        let notes: Vec<String> = notes.into_iter().flatten().collect();
        if notes.is_empty() { Ok(()) } else { write!(f, " ({})", notes.join(", ")) }
    }
}
