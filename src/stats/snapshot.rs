use std::sync::Arc;

use super::RtHistogram;
use crate::window::Counts;

/// A snapshot of one resource's statistics, from [`Sentinel::stats`](crate::Sentinel::stats).
///
/// These count requests, whatever their cost. A response time runs from the start of the call,
/// after any wait, to the head of the response.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The resource's name.
    pub resource: Arc<str>,
    /// Requests that were admitted and have no response yet.
    pub in_flight: u64,
    /// The short window: by default, the current half second and the one before it.
    pub second: Counts,
    /// The current second and the 59 before it.
    pub minute: Counts,
    /// Everything since the resource's first request.
    pub total: Counts,
    /// The response times of the last 50 to 60 seconds.
    pub minute_rt: RtHistogram,
    /// The response times since the resource's first request.
    pub total_rt: RtHistogram,
}
