//! Looking at one client's allowance, and overruling it.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::AllowanceErrorKind::{InvalidKey, Unavailable, Unsupported};
use super::active::ActiveRule;
use super::gate::NO_RESOURCE;
use super::permits::Claim;
use super::upkeep::Finding;
use super::{AllowanceError, Event, Sentinel};
use crate::clock::{Nanos, nanos};
use crate::control::{BreakerState, Change, Inquiry, Notice, Request, Status};
use crate::rule::{Key, KeyValue, Label, MAX_AMOUNT, RuleKind, Value};
use crate::store::{ClientName, table_key};

/// One rule's allowance for one key, from [`Sentinel::allowance`].
///
/// Each action returns the status that follows it. Only those on a [cluster](crate::Limit::cluster)
/// rule ever wait, and they show on all replicas within a second.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Key, Limit, Sentinel};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let monthly = Limit::per_calendar_month(1000).by(Key::named("tenant")).name("monthly");
/// let sentinel = Sentinel::builder(monthly).key("tenant").build()?;
/// drop(sentinel.call("job").key("tenant", "acme").cost(40).enter()?);
///
/// let acme = sentinel.allowance("monthly").key("acme");
/// assert_eq!(acme.peek().await?.remaining, 960);
/// assert_eq!(acme.adjust(-15).await?.used, 25);
///
/// acme.hold(Duration::from_secs(600)).await?;
/// assert!(sentinel.call("job").key("tenant", "acme").enter().is_err());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "nothing happens until an action is awaited"]
pub struct AllowanceHandle {
    pub(super) sentinel: Sentinel,
    pub(super) rule: String,
    values: Vec<Vec<u8>>,
    amount: Option<u64>,
    tier: Option<Vec<u8>>,
    /// Stands in for the values: what all replicas know the client by.
    pub(crate) client: Option<u128>,
}

/// Where a client is in a rule's table.
pub(super) struct Located {
    pub(super) key: u64,
    pub(super) name: ClientName,
    /// What the key is hashed from, unless only the client's id was given.
    value: KeyValue,
}

/// The state of one allowance. A breaker has no amounts, so they are zero for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllowanceStatus {
    /// The key's limit. Where requests bring it, it is the one that the last of them brought.
    pub limit: u64,
    /// What is spent or reserved. With a debt, it is over the limit.
    pub used: u64,
    /// What could be spent now, which is nothing during a hold.
    pub remaining: u64,
    /// How long until `remaining` next goes up, or a calendar's window ends. Otherwise it is zero.
    pub resets_in: Duration,
    /// What is left of a hold.
    pub held_for: Option<Duration>,
    /// For a breaker, its state. It is open during a hold.
    pub breaker: Option<BreakerState>,
}

impl Sentinel {
    /// The allowance of the rule with this [name](crate::RuleStatus::name). For a rule with `by`, go
    /// on with [`key`](AllowanceHandle::key).
    pub fn allowance(&self, rule: impl Into<String>) -> AllowanceHandle {
        let (values, amount, tier, client) = Default::default();
        AllowanceHandle { sentinel: self.clone(), rule: rule.into(), values, amount, tier, client }
    }
}

impl AllowanceHandle {
    /// Gives the value of the rule's key, in any spelling that a request could. An address is text,
    /// such as `192.0.2.1`. For [`Key::all`], call this once for each part, in order.
    pub fn key(mut self, value: impl AsRef<[u8]>) -> Self {
        self.values.push(value.as_ref().to_vec());
        self
    }

    /// Goes by this limit, for a rule that takes its [amount](crate::Limit::amount) from requests.
    /// The rule forgets a key's limit along with its counts, and knows of no change of plan before
    /// the next request. A change goes on to note this one as the last. Other rules ignore it.
    pub fn amount(self, amount: u64) -> Self {
        Self { amount: Some(amount.min(MAX_AMOUNT)), ..self }
    }

    /// The same for a rule with [`tier_by`](crate::Limit::tier_by): goes by the tier of this value.
    pub fn tier(self, value: impl AsRef<[u8]>) -> Self {
        Self { tier: Some(value.as_ref().to_vec()), ..self }
    }

    /// Reads the allowance. This spends nothing, makes no key, counts in no statistics and is no
    /// breaker's probe.
    ///
    /// # Errors
    ///
    /// If the rule is unknown or a deny rule, the key does not fit it, or Redis does not answer.
    pub async fn peek(&self) -> Result<AllowanceStatus, AllowanceError> {
        self.inquire(|_| None).await
    }

