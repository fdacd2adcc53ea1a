//! Counting over a window of time.

mod calendar;
mod counts;
mod current;
mod geometry;
mod leap_array;
pub(crate) mod ring;
mod span;
mod tally;
mod zone;

pub(crate) use calendar::{Calendar, Unit};
pub use counts::Counts;
#[cfg(feature = "state")]
pub(crate) use current::CalendarWindow;
pub(crate) use current::{CalendarWindows, Windows};
pub use geometry::{Geometry, GeometryError};
pub use leap_array::{Bucket, LeapArray};
pub(crate) use span::{Expiry, Span, is_too_coarse};
pub(crate) use tally::{LONGEST_DEBT, Tally, TallyBucket};
pub(crate) use zone::Zone;
