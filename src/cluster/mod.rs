//! One quota for all replicas, kept in Redis.
//!
//! A rule's [`control`] decides from its key's [`cache`]: a lease of permits, or a
//! recent view of the [`ledger`] that leaves no room. Only otherwise does a request wait, while the
//! [`account`] asks Redis over the [`link`].

mod account;
mod address;
mod cache;
mod connection;
mod control;
mod ledger;
mod link;
mod store;
mod view;

pub(crate) use control::Cluster;
pub(crate) use ledger::Ledger;
pub(crate) use link::Link;
pub use store::{Fallback, RedisStore, RedisStoreError};
