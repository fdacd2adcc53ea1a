//! A resource's counters, and snapshots of them.

mod counters;
mod histogram;
#[cfg(feature = "dashboard")]
mod hour;
mod resource;
mod snapshot;

pub(crate) use counters::Observation;
pub use histogram::RtHistogram;
pub(crate) use resource::{Recorder, Resource};
pub use snapshot::Stats;
