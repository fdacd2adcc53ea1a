//! The script is the local window written a second time, so the two are held against each other.

use std::time::Duration;

use tower_sentinel::{Limit, ManualClock, Sentinel};

use crate::server::Server;

#[test]
#[ignore = "needs redis-server"]
fn the_script_and_the_local_window_decide_alike() {
    // Redis's clock can't be set, so the time comes from a key, and nothing expires meanwhile.
    let source = include_str!("../../src/cluster/spend.lua");
    let (clock, expiry) = ("redis.call('TIME')", "string.format('%.0f', lifetime)");
    assert!(source.contains(clock) && source.contains(expiry));
    let script = source.replace(clock, "{ 0, redis.call('GET', 'now') }").replace(expiry, "600000");
    let script = redis::Script::new(&script);
    let server = Server::new();
    let mut redis = server.connection();

    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, period) = (random.u32(1..200), 1_000 * random.u64(1..100_000));
        let clock = ManualClock::new();
        let rule = Limit::rate(limit, Duration::from_micros(period));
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
                script.key(seed).arg(arguments).invoke(&mut redis).unwrap();
            let passes = local.call("api").cost(cost).enter().is_ok();
            assert_eq!(granted, if passes { cost } else { 0 }, "seed {seed}, step {step}");
            admitted += usize::from(passes);
        }
        assert!((1..500).contains(&admitted), "seed {seed} tested only one answer");
    }
}
