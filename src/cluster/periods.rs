//! Keeping counts from expiring by a period that their rule no longer has.
//!
//! A key expires by the period under which it was last written, and a replica that has just started
//! knows neither that period nor the keys. So replicas note each rule's period in Redis. One that finds a
//! shorter period there than its own flags the rule. While the flag lasts, the rule's keys are looked for
//! and written again, by one replica at a time.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, RedisResult, cmd};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::address::{self, Owner};
use super::batch::{Call, Cell};
use super::ledger::Ledger;
use super::lifetime::Lifetime;
use super::node::{Node, Urgency};
use super::nodes::{COMMAND_TIMEOUT, Report};
use super::{Link, one_off};
use crate::clock::nanos;
use crate::sync::Mutex;

const NOTE_EVERY: Duration = Duration::from_secs(15);
/// A replica with the old period may write keys for that long after its last note.
const FLAG_LASTS_FOR: Duration = Duration::from_secs(2 * NOTE_EVERY.as_secs());
const SCAN_EVERY: Duration = Duration::from_secs(1);
/// A scan is followed by a rest of so many times its length, which leaves Redis to the requests.
const REST: u32 = 9;
/// For how long a scan keeps others away, unless it goes on.
const LOCK_LASTS_FOR: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const KEYS_IN_A_STEP: u32 = 1000;

/// A task for each rule in force. Dropping it ends them.
pub(crate) struct Periods {
    runtime: Handle,
    tasks: Mutex<JoinSet<()>>,
}

impl Periods {
    pub(crate) fn start(link: &Link) -> Self {
        Self { runtime: link.runtime.clone(), tasks: Mutex::default() }
    }

    /// Hears of the rules that have come into force.
    pub(crate) fn follow<'a>(&self, ledgers: impl Iterator<Item = &'a Arc<Ledger>>) {
        let mut tasks = JoinSet::new();
        for ledger in ledgers {
            tasks.spawn_on(run(Arc::downgrade(ledger)), &self.runtime);
        }
        *self.tasks.lock() = tasks;
    }
}

async fn run(ledger: Weak<Ledger>) {
    loop {
        let pause = match ledger.upgrade().and_then(|it| Some((it.lifetime()?, it))) {
            Some((own, ledger)) => serve(&ledger, own).await.unwrap_or_else(|error| {
                // The rule's own calls report an ACL that is too strict.
                if error.code() == Some("NOPERM") { NOTE_EVERY } else { RETRY_AFTER }
            }),
            None => return,
        };
        sleep(pause).await;
    }
}

fn set(key: &str, value: &str, lasts_for: Duration) -> Cmd {
    cmd("SET").arg((key, value, "PX", lasts_for.as_millis() as u64 + 1)).clone()
}

/// Returns the time until it is due again.
async fn serve(ledger: &Ledger, own: Lifetime) -> RedisResult<Duration> {
    let (link, mut flagged) = (&ledger.link, Vec::new());
    let (nodes, now) = (&link.nodes, link.clock.now());
    let was_reloaded = ledger.grew_at.is_some_and(|it| now < it + nanos(NOTE_EVERY));
    for rule in ledger.addresses(now) {
        let key = address::period(&link.store().namespace, rule);
        // Replicas with the shorter period must not take it for their own.
        let flag = format!("{key}:{}", own.period);
        let noted: Option<String> = nodes.run(&key, cmd("GET").arg(&key)).await?;
        let (noted, date) = (noted.as_deref().and_then(Lifetime::parse), link.clock.date());
        if was_reloaded || noted.is_some_and(|it| own.outlasts(it, date)) {
            nodes.run::<()>(&flag, &set(&flag, "", FLAG_LASTS_FOR)).await?;
        }
        let lasts_for = Duration::from_nanos(own.left(date)) + NOTE_EVERY;
        nodes.run::<()>(&key, &set(&key, &own.to_string(), lasts_for)).await?;
        if nodes.run::<Option<()>>(&flag, cmd("GET").arg(&flag)).await?.is_some() {
            flagged.push(Scan { ledger, rule, lock: format!("{flag}:scan"), flag });
        }
    }
    for scan in &flagged {
        scan.run().await?;
    }
    Ok(if flagged.is_empty() { NOTE_EVERY } else { SCAN_EVERY })
}

/// Has all the keys that are at one of a rule's addresses written under its present terms.
struct Scan<'a> {
    ledger: &'a Ledger,
    rule: u64,
    flag: String,
    lock: String,
}

impl Scan<'_> {
    async fn run(&self) -> RedisResult<()> {
        let (nodes, lock, began) = (&self.ledger.link.nodes, &self.lock, Instant::now());
        if !nodes.run::<bool>(lock, set(lock, "", LOCK_LASTS_FOR).arg("NX")).await? {
            return Ok(());
        }
        // A node that is away holds up no other, and has its turn in the next scan.
        let scans = join_all(nodes.primaries().into_iter().map(|node| self.run_on(node))).await;
        let mut work = began.elapsed();
        for error in scans.into_iter().filter_map(Result::err) {
            if matches!(error.code(), Some("NOPERM" | "ERR")) {
                nodes.report(Report::NotProlonged(error.to_string()));
            } else {
                nodes.run::<()>(&self.flag, &set(&self.flag, "", FLAG_LASTS_FOR)).await?;
                work = work.saturating_sub(COMMAND_TIMEOUT);
            }
        }
        self.lock_for((REST * work).min(NOTE_EVERY)).await
    }

    async fn lock_for(&self, time: Duration) -> RedisResult<()> {
        self.ledger.link.nodes.run(&self.lock, &set(&self.lock, "", time)).await
    }

    async fn run_on(&self, node: Arc<Node>) -> RedisResult<()> {
        let (nodes, namespace) = (&self.ledger.link.nodes, &self.ledger.link.store().namespace);
        let pattern = ("MATCH", address::pattern(namespace, self.rule), "COUNT", KEYS_IN_A_STEP);
        let mut cursor = 0;
        loop {
            let keys: Vec<Vec<u8>>;
            (cursor, keys) =
                nodes.run_on(&node, cmd("SCAN").arg::<u64>(cursor).arg(&pattern)).await?;
            let calls = keys.iter().filter_map(|key| address::owner(namespace, key));
            join_all(calls.map(|it| one_off::make(nodes, &node, self.call(it), Urgency::News)))
                .await;
            if cursor == 0 {
                return Ok(());
            }
            self.lock_for(LOCK_LASTS_FOR).await?;
        }
    }

    fn call(&self, owner: Owner) -> Call {
        let ledger = self.ledger;
        let call = |client| Call {
            cell: Cell::Ignores,
            // Any update has the key written, with its new expiry.
            details: vec![("least", 0, 0), ("updates", 0, 0), ("keep", 0, 0)],
            ..ledger.call(client, true, ledger.amount, ledger.link.clock.now())
        };
        match owner {
            Owner::Client(client) => call(client),
            Owner::Cell(any_client) => call(any_client).for_cell(),
        }
    }
}
