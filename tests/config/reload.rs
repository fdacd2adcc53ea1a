use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use futures_util::FutureExt;
use tower_sentinel::{
    BreakerState, DiagnosticKind, Entry, Key, Limit, ManualClock, Outcome, Rules, Sentinel,
};

use crate::{engine, job_rules, millis, secs};

fn enter(sentinel: &Sentinel, user: &str) -> Option<Entry> {
    sentinel.call("job").key("user", user).enter().ok()
}

/// How many of 100 calls in a row pass.
fn passes(sentinel: &Sentinel, user: &str) -> usize {
    (0..100).filter(|_| enter(sentinel, user).is_some()).count()
}

fn fail(sentinel: &Sentinel) {
    enter(sentinel, "ann").unwrap().finish(Outcome::Exception);
}

fn reload(sentinel: &Sentinel, rules: &[&str]) {
    sentinel.reload(job_rules(rules)).unwrap();
}

fn breakers(sentinel: &Sentinel) -> Vec<BreakerState> {
    sentinel.rule_status().iter().filter_map(|rule| rule.breaker).collect()
}

#[test]
fn a_spent_quota_stays_spent_and_a_raise_gives_exactly_the_difference() {
    for by in ["", ", by = 'key:user'"] {
        let [five, seven, three] = [5, 7, 3].map(|n| format!("rate = '{n}/hour'{by}"));
        let (sentinel, clock) = engine(job_rules(&[&five, "rate = '50/s'"]));
        assert_eq!(passes(&sentinel, "ann"), 5);
        clock.advance(secs(60));
        let steps = [
            ([&five, "rate = '50/s'"], 0),
            (["rate = '50/s'", &five], 0),
            ([&seven, "rate = '60/s'"], 2),
            (["rate = '60/s'", &three], 0),
            ([&seven, "in_flight = 1"], 0),
        ];
        for (rules, expected) in steps {
            reload(&sentinel, &rules);
            assert_eq!(passes(&sentinel, "ann"), expected, "{rules:?}");
        }
    }
}

#[test]
fn a_lowered_limit_calls_back_the_permits_that_threads_hold() {
    let (sentinel, _) = engine(job_rules(&["rate = '100000/hour'"]));
    assert_eq!(passes(&sentinel, "ann"), 100);
    reload(&sentinel, &["rate = '103/hour'"]);
    assert_eq!(passes(&sentinel, "ann"), 3);
}

#[test]
fn a_changed_period_counts_the_traffic_that_the_old_window_held() {
    for by in ["", ", by = 'key:user'"] {
        for (old, new, period) in [("min", "hour", 3600), ("hour", "min", 60)] {
            let (sentinel, clock) = engine(job_rules(&[&format!("rate = '5/{old}'{by}")]));
            assert_eq!(passes(&sentinel, "ann"), 5);
            clock.set(secs(30));
            reload(&sentinel, &[&format!("rate = '6/{new}'{by}")]);
            assert_eq!(passes(&sentinel, "ann"), 1);
            clock.set(secs(period) - millis(1));
            assert_eq!(passes(&sentinel, "ann"), 0);
            clock.set(secs(period + 30));
            assert_eq!(passes(&sentinel, "ann"), 6);
        }
    }
}

#[test]
fn a_changed_rate_does_not_refill_a_bucket() {
    for (old, new) in [("10/hour", "10/min"), ("10/min", "10/hour"), ("10/hour", "40/hour")] {
        let (sentinel, _) = engine(job_rules(&[&format!("rate = '{old}', burst = 10")]));
        (0..7).for_each(|_| drop(enter(&sentinel, "ann").unwrap()));
        reload(&sentinel, &[&format!("rate = '{new}', burst = 10")]);
        assert_eq!(passes(&sentinel, "ann"), 3, "{old} to {new}");
    }
}

