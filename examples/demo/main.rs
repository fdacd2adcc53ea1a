//! A small shop behind a `SentinelLayer`, and traffic that shows what its rules do.
//!
//! ```text
//! cargo run --example demo --all-features
//! ```

mod client;
mod operator;
mod screen;
mod shop;
mod tour;

use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::signal;
use tokio::time::sleep;
use tower_sentinel::{RedisStore, Rules, SentinelLayer, TrustedProxies, dashboard, metrics};

/// Serves a small shop behind tower-sentinel, sends it traffic, and shows what happens.
#[derive(Parser)]
#[command(name = "demo")]
struct Options {
    /// The address to serve on. Port 0 takes any free port.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,

    /// Sends no traffic, so that you can send your own.
    #[arg(long)]
    no_traffic: bool,

    /// Believes X-Forwarded-For from this address or range. May be repeated.
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    trust_proxy: Vec<String>,

    /// Takes the rules from this TOML or JSON file, and follows its changes.
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,

    /// Keeps cluster rules in this Redis. Without --rules, the limit on /search becomes one.
    #[arg(long, value_name = "URL")]
    redis: Option<String>,

    /// Keeps the counts in this file, so that they survive a restart.
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,

    /// Whoever sends this, as a bearer token or as the password of Basic authentication, is an operator.
    /// Without it, the demo makes one up and prints it, if it listens on loopback.
    #[arg(long, value_name = "TOKEN", value_parser = NonEmptyStringValueParser::new())]
    operator_token: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options) -> Result<(), Box<dyn Error>> {
    screen::show_logs();
    let layer = layer(&options)?;
    let sentinel = layer.sentinel().clone();
    if let Some(file) = &options.rules {
        tokio::spawn(sentinel.watch(file));
    }
    let made_up = (options.operator_token.is_none() && options.listen.ip().is_loopback())
        .then(operator::random_token)
        .transpose()?;
    let console = match options.operator_token.clone().or(made_up.clone()) {
        Some(token) => operator::console(&sentinel, token),
        None => dashboard::router(&sentinel),
    };
    let app = shop::router()
        .layer(layer)
        .route("/metrics", metrics::route(&sentinel))
        .nest_service("/sentinel", console);

    let listener = TcpListener::bind(options.listen)
        .await
        .map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;
    let address = listener.local_addr()?;

    let (narrator, story) = std::sync::mpsc::channel();
    if !options.no_traffic {
        let target = over_loopback(address)
            .ok_or("traffic goes to loopback only; listen there, or add --no-traffic")?;
        tokio::spawn(tour::run(client::Client::new(target), narrator));
    }
    let stop = asked_to_stop()?;
    screen::start(sentinel.clone(), address, made_up.as_deref(), story);

    let stop = stop.shared();
    let server = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>());
    tokio::select! {
        served = server.with_graceful_shutdown(stop.clone()) => served?,
        // Streams and sockets would never end by themselves.
        () = stop.then(|()| sleep(Duration::from_millis(500))) => {}
    }
    Ok(sentinel.save_state()?)
}

fn asked_to_stop() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = signal::ctrl_c() => {}
        }
    })
}

fn layer(options: &Options) -> Result<SentinelLayer, Box<dyn Error>> {
    let rules = match &options.rules {
        Some(file) => Rules::from_file(file)?,
        None => shop::rules(options.redis.is_some()).build()?,
    };
    let mut builder = SentinelLayer::builder(rules)
        .number("tokens", |request| shop::number(request, "estimate"))
        .number("plan", |request| shop::number(request, "plan"));
    if let Some(file) = &options.state {
        builder = builder.state_file(file);
    }
    if let Some(url) = &options.redis {
        builder = builder.redis(RedisStore::new(url, "demo")?);
    }
    let mut layer = builder.build()?;
    if !options.trust_proxy.is_empty() {
        layer = layer.trust_proxies(TrustedProxies::ranges(&options.trust_proxy)?);
    }
    Ok(layer)
}

/// Where this machine reaches a listener through loopback, if it does.
fn over_loopback(mut address: SocketAddr) -> Option<SocketAddr> {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address.ip().is_loopback().then_some(address)
}
