//! How the adaptive limit and its peers cope with overload. `docs/load-shedding.md` has the method.

mod calm;
mod client;
#[path = "../../tests/shedding/crowd.rs"]
mod crowd;
mod peers;
mod plot;
mod server;
mod sharing;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/shedding/sim.rs"]
mod sim;
mod sockets;
mod sweep;

use std::error::Error;
use std::iter;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use peers::Contender;
use sim::{Noise, Phase, Pool};

const POOL: Pool = Pool::new(16, 0.02, Noise::Exponential);

#[derive(Parser)]
struct Arguments {
    /// What to do, instead of printing the comparison with the peers.
    #[command(subcommand)]
    job: Option<Job>,
    #[arg(long, global = true, default_value_t = 7001)]
    seed: u64,
    /// Passed by `cargo bench`.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Job {
    /// Tries every target on a grid of pools, and lists the misses.
    Sweep,
    /// Overloads a server's CPU over loopback, in real time.
    Cpu(sockets::Cpu),
    /// Times the rules while all is well.
    Calm,
    /// Tries priority and fairness.
    Sharing {
        /// Over loopback, instead of in simulation.
        #[arg(long)]
        sockets: bool,
    },
    #[command(hide = true)]
    Serve {
        protection: server::Protection,
        #[arg(long)]
        current_thread: bool,
    },
    /// Draws ten minutes of overload as SVG.
    Plot { file: PathBuf },
}

fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { job, seed, .. } = Arguments::parse();
    match job {
        None => compare(seed),
        Some(Job::Calm) => calm::print()?,
        Some(Job::Sweep) => sweep::print(seed),
        Some(Job::Cpu(cpu)) => cpu.print(seed)?,
        Some(Job::Sharing { sockets: true }) => sockets::print_sharing(seed)?,
        Some(Job::Sharing { sockets: false }) => sharing::print(seed),
        Some(Job::Serve { protection, current_thread }) => {
            server::serve(protection, current_thread)?
        }
        Some(Job::Plot { file }) => plot::draw(&file, seed)?,
    }
    Ok(())
}

/// A minute at half the capacity, and then ten at `load`.
fn scenario(pool: Pool, load: f64) -> [Phase; 2] {
    [pool.at(0.5, 60), pool.at(load, 600)]
}

fn compare(seed: u64) {
    let pools = [
        POOL,
        Pool::new(16, 0.02, Noise::Constant),
        Pool::new(16, 0.02, Noise::TwoRoutes),
        Pool::new(200, 0.2, Noise::LogNormal),
    ];
    for pool in pools {
        let unloaded = pool.unloaded_p99();
        println!("\n{pool:?}, unloaded p99 {:.0} ms\n", 1e3 * unloaded);
        println!(
            "| | Refused at 65% | 2× | 5× | 10× | 10×, last minute |\n|---|---|---|---|---|---|"
        );
        for contender in Contender::ALL {
            let refused = contender.run(&scenario(pool, 0.65), seed).refused(0..660);
            print!("| {} | {:.2}% |", contender.name(), 100.0 * refused);
            for load in [2.0, 5.0, 10.0] {
                let run = contender.run(&scenario(pool, load), seed);
                for span in iter::once(60..660).chain((load == 10.0).then_some(600..660)) {
                    let (goodput, p99) = (run.goodput(span.clone()), run.p99(span) / unloaded);
                    let p99 = if p99.is_finite() { format!(", {p99:.1}×") } else { String::new() };
                    print!(" {:.0}%{p99} |", 100.0 * goodput);
                }
            }
            println!();
        }
    }
}
