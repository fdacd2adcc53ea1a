use std::fs;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tower_sentinel::{Adaptive, Breaker, Deny, Key, Limit, Rule, Rules, System, Window};

use crate::{fixture, job_rules, millis, secs};

fn every_word() -> Rules {
    let by_key = Limit::rate(20, secs(10)).by(Key::header("x-api-key")).skip_missing();
    let by_key = by_key.tier(200, ["gold", "größer"]).tier(0, ["banned"]);
    let by_all = Key::all([Key::path("org"), Key::named("tenant"), Key::Resource]);
    let bulk = Limit::per_day(10_000).by(by_all).when(Key::query("mode"), ["bulk"]);
    let login = Limit::per_minute(5).by(Key::ClientIp).only_failures().max_keys(50_000);
    let slow = Breaker::slow_ratio(0.8, Duration::from_micros(1500)).by(Key::Resource);
    let buckets = |buckets| Window::Sentinel { buckets };
    Rules::builder()
        .exempt("/healthz")
        .exempt("GET /static/*")
        .rule("POST /login", login.name("login"))
        .rule("/api/*", by_key.unless(Key::ClientIp, ["10.0.0.0/8", "::1"]))
        .rule("PUT,DELETE /orgs/{org}/{*rest}", bulk.when(Key::cookie("plan"), ["free"]).shadow())
        .rule("/report", Limit::in_flight(4))
        .rule("/sms", Limit::per_second(20).pace(millis(500)).burst(5).warm_up(secs(30)))
        .rule("db.read", Limit::per_hour(100).relate("db.write").window(buckets(2)))
        .rule("/search", Limit::per_second(200).cluster())
        .rule("/pay", Breaker::error_ratio(0.5).min_requests(20).open_for(secs(15)))
        .rule("/pay", Breaker::error_count(3).over(secs(60)).window(buckets(1)))
        .rule("/订单/{id}", slow.probes(3).probe_timeout(secs(2)))
        .rule("*", Adaptive::new())
        .rule("db.*", Adaptive::new().min(4).max(64))
        .rule("*", System::mean_rt(millis(200)))
        .rule("*", System::load(7.5))
        .rule("*", System::cpu(0.9))
        .rule("/admin/*", Deny::all().unless(Key::ClientIp, ["192.0.2.0/24"]))
        .build()
        .unwrap()
}

#[track_caller]
fn assert_reads(fields: &str, rule: impl Into<Rule>) {
    assert_eq!(job_rules(&[fields]), Rules::builder().rule("job", rule).build().unwrap());
}

/// Release 0.1 read these files, so they must never be changed.
#[test]
fn stored_files_with_every_word_mean_what_the_builders_do() {
    assert_eq!(Rules::from_file(fixture("every_word.toml")).unwrap(), every_word());
    assert_eq!(Rules::from_file(fixture("every_word.json")).unwrap(), every_word());
}

#[test]
fn written_toml_has_a_table_for_each_rule_and_no_defaults() {
    let rules = Rules::builder()
        .rule("POST /login", Limit::per_minute(5).by(Key::ClientIp).name("login"))
        .rule("/pay", Breaker::error_ratio(0.5).min_requests(20))
        .exempt("/healthz");
    let expected = r#"exempt = ["/healthz"]

[[rule]]
name = "login"
resource = "POST /login"
rate = "5/min"
by = "client-ip"

[[rule]]
resource = "/pay"
breaker = { error_ratio = 0.5, min_requests = 20 }
"#;
    assert_eq!(rules.build().unwrap().to_toml(), expected);
    assert_eq!(Rules::default().to_toml(), "rule = []\n");
}

