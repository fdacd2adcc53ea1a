//! Limits in flight, token buckets and paced rates, across replicas.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_sentinel::{Entry, Key, Limit, Sentinel};

use crate::faults::is_reported;
use crate::server::Server;
use crate::{admitted, connected, engine, eventually, replicas, store};

const MINUTE: Duration = Duration::from_secs(60);

fn by_user(limit: Limit) -> Limit {
    limit.by(Key::named("user")).name("rule")
}

async fn hold(sentinel: &Sentinel, user: &str, calls: usize) -> Vec<Entry> {
    join_all((0..calls).map(|_| sentinel.call("api").key("user", user).enter_async()))
        .await
        .into_iter()
        .flatten()
        .collect()
}

/// What Redis has, once it has heard all that this replica has to tell.
async fn used(sentinel: &Sentinel, user: &str) -> u64 {
    sentinel.allowance("rule").key(user).peek().await.unwrap().used
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_are_shared_for_each_key_also_without_room_in_the_table() {
    for max_keys in [1000, 1] {
        let server = Server::new();
        let [a, b] =
            replicas(by_user(Limit::in_flight(5)).max_keys(max_keys), || store(&server.url()))
                .await;
        let _others = (hold(&a, "bob", 1).await, hold(&b, "bob", 1).await);
        let (mut first, second) = (hold(&a, "ann", 3).await, hold(&b, "ann", 9).await);
        assert_eq!((first.len(), second.len()), (3, 2));

        first.truncate(1);
        used(&a, "ann").await;
        assert_eq!(hold(&b, "ann", 9).await.len(), 2);
        drop((first, second));
        eventually("all were given back", || server.allowances().len() == 1).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_are_renewed_while_they_are_held_and_lapse_when_their_replica_dies() {
    let server = Server::new();
    let (limit, url) = (by_user(Limit::in_flight(5)).cluster(), server.url());
    let [a, b] = [(); 2].map(|()| engine(limit.clone(), store(&url)));
    let _kept = hold(&a, "ann", 2).await;
    let dies = move || {
        tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(async { std::mem::forget(hold(&engine(limit, store(&url)), "ann", 3).await) })
    };
    tokio::task::spawn_blocking(dies).await.unwrap();
    assert_eq!(hold(&b, "ann", 9).await.len(), 0);

    sleep(Duration::from_secs(11)).await;
    assert_eq!(hold(&b, "ann", 9).await.len(), 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_are_shared_out_in_an_outage_and_a_server_that_lost_them_is_told_again() {
    let mut server = Server::new();
    let [a, b] = replicas(by_user(Limit::in_flight(10)), || store(&server.url())).await;
    let _before = (hold(&b, "ann", 3).await, hold(&a, "ann", 1).await);
    server.stop();
    eventually("it noticed", || is_reported(&a)).await;
    let during = hold(&a, "ann", 9).await;
    assert_eq!(during.len(), 3);

    server.start();
    connected(&a).await;
    for _ in 0..100 {
        if used(&a, "ann").await == 7 {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("Redis never knew of all seven");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slot_that_is_freed_in_an_outage_can_be_taken_again() {
    let mut server = Server::new();
    let [a] = replicas(Limit::in_flight(1), || store(&server.url())).await;
    let slot = hold(&a, "", 1).await;
    server.stop();
    drop(slot);
    eventually("it noticed", || is_reported(&a)).await;
    assert_eq!(hold(&a, "", 9).await.len(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_paced_rule_in_shadow_mode_counts_the_turns_that_are_too_far_off() {
    let server = Server::new();
    let [a, b] =
        replicas(Limit::per_minute(1).pace(MINUTE * 5 / 2).shadow(), || store(&server.url())).await;
    assert_eq!(admitted(&a, "", 2).await + admitted(&b, "", 5).await, 7);
    assert_eq!(b.rule_status()[0].refused_in_shadow, 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_queue_gets_the_slots_that_another_replica_frees_by_priority() {
    let server = Server::new();
    let limit = Limit::in_flight(1).queue(MINUTE).priority(Key::named("user"), ["top"]);
    let [a, b] = replicas(limit, || store(&server.url())).await;
    let slot = hold(&a, "", 1).await;
    let (mut low, mut top) = (hold(&b, "low", 1).boxed(), hold(&b, "top", 1).boxed());
    let both = futures_util::future::select(&mut low, &mut top);
    assert!(tokio::time::timeout(Duration::from_millis(300), both).await.is_err());

    drop(slot);
    let slot =
        tokio::select! { biased; _ = &mut low => panic!("it went first"), slot = top => slot };
    assert_eq!(slot.len(), 1);
    drop(slot);
    assert_eq!(low.await.len(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bucket_is_shared_and_an_operator_can_see_reset_and_hold_it() {
    let server = Server::new();
    let [a, b] = replicas(by_user(Limit::per_hour(1).burst(5)), || store(&server.url())).await;
    assert_eq!((admitted(&a, "ann", 3).await, hold(&b, "ann", 9).await.len()), (3, 2));
    let wait = a.call("api").key("user", "ann").enter_async().await.unwrap_err().retry_after();
    assert!((59 * MINUTE..=60 * MINUTE).contains(&wait.unwrap()), "{wait:?}");
    assert_eq!((used(&a, "ann").await, admitted(&a, "bob", 9).await), (5, 5));

    b.allowance("rule").key("ann").reset().await.unwrap();
    assert_eq!(admitted(&b, "ann", 9).await, 5);
    b.allowance("rule").key("cat").hold(MINUTE).await.unwrap();
    assert_eq!(admitted(&a, "cat", 1).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bucket_is_shared_out_in_an_outage_and_redis_learns_of_it() {
    let mut server = Server::with(&["--appendonly", "yes"]);
    let [a, b] = replicas(by_user(Limit::per_hour(1).burst(10)), || store(&server.url())).await;
    assert_eq!(admitted(&a, "ann", 4).await, 4);
    server.stop();
    assert_eq!(admitted(&a, "ann", 9).await, 3);

    server.start();
    connected(&a).await;
    connected(&b).await;
    assert_eq!((used(&a, "ann").await, admitted(&b, "ann", 9).await), (7, 3));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bucket_keeps_what_was_taken_through_a_change_of_plan_or_rate() {
    let server = Server::new();
    let limit = |amount| by_user(Limit::per_hour(amount).burst(10)).cluster();
    for (user, before, after) in [("faster", 10, 100), ("slower", 100, 10)] {
        assert_eq!(admitted(&engine(limit(before), store(&server.url())), user, 4).await, 4);
        assert_eq!(admitted(&engine(limit(after), store(&server.url())), user, 20).await, 6);
    }
    let sentinel = engine(limit(10), store(&server.url()));
    assert_eq!(admitted(&sentinel, "ann", 20).await, 10);
    sentinel.reload(limit(10).tier(100, ["ann"])).unwrap();
    assert_eq!(admitted(&sentinel, "ann", 200).await, 90);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_surplus_comes_back_during_an_outage() {
    for limit in [Limit::per_day(10_000), Limit::per_day(10_000).burst(10_000)] {
        let mut server = Server::new();
        let builder = Sentinel::builder(limit.cost("tokens").cluster()).number("tokens");
        let sentinel = builder.redis(store(&server.url())).build().unwrap();
        let reserve = |tokens| sentinel.call("api").number("tokens", tokens).enter_async();
        let mut entry = reserve(9000).await.unwrap();
        server.stop();
        eventually("it noticed", || is_reported(&sentinel)).await;
        for _ in 0..20 {
            entry.settle("tokens", 100);
            entry = reserve(2000).await.unwrap();
        }
        assert!(reserve(7000).await.is_err());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_take_turns_at_one_pace() {
    for rate in [20, 500] {
        let server = Server::new();
        let all: [_; 3] =
            replicas(Limit::per_second(rate).pace(MINUTE), || store(&server.url())).await;
        let start = Instant::now();
        let call = async |it: &Sentinel| {
            it.call("api").enter_async().await.map(|_| start.elapsed()).unwrap()
        };
        let mut times = join_all(all.iter().cycle().take(rate as usize).map(call)).await;
        times.sort();
        for (turn, time) in (0..).zip(times) {
            assert!(
                time + Duration::from_millis(1) >= turn * Duration::from_secs(1) / rate as u32,
                "{rate}: {turn} at {time:?}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_turn_that_is_too_far_off_is_refused_and_one_that_is_given_up_goes_to_the_next() {
    let server = Server::new();
    let [a, b] =
        replicas(Limit::per_minute(1).pace(MINUTE + MINUTE / 2), || store(&server.url())).await;
    assert_eq!(admitted(&a, "", 1).await, 1);
    assert!(tokio::time::timeout(Duration::from_millis(300), admitted(&a, "", 1)).await.is_err());

    let waiter = waiting(&b).await;
    assert_eq!(admitted(&a, "", 1).await, 0);
    drop(waiter);
    drop(waiting(&a).await);
}

/// A call that is in the queue. It is made again while a turn that was given up is on its way back.
async fn waiting(sentinel: &Sentinel) -> impl Future<Output = usize> {
    for _ in 0..200 {
        let mut call = Box::pin(admitted(sentinel, "", 1));
        match tokio::time::timeout(Duration::from_millis(500), &mut call).await {
            Ok(admitted) => assert_eq!(admitted, 0),
            Err(_) => return call,
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never got a turn");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_turn_that_is_given_up_before_a_later_one_goes_to_another_replica() {
    let server = Server::new();
    let [a, b, c] =
        replicas(Limit::per_minute(1).pace(2 * MINUTE + MINUTE / 2), || store(&server.url())).await;
    assert_eq!(admitted(&a, "", 1).await, 1);
    let (first, _second) = (waiting(&a).await, waiting(&b).await);
    assert_eq!(admitted(&c, "", 1).await, 0);

    drop(first);
    let _instead = waiting(&c).await;
    assert_eq!(admitted(&a, "", 1).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bucket_refills_at_a_new_rate_from_a_refused_request_on() {
    let server = Server::new();
    let rule =
        |seconds| Limit::rate(3, Duration::from_secs(seconds)).burst(3).name("rule").cluster();
    let old = engine(rule(6), store(&server.url()));
    assert_eq!(admitted(&old, "", 3).await, 3);
    let start = || engine(rule(3600), store(&server.url()));
    assert_eq!(admitted(&start(), "", 1).await, 0);
    sleep(Duration::from_millis(2500)).await;
    assert_eq!(admitted(&start(), "", 3).await, 0);
}
