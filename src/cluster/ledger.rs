//! One rule's allowances in Redis: what is asked of them, and what comes back.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Link;
use super::address::{self, ClientHash};
use super::batch::{Call, Cell, Reply, Spreads, Terms};
use super::lifetime::Lifetime;
use super::node::Health;
use super::nodes::Report;
use super::view::{Stamp, View};
use crate::clock::{Nanos, SECOND, nanos};
use crate::control::{Pace, Rate, Usage};
use crate::rule::{Identity, LimitSpec};
use crate::window::{Calendar, Expiry, Span, is_too_coarse};

/// How many of a rule's addresses from before a reload are kept up.
const EARLIER_ADDRESSES: usize = 3;

/// Slots are forgotten unless they are renewed within this time.
pub(super) const SLOTS_LAST_FOR: Nanos = 10 * SECOND;
/// A replica reserves paced turns this far ahead, beyond the first.
const TURNS_AHEAD: Nanos = SECOND / 40;

pub(super) enum Kind {
    Window(Option<Calendar>),
    Bucket(Pace),
    Slots,
}

/// One version of one rule.
pub(crate) struct Ledger {
    pub(super) link: Arc<Link>,
    pub(super) version: u64,
    pub(super) kind: Kind,
    pub(super) period: Nanos,
    pub(super) amount: u64,
    is_keyed: bool,
    pub(super) limit_varies: bool,
    pub(super) is_priced: bool,
    pub(super) lock_out: Option<Nanos>,
    /// Whether a call that succeeds gives its permit back.
    pub(super) refunds: bool,
    /// Permits that are out on a lease look spent, which must not lock anyone out. They stay spent if
    /// their replica is killed, which must not show on a bill for costs.
    pub(super) may_lease: bool,
    /// How long a request may wait for a paced turn.
    pub(super) max_wait: Nanos,
    /// The same in shadow mode, where it takes its turn without waiting. Otherwise zero.
    pub(super) shadow_wait: Nanos,
    /// How its node has to be doing for a request not to wait for it.
    pub(super) gives_up_at: Health,
    /// The rule's addresses, and those that it had before a reload. Each is of use until its time.
    addresses: Vec<(u64, Nanos)>,
    /// The same for its cells, which are kept under the first address of each version.
    cell_addresses: Vec<(u64, Nanos)>,
    /// Those that it may have had before a restart.
    guesses: Vec<(u64, Nanos)>,
    /// Until when a reload has left buckets that are too coarse for this period.
    spreads_until: Nanos,
    /// When a reload last made the counts live longer.
    pub(super) grew_at: Option<Nanos>,
}

