//! Every target, on every pool of a grid.

use tower_sentinel::Adaptive;

use crate::sim::{Guarded, Noise, Phase, Pool, Run, simulate};

const WORKERS: [usize; 5] = [1, 4, 16, 64, 400];
/// Calls a second. Beyond this, a run only takes longer.
const MAX_CAPACITY: f64 = 20_000.0;
const TIMES: [f64; 4] = [0.001, 0.01, 0.1, 1.0];
const NOISES: [Noise; 4] =
    [Noise::Constant, Noise::Exponential, Noise::LogNormal, Noise::TwoRoutes];

/// One line of the table.
struct Case {
    name: &'static str,
    /// Gives what was wrong, if anything.
    run: fn(Pool, u64) -> Option<String>,
}

const CASES: [Case; 14] = [
    Case { name: "start at 2x", run: |pool, seed| overload(pool, 2.0, seed) },
    Case { name: "start at 5x", run: |pool, seed| overload(pool, 5.0, seed) },
    Case { name: "start at 10x", run: |pool, seed| overload(pool, 10.0, seed) },
    Case {
        name: "start at 5x, time-sliced",
        run: |pool, seed| overload(Pool { time_sliced: true, ..pool }, 5.0, seed),
    },
    Case { name: "5x after 50%", run: surge },
    Case {
        name: "5x after 50%, time-sliced",
        run: |pool, seed| surge(Pool { time_sliced: true, ..pool }, seed),
    },
    Case { name: "cold start at 65%", run: |pool, seed| calm(pool, 0.65, 0.65, seed) },
    Case { name: "step from 10% to 69%", run: |pool, seed| calm(pool, 0.1, 0.69, seed) },
    Case { name: "65% after 5x", run: recovery },
    Case { name: "workers halve", run: |pool, seed| change(more(pool), pool, seed) },
    Case { name: "workers double", run: |pool, seed| change(pool, more(pool), seed) },
    Case { name: "service time doubles", run: |pool, seed| change(pool, slower(pool, 2.0), seed) },
    Case { name: "service time halves", run: |pool, seed| change(slower(pool, 2.0), pool, seed) },
    Case { name: "4 times as slow at 65%", run: slowdown },
];

fn more(pool: Pool) -> Pool {
    Pool { workers: 2 * pool.workers, ..pool }
}

fn slower(pool: Pool, factor: f64) -> Pool {
    Pool { time: factor * pool.time, ..pool }
}

fn run(phases: &[Phase], seed: u64) -> Run {
    simulate(Guarded::by(Adaptive::new()), phases, None, seed)
}

/// Ten minutes, or as long as 200,000 calls take if that is less.
fn length(pool: Pool) -> usize {
    ((200_000.0 / pool.capacity()) as usize).clamp(10, 600)
}

/// How long a start under overload is given to work off its backlog.
fn lead_in(pool: Pool) -> usize {
    5 + (2000.0 / pool.capacity()).max(60.0 * pool.time) as usize
}

fn sheds_well(run: &Run, pool: Pool, from: usize) -> Option<String> {
    let span = from..run.0.len();
    let (goodput, p99) = (run.goodput(span.clone()), run.p99(span) / pool.unloaded_p99());
    (goodput < 0.9 || p99 > 3.0).then(|| format!("goodput {:.0}%, p99 {p99:.1}x", 100.0 * goodput))
}

fn refuses_little(run: &Run, from: usize) -> Option<String> {
    let refused = run.refused(from..run.0.len());
    (refused >= 0.001).then(|| format!("refused {:.2}%", 100.0 * refused))
}

fn overload(pool: Pool, load: f64, seed: u64) -> Option<String> {
    sheds_well(&run(&[pool.at(load, lead_in(pool) + length(pool))], seed), pool, lead_in(pool))
}

fn surge(pool: Pool, seed: u64) -> Option<String> {
    let phases = [pool.at(0.5, lead_in(pool)), pool.at(5.0, lead_in(pool) + length(pool))];
    sheds_well(&run(&phases, seed), pool, 2 * lead_in(pool))
}

fn calm(pool: Pool, first: f64, then: f64, seed: u64) -> Option<String> {
    refuses_little(&run(&[pool.at(first, lead_in(pool)), pool.at(then, length(pool))], seed), 0)
}

fn recovery(pool: Pool, seed: u64) -> Option<String> {
    let phases = [pool.at(5.0, lead_in(pool)), pool.at(0.65, 10 + length(pool))];
    refuses_little(&run(&phases, seed), lead_in(pool) + 10)
}

/// Judges the 20 s that start 10 s after the change.
fn change(before: Pool, after: Pool, seed: u64) -> Option<String> {
    let rate = 2.0 * before.capacity().max(after.capacity());
    let seconds = lead_in(before) + seed as usize % 7;
    let phases = [Phase { pool: before, rate, seconds }, Phase { pool: after, rate, seconds: 30 }];
    sheds_well(&run(&phases, seed), after, seconds + 10)
}

fn slowdown(pool: Pool, seed: u64) -> Option<String> {
    let slow = slower(pool, 4.0);
    let before = Phase { pool, ..slow.at(0.65, lead_in(slow)) };
    refuses_little(&run(&[before, slow.at(0.65, 10 + length(slow))], seed), before.seconds + 10)
}

/// The column: fast pools, those that answer under 100 calls a second, and those that take a second.
fn class(pool: Pool) -> usize {
    if pool.time >= 1.0 { 2 } else { usize::from(pool.capacity() < 99.0) }
}

pub fn print(seed: u64) {
    let pools = WORKERS.iter().flat_map(|&workers| {
        TIMES.iter().flat_map(move |&time| NOISES.map(|noise| Pool::new(workers, time, noise)))
    });
    let pools: Vec<Pool> = pools.filter(|pool| pool.capacity() <= MAX_CAPACITY).collect();
    let mut seeds = fastrand::Rng::with_seed(seed);
    let mut table = String::from("| Case | Fast | Small | Slow |\n|---|---|---|---|\n");
    for case in CASES {
        let mut classes = [(0, 0); 3];
        for &pool in &pools {
            let miss = (case.run)(pool, seeds.u64(..));
            let class = class(pool);
            classes[class].0 += u32::from(miss.is_none());
            classes[class].1 += 1;
            if let Some(miss) = miss {
                let Pool { workers, time, noise, .. } = pool;
                println!("{}: {workers} x {time} s, {noise:?}: {miss}", case.name);
            }
        }
        let cells = classes.map(|(met, all)| format!("{met} of {all}"));
        table += &format!("| {} | {} |\n", case.name, cells.join(" | "));
    }
    println!("\n{table}");
}
