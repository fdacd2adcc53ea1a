//! The ways to decide, one to a file, and the [`Control`] trait that they share.

mod adaptive;
mod breaker;
mod deny;
mod in_flight;
mod interface;
mod outcome;
mod pace;
mod rate;
mod running;
mod system;
mod verdict;
mod warm_up;

pub(crate) use breaker::Breaker;
pub(crate) use deny::Deny;
pub(crate) use in_flight::InFlight;
pub(crate) use interface::{Context, Control, Notice, Queueing, Request};
pub use outcome::{BreakerState, Outcome};
pub(crate) use pace::Pace;
pub(crate) use rate::Rate;
pub(crate) use system::{Cpu, Load, MeanRt, System};
pub(crate) use verdict::{
    Answer, CallEvent, Change, End, Inquiry, Pending, RemoteStatus, Retry, Stage, Status, Taken,
    Ticket, Timing, UploadWait, Usage, Verdict,
};
pub(crate) use warm_up::WarmUp;