#[test]
fn rates_read_as_people_type_them() {
    let cases = [
        ("100/s", 100, secs(1)),
        (" 100 / Second ", 100, secs(1)),
        ("5 per minute", 5, secs(60)),
        ("5 Requests PER Min", 5, secs(60)),
        ("10r/m", 10, secs(60)),
        ("20/10s", 20, secs(10)),
        ("20 per 10 seconds", 20, secs(10)),
        ("1,000/hr", 1000, secs(3600)),
        ("10\u{a0}000\u{a0}/\u{a0}day", 10_000, secs(86_400)),
        ("7/1.5s", 7, millis(1500)),
        ("7/1h 30min", 7, secs(5400)),
        ("1/MIN", 1, secs(60)),
        ("1/1H 30m", 1, secs(5400)),
        ("1/Month", 1, secs(3044 * 864)),
        ("1/week", 1, secs(604_800)),
        ("4294967295/250MS", u32::MAX, millis(250)),
    ];
    for (text, amount, period) in cases {
        assert_reads(&format!("rate = '{text}'"), Limit::rate(amount.into(), period));
    }
}

#[test]
fn words_may_have_any_case_and_numbers_may_be_quoted() {
    let limit = || Limit::in_flight(4);
    assert_reads("In-Flight = '4', BY = ' Client_IP '", limit().by(Key::ClientIp));
    assert_reads("inFlight = 4.0, shadow = 'TRUE'", limit().shadow());
    assert_reads("in_flight = 0x4, by = 'Header : X-Key'", limit().by(Key::header("x-key")));
    let both = Key::all([Key::ClientIp, Key::query("User")]);
    assert_reads("in_flight = 4, by = 'client-ip + query:User'", limit().by(both));
    assert_reads("in_flight = 4, by = 'query:a+b'", limit().by(Key::query("a+b")));
}

#[test]
fn a_listed_number_keeps_all_its_digits() {
    let rule = Deny::all().when(Key::named("user"), ["9007199254740993"]);
    assert_reads("deny = true, when = { key = 'key:user', values = 9007199254740993 }", rule);
}

#[test]
fn line_ends_and_byte_order_marks_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for (name, saved_as) in [("every_word.toml", "rules"), ("every_word.json", "RULES.JSON")] {
        let text = fs::read_to_string(fixture(name)).unwrap();
        let windows = format!("\u{feff}{}", text.replace('\n', " \t\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let from_text = if name.ends_with("toml") { Rules::from_toml } else { Rules::from_json };
        assert_eq!(from_text(&windows).unwrap(), every_word());
        for bytes in [windows.as_bytes(), &utf16, text.trim_end().as_bytes()] {
            let path = folder.path().join(saved_as);
            fs::write(&path, bytes).unwrap();
            assert_eq!(Rules::from_file(path).unwrap(), every_word());
        }
    }
}

#[test]
fn json_may_have_comments_trailing_commas_and_nulls() {
    let json = r#"{ /* limits */ "rule": [{ "resource": "job", "in_flight": 4, "by": null, },], }"#;
    assert_eq!(Rules::from_json(json).unwrap(), job_rules(&["in_flight = 4"]));
}

#[test]
fn rules_sit_inside_an_applications_configuration() {
    #[derive(Debug, Deserialize, Serialize, PartialEq)]
    struct Settings {
        port: u16,
        limits: Rules,
    }
    let settings = Settings { port: 80, limits: every_word() };
    assert_eq!(toml::from_str::<Settings>(&toml::to_string(&settings).unwrap()).unwrap(), settings);

    let invalid = "port = 80\n[[limits.rule]]\nresource = '/a'\nrate = '5/s'\nburst = 0";
    let error = toml::from_str::<Settings>(invalid).unwrap_err();
    assert_eq!(error.message(), r#"rule 1 ("/a"): `burst` must be at least 1"#);
}

#[test]
fn fields_are_written_and_offered_in_a_fixed_order() {
    let limit = Limit::per_second(5).shadow().by(Key::Resource).burst(2).tier(9, ["a"]).name("n");
    let toml = Rules::builder().rule("job", limit).build().unwrap().to_toml();
    let written: Vec<_> = toml.lines().filter_map(|line| Some(line.split_once(" = ")?.0)).collect();
    assert_eq!(written, ["name", "resource", "rate", "tier", "burst", "by", "shadow"]);

    let error = Rules::from_toml("[[rule]]\ncolour = 'red'").unwrap_err().to_string();
    let place = |word| error.find(&format!("`{word}`")).unwrap();
    assert!(["resource", "name", "shadow", "rate", "deny", "tier"].map(place).is_sorted());
}
