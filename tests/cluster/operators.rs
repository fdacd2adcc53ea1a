//! Plans, settlement, calendars and holds across replicas.

use std::time::{Duration, SystemTime};

use tower_sentinel::{
    AllowanceErrorKind, AllowanceHandle, Blocked, Entry, Key, Limit, ManualClock, Outcome, Rules,
    Sentinel,
};

use crate::server::Server;
use crate::{admitted, store};

const HOUR: Duration = Duration::from_secs(3600);

/// Each on a clock of its own, so that a test says how much time passes for a replica.
struct Replica(Sentinel, ManualClock);

fn replicas<const N: usize>(server: &Server, limit: &Limit) -> [Replica; N] {
    [(); N].map(|()| {
        let (limit, clock) =
            (limit.clone().by(Key::named("user")).name("rule").cluster(), ManualClock::new());
        let builder = Sentinel::builder(limit)
            .key("user")
            .number("tokens")
            .number("rpm")
            .clock(clock.clone());
        Replica(builder.redis(store(&server.url())).build().unwrap(), clock)
    })
}

impl Replica {
    fn ann(&self) -> AllowanceHandle {
        self.0.allowance("rule").key("ann")
    }

    async fn chat(&self, estimate: u64) -> Result<Entry, Blocked> {
        self.0.call("api").key("user", "ann").number("tokens", estimate).enter_async().await
    }

    async fn a_second_later(&self, calls: usize) -> usize {
        self.1.advance(Duration::from_millis(999));
        admitted(&self.0, "ann", calls).await
    }

