use crate::clock::Nanos;
use crate::store::{Allowance, Extension, Room, State};

/// Marks an allowance that an operator has reset, released or credited. It keeps the key in the table, since the
/// overflow would give it back what was forgiven.
#[derive(Default)]
pub(super) struct ResetMark {
    until: Nanos,
    /// A request from before a reset has nothing left to give back.
    resets: u32,
}

impl Extension for ResetMark {
    fn is_idle(&self, now: Nanos) -> bool {
        self.until <= now
    }
}

impl ResetMark {
    pub(super) fn mark(allowance: &mut Allowance<impl State>, until: Nanos, is_reset: bool) {
        if let Some(mark) = allowance.extend::<Self>(Room::Plenty) {
            mark.until = mark.until.max(until);
            mark.resets = mark.resets.wrapping_add(is_reset.into());
        }
    }

    /// How often the allowance has been reset lately.
    pub(super) fn resets(allowance: &Allowance<impl State>) -> u32 {
        allowance.extension::<Self>().map_or(0, |mark| mark.resets)
    }
}
