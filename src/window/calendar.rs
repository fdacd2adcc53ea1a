//! Where minutes, hours, days, weeks and months begin.

use std::ops::Range;
use std::time::Duration;

use super::Zone;
use crate::clock::{Nanos, SECOND};

const DAY: i64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Minute,
    Hour,
    Day,
    Week,
    Month,
}

impl Unit {
    /// The period that stands for the unit in a rate. A month's is the mean, as rule files read it.
    pub(crate) const fn period(self) -> Duration {
        Duration::from_secs(match self {
            Self::Minute => 60,
            Self::Hour => 3_600,
            Self::Day => 86_400,
            Self::Week => 604_800,
            Self::Month => 2_630_016,
        })
    }

    pub(crate) fn of(period: Duration) -> Option<Self> {
        let all = [Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month];
        all.into_iter().find(|unit| unit.period() == period)
    }

    /// The unit that holds a local time. All are in seconds since 1970 began there.
    fn around(self, local: i64) -> Range<i64> {
        let length = self.period().as_secs() as i64;
        let start = match self {
            Self::Month => {
                let days = month_around(local.div_euclid(DAY));
                return days.start * DAY..days.end * DAY;
            }
            // 1970 began three days after a Monday.
            Self::Week => local - (local + 3 * DAY).rem_euclid(length),
            _ => local - local.rem_euclid(length),
        };
        start..start + length
    }
}

/// In days since 1970.
fn month_around(day: i64) -> Range<i64> {
    let leap_days_before = |year: i64| (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
    let new_year =
        |year: i64| (year - 1970) * 365 + leap_days_before(year) - leap_days_before(1970);
    let mut year = 1970 + day / 365;
    while new_year(year) > day {
        year -= 1;
    }
    let february = new_year(year + 1) - new_year(year) - 337;
    let mut month = 0..new_year(year);
    for days in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
        if month.end <= day {
            month = month.end..month.end + days;
        }
    }
    month
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Calendar {
    pub(crate) unit: Unit,
    pub(crate) zone: Zone,
}

impl Calendar {
    /// The window that holds a date. All are times since 1970 in UTC.
    pub(crate) fn window(&self, date: Nanos) -> Range<Nanos> {
        let second = (date / SECOND) as i64;
        let offset = self.zone.offset(second);
        let local = self.unit.around(second + offset);
        let (start, end) = match self.unit {
            // An hour that the clocks repeat is two windows.
            Unit::Minute | Unit::Hour => (local.start - offset, local.end - offset),
            _ => match self.zone.first_time_at(local.end) {
                end if second < end => (self.zone.first_time_at(local.start), end),
                // The clocks have gone back across midnight, and the new day goes on.
                start => (start, self.zone.first_time_at(self.unit.around(local.end).end)),
            },
        };
        start.max(0) as Nanos * SECOND..end as Nanos * SECOND
    }
}
