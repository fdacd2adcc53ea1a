//! Several kinds of caller in front of one pool of workers, on Tokio's paused clock.

use std::cell::RefCell;
use std::fmt::Display;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower_sentinel::{Clock, IntoRules, Outcome, Sentinel};

use crate::sim::{Noise, Pool, p99};

/// Slow enough that the timer's millisecond adds little.
pub(crate) const POOL: Pool = Pool::new(16, 0.1, Noise::Exponential);

#[derive(Clone)]
pub(crate) struct Flow {
    pub(crate) plan: &'static str,
    pub(crate) tenant: String,
    /// As a multiple of the pool's capacity.
    pub(crate) load: f64,
    pub(crate) patience: Duration,
}

pub(crate) fn flow(plan: &'static str, tenant: impl Display, load: f64) -> Flow {
    Flow { plan, tenant: tenant.to_string(), load, patience: Duration::from_secs(10) }
}

impl Flow {
    /// The position of the flow that the next call belongs to.
    pub(crate) fn pick(flows: &[Self], rng: &mut Rng) -> usize {
        let mut left = rng.f64() * flows.iter().map(|flow| flow.load).sum::<f64>();
        flows
            .iter()
            .position(|flow| {
                left -= flow.load;
                left < 0.0
            })
            .unwrap_or(0)
    }
}

/// Twelve times the capacity, with the top priority at 60% of it.
pub(crate) fn spike() -> Vec<Flow> {
    vec![flow("top", "a", 0.6), flow("free", "b", 11.4)]
}

/// One tenant at ten times the capacity, and twenty at half of it together.
pub(crate) fn noisy_tenant() -> Vec<Flow> {
    (0..20).map(|tenant| flow("free", tenant, 0.025)).chain([flow("free", "noisy", 10.0)]).collect()
}

/// What one flow got after the lead-in.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub(crate) offered: u32,
    pub(crate) answers: Vec<f64>,
    /// As a share of the pool's time.
    pub(crate) work: f64,
}

impl Tally {
    pub(crate) fn served(&self) -> f64 {
        self.answers.len() as f64 / f64::from(self.offered)
    }

    pub(crate) fn p99(&self) -> f64 {
        p99(self.answers.clone())
    }
}

pub(crate) fn goodput(tallies: &[Tally]) -> f64 {
    tallies.iter().map(|tally| tally.work).sum()
}

/// What ends a call that was admitted, given its time. Dropping it cancels the call.
pub(crate) type Pass = Box<dyn FnOnce(Duration)>;

/// With `may_wait`, calls enter as a layer's do. This must be called on the simulation's runtime.
pub(crate) fn guarded(
    rules: impl IntoRules,
    may_wait: bool,
) -> impl AsyncFn(&Flow) -> Option<Pass> {
    let sentinel =
        Sentinel::builder(rules).key("plan").key("tenant").clock(Clock::tokio()).build().unwrap();
    async move |flow| {
        let call = sentinel.call("work").key("plan", flow.plan).key("tenant", &flow.tenant);
        let mut entry = if may_wait { call.enter_async().await } else { call.enter() }.ok()?;
        // Work that has not ended leaves the call as cancelled, unless it is finished.
        entry.run(pending::<Result<(), ()>>()).now_or_never();
        Some(Box::new(|_| entry.finish(Outcome::Success)) as Pass)
    }
}

/// Measures for `seconds`, with ten more of the same traffic before and after.
pub(crate) fn simulate<D: AsyncFn(&Flow) -> Option<Pass> + 'static>(
    door: impl FnOnce() -> D,
    pool: Pool,
    flows: &[Flow],
    seconds: u64,
    seed: u64,
) -> Vec<Tally> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    LocalSet::new().block_on(&runtime, async {
        let shared = Rc::new((
            door(),
            Semaphore::new(pool.workers),
            RefCell::new(vec![Tally::default(); flows.len()]),
        ));
        let (mut rng, start, mut due) = (Rng::with_seed(seed), Instant::now(), 0.0);
        let load: f64 = flows.iter().map(|flow| flow.load).sum();
        while due < (20 + seconds) as f64 {
            sleep_until(start + Duration::from_secs_f64(due)).await;
            let at = Flow::pick(flows, &mut rng);
            let (flow, shared, is_measured) =
                (flows[at].clone(), shared.clone(), (10.0..(10 + seconds) as f64).contains(&due));
            let work = Duration::from_millis(
                (1e3 * pool.time * pool.noise.draw(&mut rng).1).round() as u64,
            );
            shared.2.borrow_mut()[at].offered += u32::from(is_measured);
            spawn_local(timeout(flow.patience, async move {
                let ((door, workers, tallies), arrived) = (&*shared, Instant::now());
                let Some(pass) = door(&flow).await else { return };
                let (admitted, _worker) = (Instant::now(), workers.acquire().await);
                sleep(work).await;
                pass(admitted.elapsed());
                if is_measured {
                    let tally = &mut tallies.borrow_mut()[at];
                    tally.answers.push(arrived.elapsed().as_secs_f64());
                    tally.work += work.as_secs_f64() / (pool.workers as u64 * seconds) as f64;
                }
            }));
            due += Noise::Exponential.draw(&mut rng).1 / (load * pool.capacity());
        }

        shared.2.take()
    })
}
