//! At most so much in a window.

use std::borrow::Borrow;
use std::sync::Arc;

use super::{Change, Context, Control, End, Request, Retry, Stage, Taken, Ticket, Usage, Verdict};
use crate::clock::Nanos;
use crate::store::{Allowance, Count, History, Lookup, Policy, SketchWindow, Uses};
use crate::window::{CalendarWindows, Span, TallyBucket, Windows};

/// A longer history is too slow to follow for each of a key's requests.
const FEW_BUCKETS: usize = 4;

pub(crate) struct Rate<W = Span> {
    pub(crate) windows: W,
    /// The highest limit of any tier.
    pub(crate) most: u64,
    pub(crate) only_failures: bool,
}

impl Rate {
    /// A bucket is counted until its last admission is a period old, so a limit under steady
    /// overload admits 25 parts in 26 of its amount, or more.
    pub(crate) const BUCKETS: u32 = 25;
}

impl<W: Windows> Rate<W> {
    /// Whether what was spent at `time` counts no longer.
    pub(crate) fn has_expired(&self, time: Nanos, now: Nanos) -> bool {
        time < now && self.at(now, |span, now| span.expiry(time) <= now)
    }

    /// Gives `work` the span that holds at `now`, and the time to count at.
    #[inline(always)]
    fn at<T>(&self, now: Nanos, work: impl FnOnce(&Span, Nanos) -> T) -> T {
        let (span, now) = self.windows.at(now);
        work(span.borrow(), now)
    }
}

impl<W: Windows> Policy for Rate<W> {
    type State = Count;

    #[inline]
    fn is_idle(&self, count: &Count, now: Nanos) -> bool {
        self.at(now, |span, now| count.is_empty(span, now))
    }

    fn span(&self, now: Nanos) -> Option<Span> {
        self.at(now, |span, _| Some(*span))
    }

    fn add_uses(&self, count: &mut Count, history: &mut History, uses: Uses) {
        self.at(uses.last_at, |span, _| count.add(history, span, uses.last_at, uses.net as u64));
    }

    fn sketch_window(&self, now: Nanos) -> Option<SketchWindow> {
        self.at(now, |span, now| {
            let window = self.windows.calendar().map(|_| (span.start(now), span.next_edge(now)));
            Some(SketchWindow { period: span.period, most: self.most, window })
        })
    }

    fn add_estimate(
        &self,
        count: &mut Count,
        history: &mut History,
        spent: TallyBucket,
        at: &Lookup,
    ) {
        self.at(at.now, |span, _| count.add(history, span, spent.last, spent.count));
    }

    #[cfg(feature = "state")]
    fn save(&self, count: &mut Count, history: &mut History, now: Nanos, to: &mut Vec<(i64, u64)>) {
        self.at(now, |span, now| {
            to.extend(count.read(history, span, now).buckets().map(|it| (it.last as i64, it.count)))
        });
    }

    #[cfg(feature = "state")]
    fn restore(
        &self,
        count: &mut Count,
        history: &mut History,
        now: Nanos,
        from: &[(i64, u64)],
        coarse: Option<&Span>,
    ) {
        let buckets = from.iter().map(|&(last, count)| TallyBucket { last: last as Nanos, count });
        self.at(now, |span, now| count.restore(history, span, now, buckets, coarse));
    }
}

impl<W: Windows> Control for Rate<W> {
    const REFUSALS_LAST: bool = true;

    #[inline(always)]
    fn check(&self, count: &mut Allowance<Count>, cx: &mut Context<'_>) -> Verdict {
        let Some(room) = cx.limit.checked_sub(cx.cost).filter(|_| cx.limit > 0) else {
            return Verdict::Refuse(Retry::Never);
        };
        let (span, now) = self.windows.at(cx.now);
        let span = span.borrow();
        if cx.is_hot {
            count.unpack(cx.history, span, now);
        }
        if count.upper_bound() <= room {
            return Verdict::Admit;
        }
        match count.read(cx.history, span, now).falls_to(span, room) {
            time if time <= now => Verdict::Admit,
            time => Verdict::Refuse(Retry::At(time)),
        }
    }

    #[inline(always)]
    fn take(&self, count: &mut Allowance<Count>, cx: &mut Context<'_>) -> Taken {
        let (span, now) = self.windows.at(cx.now);
        count.admit(cx.history, span.borrow(), now, cx.cost, cx.limit);
        Taken::Now(if self.only_failures {
            Some(Ticket::new(Stage::Final, now))
        } else {
            cx.wants_ticket.then_some(Ticket::new(Stage::Admitted, now))
        })
    }

    fn release(
        &self,
        count: &mut Allowance<Count>,
        cx: &mut Context<'_>,
        ticket: Ticket,
        end: End,
    ) {
        if end.earns_refund() {
            self.change(count, cx, Change::Refund(ticket, cx.cost));
        }
    }

    #[inline]
    fn change(&self, count: &mut Allowance<Count>, cx: &mut Context<'_>, change: Change) {
        self.at(cx.now, |span, now| {
            match change {
                Change::Spend(amount) => return count.owe(cx.history, span, now, amount, cx.limit),
                Change::Credit { amount, spent_at } if !self.has_expired(spent_at, cx.now) => {
                    count.remove_newest(cx.history, span, now, amount)
                }
                Change::Refund(ticket, amount) => {
                    count.remove(cx.history, span, [ticket.value, now], amount)
                }
                Change::Reset => **count = Count::default(),
                _ => return,
            }
            // A debt moves up into the room that has come free.
            if count.newest().last > now {
                count.owe(cx.history, span, now, 0, cx.limit);
            }
        });
    }

    fn calendar(&self) -> Option<&Arc<CalendarWindows>> {
        self.windows.calendar()
    }

    #[inline(always)]
    fn peek(&self, count: &mut Allowance<Count>, cx: &mut Context<'_>) -> Option<Usage> {
        let (span, now) = self.windows.at(cx.now);
        let span = span.borrow();
        let mut usage;
        if cx.cost == 0 {
            // Reading forgets what has expired, which a look at the status must not do: a reload
            // may yet lengthen the period.
            usage = Usage::of(count.copy(cx.history, span, now), span, cx.limit);
        } else {
            let tally = count.read(cx.history, span, now);
            usage = Usage::of(tally, span, cx.limit);
            let came_again = tally.newest().count > cx.cost;
            if came_again && tally.older_buckets() >= FEW_BUCKETS {
                count.unpack(cx.history, span, now);
            }
        }
        if self.windows.calendar().is_some() {
            usage.frees_at = usage.frees_at.max(span.next_edge(now));
        }
        Some(usage)
    }

    /// The room shrinks by a sixteenth with each loan, so near the limit there are none. A loan
    /// ends with its bucket, so that all its uses belong to one.
    fn lend(&self, count: &mut Allowance<Count>, cx: &mut Context<'_>) -> Option<(u64, Nanos)> {
        self.at(cx.now, |span, now| {
            let permits = cx.limit.saturating_sub(count.read(cx.history, span, now).total()) / 16;
            (permits / 2 >= cx.cost.max(1)).then(|| (permits, span.next_edge(now)))
        })
    }

    /// A loan can't say which bucket to give a permit back to, and would not see the date change.
    #[inline]
    fn take_on_loan(&self, request: &Request<'_>, cost: u64) -> Option<(i64, Option<Ticket>)> {
        let is_final = !self.only_failures && !request.revocable;
        (is_final && self.windows.calendar().is_none()).then_some((cost as i64, None))
    }
}
