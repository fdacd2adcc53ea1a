//! One measurement of the service under one limit.
//!
//! Calls join when they are admitted, and the trial then waits for them to end. Taking the calls
//! that end in some period would favour the quick ones, and mix in those of the limit before.

use super::sample::{Ended, Means, Sample};
use crate::clock::{Nanos, SECOND};

const SHORTEST: Nanos = SECOND / 20;
/// A trial takes up to so many times the calls that it needs, if they come within this time.
const EXTRA: (u32, Nanos) = (4, SECOND);

pub(super) struct Trial {
    /// When a limit that was raised has filled up, or has had the time to.
    filled_at: Nanos,
    /// When the first call joined. Any backlog has drained by then.
    opened: Option<Nanos>,
    closed: Option<Nanos>,
    least_calls: u32,
    /// Whether to do without the extra calls.
    pub(super) is_hurried: bool,
    least_time: Nanos,
    /// How long to wait for the last few calls.
    grace: Nanos,
    pending: u32,
    pub(super) admitted: u32,
    /// The refusals while calls could join.
    pub(super) refused: u32,
    sample: Sample,
}

impl Trial {
    /// A trial that finds the mean to within about a seventh, if times vary as in `expected`.
    pub(super) fn new(now: Nanos, expected: &Means) -> Self {
        // The mean of the calls in flight at any moment, among which slow ones are more common.
        let long_rt = expected.rt * (1.0 + expected.spread);
        Self {
            filled_at: now.saturating_add(expected.rt as Nanos),
            opened: None,
            closed: None,
            least_calls: (16.0 + 48.0 * expected.spread) as u32,
            is_hurried: false,
            least_time: SHORTEST.max(expected.rt as Nanos),
            grace: SHORTEST.max((2.0 * long_rt) as Nanos),
            pending: 0,
            admitted: 0,
            refused: 0,
            sample: Sample::default(),
        }
    }

    /// Says whether a call that is admitted now belongs to the trial.
    #[inline]
    pub(super) fn join(&mut self, now: Nanos) -> bool {
        if self.closed.is_some() || now < self.filled_at {
            return false;
        }
        let open_for = now.saturating_sub(*self.opened.get_or_insert(now));
        self.admitted = self.admitted.saturating_add(1);
        self.pending += 1;
        // Calls that say nothing count for little, but a trial with no others must end too.
        let calls = self.pending.saturating_add(self.sample.calls as u32).max(self.admitted / 16);
        let times = if !self.is_hurried && open_for < EXTRA.1 { EXTRA.0 } else { 1 };
        if calls >= times * self.least_calls && open_for >= self.least_time {
            self.closed = Some(now);
        }
        true
    }

    #[inline]
    pub(super) fn note_refusal(&mut self) {
        self.filled_at = 0;
        let is_open = self.opened.is_some() && self.closed.is_none();
        self.refused = self.refused.saturating_add(is_open.into());
    }

    #[inline]
    pub(super) fn leave(&mut self, call: Option<Ended>) {
        self.pending = self.pending.saturating_sub(1);
        if let Some(call) = call {
            self.sample.add(call);
        }
    }

    pub(super) fn age(&self, now: Nanos) -> Nanos {
        self.opened.map_or(0, |opened| now.saturating_sub(opened))
    }

    /// What the trial has found, once it is over.
    #[inline]
    pub(super) fn result(&self, now: Nanos) -> Option<Sample> {
        let (opened, closed) = (self.opened?, self.closed?);
        let waited = now.saturating_sub(closed);
        let age = waited.saturating_add(closed.saturating_sub(opened) / 2) as f64;
        let pending = f64::from(self.pending);
        // A few slow calls can be most of the work. But some may never end, and the trial must.
        let graces = match self.pending {
            0 => 0,
            many if many > self.admitted / 16 => 16,
            _ if pending * age > 0.15 * self.sample.time => 4,
            _ => 1,
        };
        (waited >= self.grace.saturating_mul(graces))
            .then(|| self.sample.with_pending(pending, age))
    }
}
