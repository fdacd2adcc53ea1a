//! The calls that a slow-call breaker is waiting for, so that those which hang count too.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::UploadWait;
use crate::clock::Nanos;
use crate::store::Extension;

#[derive(Default)]
pub(super) struct Running {
    /// By their numbers, and so oldest first.
    calls: BTreeMap<NonZeroU64, Call>,
    last_number: u64,
    next_look: Nanos,
}

struct Call {
    start: Nanos,
    excuse: Option<Arc<dyn UploadWait>>,
}

impl Extension for Running {
    fn is_idle(&self, _: Nanos) -> bool {
        self.calls.is_empty()
    }

    fn heap_size(&self) -> usize {
        self.calls.len().max(1).next_multiple_of(8) * 64
    }
}

impl Running {
    /// Numbers follow the time, so that none comes twice even if this is forgotten in between.
    pub(super) fn add(&mut self, now: Nanos) -> NonZeroU64 {
        let number = NonZeroU64::MIN.saturating_add(self.last_number.max(now));
        self.calls.insert(number, Call { start: now, excuse: None });
        self.last_number = number.get();
        number
    }

    /// Says whether the call has yet to be counted.
    pub(super) fn remove(&mut self, number: NonZeroU64) -> bool {
        self.calls.remove(&number).is_some()
    }

    pub(super) fn clear(&mut self) {
        self.calls.clear();
    }

    pub(super) fn excuse(&mut self, number: NonZeroU64, excuse: &Arc<dyn UploadWait>) {
        if let Some(call) = self.calls.get_mut(&number) {
            call.excuse = Some(excuse.clone());
        }
    }

    /// Removes the calls that have run for longer than `most`, and returns how many they were.
    #[inline]
    pub(super) fn take_overdue(&mut self, now: Nanos, most: Nanos) -> u64 {
        if now < self.next_look {
            return 0;
        }
        let old = self.calls.iter().take_while(|(_, call)| call.start + most < now);
        let is_overdue = |call: &Call| {
            call.start + most + call.excuse.as_ref().map_or(0, |it| it.waited()) < now
        };
        let overdue: Vec<_> = old.filter(|(_, call)| is_overdue(call)).map(|(it, _)| *it).collect();
        overdue.iter().for_each(|number| _ = self.remove(*number));
        // Slow uploads stay at the front, and must not be looked at for each request.
        let first = self.calls.first_key_value().map_or(now, |(_, call)| call.start);
        self.next_look = if first + most < now { now + most / 4 } else { first + most + 1 };
        overdue.len() as u64
    }
}
