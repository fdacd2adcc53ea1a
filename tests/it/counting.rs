use std::time::Duration;

use tower_sentinel::{Deny, Key, Limit, RuleKind, Window};

use crate::support::*;

/// A limit with one allowance, and with one for each user, which are kept in different ways.
fn shared_and_keyed(limit: &Limit) -> [Limit; 2] {
    [limit.clone(), limit.clone().by(Key::named("user"))]
}

#[test]
fn a_burst_counts_for_a_whole_period() {
    for limit in shared_and_keyed(&Limit::per_second(100)) {
        let (sentinel, clock) = engine(limit);
        let passes = [499, 1000, 1498, 1499].map(|time| {
            clock.set(ms(time));
            admitted_for(&sentinel, "ann", 100)
        });
        assert_eq!(passes, [100, 0, 0, 100]);
    }
}

#[test]
fn a_clock_that_steps_back_grants_nothing() {
    for amount in [10, 1000] {
        for limit in shared_and_keyed(&Limit::per_second(amount)) {
            let (sentinel, clock) = engine(limit);
            for call in 0..2 * amount {
                clock.set(ms(if call % 2 == 0 { 5000 } else { 3400 }));
                assert_eq!(admitted_for(&sentinel, "ann", 1) == 1, call < amount, "call {call}");
            }
            assert_eq!(sentinel.stats("job").second.pass, amount);
        }
    }
}

#[test]
fn a_limit_of_zero_refuses_everything_for_good() {
    let rate = Limit::per_second(0);
    for limit in [
        Limit::in_flight(0),
        rate.clone().pace(secs(1)),
        rate.clone().burst(5),
        rate.clone().warm_up(secs(10)),
        rate,
    ] {
        let (sentinel, _) = engine(limit.clone());
        for cost in [0, 1] {
            let blocked = sentinel.call("job").cost(cost).with_quota().enter().unwrap_err();
            assert_eq!(blocked.retry_after(), None, "{limit:?}");
        }
    }
}

#[test]
fn the_largest_limits_the_longest_window_and_long_idleness_overflow_nothing() {
    let year = secs(366 * 86_400);
    for (amount, period) in [(u32::MAX, year), (u32::MAX, ms(1)), (1, year)] {
        let rate = Limit::rate(amount.into(), period);
        let shapes = [
            rate.clone().pace(year),
            rate.clone().burst(u32::MAX.into()),
            rate.clone().burst(u32::MAX.into()).pace(year),
            rate.clone().warm_up(year),
            rate.clone().window(Window::Sentinel { buckets: 1000 }),
            rate,
        ];
        for limit in shapes.iter().flat_map(shared_and_keyed) {
            let (sentinel, clock) = engine(limit.clone());
            for idle in [secs(0), year + secs(30 * 86_400), 70 * year] {
                clock.advance(idle);
                let call = |cost| sentinel.call("job").key("user", "ann").cost(cost).with_quota();
                assert!(call(1).enter().is_ok(), "{limit:?} after {idle:?}");
                let quota = match call(amount - 1).enter() {
                    Ok(entry) => entry.quota(),
                    Err(blocked) => blocked.quota(),
                };
                assert!(quota.is_some_and(|it| it.limit() > 0), "{limit:?}");
            }
        }
    }
}

#[test]
fn the_largest_limit_is_exact() {
    for limit in shared_and_keyed(&Limit::per_day(u32::MAX.into())) {
        let (sentinel, _) = engine(limit);
        let passes = [1, u32::MAX, u32::MAX - 2, 1, 1]
            .map(|cost| sentinel.call("job").key("user", "ann").cost(cost).enter().is_ok());
        assert_eq!(passes, [true, false, true, true, false]);
    }
}

#[test]
fn one_clients_refusals_leave_the_routes_quota_to_the_others() {
    let site = Site::new(
        rule("/login", Limit::per_minute(10))
            .rule("/login", Limit::per_minute(2).by(Key::ClientIp)),
    );
    let from = |host: usize| request("/login").peer(&format!("192.0.2.{host}"));
    assert_eq!(site.passes(8, |_| from(0)), 2);
    assert_eq!(site.passes(8, |number| from(1 + number / 2)), 8);
    assert_eq!(site.status(from(9)), 429);
}

#[test]
fn retry_after_is_rounded_up_and_a_retry_then_passes() {
    for (wait, seconds) in [(200, 1), (1000, 1), (1001, 2)] {
        let site = Site::new(Limit::rate(1, secs(5)));
        assert_eq!(site.status(request("/")), 200);
        site.clock.set(ms(5000 - wait));
        let refusal = site.send(request("/"));
        assert_eq!(header(&refusal, "retry-after"), Some(&*seconds.to_string()));
        site.clock.advance(secs(seconds));
        assert_eq!(site.status(request("/")), 200);
    }
}

