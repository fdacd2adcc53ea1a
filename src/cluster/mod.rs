//! One limit for all replicas, kept in Redis.
//!
//! A rule's [`control`] decides from its key's [`cache`]: a lease of permits, or a recent view that
//! leaves no room. Only otherwise does a request wait, and the key's [`account`] stands in line at
//! its [`node`]. That node's [`dispatch`] task sends a [`batch`] of accounts' calls, on the terms of each
//! one's [`ledger`]. The [`locator`] says which node has which keys.

mod account;
mod address;
mod batch;
mod cache;
mod caller;
#[cfg(feature = "dashboard")]
mod channel;
mod checks;
mod connection;
mod control;
mod dispatch;
mod heartbeat;
mod inquiry;
mod last_calls;
mod ledger;
mod lifetime;
mod link;
mod locator;
mod node;
mod nodes;
mod one_off;
mod outage;
mod outbox;
mod periods;
mod replay;
mod replica;
mod sender;
mod store;
mod successor;
mod view;

#[cfg(feature = "dashboard")]
pub(crate) use channel::Channel;
pub(crate) use control::Cluster;
pub(crate) use ledger::Ledger;
pub(crate) use link::Link;
pub(crate) use nodes::Report;
pub(crate) use periods::Periods;
pub use store::{Fallback, RedisStore, RedisStoreError};
