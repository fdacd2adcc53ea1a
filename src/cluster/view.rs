//! An allowance as Redis last showed it.

use crate::clock::{Nanos, SECOND};
use crate::control::Usage;
use crate::window::{Expiry, Span, Tally};

/// A time on Redis's clock, in microseconds.
pub(super) type Stamp = u64;

/// An operator on another replica can change an allowance, which must show within a second.
pub(super) const BELIEVED_FOR: Nanos = 3 * SECOND / 4;

// The kinds of note that the script writes for others to read.
const HIGH_BITS: u32 = 0;
const HELD: u32 = 1;
const REVISED: u32 = 2;
const LEASED: u32 = 4;
const LIMIT: u32 = 5;
const EMPTY_AT: u32 = 6;

/// A view's buckets are kept by the time at which they expire.
const BY_EXPIRY: Span = Span::new(0, 1, Expiry::LastEvent);

/// Its times are on the engine's clock.
#[derive(Clone, Default)]
pub(super) struct View {
    buckets: Tally,
    /// What this replica has given back since.
    returned: Tally,
    pub(super) held_until: Nanos,
    /// Changes when an allowance is reset or credited. Zero if it has not been lately.
    pub(super) revision: Stamp,
    /// When the last lease of any replica ends.
    pub(super) leased_until: Nanos,
    /// The limit that the last request brought, if it was not the rule's own.
    pub(super) limit: Option<u64>,
    /// How long ago the last admission was.
    pub(super) quiet: Nanos,
    /// For a token bucket, when it was or will be empty. That may be before the clock's origin.
    pub(super) empty_at: Option<i64>,
    /// Whether these are the counts of a cell that other keys share.
    pub(super) is_of_cell: bool,
    /// For a calendar, the end of the window.
    pub(super) window_ends: Nanos,
}

impl View {
    /// Reads the records of `lua/allowance.lua`. Redis's time `then` is taken for the moment of the reply,
    /// `now`, so no wait is ever too short.
    pub(super) fn read(
        stored: &[u8],
        then: Stamp,
        now: Nanos,
        expiry: impl Fn(Stamp) -> Stamp,
    ) -> Self {
        let local = |time: Stamp| {
            now.saturating_add_signed((time as i64 - then as i64).saturating_mul(1000))
        };
        let (mut view, mut newest) =
            (Self { buckets: Tally::with_capacity(stored.len() / 12), ..Self::default() }, 0);
        for [a, b, c, d, e, f, g, h, rest @ ..] in stored.as_chunks::<12>().0.iter().copied() {
            let (double, small) =
                (f64::from_be_bytes([a, b, c, d, e, f, g, h]), u32::from_be_bytes(rest));
            let value = double.abs() as u64;
            match small {
                count if double >= 0.0 => {
                    newest = value;
                    view.buckets.add(&BY_EXPIRY, local(expiry(newest)), count.into());
                }
                HIGH_BITS => view.buckets.add(&BY_EXPIRY, local(expiry(newest)), value << 32),
                HELD => view.held_until = local(value),
                REVISED => view.revision = value,
                LEASED => view.leased_until = local(value),
                LIMIT => view.limit = Some(value),
                EMPTY_AT => {
                    view.empty_at =
                        Some(now as i64 + (value as i64 - then as i64).saturating_mul(1000))
                }
                _ => {}
            }
        }
        Self { quiet: then.saturating_sub(newest).saturating_mul(1000), ..view }
    }

    pub(super) fn total(&self) -> u64 {
        self.buckets.total()
    }

    /// When the count falls to `target` or less.
    pub(super) fn falls_to(&self, target: u64) -> Nanos {
        self.buckets.falls_to(&BY_EXPIRY, target)
    }

    /// The count, without what has expired or been given back.
    pub(super) fn used(&mut self, now: Nanos) -> u64 {
        self.buckets.expire(&BY_EXPIRY, now).saturating_sub(self.returned.expire(&BY_EXPIRY, now))
    }

    pub(super) fn note_returned(&mut self, count: u64, expires: Nanos) {
        self.returned.add(&BY_EXPIRY, expires, count);
    }

    pub(super) fn usage(&mut self, limit: u64, now: Nanos) -> Usage {
        self.buckets.expire(&BY_EXPIRY, now);
        let usage = Usage::of(&self.buckets, &BY_EXPIRY, limit);
        Usage { frees_at: usage.frees_at.max(self.window_ends), ..usage }
    }
}
