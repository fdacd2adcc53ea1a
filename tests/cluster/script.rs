//! The script is the local window written a second time, so the two are held against each other.

use std::time::Duration;

use futures_util::FutureExt;
use tower_sentinel::{Limit, ManualClock, Sentinel, Window};

use crate::server::Server;

const SOURCE: &str = concat!(
    include_str!("../../src/cluster/lua/allowance.lua"),
    include_str!("../../src/cluster/lua/window.lua"),
    include_str!("../../src/cluster/lua/bucket.lua"),
    include_str!("../../src/cluster/lua/slots.lua"),
    include_str!("../../src/cluster/lua/spread.lua"),
    include_str!("../../src/cluster/lua/hold.lua"),
    include_str!("../../src/cluster/lua/calls.lua"),
);

const SECOND: u64 = 1_000_000;

type Detail = (&'static str, u64, u64);

struct Script(redis::Script, redis::Connection);

impl Script {
    /// Redis's clock can't be set, so the time comes from a key, and nothing expires meanwhile.
    fn on(server: &Server) -> Self {
        let (clock, expiry) = ("redis.call('TIME')", "'PX', ");
        assert!(SOURCE.contains(clock) && SOURCE.contains(expiry));
        let source = SOURCE
            .replace(clock, "{ 0, redis.call('GET', 'now') }")
            .replace(expiry, "'PX', 600000 or ");
        Self(redis::Script::new(&source), server.connection())
    }

    /// Returns what was granted, and when that was counted. `terms` are a limit, a period and a bucket.
    fn call(
        &mut self,
        now: u64,
        keys: [&str; 2],
        (kind, terms): (&str, [u64; 3]),
        needed: u64,
        details: &[Detail],
    ) -> (u64, u64) {
        redis::cmd("SET").arg("now").arg(now).exec(&mut self.1).unwrap();
        let boundaries: Vec<_> = (0..5)
            .filter(|_| kind == "calendar")
            .map(|at| (now / terms[1] + at - 1) * terms[1])
            .collect();
        let from = 8 + boundaries.len() as u32;
        let places = [2, from, from + 3 * details.len() as u32 - 1].map(u32::to_be_bytes);
        let record =
            [&[1, 0, 0, 1], places.as_flattened(), &(needed as f64).to_be_bytes()].concat();
        let reply = self
            .0
            .key(&keys)
            .arg(record)
            .arg((kind, &terms, 0, 0, boundaries))
            .arg(details)
            .invoke(&mut self.1);
        match reply.unwrap() {
            (redis::Value::Int(_), redis::Value::BulkString(_)) => (needed, now),
            (_, reply) => {
                let (granted, counted_at, _, _): (_, _, Vec<u8>, bool) =
                    redis::from_redis_value(reply).unwrap();
                (granted, counted_at)
            }
        }
    }

    /// The same under a marker of its own, so that its updates are made.
    fn update(
        &mut self,
        now: u64,
        key: &str,
        terms: (&str, [u64; 3]),
        needed: u64,
        updates: &[Detail],
    ) -> (u64, u64) {
        let settings = [("least", needed, 0), ("wait", 60 * SECOND, 0), ("updates", 0, 0)];
        let marker = redis::cmd("INCR").arg("markers").query::<u64>(&mut self.1).unwrap();
        self.call(now, [key, &marker.to_string()], terms, needed, &[&settings, updates].concat())
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_and_the_local_window_decide_alike() {
    let server = Server::new();
    let mut script = Script::on(&server);

    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, period) = (random.u32(1..200), 1_000 * random.u64(1..100_000));
        let clock = ManualClock::new();
        let rule = Limit::rate(limit.into(), Duration::from_micros(period));
        let local = Sentinel::builder(rule).clock(clock.clone()).build().unwrap();

        let (mut now, mut admitted) = (1_800_000_000_000_000, 0);
        for step in 0..500 {
            let gaps = [0, period / u64::from(limit), period / 25, period / 5];
            now += random.u64(0..=gaps[step % 7 % 4]);
            let cost = if step % 5 == 0 { random.u32(1..=limit) } else { 1 };
            clock.set(Duration::from_micros(now));

            // With a detail, a call takes the long way through the script.
            let details = &[("least", cost.into(), 0)][..random.usize(..2)];
            let terms = ("window", [limit.into(), period, period / 25]);
            let (granted, _) =
                script.call(now, [&seed.to_string(), "call"], terms, cost.into(), details);
            let passes = local.call("api").cost(cost).enter().is_ok();
            assert_eq!(granted, if passes { cost.into() } else { 0 }, "seed {seed}, step {step}");
            admitted += usize::from(passes);
        }
        assert!((1..500).contains(&admitted), "seed {seed} tested only one answer");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_is_sent_again_gives_back_once() {
    let server = Server::new();
    let (mut script, terms) = (Script::on(&server), ("window", [5, 3_600_000_000, 144_000_000]));
    let mut call = |id, needed, details: &[Detail]| {
        script.call(1 << 50, ["allowance", id], terms, needed, details)
    };

    let (granted, counted_at) = call("first", 5, &[]);
    assert_eq!(granted, 5);
    for _ in 0..2 {
        call("second", 0, &[("updates", 0, 0), ("give back", 1, counted_at)]);
    }
    assert_eq!(call("third", 5, &[("least", 1, 0)]).0, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_and_the_local_token_bucket_decide_alike() {
    let server = Server::new();
    let mut script = Script::on(&server);
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, each, size) =
            (random.u64(1..50), 10 * random.u64(1..100_000), random.u64(1..20));
        let (clock, rule) = (
            ManualClock::new(),
            Limit::rate(limit, Duration::from_micros(limit * each)).burst(size),
        );
        let local = Sentinel::builder(rule).clock(clock.clone()).build().unwrap();
        let (mut now, mut admitted) = (1_800_000_000_000_000, 0);
        for step in 0..300 {
            // The script allows a microsecond for rounding, so times keep clear of that.
            now += 10 * random.u64(0..=each / 10 * if step % 50 == 0 { 30 } else { 1 });
            clock.set(Duration::from_micros(now));
            let (cost, terms) =
                (random.u64(1..=size.min(3)), ("bucket", [limit, limit * each, size * each]));
            let (granted, _) =
                script.call(now, [&seed.to_string(), "call"], terms, cost, &[("least", cost, 0)]);
            let passes = local.call("api").cost(cost as u32).enter().is_ok();
            assert_eq!(granted, if passes { cost } else { 0 }, "seed {seed}, step {step}");
            admitted += usize::from(passes);
        }
        assert!((1..300).contains(&admitted), "seed {seed} tested only one answer");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_and_the_local_window_owe_and_forgive_alike() {
    let server = Server::new();
    let mut script = Script::on(&server);

    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, period, is_calendar) =
            (random.u64(1..200) << random.u32(0..40), 60_000_000, seed % 2 == 0);
        let (clock, window) =
            (ManualClock::new(), if is_calendar { Window::Calendar } else { Window::Sliding });
        let rule = Limit::per_minute(limit).window(window).cost("tokens").name("rule");
        let local = Sentinel::builder(rule).number("tokens").clock(clock.clone()).build().unwrap();
        let (allowance, mut now, mut admitted) =
            (local.allowance("rule"), 1_800_000_000_000_000, 0);
        for step in 0..500 {
            now += random.u64(0..period / 4);
            clock.set(Duration::from_micros(now));

            let amount = random.u64(0..3 * limit);
            let errand = match random.u8(..40) {
                0 | 1 => allowance.adjust(amount as i64).now_or_never().map(|_| ("spend", amount)),
                2 | 3 => {
                    allowance.adjust(-(amount as i64)).now_or_never().map(|_| ("credit", amount))
                }
                4 => allowance.reset().now_or_never().map(|_| ("reset", 0)),
                5 => allowance
                    .hold(Duration::from_micros(period))
                    .now_or_never()
                    .map(|_| ("hold", period)),
                6 => allowance.release().now_or_never().map(|_| ("release", 0)),
                _ => None,
            };
            let cost = random.u64(1..=limit.div_ceil(3));
            let updates = errand
                .into_iter()
                .flat_map(|(word, number)| [("updates", 0, 0), (word, number, 0)]);
            let (details, id): (Vec<_>, _) = (updates.collect(), format!("call {seed} {step}"));
            let (granted, _) = script.call(
                now,
                [&seed.to_string(), &id],
                (if is_calendar { "calendar" } else { "window" }, [limit, period, period / 25]),
                cost,
                &details,
            );
            let passes = local.call("api").number("tokens", cost).enter().is_ok();
            assert_eq!(granted, if passes { cost } else { 0 }, "seed {seed}, step {step}");
            admitted += usize::from(passes);
        }
        assert!((1..500).contains(&admitted), "seed {seed} tested only one answer");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn spare_turns_go_out_one_by_one_and_are_forgotten_once_they_have_passed() {
    let (server, start) = (Server::new(), 1_000_000 * SECOND);
    let mut script = Script::on(&server);
    let terms = ("bucket", [3600, 3600 * SECOND, 0]);
    let mut call =
        |now, needed, updates: &[Detail]| script.update(now, "key", terms, needed, updates).1;
    let turns = [1, 10, 1].map(|cost| call(start, cost, &[]));
    assert_eq!(turns, [0, 10, 11].map(|it| start + it * SECOND));
    let length = server.run::<usize>("STRLEN key");

    call(start, 0, &[("give back", 10, turns[1])]);
    assert_eq!(
        [1, 1, 3].map(|cost| call(start, cost, &[])),
        [1, 2, 5].map(|it| start + it * SECOND)
    );
    assert_eq!(call(start + 11 * SECOND, 1, &[]), start + 12 * SECOND);
    assert_eq!(server.run::<usize>("STRLEN key"), length);
}

#[test]
#[ignore = "needs redis-server"]
fn only_the_refund_of_a_request_that_counted_undoes_a_lock_out() {
    let (server, start) = (Server::new(), 1_000_000 * SECOND);
    let mut script = Script::on(&server);
    let terms = ("window", [1, 60 * SECOND, SECOND]);
    let mut is_admitted = |key, second, updates: &[Detail]| {
        script.update(start + second * SECOND, key, terms, 1, updates).0 > 0
    };
    let (lock_out, refund) = (("hold", 3600 * SECOND, 1), ("give back", 1, start));
    for key in ["refund first", "refund last", "stalled"] {
        assert!(is_admitted(key, 0, &[]));
    }
    assert!(is_admitted("refund first", 1, &[refund, lock_out]));
    assert!(!is_admitted("refund last", 1, &[lock_out]));
    assert!(is_admitted("refund last", 2, &[refund]));

    assert!(is_admitted("stalled", 61, &[]));
    assert!(!is_admitted("stalled", 62, &[lock_out]));
    assert!(!is_admitted("stalled", 200, &[refund]));
}
