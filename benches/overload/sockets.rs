//! Overload over loopback, with the server on one core and the client on another.

use std::error::Error;
use std::time::Duration;

use clap::{Args, ValueEnum};
use futures_util::future::try_join_all;
use tokio::task::LocalSet;

use crate::client::{Client, Sent, Target, Transport};
use crate::crowd::{Flow, noisy_tenant, spike};
use crate::server::{Protection, Server, WORKERS, settle_on};
use crate::sim::{Noise, p99};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Seconds at half the capacity, and then at the load before it is measured.
const LEAD_IN: (f64, f64) = (1.0, 4.0);
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Cpu {
    #[arg(long, value_delimiter = ',', default_value = "adaptive")]
    protection: Vec<Protection>,
    #[arg(long, value_delimiter = ',', default_value = "keep-alive,close,http2")]
    transport: Vec<Transport>,
    /// Microseconds to wait, to spin, and to wait again.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "0/200/0,0/2000/0,0/20000/0,0/2000/20000,20000/2000/0"
    )]
    handler: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "0.65,3,10")]
    load: Vec<f64>,
    #[arg(long, default_value_t = 6.0)]
    seconds: f64,
    #[arg(long)]
    current_thread: bool,
}

fn run<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    settle_on(1)?;
    LocalSet::new()
        .block_on(&tokio::runtime::Builder::new_current_thread().enable_all().build()?, work)
}

async fn client(server: &Server, transport: Transport) -> Result<std::rc::Rc<Client>> {
    Client::new(server.1, transport).await.map_err(|error| error as _)
}

/// The server's time for a request that it refuses, which is about its overhead for any.
async fn overhead(transport: Transport) -> Result<f64> {
    let server = Server::start(Protection::Nothing, false)?;
    let (client, target) = (client(&server, transport).await?, ("/refused".into(), "", "".into()));
    let measure = async {
        let before = client.read("/busy").await?;
        for _ in 0..200 {
            try_join_all((0..50).map(|_| client.is_served(&target))).await?;
        }
        Ok::<_, axum::BoxError>((client.read("/busy").await? - before) / 10_000.0)
    };
    measure.await.map_err(|error| error as _)
}

/// The share of the server's time that is left while it refuses so many requests a second.
async fn time_left(transport: Transport, rate: f64, current_thread: bool) -> Result<f64> {
    let server = Server::start(Protection::Nothing, current_thread)?;
    let (client, phases) = (client(&server, transport).await?, [(rate, 2.0)]);
    let refusals = client.offer(&phases, PATIENCE, 0, |_| ("/refused".into(), "", "".into()));
    tokio::join!(biased; client.read("/fill"), refusals).0.map_err(|error| error as _)
}

fn served<'a>(sent: impl IntoIterator<Item = &'a Sent>) -> Vec<f64> {
    sent.into_iter()
        .filter_map(|it| it.answer)
        .filter(|(is_served, _)| *is_served)
        .map(|(_, time)| time)
        .collect()
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
}

impl Cpu {
    pub fn print(&self, seed: u64) -> Result<()> {
        println!(
            "| Protection | Transport | Handler, µs | Load | Refused | Given up | Time left | Goodput | p99, ms |"
        );
        println!("|---|---|---|--:|--:|--:|--:|--:|--:|");
        run(async {
            for &transport in &self.transport {
                let overhead = overhead(transport).await?;
                eprintln!("a refusal over {} takes {:.0} µs", name(&transport), 1e6 * overhead);
                for (&protection, handler) in self
                    .protection
                    .iter()
                    .flat_map(|it| self.handler.iter().map(move |each| (it, each)))
                {
                    for &load in &self.load {
                        self.row(protection, (transport, overhead), handler, load, seed).await?;
                    }
                }
            }
            Ok(())
        })
    }

