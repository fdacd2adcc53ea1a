//! What is done to a rule's table outside a decision.

use std::any::Any;
use std::sync::Arc;

use super::permits::{Claim, Permit, Queued, Reservation};
use super::queue::{Grant, SharingTerms};
use crate::clock::Nanos;
use crate::control::{CallEvent, Change, Inquiry, RemoteStatus, Request, Retry, Status};
#[cfg(feature = "state")]
use crate::store::SavedTable;
use crate::window::{CalendarWindows, Span};

pub(super) trait Upkeep: Send + Sync {
    /// Changes an allowance for a request that it has admitted.
    fn change(&self, reservation: &Reservation, request: &Request<'_>, change: Change);

    fn follow(&self, permit: &mut Permit, request: &Request<'_>, event: CallEvent<'_>);

    fn inquire(&self, claim: &Claim, request: &Request<'_>, inquiry: Inquiry) -> Finding;

    /// That of the rule's one allowance. For a rule with a key, it has only the worst breaker.
    fn status(&self, now: Nanos) -> Status;

    /// How full a key is. Unless it is to be `exact`, loans stay out and what they have spent is left out.
    fn key_status(&self, claim: &Claim, now: Nanos, exact: bool) -> Status;

    /// Shows what each key in the table has used.
    fn for_each_use(&self, now: Nanos, each: &mut dyn FnMut(Use));

    /// Shows each key that is held, and until when.
    fn for_each_hold(&self, now: Nanos, each: &mut dyn FnMut(u64, Nanos));

    /// The number of keys, and how often one had no room, if the rule has a key.
    fn key_counts(&self) -> Option<(u64, u64)>;

    /// Sweeps one more part of the table if that is due, and says whether it did.
    fn sweep(&self, now: Nanos) -> bool;

    /// Frees the keys of up to so many shards, and says whether there were any.
    fn clear(&self, shards: usize) -> bool;

    /// For a rate in a window: that, and the highest limit of any tier.
    fn rate(&self, now: Nanos) -> Option<(Span, u64)>;

    fn sharing(&self) -> &SharingTerms;

    /// Fits the table and its waiters to the rule's next version.
    fn hand_over(&self, next: &dyn Upkeep, now: Nanos);

    /// For the rule's next version to take over.
    fn table(&self) -> Arc<dyn Any + Send + Sync>;

    fn calendar(&self) -> Option<&Arc<CalendarWindows>>;

    #[cfg(feature = "state")]
    fn save(&self, now: Nanos) -> SavedTable;

    /// Fills a new table. `rate` is what the rule was when it was saved.
    #[cfg(feature = "state")]
    fn restore(&self, saved: &SavedTable, rate: Option<(Span, u64)>, now: Nanos);
}

/// One key's use of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Use {
    /// For a cluster rule, what all replicas know the key by.
    pub(crate) client: Option<u128>,
    pub(crate) used: u64,
    /// What a shadow rule would have refused on top of that.
    pub(crate) excess: u64,
}

/// What comes of an inquiry.
pub(super) enum Finding {
    Here(Status),
    Elsewhere(RemoteStatus),
    /// The key shares an estimate with others, which can't be lowered for one of them.
    NoRoom,
}

/// What a request does while it stands in one of the rule's queues.
pub(super) trait Waiting {
    /// Once this gives anything but `Waits`, the request has left the queue.
    fn progress(&self, queued: &Queued, now: Nanos) -> Progress;

    /// Gives up its place, and anything that it has been granted, to the next.
    fn leave(&self, queued: &Queued, request: &Request<'_>);
}

pub(super) enum Progress {
    Served(Grant),
    /// Until then, or until its signal comes.
    Waits {
        until: Nanos,
    },
    /// Its time is up, or a more deserving request has taken its place.
    Lost(Retry),
}