impl Ledger {
    /// A ledger for each of a list's cluster rules, given the ledger that it had before.
    pub(crate) fn all(
        link: &Arc<Link>,
        version: u64,
        rules: &[(&Identity<'_>, &LimitSpec, Option<&Self>)],
    ) -> Vec<Arc<Self>> {
        let identities: Vec<_> = rules.iter().map(|(identity, ..)| *identity).collect();
        let mut addresses = address::rules(&identities);
        let shared = link.store().replica.claim(link.id, &mut addresses);
        if let Some((rule, _)) =
            identities.iter().zip(shared).find(|(it, is_shared)| *is_shared && it.name.is_none())
        {
            // The caller may hold a lock.
            let (nodes, pattern) = (link.nodes.clone(), rule.resource.to_owned());
            link.runtime.spawn(async move { nodes.report(Report::Shared(pattern)) });
        }
        let in_use: HashSet<u64> = addresses.iter().flatten().copied().collect();
        let ledgers = rules.iter().zip(addresses).map(|(&(identity, spec, earlier), own)| {
            let mut ledger = Self::new(link.clone(), version, identity, spec, &own);
            let until = link.clock.now() + 2 * ledger.period;
            let guesses =
                address::before_an_edit(identity).into_iter().filter(|it| !in_use.contains(it));
            ledger.guesses = guesses.map(|address| (address, until)).collect();
            if let Some(earlier) = earlier {
                ledger.take_over(earlier, &in_use);
            }
            Arc::new(ledger)
        });
        ledgers.collect()
    }

    fn new(
        link: Arc<Link>,
        version: u64,
        identity: &Identity<'_>,
        spec: &LimitSpec,
        addresses: &[u64],
    ) -> Self {
        let (period, max_wait) =
            (spec.period.map_or(SLOTS_LAST_FOR, nanos), spec.pace.map_or(0, nanos));
        let kind = match spec.period {
            None => Kind::Slots,
            Some(_) if spec.is_paced() => {
                Kind::Bucket(Pace::new((spec.amount, spec.most()), period, max_wait, spec.burst))
            }
            Some(period) => Kind::Window(spec.window.calendar(period).ok().flatten()),
        };
        let is_short = spec.period.is_some() && period < 60 * SECOND;
        Self {
            link,
            version,
            period,
            max_wait,
            shadow_wait: if identity.shadow { max_wait } else { 0 },
            amount: spec.amount,
            is_keyed: identity.shape.by.is_some(),
            limit_varies: spec.varies(),
            is_priced: spec.cost.is_some(),
            lock_out: spec.lock_out.map(nanos),
            refunds: spec.only_failures,
            may_lease: matches!(kind, Kind::Window(_))
                && !spec.only_failures
                && spec.lock_out.is_none()
                && spec.cost.is_none(),
            gives_up_at: if is_short { Health::Slow } else { Health::Away },
            addresses: addresses.iter().map(|address| (*address, Nanos::MAX)).collect(),
            cell_addresses: vec![(addresses[0], Nanos::MAX)],
            guesses: Vec::new(),
            spreads_until: 0,
            grew_at: None,
            kind,
        }
    }

    fn take_over(&mut self, earlier: &Self, in_use: &HashSet<u64>) {
        // A replica that reloads later goes on using an earlier address for a while.
        let now = self.link.clock.now();
        let until = now + 2 * earlier.period;
        if mem::discriminant(&self.kind) != mem::discriminant(&earlier.kind) {
            return;
        }
        let inherit = |own: &mut Vec<(u64, Nanos)>, earlier: &[(u64, Nanos)]| {
            let others = earlier.iter().filter(|it| !in_use.contains(&it.0) && now < it.1);
            own.extend(others.take(EARLIER_ADDRESSES).map(|it| (it.0, until.min(it.1))));
        };
        inherit(&mut self.addresses, &earlier.addresses);
        inherit(&mut self.cell_addresses, &earlier.cell_addresses);

        self.guesses.retain(|(guess, _)| self.addresses.iter().all(|it| it.0 != *guess));

        let rate = |it: &Self| (Span::new(it.period, Rate::BUCKETS, Expiry::LastEvent), it.amount);
        let is_coarse = is_too_coarse(rate(earlier), rate(self));
        self.spreads_until = if is_coarse { now + self.period } else { earlier.spreads_until };

        let (lifetimes, date) = (self.lifetime().zip(earlier.lifetime()), self.link.clock.date());
        let has_grown = lifetimes.is_some_and(|(new, old)| new.outlasts(old, date));
        self.grew_at = has_grown.then_some(now).or(earlier.grew_at);
    }

    /// `None` if its keys last until they say nothing under any settings.
    pub(super) fn lifetime(&self) -> Option<Lifetime> {
        let Kind::Window(calendar) = &self.kind else { return None };
        let window_end = calendar.as_ref().map(|it| it.window(self.link.clock.date()).end);
        Some(Lifetime { period: self.period, window_end })
    }

    /// The addresses that are written at that time.
    pub(super) fn addresses(&self, now: Nanos) -> impl Iterator<Item = u64> {
        in_use(&self.addresses, now)
    }

    /// Short, because Redis counts a lease that much longer than an admission.
    pub(super) fn lease_length(&self) -> Nanos {
        (self.period / 40).min(SECOND / 4)
    }

    /// How many engines share the rule's limit, in this process and in others.
    pub(super) fn sharers(&self) -> u64 {
        u64::from(self.link.nodes.replicas.load(Relaxed))
            * self.link.store().replica.engines_at(self.addresses[0].0)
    }

    pub(super) fn usage(&self, view: &mut View, limit: u64, now: Nanos) -> Usage {
        match &self.kind {
            Kind::Window(_) => view.usage(limit, now),
            Kind::Bucket(pace) => pace.usage(view.empty_at, limit, 0, now),
            Kind::Slots => Usage { limit, used: view.total(), frees_at: 0 },
        }
    }

    fn boundaries(&self) -> Option<[Stamp; 5]> {
        let Kind::Window(Some(calendar)) = &self.kind else { return None };
        let date = self.link.clock.date().saturating_add_signed(self.link.date_skew.load(Relaxed));
        let mut start = calendar.window(calendar.window(date).start.saturating_sub(1)).start;
        Some([(); 5].map(|()| {
            let next = calendar.window(start).end;
            mem::replace(&mut start, next) / 1000
        }))
    }

    /// A call that as yet asks for nothing. A key without room may not have one of its own in Redis.
    pub(super) fn call(&self, client: ClientHash, has_room: bool, limit: u64, now: Nanos) -> Call {
        let period = self.period.div_ceil(1000);
        let (kind, bucket, lease) = match &self.kind {
            Kind::Window(Some(_)) => ("calendar", 0, self.lease_length()),
            Kind::Window(None) => {
                ("window", period / u64::from(Rate::BUCKETS), self.lease_length())
            }
            Kind::Bucket(pace) => ("bucket", pace.time_to_fill(limit).div_ceil(1000), TURNS_AHEAD),
            Kind::Slots => ("slots", 0, 0),
        };
        let spreads = match self.kind {
            Kind::Window(None) if now < self.spreads_until => Spreads::Always,
            // Without debts or plans, only other settings can have counted so much, as before a restart.
            Kind::Window(None) if !self.is_priced && !self.limit_varies => Spreads::IfOverLimit,
            _ => Spreads::Never,
        };
        let cell = match self.kind {
            // Slots take no more keys than there are requests in flight.
            Kind::Slots => Cell::Ignores,
            _ if !self.is_keyed => Cell::Ignores,
            _ if has_room => Cell::StartsFrom,
            _ => Cell::Joins,
        };
        Call {
            client,
            cell,
            addresses: self.addresses(now).chain(in_use(&self.guesses, now)).collect(),
            names: self.addresses(now).count(),
            cell_addresses: in_use(&self.cell_addresses, now).collect(),
            id: None,
            terms: Terms {
                kind,
                limit,
                period,
                bucket,
                lease: lease.div_ceil(1000),
                spreads,
                boundaries: self.boundaries(),
            },
            needed: 0,
            details: Vec::new(),
        }
    }

    /// Nothing, if the script did not run because the `boundaries` were far from Redis's date.
    pub(super) fn view(&self, reply: &Reply, boundaries: &[Stamp], now: Nanos) -> Option<View> {
        let (then, period) = (reply.then, self.period.div_ceil(1000));
        if matches!(*boundaries, [first, .., last, _] if !(first..last).contains(&then)) {
            self.link.date_skew.store(1000 * then as i64 - self.link.clock.date() as i64, Relaxed);
            return None;
        }
        let boundary = |time: Stamp| boundaries.iter().copied().find(|it| time < *it);
        // As in `lua/calls.lua`.
        // Past the last boundary, a debt's windows are taken to be of the mean length.
        let expiry = |last: Stamp| {
            boundary(last).unwrap_or_else(|| {
                last + period - boundaries.last().map_or(0, |known| (last - known) % period)
            })
        };
        let mut view = View::read(&reply.stored, then, now, expiry);
        view.window_ends = boundary(then).map_or(0, |end| now + (end - then) * 1000);
        view.is_of_cell = reply.is_of_cell;
        Some(view)
    }
}

fn in_use(addresses: &[(u64, Nanos)], now: Nanos) -> impl Iterator<Item = u64> {
    addresses.iter().filter(move |(_, until)| now < *until).map(|(address, _)| *address)
}
