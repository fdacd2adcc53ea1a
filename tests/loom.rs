//! Checks the concurrent code under interleavings with up to three preemptions.
//!
//! The modules below are the crate's own files, compiled here against loom's atomics and mutex.

#![allow(dead_code, unreachable_pub, unused_imports, reason = "the rest of the crate is absent")]

#[path = "../src/clock.rs"]
mod clock;
#[path = "../src/control/mod.rs"]
mod control;
#[path = "../src/per_thread.rs"]
mod per_thread;
#[path = "../src/rule/mod.rs"]
mod rule;
#[path = "../src/stats/mod.rs"]
mod stats;
#[path = "../src/window/mod.rs"]
mod window;

mod sync {
    use loom::sync::atomic::{self, Ordering::Relaxed};

    /// Loom compares a write only with the last access before it, so a writer that reads first
    /// hides its race with other readers. A relaxed write beside every access shows loom the race,
    /// and orders nothing.
    #[derive(Debug, Default)]
    pub(crate) struct AtomicU64 {
        value: atomic::AtomicU64,
        accesses: atomic::AtomicU64,
    }

    impl AtomicU64 {
        pub(crate) fn new(value: u64) -> Self {
            Self { value: value.into(), accesses: 0.into() }
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            self.accesses.fetch_add(1, Relaxed);
            &self.value
        }
    }

    #[derive(Debug, Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

use std::sync::Arc;
use std::time::Duration;

use loom::thread::JoinHandle;

use crate::clock::{Nanos, SECOND};
use crate::control::{
    BreakerState, Chain, Claim, End, Gate, Holds, Memory, Observer, Outcome, Request, Role, Station,
};
use crate::rule::{Breaker, Key, Limit, Rule};
use crate::stats::{Event, Resource};
use crate::window::{Geometry, Ring};

/// Loom's own stacks are too small for a debug build.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(work).unwrap()
}

fn model(test: fn()) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(3), 100_000);
    model.check(move || spawn(test).join().unwrap());
}

/// Runs two pieces of work at once.
fn both<A: Send + 'static, B>(
    other: impl FnOnce() -> A + Send + 'static,
    here: impl FnOnce() -> B,
) -> (A, B) {
    let other = spawn(other);
    let here = here();
    (other.join().unwrap(), here)
}

/// A ring of two one-second buckets, the first of which holds 100.
fn used_ring() -> Arc<Ring<1>> {
    let ring = Ring::new(Geometry::of(2, SECOND));
    ring.update(0, |_, count| count + 100);
    Arc::new(ring)
}

fn count(ring: &Arc<Ring<1>>, second: u64) -> impl FnOnce() + use<> {
    let ring = ring.clone();
    move || ring.update(second * SECOND, |_, count| count + 1)
}

fn live(ring: &Ring<1>, second: u64) -> Vec<(u64, u64)> {
    ring.live(second * SECOND).map(|(start, [count])| (start / SECOND, count)).collect()
}

#[test]
fn two_writers_that_claim_one_slot_lose_nothing() {
    model(|| {
        let ring = used_ring();
        both(count(&ring, 2), count(&ring, 2));
        assert_eq!(live(&ring, 2), [(2, 2)]);
    });
}

#[test]
fn a_late_writer_neither_revives_an_old_bucket_nor_wipes_the_new_one() {
    model(|| {
        let ring = used_ring();
        both(count(&ring, 0), count(&ring, 2));
        assert!(matches!(live(&ring, 2)[..], [(2, 1 | 2)]));
    });
}

#[test]
fn a_reader_sees_a_bucket_whole_or_not_at_all_while_its_slot_is_claimed() {
    model(|| {
        let ring = used_ring();
        let ((), seen) = both(count(&ring, 2), || live(&ring, 1));
        assert!(matches!(seen[..], [] | [(0, 100)] | [(2, 0 | 1)]), "{seen:?}");
    });
}

fn resource() -> Arc<Resource> {
    Arc::new(Resource::new("job".into(), Geometry::default()))
}

#[test]
fn an_event_is_counted_once_while_another_thread_crosses_an_edge() {
    model(|| {
        let resource = resource();
        let [one, other] = [0, 1].map(|thread| resource.clone().recorder(thread));
        one.record(Event::Pass, 0, true);
        both(
            move || other.record(Event::Pass, SECOND, true),
            || one.record(Event::Pass, SECOND - 1, true),
        );
        let stats = resource.stats(SECOND);
        assert_eq!((stats.total.pass, stats.minute.pass), (3, 3));
    });
}

