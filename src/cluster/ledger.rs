//! One rule's allowances in Redis: what is asked of them, and what comes back.

use std::collections::HashSet;
use std::iter;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::time::timeout;

use super::connection::Script;
use super::view::{Stamp, View};
use super::{Link, address};
use crate::clock::{Nanos, SECOND, nanos};
use crate::control::Rate;
use crate::rule::{Identity, LimitSpec};
use crate::window::{Calendar, Expiry, Span, is_too_coarse};

static SPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("spend.lua")));
static SPREAD_AND_SPEND: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("spread.lua"), include_str!("spend.lua"))));

/// How many of a rule's addresses from before a reload are kept up.
const EARLIER_ADDRESSES: usize = 3;

/// How often updates are sent again, and for how long at least. They may be what makes a call fail.
const DELIVERIES: usize = 3;
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// One version of one rule.
pub(crate) struct Ledger {
    pub(super) link: Arc<Link>,
    pub(super) version: u64,
    pub(super) period: Nanos,
    amount: u64,
    calendar: Option<Calendar>,
    limit_varies: bool,
    pub(super) is_priced: bool,
    pub(super) locks_out: bool,
    /// Permits that are out on a lease look spent, which must not lock anyone out.
    pub(super) may_lease: bool,
    /// The rule's addresses, and those that it had before a reload. Each is of use until its time.
    addresses: Vec<(u64, Nanos)>,
    /// Until when a reload has left buckets that are too coarse for this period.
    spreads_until: Nanos,
}

/// A change to an allowance, which the script makes before it grants anything.
#[derive(Clone, Copy, Debug)]
pub(super) enum Update {
    GiveBack(Stamp, u64),
    Spend(u64),
    Credit(u64),
    Reset,
    Hold { until: Nanos },
    Release,
}

#[derive(Debug, Default)]
pub(super) struct Order {
    /// Redis makes the updates of one order once, however often it is sent.
    pub(super) id: u64,
    pub(super) limit: u64,
    /// Whether the limit is one that a request or an operator has just brought.
    pub(super) is_new_limit: bool,
    /// Less than this is of no use. Zero asks for nothing.
    pub(super) least: u64,
    /// How many waiting requests the order is for, and their cost together.
    pub(super) waiters: usize,
    pub(super) needed: u64,
    pub(super) wanted: u64,
    pub(super) updates: Vec<Update>,
}

pub(super) struct Receipt {
    pub(super) granted: u64,
    pub(super) counted_at: Stamp,
    pub(super) view: View,
}

impl Update {
    fn words(self, now: Nanos) -> (String, u64) {
        let (word, number) = match self {
            Self::GiveBack(counted_at, permits) => return (counted_at.to_string(), permits),
            Self::Spend(amount) => ("spend", amount),
            Self::Credit(amount) => ("credit", amount),
            Self::Reset => ("reset", 0),
            Self::Hold { until } => ("hold", until.saturating_sub(now).div_ceil(1000)),
            Self::Release => ("release", 0),
        };
        (word.to_owned(), number)
    }
}

