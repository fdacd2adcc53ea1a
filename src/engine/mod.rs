//! The engine: which rules apply to a request, the decision, and reloading.

mod active;
mod allowance;
mod allowance_error;
mod attributes;
mod blocked;
mod builder;
mod call;
mod chain;
mod cluster;
mod core;
mod diagnostic;
mod entry;
mod events;
mod gate;
mod gate_upkeep;
mod hasher;
mod inherit;
mod late;
mod matcher;
mod permits;
mod plan;
mod plan_cache;
mod quota;
mod recent;
mod registry;
mod reload;
mod reservations;
mod rule_set;
mod rule_state;
mod selector;
mod sentinel;
mod setup;
mod shortcut;
#[cfg(feature = "state")]
mod state;
mod status;
mod upkeep;
mod wait;

pub(crate) use self::core::Undecided;
pub use allowance::{AllowanceHandle, AllowanceStatus};
pub use allowance_error::{AllowanceError, AllowanceErrorKind};
pub(crate) use attributes::{Attributes, Name};
pub use blocked::Blocked;
pub use builder::SentinelBuilder;
pub use call::Call;
pub use cluster::ClusterStatus;
pub use diagnostic::{Diagnostic, DiagnosticKind};
pub use entry::Entry;
pub use events::{BreakerEvent, BreakerEvents, Event, Events};
pub(crate) use late::LateEntry;
pub use quota::Quota;
pub(crate) use reservations::Reservations;
pub use sentinel::Sentinel;
#[cfg(feature = "state")]
pub use state::StateError;
pub use status::RuleStatus;
