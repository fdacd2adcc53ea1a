//! What a shadow rule would have refused of one key. With what it admitted, that is the key's demand.

use crate::clock::Nanos;
use crate::store::Extension;
use crate::window::{Span, Tally};

#[derive(Default)]
pub(super) struct ShadowRefusals {
    tally: Tally,
    span: Option<Span>,
}

impl ShadowRefusals {
    pub(super) fn add(&mut self, span: Span, now: Nanos, cost: u64) {
        self.total(now);
        self.tally.add(self.span.insert(span), now, cost);
    }

    pub(super) fn total(&mut self, now: Nanos) -> u64 {
        self.span.map_or(0, |span| self.tally.expire(&span, now))
    }
}

impl Extension for ShadowRefusals {
    fn is_idle(&self, now: Nanos) -> bool {
        self.span.is_none_or(|span| self.tally.falls_to(&span, 0) <= now)
    }

    fn heap_size(&self) -> usize {
        self.tally.heap_size()
    }
}