#[test]
fn a_request_that_ends_on_another_thread_does_not_overwrite_its_owners_counts() {
    model(|| {
        let resource = resource();
        let recorder = Arc::new(resource.clone().recorder(0));
        recorder.record(Event::Pass, 0, true);
        let visitor = recorder.clone();
        both(
            move || visitor.record(Event::Complete { rt: 3 }, 0, false),
            || recorder.record(Event::Complete { rt: 4 }, 0, true),
        );
        let total = resource.stats(0).total;
        assert_eq!((total.complete, total.rt_sum), (2, Duration::from_nanos(7)));
    });
}

#[test]
fn a_snapshot_does_not_lose_the_least_response_time() {
    model(|| {
        let resource = resource();
        let recorder = resource.clone().recorder(0);
        recorder.record(Event::Complete { rt: 9 }, 0, true);
        both(move || recorder.record(Event::Complete { rt: 2 }, 0, true), || resource.history(0));
        assert_eq!(resource.stats(0).total.min_rt, Some(Duration::from_nanos(2)));
    });
}

struct Deaf;

impl Observer for Deaf {
    fn refused(&self, _: &Request<'_>, _: bool) {}

    fn breaker_changed(&self, _: &Request<'_>, _: BreakerState) {}

    fn table_full(&self, _: Nanos) {}

    #[cfg(feature = "redis")]
    fn could_not_wait(&self) {}
}

/// One thread's way to some rules, each with its limit.
struct Caller(Vec<(Station, u32)>);

/// Two threads that share the state of `rules`.
fn callers<const N: usize>(rules: [Rule; N]) -> [Caller; 2] {
    let gate = |rule: Rule| {
        let limit = rule.limit().map_or(0, |limit| limit.amount);
        (Memory::default().gate(&rule, 1, Arc::new(Deaf)).unwrap(), limit)
    };
    let gates = rules.map(gate);
    let station = |(position, (gate, limit)): (u16, (Arc<dyn Gate>, u32))| {
        let (seat, role, precedence) = (Arc::default(), Role::Enforce, position.into());
        (Station { gate, seat, role, shadow: false, has_quota: false, precedence, position }, limit)
    };
    [(); 2].map(|()| Caller((0..).zip(gates.clone()).map(station).collect()))
}

impl Caller {
    fn enter(&self, now: Nanos, cost: u32) -> Option<Holds> {
        let claims: Vec<_> = self
            .0
            .iter()
            .map(|(station, limit)| Claim { station, key: 0, limit: *limit })
            .collect();
        let (resource, mut holds) = ("job".into(), Holds::new());
        let request = Request::past(now, cost, &resource);
        let mut chain = Chain::new(&request, &claims, &mut holds);
        chain.ask_next();
        chain.refusal.is_none().then_some(holds)
    }

    fn passes(&self, cost: u32) -> bool {
        self.enter(0, cost).is_some()
    }

    fn finish(&self, holds: Holds, outcome: Outcome) {
        let (resource, end) = ("job".into(), End::Ran { rt: 0, outcome: Some(outcome) });
        for hold in holds {
            let (station, _) = &self.0[usize::from(hold.position)];
            hold.release(station, &Request::past(0, 1, &resource), end);
        }
    }
}

#[test]
fn a_permit_is_spent_from_a_batch_or_called_back_but_not_both() {
    model(|| {
        let [lender, other] = callers([Limit::per_second(100).into()]);
        assert!(lender.passes(1), "and is lent a batch");
        let (all_the_rest, one_more) = both(move || other.passes(99), || lender.passes(1));
        assert_ne!(all_the_rest, one_more);
    });
}

#[test]
fn a_refusal_by_a_later_rule_hides_no_permit_of_an_earlier_one() {
    model(|| {
        let [one, other] = callers([Limit::per_second(2).into(), Limit::per_second(1).into()]);
        assert_eq!(both(move || other.passes(2), || one.passes(1)), (false, true));
    });
}

#[test]
fn two_threads_that_bring_one_new_key_share_its_allowance() {
    model(|| {
        let limit = Limit::per_second(1).by(Key::Resource).max_keys(1);
        let [one, other] = callers([limit.into()]);
        let (first, second) = both(move || other.passes(1), || one.passes(1));
        assert_ne!(first, second);
    });
}

#[test]
fn good_calls_in_a_batch_count_when_another_thread_judges_the_breaker() {
    model(|| {
        let [good, bad] = callers([Breaker::error_ratio(0.3).min_requests(3).into()]);
        let [first, second, third] = [&good, &good, &bad].map(|it| it.enter(0, 1).unwrap());
        good.finish(first, Outcome::Success);
        both(
            move || bad.finish(third, Outcome::Exception),
            || good.finish(second, Outcome::Success),
        );
        assert!(!good.passes(1), "one call in three was bad");
    });
}
