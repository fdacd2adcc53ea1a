use std::fs::{self, File};

use tower_sentinel::Rules;

/// The error for a second rule, on line 5, that has `fields` from line 7 on.
fn error_for(fields: &str) -> tower_sentinel::config::ConfigError {
    let first = "[[rule]]\nresource = '*'\nrate = '9/s'\n";
    Rules::from_toml(&format!("{first}\n[[rule]]\nresource = '/a'\n{fields}\n")).unwrap_err()
}

#[test]
fn an_error_gives_the_line_rule_and_field_and_what_was_expected() {
    let cases = [
        ("raet = '5/s'", 7, "raet", "did you mean `rate`?"),
        ("colour = 'red'", 7, "colour", "the fields are `resource`, `name`"),
        ("rate = 100", 7, "rate", "such as \"100/s\""),
        ("rate = '0.5/s'", 7, "rate", "\"1/2s\""),
        ("rate = '0,500/s'", 7, "rate", "whole number"),
        ("rate = '1.000/s'", 7, "rate", "whole number"),
        ("rate = '9007199254740993/s'", 7, "rate", "at most 9007199254740992"),
        ("rate = '5/10'", 7, "rate", "period"),
        ("rate = '5/0s'", 7, "rate", "from 1ms to 366 days"),
        ("rate = '5/s'\nRate = '6/s'", 7, "rate", "twice"),
        ("rate = '5/s'\npace = 500", 8, "pace", "with its unit"),
        ("rate = '5/s'\nwindow = '10s'", 8, "window", "the period goes in `rate`"),
        ("rate = '5/s'\nby = 'ip'", 8, "by", "\"client-ip\""),
        ("rate = '5/s'\nby = 'query:a + ip'", 8, "by", "\"client-ip\""),
        ("rate = '5/s'\nskip_missing = true", 8, "skip_missing", "needs `by`"),
        ("rate = '5/s'\nexempt = ['/b']", 8, "exempt", "before the first rule"),
        ("in_flight = 1\nrate = '5/s'", 8, "rate", "can't be combined with `in_flight`"),
        ("in_flight = -1", 7, "in_flight", "from 0 to"),
        ("in_flight = 2.5", 7, "in_flight", "whole number"),
        ("in_flight = '1.000'", 7, "in_flight", "whole number"),
        ("deny = false", 7, "deny", "can only be true"),
        ("deny = true\npace = '1s'", 8, "pace", "belongs to a limit"),
        ("deny = true\nwhen = { key = 'resource' }", 8, "when.values", "is missing"),
        ("deny = true\nwhen = { key = 'header:k', values = 'a ' }", 8, "when", "spaces around"),
        ("system = { load = nan }", 7, "system.load", "a number"),
        ("breaker = { error_count = 0.2 }", 7, "breaker.error_count", "likely a ratio"),
        ("breaker = { slow_ratio = 0.2 }", 7, "breaker.slower_than", "is missing"),
        ("breaker = { probes = 2 }", 7, "breaker", "needs one of `error_ratio`"),
        ("[rule.breaker]\nprobes = 1\nerror_ratio = 50", 9, "breaker.error_ratio", "from 0 to 1"),
    ];
    for (fields, line, field, expected) in cases {
        let error = error_for(fields);
        let place = (error.line(), error.rule_index(), error.field());
        assert_eq!(place, (Some(line), Some(1), Some(field)), "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(error_for("").to_string().starts_with("line 5: rule 2 (\"/a\"): needs one of `rate`"));
}

#[test]
fn an_error_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.json");
    let cases: [(&[u8], &str); 4] = [
        (
            b"{\"rule\": [\n{\"resource\": \"/:id\", \"deny\": true}]}",
            ", line 2: rule 1 (\"/:id\")",
        ),
        (b"{\"rule\": [\n{\"resource\" 1}]}", ", line 2: this is not valid JSON"),
        (b"{\"rule\": [],\n\"exempt\": \"/caf\xe9\"}", ", line 2: this is not UTF-8"),
        (b"[{\"resource\": \"a\", \"count\": 1}]", ", line 1: expected a table"),
    ];
    assert!(Rules::from_file(&path).unwrap_err().to_string().contains("rules.json: can't be read"));
    for (bytes, expected) in cases {
        fs::write(&path, bytes).unwrap();
        let error = Rules::from_file(&path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}{expected}", path.display())), "{error}");
    }
}

