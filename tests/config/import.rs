use tower_sentinel::config::{ConfigError, Import, Imported, Kind};
use tower_sentinel::{Breaker, Deny, Key, Limit, RuleKind, Rules, RulesBuilder, System, Window};

use crate::{fixture, millis, secs};

const JAVA: Window = Window::Sentinel { buckets: 2 };

fn with_file(import: Import, kind: Kind) -> Import {
    import.file(kind, fixture(&format!("sentinel/{kind}.json")))
}

#[track_caller]
fn assert_imports(import: Import, kind: Kind, expected: RulesBuilder) -> Imported {
    let imported = with_file(import, kind).load().unwrap();
    assert_eq!(imported.rules.to_toml(), expected.build().unwrap().to_toml());
    imported
}

#[test]
fn flow_rules_from_the_console_keep_their_meaning() {
    let origin = || Key::header("s-user");
    let qps = |count| Limit::per_second(count).window(JAVA);
    let expected = Rules::builder()
        .rule("POST /cart/{item}", qps(2).by(origin()).skip_missing().unless(origin(), ["till"]))
        .rule("POST /cart/{item}", Limit::in_flight(10).when(origin(), ["till"]))
        .rule("POST /cart/{item}", qps(40))
        .rule("GET:https://bank.example/rates", qps(0))
        .rule("短信", Limit::rate(1, secs(5)).pace(secs(8)))
        .rule("/catalogue", qps(90).warm_up(secs(10)))
        .rule("stock.read", qps(30).relate("stock.write"))
        .rule("/v1.2/*", qps(8).by(Key::Resource))
        .rule("/search", Limit::per_second(500).cluster());
    assert_eq!(assert_imports(Import::new().origin(origin()), Kind::Flow, expected).warnings, []);
}

