//! A pool of workers with Poisson arrivals, in virtual time. The same seed gives the same run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tower_sentinel::{Entry, IntoRules, ManualClock, Outcome, Sentinel};

/// How service times vary around their mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Noise {
    Constant,
    Exponential,
    /// With σ = 1.
    LogNormal,
    /// Nine calls in ten go to a fast route, and one to a route 20 times as slow. Each varies
    /// log-normally with σ = 0.5.
    TwoRoutes,
}

fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

fn log_normal(rng: &mut Rng, sigma: f64) -> f64 {
    let normal = (2.0 * exponential(rng)).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    (sigma * normal - sigma * sigma / 2.0).exp()
}

impl Noise {
    /// A route, and a time whose mean is 1.
    pub(crate) fn draw(self, rng: &mut Rng) -> (&'static str, f64) {
        match self {
            Self::Constant => ("/work", 1.0),
            Self::Exponential => ("/work", exponential(rng)),
            Self::LogNormal => ("/work", log_normal(rng, 1.0)),
            Self::TwoRoutes if rng.f64() < 0.9 => ("/fast", log_normal(rng, 0.5) / 2.9),
            Self::TwoRoutes => ("/slow", log_normal(rng, 0.5) * 20.0 / 2.9),
        }
    }
}

/// Workers that take calls from one queue, first come first served. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    pub(crate) workers: usize,
    pub(crate) time: f64,
    pub(crate) noise: Noise,
    /// Whether all calls run at once instead, and slow each other down, as threads do on cores.
    pub(crate) time_sliced: bool,
}

impl Pool {
    pub(crate) const fn new(workers: usize, time: f64, noise: Noise) -> Self {
        Self { workers, time, noise, time_sliced: false }
    }

    pub(crate) fn capacity(&self) -> f64 {
        self.workers as f64 / self.time
    }

    pub(crate) fn unloaded_p99(&self) -> f64 {
        let mut rng = Rng::with_seed(0);
        p99((0..50_000).map(|_| self.time * self.noise.draw(&mut rng).1).collect())
    }

    /// A phase in which calls arrive at `load` times the capacity.
    pub(crate) fn at(self, load: f64, seconds: usize) -> Phase {
        Phase { pool: self, rate: load * self.capacity(), seconds }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    pub(crate) pool: Pool,
    pub(crate) rate: f64,
    pub(crate) seconds: usize,
}

/// Whatever stands in front of the pool.
pub(crate) trait Door {
    type Pass;

    fn set_time(&mut self, now: Duration);
    fn enter(&mut self, route: &str) -> Option<Self::Pass>;
    fn leave(&mut self, pass: Self::Pass, rt: Duration, timed_out: bool);
    fn limit(&self) -> Option<u32>;
}

/// Clones share the engine and its clock.
#[derive(Clone)]
pub(crate) struct Guarded {
    pub(crate) sentinel: Sentinel,
    pub(crate) clock: ManualClock,
}

impl Guarded {
    pub(crate) fn by(rules: impl IntoRules) -> Self {
        let clock = ManualClock::new();
        Self { sentinel: Sentinel::builder(rules).clock(clock.clone()).build().unwrap(), clock }
    }
}

impl Door for Guarded {
    type Pass = Entry;

    fn set_time(&mut self, now: Duration) {
        self.clock.set(now);
    }

    fn enter(&mut self, route: &str) -> Option<Entry> {
        self.sentinel.enter(route).ok()
    }

    fn leave(&mut self, entry: Entry, _: Duration, timed_out: bool) {
        entry.finish(if timed_out { Outcome::Exception } else { Outcome::Success });
    }

