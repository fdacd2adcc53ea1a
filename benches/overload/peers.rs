//! What stands in front of the pool.

use std::time::Duration;

use tower_resilience_adaptive::{Aimd, ConcurrencyAlgorithm, Gradient2, Vegas};
use tower_sentinel::Adaptive;

use crate::sim::{Door, Guarded, Phase, Run, simulate};

/// Callers give up after this many times the unloaded p99.
const PATIENCE: f64 = 20.0;

#[derive(Clone, Copy)]
pub enum Contender {
    Sentinel,
    Nothing,
    Aimd,
    Vegas,
    Gradient2,
}

impl Contender {
    pub const ALL: [Self; 5] =
        [Self::Sentinel, Self::Nothing, Self::Aimd, Self::Vegas, Self::Gradient2];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sentinel => "tower-sentinel",
            Self::Nothing => "no protection",
            Self::Aimd => "tower-resilience AIMD",
            Self::Vegas => "tower-resilience Vegas",
            Self::Gradient2 => "tower-resilience Gradient2",
        }
    }

    /// The peers keep their defaults, except that they are told what they have no way to find: a
    /// ceiling with room for the pool, and for AIMD a threshold of twice the unloaded p99.
    pub fn run(self, phases: &[Phase], seed: u64) -> Run {
        let pool = phases[0].pool;
        let ceiling = |default: usize| default.max(4 * pool.workers);
        let timeout = Some(PATIENCE * pool.unloaded_p99());
        let algorithm: Box<dyn ConcurrencyAlgorithm> = match self {
            Self::Sentinel => return simulate(Guarded::by(Adaptive::new()), phases, timeout, seed),
            Self::Nothing => return simulate(Open, phases, timeout, seed),
            Self::Aimd => {
                let threshold = Duration::from_secs_f64(2.0 * pool.unloaded_p99());
                Box::new(
                    Aimd::builder()
                        .max_limit(ceiling(100))
                        .latency_threshold(threshold)
                        .build()
                        .unwrap(),
                )
            }
            Self::Vegas => Box::new(Vegas::builder().max_limit(ceiling(100)).build().unwrap()),
            Self::Gradient2 => {
                Box::new(Gradient2::builder().max_limit(ceiling(200)).build().unwrap())
            }
        };
        simulate(Resilience { algorithm, in_flight: 0 }, phases, timeout, seed)
    }
}

struct Open;

impl Door for Open {
    type Pass = ();

    fn set_time(&mut self, _: Duration) {}

    fn enter(&mut self, _: &str) -> Option<()> {
        Some(())
    }

    fn leave(&mut self, (): (), _: Duration, _: bool) {}

    fn limit(&self) -> Option<u32> {
        None
    }
}

/// tower-resilience's service reads the real clock, so this makes the calls that it would make to
/// its algorithm. At the limit it refuses, as that service does inside tower's `LoadShed`.
struct Resilience {
    algorithm: Box<dyn ConcurrencyAlgorithm>,
    in_flight: usize,
}

impl Door for Resilience {
    type Pass = ();

    fn set_time(&mut self, _: Duration) {}

    fn enter(&mut self, _: &str) -> Option<()> {
        (self.in_flight < self.algorithm.limit()).then(|| self.in_flight += 1)
    }

    fn leave(&mut self, (): (), rt: Duration, timed_out: bool) {
        if timed_out {
            self.algorithm.record_failure();
        } else {
            self.algorithm.record_success_with_load(rt, self.in_flight);
        }
        self.in_flight -= 1;
    }

    fn limit(&self) -> Option<u32> {
        Some(self.algorithm.limit() as u32)
    }
}
