//! What the state file and an operator's actions cost.

use std::fs;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tower_sentinel::{Key, Limit, ManualClock, Sentinel};

const RUNS: usize = 5;

fn median_ms(mut run: impl FnMut() -> Duration) -> f64 {
    let mut times: Vec<_> = (0..RUNS).map(|_| run()).collect();
    times.sort();
    times[RUNS / 2].as_secs_f64() * 1000.0
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    let _kept = work();
    began.elapsed()
}

fn main() {
    println!(
        "| Rule | Keys | Buckets each | File, MB | Save, ms | Load, ms | Peek, ns | Adjust, ns |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (name, limit, keys, buckets) in [
        ("By the day", Limit::per_day(100), 1_000_u32, 1),
        ("By the day", Limit::per_day(100), 1_000_000, 1),
        ("By the day", Limit::per_day(100), 1_000_000, 8),
        ("Token bucket", Limit::per_day(100).burst(100), 1_000_000, 1),
        ("Calendar month, `amount`", Limit::per_calendar_month(100).amount("plan"), 1_000_000, 1),
    ] {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        let file = folder.path().join("state");
        let start = || {
            let limit = limit.clone().by(Key::named("user")).name("rule");
            Sentinel::builder(limit)
                .key("user")
                .number("plan")
                .clock(clock.clone())
                .state_file(&file)
                .build()
                .unwrap()
        };
        let sentinel = start();
        for _ in 0..buckets {
            clock.advance(Duration::from_secs(3600));
            for user in (0..keys).map(u32::to_le_bytes) {
                drop(sentinel.call("job").key("user", &user).number("plan", 500).enter().unwrap());
            }
        }
        let save = median_ms(|| timed(|| sentinel.save_state().unwrap()));
        drop(sentinel);
        let load = median_ms(|| timed(start));

        let sentinel = start();
        let handles = || {
            (0..1000).map(|_| sentinel.allowance("rule").key(fastrand::u32(..keys).to_le_bytes()))
        };
        let peeks =
            || handles().all(|it| it.peek().now_or_never().unwrap().unwrap().used == buckets);
        let peek = 1000.0 * median_ms(|| timed(|| assert!(peeks())));
        let adjusts = || handles().all(|it| it.adjust(1).now_or_never().unwrap().is_ok());
        let adjust = 1000.0 * median_ms(|| timed(|| assert!(adjusts())));
        let size = fs::metadata(&file).unwrap().len() as f64 / 1e6;
        println!(
            "| {name} | {keys} | {buckets} | {size:.2} | {save:.0} | {load:.0} | {peek:.0} | {adjust:.0} |"
        );
    }
}