#[test]
fn slots_in_flight_survive_and_are_given_back_once() {
    let (sentinel, _) = engine(job_rules(&["in_flight = 2"]));
    let (first, second) = (enter(&sentinel, "ann").unwrap(), enter(&sentinel, "ann").unwrap());
    reload(&sentinel, &["rate = '999/s'", "in_flight = 1"]);
    drop(first);
    assert!(enter(&sentinel, "ann").is_none());
    drop(second);
    let third = enter(&sentinel, "ann");
    assert!(third.is_some() && enter(&sentinel, "ann").is_none());
}

#[test]
fn an_open_breaker_survives_reordering_and_a_changed_threshold() {
    let short = "breaker = { error_count = 1, open_for = '1s' }";
    let long = "breaker = { error_count = 1, open_for = '9s' }";
    let (sentinel, clock) = engine(job_rules(&[long]));
    fail(&sentinel);
    reload(&sentinel, &[short, long]);
    assert_eq!(breakers(&sentinel), [BreakerState::Closed, BreakerState::Open]);

    reload(&sentinel, &["breaker = { error_ratio = 0.9, open_for = '9s' }", short]);
    assert_eq!(breakers(&sentinel), [BreakerState::Open, BreakerState::Closed]);
    clock.set(secs(9));
    assert_eq!(passes(&sentinel, "ann"), 100);
}

#[test]
fn a_call_from_before_a_reload_can_open_the_breaker() {
    let (sentinel, _) = engine(job_rules(&["breaker = { error_count = 1 }"]));
    let old = enter(&sentinel, "ann").unwrap();
    reload(&sentinel, &["breaker = { error_count = 1, probes = 2 }"]);
    assert_eq!(passes(&sentinel, "ann"), 100);
    old.finish(Outcome::Exception);
    assert_eq!(passes(&sentinel, "ann"), 0);
}

#[test]
fn a_warm_rule_stays_warm() {
    let (sentinel, clock) = engine(job_rules(&["rate = '30/s', warm_up = '4s'"]));
    let next_second = || {
        clock.advance(secs(1));
        passes(&sentinel, "ann")
    };
    let ramp: Vec<usize> = (0..10).map(|_| next_second()).collect();
    assert_eq!((ramp[0], ramp[9]), (10, 30));
    reload(&sentinel, &["in_flight = 9", "rate = '30/s', warm_up = '4s'"]);
    assert_eq!(next_second(), 30);

    // A cold rule would start at 20. This one has yet to see more than half of its new rate.
    reload(&sentinel, &["rate = '60/s', warm_up = '4s'"]);
    assert!(next_second() > 50);
    assert_eq!(next_second(), 60);
}

#[test]
fn a_waiting_request_keeps_its_turn() {
    let (sentinel, clock) = engine(job_rules(&["rate = '1/s', pace = '1s'"]));
    assert_eq!(passes(&sentinel, "ann"), 1);
    let mut waiting = pin!(sentinel.call("job").enter_async());
    assert!(waiting.as_mut().now_or_never().is_none());
    reload(&sentinel, &["in_flight = 9", "rate = '1/s', pace = '500ms'"]);
    clock.advance(secs(1));
    assert!(waiting.now_or_never().unwrap().is_ok());
    assert_eq!(passes(&sentinel, "ann"), 0);
}

#[test]
fn rules_for_listed_clients_keep_their_own_counts_when_lists_and_order_change() {
    let rule =
        |n, users| format!("rate = '{n}/h', when = {{ key = 'key:user', values = {users} }}");
    let (sentinel, _) = engine(job_rules(&[&rule(5, "['ann']"), &rule(5, "['bob']")]));
    assert_eq!(passes(&sentinel, "ann"), 5);
    reload(&sentinel, &[&rule(6, "['bob', 'cy']"), &rule(6, "['ann', 'di']")]);
    assert_eq!((passes(&sentinel, "ann"), passes(&sentinel, "bob")), (1, 6));
}