    async fn row(
        &self,
        protection: Protection,
        (transport, overhead): (Transport, f64),
        handler: &str,
        load: f64,
        seed: u64,
    ) -> Result<()> {
        let spin =
            handler.split('/').nth(1).ok_or("a handler has three times")?.parse::<f64>()? / 1e6;
        let time = spin + overhead;
        let left = time_left(transport, load / time, self.current_thread).await?;
        let server = Server::start(protection, self.current_thread)?;
        // Below capacity there is nothing to settle, and all of the run counts.
        let from = if load < 1.0 { LEAD_IN.0 } else { LEAD_IN.0 + LEAD_IN.1 };
        let phases = [(0.5 / time, LEAD_IN.0), (load / time, from - LEAD_IN.0 + self.seconds)];
        let target: Target = (format!("/{handler}/0"), "", "".into());
        let mut sent = client(&server, transport)
            .await?
            .offer(&phases, PATIENCE, seed, |_| target.clone())
            .await;
        sent.retain(|it| it.due >= from);

        let (answers, given_up) =
            (served(&sent), sent.iter().filter(|it| it.answer.is_none()).count());
        let refused = sent.len() - answers.len() - given_up;
        let goodput = answers.len() as f64 * spin / (self.seconds * left);
        let [refused, given_up] =
            [refused, given_up].map(|it| 100.0 * it as f64 / sent.len() as f64);
        let (protection, transport, p99) =
            (name(&protection), name(&transport), 1e3 * p99(answers));
        println!(
            "| {protection} | {transport} | {handler} | {load} | {refused:.2}% | {given_up:.1}% | {:.0}% | {:.0}% | {p99:.0} |",
            100.0 * left,
            100.0 * goodput
        );
        Ok(())
    }
}

/// Priority and fairness, in front of workers that sleep for an exponential 50 ms.
pub fn print_sharing(seed: u64) -> Result<()> {
    const TIME: f64 = 0.05;
    const SECONDS: f64 = 25.0;
    println!(
        "| Protection | Top priority served | Its p99, ms | Goodput | Least served of twenty | Goodput |\n|---|--:|--:|--:|--:|--:|"
    );
    let offer = async |protection, flows: Vec<Flow>| -> Result<Vec<Sent>> {
        let (server, capacity) =
            (Server::start(protection, false)?, WORKERS as f64 / (TIME + 0.001));
        let load: f64 = flows.iter().map(|flow| flow.load).sum();
        let target = |rng: &mut fastrand::Rng| {
            let (flow, work) =
                (&flows[Flow::pick(&flows, rng)], 1e6 * TIME * Noise::Exponential.draw(rng).1);
            (format!("/0/0/0/{work:.0}"), flow.plan, flow.tenant.as_str().into())
        };
        let phases = [(0.5 * capacity, 2.0), (load * capacity, 5.0 + SECONDS)];
        let sent = client(&server, Transport::KeepAlive)
            .await?
            .offer(&phases, Duration::from_secs(2), seed, target)
            .await;
        Ok(sent.into_iter().filter(|it| it.due >= 7.0).collect())
    };
    let goodput = |sent: &[Sent]| {
        100.0 * served(sent).len() as f64 * (TIME + 0.001) / WORKERS as f64 / SECONDS
    };
    let share = |sent: &[Sent], tenant: &str| {
        let own = || sent.iter().filter(|it| &*it.tenant == tenant);
        (100.0 * served(own()).len() as f64 / own().count() as f64, 1e3 * p99(served(own())))
    };
    run(async {
        use Protection::{AdaptiveRanked, Nothing, QueueRanked, Resilience, Tower};
        for protection in [AdaptiveRanked, QueueRanked, Nothing, Tower, Resilience] {
            let (spiked, crowded) =
                (offer(protection, spike()).await?, offer(protection, noisy_tenant()).await?);
            let (top, p99) = share(&spiked, &spike()[0].tenant);
            let least = (0..20).map(|it| share(&crowded, &it.to_string()).0).fold(100.0, f64::min);
            println!(
                "| {} | {top:.2}% | {p99:.0} | {:.0}% | {least:.1}% | {:.0}% |",
                name(&protection),
                goodput(&spiked),
                goodput(&crowded)
            );
        }
        Ok(())
    })
}
