//! How long a window's admissions count, and so how long its keys last.

use std::fmt;

use crate::clock::Nanos;

#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub(super) period: Nanos,
    /// For a calendar, the date at which the window ended or will end.
    pub(super) window_end: Option<Nanos>,
}

impl Lifetime {
    /// Reads what `Display` has written.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(' ').map_while(|it| it.parse().ok());
        Some(Self { period: numbers.next().filter(|it| *it > 0)?, window_end: numbers.next() })
    }

    /// For an admission at that date.
    pub(super) fn left(self, date: Nanos) -> Nanos {
        match self.window_end {
            None => self.period,
            Some(end) if date < end => end - date,
            Some(end) => self.period - (date - end) % self.period,
        }
    }

    /// Whether a key that was written for `other` may expire while it still counts for this.
    pub(super) fn outlasts(self, other: Self, date: Nanos) -> bool {
        // Months differ in length, so the same calendar's last window says little of this one.
        let is_last_window = self.period == other.period
            && self.window_end.and(other.window_end).is_some_and(|end| end <= date);
        self.period > other.period || self.left(date) > other.left(date) && !is_last_window
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.period)?;
        self.window_end.map_or(Ok(()), |end| write!(f, " {end}"))
    }
}