#[test]
fn a_rule_is_known_by_its_name_or_by_its_pattern_however_spelt() {
    let rules = |resource, limit| Rules::builder().rule(resource, limit).build().unwrap();
    let once = || Limit::per_hour(1);
    let (sentinel, _) = engine(rules("/a/{id}", once()));
    assert!(sentinel.enter("/a/1").is_ok());
    for same in [rules("/a/{key}", once().name("a")), rules("/a/*", once().name("a"))] {
        sentinel.reload(same).unwrap();
        assert!(sentinel.enter("/a/1").is_err());
    }
    sentinel.reload(rules("/a/*", once().name("a").by(Key::Resource))).unwrap();
    assert!(sentinel.enter("/a/1").is_ok());
}

#[test]
fn an_unnamed_rule_keeps_its_number_when_its_twin_goes_and_comes_back() {
    let (minute, hour) = ("rate = '5/min'", "rate = '1/hour'");
    let (sentinel, _) = engine(job_rules(&[minute, hour]));
    let labels = || Vec::from_iter(sentinel.rule_status().iter().map(|it| it.name.to_string()));
    assert_eq!(labels(), ["job", "job #2"]);
    assert!(sentinel.enter("job").is_ok());

    sentinel.reload(job_rules(&[hour])).unwrap();
    assert_eq!(labels(), ["job #2"]);
    assert_eq!(sentinel.enter("job").unwrap_err().rule(), "job #2");

    sentinel.reload(job_rules(&[hour, minute])).unwrap();
    assert_eq!(labels(), ["job #2", "job"]);
}

/// Sends 20 seconds of mixed traffic, and returns what became of each call.
fn behaviour(sentinel: &Sentinel, clock: &ManualClock) -> Vec<Option<bool>> {
    let mut running = Vec::new();
    let mut results = Vec::new();
    for step in 0..2000_usize {
        clock.advance(millis(10));
        drop(sentinel.enter(if step % 2 == 0 { "often" } else { "unrelated" }));
        let call = sentinel.call("job");
        let user = (step % 7 > 0).then(|| format!("u{}", step % 5));
        let call = if let Some(user) = &user { call.key("user", user) } else { call };
        let result = call.enter_async().now_or_never();
        results.push(result.as_ref().map(Result::is_ok));
        running.extend(result.and_then(Result::ok).map(|entry| (step + 1 + step % 9, entry)));
        for (end, entry) in running.extract_if(.., |(end, _)| *end <= step) {
            entry.finish(if end % 3 == 0 { Outcome::Exception } else { Outcome::Success });
        }
    }
    results
}

