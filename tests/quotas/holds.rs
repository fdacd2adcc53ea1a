//! Lock-outs, breakers that are forced open, and an upstream's `Retry-After`.

use std::convert::Infallible;

use axum::body::Body;
use futures_util::StreamExt;
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{Breaker, BreakerState, Event, Outcome, Rules, SentinelLayer};

use crate::*;

#[test]
fn a_lock_out_begins_at_the_first_refusal_and_knocking_does_not_prolong_it() {
    for limit in
        [Limit::per_minute(5), Limit::per_minute(5).burst(5), Limit::per_minute(5).only_failures()]
    {
        let (sentinel, clock) = engine(each(limit).lock_out(secs(900)));
        assert_eq!([admitted(&sentinel, "ann", 5), admitted(&sentinel, "bob", 5)], [5, 5]);
        for left in [900, 600, 300] {
            assert_eq!(wait(enter(&sentinel, "ann")), secs(left));
            clock.advance(secs(300));
            assert_eq!(admitted(&sentinel, "bob", 5), 5);
        }
        assert_eq!(admitted(&sentinel, "ann", 5), 5);
    }
}

#[test]
fn a_lock_out_shows_in_the_quota_and_the_events_and_outlasts_a_reload() {
    let (sentinel, clock) = engine(each(Limit::per_minute(1)).lock_out(secs(900)));
    let mut events = sentinel.events();
    assert_eq!(admitted(&sentinel, "ann", 2), 1);
    assert!(
        matches!(events.next().now_or_never(), Some(Some(Event::Held { time, .. })) if time == secs(900))
    );
    clock.advance(secs(100));
    sentinel.reload(each(Limit::per_minute(9))).unwrap();
    assert_eq!(admitted(&sentinel, "bob", 1), 1);
    let quota =
        sentinel.call("job").key("user", "ann").with_quota().enter().unwrap_err().quota().unwrap();
    assert_eq!((quota.remaining(), quota.reset()), (0, secs(800)));
}

#[test]
fn a_cost_that_could_never_pass_locks_nobody_out() {
    let (sentinel, _) = engine(each(Limit::per_minute(5)).cost("tokens").lock_out(secs(900)));
    assert!(chat(&sentinel, 6).is_err() && chat(&sentinel, 5).is_ok());
}

#[test]
fn a_breaker_is_forced_open_until_it_is_released() {
    let (sentinel, clock) = engine(Breaker::error_count(5).name("rule"));
    let (breaker, mut events) = (sentinel.allowance("rule"), sentinel.breaker_events());
    assert_eq!(admitted(&sentinel, "ann", 100), 100);
    let running = sentinel.enter("job").unwrap();
    done(breaker.hold(Duration::MAX));
    running.finish(Outcome::Success);
    clock.advance(secs(86_400));
    assert_eq!(
        (admitted(&sentinel, "ann", 9), sentinel.rule_status()[0].breaker),
        (0, Some(BreakerState::Open))
    );
    done(breaker.release());
    assert_eq!(admitted(&sentinel, "ann", 9), 9);
    let states = [(); 2].map(|()| events.next().now_or_never().flatten().unwrap().state);
    assert_eq!(states, [BreakerState::Open, BreakerState::Closed]);
}

#[test]
fn held_keys_are_bounded_and_a_full_table_lets_none_off() {
    for limit in [Limit::per_second(1), Limit::per_second(1).pace(Duration::ZERO)] {
        let (sentinel, clock) = engine(each(limit).lock_out(secs(900)).max_keys(20));
        let users: Vec<_> = (0..100).map(|user| user.to_string()).collect();
        users[..50].iter().for_each(|user| _ = admitted(&sentinel, user, 2));
        users[50..].iter().for_each(|user| _ = done(allowance(&sentinel, user).hold(secs(900))));
        clock.advance(secs(899));
        assert_eq!(sentinel.rule_status()[0].keys, Some(20));
        assert!(users.iter().all(|user| admitted(&sentinel, user, 1) == 0));
        assert_eq!(admitted(&sentinel, "ann", 1), 1);
        clock.advance(secs(20));
        assert_eq!(sentinel.rule_status()[0].keys, Some(0));
        assert_eq!(admitted(&sentinel, "99", 1), 1);
    }
}

