//! What stands in line at a node.

use std::sync::Arc;
use std::time::Instant;

use super::batch::{Call, Reply};

/// Something that has a call to make. It has one under way at most.
pub(super) trait Caller: Send + Sync {
    fn slot(&self) -> u16;

    /// Those who restore counts go in this order, also when some have to try again.
    fn made_at(&self) -> Option<Instant> {
        None
    }

    /// It is no longer in line after this, and if there is a call, it gets to `finish` that.
    fn prepare(self: Arc<Self>) -> Option<Call>;

    fn finish(self: Arc<Self>, reply: Result<Reply, NoReply>);

    /// Says whether it has been in line for so long that it has nothing left to tell, and so leaves.
    fn gives_up(&self) -> bool;
}

#[derive(Clone, Copy)]
pub(super) enum NoReply {
    NotRun,
    MayHaveRun,
    /// The key is at a node that is away, though its slot is not yet. Nobody is to wait for it.
    Unreachable,
}
