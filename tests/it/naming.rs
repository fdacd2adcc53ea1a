//! Which resource a request is counted under.

use axum::Router;
use tower_sentinel::{DiagnosticKind, Limit, Rules, SentinelLayer};

use crate::support::*;

#[test]
fn all_requests_to_a_route_are_one_resource() {
    let site = Site::new(Rules::default());
    assert_eq!(site.passes(100_000, |n| request(&format!("/users/{n}?x={n}"))), 100_000);
    assert_eq!(resources(&site.sentinel), ["/users/{id}"]);
    assert_eq!(site.sentinel.stats("/users/{id}").total.pass, 100_000);
}

#[test]
fn all_unknown_paths_are_one_resource() {
    let site = Site::new(Limit::per_hour(99_000));
    assert_eq!(site.passes(100_000, |n| request(&format!("/no/{n}"))), 0);
    assert_eq!(resources(&site.sentinel), ["<other>"]);
    assert_eq!(site.sentinel.stats("<other>").total.block, 1000);
}

#[test]
fn made_up_methods_add_no_resources_and_escape_no_rule() {
    let site = Site::new(rule("/login", Limit::per_hour(10)));
    assert_eq!(site.passes(500, |n| request(&format!("M{n} /login"))), 10);
    assert_eq!(site.status(request("BREW /search")), 405);
    assert_eq!(resources(&site.sentinel), ["/login", "/search"]);
}

#[test]
fn without_a_route_the_closest_pattern_names_the_resource() {
    let any = || Limit::per_second(100);
    let site = Site::unrouted(
        rule("/api/*", any())
            .rule("/api/{kind}", any())
            .rule("GET /api/me", any())
            .rule("*", any()),
    );
    for (path, resource) in [
        ("/api/me", "/api/me"),
        ("/api/x", "/api/{kind}"),
        ("/api/x/y", "/api/*"),
        ("/", "<other>"),
    ] {
        site.send(request(path));
        assert_eq!(site.sentinel.stats(resource).total.pass, 1, "{path}");
    }
}

#[test]
fn a_closure_can_name_the_resource_by_borrowing_from_the_request() {
    let site = Site::with(rule("acme", Limit::per_hour(1)), |layer| {
        layer.resource(|request| request.uri.query().unwrap_or("anonymous").into())
    });
    assert_eq!(site.statuses(["/?acme", "/login?acme", "/"]), [200, 429, 200]);
    assert_eq!(resources(&site.sentinel), ["acme", "anonymous"]);
}

#[test]
fn exact_and_wildcard_rules_apply_to_names_that_have_no_room() {
    let site = Site::mounted(Rules::default(), |_| Router::new());
    let rules = rule("/login", Limit::per_hour(2)).rule("/files/*", Limit::per_hour(3));
    let layer = SentinelLayer::builder(rules).clock(site.clock.clone()).max_resources(20);
    let layer = layer.build().unwrap().resource(|request| request.uri.path().into());
    let site = Site { sentinel: layer.sentinel().clone(), app: routes().layer(layer), ..site };

    assert_eq!(site.passes(2000, |n| request(&format!("/users/{n}"))), 2000);
    assert_eq!(site.passes(10, |_| request("/login")), 2);
    assert_eq!(site.passes(10, |n| request(&format!("/files/{n}"))), 3);
    assert_eq!(resources(&site.sentinel).len(), 20 + ["<other>", "/login", "/files/*"].len());
    assert_eq!(site.sentinel.stats("<other>").total.pass, 1980);
    assert_eq!(diagnosed(&site.sentinel, DiagnosticKind::TooManyResources).len(), 1);
}

#[test]
fn a_very_long_name_is_not_kept_and_its_rules_still_apply() {
    let (sentinel, _) = engine(rule("db.*", Limit::per_hour(1)));
    let name = format!("db.{}", "x".repeat(10_000));
    assert_eq!([(); 2].map(|()| sentinel.enter(&name).is_ok()), [true, false]);
    assert_eq!(resources(&sentinel), ["db.*"]);
}
