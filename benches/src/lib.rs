//! Timing things side by side on a noisy machine.

pub mod http;

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;

/// The arguments that the benchmarks share.
#[derive(Parser)]
pub struct Arguments {
    /// Runs only the cases whose names contain this.
    #[arg(default_value = "")]
    pub filter: String,
    /// Prints one line of JSON for each measurement, instead of a table.
    #[arg(long)]
    pub json: bool,
    /// How many times each contender is timed.
    #[arg(long)]
    pub rounds: Option<usize>,
    /// Runs only with this many threads.
    #[arg(long)]
    pub threads: Option<usize>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Something to time: given a thread's number and a count, it makes that many calls.
pub type Contender = Box<dyn Fn(usize, u64, &Barrier) -> (Instant, Instant) + Sync>;

/// Makes a contender from a function that each thread calls, untimed, to get its own step.
pub fn contender<Step: FnMut()>(set_up: impl Fn(usize) -> Step + Sync + 'static) -> Contender {
    Box::new(move |thread, calls, start_line| {
        let mut step = set_up(thread);
        step();
        start_line.wait();
        let start = Instant::now();
        (0..calls).for_each(|_| step());
        (start, Instant::now())
    })
}

/// The processor time of one call: the wall time, times the cores in use, over all the calls.
fn time(contender: &Contender, threads: usize, calls: u64) -> f64 {
    let start_line = &Barrier::new(threads);
    let spans: Vec<_> = thread::scope(|scope| {
        let spawn = |thread| scope.spawn(move || contender(thread, calls, start_line));
        let running: Vec<_> = (0..threads).map(spawn).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let start = spans.iter().map(|span| span.0).min().unwrap();
    let end = spans.iter().map(|span| span.1).max().unwrap();
    let cores = thread::available_parallelism().unwrap().get().min(threads);
    (end - start).as_nanos() as f64 * cores as f64 / (calls * threads as u64) as f64
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The nanoseconds that each contender adds to a call of `baseline`.
///
/// Each round times them all in turn, starting with another one each time. The result is the
/// median of the rounds' differences.
pub fn added_ns(
    baseline: &Contender,
    contenders: &[&Contender],
    threads: usize,
    rounds: usize,
) -> Vec<f64> {
    // With more threads than cores, a turn must be long enough for them to be preempted.
    let turn = Duration::from_millis(if threads > 2 { 4 } else { 20 });
    let all: Vec<&Contender> = [baseline].into_iter().chain(contenders.iter().copied()).collect();
    let calls_in_a_turn = |contender| {
        let fitting =
            |calls| (turn.as_nanos() as f64 / time(contender, threads, calls).max(20.0)) as u64;
        // Each estimate warms the contender up for the next.
        (0..4).fold(2_000, |calls, _| fitting(calls).max(500))
    };
    let calls: Vec<u64> = all.iter().copied().map(calls_in_a_turn).collect();

    let mut times = vec![Vec::new(); all.len()];
    for round in 0..rounds {
        for at in (0..all.len()).map(|offset| (round + offset) % all.len()) {
            times[at].push(time(all[at], threads, calls[at]));
        }
    }
    let added = |own: &Vec<f64>| median(own.iter().zip(&times[0]).map(|(a, b)| a - b).collect());
    times[1..].iter().map(added).collect()
}

/// A rate that no case reaches: one request in each nanosecond.
pub const PLENTY: u64 = 1_000_000_000;

/// Picks numbers below a bound, differently each time that it is made.
pub fn picker(bound: u32) -> impl FnMut() -> u32 {
    let mut random = fastrand::Rng::new();
    move || random.u32(..bound)
}
