//! What a replica has yet to tell Redis of one allowance.

use std::mem;

use super::batch::Detail;
use super::replica::random_id;
use super::view::Stamp;
use crate::clock::{Nanos, SECOND};
use crate::rule::MAX_AMOUNT;

/// How often updates are sent. They may be what makes a call fail.
const DELIVERIES: u32 = 5;
/// Redis knows an id for a second longer than this.
const ID_LASTS_FOR: Nanos = 9 * SECOND;

/// A change to an allowance, which the script makes before it grants anything.
#[derive(Clone, Copy, Debug)]
pub(super) enum Update {
    GiveBack(Stamp, u64),
    Spend(u64),
    Credit(u64),
    Reset,
    Hold { until: Nanos, cause: Option<FullCount> },
    Release,
    Admitted(Admitted),
}

/// Why a client was locked out, if that may have been for requests that turn out not to count.
#[derive(Clone, Copy, Debug)]
pub(super) struct FullCount {
    /// The least count at which the request was refused.
    pub(super) least: u64,
    pub(super) at: Nanos,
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
            Self::Hold { until, cause } => {
                // After an outage, the count may have fallen only because time has passed.
                let least = cause.filter(|it| now < it.at + SECOND).map_or(0, |it| it.least);
                ("hold", until.saturating_sub(now).div_ceil(1000), least)
            }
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
    /// Each with the number of the operator's action that it is for, or zero.
    unsent: Vec<(Update, u64)>,
    /// Until Redis confirms these, they are sent again under the same id, and nothing else is.
    sent: Vec<(Update, u64)>,
    /// How much of what those say was admitted has since been given back.
    taken_back: u64,
    sent_at: Nanos,
    id: u64,
    deliveries: u32,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.sent.is_empty()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Update> {
        self.sent.iter().chain(&self.unsent).map(|(update, _)| *update)
    }

    pub(super) fn add(&mut self, update: Update, inquiry: u64) {
        if let Update::Admitted(new) = update {
            self.unsent
                .retain(|(it, _)| !matches!(it, Update::Admitted(old) if old.expires <= new.last));
        }
        let merge = |(earlier, its_inquiry): &mut (Update, u64)| match (earlier, update) {
            _ if *its_inquiry != inquiry => false,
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
            self.unsent.push((update, inquiry));
        }
    }

    /// Takes back what was admitted without Redis, and returns the part that Redis has been told of.
    pub(super) fn take_back(&mut self, mut amount: u64) -> u64 {
        for (update, _) in self.unsent.iter_mut().rev() {
            if let Update::Admitted(Admitted { count, .. }) = update {
                let part = amount.min(*count);
                (*count, amount) = (*count - part, amount - part);
            }
        }
        self.taken_back += amount;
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
        let [sent, unsent] = [&self.sent, &self.unsent]
            .map(|list| list.iter().map(|(update, _)| count(*update)).sum::<u64>());
        sent.saturating_sub(self.taken_back) + unsent
    }

    /// The updates for the next call, and their id.
    pub(super) fn send(
        &mut self,
        now: Nanos,
    ) -> (impl Iterator<Item = Update> + Clone, Option<u64>) {
        if self.deliveries > 0 && now > self.sent_at + ID_LASTS_FOR {
            // They may have been made. What gives room is better lost than made twice.
            self.sent.retain(|(it, _)| {
                matches!(it, Update::Spend(_) | Update::Hold { .. } | Update::Admitted(_))
            });
        }
        if self.deliveries == DELIVERIES || self.sent.is_empty() {
            self.confirm();
            self.sent = mem::take(&mut self.unsent);
            self.id = if self.sent.is_empty() { 0 } else { random_id() };
        }
        if self.deliveries == 0 {
            self.sent_at = now;
        }
        self.deliveries += 1;
        (self.sent.iter().map(|(update, _)| *update), (!self.sent.is_empty()).then_some(self.id))
    }

    pub(super) fn confirm(&mut self) {
        (self.sent, self.deliveries, self.taken_back) = Default::default();
    }

    /// Hears that Redis did not run the last call.
    pub(super) fn note_not_run(&mut self) {
        self.deliveries = self.deliveries.saturating_sub(1);
    }

    /// Hears that the last call may have run, and that its updates are not why it failed.
    pub(super) fn note_unreachable(&mut self) {
        self.deliveries = self.deliveries.min(1);
    }

    /// An operator is told when an action fails, and decides whether to try again.
    pub(super) fn forget(&mut self, inquiry: u64) {
        [&mut self.sent, &mut self.unsent]
            .into_iter()
            .for_each(|list| list.retain(|(_, it)| *it != inquiry));
    }
}