#[test]
fn a_change_to_any_one_field_takes_effect() {
    let limits = [
        ("rate = '9/s'", "rate = '8/s'"),
        ("rate = '9/s'", "rate = '9/2s'"),
        ("in_flight = 2", "in_flight = 3"),
        ("rate = '9/s', pace = '0s'", "rate = '9/s', pace = '50ms'"),
        ("rate = '9/s', burst = 3", "rate = '9/s', burst = 4"),
        ("rate = '9/s', warm_up = '3s'", "rate = '9/s', warm_up = '6s'"),
        ("rate = '9/s', relate = 'often'", "rate = '9/s', relate = 'never'"),
        ("deny = true", "deny = true, shadow = true"),
    ];
    let mut changes = limits.map(|(old, new)| (old.to_owned(), new.to_owned())).to_vec();
    let (plain, keyed) = ("rate = '9/s'", "rate = '3/s', by = 'key:user'");
    let added = [
        (plain, "by = 'key:user'"),
        (plain, "window = { kind = 'sentinel', buckets = 1 }"),
        (plain, "only_failures = true"),
        (plain, "pace = '0s'"),
        (plain, "burst = 20"),
        (plain, "warm_up = '5s'"),
        (plain, "relate = 'often'"),
        (plain, "shadow = true"),
        (plain, "when = { key = 'key:user', values = 'u1' }"),
        (plain, "unless = { key = 'key:user', values = 'u1' }"),
        (keyed, "skip_missing = true"),
        (keyed, "tier = { amount = 1, values = 'u1' }"),
    ];
    changes.extend(added.map(|(old, field)| (old.to_owned(), format!("{old}, {field}"))));
    let breaker = "error_count = 9, open_for = '1s'";
    let mut breakers = vec![
        (breaker.to_owned(), breaker.replace('9', "5")),
        (breaker.to_owned(), breaker.replace("1s", "2s")),
        ("error_ratio = 0.1".into(), "error_ratio = 0.9".into()),
        (
            "slow_ratio = 0.1, slower_than = '1ms'".into(),
            "slow_ratio = 0.1, slower_than = '1s'".into(),
        ),
        (
            "slow_ratio = 0.1, slower_than = '50ms'".into(),
            "slow_ratio = 0.9, slower_than = '50ms'".into(),
        ),
    ];
    let added = ["min_requests = 90", "over = '50ms'", "probes = 3", "probe_timeout = '10ms'"];
    breakers.extend(added.map(|field| (breaker.to_owned(), format!("{breaker}, {field}"))));
    let table = |fields| format!("breaker = {{ {fields} }}");
    changes.extend(breakers.into_iter().map(|(old, new)| (table(old), table(new))));

    // After a rest that empties every window, a reloaded engine must act like a new one.
    let after_reload = |old: &str, new: &str| {
        let (sentinel, clock) = engine(job_rules(&[old]));
        drop(enter(&sentinel, "u1"));
        clock.set(secs(600));
        reload(&sentinel, &[new]);
        behaviour(&sentinel, &clock)
    };
    for (a, b) in &changes {
        let [fresh_a, fresh_b] =
            [a, b].map(|rule| after_reload("in_flight = 9, by = 'resource'", rule));
        assert!(fresh_a != fresh_b, "the traffic can't tell {a} from {b}");
        assert!(after_reload(a, b) == fresh_b, "from {a} to {b}");
        assert!(after_reload(b, a) == fresh_a, "from {b} to {a}");
    }
}

#[test]
fn a_change_of_name_room_resource_or_exemption_takes_effect() {
    let limit = || Limit::per_hour(1).by(Key::named("user"));
    let rules = |resource, limit| Rules::builder().rule(resource, limit);
    let (sentinel, _) = engine(rules("job", limit().max_keys(1)).build().unwrap());
    assert_eq!(passes(&sentinel, "ann"), 1);

    sentinel.reload(rules("job", limit().max_keys(2).name("hourly"))).unwrap();
    assert_eq!(passes(&sentinel, "bob"), 1);
    let status = &sentinel.rule_status()[0];
    assert_eq!((&*status.name, status.keys, status.overflowed), ("hourly", Some(2), 0));

    sentinel.reload(rules("job", limit()).exempt("job")).unwrap();
    assert_eq!(passes(&sentinel, "ann"), 100);
    sentinel.reload(rules("other", limit())).unwrap();
    assert_eq!(passes(&sentinel, "ann"), 100);
}

#[test]
fn a_failed_reload_changes_nothing_and_shows_until_one_succeeds() {
    let (sentinel, _) = engine(job_rules(&["rate = '5/h'"]));
    let has_failed =
        || sentinel.diagnostics().iter().any(|it| it.kind == DiagnosticKind::ReloadFailed);
    let unknown_key = job_rules(&["rate = '9/h'", "in_flight = 1, by = 'key:nobody'"]);
    assert_eq!(sentinel.reload(unknown_key).unwrap_err().rule_index(), Some(1));
    assert!(sentinel.reload(job_rules(&["rate = '9/h'"; 300])).is_err());

    assert_eq!(sentinel.rules(), job_rules(&["rate = '5/h'"]));
    assert_eq!((passes(&sentinel, "ann"), sentinel.reload_failures(), has_failed()), (5, 2, true));
    reload(&sentinel, &["rate = '5/h'"]);
    assert!(!has_failed());
}