    /// Forgets all that the key has spent or owes, ends any hold, and closes a breaker. Requests that
    /// are in flight keep their slots.
    ///
    /// # Errors
    ///
    /// As for [`peek`](Self::peek). If Redis does not answer, the change may still have been made.
    pub async fn reset(&self) -> Result<AllowanceStatus, AllowanceError> {
        self.inquire(|_| Some(Change::Reset)).await
    }

    /// Adds to what the key has used of a rate. What is beyond the limit is owed. A negative amount
    /// gives back what was used last, down to nothing.
    ///
    /// # Errors
    ///
    /// As for [`reset`](Self::reset), or if the rule is no rate.
    pub async fn adjust(&self, by: i64) -> Result<AllowanceStatus, AllowanceError> {
        let amount = by.unsigned_abs().min(MAX_AMOUNT);
        self.inquire(|now| {
            Some(if by < 0 {
                Change::Credit { amount, spent_at: now }
            } else {
                Change::Spend(amount)
            })
        })
        .await
    }

    /// Has the rule refuse the key for `time`, unless it is held for longer already. A breaker is
    /// open meanwhile.
    ///
    /// # Errors
    ///
    /// As for [`reset`](Self::reset).
    pub async fn hold(&self, time: Duration) -> Result<AllowanceStatus, AllowanceError> {
        self.inquire(|now| Some(Change::Hold { until: now + nanos(time) })).await
    }

    /// Ends any hold or lock-out. What the key has spent stays spent.
    ///
    /// # Errors
    ///
    /// As for [`reset`](Self::reset).
    pub async fn release(&self) -> Result<AllowanceStatus, AllowanceError> {
        self.inquire(|_| Some(Change::Release)).await
    }

    pub(crate) async fn inquire(
        &self,
        change: impl FnOnce(Nanos) -> Option<Change>,
    ) -> Result<AllowanceStatus, AllowanceError> {
        let (engine, set) = (&self.sentinel.0, self.sentinel.0.plans.rules());
        let (active, now) = (set.find(&self.rule)?, engine.now());
        let change = change(now);
        let is_breaker = active.rule.kind() == RuleKind::Breaker;
        let before =
            match change.filter(|_| is_breaker).map(|_| self.ask(active, None, now)).transpose()? {
                Some(Finding::Here(before)) => before,
                _ => Status::default(),
            };
        active.report_found(&before, now);
        let status = match self.ask(active, change, now)? {
            Finding::Here(status) => Ok(status),
            Finding::Elsewhere(status) => {
                status.await.ok_or("is kept in Redis, which did not answer")
            }
            Finding::NoRoom => {
                Err("has no room for the key, and only an estimate of it; raise `max_keys`")
            }
        };
        let status =
            status.map_err(|problem| AllowanceError::new(Unavailable, &self.rule, problem))?;
        active.report_found(&status, now);
        if let Some(change) = change {
            report(active, change, status.breaker.filter(|it| Some(*it) != before.breaker), now);
        }
        Ok(AllowanceStatus::new(&status, engine.now()))
    }

    fn ask(
        &self,
        active: &ActiveRule,
        change: Option<Change>,
        now: Nanos,
    ) -> Result<Finding, AllowanceError> {
        let (rule, error) =
            (&active.rule, |kind, problem: &str| AllowanceError::new(kind, &self.rule, problem));
        match (rule.kind(), change) {
            (RuleKind::Deny, _) => {
                return Err(error(Unsupported, "is a deny rule, which has no allowance"));
            }
            (kind, Some(Change::Spend(_) | Change::Credit { .. })) if kind != RuleKind::Rate => {
                return Err(error(Unsupported, "is no rate, so it has no count to adjust"));
            }
            _ => {}
        }
        let Located { key, name, value } = self.locate(active, now)?;
        let claim = Claim::new(key, name.limit, 0, 0);
        active.catch_up(name.id, &claim, now);

        let tier_by = rule.limit().and_then(|limit| limit.tier_by.as_ref());
        let tier =
            tier_by.zip(self.tier.as_ref()).map(|(key, text)| self.read(key, text)).transpose()?;
        let amount =
            self.amount.filter(|_| rule.limit().is_some_and(|it| it.named_amount.is_some()));
        let limit = amount.or(tier.map(|value| active.selector.tier(value)));

        let request = Request { key_values: &[(0, value)], ..Request::new(now, NO_RESOURCE) };
        Ok(active.gate.inquire(
            &claim,
            &request,
            Inquiry { change, limit, client: self.client.filter(|_| rule.by().is_some()) },
        ))
    }

