//! The engine: which rules apply to a request, the decision, and reloading.

mod active;
mod allowance;
mod allowance_error;
mod attributes;
mod blocked;
mod builder;
mod call;
mod chain;
mod clients;
mod cluster;
mod core;
mod diagnostic;
mod entry;
mod event;
mod events;
#[cfg(feature = "dashboard")]
mod for_dashboard;
mod gate;
mod gate_decide;
mod gate_queue;
mod gate_upkeep;
mod hasher;
mod inherit;
mod install;
mod late;
mod matcher;
mod overrides;
mod pending;
mod permits;
mod plan;
mod plan_cache;
mod provided;
mod queue;
mod quota;
mod ranking;
mod recent;
mod registry;
mod reload;
mod reservations;
mod reset_mark;
mod rule_set;
mod rule_state;
mod sampling;
mod selector;
mod sentinel;
mod setup;
mod shadow_refusals;
mod shares;
mod shortcut;
mod spread;
#[cfg(feature = "state")]
mod state;
mod status;
mod time_slice;
#[cfg(feature = "dashboard")]
mod timeline;
mod unjudged;
mod upkeep;
mod wait;

pub(crate) use self::core::Undecided;
pub use allowance::{AllowanceHandle, AllowanceStatus};
pub use allowance_error::{AllowanceError, AllowanceErrorKind};
pub(crate) use attributes::{Attributes, Name};
pub use blocked::Blocked;
pub use builder::SentinelBuilder;
pub use call::Call;
pub use clients::{ClientStatus, TopClients};
pub use cluster::ClusterStatus;
pub use diagnostic::{Diagnostic, DiagnosticKind};
pub use entry::Entry;
pub use event::{BreakerEvent, Event, RuleChange};
pub use events::{BreakerEvents, Events};
pub(crate) use late::LateEntry;
pub use quota::Quota;
pub(crate) use reservations::Reservations;
pub use sentinel::Sentinel;
pub use spread::Spread;
#[cfg(feature = "state")]
pub use state::StateError;
pub use status::RuleStatus;
#[cfg(feature = "dashboard")]
pub(crate) use {
    active::Generation, cluster::Channel, for_dashboard::WeakSentinel, timeline::TimelineEntry,
};