/// Runs `call` on four threads for as long as 400 reloads take, each after some new calls.
fn under_reloads(sentinel: &Sentinel, rules: impl Fn(usize) -> Rules, call: impl Fn() + Sync) {
    let (done, calls) = (AtomicBool::new(false), AtomicU32::new(0));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    call();
                    if calls.fetch_add(1, SeqCst).is_multiple_of(16) {
                        thread::yield_now();
                    }
                }
            });
        }
        let reloaded = (0..400).try_for_each(|round| {
            let target = calls.load(SeqCst) + 50;
            while calls.load(SeqCst) < target {
                thread::yield_now();
            }
            sentinel.reload(rules(round))
        });
        done.store(true, SeqCst);
        reloaded.unwrap();
    });
}

/// The rules in an order that changes with the round, some with changing numbers.
fn shuffled(round: usize, binding: &str) -> Rules {
    let wide = format!("rate = '{}/day'", 1_000_000_000 + round);
    let breaker = format!("breaker = {{ error_count = {} }}", round + 1);
    let mut rules = vec![binding, &wide, &breaker, "in_flight = 99, by = 'resource'"];
    rules.extend(round.is_multiple_of(3).then_some("rate = '1/s', shadow = true"));
    rules.rotate_left(round % 4);
    rules.swap(0, round / 4 % 4);
    job_rules(&rules)
}

#[test]
fn hundreds_of_reloads_under_load_admit_exactly_the_limit() {
    for by in ["", ", by = 'key:user'"] {
        // The limit and the period both move, and the last round has the highest limit.
        let rules = |round| {
            let binding = format!("rate = '{}/{}h'{by}", 9_999 + round % 2, 1 + round % 3);
            shuffled(round, &binding)
        };
        let (sentinel, _) = engine(rules(0));
        let admitted = AtomicU32::new(0);
        let call = || _ = admitted.fetch_add(enter(&sentinel, "ann").is_some().into(), SeqCst);
        under_reloads(&sentinel, rules, call);
        call();
        assert_eq!(admitted.into_inner(), 10_000);
        assert_eq!(sentinel.stats("job").total.pass, 10_000);
    }
}

#[test]
fn hundreds_of_reloads_under_load_neither_add_nor_leak_a_slot() {
    let (sentinel, _) = engine(shuffled(0, "in_flight = 2"));
    let (running, most) = (AtomicU32::new(0), AtomicU32::new(0));
    under_reloads(
        &sentinel,
        |round| shuffled(round, "in_flight = 2"),
        || {
            if let Some(_entry) = enter(&sentinel, "ann") {
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                thread::yield_now();
                running.fetch_sub(1, SeqCst);
            }
        },
    );
    assert!(most.into_inner() <= 2);
    let held: Vec<_> = (0..9).filter_map(|_| enter(&sentinel, "ann")).collect();
    assert_eq!(held.len(), 2);
}

#[test]
fn a_rule_that_is_removed_and_put_back_keeps_its_counts() {
    let [daily, quick] = ["rate = '5/day', by = 'key:user'", "rate = '50/s', by = 'key:user'"];
    let named = "rate = '5/day', name = 'daily'";
    let cuts: [(&[&str], &[&str]); 4] = [
        (&[quick, daily], &[quick]),
        (&[daily], &[]),
        (&[daily], &["rate = '5/day'"]),
        (&[named], &["in_flight = 3"]),
    ];
    for (whole, cut) in cuts {
        let (sentinel, clock) = engine(job_rules(whole));
        assert_eq!(passes(&sentinel, "ann"), 5);
        for _ in 0..2 {
            reload(&sentinel, cut);
            clock.advance(secs(3600));
            passes(&sentinel, "bob");
        }
        reload(&sentinel, whole);
        assert_eq!(passes(&sentinel, "ann"), 0, "{whole:?} after {cut:?}");
    }
}

