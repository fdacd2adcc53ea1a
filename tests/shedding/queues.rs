//! Waiting for a slot.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower_sentinel::{
    Adaptive, Blocked, Breaker, Entry, IntoRules, Key, Limit, ManualClock, Rules, Sentinel,
};

use crate::ms;

fn engine(rules: impl IntoRules) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    (
        Sentinel::builder(rules).key("plan").key("tenant").clock(clock.clone()).build().unwrap(),
        clock,
    )
}

struct Caller<'a>(BoxFuture<'a, Result<Entry, Blocked>>);

impl Caller<'_> {
    fn poll(&mut self) -> Option<Result<Entry, Blocked>> {
        (&mut self.0).now_or_never()
    }
}

/// A call of a tenant, whose name is its plan too.
fn call<'a>(sentinel: &'a Sentinel, tenant: &'a str) -> Caller<'a> {
    Caller(sentinel.call("job").key("plan", tenant).key("tenant", tenant).enter_async().boxed())
}

#[track_caller]
fn waiter<'a>(sentinel: &'a Sentinel, tenant: &'a str) -> Caller<'a> {
    let mut caller = call(sentinel, tenant);
    assert!(caller.poll().is_none());
    caller
}

#[track_caller]
fn running(sentinel: &Sentinel, tenant: &str) -> Entry {
    call(sentinel, tenant).poll().unwrap().unwrap()
}

/// The order in which waiters of these tenants get one slot.
fn order(limit: Limit, tenants: &[&str]) -> Vec<usize> {
    let (sentinel, _) = engine(limit.queue(ms(500)));
    let mut slot = Some(running(&sentinel, tenants[0]));
    let mut waiters: Vec<_> = tenants.iter().map(|it| Some(waiter(&sentinel, it))).collect();
    let mut next = || {
        slot = None;
        let polled = waiters.iter_mut().map(|it| it.as_mut()?.poll());
        let (at, entry) = polled.enumerate().find_map(|(at, it)| Some((at, it?))).unwrap();
        (slot, waiters[at]) = (Some(entry.unwrap()), None);
        at
    };
    tenants.iter().map(|_| next()).collect()
}

#[test]
fn waiters_go_in_order_by_priority_or_in_turn() {
    let (limit, tenants) = (Limit::in_flight(1), ["a", "a", "a", "b", "b", "c"]);
    assert_eq!(order(limit.clone(), &tenants), [0, 1, 2, 3, 4, 5]);
    assert_eq!(
        order(limit.clone().priority(Key::named("plan"), ["c", "b"]), &tenants),
        [5, 3, 4, 0, 1, 2]
    );
    assert_eq!(order(limit.fair(Key::named("tenant")), &tenants), [3, 5, 0, 4, 1, 2]);
}

#[test]
fn a_waiter_is_refused_when_its_time_is_up_and_has_spent_nothing() {
    let rules = Rules::builder()
        .rule("*", Limit::per_hour(2))
        .rule("*", Limit::in_flight(1).queue(ms(500)).name("slots"));
    let (sentinel, clock) = engine(rules);
    let (slot, mut late) = (running(&sentinel, "a"), waiter(&sentinel, "a"));
    clock.advance(ms(499));
    assert!(late.poll().is_none() && sentinel.enter("job").is_err());
    clock.advance(ms(1));
    assert_eq!(late.poll().unwrap().unwrap_err().rule(), "slots");
    drop(slot);
    assert!(sentinel.enter("job").is_ok());
    let total = sentinel.stats("job").total;
    assert_eq!((total.pass, total.block), (2, 2));
}

#[test]
fn the_slot_of_a_waiter_that_gives_up_goes_to_the_next_even_if_it_was_granted() {
    let (sentinel, _) = engine(Limit::in_flight(1).queue(ms(500)));
    let slot = running(&sentinel, "a");
    let [first, second, mut third] = [(); 3].map(|()| waiter(&sentinel, "a"));
    drop((first, slot, second));
    drop(third.poll().unwrap().unwrap());
    assert_eq!(sentinel.rule_status()[0].used, Some(0));
}

#[test]
fn a_full_queue_drops_its_least_deserving_waiter() {
    let (sentinel, _) =
        engine(Limit::in_flight(1).queue(ms(500)).priority(Key::named("plan"), ["top"]));
    let slot = running(&sentinel, "free");
    let mut waiters: Vec<_> = (0..10_000).map(|_| waiter(&sentinel, "free")).collect();
    assert!(call(&sentinel, "free").poll().unwrap().is_err());
    let mut top = waiter(&sentinel, "top");
    assert!(waiters[9_999].poll().unwrap().is_err() && waiters[9_998].poll().is_none());
    drop(slot);
    assert!(top.poll().unwrap().is_ok());
}

#[test]
fn a_paced_rule_with_no_turn_left_gives_that_of_a_lower_priority() {
    let (sentinel, clock) =
        engine(Limit::per_second(10).pace(ms(200)).priority(Key::named("plan"), ["top"]));
    drop(running(&sentinel, "free"));
    let [mut first, mut second, mut top] = ["free", "free", "top"].map(|it| waiter(&sentinel, it));
    assert!(second.poll().unwrap().is_err());
    clock.advance(ms(100));
    assert!(first.poll().is_none() && top.poll().unwrap().is_ok());
    clock.advance(ms(100));
    assert!(first.poll().unwrap().is_ok());
}

