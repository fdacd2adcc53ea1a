use std::time::Duration;

use super::Fault;
use super::validate::require;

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
}

impl Window {
    pub(super) fn validate(self, field: &'static str, period: Duration) -> Result<(), Fault> {
        let Self::Sentinel { buckets } = self else { return Ok(()) };
        let even =
            (1..=1000).contains(&buckets) && period.as_nanos().is_multiple_of(buckets.into());
        require(even, field, "needs 1 to 1000 buckets that divide the period evenly")
    }
}