impl Ledger {
    /// A ledger for each of a list's cluster rules, given the ledger that it had before.
    pub(crate) fn all(
        link: &Arc<Link>,
        version: u64,
        rules: &[(&Identity<'_>, &LimitSpec, Option<&Self>)],
    ) -> Vec<Arc<Self>> {
        let identities: Vec<_> = rules.iter().map(|(identity, ..)| *identity).collect();
        let addresses = address::rules(&identities);
        let in_use: HashSet<u64> = addresses.iter().flatten().copied().collect();
        let ledgers = rules.iter().zip(addresses).map(|(&(_, spec, earlier), own)| {
            let mut ledger = Self::new(link.clone(), version, spec, &own);
            if let Some(earlier) = earlier {
                ledger.take_over(earlier, &in_use);
            }
            Arc::new(ledger)
        });
        ledgers.collect()
    }

    fn new(link: Arc<Link>, version: u64, spec: &LimitSpec, addresses: &[u64]) -> Self {
        let period = spec.period.unwrap_or_default();
        Self {
            link,
            version,
            period: nanos(period),
            amount: spec.amount,
            calendar: spec.window.calendar(period).ok().flatten(),
            limit_varies: spec.varies(),
            is_priced: spec.cost.is_some(),
            locks_out: spec.lock_out.is_some(),
            may_lease: !spec.only_failures && spec.lock_out.is_none(),
            addresses: addresses.iter().map(|address| (*address, Nanos::MAX)).collect(),
            spreads_until: 0,
        }
    }

    fn take_over(&mut self, earlier: &Self, in_use: &HashSet<u64>) {
        // A replica that reloads later goes on using an earlier address for a while.
        let now = self.link.clock.now();
        let until = now + 2 * earlier.period;
        let others = earlier.addresses.iter().filter(|it| !in_use.contains(&it.0) && now < it.1);
        self.addresses.extend(others.take(EARLIER_ADDRESSES).map(|it| (it.0, until.min(it.1))));

        let rate = |it: &Self| (Span::new(it.period, Rate::BUCKETS, Expiry::LastEvent), it.amount);
        let is_coarse = is_too_coarse(rate(earlier), rate(self));
        self.spreads_until = if is_coarse { now + self.period } else { earlier.spreads_until };
    }

    /// Short, because Redis counts a lease that much longer than an admission.
    pub(super) fn lease_length(&self) -> Nanos {
        (self.period / 40).min(SECOND / 4)
    }

    pub(super) async fn spend(&self, client: u128, order: &Order) -> Option<Receipt> {
        if self.calendar.is_some() {
            return self.call(&SPEND, client, order).await;
        }
        if self.link.clock.now() < self.spreads_until {
            return self.call(&SPREAD_AND_SPEND, client, order).await;
        }
        let receipt = self.call(&SPEND, client, order).await?;
        // Without debts or plans, only other settings can have counted so much, as before a restart.
        if receipt.view.total() > order.limit
            && order.least > 0
            && !self.is_priced
            && !self.limit_varies
        {
            let again = Order { updates: Vec::new(), ..*order };
            return self.call(&SPREAD_AND_SPEND, client, &again).await;
        }
        Some(receipt)
    }

    /// Sends the updates of an order that had no answer again, once Redis is back.
    pub(super) async fn deliver_later(&self, client: u128, order: Order) {
        let order = Order { is_new_limit: false, least: 0, needed: 0, wanted: 0, ..order };
        let deliver = async {
            for _ in 0..DELIVERIES {
                self.link.until_connected().await;
                if self.spend(client, &order).await.is_some() {
                    break;
                }
            }
        };
        if !order.updates.is_empty() {
            let _ = timeout(Duration::from_nanos(self.period).max(LEAST_PATIENCE), deliver).await;
        }
    }

    /// The start of the calendar's window before the one that holds `date`, and the next four starts.
    fn boundaries(&self, date: Nanos) -> Vec<Stamp> {
        let Some(calendar) = &self.calendar else { return Vec::new() };
        let first = calendar.window(calendar.window(date).start.saturating_sub(1)).start;
        let starts = iter::successors(Some(first), |start| Some(calendar.window(*start).end));
        starts.take(5).map(|start| start / 1000).collect()
    }

    async fn call(&self, script: &Script, client: u128, order: &Order) -> Option<Receipt> {
        let (store, clock) = (&self.link.store, &self.link.clock);
        let asked_at = clock.now();
        let addresses = self.addresses.iter().filter(|(_, until)| asked_at < *until);
        let keys = addresses.map(|(rule, _)| address::key(store, client, *rule));
        let keys: Vec<String> = keys.chain([address::call_key(store, client, order.id)]).collect();

        let period = self.period.div_ceil(1000);
        let (bucket, lease) =
            (period / u64::from(Rate::BUCKETS), self.lease_length().div_ceil(1000));
        let &Order { limit, is_new_limit, least, needed, wanted, ref updates, .. } = order;
        let noted = (is_new_limit && self.limit_varies).then_some(("limit", 0));
        let updates: Vec<_> = updates.iter().map(|update| update.words(asked_at)).collect();

        // Redis's date counts. The second try is for a replica whose own is far from that.
        let mut date = self.calendar.as_ref().map_or(0, |_| clock.date());
        for _ in 0..2 {
            let boundaries = self.boundaries(date);
            let words: Vec<_> = boundaries.iter().map(|time| ("boundary", time)).collect();
            let arguments =
                (limit, period, bucket, lease, least, needed, wanted, words, noted, &updates);
            let (then, granted, counted_at, stored): (Stamp, u64, Stamp, Vec<u8>) =
                self.link.call(script, &keys, &arguments).await?;
            if matches!(boundaries[..], [first, .., last, _] if !(first..last).contains(&then)) {
                date = then * 1000;
                continue;
            }
            let boundary = |time: Stamp| boundaries.iter().copied().find(|it| time < *it);
            // Past the last boundary, a debt's windows are taken to be of the mean length.
            let expiry = |last: Stamp| {
                boundary(last).unwrap_or_else(|| {
                    last + period - boundaries.last().map_or(0, |known| (last - known) % period)
                })
            };
            let now = clock.now();
            let mut view = View::read(&stored, then, now, expiry);
            view.window_ends = boundary(then).map_or(0, |end| now + (end - then) * 1000);
            return Some(Receipt { granted, counted_at, view });
        }
        None
    }
}