    async fn used(&self) -> u64 {
        self.ann().peek().await.unwrap().used
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn changes_reach_a_replica_that_has_spent_the_limit_itself_and_cached_the_refusal() {
    for limit in [Limit::per_day(20), Limit::per_calendar_month(20)] {
        let server = Server::new();
        let [busy, support] = replicas(&server, &limit);
        assert_eq!((support.used().await, server.allowances().len()), (0, 0));
        assert_eq!(admitted(&busy.0, "ann", 30).await, 20);
        assert_eq!(support.ann().adjust(-5).await.unwrap().remaining, 5);
        assert_eq!(busy.a_second_later(30).await, 5);
        support.ann().reset().await.unwrap();
        assert_eq!(busy.a_second_later(8).await, 8);
        assert!(support.ann().hold(HOUR).await.unwrap().held_for.is_some());
        assert_eq!(busy.a_second_later(8).await, 0);
        support.ann().release().await.unwrap();
        support.ann().adjust(10).await.unwrap();
        assert_eq!(busy.a_second_later(8).await, 2);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_neither_outlasts_a_hold_nor_shows_in_a_peek() {
    let server = Server::new();
    let limit = Limit::per_day(100_000).by(Key::named("user")).name("rule").cluster();
    let [busy, support] = [(); 2].map(|()| crate::engine(limit.clone(), store(&server.url())));
    let ann = support.allowance("rule").key("ann");
    assert_eq!(admitted(&busy, "ann", 200).await, 200);
    assert!(busy.cluster_status().unwrap().calls < 50, "there was no lease");
    assert_eq!(ann.peek().await.unwrap().used, 200);

    assert_eq!(admitted(&busy, "ann", 200).await, 200);
    ann.reset().await.unwrap();
    ann.adjust(70).await.unwrap();
    ann.hold(HOUR).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((admitted(&busy, "ann", 9).await, ann.peek().await.unwrap().used), (0, 70));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_surplus_and_a_debt_are_the_whole_clusters() {
    let server = Server::new();
    let [a, b] = replicas(&server, &Limit::per_hour(1000).cost("tokens"));
    let mut entry = a.chat(900).await.unwrap();
    assert!(b.chat(200).await.is_err());
    for actual in [100, 400, 250, 3500] {
        entry.settle("tokens", actual);
        assert_eq!([a.used().await, b.used().await], [actual; 2]);
    }
    let wait = b.chat(0).await.unwrap_err().retry_after().unwrap();
    assert_eq!(wait.as_secs().div_ceil(60), 3 * 60);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn large_amounts_are_exact_and_a_peek_knows_the_last_one() {
    let server = Server::new();
    let [a, b] = replicas(&server, &Limit::per_day(5).cost("tokens").amount("rpm"));
    let most = 1 << 53;
    for (replica, cost, passes) in
        [(&a, most - 9, true), (&b, 10, false), (&b, 8, true), (&a, 2, false)]
    {
        let call =
            replica.0.call("api").key("user", "ann").number("rpm", most).number("tokens", cost);
        assert_eq!(call.enter_async().await.is_ok(), passes);
    }
    let [fresh] = replicas(&server, &Limit::per_day(5).cost("tokens").amount("rpm"));
    let status = fresh.ann().peek().await.unwrap();
    assert_eq!((status.limit, status.remaining), (most, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn unnamed_rules_for_requests_and_for_tokens_count_apart() {
    let server = Server::new();
    let rules = Rules::builder()
        .rule("*", Limit::per_day(1000).cost("tokens").cluster())
        .rule("*", Limit::per_day(3).cluster());
    let sentinel =
        Sentinel::builder(rules).number("tokens").redis(store(&server.url())).build().unwrap();
    for passes in [true, true, true, false] {
        assert_eq!(sentinel.call("api").number("tokens", 30).enter_async().await.is_ok(), passes);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_calendar_goes_by_the_date_of_redis_whatever_the_replicas_say() {
    let server = Server::new();
    let [a, b] = replicas(&server, &Limit::per_calendar_month(3));
    b.1.set_date(SystemTime::now() + 24 * 400 * HOUR);
    assert_eq!([admitted(&a.0, "ann", 2).await, admitted(&b.0, "ann", 2).await], [2, 1]);
    let now = jiff::Timestamp::now();
    let end = now + b.chat(1).await.unwrap_err().retry_after().unwrap() + Duration::from_secs(30);
    assert_eq!(end.strftime("%d %H:%M").to_string(), "01 00:00");
    let lifetime: i64 = server.run(&format!("TTL {}", server.allowances()[0]));
    assert!((end.as_second() - now.as_second() - lifetime).abs() < 60);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lock_out_holds_on_every_replica_and_through_an_outage() {
    let mut server = Server::new();
    let [a, b] = replicas(&server, &Limit::per_minute(3).lock_out(HOUR));
    assert_eq!(admitted(&a.0, "ann", 4).await, 3);
    assert!(a.ann().peek().await.unwrap().held_for.is_some());
    assert!(b.chat(1).await.unwrap_err().retry_after().unwrap() > HOUR / 2);
    b.ann().reset().await.unwrap();
    assert_eq!(a.a_second_later(4).await, 3);

    server.stop();
    assert_eq!(a.ann().peek().await.unwrap_err().kind(), AllowanceErrorKind::Unavailable);
    a.1.advance(HOUR / 2);
    assert_eq!(admitted(&a.0, "ann", 1).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_settlement_during_a_pause_of_redis_counts_once() {
    let server = Server::new();
    let limit = Limit::per_hour(1000).cost("tokens").name("rule").cluster();
    let store = store(&server.url()).deadline(Duration::from_millis(300));
    let sentinel = Sentinel::builder(limit).number("tokens").redis(store).build().unwrap();
    crate::connected(&sentinel).await;
    let mut entry = sentinel.call("api").number("tokens", 10).enter_async().await.unwrap();
    server.signal("-STOP");
    entry.settle("tokens", 200);
    crate::eventually("a fault began", || !sentinel.cluster_status().unwrap().connected).await;
    entry.settle("tokens", 300);
    server.signal("-CONT");
    crate::connected(&sentinel).await;
    assert_eq!(sentinel.allowance("rule").peek().await.unwrap().used, 300);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_action_that_fails_is_not_made_later_but_a_settlement_beside_it_is() {
    let mut server = Server::with(&["--appendonly", "yes"]);
    let limit = Limit::per_hour(1000).cost("tokens").name("rule").cluster();
    let sentinel =
        Sentinel::builder(limit).number("tokens").redis(store(&server.url())).build().unwrap();
    let mut entry = sentinel.call("api").number("tokens", 10).enter_async().await.unwrap();
    server.stop();
    entry.settle("tokens", 200);
    sentinel.allowance("rule").adjust(500).await.unwrap_err();
    crate::eventually("a fault began", || !sentinel.cluster_status().unwrap().connected).await;
    server.start();
    crate::connected(&sentinel).await;
    assert_eq!(sentinel.allowance("rule").peek().await.unwrap().used, 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_has_not_heard_of_a_reset_locks_nobody_out() {
    let server = Server::new();
    let [a, b] = replicas(&server, &Limit::per_hour(2).lock_out(HOUR));
    assert_eq!(admitted(&a.0, "ann", 2).await, 2);
    b.ann().reset().await.unwrap();
    assert_eq!(admitted(&a.0, "ann", 3).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_that_succeeds_on_another_replica_leaves_no_lock_out() {
    let holds = [1, 2, 3].map(|hours| (Outcome::Success, Some(hours * HOUR)));
    for (outcome, hold) in
        [(Outcome::Success, None), (Outcome::ClientError, None)].into_iter().chain(holds)
    {
        let server = Server::new();
        let [a, b] = replicas(&server, &Limit::per_hour(2).only_failures().lock_out(2 * HOUR));
        let enter = async |it: &Replica| it.0.call("api").key("user", "ann").enter_async().await;
        let [on_a, on_b] = [&a, &b].map(|it| it.0.allowance("rule").key("ann"));
        enter(&a).await.unwrap().finish(Outcome::ClientError);
        let running = enter(&a).await.unwrap();
        assert!(enter(&b).await.is_err());
        on_b.peek().await.unwrap();
        if let Some(time) = hold {
            on_b.hold(time).await.unwrap();
        }

        running.finish(outcome);
        let is_held = on_a.peek().await.unwrap().held_for.is_some();
        assert_eq!(is_held, outcome != Outcome::Success || hold.is_some());
        b.1.advance(Duration::from_secs(1));
        assert_eq!(enter(&b).await.is_err(), is_held);
    }
}
