//! The latest events, for the dashboard.

use std::collections::VecDeque;

use super::{BreakerEvent, Diagnostic, Event};
use crate::clock::{Clock, Nanos, SECOND};
use crate::sync::Mutex;

const MAX_ENTRIES: usize = 1000;
/// A rule that flaps must not push out all other events.
const MAX_FOR_A_RULE: usize = 100;
/// An event that comes again within this time is counted on its last entry.
const REPEATS_WITHIN: Nanos = 30 * SECOND;

pub(super) struct Timeline {
    clock: Clock,
    entries: Mutex<VecDeque<TimelineEntry>>,
}

#[derive(Clone)]
pub(crate) struct TimelineEntry {
    pub(crate) event: Event,
    /// The dates of the first and the last time that it happened.
    pub(crate) first: Nanos,
    pub(crate) last: Nanos,
    pub(crate) times: u64,
}

impl Event {
    pub(crate) fn rule(&self) -> Option<&str> {
        match self {
            Self::Refusing { rule, .. }
            | Self::Breaker(BreakerEvent { rule, .. })
            | Self::Held { rule, .. }
            | Self::Released { rule }
            | Self::Operator { rule, .. }
            | Self::OverrideEnded { rule } => Some(rule),
            Self::Diagnostic(Diagnostic { rule, .. }) => rule.as_deref(),
            Self::Reloaded { .. } | Self::RedisConnected | Self::RedisUnreachable { .. } => None,
        }
    }

    /// Whether the two are about the same thing, so that the later one follows on from the earlier.
    fn has_subject_of(&self, other: &Self) -> bool {
        let is_of_redis =
            |it: &Self| matches!(it, Self::RedisConnected | Self::RedisUnreachable { .. });
        let is_alike = std::mem::discriminant(self) == std::mem::discriminant(other);
        is_alike && self.rule() == other.rule() || is_of_redis(self) && is_of_redis(other)
    }

    fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Refusing { shadow, .. }, Self::Refusing { shadow: before, .. }) => {
                shadow == before
            }
            (Self::Held { time, .. }, Self::Held { time: before, .. }) => {
                time.abs_diff(*before).as_secs() == 0
            }
            _ => self == earlier,
        }
    }
}

impl Timeline {
    pub(super) fn new(clock: Clock) -> Self {
        // Requests add the entries, and should not have to allocate.
        Self { clock, entries: Mutex::new(VecDeque::with_capacity(MAX_ENTRIES)) }
    }

    pub(super) fn add(&self, event: &Event) {
        // The console has its own record of these, which outlasts the process.
        if matches!(event, Event::Operator { .. }) {
            return;
        }
        let (date, mut entries) = (self.clock.date(), self.entries.lock());
        let latest = entries.iter_mut().rev().find(|it| event.has_subject_of(&it.event));
        if let Some(entry) =
            latest.filter(|it| event.repeats(&it.event) && date < it.last + REPEATS_WITHIN)
        {
            return (entry.last, entry.times) = (date, entry.times + 1);
        }
        let mut alike = (0..entries.len()).filter(|at| event.has_subject_of(&entries[*at].event));
        let oldest_alike = alike.next().filter(|_| alike.count() + 1 >= MAX_FOR_A_RULE);
        if let Some(at) = oldest_alike.or((entries.len() >= MAX_ENTRIES).then_some(0)) {
            entries.remove(at);
        }
        entries.push_back(TimelineEntry {
            event: event.clone(),
            first: date,
            last: date,
            times: 1,
        });
    }

    pub(super) fn entries(&self) -> Vec<TimelineEntry> {
        self.entries.lock().iter().cloned().collect()
    }
}
