//! Amounts that come with the request.

use tower_sentinel::{DiagnosticKind, Rules, SentinelLayer};

use crate::*;

fn on_plan(sentinel: &Sentinel, plan: &str, calls: usize) -> usize {
    (0..calls)
        .filter(|_| sentinel.call("job").key("user", "ann").key("plan", plan).enter().is_ok())
        .count()
}

fn forms(amount: u64) -> [Limit; 3] {
    [
        Limit::per_hour(amount),
        Limit::per_hour(amount).burst(amount),
        Limit::per_calendar_day(amount),
    ]
    .map(each)
}

#[test]
fn one_count_runs_through_changes_of_plan() {
    for limit in forms(10) {
        let (sentinel, _) =
            engine(limit.tier_by(Key::named("plan")).tier(100, ["pro"]).tier(0, ["unpaid"]));
        assert_eq!(on_plan(&sentinel, "not listed", 20), 10);
        assert_eq!(on_plan(&sentinel, "pro", 40), 40);
        assert_eq!(on_plan(&sentinel, "free", 5) + admitted(&sentinel, "ann", 5), 0);
        assert_eq!(on_plan(&sentinel, "pro", 10), 10);
        assert_eq!(on_plan(&sentinel, "unpaid", 5), 0);
        assert_eq!(on_plan(&sentinel, "pro", 100), 40);
    }
}

#[test]
fn a_plan_that_is_given_twice_gets_the_lower_tier() {
    let (sentinel, _) =
        engine(each(Limit::per_hour(1)).tier_by(Key::named("plan")).tier(9, ["pro"]));
    let call =
        || sentinel.call("job").key("user", "ann").key("plan", "pro").key("plan", "free").enter();
    assert_eq!((0..5).filter(|_| call().is_ok()).count(), 1);
}

#[test]
fn a_number_goes_before_a_tier_and_the_rules_own_amount() {
    let (sentinel, _) = engine(each(Limit::per_hour(2)).tier(5, ["ann"]).amount("rpm"));
    let with = |rpm| {
        (0..20)
            .filter(|_| sentinel.call("job").key("user", "ann").number("rpm", rpm).enter().is_ok())
            .count()
    };
    assert_eq!(
        [with(3), admitted(&sentinel, "ann", 9), with(12), with(0), with(u64::MAX)],
        [3, 2, 7, 0, 20]
    );
    assert_eq!(admitted(&sentinel, "bob", 9), 2);
}

#[test]
fn a_limit_in_flight_takes_its_amount_from_the_request_too() {
    let (sentinel, _) = engine(each(Limit::in_flight(1)).amount("rpm"));
    let with = |slots| sentinel.call("job").key("user", "ann").number("rpm", slots).enter().ok();
    let held: Vec<_> = (0..9).filter_map(|_| with(3)).collect();
    assert_eq!((held.len(), with(3).is_some(), with(4).is_some()), (3, false, true));
}

#[test]
fn two_hundred_thousand_tenants_each_have_their_own_number() {
    let (sentinel, _) = engine(each(Limit::per_hour(1)).amount("rpm"));
    for tenant in 0..200_000_u32 {
        let (id, rpm) = (tenant.to_le_bytes(), 2 + tenant % 1000);
        let call = |cost| {
            sentinel
                .call("job")
                .key("user", &id)
                .number("rpm", rpm.into())
                .cost(cost)
                .enter()
                .is_ok()
        };
        assert!(call(rpm) && !call(1));
    }
    assert_eq!(sentinel.diagnostics(), []);
}

#[test]
fn amounts_are_exact_up_to_two_to_the_53rd() {
    for amount in [100_000_000_000, 1 << 53] {
        for limit in [Limit::per_day(amount), Limit::per_calendar_day(amount)] {
            let (sentinel, clock) = engine(each(limit).cost("tokens"));
            for part in [amount / 2, 1, amount / 2 - 2] {
                drop(chat(&sentinel, part).unwrap());
                clock.advance(secs(3600));
            }
            assert_eq!(
                [u64::MAX, 2, 1, 1].map(|cost| chat(&sentinel, cost).is_ok()),
                [false, false, true, false]
            );
        }
    }
}