#[test]
fn a_syntax_error_points_out_a_character_that_is_hard_to_see() {
    for (fields, character) in [("rate =\u{a0}'5/s'", "U+00A0"), ("rate = “5/s”", "U+201C")] {
        let error = error_for(fields).to_string();
        assert!(error.starts_with("line 7: ") && error.contains(character), "{error}");
    }
}

#[test]
fn no_rules_must_be_said_in_so_many_words() {
    for text in ["", " \n", "# limits\n", "exempt = ['/healthz']\n"] {
        let error = Rules::from_toml(text).unwrap_err().to_string();
        assert!(error.starts_with("line 1: there are no rules"), "{error}");
    }
    for text in ["", "// limits", "{}", r#"{"rule": null}"#] {
        assert!(Rules::from_json(text).unwrap_err().to_string().contains("there are no rules"));
    }
    assert_eq!(Rules::from_toml("rule = []").unwrap(), Rules::default());
}

#[test]
fn errors_do_not_quote_listed_values() {
    let cases = [
        "when = { key = 'header:k', values = ['SECRET' 'other'] }",
        "when = { key = 'header:k', values = [SECRET] }",
        "when = { key = 'header:k', values = ['SECRET', 1.5] }",
        "when = { key = 'SECRET', values = ['header:k'] }",
        "when = { key = 'client-ip', values = ['SECRET'] }",
        "when = 'header:k = SECRET'",
        "when = { key = 'header:k = SECRET', values = [] }",
        "tier = { SECRET = 100 }",
        "tier = [{ amount = 'SECRET', values = 100 }]",
        "tier = [{ amount = 1, values = 'SECRET' }, { amount = 2, values = 'SECRET' }]",
    ];
    for case in cases {
        let fields = case.replace("SECRET", "key_0123456789abcdef");
        let error = error_for(&format!("rate = '5/s'\nby = 'header:k'\n{fields}"));
        assert_eq!(error.line(), Some(9), "{error}");
        assert!(!format!("{error} {error:?}").contains("0123"), "{error}");
    }
}

#[test]
fn input_past_the_limits_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("huge.toml");
    File::create(&path).unwrap().set_len((32 << 20) + 1).unwrap();
    assert!(Rules::from_file(path).unwrap_err().to_string().contains("at most 32 MiB"));

    let many = format!(r#"{{"rule": [{}]}}"#, "{},".repeat(100_001));
    assert!(Rules::from_json(&many).unwrap_err().to_string().contains("at most 100000"));

    let deep = "[".repeat(100_000);
    assert!(Rules::from_json(&deep).is_err());
    assert!(Rules::from_toml(&format!("rule = {deep}")).is_err());
}

#[test]
fn a_capital_m_is_an_error_that_offers_min_and_month_which_both_load() {
    let cases = [
        ("rate = '100/1M'", "rate"),
        ("rate = '100/M'", "rate"),
        ("rate = '5 per M'", "rate"),
        ("rate = '5 PER 1.5 M'", "rate"),
        ("rate = '5/1h 3M'", "rate"),
        ("rate = '5/2M30s'", "rate"),
        ("rate = '5/s'\npace = '1M'", "pace"),
        ("rate = '5/s'\nwarm_up = '1M'", "warm_up"),
        ("breaker = { error_count = 1, open_for = '1M' }", "breaker.open_for"),
        ("breaker = { slow_ratio = 1, slower_than = '1M' }", "breaker.slower_than"),
        ("system = { mean_rt = '1M' }", "system.mean_rt"),
    ];
    for (fields, field) in cases {
        let error = error_for(fields);
        assert_eq!(error.field(), Some(field), "{error}");
        for unit in ["min", "month"] {
            assert!(error.to_string().contains(&format!("`{unit}`")), "{error}");
            let mended = fields.replace('M', unit);
            Rules::from_toml(&format!("[[rule]]\nresource = '/a'\n{mended}")).unwrap();
        }
    }
    assert!(error_for("rate = '5/1h 30M'").to_string().contains("`min`"));
}

#[test]
fn a_capital_m_for_a_million_is_not_taken_for_a_time() {
    for fields in ["rate = '1M/s'", "in_flight = '1M'"] {
        assert!(error_for(fields).to_string().contains("whole number"));
    }
}
