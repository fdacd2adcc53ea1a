//! The engine: which rules apply to a request, the decision, and reloading.

mod active;
mod admit;
mod blocked;
mod builder;
mod call;
#[cfg(feature = "redis")]
mod cluster;
mod diagnostics;
mod entry;
mod events;
mod inherit;
mod local;
mod matcher;
mod plan;
mod quota;
mod registry;
mod reload;
mod rule_set;
mod selector;
mod sentinel;
mod status;

pub(crate) use admit::Arrival;
pub use blocked::Blocked;
pub use builder::SentinelBuilder;
pub use call::Call;
pub use diagnostics::{Diagnostic, DiagnosticKind};
pub use entry::Entry;
pub(crate) use entry::Wait;
pub use events::{BreakerEvent, BreakerEvents};
pub(crate) use local::Name;
pub use quota::Quota;
pub(crate) use selector::Attributes;
pub use sentinel::Sentinel;
pub use status::{ClusterStatus, RuleStatus};
