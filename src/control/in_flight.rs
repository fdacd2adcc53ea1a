//! At most so many at once.

use super::{Ask, Control, End, Retry, Stage, Ticket, Usage, Verdict};
use crate::clock::Nanos;

pub(super) struct InFlight;

impl Control for InFlight {
    type State = u32;

    #[inline]
    fn check(&self, held: &mut u32, ask: &Ask<'_>) -> Verdict {
        match ask.limit {
            0 => Verdict::Refuse(Retry::Never),
            limit if *held < limit => Verdict::Admit,
            _ => Verdict::Refuse(Retry::soon(ask.now)),
        }
    }

    #[inline]
    fn take(&self, held: &mut u32, _: &Ask<'_>) -> Option<Ticket> {
        *held += 1;
        Some(Ticket { due: Stage::Ended, value: 0 })
    }

    #[inline]
    fn release(&self, held: &mut u32, _: &Ask<'_>, _: u64, _: End) {
        *held = held.saturating_sub(1);
    }

    fn is_idle(&self, held: &u32, _: Nanos) -> bool {
        *held == 0
    }

    fn usage(&self, held: &mut u32, limit: u32, _: Nanos) -> Option<Usage> {
        Some(Usage { limit, used: *held, frees_at: 0 })
    }
}