#[test]
fn a_refusal_names_the_first_rule_and_gives_the_longest_wait() {
    let (sentinel, clock) = engine(
        rule("j*", Limit::per_second(1).name("short"))
            .rule("job", Limit::per_hour(1))
            .rule("*", Limit::per_minute(1)),
    );
    admitted(&sentinel, 1);
    clock.advance(ms(400));
    let blocked = sentinel.enter("job").unwrap_err();
    assert_eq!((blocked.rule(), blocked.kind()), ("short", RuleKind::Rate));
    assert_eq!((blocked.resource(), blocked.retry_after()), ("job", Some(ms(3_599_600))));
    let said = r#""job" was refused by rule "short" (1/s); retry in 3599.6s"#;
    assert_eq!(blocked.to_string(), said);
}

#[test]
fn a_deny_rule_is_named_before_all_others() {
    let (sentinel, _) = engine(rule("*", Limit::per_second(0)).rule("job", Deny::all()));
    assert_eq!(sentinel.enter("job").unwrap_err().kind(), RuleKind::Deny);
}

#[test]
fn a_refusal_spends_nothing_of_any_kind_of_rule() {
    let one = Limit::per_hour(1);
    let warming = Limit::per_hour(3).warm_up(secs(36_000));
    for limit in [Limit::in_flight(1), one.clone().burst(1), one.clone().pace(ms(1)), warming, one]
    {
        let refuser = Limit::per_second(0).when(Key::named("user"), ["bob"]);
        for rules in [
            rule("*", limit.clone()).rule("*", refuser.clone()),
            rule("*", refuser).rule("*", limit.clone()),
        ] {
            let (sentinel, _) = engine(rules);
            assert_eq!(admitted_for(&sentinel, "bob", 5), 0);
            let _only = sentinel.enter("job").unwrap();
            assert_eq!(admitted(&sentinel, 1), 0, "{limit:?}");
        }
    }
}

#[test]
fn a_request_spends_its_cost_and_one_over_the_limit_can_never_pass() {
    let site = Site::with(Limit::per_minute(10), |layer| {
        layer.cost(|request| request.uri.query().unwrap().parse().unwrap())
    });
    assert_eq!(site.statuses(["/?6", "/?6", "/?4", "/?0", "/?1"]), [200, 429, 200, 200, 429]);
    assert_eq!(header(&site.send(request("/?11")), "retry-after"), None);
}

#[test]
fn even_traffic_at_95_percent_of_a_limit_is_never_refused() {
    for amount in [1, 2, 7, 19, 20, 21, 25, 26, 51, 100, 333, 1000] {
        for period in [ms(7), secs(1), secs(60)] {
            for limit in shared_and_keyed(&Limit::rate(amount, period)) {
                let engine = engine(limit);
                offer(&engine, period * 100 / (95 * amount as u32) + NANO, period * 4);
                assert_eq!(engine.0.stats("job").total.block, 0, "{amount} in {period:?}");
            }
        }
    }
}

#[test]
fn steady_overload_gets_95_percent_of_a_limit_and_never_more_than_all() {
    for (amount, percent) in [(100, 105), (100, 200), (100, 1000), (137, 330), (1000, 150)] {
        for limit in shared_and_keyed(&Limit::per_second(amount)) {
            let times = offer(&engine(limit), secs(100) / (amount as u32 * percent), secs(30));
            let share = times.len() as f64 / (30 * amount) as f64;
            assert!(share >= 0.95, "{share} of {amount}/s at a load of {percent}%");
            assert_eq!(busiest(&times, secs(1)), amount as usize);
        }
    }
}

#[test]
fn a_rate_can_have_any_period() {
    let units =
        [(Limit::per_minute(2), 60), (Limit::per_hour(2), 3600), (Limit::per_day(2), 86_400)];
    let odd = Duration::from_nanos(1_234_567_891);
    let all = units.map(|(limit, seconds)| (limit, secs(seconds)));
    for (limit, period) in all.into_iter().chain([(Limit::rate(2, odd), odd)]) {
        let (sentinel, clock) = engine(limit);
        let passes = [secs(0), period - NANO, period].map(|time| {
            clock.set(time);
            admitted(&sentinel, 3)
        });
        assert_eq!(passes, [2, 0, 2], "{period:?}");
    }
}
