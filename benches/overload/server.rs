//! The server of the runs over sockets, in a process of its own.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::error_handling::HandleErrorLayer;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{BoxError, Router};
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use tokio::net::TcpSocket;
use tokio::runtime::Builder;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tower::ServiceBuilder;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower_resilience_adaptive::{AdaptiveLimiterLayer, Aimd};
use tower_sentinel::{Adaptive, Key, Limit, Rule, Rules, SentinelLayer, System};

pub const WORKERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Protection {
    Nothing,
    Adaptive,
    SystemCpu,
    /// `Adaptive` with `priority` and `fair`.
    AdaptiveRanked,
    /// A limit in flight of one for each worker, with a queue, `priority` and `fair`.
    QueueRanked,
    /// tower's `ConcurrencyLimit` of one for each worker, inside `LoadShed`.
    Tower,
    /// tower-resilience's AIMD inside `LoadShed`.
    Resilience,
}

/// Keeps this process to one core, and lets it have many sockets.
pub fn settle_on(core: usize) -> Result<(), Box<dyn Error>> {
    let (mut cores, files) = (CpuSet::new(), getrlimit(Resource::Nofile));
    cores.set(core);
    sched_setaffinity(None, &cores)?;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?)
}

pub fn spin_for(time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {}
}

/// Takes whatever time the other requests leave, for two seconds, and answers with its share.
async fn fill() -> String {
    let (start, slice, mut spun) = (Instant::now(), Duration::from_millis(4), Duration::ZERO);
    while start.elapsed() < Duration::from_secs(2) {
        spin_for(slice);
        spun += slice;
        // A yield that comes back at once shows that no request is waiting.
        while start.elapsed() < Duration::from_secs(2) {
            let yielded = Instant::now();
            tokio::task::yield_now().await;
            if yielded.elapsed() < Duration::from_micros(50) {
                break;
            }
        }
    }
    spun.div_duration_f64(start.elapsed()).to_string()
}

async fn work(State(workers): State<Arc<Semaphore>>, Path(times): Path<(u64, u64, u64, u64)>) {
    let [before, spin, after, pooled] = <[u64; 4]>::from(times).map(Duration::from_micros);
    let pause = async |time: Duration| {
        if !time.is_zero() {
            sleep(time).await
        }
    };
    pause(before).await;
    spin_for(spin);
    pause(after).await;
    if !pooled.is_zero() {
        let _worker = workers.acquire().await;
        sleep(pooled).await;
    }
}

fn app(protection: Protection) -> Router {
    let routes = Router::new()
        .route("/{before}/{spin}/{after}/{pooled}", get(work))
        .with_state(Arc::new(Semaphore::new(WORKERS)));
    let ours =
        |rule: Rule| routes.clone().layer(SentinelLayer::new(Rules::builder().rule("*", rule)));
    let (plan, tenant) = (Key::header("x-plan"), Key::header("x-tenant"));
    let shed = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(async |_: BoxError| StatusCode::SERVICE_UNAVAILABLE))
        .load_shed();
    let protected = match protection {
        Protection::Nothing => routes.clone(),
        Protection::Adaptive => ours(Adaptive::new().into()),
        Protection::SystemCpu => ours(System::cpu(0.8).into()),
        Protection::AdaptiveRanked => {
            ours(Adaptive::new().priority(plan, ["top"]).fair(tenant).into())
        }
        Protection::QueueRanked => ours(
            Limit::in_flight(WORKERS as u32)
                .queue(Duration::from_millis(500))
                .priority(plan, ["top"])
                .fair(tenant)
                .into(),
        ),
        Protection::Tower => Router::new().fallback_service(
            shed.layer(GlobalConcurrencyLimitLayer::new(WORKERS)).service(routes.clone()),
        ),
        Protection::Resilience => {
            let limiter = AdaptiveLimiterLayer::new(Aimd::builder().build().unwrap());
            Router::new().fallback_service(shed.layer(limiter).service(routes.clone()))
        }
    };
    let busy = async || {
        Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))
            .unwrap()
            .as_secs_f64()
            .to_string()
    };
    protected
        .route("/busy", get(busy))
        .route("/fill", get(fill))
        .route("/refused", get("").layer(SentinelLayer::new(Limit::per_hour(0))))
}

pub fn serve(protection: Protection, current_thread: bool) -> Result<(), Box<dyn Error>> {
    settle_on(0)?;
    let mut builder =
        if current_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.enable_all().build()?.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.bind("127.0.0.1:0".parse()?)?;
        let listener = socket.listen(4096)?;
        println!("{}", listener.local_addr()?);
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        Ok(axum::serve(listener, app(protection).with_state(()).into_make_service()).await?)
    })
}

pub struct Server(Child, pub SocketAddr);

impl Server {
    pub fn start(protection: Protection, current_thread: bool) -> Result<Self, Box<dyn Error>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").arg(protection.to_possible_value().ok_or("no name")?.get_name());
        let mut child = command
            .args(current_thread.then_some("--current-thread"))
            .stdout(Stdio::piped())
            .spawn()?;
        let line = BufReader::new(child.stdout.take().ok_or("no output")?).lines().next();
        Ok(Self(child, line.ok_or("the server ended")??.parse()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
