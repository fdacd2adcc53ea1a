//! Times and rates in words.

use std::fmt;
use std::time::Duration;

use crate::window::Unit;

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
pub(crate) struct Rate(pub(crate) u64, pub(crate) Duration);

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Time(self.1).in_units() {
            _ if self.1 == Unit::Week.period() => write!(f, "{}/week", self.0),
            _ if self.1 == Unit::Month.period() => write!(f, "{}/month", self.0),
            (1, unit) => write!(f, "{}/{unit}", self.0),
            _ => write!(f, "{}/{}", self.0, Time(self.1)),
        }
    }
}
