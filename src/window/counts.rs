use std::ops::Add;
use std::time::Duration;

/// What happened to the requests in some span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests that were admitted.
    pub pass: u64,
    /// Requests that a rule refused.
    pub block: u64,
    /// Admitted requests that ended, in any way.
    pub complete: u64,
    /// Admitted requests that failed.
    pub exception: u64,
    /// The response times of the complete requests, added up.
    pub rt_sum: Duration,
    /// The least response time, if any request completed.
    pub min_rt: Option<Duration>,
}

impl Counts {
    /// The mean response time, if any request completed.
    pub fn mean_rt(&self) -> Option<Duration> {
        let mean = self.rt_sum.as_nanos().checked_div(self.complete.into())?;
        Some(Duration::from_nanos(mean.try_into().unwrap_or(u64::MAX)))
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            pass: self.pass.saturating_add(other.pass),
            block: self.block.saturating_add(other.block),
            complete: self.complete.saturating_add(other.complete),
            exception: self.exception.saturating_add(other.exception),
            rt_sum: self.rt_sum.saturating_add(other.rt_sum),
            min_rt: self.min_rt.into_iter().chain(other.min_rt).min(),
        }
    }
}