    fn limit(&self) -> Option<u32> {
        self.sentinel.rule_status().first()?.limit?.try_into().ok()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Second {
    pub(crate) offered: u32,
    pub(crate) refused: u32,
    /// The response times of the calls that were answered in this second.
    pub(crate) answers: Vec<f64>,
    /// The service time of those calls, over that which the pool has in a second.
    pub(crate) work: f64,
    pub(crate) limit: Option<u32>,
}

pub(crate) struct Run(pub(crate) Vec<Second>);

pub(crate) fn p99(mut times: Vec<f64>) -> f64 {
    if times.is_empty() {
        return f64::INFINITY;
    }
    let rank = (times.len() * 99).div_ceil(100) - 1;
    *times.select_nth_unstable_by(rank, f64::total_cmp).1
}

impl Run {
    /// The share of the capacity that went into calls that were answered. Weighing calls by their
    /// work takes out the luck of the draw, and gives nothing for favouring cheap ones.
    pub(crate) fn goodput(&self, span: Range<usize>) -> f64 {
        self.0[span.clone()].iter().map(|second| second.work).sum::<f64>() / span.len() as f64
    }

    pub(crate) fn p99(&self, span: Range<usize>) -> f64 {
        p99(self.0[span].iter().flat_map(|second| &second.answers).copied().collect())
    }

    pub(crate) fn refused(&self, span: Range<usize>) -> f64 {
        let sum =
            |of: fn(&Second) -> u32| f64::from(self.0[span.clone()].iter().map(of).sum::<u32>());
        sum(|second| second.refused) / sum(|second| second.offered)
    }
}

struct Job {
    id: u64,
    work: Duration,
}

/// Runs the phases in turn. A caller gives up after `timeout`, but the pool still does its work.
pub(crate) fn simulate<D: Door>(
    mut door: D,
    phases: &[Phase],
    timeout: Option<f64>,
    seed: u64,
) -> Run {
    let mut rng = Rng::with_seed(seed);
    let timeout = timeout.map(Duration::from_secs_f64);
    let mut callers = BTreeMap::<u64, (Duration, D::Pass)>::new();
    let mut queue = VecDeque::<Job>::new();
    let mut running = BinaryHeap::<Reverse<(Duration, u64, Duration)>>::new();
    let (mut next_id, mut seconds) = (0, Vec::new());
    // The work that a call would have got done if it had been running from the start.
    let mut progress = Duration::ZERO;

    for &Phase { pool, rate, .. } in
        phases.iter().flat_map(|it| std::iter::repeat_n(it, it.seconds))
    {
        let mut now = Duration::from_secs(seconds.len() as u64);
        let end = now + Duration::from_secs(1);
        let gap = |rng: &mut Rng| Duration::from_secs_f64(exponential(rng) / rate);
        let (mut arrival, mut second) = (now + gap(&mut rng), Second::default());
        loop {
            while (pool.time_sliced || running.len() < pool.workers)
                && let Some(job) = queue.pop_front()
            {
                running.push(Reverse((progress + job.work, job.id, job.work)));
            }
            let sharing = if pool.time_sliced { running.len() } else { 0 };
            let slowdown = (sharing as f64 / pool.workers as f64).max(1.0);
            let left = running.peek().map(|job| job.0.0.saturating_sub(progress));
            let done = left.map_or(end, |left| now + left.mul_f64(slowdown));
            let expiry = timeout.and_then(|after| Some(callers.first_key_value()?.1.0 + after));
            let next = arrival.min(done).min(expiry.unwrap_or(end)).min(end);
            progress += (next - now).div_f64(slowdown);
            now = next;
            if now >= end {
                break;
            }
            door.set_time(now);
            if now == done {
                let Reverse((_, id, work)) = running.pop().unwrap();
                if let Some((start, pass)) = callers.remove(&id) {
                    door.leave(pass, now - start, false);
                    second.answers.push((now - start).as_secs_f64());
                    second.work += work.as_secs_f64() / pool.workers as f64;
                }
            } else if now == arrival {
                let (route, time) = pool.noise.draw(&mut rng);
                second.offered += 1;
                if let Some(pass) = door.enter(route) {
                    callers.insert(next_id, (now, pass));
                    let work = Duration::from_secs_f64(time * pool.time);
                    queue.push_back(Job { id: next_id, work });
                    next_id += 1;
                } else {
                    second.refused += 1;
                }
                arrival = now + gap(&mut rng);
            } else {
                let (_, (start, pass)) = callers.pop_first().unwrap();
                door.leave(pass, now - start, true);
            }
        }
        seconds.push(Second { limit: door.limit(), ..second });
    }
    Run(seconds)
}
