//! What a replica has yet to tell Redis of one allowance.

use std::mem;

use super::batch::Detail;
use super::replica::random_id;
use super::view::Stamp;
use crate::clock::Nanos;
use crate::rule::MAX_AMOUNT;

/// How often updates are sent. They may be what makes a call fail.
const DELIVERIES: u32 = 5;

/// A change to an allowance, which the script makes before it grants anything.
#[derive(Clone, Copy, Debug)]
pub(super) enum Update {
    GiveBack(Stamp, u64),
    Spend(u64),
    Credit(u64),
    Reset,
    Hold { until: Nanos },
    Release,
    Admitted(Admitted),
}

/// A bucket of what was admitted without Redis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Admitted {
    pub(super) count: u64,
    pub(super) last: Nanos,
    pub(super) closes: Nanos,
    pub(super) expires: Nanos,
}

impl Update {
    pub(super) fn detail(self, now: Nanos) -> Detail {
        match self {
            Self::GiveBack(counted_at, permits) => ("give back", permits, counted_at),
            Self::Spend(amount) => ("spend", amount, 0),
            Self::Credit(amount) => ("credit", amount, 0),
            Self::Reset => ("reset", 0, 0),
            Self::Hold { until } => ("hold", until.saturating_sub(now).div_ceil(1000), 0),
            Self::Release => ("release", 0, 0),
            Self::Admitted(it) => ("admitted", it.count, now.saturating_sub(it.last) / 1000),
        }
    }

    /// Whether it must not be made to an allowance that other keys share.
    pub(super) fn is_personal(self) -> bool {
        matches!(self, Self::Credit(_) | Self::Reset | Self::Hold { .. } | Self::Release)
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    unsent: Vec<Update>,
    /// Until Redis confirms these, they are sent again under the same id, and nothing else is.
    sent: Vec<Update>,
    id: u64,
    deliveries: u32,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.sent.is_empty()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Update> {
        self.sent.iter().chain(&self.unsent).copied()
    }

    pub(super) fn add(&mut self, update: Update) {
        if let Update::Admitted(new) = update {
            self.unsent
                .retain(|it| !matches!(it, Update::Admitted(old) if old.expires <= new.last));
        }
        let merge = |earlier: &mut Update| match (earlier, update) {
            (Update::GiveBack(time, count), Update::GiveBack(same, more)) if *time == same => {
                *count += more;
                true
            }
            (Update::Spend(amount), Update::Spend(more)) => {
                *amount = (*amount + more).min(MAX_AMOUNT);
                true
            }
            (Update::Admitted(old), Update::Admitted(new)) if new.last < old.closes => {
                *old = Admitted {
                    count: (old.count + new.count).min(MAX_AMOUNT),
                    closes: old.closes,
                    ..new
                };
                true
            }
            _ => false,
        };
        if !self.unsent.last_mut().is_some_and(merge) {
            self.unsent.push(update);
        }
    }

    /// Takes back what was admitted without Redis, and returns the part that Redis has been told of.
    pub(super) fn take_back(&mut self, mut amount: u64) -> u64 {
        for update in self.unsent.iter_mut().rev() {
            if let Update::Admitted(Admitted { count, .. }) = update {
                let part = amount.min(*count);
                (*count, amount) = (*count - part, amount - part);
            }
        }
        amount
    }

    /// What was admitted without Redis, and still counts.
    pub(super) fn admitted(&self, now: Nanos) -> u64 {
        let count = |it| {
            if let Update::Admitted(it) = it
                && now < it.expires
            {
                it.count
            } else {
                0
            }
        };
        self.all().map(count).sum()
    }

    /// The updates for the next call, and their id.
    pub(super) fn send(&mut self) -> (&[Update], Option<u64>) {
        if self.deliveries == DELIVERIES {
            self.confirm();
        }
        if self.sent.is_empty() && !self.unsent.is_empty() {
            (self.sent, self.id) = (mem::take(&mut self.unsent), random_id());
        }
        self.deliveries += u32::from(!self.sent.is_empty());
        (&self.sent, (!self.sent.is_empty()).then_some(self.id))
    }

    pub(super) fn confirm(&mut self) {
        (self.sent, self.deliveries) = Default::default();
    }

    /// An operator is told when a call fails, and decides whether to try again.
    pub(super) fn forget_operators(&mut self) {
        self.sent.retain(|it| matches!(it, Update::GiveBack(..) | Update::Admitted(_)));
    }
}