#[test]
fn slots_and_open_breakers_outlast_a_short_removal_too() {
    let (sentinel, _) = engine(job_rules(&["in_flight = 1"]));
    let held = enter(&sentinel, "ann");
    reload(&sentinel, &[]);
    reload(&sentinel, &["in_flight = 1"]);
    assert_eq!(passes(&sentinel, "ann"), 0);
    drop(held);

    let breaker = "breaker = { error_count = 1 }";
    reload(&sentinel, &[breaker]);
    fail(&sentinel);
    reload(&sentinel, &[]);
    reload(&sentinel, &[breaker]);
    assert_eq!(breakers(&sentinel), [BreakerState::Open]);
}

#[test]
fn a_new_rule_takes_nothing_from_another_that_was_removed() {
    let (sentinel, _) = engine(job_rules(&["rate = '5/day'"]));
    assert_eq!(passes(&sentinel, "ann"), 5);
    reload(&sentinel, &[]);
    reload(&sentinel, &["rate = '5/hour'"]);
    assert_eq!(passes(&sentinel, "ann"), 5);
}

#[test]
fn a_steady_client_is_not_refused_when_a_day_becomes_a_minute() {
    for by in ["", ", by = 'key:user'"] {
        for (seconds, gap) in [(570, 1000), (3400, 1000), (8000, 1000), (3400, 120)] {
            let (sentinel, clock) = engine(job_rules(&[&format!("rate = '100000/day'{by}")]));
            let refused = |seconds: u64| {
                let is_refused = |_: &u64| {
                    clock.advance(millis(gap));
                    enter(&sentinel, "ann").is_none()
                };
                (0..seconds * 1000 / gap).filter(is_refused).count()
            };
            assert_eq!(refused(seconds), 0);
            reload(&sentinel, &[&format!("rate = '600/min'{by}")]);
            let quota =
                sentinel.call("job").key("user", "ann").with_quota().enter().unwrap().quota();
            let used = 600 - quota.unwrap().remaining();
            assert!(
                (60_000 / gap..66_000 / gap).contains(&used),
                "{used} after {seconds} s of one in {gap} ms{by}"
            );
            assert_eq!(refused(120), 0, "after {seconds} s of one in {gap} ms");
        }
    }
}

#[test]
fn a_minute_that_is_a_day_for_a_moment_keeps_what_was_spent() {
    let (sentinel, clock) = engine(job_rules(&["rate = '100/min'"]));
    clock.advance(secs(3000));
    for _ in 0..100 {
        clock.advance(millis(500));
        assert!(enter(&sentinel, "ann").is_some());
    }
    reload(&sentinel, &["rate = '1000/day'"]);
    reload(&sentinel, &["rate = '100/min'"]);
    assert!(passes(&sentinel, "ann") <= 5);
}

#[test]
fn a_shorter_period_that_is_undone_at_once_loses_nothing() {
    for typo in ["rate = '100/min'", "rate = '10/min'"] {
        let (sentinel, clock) = engine(job_rules(&["rate = '100/day'"]));
        clock.advance(secs(3000));
        assert_eq!(passes(&sentinel, "ann"), 100);
        reload(&sentinel, &[typo]);
        reload(&sentinel, &["rate = '100/day'"]);
        assert_eq!(passes(&sentinel, "ann"), 0, "{typo}");
    }
}

#[test]
fn the_same_amount_in_a_shorter_period_keeps_a_spent_client_out_for_that_period() {
    let (sentinel, clock) = engine(job_rules(&["rate = '5/hour'"]));
    clock.advance(secs(140));
    assert_eq!(passes(&sentinel, "ann"), 5);
    reload(&sentinel, &["rate = '5/min'"]);
    clock.advance(secs(59));
    assert_eq!(passes(&sentinel, "ann"), 0);
}

#[test]
fn a_removed_token_bucket_is_kept_until_it_would_be_full() {
    let bucket = "rate = '1/s', burst = 50";
    let (sentinel, clock) = engine(job_rules(&[bucket]));
    assert_eq!(passes(&sentinel, "ann"), 50);
    reload(&sentinel, &[]);
    clock.advance(secs(2));
    reload(&sentinel, &[bucket]);
    assert_eq!(passes(&sentinel, "ann"), 2);
}
