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
    Streak(usize),
    Slow(f64),
}

#[derive(Clone, Copy, Debug)]
struct Spec {
    trigger: Trigger,
    min_requests: usize,
    probes: usize,
    max_open_for: u64,
}

impl Spec {
    fn breaker(self) -> Breaker {
        let breaker = match self.trigger {
            Trigger::Ratio(ratio) => Breaker::error_ratio(ratio),
            Trigger::Count(count) => Breaker::error_count(count as u32),
            Trigger::Streak(calls) => Breaker::error_streak(calls as u32),
            Trigger::Slow(ratio) => Breaker::slow_ratio(ratio, ms(SLOW)),
        };
        let breaker = breaker.min_requests(self.min_requests as u32).probes(self.probes as u32);
        breaker
            .over(ms(OVER))
            .open_for(ms(OPEN_FOR))
            .max_open_for(ms(self.max_open_for))
            .probe_timeout(ms(PROBE_TIMEOUT))
    }
}

enum Model {
    Closed {
        /// When each call was counted, and whether it was bad.
        calls: Vec<(u64, bool)>,
        /// The number and start of each call that may yet be found to hang.
        running: Vec<(usize, u64)>,
    },
    Open {
        until: u64,
        time: u64,
    },
    /// The number and start of each probe that has not ended.
    HalfOpen {
        probes: Vec<(usize, u64)>,
        good: usize,
        time: u64,
    },
}

impl Model {
    fn closed() -> Self {
        Self::Closed { calls: Vec::new(), running: Vec::new() }
    }

    fn state(&self) -> BreakerState {
        match self {
            Self::Closed { .. } => BreakerState::Closed,
            Self::Open { .. } => BreakerState::Open,
            Self::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    /// Admits a call, or says how long to wait.
    fn enter(&mut self, spec: Spec, call: usize, now: u64) -> Result<(), u64> {
        self.count_hung(spec, now);
        match self {
            Self::Closed { running, .. } => running.push((call, now)),
            Self::Open { until, .. } if now < *until => return Err(*until - now),
            &mut Self::Open { time, .. } => {
                *self = Self::HalfOpen { probes: vec![(call, now)], good: 0, time }
            }
            Self::HalfOpen { probes, good, .. } => {
                let awaited = probes.iter().filter(|(_, start)| now < start + PROBE_TIMEOUT);
                if awaited.count() + *good >= spec.probes {
                    return Err(1000);
                }
                probes.push((call, now));
            }
        }
        Ok(())
    }

    fn count_hung(&mut self, spec: Spec, now: u64) {
        if let (Self::Closed { running, .. }, Trigger::Slow(_)) = (&mut *self, spec.trigger) {
            let hung = running.extract_if(.., |(_, start)| now - *start > SLOW).count();
            if hung > 0 {
                self.count(spec, now, &vec![true; hung]);
            }
        }
    }

    fn count(&mut self, spec: Spec, now: u64, are_bad: &[bool]) {
        let Self::Closed { calls, .. } = self else { return };
        calls.extend(are_bad.iter().map(|bad| (now, *bad)));
        calls.retain(|(end, _)| now < end - end % BUCKET + OVER);
        let (all, bad) = (calls.len(), calls.iter().filter(|(_, bad)| *bad).count());
        let is_over = match spec.trigger {
            Trigger::Count(count) => bad >= count,
            Trigger::Streak(length) => {
                calls.iter().rev().take_while(|(_, bad)| *bad).count() >= length
            }
            Trigger::Ratio(ratio) | Trigger::Slow(ratio) => {
                bad == all || bad as f64 > ratio * all as f64
            }
        };
        if is_over && all >= spec.min_requests {
            *self = Self::Open { until: now + OPEN_FOR, time: OPEN_FOR };
        }
    }

    fn end(&mut self, spec: Spec, call: usize, now: u64, bad: Option<bool>, was_probe: bool) {
        match self {
            Self::Closed { running, .. } => {
                let is_uncounted = running.extract_if(.., |(it, _)| *it == call).count() > 0;
                if is_uncounted || was_probe || !matches!(spec.trigger, Trigger::Slow(_)) {
                    self.count(spec, now, bad.as_slice());
                }
            }
            Self::HalfOpen { probes, good, time }
                if probes.iter().any(|(probe, _)| *probe == call) =>
            {
                probes.retain(|(probe, _)| *probe != call);
                *good += usize::from(bad == Some(false));
                let time = spec.max_open_for.min(2 * *time);
                if bad == Some(true) {
                    *self = Self::Open { until: now + time, time };
                } else if *good == spec.probes {
                    *self = Self::closed();
                }
            }
            _ => {}
        }
    }
}

fn specs() -> impl Strategy<Value = Spec> {
    let ratio = || prop::sample::select(vec![0.0, 0.25, 0.5, 0.75, 1.0]);
    let trigger = prop_oneof![
        ratio().prop_map(Trigger::Ratio),
        (1..6usize).prop_map(Trigger::Count),
        (1..4usize).prop_map(Trigger::Streak),
        ratio().prop_map(Trigger::Slow),
    ];
    (trigger, 1..8usize, 1..4usize, 1..6u64).prop_map(|(trigger, min_requests, probes, growth)| {
        Spec {
            trigger,
            min_requests: if matches!(trigger, Trigger::Streak(_)) { 1 } else { min_requests },
            probes,
            max_open_for: growth * OPEN_FOR,
        }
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
    #![proptest_config(seeded(160))]

    #[test]
    fn every_decision_and_state_agrees(spec in specs(), keyed: bool, steps in steps()) {
        let breaker = if keyed { spec.breaker().by(Key::named("user")) } else { spec.breaker() };
        let ((sentinel, clock), crew) = (engine(breaker), Crew::new());
        let mut model = Model::closed();
        let mut open: Vec<(usize, u64, bool, Entry)> = Vec::new();
        let mut now = 0;

        for (number, (thread, pause, end)) in steps.into_iter().enumerate() {
            now += pause;
            clock.set(ms(now));
            if let Some((which, outcome)) = end.filter(|_| !open.is_empty()) {
                let (call, start, was_probe, entry) = open.remove(which.index(open.len()));
                crew.run(thread, move || entry.finish(outcome));
                let bad = match spec.trigger {
                    Trigger::Slow(_) => now - start > SLOW,
                    _ => outcome == Outcome::Exception,
                };
                model.end(spec, call, now, (outcome != Outcome::Ignored).then_some(bad), was_probe);
            } else {
                let sentinel = sentinel.clone();
                let entry = crew.run(thread, move || sentinel.call("job").key("user", "ann").enter());
                let decision = entry.as_ref().map(drop).map_err(|it| it.retry_after().unwrap());
                prop_assert_eq!(decision, model.enter(spec, number, now).map_err(ms));
                let is_probe = model.state() == BreakerState::HalfOpen;
                open.extend(entry.map(|entry| (number, now, is_probe, entry)));
            }
            // A look at the whole rule does not visit each key.
            if !keyed { model.count_hung(spec, now); }
            prop_assert_eq!(sentinel.rule_status()[0].breaker, Some(model.state()));
        }
    }
}