#[test]
fn a_number_that_nothing_supplies_is_an_error_and_one_that_never_comes_a_diagnostic() {
    let limit = Limit::per_hour(5).cost("bytes");
    let error = SentinelLayer::builder(limit).build().unwrap_err().to_string();
    assert!(
        error.contains("`cost` names the number \"bytes\"") && error.contains(".number("),
        "{error}"
    );

    let (sentinel, _) = engine(Limit::per_hour(5).cost("tokens"));
    assert_eq!(admitted(&sentinel, "ann", 9), 5);
    assert_eq!(sentinel.diagnostics()[0].kind, DiagnosticKind::NumberMissing);
    drop(chat(&sentinel, 1));
    assert_eq!(sentinel.diagnostics(), []);
}

#[test]
fn settings_that_can_not_work_are_errors_that_name_their_field() {
    for (field, limit) in [
        ("rate", Limit::per_day((1 << 53) + 1)),
        ("tier_by", Limit::per_day(1).tier_by(Key::ClientIp)),
        ("amount", Limit::per_day(1).amount("100")),
        ("cost", Limit::in_flight(1).cost("tokens")),
        ("cost", Limit::per_day(1).cost("tokens").only_failures()),
        ("lock_out", Limit::per_day(1).lock_out(secs(0))),
        ("obey_retry_after", Limit::per_day(1).obey_retry_after(secs(9))),
        ("window", Limit::per_second(1).window(tower_sentinel::Window::Calendar)),
        ("window", Limit::per_day(1).zone("UTC")),
        ("window", Limit::per_calendar_day(1).zone("Mars/Olympus")),
        ("window", Limit::per_calendar_day(1).burst(5)),
    ] {
        assert_eq!(Rules::builder().rule("*", limit).build().unwrap_err().field(), field);
    }
}

#[cfg(all(feature = "config", feature = "time-zones"))]
#[test]
fn a_file_has_the_same_words() {
    let file = "[[rule]]\nresource = '*'\nrate = '100,000,000,000/month'\nby = 'key:user'\ncost = 'tokens'\n\
        amount = 'rpm'\ntier_by = 'key:plan'\ntier = { amount = 9007199254740992, values = ['pro'] }\n\
        window = { kind = 'Calendar', zone = 'Asia/Tokyo' }\nlock_out = '15min'\nname = 'rule'";
    let limit = each(Limit::per_calendar_month(100_000_000_000))
        .zone("Asia/Tokyo")
        .cost("tokens")
        .amount("rpm");
    let limit = limit.tier_by(Key::named("plan")).tier(1 << 53, ["pro"]).lock_out(secs(900));
    assert_eq!(Rules::from_toml(file).unwrap(), limit.into_rules().unwrap());
}

#[test]
fn a_key_without_room_is_held_to_the_amount_that_it_brings() {
    for limit in forms(100) {
        let (sentinel, _) = engine(limit.amount("rpm").max_keys(1));
        drop(enter(&sentinel, "bob"));
        let call = || sentinel.call("job").key("user", "ann").number("rpm", 150).enter();
        assert_eq!((0..999).filter(|_| call().is_ok()).count(), 150);
    }
}

#[test]
fn neither_a_suspension_nor_a_peek_changes_what_a_bucket_has_given() {
    let (sentinel, _) = engine(each(Limit::per_day(100).burst(100)).amount("rpm"));
    let with = |rpm, cost| {
        sentinel.call("job").key("user", "ann").number("rpm", rpm).cost(cost).enter().is_ok()
    };
    assert!(with(10_000_000, 5_000_000) && !with(0, 1));
    done(allowance(&sentinel, "ann").amount(1).peek());
    assert!(!with(20_000_000, 15_000_001) && with(20_000_000, 15_000_000));
}
