//! Tiers, `when` and `unless`, deny rules, and shadow mode.

use tower_sentinel::{Deny, Key, Limit};

use crate::support::*;

#[test]
fn thousands_of_values_can_each_have_their_own_limit() {
    let base = Limit::per_hour(2).by(Key::named("user")).tier(0, ["banned"]);
    let limit = (0..5000).fold(base, |limit, n| limit.tier(3 + n % 5, [format!("user{n}")]));
    let (sentinel, _) = engine(limit);
    let users = ["user0", "user5", "user4999", "stranger", "banned"];
    assert_eq!(users.map(|user| admitted_for(&sentinel, user, 20)), [3, 3, 7, 2, 0]);
}

#[test]
fn the_narrowest_range_sets_an_addresss_tier() {
    let limit = Limit::per_hour(1).by(Key::ClientIp).tier(4, ["10.1.0.0/16", "2001:db8::/32"]);
    let site = Site::new(limit.tier(3, ["10.0.0.0/8"]).tier(2, ["10.1.2.3"]));
    let peers = ["10.1.2.3", "10.1.2.4", "::ffff:10.2.0.1", "11.0.0.1", "2001:db8::1"];
    assert_eq!(peers.map(|peer| site.passes(9, |_| request("/").peer(peer))), [2, 4, 3, 1, 4]);
}

#[test]
fn a_tier_given_beside_another_value_is_not_granted() {
    let site = Site::new(Limit::per_hour(1).by(Key::query("plan")).tier(9, ["gold"]));
    assert_eq!(site.passes(9, |_| request("/?plan=free&plan=gold")), 1);
}

#[test]
fn all_whens_must_hold_and_any_unless_spares() {
    let limit = Limit::per_hour(0).when(Key::query("a"), ["1", "2"]).when(Key::query("b"), ["1"]);
    let site = Site::new(limit.unless(Key::query("c"), ["1"]).unless(Key::query("d"), ["1"]));
    assert_eq!(site.statuses(["/?a=1&b=1", "/?a=2&b=1&c=2"]), [429; 2]);
    assert_eq!(site.statuses(["/?a=1", "/?a=3&b=1", "/?a=1&b=1&c=1", "/?a=1&b=1&d=1"]), [200; 4]);
}

#[test]
fn a_deny_list_tests_every_value_given() {
    let site = Site::new(Deny::all().when(Key::query("key"), ["bad"]));
    assert_eq!(site.statuses(["/?key=b%61d", "/?key=ok&key=bad", "/?key=bad&key=ok"]), [403; 3]);
    assert_eq!(site.statuses(["/?key=ok", "/"]), [200; 2]);
}

#[test]
fn an_allow_list_stops_requests_without_the_key_or_with_an_unlisted_value_too() {
    let site = Site::new(Deny::all().unless(Key::query("key"), ["a", "b"]));
    assert_eq!(site.statuses(["/?key=a", "/?key=a&key=b"]), [200; 2]);
    assert_eq!(site.statuses(["/", "/?key=", "/?key=c", "/?key=a&key=c"]), [403; 4]);
}

#[test]
fn an_empty_allow_list_allows_nobody() {
    let site = Site::new(Deny::all().unless(Key::query("key"), Vec::<String>::new()));
    assert_eq!(site.statuses(["/", "/?key=a"]), [403; 2]);
}

#[test]
fn an_allow_list_of_addresses_looks_at_the_whole_address() {
    let site = Site::new(Deny::all().unless(Key::ClientIp, ["10.0.0.0/8", "2001:db8::1"]));
    let status = |peer| site.status(request("/").peer(peer));
    assert_eq!(["10.9.9.9", "::ffff:10.0.0.1", "2001:db8::1"].map(status), [200; 3]);
    assert_eq!(["11.0.0.1", "2001:db8::2", "a00::1"].map(status), [403; 3]);
    assert_eq!(site.status(request("/").header("x-forwarded-for", "10.0.0.1")), 403);
}

#[test]
fn a_shadow_rule_reports_just_what_it_would_refuse_and_refuses_nothing() {
    let rules = rule("*", Limit::per_second(3).shadow())
        .rule("*", Limit::per_second(4).by(Key::named("user")).shadow())
        .rule("*", Limit::in_flight(5).shadow())
        .rule("*", Deny::all().shadow());
    let (sentinel, clock) = engine(rules);
    for _ in 0..2 {
        let held = [(); 10].map(|()| sentinel.call("job").key("user", "ann").enter().unwrap());
        drop(held);
        clock.advance(secs(1));
    }
    let counts: Vec<_> =
        sentinel.rule_status().iter().map(|it| (it.refused_in_shadow, it.refused)).collect();
    assert_eq!(counts, [(14, 0), (12, 0), (10, 0), (20, 0)]);
    assert_eq!(sentinel.stats("job").total.block, 0);
}

#[test]
fn a_shadow_rule_leaves_a_real_one_as_it_is() {
    let (sentinel, _) =
        engine(rule("*", Limit::per_hour(1).shadow()).rule("job", Limit::per_second(3)));
    assert_eq!(admitted(&sentinel, 9), 3);
    let blocked = sentinel.enter("job").unwrap_err();
    assert_eq!((blocked.rule(), blocked.retry_after()), ("job", Some(secs(1))));
}
