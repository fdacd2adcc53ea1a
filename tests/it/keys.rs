//! Every kind of key, and requests that lack theirs or give it twice.

use axum::Extension;
use http::HeaderValue;
use http::request::Builder;
use tower_sentinel::{Deny, Key, Limit, SentinelLayer};

use crate::support::*;

fn once_by(key: Key) -> Limit {
    Limit::per_hour(1).by(key)
}

/// Checks that the requests of each group share an allowance, and no two groups do.
#[track_caller]
fn assert_groups(site: &Site, groups: &[&[&str]], request: impl Fn(&str) -> Builder) {
    for group in groups {
        for (at, member) in group.iter().enumerate() {
            assert_eq!(site.status(request(member)) == 429, at > 0, "{member:?} in {group:?}");
        }
    }
}

#[test]
fn a_header_is_a_key_whatever_the_case_of_its_name() {
    let site = Site::new(once_by(Key::header("X-Api-Key")));
    let groups: &[&[&str]] = &[&["a", "a", " a "], &["A"], &["ab"]];
    assert_groups(&site, groups, |value| request("/").header("x-api-key", value));
    let bytes = |byte| request("/").header("x-api-key", HeaderValue::from_bytes(&[byte]).unwrap());
    assert_eq!([0xfe, 0xff, 0xff].map(|byte| site.status(bytes(byte))), [200, 200, 429]);
}

#[test]
fn the_host_is_one_key_in_the_uri_and_in_the_header() {
    let site = Site::new(once_by(Key::header("host")));
    assert_eq!(site.status(request("/").header("host", "a.test")), 200);
    assert_eq!(site.statuses(["http://a.test/", "http://b.test/"]), [429, 200]);
}

#[test]
fn a_query_parameter_is_decoded() {
    let site = Site::new(once_by(Key::query("user")));
    let same: &[&str] = &["/?user=ab", "/?user=a%62", "/?x=1&%75ser=ab"];
    assert_groups(&site, &[same, &["/?user=a+b", "/?user=a%20b"], &["/?user=a"]], request);
}

#[test]
fn a_cookie_is_found_among_others_and_decoded() {
    let site = Site::new(once_by(Key::cookie("sid")));
    let same: &[&str] = &["sid=ab", "x=1; sid=ab; y", "sid=\"ab\"", "sid=a%62", "xsid=1;sid=ab"];
    assert_groups(&site, &[same, &["sid=ab="]], |line| request("/").header("cookie", line));
    assert_eq!(site.status(request("/").header("cookie", "x=1").header("cookie", "sid=ab")), 429);
}

#[test]
fn a_path_parameter_is_decoded_with_and_without_a_router() {
    let rules = || rule("/orgs/{name}/*", once_by(Key::path("name")));
    let same: &[&str] = &["/orgs/ab/repos", "/orgs/a%62/repos", "/orgs/ab/teams"];
    for site in [Site::new(rules()), Site::unrouted(rules())] {
        assert_groups(&site, &[same, &["/orgs/b/repos"]], request);
    }
}

#[test]
fn a_path_parameter_is_read_from_the_whole_path_in_a_nested_router() {
    let site = Site::mounted(rule("/v1/files/{*name}", once_by(Key::path("name"))), |layer| {
        axum::Router::new().nest("/v1", routes().layer(layer))
    });
    assert_groups(&site, &[&["/v1/files/a/b", "/v1/files/a/%62"], &["/v1/files/a/c"]], request);
}

#[test]
fn a_path_whose_dot_segments_give_a_parameter_two_values_is_no_way_round() {
    let site = Site::unrouted(rule("/orgs/{org}/*", once_by(Key::path("org"))));
    assert_eq!(site.passes(20, |n| request(&format!("/orgs/{n}/../acme/repos"))), 1);
    assert_eq!(site.statuses(["/orgs/a%2Fb/repos", "/orgs/c/x/../repos"]), [200, 200]);

    let site = Site::unrouted(rule("/orgs/{org}/*", Deny::all().when(Key::path("org"), ["acme"])));
    let odd = ["/orgs/x/../acme/repos", "/orgs/%2e/acme/repos", "/orgs/acme/../x/repos"];
    assert_eq!(site.statuses(odd), [403; 3]);
}