#[test]
fn a_tenants_waiters_do_not_sit_on_everybodys_slots() {
    for shared in [Limit::in_flight(2), Limit::in_flight(2).queue(ms(500))] {
        let own = Limit::in_flight(1).by(Key::named("tenant")).queue(ms(500));
        let (sentinel, _) = engine(Rules::builder().rule("*", shared).rule("*", own));
        let (slot, mut waiters) =
            (running(&sentinel, "a"), [(); 5].map(|()| waiter(&sentinel, "a")));
        let _other = running(&sentinel, "b");
        drop(slot);
        let _next = waiters[0].poll().unwrap().unwrap();
        assert!(waiters[1].poll().is_none());
        assert_eq!(sentinel.rule_status()[0].used, Some(2));
    }
}

#[test]
fn waiters_outlast_a_reload() {
    let (sentinel, _) = engine(Limit::in_flight(1).queue(ms(500)));
    let (slot, mut next) = (running(&sentinel, "a"), waiter(&sentinel, "a"));
    sentinel.reload(Limit::in_flight(1)).unwrap();
    drop(slot);
    assert!(sentinel.enter("job").is_err() && next.poll().unwrap().is_ok());
}

#[test]
fn waiters_go_by_the_limit_that_a_reload_brings() {
    for (reloaded, starts) in [
        (Limit::in_flight(3).queue(ms(500)), 2),
        (Limit::in_flight(1), 0),
        (Limit::in_flight(1).shadow(), 4),
    ] {
        let (sentinel, _) = engine(Limit::in_flight(2).queue(ms(500)));
        let (slot, _other) = (running(&sentinel, "a"), running(&sentinel, "a"));
        let mut waiters = [(); 4].map(|()| waiter(&sentinel, "a"));
        sentinel.reload(reloaded).unwrap();
        drop(slot);
        let started: Vec<_> = waiters.iter_mut().filter_map(Caller::poll).flatten().collect();
        assert_eq!(started.len(), starts);
    }
}

#[test]
fn a_reload_gives_no_waiter_the_limit_of_another_tier() {
    let limit = Limit::in_flight(1).tier_by(Key::named("plan")).tier(10, ["gold"]).queue(ms(500));
    let (sentinel, _) = engine(limit.clone());
    let (_slot, mut free) = (running(&sentinel, "free"), waiter(&sentinel, "free"));
    sentinel.reload(limit).unwrap();
    let _gold = running(&sentinel, "gold");
    assert!(free.poll().is_none());
}

#[test]
fn the_waiters_of_one_route_leave_the_slots_of_all_to_others() {
    for narrow in [Limit::in_flight(1).queue(ms(5000)), Limit::per_second(10).pace(ms(5000))] {
        for wide in [Limit::in_flight(3), Limit::in_flight(3).queue(ms(100))] {
            let (sentinel, _) =
                engine(Rules::builder().rule("*", wide).rule("job", narrow.clone()));
            let (_slot, _waiters) =
                (running(&sentinel, "a"), [(); 20].map(|()| waiter(&sentinel, "a")));
            assert!(sentinel.enter("other").is_ok());
        }
    }
}

#[test]
fn waiters_do_not_get_past_a_breaker_that_has_opened() {
    let (sentinel, _) = engine(
        Rules::builder()
            .rule("*", Breaker::error_streak(1))
            .rule("*", Limit::in_flight(1).queue(ms(500))),
    );
    let (slot, mut next) = (running(&sentinel, "a"), waiter(&sentinel, "a"));
    slot.finish(tower_sentinel::Outcome::Exception);
    assert!(next.poll().unwrap().is_err());
}

#[test]
fn fairness_goes_by_the_time_for_which_slots_are_held() {
    let (sentinel, clock) = engine(Limit::in_flight(1).queue(ms(500)).fair(Key::named("tenant")));
    for tenant in ["slow", "quick", "quick", "quick", "quick", "quick"].repeat(50) {
        let _slot = running(&sentinel, tenant);
        clock.advance(ms(if tenant == "slow" { 1000 } else { 10 }));
    }
    let (slot, mut slow) = (running(&sentinel, "other"), waiter(&sentinel, "slow"));
    let mut quick = waiter(&sentinel, "quick");
    drop(slot);
    assert!(slow.poll().is_none() && quick.poll().unwrap().is_ok());
}

#[test]
fn a_wait_is_no_part_of_a_slow_call_but_a_hang_after_it_is() {
    let breaker = Breaker::slow_ratio(0.0, ms(200)).min_requests(1);
    let (sentinel, clock) =
        engine(Rules::builder().rule("*", breaker).rule("*", Limit::per_second(2).pace(ms(5000))));
    drop(running(&sentinel, "a"));
    let mut first = waiter(&sentinel, "a");
    clock.advance(ms(500));
    let (_second, _hung) = (waiter(&sentinel, "a"), first.poll().unwrap().unwrap());
    clock.advance(ms(150));
    let _third = waiter(&sentinel, "a");
    clock.advance(ms(100));
    assert!(call(&sentinel, "a").poll().unwrap().is_err());
}