#[tokio::test]
async fn an_upstreams_retry_after_holds_that_host_up_to_a_cap() {
    for (status, retry_after, held) in [
        (429, "20", Some(20)),
        (503, " 20 ", Some(20)),
        (429, "99999999999999999999999", Some(60)),
        (429, "Sat, 02 Jan 2027 12:00:30 GMT", Some(30)),
        (429, "Sat, 02 Jan 2027 11:00:00 GMT", None),
        (429, "-5", None),
        (429, "soon", None),
        (301, "20", None),
    ] {
        let limit = Limit::per_second(100).by(Key::Resource).obey_retry_after(secs(60));
        let (sentinel, clock) = engine(Rules::builder().rule("*", limit));
        clock.set_date(date("2027-01-02T12:00Z"));
        let upstream = service_fn(move |_: Request<Body>| async move {
            Ok::<_, Infallible>(
                Response::builder()
                    .status(status)
                    .header("retry-after", retry_after)
                    .body(Body::empty())
                    .unwrap(),
            )
        });
        let client = SentinelLayer::with_sentinel(sentinel).for_http_client().layer(upstream);
        let refusal = async |url| {
            let error = client
                .clone()
                .oneshot(Request::get(url).body(Body::empty()).unwrap())
                .await
                .err()?;
            error.downcast::<Blocked>().unwrap().retry_after()
        };
        let waits = [
            refusal("http://a.test").await,
            refusal("http://a.test").await,
            refusal("http://b.test").await,
        ];
        assert_eq!(waits, [None, held.map(secs), None], "{retry_after}");
        clock.advance(secs(held.unwrap_or(0)));
        assert_eq!(refusal("http://a.test").await, None);
    }
}

#[test]
fn requests_that_may_yet_succeed_lock_nobody_out() {
    let (sentinel, _) = engine(each(Limit::per_minute(3).only_failures().lock_out(secs(900))));
    enter(&sentinel, "ann").unwrap().finish(Outcome::ClientError);
    let running = [(); 2].map(|()| enter(&sentinel, "ann").unwrap());
    assert_eq!(wait(enter(&sentinel, "ann")), secs(60));
    running.into_iter().for_each(|entry| entry.finish(Outcome::Success));

    let running = [(); 2].map(|()| enter(&sentinel, "ann").unwrap());
    running.into_iter().for_each(|entry| entry.finish(Outcome::ClientError));
    assert_eq!(wait(enter(&sentinel, "ann")), secs(900));
}

#[test]
fn resetting_a_closed_breaker_is_no_change_of_its_state() {
    let (sentinel, _) = engine(Breaker::error_count(1).name("rule"));
    let (breaker, mut events) = (sentinel.allowance("rule"), sentinel.breaker_events());
    done(breaker.reset());
    done(breaker.release());
    assert_eq!(events.next().now_or_never(), None);
}

#[test]
fn a_hold_finds_a_call_by_the_layers_ipv6_prefix() {
    let (sentinel, _) = engine(Limit::per_minute(5).by(Key::ClientIp).name("rule"));
    let _layer = SentinelLayer::with_sentinel(sentinel.clone()).ipv6_prefix(56);
    done(sentinel.allowance("rule").key("2001:db8:0:1::1").hold(secs(600)));
    let neighbour = "2001:db8:0:2::1".parse().unwrap();
    assert_eq!(wait(sentinel.call("job").client_ip(neighbour).enter()), secs(600));
}

#[test]
fn calls_that_wait_for_their_turns_sit_out_a_retry_after() {
    let limit = Limit::per_second(10).by(Key::Resource).pace(secs(2)).obey_retry_after(secs(60));
    let (sentinel, clock) = engine(limit);
    let mut first = sentinel.enter("provider").unwrap();
    let mut second = Box::pin(sentinel.call("provider").enter_async());
    assert!((&mut second).now_or_never().is_none());

    let reply = Response::builder().status(429).header("retry-after", "1").body(()).unwrap();
    first.record_reply(reply.status(), reply.headers());
    clock.advance(secs(1) - Duration::from_millis(1));
    assert!((&mut second).now_or_never().is_none());
    clock.advance(Duration::from_millis(101));
    assert!(second.now_or_never().unwrap().is_ok());
}
