//! What the topics share.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use tower_sentinel::{Call, DiagnosticKind, IntoRules, ManualClock, Sentinel, SentinelBuilder};

pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// The first of the numbers that no flood uses.
pub(crate) const REAL: u32 = 1 << 30;

pub(crate) fn engine(rules: impl IntoRules) -> (Sentinel, ManualClock) {
    on_a_manual_clock(Sentinel::builder(rules))
}

pub(crate) fn on_a_manual_clock(builder: SentinelBuilder) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

/// A call of `job` from the address with this number.
pub(crate) fn call(sentinel: &Sentinel, client: u32) -> Call<'_> {
    sentinel.call("job").client_ip(Ipv4Addr::from_bits(client).into())
}

/// How many of a client's `calls` calls are admitted.
pub(crate) fn admitted(sentinel: &Sentinel, client: u32, calls: usize) -> usize {
    (0..calls).filter(|_| call(sentinel, client).enter().is_ok()).count()
}

/// Sends one call from each client, and says how many are admitted.
pub(crate) fn flood(sentinel: &Sentinel, clients: Range<u32>) -> usize {
    clients.filter(|client| call(sentinel, *client).enter().is_ok()).count()
}

/// Has each client call every ten minutes, and gives the refusals in each hour.
pub(crate) fn refusals_by_hour(
    (sentinel, clock): &(Sentinel, ManualClock),
    clients: Range<u32>,
    hours: usize,
) -> Vec<usize> {
    let round = |_| {
        let refused = clients.len() - flood(sentinel, clients.clone());
        clock.advance(10 * MINUTE);
        refused
    };
    (0..hours).map(|_| (0..6).map(round).sum()).collect()
}

/// How often the first rule has turned a key away from its table.
pub(crate) fn overflowed(sentinel: &Sentinel) -> u64 {
    sentinel.rule_status()[0].overflowed
}

/// The messages of the diagnostics of one kind.
pub(crate) fn diagnosed(sentinel: &Sentinel, kind: DiagnosticKind) -> Vec<String> {
    let all = sentinel.diagnostics();
    all.iter().filter(|it| it.kind == kind).map(ToString::to_string).collect()
}

/// The bytes by which `work` grows the heap on this thread. They are negative if it frees more.
pub(crate) fn growth<T>(work: impl FnOnce() -> T) -> i64 {
    allocation_counter::measure(|| drop(work())).bytes_current
}