#[tokio::test]
async fn a_wait_for_a_turn_is_no_lag_of_the_executor() {
    let rules = Rules::builder()
        .rule("*", Adaptive::new())
        .rule("job", Limit::per_second(1).pace(ms(600_000)));
    let (sentinel, clock) = engine(rules);
    let call = |sentinel: Sentinel, clock: ManualClock| async move {
        sentinel.call("other").enter_async().await.map(|_entry| clock.advance(ms(2))).is_ok()
    };
    let mut waiters = Vec::new();
    drop(running(&sentinel, "a"));
    for _ in 0..3 {
        // Bursts like this are admitted, and make the rule look closely.
        let burst: tokio::task::JoinSet<_> =
            (0..100).map(|_| call(sentinel.clone(), clock.clone())).collect();
        assert!(burst.join_all().await.into_iter().all(|is_served| is_served));
        waiters.extend((0..100).map(|_| waiter(&sentinel, "a")));
        clock.advance(ms(50));
    }
}

#[tokio::test]
async fn waiters_are_paced_from_the_end_of_a_hold() {
    for is_released in [false, true] {
        let (sentinel, clock) = engine(Limit::per_second(10).pace(ms(5000)).name("paced"));
        drop(running(&sentinel, "a"));
        let mut waiters: Vec<_> = (0..40).map(|_| waiter(&sentinel, "a")).collect();
        sentinel.allowance("paced").hold(ms(if is_released { 4000 } else { 3000 })).await.unwrap();
        clock.advance(ms(3000));
        if is_released {
            sentinel.allowance("paced").release().await.unwrap();
        }
        assert_eq!(waiters.iter_mut().filter_map(Caller::poll).flatten().count(), 1);
    }
}

#[test]
fn a_waiter_that_loses_its_turn_is_told_when_there_is_another() {
    let (sentinel, _) =
        engine(Limit::per_minute(1).pace(ms(60_000)).priority(Key::named("plan"), ["top"]));
    let (_first, mut low) = (running(&sentinel, "low"), waiter(&sentinel, "low"));
    let _top = waiter(&sentinel, "top");
    assert_eq!(low.poll().unwrap().unwrap_err().retry_after(), Some(ms(60_000)));
}

#[test]
fn a_key_that_leaves_the_overflow_comes_after_its_waiters() {
    let (sentinel, clock) =
        engine(Limit::per_second(1).pace(ms(60_000)).by(Key::named("tenant")).max_keys(1));
    drop((running(&sentinel, "other"), running(&sentinel, "a")));
    let mut waiters: Vec<_> = (0..30).map(|_| waiter(&sentinel, "a")).collect();
    for _ in 0..40 {
        clock.advance(ms(1000));
        let before = waiters.len();
        waiters.retain_mut(|it| it.poll().is_none());
        assert_eq!(before - waiters.len(), 1);
        waiters.push(waiter(&sentinel, "a"));
    }
    assert_eq!(sentinel.rule_status()[0].keys, Some(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_queue_and_give_up_never_exceed_a_limit_or_leak_a_slot() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    let own = Limit::in_flight(2).by(Key::named("tenant")).queue(ms(3));
    let shared = Limit::in_flight(3).queue(ms(5)).fair(Key::named("tenant"));
    let sentinel = Sentinel::builder(Rules::builder().rule("*", shared).rule("*", own))
        .key("tenant")
        .build()
        .unwrap();
    let inside = Arc::new(AtomicU32::new(0));
    let caller = |seed| {
        let (sentinel, inside, mut random) =
            (sentinel.clone(), inside.clone(), fastrand::Rng::with_seed(seed));
        async move {
            for _ in 0..500 {
                let mut call = call(&sentinel, ["a", "b", "c"][random.usize(..3)]);
                let entered = if random.bool() { Some(call.0.await) } else { call.poll() };
                if let Some(Ok(_entry)) = entered {
                    assert!(inside.fetch_add(1, SeqCst) < 3);
                    tokio::task::yield_now().await;
                    inside.fetch_sub(1, SeqCst);
                }
            }
        }
    };
    (0..16).map(caller).collect::<tokio::task::JoinSet<_>>().join_all().await;
    assert_eq!(sentinel.rule_status()[0].used, Some(0));
    drop([running(&sentinel, "a"), running(&sentinel, "a"), running(&sentinel, "b")]);
}

#[test]
fn settings_without_a_meaning_are_errors() {
    let key = || Key::named("plan");
    for (field, limit) in [
        ("queue", Limit::per_second(1).queue(ms(1))),
        ("queue", Limit::in_flight(1).queue(ms(0))),
        ("fair", Limit::per_second(1).fair(key())),
        ("priority", Limit::per_second(1).pace(ms(0)).priority(key(), ["a"])),
        ("priority", Limit::in_flight(1).priority(key(), ["a", "a"])),
    ] {
        assert_eq!(limit.into_rules().unwrap_err().field(), field);
    }
}
