//! The layer, the service and their futures, for any type of request.

mod builder;
mod classify;
mod future;
mod handle;
mod layer;
mod mode;
mod readers;
mod requests;
mod running;
#[expect(clippy::module_inception, reason = "the folder is named after its main type")]
mod service;

pub use builder::LayerBuilder;
pub use classify::{Classify, ErrIsException};
pub use future::{CallFuture, WaitingFuture};
pub(crate) use handle::{Handle, LayerState};
pub use layer::SentinelLayer;
pub(crate) use mode::Sealed;
pub use mode::{Mode, Serve, Wrap};
pub(crate) use readers::{Named, ReadName, Reader, Readers};
pub use requests::Requests;
pub(crate) use running::{Parked, end_call, poll_call};
pub use service::SentinelService;
