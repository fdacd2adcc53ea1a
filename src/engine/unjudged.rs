use crate::clock::Nanos;
use crate::store::{Allowance, Extension, Room, State};

/// What a key's running requests have reserved under `only_failures`. They may yet succeed, so they
/// can have others refused, but must not bring a lock-out.
#[derive(Default)]
pub(super) struct Unjudged(u64);

impl Extension for Unjudged {
    fn is_idle(&self, _: Nanos) -> bool {
        self.0 == 0
    }
}

impl Unjudged {
    pub(super) fn of(allowance: &Allowance<impl State>) -> u64 {
        allowance.extension::<Self>().map_or(0, |it| it.0)
    }

    pub(super) fn add(allowance: &mut Allowance<impl State>, room: Room, cost: i64) {
        if let Some(Self(sum)) = allowance.extend(room) {
            *sum = sum.saturating_add_signed(cost);
        }
    }
}