#[test]
fn degrade_rules_get_javas_defaults_and_open_above_their_count() {
    let java =
        |it: Breaker| it.min_requests(5).over(secs(1)).window(Window::Sentinel { buckets: 1 });
    let expected = Rules::builder()
        .rule("/pay", java(Breaker::error_ratio(0.25)).open_for(secs(30)).over(secs(5)))
        .rule("/pay", java(Breaker::error_count(4)).open_for(secs(5)).min_requests(2))
        .rule("/ledger", java(Breaker::slow_ratio(1.0, millis(250))).open_for(secs(8)));
    let warnings = assert_imports(Import::new(), Kind::Degrade, expected).warnings;
    assert_eq!(warnings.len(), 1);
    let warning = warnings[0].to_string();
    assert!(
        warning.contains(r#"degrade.json, line 4: rule 3 ("/ledger"): `passCount`"#),
        "{warning}"
    );
}

#[test]
fn hot_parameter_overrides_become_tiers_and_each_gets_the_same_extra_burst() {
    let view = Limit::rate(5, secs(10)).by(Key::named("param0")).skip_missing().tier(50, ["42"]);
    let user = || Key::cookie("user");
    let buy = |count| Limit::per_second(count).burst(count + 3).by(user()).skip_missing();
    let expected = Rules::builder()
        .rule("item.view", view)
        .rule("item.buy", buy(2).unless(user(), ["staff"]))
        .rule("item.buy", buy(20).when(user(), ["staff"]));
    assert_imports(Import::new().param(1, user()), Kind::Param, expected);
}

#[test]
fn one_nested_authority_rule_needs_no_list() {
    let deny = Deny::all().when(Key::named("origin"), ["crawler", "scraper"]);
    assert_imports(Import::new(), Kind::Authority, Rules::builder().rule("/admin/*", deny));
}

#[test]
fn each_threshold_of_a_system_rule_is_a_rule_and_minus_one_is_none() {
    let expected = Rules::builder()
        .rule("*", Limit::per_second(3000))
        .rule("*", Limit::in_flight(64))
        .rule("*", System::mean_rt(millis(150)))
        .rule("*", System::load(6.0));
    assert_imports(Import::new().window(Window::Sliding), Kind::System, expected);
}

#[test]
fn gateway_rules_read_the_consoles_interval_and_the_requests_attributes() {
    let plan = || Key::header("x-plan");
    let free = Limit::per_second(1).pace(millis(500)).by(plan()).when(plan(), ["free"]);
    let expected = Rules::builder()
        .rule("/shop/*", Limit::rate(300, secs(120)).burst(350))
        .rule("/shop/*", Limit::per_minute(5).by(Key::ClientIp).skip_missing())
        .rule("/shop/*", free.skip_missing());
    assert_imports(Import::new().resource("shop_route", "/shop/*"), Kind::Gateway, expected);
}

#[test]
fn kinds_are_checked_in_javas_order_whatever_the_order_of_the_inputs() {
    let import = Import::new()
        .text(Kind::Degrade, r#"{"resource": "a", "count": 1, "timeWindow": 1}"#)
        .text(Kind::Flow, r#"{"resource": "a", "count": 1}"#)
        .text(Kind::Param, r#"{"resource": "a", "count": 1, "grade": 0, "paramIdx": 0}"#)
        .text(Kind::System, r#"{"avgRt": 5}"#)
        .text(Kind::Gateway, "[]")
        .text(Kind::Authority, r#"{"resource": "a", "limitApp": "b"}"#);
    let kinds: Vec<_> = import.load().unwrap().rules.iter().map(|rule| rule.kind()).collect();
    use RuleKind::*;
    assert_eq!(kinds, [Deny, System, InFlight, Rate, Breaker]);
}

#[test]
fn springs_spellings_of_a_route_become_patterns() {
    let cases = [
        ("get:/a/:id", "GET /a/{id}"),
        ("/a/*/b", "/a/{segment2}/b"),
        ("/**", "/*"),
        ("WS:/chat", "WS:/chat"),
        ("com.shop.Cart:add(java.lang.String,int)", "com.shop.Cart:add(java.lang.String,int)"),
    ];
    for (name, pattern) in cases {
        let import = Import::new().text(Kind::Flow, format!("{{resource: '{name}', count: 1}}"));
        assert_eq!(import.load().unwrap().rules.iter().next().unwrap().resource(), pattern);
    }
}

fn load_route(kind: Kind, route: &str, fields: &str) -> Result<Imported, ConfigError> {
    Import::new().text(kind, format!("{{resource: {route:?}, {fields}}}")).load()
}

#[test]
fn springs_templates_import_with_a_warning_where_the_match_differs() {
    let cases = [
        ("/a/{id:.*}", "/a/{id}", None),
        ("/a/{id:[^/]+}/b", "/a/{id}/b", None),
        ("/a/{name}.json", "/a/{name}.json", None),
        ("/a/{*rest}", "/a/*", None),
        ("/a/*/b", "/a/{segment2}/b", Some("an exact name to Java")),
        ("/a/*.do", "/a/{segment2}.do", Some("an exact name to Java")),
        ("/u/{id:[0-9]{3}}", "/u/{id}", Some("wider")),
        ("GET:/u/{id:\\d+}/é", "GET /u/{id}/é", Some("wider")),
        ("/u/v{n:(?=1)a?b*\\}}.x", "/u/v{n}.x", Some("wider")),
        ("/f/{name}.{ext}", "/f/{segment2}", Some("wider")),
        ("/f/x-{a}-{b:\\d}.jar", "/f/x-{segment2}.jar", Some("wider")),
        ("/t?st", "/t{segment1}st", Some("wider")),
        ("/a/list*", "/a/list*", Some("wider")),
        ("/a/**/b", "/a/*", Some("wider")),
        ("/**/*.do", "/*", Some("wider")),
        ("/a/{day:\\d+/\\d+}/b", "/a/*", Some("wider")),
    ];
    for (route, pattern, warning) in cases {
        let Imported { rules, warnings, .. } = load_route(Kind::Flow, route, "count: 1").unwrap();
        assert_eq!(rules.iter().next().unwrap().resource(), pattern);
        assert_eq!(warnings.len(), usize::from(warning.is_some()), "{route}: {warnings:?}");
        assert!(warning.is_none_or(|it| warnings[0].to_string().contains(it)), "{warnings:?}");
    }
    for route in ["/a/{id", "/a/{id:[0-9]{3}", "/a/{}", "/a?b=1", "/a/{*rest}/b"] {
        let error = load_route(Kind::Flow, route, "count: 1").unwrap_err();
        assert_eq!(error.field(), Some("resource"));
    }
}

#[test]
fn the_rest_of_a_path_keeps_its_name_if_a_key_reads_it() {
    let rule = "{resource: '/a/{*rest}', count: 1, paramIdx: 0}";
    let import = Import::new().param(0, Key::path("rest")).text(Kind::Param, rule);
    assert_eq!(import.load().unwrap().rules.iter().next().unwrap().resource(), "/a/{*rest}");
}

#[test]
fn a_rule_that_shuts_clients_out_is_never_widened_to_a_subtree() {
    for (kind, fields) in
        [(Kind::Authority, "limitApp: 'a', strategy: 1"), (Kind::Flow, "count: 0")]
    {
        let error = load_route(kind, "/**/admin", fields).unwrap_err().to_string();
        assert!(error.contains("\"/*\"") && error.contains("`Import::resource`"), "{error}");
        let warnings = load_route(kind, "/u/{id:[0-9]+}", fields).unwrap().warnings;
        assert!(warnings[0].to_string().contains("requests that Java admits are refused"));
    }
}

fn load_one(kind: Kind, fields: &str) -> Result<Imported, ConfigError> {
    Import::new().text(kind, format!("[\n{{resource: 'a', {fields}}}]")).load()
}

#[test]
fn what_java_would_drop_or_we_cannot_express_is_an_error_with_the_reason() {
    use Kind::*;
    let cases = [
        (Flow, "cuont: 1", "cuont", "did you mean `count`?"),
        (Flow, "grade: 1", "count", "is missing"),
        (Flow, "count: -1", "count", "0 or more"),
        (Flow, "count: NaN", "count", "a number"),
        (Flow, "count: 1, count: 2", "count", "twice"),
        (Flow, "count: 1, grade: 2", "grade", "0 (calls in flight) or 1"),
        (Flow, "count: 1, strategy: 2, refResource: 'b'", "strategy", "chain"),
        (Flow, "count: 1, strategy: 1", "refResource", "missing"),
        (Flow, "count: 1, controlBehavior: 2, limitApp: 'other'", "limitApp", "can't be expressed"),
        (Flow, "count: 1, controlBehavior: 2, maxQueueingTimeMs: 0", "maxQueueingTimeMs", "1 or"),
        (Flow, "count: 1, clusterMode: true", "clusterConfig", "`thresholdType` 1"),
        (Flow, "count: 1, timeWindow: 5", "timeWindow", "belongs to degrade rules"),
        (Flow, "controlBehavior: 1, threshold: 9", "threshold", "Go port"),
        (Degrade, "strategy: 1, retryTimeoutMs: 10", "retryTimeoutMs", "Go port"),
        (Degrade, "count: 1", "timeWindow", "1 or more"),
        (Degrade, "count: 50, grade: 1, timeWindow: 1", "count", "from 0 to 1"),
        (Degrade, "count: 1e300, timeWindow: 1", "count", "366 days"),
        (Param, "count: 1", "paramIdx", "is missing"),
        (Param, "count: 1, paramIdx: -1", "paramIdx", "`Import::param`"),
        (
            Param,
            "count: 1, paramIdx: 0, paramFlowItemList: [{object: 1}]",
            "paramFlowItemList.count",
            "missing",
        ),
        (Authority, "limitApp: ' '", "limitApp", "blank"),
        (System, "highestCpuUsage: 80", "highestCpuUsage", "0.8 for 80%"),
        (Gateway, "apiName: 'a'", "apiName", "API group"),
        (Gateway, "count: 1, interval: 1, intervalUnit: 4", "intervalUnit", "3 (days)"),
        (Gateway, "count: 1, interval: 2, intervalSec: 3", "intervalSec", "disagrees"),
        (Gateway, "count: 1, paramItem: {parseStrategy: 2}", "paramItem.fieldName", "missing"),
        (
            Gateway,
            "count: 1, paramItem: {pattern: '1', matchStrategy: 2}",
            "paramItem.matchStrategy",
            "exact",
        ),
    ];
    for (kind, fields, field, reason) in cases {
        let error = load_one(kind, fields).unwrap_err();
        assert_eq!((error.line(), error.field()), (Some(2), Some(field)), "{error}");
        let text = error.to_string();
        assert!(text.contains("rule 1 (\"a\")") && text.contains(reason), "{text}");
    }
    for rule in ["{resource: '/a/[0-9]+', regex: true, count: 1}", "{resource: 'a*', count: 1}"] {
        let error = Import::new().text(Kind::Flow, rule).load().unwrap_err();
        assert_eq!(error.field(), Some("resource"));
    }
}

#[test]
fn likely_mistakes_and_differences_are_warned_of() {
    use Kind::*;
    let cases = [
        (Degrade, "grade: 2, count: 0.2, timeWindow: 1", "`count` is 0.2, so is likely a ratio"),
        (Degrade, "grade: 1, count: 1, timeWindow: 1", "never opens in Java"),
        (Degrade, "count: 9, timeWindow: 1, limitApp: 'web'", "`limitApp` has no effect"),
        (Flow, "count: 2.5", "acts as 2"),
        (Flow, "count: 1e12", "acts as 4294967295"),
        (Flow, "count: 1, limitApp: 'Default'", "not in lower case"),
        (Flow, "count: 1, limitApp: 'a,b'", "not a list"),
        (Flow, "count: 1, rule: {resource: 'a', count: 2}", "differs from the one under `rule`"),
        (Param, "count: 1, paramIdx: 0, controlBehavior: 1", "`controlBehavior` has no effect"),
        (Authority, "limitApp: 'web'", "no origin passes it in Java"),
        (Gateway, "count: 1, resourceMode: 1", "API group"),
    ];
    for (kind, fields, expected) in cases {
        let warnings = load_one(kind, fields).unwrap().warnings;
        assert!(matches!(&warnings[..], [it] if it.to_string().contains(expected)), "{warnings:?}");
    }
}

#[test]
fn a_cpu_threshold_warns_that_java_also_watches_the_host() {
    let import = Import::new().text(Kind::System, "{highestCpuUsage: 0.8}");
    let warnings = import.load().unwrap().warnings;
    assert!(matches!(&warnings[..], [it] if it.to_string().contains("the host's")), "{warnings:?}");
}
