//! The window that a rate counts in at some moment.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::{Calendar, Span};
use crate::clock::{Clock, Nanos, SECOND};
use crate::sync::Mutex;

/// A source of a rate's span, which a calendar changes as the date moves.
pub(crate) trait Windows: Send + Sync + 'static {
    /// The span at `now`, and the time to count an event at.
    fn at(&self, now: Nanos) -> (impl Borrow<Span>, Nanos);

    #[inline]
    fn calendar(&self) -> Option<&Arc<CalendarWindows>> {
        None
    }
}

impl Windows for Span {
    #[inline(always)]
    fn at(&self, now: Nanos) -> (impl Borrow<Span>, Nanos) {
        (self, now)
    }
}

/// Lays a calendar's current window on the engine's clock, in which all counts are kept. A window
/// ends once, however the date jumps.
pub(crate) struct CalendarWindows {
    pub(crate) calendar: Calendar,
    clock: Clock,
    current: Mutex<Option<CalendarWindow>>,
    /// A copy for requests to read until `holds_until`, written in this order.
    began: AtomicI64,
    ends: AtomicU64,
    holds_until: AtomicU64,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "state", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct CalendarWindow {
    dates: Range<Nanos>,
    began: i64,
    /// Nothing has been counted in the window at a later time.
    last_use: Nanos,
    /// When it ends anyway, if the date has jumped to before its start.
    deadline: Option<Nanos>,
}

impl CalendarWindows {
    pub(crate) fn new(calendar: Calendar, clock: Clock) -> Self {
        let (current, began, ends, holds_until) = Default::default();
        Self { calendar, clock, current, began, ends, holds_until }
    }

    #[cfg(feature = "state")]
    pub(crate) fn save(&self) -> Option<CalendarWindow> {
        self.current.lock().clone()
    }

    /// Goes on from a window that was saved, if it is one of this calendar's.
    #[cfg(feature = "state")]
    pub(crate) fn restore(&self, saved: CalendarWindow) {
        if self.calendar.window(saved.dates.start) == saved.dates {
            *self.current.lock() = Some(saved);
            self.refresh();
        }
    }

    /// Reads the date, and returns when the current window began and when it ends.
    #[cold]
    fn refresh(&self) -> (i64, Nanos) {
        let mut current = self.current.lock();
        let (now, date) = (self.clock.now(), self.clock.date());
        let begin = |dates: Range<Nanos>, earliest: i64| {
            let began = (now as i64 - date.saturating_sub(dates.start) as i64).max(earliest);
            CalendarWindow { dates, began, last_use: 0, deadline: None }
        };
        let mut window = match current.take() {
            None => begin(self.calendar.window(date), i64::MIN),
            Some(old) if date >= old.dates.end => {
                begin(self.calendar.window(date), old.last_use as i64 + 1)
            }
            // The deadline is a boundary, which the date may not quite have reached.
            Some(old) if date < old.dates.start && old.deadline.is_some_and(|it| now >= it) => {
                begin(self.calendar.window(date + SECOND), old.last_use as i64 + 1)
            }
            Some(same) => same,
        };
        // Without a deadline, a date that is put back by a day would stretch a minute to a day.
        let second_boundary =
            || now + self.calendar.window(self.calendar.window(date).end).end - date;
        window.deadline =
            (date < window.dates.start).then(|| window.deadline.unwrap_or_else(second_boundary));

        let first = now.max(window.began.max(0) as Nanos);
        let ends = (now + window.dates.end - date)
            .min(window.deadline.unwrap_or(Nanos::MAX))
            .max(first + 1);
        let holds_until = (now + self.clock.date_holds_for()).min(ends);
        window.last_use = window.last_use.max(first).max(holds_until.saturating_sub(1));
        self.began.store(window.began, Relaxed);
        self.ends.store(ends, Release);
        self.holds_until.store(holds_until, Release);
        (current.insert(window).began, ends)
    }
}

impl Windows for Arc<CalendarWindows> {
    #[inline]
    fn at(&self, now: Nanos) -> (impl Borrow<Span>, Nanos) {
        let holds = now < self.holds_until.load(Acquire);
        let (ends, began) = (self.ends.load(Acquire), self.began.load(Relaxed));
        let (began, ends) =
            if holds && began < ends as i64 { (began, ends) } else { self.refresh() };
        (Span::fixed(began, ends), now.max(began.max(0) as Nanos))
    }

    #[inline]
    fn calendar(&self) -> Option<&Arc<CalendarWindows>> {
        Some(self)
    }
}
