//! What stands in front of the pool.

use std::time::Duration;

use tower_resilience_adaptive::{Aimd, ConcurrencyAlgorithm, Gradient2, Vegas};
use tower_sentinel::Adaptive;

use crate::sim::{Door, Guarded, Phase, Pool, Run, simulate};

/// Callers give up after this many times the unloaded p99.
const PATIENCE: f64 = 20.0;

#[derive(Clone, Copy)]
pub enum Contender {
    Sentinel,
    Nothing,
    Tower,
    Aimd,
    Vegas,
    Gradient2,
}

impl Contender {
    pub const ALL: [Self; 6] =
        [Self::Sentinel, Self::Nothing, Self::Tower, Self::Aimd, Self::Vegas, Self::Gradient2];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sentinel => "tower-sentinel",
            Self::Nothing => "no protection",
            Self::Tower => "tower's limit, twice the workers",
            Self::Aimd => "tower-resilience AIMD",
            Self::Vegas => "tower-resilience Vegas",
            Self::Gradient2 => "tower-resilience Gradient2",
        }
    }

    /// The peers keep their defaults, except that they are told what they have no way to find: a
    /// ceiling with room for the pool, and for AIMD a threshold of twice the unloaded p99.
    pub fn peer(self, pool: Pool) -> Peer {
        let ceiling = |default: usize| default.max(4 * pool.workers);
        let algorithm: Box<dyn ConcurrencyAlgorithm> = match self {
            Self::Sentinel | Self::Nothing => {
                return Peer { limit: Limit::Fixed(usize::MAX), in_flight: 0 };
            }
            Self::Tower => return Peer { limit: Limit::Fixed(2 * pool.workers), in_flight: 0 },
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
        Peer { limit: Limit::Adaptive(algorithm), in_flight: 0 }
    }

    pub fn run(self, phases: &[Phase], seed: u64) -> Run {
        let timeout = Some(PATIENCE * phases[0].pool.unloaded_p99());
        match self {
            Self::Sentinel => simulate(Guarded::by(Adaptive::new()), phases, timeout, seed),
            _ => simulate(self.peer(phases[0].pool), phases, timeout, seed),
        }
    }
}

/// Refuses at its limit, as tower's `ConcurrencyLimit` and tower-resilience do inside `LoadShed`. The
/// second reads the real clock, so this makes the calls that it would make to its algorithm.
pub struct Peer {
    limit: Limit,
    in_flight: usize,
}

enum Limit {
    Fixed(usize),
    Adaptive(Box<dyn ConcurrencyAlgorithm>),
}

impl Door for Peer {
    type Pass = ();

    fn set_time(&mut self, _: Duration) {}

    fn enter(&mut self, _: &str) -> Option<()> {
        self.limit()
            .is_none_or(|limit| self.in_flight < limit as usize)
            .then(|| self.in_flight += 1)
    }

    fn leave(&mut self, (): (), rt: Duration, timed_out: bool) {
        match &self.limit {
            Limit::Adaptive(algorithm) if timed_out => algorithm.record_failure(),
            Limit::Adaptive(algorithm) => algorithm.record_success_with_load(rt, self.in_flight),
            Limit::Fixed(_) => {}
        }
        self.in_flight -= 1;
    }

    fn limit(&self) -> Option<u32> {
        match &self.limit {
            Limit::Fixed(limit) => *limit,
            Limit::Adaptive(algorithm) => algorithm.limit(),
        }
        .try_into()
        .ok()
    }
}
