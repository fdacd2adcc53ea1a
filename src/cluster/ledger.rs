//! One rule's allowances in Redis: what is asked of them, and what comes back.

use std::sync::{Arc, LazyLock};

use super::connection::Script;
use super::{Link, address};
use crate::clock::{Clock, Nanos, SECOND};
use crate::control::RATE_BUCKETS;

static SPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("spend.lua")));

/// A time on Redis's clock, in microseconds.
pub(super) type Stamp = u64;

pub(super) struct Ledger {
    pub(super) link: Arc<Link>,
    pub(super) clock: Clock,
    pub(super) period: Nanos,
    /// The rule's identity, and then those that it had before. Each is of use until its time.
    pub(super) identities: Vec<(u64, Nanos)>,
}

#[derive(Debug, Default)]
pub(super) struct Order {
    pub(super) limit: u32,
    /// Less than this is of no use. Zero asks for nothing.
    pub(super) least: u32,
    pub(super) needed: u64,
    pub(super) wanted: u32,
    pub(super) given_back: Vec<(Stamp, u32)>,
}

pub(super) struct Receipt {
    pub(super) granted: u32,
    pub(super) counted_at: Stamp,
    pub(super) view: View,
}

/// An allowance as Redis last showed it.
#[derive(Default)]
pub(super) struct View {
    /// When each bucket expires, by the engine's clock, and its count. Oldest first.
    buckets: Vec<(Nanos, u32)>,
    /// Other replicas can give permits back, so a refusal is believed only for a while.
    pub(super) believed_until: Nanos,
}

impl View {
    /// When the count falls to `target` or less.
    pub(super) fn falls_to(&self, target: u32) -> Nanos {
        let mut count = 0;
        let too_many = self.buckets.iter().rfind(|(_, more)| {
            count += u64::from(*more);
            count > target.into()
        });
        too_many.map_or(0, |(expires, _)| *expires)
    }

    pub(super) fn count(&self, now: Nanos) -> u32 {
        let live = self.buckets.iter().filter(|(expires, _)| now < *expires);
        live.fold(0, |sum, (_, count)| count.saturating_add(sum))
    }
}

impl Ledger {
    /// Short, because Redis counts a lease that much longer than an admission.
    pub(super) fn lease_length(&self) -> Nanos {
        (self.period / 40).min(SECOND / 4)
    }

    pub(super) async fn spend(&self, client: u128, order: &Order) -> Option<Receipt> {
        let asked_at = self.clock.now();
        let identities = self.identities.iter().filter(|(_, until)| asked_at < *until);
        let store = &self.link.store;
        let keys = identities.map(|(rule, _)| address::key(store, client, *rule));
        let keys: Vec<String> = keys.chain([address::call_key(store, client)]).collect();
        let period = self.period.div_ceil(1000);
        let arguments = (
            (
                order.limit,
                period,
                period / u64::from(RATE_BUCKETS),
                self.lease_length().div_ceil(1000),
            ),
            (order.least, order.needed, order.wanted),
            &order.given_back,
        );
        let (then, granted, counted_at, stored): (Stamp, u32, Stamp, Vec<u8>) =
            self.link.call(&SPEND, &keys, &arguments).await?;

        // Redis's "now" is taken for the moment of the reply, so no wait is ever too short.
        let now = self.clock.now();
        let (mut buckets, mut newest) = (Vec::with_capacity(stored.len() / 12), 0);
        for bucket in stored.as_chunks::<12>().0 {
            let (last, count) = (bucket.first_chunk()?, bucket.last_chunk()?);
            newest = f64::from_be_bytes(*last) as Stamp;
            let left = newest.saturating_add(period).saturating_sub(then).min(2 * period);
            buckets.push((now + left * 1000, u32::from_be_bytes(*count)));
        }
        // The longer the allowance has been quiet, the less likely anything is to come back.
        let quiet = then.saturating_sub(newest).min(period) * 1000;
        let view = View { buckets, believed_until: now + quiet.max(2 * self.lease_length()) };
        Some(Receipt { granted, counted_at, view })
    }
}
