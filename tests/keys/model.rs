//! A rate with too little room, against a plain log of its admissions.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tower_sentinel::{Key, Limit, Rules, RulesBuilder, Sentinel, SentinelBuilder};

use crate::support::*;

const CLIENTS: u32 = 300;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Call { client: u32, cost: u32 },
    Wait(Duration),
    SetMaxKeys(u32),
}

/// The same cases on every run.
pub(crate) fn seeded() -> Config {
    let rng_seed = RngSeed::Fixed(7);
    Config { cases: 64, rng_seed, failure_persistence: None, ..Config::default() }
}

/// A few clients call often, and so reach their limits in many buckets.
pub(crate) fn steps(max_keys: impl Strategy<Value = u32>) -> impl Strategy<Value = Vec<Step>> {
    let (client, cost) = (prop_oneof![0..CLIENTS, 0..8u32], prop_oneof![Just(1), 1..6u32]);
    let wait = |most: Duration| {
        (0..=most.as_nanos() as u64).prop_map(|nanos| Step::Wait(Duration::from_nanos(nanos)))
    };
    let step = prop_oneof![
        900 => (client, cost).prop_map(|(client, cost)| Step::Call { client, cost }),
        80 => wait(PERIOD / 25),
        10 => Just(Step::Wait(PERIOD / 25)),
        3 => wait(PERIOD),
        1 => max_keys.prop_map(Step::SetMaxKeys),
    ];
    prop::collection::vec(step, 1..3_000)
}

/// The second rule refuses all calls of `peek`, and is named only if the first had room for them.
/// That shows a client's quota without spending it.
fn rules(amount: u32, max_keys: u32) -> RulesBuilder {
    Rules::builder()
        .rule("*", Limit::rate(amount.into(), PERIOD).by(Key::ClientIp).max_keys(max_keys))
        .rule("peek", Limit::per_hour(0))
}

pub(crate) fn check(
    amount: u32,
    max_keys: u32,
    steps: &[Step],
    set_up: impl FnOnce(SentinelBuilder) -> SentinelBuilder,
) -> Result<(), TestCaseError> {
    let (sentinel, clock) = on_a_manual_clock(set_up(Sentinel::builder(rules(amount, max_keys))));
    let mut logs: HashMap<u32, Vec<(Duration, u32)>> = HashMap::new();
    let mut last_admission = Duration::ZERO;
    for step in steps {
        match *step {
            Step::Wait(time) => clock.advance(time),
            Step::SetMaxKeys(keys) => sentinel.reload(rules(amount, keys)).unwrap(),
            Step::Call { client, cost } => {
                if call(&sentinel, client).cost(cost).enter().is_ok() {
                    let (now, log) = (clock.now(), logs.entry(client).or_default());
                    log.push((now, cost));
                    let recent = log.iter().filter(|(time, _)| now - *time < PERIOD);
                    let spent: u32 = recent.map(|(_, cost)| cost).sum();
                    prop_assert!(spent <= amount, "client {client} has {spent} at {now:?}");
                    last_admission = now;
                }
            }
        }
    }

    clock.set(clock.now().max(last_admission + 2 * PERIOD));
    for client in 0..CLIENTS {
        let peek = sentinel.call("peek").client_ip(Ipv4Addr::from_bits(client).into());
        let refusal = peek.cost(amount).enter().unwrap_err();
        prop_assert_eq!(refusal.rule(), "peek", "client {} lacks some of its quota", client);
    }
    prop_assert_eq!(admitted(&sentinel, 0, amount as usize + 1), amount as usize);
    Ok(())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_tiny_table_never_admits_too_much_and_always_recovers(
        amount in 1..40u32,
        max_keys in 1..40u32,
        steps in steps(1..400u32),
    ) {
        check(amount, max_keys, &steps, |builder| builder)?;
    }
}
