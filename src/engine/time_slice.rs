//! Keeping an overloaded executor in touch with its sockets.
//!
//! Tokio runs all the tasks that are ready before it looks for new requests. Calls that wait and then
//! compute would so fall into step: none starts while they all compute, and the CPU is then idle while
//! they all wait. So calls that wake up share a slice of time, and yield once that is used up.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use crate::clock::{Clock, Nanos, SECOND};

const SLICE_LENGTH: Nanos = SECOND / 1000;
/// This bounds what the yields cost in a very long queue.
const MAX_YIELDS: u8 = 64;

#[derive(Clone, Copy)]
struct Slice {
    number: u32,
    used: Nanos,
    /// Tasks that yield are resumed in no set order, so those that have yielded most go first. These
    /// are the most yields of any call in the last slice, and so far in this one.
    most_yields: (u8, u8),
}

thread_local! { static SLICE: Cell<Slice> = const { Cell::new(Slice { number: 0, used: 0, most_yields: (0, 0) }) }; }

/// One call's part in this.
#[derive(Default)]
pub(super) struct Slicing {
    was_polled: bool,
    /// How often it has yielded since it was woken, and the slice and time of the last.
    yields: u8,
    yielded_at: (u32, Nanos),
    /// The time of all its yields.
    pub(super) lag: Nanos,
}

impl Slicing {
    #[inline(never)]
    pub(super) fn poll<F: Future>(
        &mut self,
        work: Pin<&mut F>,
        clock: &Clock,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        if !std::mem::replace(&mut self.was_polled, true) {
            return work.poll(cx);
        }
        let began = clock.now();
        if self.has_to_yield(began) {
            // Its first poll has the task woken after the executor has looked at its sockets.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
            return Poll::Pending;
        }
        let (polled, slice) = (work.poll(cx), SLICE.get());
        SLICE.set(Slice { used: slice.used + clock.now().saturating_sub(began), ..slice });
        polled
    }

    fn has_to_yield(&mut self, now: Nanos) -> bool {
        let mut slice = SLICE.get();
        if self.yields > 0 {
            self.lag += now.saturating_sub(self.yielded_at.1);
            // The first call that is back from a yield begins the next slice.
            if self.yielded_at.0 == slice.number {
                slice = Slice {
                    number: slice.number.wrapping_add(1),
                    used: 0,
                    most_yields: (slice.most_yields.1, 0),
                };
            }
        }
        let may_run = slice.used < SLICE_LENGTH && self.yields >= slice.most_yields.0;
        self.yields = if may_run || self.yields == MAX_YIELDS { 0 } else { self.yields + 1 };
        self.yielded_at = (slice.number, now);
        slice.most_yields.1 = slice.most_yields.1.max(self.yields);
        if may_run {
            // Once one of the oldest has run, calls need only have yielded as often as those still waiting.
            slice.most_yields.0 = slice.most_yields.1.saturating_sub(1).min(slice.most_yields.0);
        }
        SLICE.set(slice);
        self.yields > 0
    }
}
