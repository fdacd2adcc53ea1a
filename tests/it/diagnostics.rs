//! No rule fails silently, and nothing floods the log.

use tower_sentinel::DiagnosticKind::{KeyMissing, NeverMatched};
use tower_sentinel::{Breaker, Deny, Key, Limit, Outcome, RuleKind};

use crate::support::*;

#[test]
fn a_rule_is_reported_until_a_request_matches_it() {
    let site =
        Site::new(rule("POST /login", Limit::per_hour(9)).rule("/serach", Limit::per_hour(9)));
    site.statuses(["/login", "/search"]);
    assert_eq!(diagnosed(&site.sentinel, NeverMatched).len(), 2);
    site.send(request("POST /login"));
    let left = diagnosed(&site.sentinel, NeverMatched);
    assert!(matches!(&left[..], [only] if only.starts_with(r#"Rule "/serach": "#)), "{left:?}");
}

#[test]
fn a_rule_that_an_exemption_hides_is_reported() {
    let site = Site::new(rule("/users/{id}", Limit::per_hour(9)).exempt("/users/*"));
    site.send(request("/users/1"));
    assert!(diagnosed(&site.sentinel, NeverMatched)[0].contains("exempt"));
}

#[test]
fn a_related_resource_without_traffic_is_reported() {
    let (sentinel, _) = engine(rule("job", Limit::per_hour(9).relate("wirte")));
    admitted(&sentinel, 1);
    assert!(diagnosed(&sentinel, NeverMatched)[0].contains("wirte"));
}

#[test]
fn requests_that_lack_a_key_are_counted_and_logged_once() {
    let site = Site::new(Limit::per_hour(900).by(Key::header("x-api-key")));
    site.send(request("/").header("x-api-key", "a"));
    assert_eq!(site.sentinel.diagnostics(), []);

    let log = logged(|| assert_eq!(site.passes(500, |_| request("/")), 500));
    assert!(matches!(&log[..], [only] if only.contains("header:x-api-key")), "{log:?}");
    let message = &diagnosed(&site.sentinel, KeyMissing)[0];
    assert!(message.contains("header:x-api-key") && message.contains("500"), "{message}");
}

#[test]
fn an_optional_key_is_reported_only_while_no_request_has_had_it() {
    let skipping = Limit::per_hour(9).by(Key::query("user")).skip_missing();
    let site =
        Site::new(rule("*", skipping).rule("*", Deny::all().when(Key::query("user"), ["x"])));
    site.send(request("/?usr=a"));
    assert_eq!(diagnosed(&site.sentinel, KeyMissing).len(), 2);
    site.send(request("/?user=a"));
    assert_eq!(site.sentinel.diagnostics(), []);
}

#[test]
fn a_rules_status_shows_how_full_it_is() {
    let (sentinel, _) = engine(rule("job", Limit::rate(1000, secs(10)).name("jobs")));
    admitted(&sentinel, 7);
    let status = &sentinel.rule_status()[0];
    assert_eq!((&*status.name, &*status.resource, status.kind), ("jobs", "job", RuleKind::Rate));
    assert_eq!(
        (&*status.description, status.limit, status.used),
        ("1000/10s", Some(1000), Some(7))
    );
}

#[test]
fn refusals_are_logged_once_in_ten_seconds() {
    for (limit, words) in
        [(Limit::per_hour(0), "is refusing"), (Limit::per_hour(0).shadow(), "would refuse")]
    {
        let engine = engine(limit);
        let log = logged(|| drop(offer(&engine, ms(5), secs(30))));
        assert_eq!(log.len(), 3);
        assert!(log[0].contains(words), "{log:?}");
    }
}

#[test]
fn floods_of_keys_names_and_breaker_changes_do_not_flood_the_log() {
    let (sentinel, clock) = engine(
        rule("*", Limit::per_hour(9000).by(Key::named("user")).max_keys(1))
            .rule("job", Breaker::error_count(1).open_for(ms(1))),
    );
    let log = logged(|| {
        for number in 0..3000 {
            let long_name = format!("{number:300}");
            drop(sentinel.call(&long_name).key("user", &long_name).enter());
            finish(&sentinel, 1, Outcome::Exception);
            clock.advance(ms(1));
        }
    });
    let lines = |words| log.iter().filter(|line| line.contains(words)).count();
    assert_eq!(["table of keys", "resource names", "a breaker"].map(lines), [1, 1, 10]);
    assert_eq!(log.len(), 13, "{log:#?}");
}

#[test]
fn a_name_cannot_forge_a_line_of_the_log() {
    let (sentinel, _) = engine(Limit::per_hour(0).name("one\ntwo"));
    assert_eq!(logged(|| drop(sentinel.enter("job\nERROR forged"))).len(), 1);
}

#[test]
fn the_values_of_keys_appear_in_no_report() {
    let (sentinel, _) = engine(Limit::per_hour(1).by(Key::named("user")).tier(0, ["s3cret"]));
    let mut told = String::new();
    let log = logged(|| {
        let call = sentinel.call("job").key("user", "s3cret");
        told = format!("{call:?}");
        let blocked = call.enter().unwrap_err();
        told += &format!("{blocked} {blocked:?} {sentinel:?} {:?}", sentinel.rule_status());
    });
    assert!(!told.contains("s3cret") && !log[0].contains("s3cret"), "{told} {log:?}");
}

#[test]
fn a_rule_whose_pattern_is_changed_must_match_anew() {
    let rules = |pattern| {
        tower_sentinel::Rules::builder().rule(pattern, Limit::per_second(9).name("queries"))
    };
    let sentinel = tower_sentinel::Sentinel::new(rules("db.query")).unwrap();
    drop(sentinel.enter("db.query"));

    sentinel.reload(rules("db.query")).unwrap();
    assert_eq!(sentinel.diagnostics(), []);
    sentinel.reload(rules("db.qeury")).unwrap();
    assert_eq!(sentinel.diagnostics()[0].kind, tower_sentinel::DiagnosticKind::NeverMatched);
}
