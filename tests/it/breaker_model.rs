//! Breakers, against a model that keeps every call.

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sentinel::{Breaker, BreakerState, Entry, Key, Outcome};

use crate::support::{Crew, engine, ms, seeded};

/// All times are in milliseconds.
const OVER: u64 = 2000;
const BUCKET: u64 = OVER / 20;
const OPEN_FOR: u64 = 700;
const PROBE_TIMEOUT: u64 = 900;
const SLOW: u64 = 60;

#[derive(Clone, Copy, Debug)]
enum Trigger {
    Ratio(f64),
    Count(usize),
    Slow(f64),
}

#[derive(Clone, Copy, Debug)]
struct Spec {
    trigger: Trigger,
    min_requests: usize,
    probes: usize,
}

impl Spec {
    fn breaker(self) -> Breaker {
        let breaker = match self.trigger {
            Trigger::Ratio(ratio) => Breaker::error_ratio(ratio),
            Trigger::Count(count) => Breaker::error_count(count as u32),
            Trigger::Slow(ratio) => Breaker::slow_ratio(ratio, ms(SLOW)),
        };
        let breaker = breaker.min_requests(self.min_requests as u32).probes(self.probes as u32);
        breaker.over(ms(OVER)).open_for(ms(OPEN_FOR)).probe_timeout(ms(PROBE_TIMEOUT))
    }
}

enum Model {
    /// When each call ended, and whether it was bad.
    Closed(Vec<(u64, bool)>),
    Open {
        until: u64,
    },
    /// The number and start of each probe that has not ended.
    HalfOpen {
        probes: Vec<(usize, u64)>,
        good: usize,
    },
}

impl Model {
    fn state(&self) -> BreakerState {
        match self {
            Self::Closed(_) => BreakerState::Closed,
            Self::Open { .. } => BreakerState::Open,
            Self::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    /// Admits a call, or says how long to wait.
    fn enter(&mut self, spec: Spec, call: usize, now: u64) -> Result<(), u64> {
        match self {
            Self::Closed(_) => {}
            Self::Open { until } if now < *until => return Err(*until - now),
            Self::Open { .. } => *self = Self::HalfOpen { probes: vec![(call, now)], good: 0 },
            Self::HalfOpen { probes, good } => {
                let awaited = probes.iter().filter(|(_, start)| now < start + PROBE_TIMEOUT);
                if awaited.count() + *good >= spec.probes {
                    return Err(1000);
                }
                probes.push((call, now));
            }
        }
        Ok(())
    }

    fn end(&mut self, spec: Spec, call: usize, now: u64, bad: Option<bool>) {
        let opens = match self {
            Self::Closed(calls) => {
                calls.extend(bad.map(|bad| (now, bad)));
                calls.retain(|(end, _)| now < end - end % BUCKET + OVER);
                let (all, bad) = (calls.len(), calls.iter().filter(|(_, bad)| *bad).count());
                all >= spec.min_requests
                    && match spec.trigger {
                        Trigger::Count(count) => bad >= count,
                        Trigger::Ratio(ratio) | Trigger::Slow(ratio) => {
                            bad == all || bad as f64 > ratio * all as f64
                        }
                    }
            }
            Self::HalfOpen { probes, good } if probes.iter().any(|(probe, _)| *probe == call) => {
                probes.retain(|(probe, _)| *probe != call);
                *good += usize::from(bad == Some(false));
                if *good == spec.probes {
                    *self = Self::Closed(Vec::new());
                }
                bad == Some(true)
            }
            _ => false,
        };
        if opens {
            *self = Self::Open { until: now + OPEN_FOR };
        }
    }
}

fn specs() -> impl Strategy<Value = Spec> {
    let ratio = || prop::sample::select(vec![0.0, 0.25, 0.5, 0.75, 1.0]);
    let trigger = prop_oneof![
        ratio().prop_map(Trigger::Ratio),
        (1..6usize).prop_map(Trigger::Count),
        ratio().prop_map(Trigger::Slow),
    ];
    (trigger, 1..8usize, 1..4usize).prop_map(|(trigger, min_requests, probes)| Spec {
        trigger,
        min_requests,
        probes,
    })
}

/// A thread, a pause, and then a new call or the end of an open one.
type Step = (usize, u64, Option<(prop::sample::Index, Outcome)>);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let outcome = prop_oneof![
        4 => Just(Outcome::Success),
        4 => Just(Outcome::Exception),
        1 => Just(Outcome::ClientError),
        1 => Just(Outcome::Ignored),
    ];
    let pause = prop_oneof![6 => 0..15u64, 2 => 0..200u64, 1 => 0..1200u64];
    vec((0..Crew::SIZE, pause, prop::option::of((any::<prop::sample::Index>(), outcome))), 1..160)
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn every_decision_and_state_agrees(spec in specs(), keyed: bool, steps in steps()) {
        let breaker = if keyed { spec.breaker().by(Key::named("user")) } else { spec.breaker() };
        let ((sentinel, clock), crew) = (engine(breaker), Crew::new());
        let mut model = Model::Closed(Vec::new());
        let mut open: Vec<(usize, u64, Entry)> = Vec::new();
        let mut now = 0;

        for (number, (thread, pause, end)) in steps.into_iter().enumerate() {
            now += pause;
            clock.set(ms(now));
            if let Some((which, outcome)) = end.filter(|_| !open.is_empty()) {
                let (call, start, entry) = open.remove(which.index(open.len()));
                crew.run(thread, move || entry.finish(outcome));
                let bad = match spec.trigger {
                    Trigger::Slow(_) => now - start > SLOW,
                    _ => outcome == Outcome::Exception,
                };
                model.end(spec, call, now, (outcome != Outcome::Ignored).then_some(bad));
            } else {
                let sentinel = sentinel.clone();
                let entry = crew.run(thread, move || sentinel.call("job").key("user", "ann").enter());
                let decision = entry.as_ref().map(drop).map_err(|it| it.retry_after().unwrap());
                prop_assert_eq!(decision, model.enter(spec, number, now).map_err(ms));
                open.extend(entry.map(|entry| (number, now, entry)));
            }
            prop_assert_eq!(sentinel.rule_status()[0].breaker, Some(model.state()));
        }
    }
}
