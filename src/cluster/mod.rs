//! One quota for all replicas, kept in Redis.
//!
//! A rule's [`gate`] decides from what its key's [`account`] knows: a lease of permits, or a
//! recent view of the [`ledger`] that leaves no room. Only otherwise does a request wait, while the
//! account asks Redis over the [`link`].

mod account;
mod address;
mod connection;
mod gate;
mod ledger;
mod link;
mod store;

pub(crate) use account::Answer;
pub(crate) use address::{Digest, identities};
pub(crate) use gate::{ClusterGate, Continuity, PENDING};
pub(crate) use link::Link;
pub use store::{Fallback, RedisStore, RedisStoreError};