#[test]
fn by_resource_each_route_under_a_wildcard_has_its_own_allowance() {
    let site = Site::new(once_by(Key::Resource));
    assert_groups(&site, &[&["/users/1", "/users/2"], &["/login"], &["/no", "/nor"]], request);
}

#[test]
fn a_combination_tells_its_parts_apart() {
    let site = Site::new(once_by(Key::all([Key::query("a"), Key::query("b")])));
    let groups: &[&[&str]] =
        &[&["/?a=x&b=yz", "/?b=yz&a=x"], &["/?a=xy&b=z"], &["/?a=yz&b=x"], &["/?a=1", "/?b=2"]];
    assert_groups(&site, groups, request);
}

#[test]
fn a_named_key_reads_what_an_auth_layer_left() {
    #[derive(Clone)]
    struct Tenant(&'static str);

    let layer = SentinelLayer::builder(once_by(Key::named("tenant")))
        .key("tenant", |request| Some(request.extensions.get::<Tenant>()?.0.into()))
        .build()
        .unwrap();
    let statuses = ["acme", "zenith", "acme"].map(|tenant| {
        let app = routes().layer(layer.clone()).layer(Extension(Tenant(tenant)));
        Site::mounted(Limit::in_flight(0), |_| app).status(request("/"))
    });
    assert_eq!(statuses, [200, 200, 429]);
}

#[test]
fn a_keys_closure_runs_only_where_a_rule_needs_it() {
    let site = Site::with(rule("/login", once_by(Key::named("user"))), |layer| {
        layer.key("user", |request| Some(request.uri.query().expect("not needed").into()))
    });
    assert_eq!(site.statuses(["/", "/login?a", "/login?a"]), [200, 200, 429]);
}

#[test]
fn leaving_a_key_out_or_giving_it_twice_earns_no_fresh_allowance() {
    let site = Site::new(once_by(Key::query("user")));
    let lines = ["/?user=a&user=b", "/?user=a&user=c", "/?user=d&user=d", "/", "/?User=e"];
    assert_groups(&site, &[&lines], request);

    let site = Site::new(once_by(Key::header("x-key")));
    assert_eq!(site.passes(50, |n| request("/").header("x-key", "a").header("x-key", n)), 1);
    let site = Site::new(once_by(Key::cookie("sid")));
    assert_eq!(site.passes(50, |n| request("/").header("cookie", format!("sid={n}; sid=a"))), 1);
}

#[test]
fn skip_missing_spares_requests_without_the_key_but_not_those_with_two() {
    let site = Site::new(once_by(Key::query("user")).skip_missing());
    assert_eq!(site.passes(10, |_| request("/")), 10);
    assert_eq!(site.passes(10, |n| request(&format!("/?user=a&user={n}"))), 1);
}

#[test]
fn a_limit_in_flight_can_be_by_key() {
    let (sentinel, _) = engine(Limit::in_flight(1).by(Key::named("user")));
    let held = sentinel.call("job").key("user", b"ann").enter().unwrap();
    assert_eq!(["ann", "bob"].map(|user| admitted_for(&sentinel, user, 3)), [0, 3]);
    drop(held);
    assert_eq!(admitted_for(&sentinel, "ann", 3), 3);
}

#[test]
fn the_guard_takes_a_client_address() {
    let (sentinel, _) = engine(once_by(Key::ClientIp));
    let passes =
        |address: &str| sentinel.call("job").client_ip(address.parse().unwrap()).enter().is_ok();
    assert_eq!(["2001:db8::1", "2001:db8::2", "192.0.2.1"].map(passes), [true, false, true]);
}
