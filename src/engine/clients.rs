//! Who a rule refuses, and who is close to it.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::active::ActiveRule;
use super::permits::Claim;
use super::sampling::fullness;
use super::upkeep::Use;
use super::{AllowanceError, AllowanceErrorKind, AllowanceStatus, Sentinel, Spread};
use crate::clock::Nanos;
use crate::store::ClientName;

const LISTED: usize = 50;
/// How many of a cluster rule's heaviest clients a replica can tell the others of.
const SHARED_USES: usize = 5000;

/// The clients of one rule on this replica, from [`Sentinel::clients`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopClients {
    /// Up to fifty that were refused most in the last ten minutes, or would have been in shadow mode.
    pub refused: Vec<ClientStatus>,
    /// Up to fifty that are held, or have used the largest part of their limits.
    pub fullest: Vec<ClientStatus>,
    /// What all the keys in the rule's table have used. It is empty unless the rule is a limit.
    pub spread: Spread,
    /// For a cluster rule, the heaviest clients, so that those on several replicas can be counted once.
    #[cfg_attr(not(feature = "dashboard"), expect(dead_code))]
    pub(crate) shared_uses: Vec<Use>,
}

/// One value of a rule's key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientStatus {
    /// The value, cut after 96 bytes. Of a credential, it has at most the last four characters. It is
    /// empty for the requests that lack the key.
    pub value: String,
    /// Its refusals in the last ten minutes. The count can be too low while many clients are refused.
    pub refused: u64,
    /// Its allowance. For a cluster rule, that is what this replica last heard from Redis.
    pub status: AllowanceStatus,
    pub(crate) id: u128,
    pub(crate) fullness: f32,
}

impl ActiveRule {
    /// The clients that have a name, by their keys in the table, each with its refusals.
    pub(super) fn named_clients(&self, now: Nanos) -> HashMap<u64, (ClientName, u64)> {
        let fullest = self.state.fullest.lock();
        let mut names: HashMap<_, _> =
            fullest.iter().map(|(key, name)| (key, name.clone())).collect();
        drop(fullest);
        let mut refusals = HashMap::<u64, u64>::new();
        self.state.counts.for_each(|counts| {
            for (key, refused, name) in counts.most_refused.lock().iter(now) {
                *refusals.entry(key).or_default() += refused;
                names.extend(name.map(|name| (key, name.clone())));
            }
        });
        names
            .into_iter()
            .map(|(key, name)| (key, (name, refusals.get(&key).copied().unwrap_or(0))))
            .collect()
    }

    /// Fullest first.
    pub(super) fn clients(&self, now: Nanos) -> Vec<ClientStatus> {
        let has_tiers =
            self.rule.limit().is_some_and(|it| !it.tiers.is_empty() && it.tier_by.is_none());
        let client = |(key, (name, refused)): (u64, (ClientName, u64))| {
            let limit = if has_tiers { name.limit } else { self.selector.limit };
            let status = self.gate.key_status(&Claim::new(key, limit, 0, 0), now, true);
            let (value, fullness) = (name.label.to_string(), fullness(&status, now));
            ClientStatus {
                value,
                refused,
                status: AllowanceStatus::new(&status, now),
                id: name.id,
                fullness,
            }
        };
        let mut clients: Vec<_> = self.named_clients(now).into_iter().map(client).collect();
        clients.sort_by(|a, b| {
            b.fullness
                .total_cmp(&a.fullness)
                .then_with(|| (b.refused, &a.value, a.id).cmp(&(a.refused, &b.value, b.id)))
        });
        clients
    }
}

impl Sentinel {
    /// The most refused and the fullest clients of the rule with this [name](crate::RuleStatus::name), and
    /// how its use is spread over all of them.
    ///
    /// This reads every key of the rule, so with many keys, call it on a thread that may block.
    ///
    /// ```
    /// use tower_sentinel::{Key, Limit, Sentinel};
    ///
    /// let trial = Limit::per_hour(10).by(Key::named("tenant")).name("trial").shadow();
    /// let sentinel = Sentinel::builder(trial).key("tenant").build()?;
    /// for (tenant, calls) in [("acme", 50), ("globex", 20), ("initech", 5)] {
    ///     (0..calls).for_each(|_| drop(sentinel.call("job").key("tenant", tenant).enter()));
    /// }
    ///
    /// let clients = sentinel.clients("trial")?;
    /// assert_eq!((&*clients.refused[0].value, clients.refused[0].refused), ("acme", 40));
    /// assert_eq!((clients.spread.clients_over(30), clients.spread.use_over(30)), (1, 20));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the rule is unknown, or has no key.
    pub fn clients(&self, rule: &str) -> Result<TopClients, AllowanceError> {
        let (set, now) = (self.0.plans.rules(), self.0.now());
        let active = set.find(rule)?;
        if active.rule.by().is_none() {
            return Err(AllowanceError::new(
                AllowanceErrorKind::Unsupported,
                rule,
                "has no key, so it has no clients",
            ));
        }
        let mut all = active.clients(now);
        let fullest = all.iter().filter(|it| it.fullness > 0.0).take(LISTED).cloned().collect();
        all.sort_by_key(|it| Reverse(it.refused));
        let refused = all.into_iter().filter(|it| it.refused > 0).take(LISTED).collect();

        let (mut spread, mut shared_uses) = (Spread::default(), Vec::<Use>::new());
        let keep_heaviest = |uses: &mut Vec<Use>| {
            uses.sort_unstable_by_key(|it| (Reverse(it.used + it.excess), it.client));
            uses.truncate(SHARED_USES);
        };
        if active.rule.limit().is_some() {
            active.gate.for_each_use(now, &mut |it| {
                spread.add(it.used + it.excess, 1);
                shared_uses.extend(it.client.map(|_| it));
                if shared_uses.len() >= 2 * SHARED_USES {
                    keep_heaviest(&mut shared_uses);
                }
            });
        }
        keep_heaviest(&mut shared_uses);
        Ok(TopClients { refused, fullest, spread, shared_uses })
    }
}
