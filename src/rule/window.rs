use std::time::Duration;

use super::Fault;
use super::validate::require;
use crate::window::{Calendar, Unit, Zone};

/// How a rule forgets old traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// A finely sliding window. For a rate it is exact: an admission counts for at least one
    /// period, and for at most a twenty-fifth of a period more.
    #[default]
    Sliding,
    /// Sentinel's window, in which a bucket expires one period after its start.
    ///
    /// Any `buckets` buckets in a row hold at most the limit, but a span of one period that
    /// straddles an edge can hold twice as much. With one bucket, this is a fixed window.
    Sentinel {
        /// How many buckets the period is cut into. Java Sentinel uses 2 for rates, and 1 for
        /// breakers.
        buckets: u32,
    },
    /// Each minute, hour, day, week or month of the calendar has the whole amount. Weeks begin on
    /// Monday, and all are in UTC unless the limit has a [zone](crate::Limit::zone).
    Calendar,
}

/// A limit's window, with the zone of its calendar.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ZonedWindow {
    pub(crate) kind: Window,
    pub(crate) zone: Option<String>,
}

impl ZonedWindow {
    pub(crate) fn calendar(&self, period: Duration) -> Result<Option<Calendar>, Fault> {
        if self.kind != Window::Calendar {
            return require(self.zone.is_none(), "window", "must be \"calendar\" to have a zone")
                .map(|()| None);
        }
        let problem = "\"calendar\" needs a rate per minute, hour, day, week or month";
        let unit = Unit::of(period).ok_or_else(|| Fault::new("window", problem))?;
        let zone = self
            .zone
            .as_deref()
            .map(Zone::named)
            .transpose()
            .map_err(|why| Fault::new("window", why))?;
        Ok(Some(Calendar { unit, zone: zone.unwrap_or_default() }))
    }
}

impl Window {
    pub(super) fn validate(self, field: &'static str, period: Duration) -> Result<(), Fault> {
        let Self::Sentinel { buckets } = self else { return Ok(()) };
        let even =
            (1..=1000).contains(&buckets) && period.as_nanos().is_multiple_of(buckets.into());
        require(even, field, "needs 1 to 1000 buckets that divide the period evenly")
    }
}
