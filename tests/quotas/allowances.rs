//! An operator's handle on one allowance.

use axum::extract::connect_info::ConnectInfo;
use axum::{Router, body::Body, routing::get};
use tower::ServiceExt;
use tower_sentinel::{
    AllowanceErrorKind, Breaker, BreakerState, Deny, Outcome, Rules, SentinelLayer,
};

use crate::*;

#[test]
fn a_peek_spends_nothing_makes_no_key_and_counts_nowhere() {
    let (sentinel, clock) = engine(each(Limit::per_minute(5)));
    assert_eq!(admitted(&sentinel, "ann", 2), 2);
    clock.advance(secs(10));
    let before = (sentinel.all_stats(), sentinel.rule_status());
    for _ in 0..9 {
        let (ann, bob) =
            (done(allowance(&sentinel, "ann").peek()), done(allowance(&sentinel, "bob").peek()));
        assert_eq!(
            (ann.limit, ann.used, ann.remaining, ann.resets_in, ann.held_for),
            (5, 2, 3, secs(50), None)
        );
        assert_eq!((bob.limit, bob.used, bob.remaining), (5, 0, 5));
    }
    assert_eq!((sentinel.all_stats(), sentinel.rule_status()), before);
    assert_eq!(admitted(&sentinel, "ann", 9), 3);
}

#[test]
fn a_peek_is_no_breakers_probe_and_a_reset_closes_it() {
    let (sentinel, clock) = engine(Breaker::error_count(1).name("rule"));
    let breaker = sentinel.allowance("rule");
    sentinel.enter("job").unwrap().finish(Outcome::Exception);
    clock.advance(secs(10));
    assert_eq!(done(breaker.peek()).breaker, Some(BreakerState::Open));
    sentinel.enter("job").unwrap().finish(Outcome::Exception);
    assert_eq!(done(breaker.reset()).breaker, Some(BreakerState::Closed));
    assert_eq!(admitted(&sentinel, "ann", 5), 5);
}

#[test]
fn changes_show_at_once_although_threads_have_borrowed_permits_or_a_refusal() {
    for limit in
        [Limit::per_hour(1000), Limit::per_hour(1000).burst(1000), Limit::per_calendar_day(1000)]
    {
        let (sentinel, _) = engine(each(limit));
        let ann = allowance(&sentinel, "ann");
        assert_eq!(admitted(&sentinel, "ann", 100), 100);
        assert_eq!(done(ann.adjust(850)).remaining, 50);
        assert_eq!(admitted(&sentinel, "ann", 200), 50);
        assert_eq!(done(ann.adjust(-30)).used, 970);
        assert_eq!(admitted(&sentinel, "ann", 200), 30);
        assert_eq!(done(ann.reset()).used, 0);
        assert_eq!(admitted(&sentinel, "ann", 100), 100);
        assert_eq!(done(ann.hold(secs(9))).remaining, 0);
        assert_eq!(admitted(&sentinel, "ann", 100), 0);
        assert_eq!(done(ann.release()).remaining, 900);
        assert_eq!(done(ann.adjust(i64::MIN)).used, 0);
        assert_eq!(admitted(&sentinel, "ann", 2000), 1000);
    }
}

#[test]
fn a_peek_goes_by_the_last_limit_unless_it_is_given_another() {
    for limit in [Limit::per_hour(5), Limit::per_hour(5).burst(5)] {
        let (sentinel, _) =
            engine(each(limit).amount("rpm").tier_by(Key::named("plan")).tier(20, ["pro"]));
        drop(sentinel.call("job").key("user", "ann").number("rpm", 50).cost(4).enter());
        let ann = || allowance(&sentinel, "ann");
        let seen = [ann(), ann().amount(10), ann().tier("pro"), ann()].map(|it| done(it.peek()));
        assert_eq!(
            seen.map(|it| (it.limit, it.remaining)),
            [(50, 46), (10, 6), (20, 16), (50, 46)]
        );
    }
}

#[test]
fn a_reset_leaves_the_slots_of_running_requests() {
    let (sentinel, _) = engine(each(Limit::in_flight(1)));
    let running = enter(&sentinel, "ann").unwrap();
    assert_eq!(done(allowance(&sentinel, "ann").reset()).used, 1);
    drop(running);
    let _next = enter(&sentinel, "ann").unwrap();
    assert_eq!(admitted(&sentinel, "ann", 1), 0);
}

#[tokio::test]
async fn every_kind_of_key_is_found_in_any_spelling() {
    for (key, values) in [
        (Key::ClientIp, &["2001:db8:0:ff::9"][..]),
        (Key::header("authorization"), &["bearer  k1 "]),
        (Key::query("page"), &["07"]),
        (Key::cookie("sid"), &["a b"]),
        (Key::path("org"), &["acme"]),
        (Key::Resource, &["/{org}"]),
        (Key::all([Key::path("org"), Key::ClientIp]), &["acme", "2001:db8::2"]),
    ] {
        let rules =
            Rules::builder().rule("/{org}", Limit::per_hour(5).by(key.clone()).name("rule"));
        let layer = SentinelLayer::new(rules).ipv6_prefix(56);
        let handle =
            values.iter().fold(layer.sentinel().allowance("rule"), |it, value| it.key(value));
        let request = http::Request::get("/acme?page=7")
            .header("authorization", "Bearer k1")
            .header("cookie", "sid=a%20b")
            .extension(ConnectInfo("[2001:db8::1]:80".parse::<std::net::SocketAddr>().unwrap()));
        Router::new()
            .route("/{org}", get("ok"))
            .layer(layer)
            .oneshot(request.body(Body::empty()).unwrap())
            .await
            .unwrap();
        assert_eq!(handle.peek().await.unwrap().used, 1, "by {key}");
    }
}

#[tokio::test]
async fn errors_say_what_is_wrong_and_never_repeat_a_value() {
    use AllowanceErrorKind::{InvalidKey, UnknownRule, Unsupported};
    let rules = Rules::builder()
        .rule("a", Limit::per_hour(1).by(Key::ClientIp))
        .rule("b", Limit::in_flight(1))
        .rule("c", Deny::all());
    let (sentinel, _) = engine(rules);
    for (handle, kind, words) in [
        (sentinel.allowance("d"), UnknownRule, r#"the rules are "a", "b", "c""#),
        (sentinel.allowance("a"), InvalidKey, "client-ip"),
        (sentinel.allowance("a").key("secret"), InvalidKey, "IP address"),
        (sentinel.allowance("b"), Unsupported, "no rate"),
        (sentinel.allowance("c"), Unsupported, "deny"),
    ] {
        let error = handle.adjust(1).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
        assert!(!format!("{error:?} {handle:?}").contains("secret"));
    }
}

#[test]
fn support_can_free_a_client_that_a_flood_has_left_no_room_for() {
    let (sentinel, clock) = engine(each(Limit::per_hour(5)).max_keys(10));
    (0..50).for_each(|user| drop(enter(&sentinel, &user.to_string())));
    assert_eq!((admitted(&sentinel, "ann", 9), used(&sentinel, "ann")), (5, 5));
    done(allowance(&sentinel, "ann").reset());
    clock.advance(secs(60));
    sentinel.rule_status();
    assert_eq!(admitted(&sentinel, "ann", 9), 5);
}
