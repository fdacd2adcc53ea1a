//! Promises 1 to 5, against a plain log of what was admitted and when.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sentinel::{Blocked, Entry, Key, Limit, Rules, Sentinel};

use crate::support::{Crew, admitted_for, engine, ms, secs, seeded, us};

const USERS: [&str; 3] = ["ann", "bob", "cy"];

#[derive(Clone, Copy, Debug)]
struct Spec {
    amount: u32,
    /// `None` for a limit in flight.
    period: Option<Duration>,
    keyed: bool,
}

/// Calls that one thread makes at one instant.
#[derive(Clone, Copy, Debug)]
struct Burst {
    after: Duration,
    thread: usize,
    user: &'static str,
    cost: u32,
    calls: usize,
    /// Whether its last entry stays open, in place of the oldest open one.
    holds: bool,
    /// Whether a refused caller comes back at the time that it was told.
    retries: bool,
}

struct Model {
    specs: Vec<Spec>,
    /// When, for whom and at what cost, oldest first.
    log: Vec<(Duration, &'static str, u64)>,
    open: Vec<(&'static str, Entry)>,
    passes: u64,
    blocks: u64,
}

impl Model {
    /// How long a call must wait if an admission counts for the period plus `lingering` 25ths.
    fn wait(&self, spec: Spec, call: &Burst, now: Duration, lingering: u32) -> Duration {
        let shares = |user: &str| !spec.keyed || user == call.user;
        let Some(period) = spec.period else {
            let held = self.open.iter().filter(|(user, _)| shares(user)).count();
            return match spec.amount {
                0 => Duration::MAX,
                amount => secs((held >= amount as usize).into()),
            };
        };
        if call.cost > spec.amount || spec.amount == 0 {
            return Duration::MAX;
        }
        let mut sum = u64::from(call.cost);
        for (time, _, cost) in self.log.iter().rev().filter(|(_, user, _)| shares(user)) {
            sum += cost;
            if sum > spec.amount.into() {
                return (*time + period + period / 25 * lingering).saturating_sub(now);
            }
        }
        Duration::ZERO
    }

    fn check(&mut self, call: &Burst, now: Duration, refusal: Option<&Blocked>) {
        let waits = |lingering| -> Vec<Duration> {
            self.specs.iter().map(|spec| self.wait(*spec, call, now, lingering)).collect()
        };
        let least = waits(0);
        let Some(blocked) = refusal else {
            assert!(least.iter().all(Duration::is_zero), "promise 1: admitted, with {least:?}");
            self.passes += 1;
            match self.log.last_mut().filter(|last| (last.0, last.1) == (now, call.user)) {
                Some(last) => last.2 += u64::from(call.cost),
                None => self.log.push((now, call.user, call.cost.into())),
            }
            return;
        };

        let most = waits(1);
        let named: usize = blocked.rule().parse().unwrap();
        // The log holds no refusals, so this fails too if one of them spent anything.
        assert!(!most[named].is_zero(), "promises 2 and 3: {blocked}, but it had room");
        assert!(least[..named].iter().all(Duration::is_zero), "promise 3: {blocked}, {least:?}");
        let told = blocked.retry_after().unwrap_or(Duration::MAX);
        let truth = *least.iter().max().unwrap()..=*most.iter().max().unwrap();
        assert!(truth.contains(&told), "promise 4: told {told:?}, not in {truth:?}");
        self.blocks += 1;
    }
}

fn enter(sentinel: &Sentinel, call: &Burst) -> Result<Entry, Blocked> {
    sentinel.call("job").key("user", call.user).cost(call.cost).enter()
}

fn rules(specs: &[Spec]) -> Rules {
    let add = |rules: tower_sentinel::RulesBuilder, (number, spec): (usize, &Spec)| {
        let limit = match spec.period {
            Some(period) => Limit::rate(spec.amount.into(), period),
            None => Limit::in_flight(spec.amount),
        };
        let limit = if spec.keyed { limit.by(Key::named("user")) } else { limit };
        rules.rule("job", limit.name(number.to_string()))
    };
    specs.iter().enumerate().fold(Rules::builder(), add).build().unwrap()
}

fn replay(specs: &[Spec], bursts: Vec<Burst>) {
    let (sentinel, clock) = engine(rules(specs));
    let crew = Crew::new();
    let mut model = Model { specs: specs.into(), log: vec![], open: vec![], passes: 0, blocks: 0 };

    for burst in bursts {
        clock.advance(burst.after);
        let (sentinel, clock) = (sentinel.clone(), clock.clone());
        model = crew.run(burst.thread, move || {
            let mut last = Ok(None);
            for _ in 0..burst.calls {
                drop(last);
                last = enter(&sentinel, &burst).map(Some);
                model.check(&burst, clock.now(), last.as_ref().err());
            }
            match last {
                Ok(Some(entry)) if burst.holds => model.open.push((burst.user, entry)),
                Err(blocked) if burst.retries => {
                    // Slots in flight come back with no help from the clock.
                    model.open.clear();
                    if let Some(wait) = blocked.retry_after() {
                        clock.advance(wait);
                        let again = enter(&sentinel, &burst).expect("promise 4");
                        drop(again);
                        model.check(&burst, clock.now(), None);
                    }
                }
                _ => drop(model.open.drain(..model.open.len().min(1))),
            }
            model
        });
    }

    let stats = sentinel.stats("job");
    let counted = (stats.total.pass, stats.total.block, stats.in_flight);
    assert_eq!(counted, (model.passes, model.blocks, model.open.len() as u64), "promise 5");
    let refused: u64 = sentinel.rule_status().iter().map(|status| status.refused).sum();
    assert_eq!(refused, model.blocks, "promise 5");

    model.open.clear();
    let longest = specs.iter().filter_map(|spec| spec.period).max().unwrap_or_default();
    clock.set(model.log.last().map_or(clock.now(), |last| clock.now().max(last.0 + longest)));
    let quota = specs.iter().map(|spec| spec.amount as usize).min().unwrap();
    let all = (0..=quota).filter_map(|_| sentinel.call("job").key("user", "ann").enter().ok());
    let all: Vec<Entry> = all.collect();
    assert_eq!(all.len(), quota, "promises 2 and 5: the whole quota is back");
    assert_eq!(admitted_for(&sentinel, "ann", 1), 0);
}

fn specs(amounts: std::ops::Range<u32>) -> impl Strategy<Value = Vec<Spec>> {
    let period = prop_oneof![Just(1000), Just(250), 1..3000u64].prop_map(ms);
    let spec = (amounts, prop::option::weighted(0.85, period), prop::bool::weighted(0.35));
    vec(spec.prop_map(|(amount, period, keyed)| Spec { amount, period, keyed }), 1..4)
}

fn bursts(most_calls: usize) -> impl Strategy<Value = Vec<Burst>> {
    let after = prop_oneof![
        3 => Just(us(0)),
        5 => (0..45_000u64).prop_map(us),
        2 => (0..30u64).prop_map(|buckets| ms(10 * buckets)),
        1 => (900..1100u64).prop_map(ms),
    ];
    let cost = prop_oneof![6 => Just(1), 3 => 0..5u32, 1 => 0..40u32];
    let who = (0..Crew::SIZE, prop::sample::select(&USERS[..]));
    let burst = (after, who, cost, 1..most_calls, any::<bool>(), prop::bool::weighted(0.2));
    let burst = burst.prop_map(|(after, (thread, user), cost, calls, holds, retries)| Burst {
        after,
        thread,
        user,
        cost,
        calls,
        holds,
        retries,
    });
    vec(burst, 1..70)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn small_limits_keep_the_promises(specs in specs(0..12), bursts in bursts(5)) {
        replay(&specs, bursts);
    }

    #[test]
    fn limits_that_lend_threads_batches_keep_the_promises(
        specs in specs(40..500),
        bursts in bursts(50),
    ) {
        replay(&specs, bursts);
    }
}
