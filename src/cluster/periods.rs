//! Keeping counts from expiring by a period that their rule no longer has.
//!
//! A key expires by the period under which it was last written, and a replica that has just started
//! knows neither that period nor the keys. So replicas note each rule's period in Redis. One that finds a
//! shorter period there than its own looks for the rule's keys, and writes them again.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{RedisResult, cmd};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::address::{self, Owner};
use super::batch::{Call, Cell};
use super::ledger::{Kind, Ledger};
use super::node::Urgency;
use super::nodes::Report;
use super::{Link, one_off};
use crate::clock::Nanos;

/// How often a replica notes its periods, and the least time between two scans for one rule.
const EVERY: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_millis(20);
const KEYS_IN_A_STEP: u32 = 1000;

/// When an admission stops counting, as Redis has it: after so many nanoseconds, or at a date, negated.
#[derive(Clone, Copy)]
struct Lifetime(i64);

impl Lifetime {
    fn of(ledger: &Ledger) -> Option<Self> {
        match &ledger.kind {
            Kind::Window(None) => Some(Self(ledger.period as i64)),
            Kind::Window(Some(calendar)) => {
                Some(Self(-(calendar.window(ledger.link.clock.date()).end as i64)))
            }
            // Their keys last until they say nothing under any settings.
            Kind::Bucket(_) | Kind::Slots => None,
        }
    }

    /// Zero for a calendar's window that has ended.
    fn left(self, date: Nanos) -> Nanos {
        if self.0 < 0 { self.0.unsigned_abs().saturating_sub(date) } else { self.0 as Nanos }
    }
}

type Ledgers = Vec<Weak<Ledger>>;

/// Dropping it ends its task.
pub(crate) struct Periods {
    versions: UnboundedSender<Ledgers>,
    task: JoinHandle<()>,
}

impl Periods {
    pub(crate) fn start(link: &Link) -> Self {
        let (versions, receiver) = unbounded_channel();
        Self { versions, task: link.runtime.spawn(run(receiver)) }
    }

    /// Hears of the rules that have come into force.
    pub(crate) fn follow<'a>(&self, ledgers: impl Iterator<Item = &'a Arc<Ledger>>) {
        let _ = self.versions.send(ledgers.map(Arc::downgrade).collect());
    }
}

impl Drop for Periods {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Serves each version of the rules in its turn, and the latest again and again.
async fn run(mut versions: UnboundedReceiver<Ledgers>) {
    let (mut ledgers, mut scanned) = (Ledgers::new(), HashSet::new());
    loop {
        for ledger in ledgers.iter().filter_map(Weak::upgrade) {
            while let Err(error) = serve(&ledger, &mut scanned).await {
                if matches!(error.code(), Some("NOPERM" | "ERR")) {
                    ledger.link.nodes.report(Report::NotProlonged(error.to_string()));
                    break;
                }
                sleep(RETRY_AFTER).await;
            }
        }
        match timeout(EVERY, versions.recv()).await {
            Ok(Some(next)) => ledgers = next,
            Ok(None) => return,
            Err(_) => {}
        }
    }
}

/// `scanned` has the addresses that were scanned for last time. Replicas with the old rule may have
/// written since, so each is scanned for once more.
async fn serve(ledger: &Ledger, scanned: &mut HashSet<u64>) -> RedisResult<()> {
    let (Some(own), link) = (Lifetime::of(ledger), &ledger.link) else { return Ok(()) };
    let (nodes, namespace) = (&link.nodes, &link.store().namespace);
    let left = own.left(link.clock.date());
    let expiry = ("PX", (Duration::from_nanos(left) + EVERY).as_millis() as u64);
    // Any one of a rule's addresses leads to all its clients.
    let mut has_scanned = false;
    for rule in ledger.addresses(link.clock.now()) {
        let key = address::period(namespace, rule);
        let noted: Option<i64> = nodes.run(&key, cmd("GET").arg(&key)).await?;
        let date = link.clock.date();
        let is_shorter =
            noted.is_some_and(|it| (1..own.left(date)).contains(&Lifetime(it).left(date)));
        if (is_shorter || scanned.contains(&rule)) && !has_scanned {
            let lock = format!("{key}:{}", own.0);
            let take = cmd("SET").arg((&lock, "", "NX", "EX", EVERY.as_secs())).clone();
            if !nodes.run::<bool>(&lock, &take).await? {
                return Ok(());
            }
            write_again(ledger, rule).await?;
            has_scanned = true;
            if is_shorter {
                scanned.insert(rule)
            } else {
                scanned.remove(&rule)
            };
        }
        nodes.run::<()>(&key, cmd("SET").arg((&key, own.0, expiry))).await?;
    }
    Ok(())
}

/// Has all the keys that are at one of the rule's addresses written under its present terms.
async fn write_again(ledger: &Ledger, rule: u64) -> RedisResult<()> {
    let (nodes, namespace) = (&ledger.link.nodes, &ledger.link.store().namespace);
    let call = |key: &Vec<u8>| {
        let (owner, now) = (address::owner(namespace, key)?, ledger.link.clock.now());
        let call = |client| Call {
            cell: Cell::Ignores,
            // Any update has the key written, with its new expiry.
            details: vec![("least", 0, 0), ("updates", 0, 0), ("keep", 0, 0)],
            ..ledger.call(client, true, ledger.amount, now)
        };
        Some(match owner {
            Owner::Client(client) => call(client),
            Owner::Cell(any_client) => call(any_client).for_cell(),
        })
    };
    let pattern = ("MATCH", address::pattern(namespace, rule), "COUNT", KEYS_IN_A_STEP);
    for node in nodes.primaries() {
        let mut cursor = None::<u64>;
        while cursor != Some(0) {
            let scan = cmd("SCAN").arg(cursor.unwrap_or(0)).arg(&pattern).clone();
            let (next, keys): (u64, Vec<Vec<u8>>) = nodes.run_on(&node, &scan).await?;
            join_all(
                keys.iter().filter_map(call).map(|call| one_off::make(nodes, call, Urgency::News)),
            )
            .await;
            cursor = Some(next);
        }
    }
    Ok(())
}