    pub(super) fn locate(
        &self,
        active: &ActiveRule,
        now: Nanos,
    ) -> Result<Located, AllowanceError> {
        let (rule, services) = (&active.rule, &self.sentinel.0.services);
        let error = |problem: &str| AllowanceError::new(InvalidKey, &self.rule, problem);
        if let Some(id) = self.client.filter(|_| rule.by().is_some()) {
            let known = active.named_clients(now).into_iter().find(|(_, (name, _))| name.id == id);
            // Without Redis the id is the table's key, and Redis needs nothing but the id.
            let unnamed = (services.link.is_none() || rule.is_cluster()).then(|| {
                (
                    table_key(id as u64),
                    ClientName { id, label: Label::default(), limit: active.selector.limit },
                )
            });
            let found = known.map(|(key, (name, _))| (key, name)).or(unnamed);
            let (key, name) = found.ok_or_else(|| error("has not seen this client lately"))?;
            return Ok(Located { key, name, value: KeyValue::default() });
        }
        let parts = rule.by().map_or(&[][..], Key::parts);
        if parts.len() != self.values.len() || self.client.is_some() {
            return Err(error(&match rule.by() {
                None => "has no key, so it takes no value".to_owned(),
                Some(by) => format!(
                    "is by {by}, so it takes {} value(s), not {}",
                    parts.len(),
                    self.values.len()
                ),
            }));
        }
        let values = parts.iter().zip(&self.values).map(|(key, text)| self.read(key, text));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let (key, limit, value) = active.selector.identify(&values);
        let name = ClientName {
            id: services.client_id(key, &value),
            label: active.selector.label(&values),
            limit,
        };
        Ok(Located { key, name, value })
    }

    fn read<'a>(&self, key: &Key, text: &'a [u8]) -> Result<Value<'a>, AllowanceError> {
        self.value(key, text).ok_or_else(|| {
            AllowanceError::new(InvalidKey, &self.rule, "takes an IP address, such as 192.0.2.1")
        })
    }

    fn value<'a>(&self, key: &Key, text: &'a [u8]) -> Option<Value<'a>> {
        let ipv6_prefix = self.sentinel.0.ipv6_prefix.load(Relaxed);
        Some(match key {
            Key::ClientIp => {
                // A client with IPv6 is shown as its network.
                let text = str::from_utf8(text).ok()?.trim();
                let network =
                    text.strip_suffix(&format!("/{ipv6_prefix}")).filter(|it| it.contains(':'));
                Value::Address {
                    address: network.unwrap_or(text).parse::<IpAddr>().ok()?.into(),
                    ipv6_prefix,
                }
            }
            Key::Header(_) => Value::Text(text.trim_ascii()),
            _ => Value::Text(text),
        })
    }
}

fn report(active: &ActiveRule, change: Change, new_state: Option<BreakerState>, now: Nanos) {
    active.state.was_set.raise();
    let resource = active.rule.resource().into();
    match change {
        Change::Hold { until } => {
            active.report(Notice::Held(until.saturating_sub(now)), &resource, now)
        }
        Change::Reset | Change::Release => {
            active.events.emit(&Event::Released { rule: active.name.clone() })
        }
        _ => {}
    }
    if let Some(state) = new_state {
        active.report(Notice::Breaker(state), &resource, now);
    }
}

impl AllowanceStatus {
    pub(super) fn new(&Status { usage, held_until, breaker, .. }: &Status, now: Nanos) -> Self {
        let (usage, until) = (usage.unwrap_or_default(), |time: Nanos| {
            Duration::from_nanos(time.saturating_sub(now))
        });
        let is_held = now < held_until;
        Self {
            limit: usage.limit,
            used: usage.used,
            remaining: if is_held { 0 } else { usage.remaining() },
            resets_in: until(if is_held && usage.remaining() > 0 {
                held_until
            } else {
                usage.frees_at.max(held_until)
            }),
            held_for: is_held.then(|| until(held_until)),
            breaker,
        }
    }
}

impl fmt::Debug for AllowanceHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllowanceHandle").field("rule", &self.rule).finish_non_exhaustive()
    }
}
