//! At most so many at once.

use super::{Context, Control, End, Request, Retry, Stage, Taken, Ticket, Usage, Verdict};
use crate::clock::{Nanos, SECOND};
use crate::store::{Allowance, History, Policy, State, Uses};

const SLOT: Ticket = Ticket::new(Stage::Ended, 0);

pub(crate) struct InFlight;

/// The slots that are held. Below zero while one that was taken on a loan has come back here.
#[derive(Default)]
pub(crate) struct Slots(i32);

impl State for Slots {}

impl Policy for InFlight {
    type State = Slots;

    fn is_idle(&self, slots: &Slots, _: Nanos) -> bool {
        slots.0 == 0
    }

    fn add_uses(&self, slots: &mut Slots, _: &mut History, uses: Uses) {
        slots.0 += uses.net as i32;
    }
}

impl Control for InFlight {
    const CAN_QUEUE: bool = true;

    #[inline]
    fn check(&self, slots: &mut Allowance<Slots>, cx: &mut Context<'_>) -> Verdict {
        match cx.limit as i64 {
            0 => Verdict::Refuse(Retry::Never),
            limit if i64::from(slots.0) < limit => Verdict::Admit,
            _ => Verdict::Refuse(Retry::soon(cx.now)),
        }
    }

    #[inline]
    fn take(&self, slots: &mut Allowance<Slots>, cx: &mut Context<'_>) -> Taken {
        slots.0 += 1;
        Taken::Now(Some(Ticket { value: cx.now, ..SLOT }))
    }

    #[inline]
    fn release(&self, slots: &mut Allowance<Slots>, _: &mut Context<'_>, _: Ticket, _: End) {
        slots.0 -= 1;
    }

    fn peek(&self, slots: &mut Allowance<Slots>, cx: &mut Context<'_>) -> Option<Usage> {
        Some(Usage { limit: cx.limit, used: slots.0.max(0) as u64, frees_at: 0 })
    }

    fn lend(&self, slots: &mut Allowance<Slots>, cx: &mut Context<'_>) -> Option<(u64, Nanos)> {
        let free = cx.limit.saturating_sub(slots.0.max(0) as u64);
        (free >= 2).then(|| (free.div_ceil(16), cx.now + SECOND))
    }

    #[inline]
    fn take_on_loan(&self, _: &Request<'_>, _: u64) -> Option<(i64, Option<Ticket>)> {
        Some((1, Some(SLOT)))
    }

    #[inline]
    fn release_on_loan(&self, _: Ticket, _: End) -> Option<i64> {
        Some(-1)
    }
}
