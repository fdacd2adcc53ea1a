//! The script is the local window written a second time, so the two are held against each other.

use std::time::Duration;

use futures_util::FutureExt;
use tower_sentinel::{Limit, ManualClock, Sentinel, Window};

use crate::server::Server;

const SOURCE: &str = include_str!("../../src/cluster/spend.lua");

#[test]
#[ignore = "needs redis-server"]
fn the_script_and_the_local_window_decide_alike() {
    // Redis's clock can't be set, so the time comes from a key, and nothing expires meanwhile.
    let (clock, expiry) = ("redis.call('TIME')", "string.format('%.0f', lifetime)");
    assert!(SOURCE.contains(clock) && SOURCE.contains(expiry));
    let script = SOURCE.replace(clock, "{ 0, redis.call('GET', 'now') }").replace(expiry, "600000");
    let script = redis::Script::new(&script);
    let server = Server::new();
    let mut redis = server.connection();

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
            redis::cmd("SET").arg("now").arg(now).exec(&mut redis).unwrap();

            let arguments = (limit, period, period / 25, 0, cost, cost, 0);
            let (_, granted, _, _): (u64, u32, u64, Vec<u8>) =
                script.key(seed).key("call").arg(arguments).invoke(&mut redis).unwrap();
            let passes = local.call("api").cost(cost).enter().is_ok();
            assert_eq!(granted, if passes { cost } else { 0 }, "seed {seed}, step {step}");
            admitted += usize::from(passes);
        }
        assert!((1..500).contains(&admitted), "seed {seed} tested only one answer");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_is_sent_again_gives_back_once() {
    let (script, server) = (redis::Script::new(SOURCE), Server::new());
    let call = |id: &str, needed: u32, given_back: &[u64]| -> (u64, u32, u64, Vec<u8>) {
        let arguments = (5, 3_600_000_000u64, 144_000_000, 0, needed.min(1), needed, 0, given_back);
        script.key("allowance").key(id).arg(arguments).invoke(&mut server.connection()).unwrap()
    };

    let (_, granted, counted_at, _) = call("first", 5, &[]);
    assert_eq!(granted, 5);
    call("second", 0, &[counted_at, 1]);
    call("second", 0, &[counted_at, 1]);
    assert_eq!(call("third", 5, &[]).1, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_and_the_local_window_owe_and_forgive_alike() {
    let (clock, expiry) = ("redis.call('TIME')", "string.format('%.0f', lifetime)");
    let script = SOURCE.replace(clock, "{ 0, redis.call('GET', 'now') }").replace(expiry, "600000");
    let (script, server) = (redis::Script::new(&script), Server::new());
    let mut redis = server.connection();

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
            redis::cmd("SET").arg("now").arg(now).exec(&mut redis).unwrap();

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
            let boundaries = (0..5)
                .filter(|_| is_calendar)
                .map(|at| ("boundary", (now / period + at - 1) * period));
            let cost = random.u64(1..=limit.div_ceil(3));
            let arguments =
                (limit, period, period / 25, 0, cost, cost, 0, Vec::from_iter(boundaries), errand);
            let (_, granted, _, _): (u64, u64, u64, Vec<u8>) = script
                .key(seed)
                .key(format!("call {seed} {step}"))
                .arg(arguments)
                .invoke(&mut redis)
                .unwrap();
            let passes = local.call("api").number("tokens", cost).enter().is_ok();
            assert_eq!(granted, if passes { cost } else { 0 }, "seed {seed}, step {step}");
            admitted += usize::from(passes);
        }
        assert!((1..500).contains(&admitted), "seed {seed} tested only one answer");
    }
}
