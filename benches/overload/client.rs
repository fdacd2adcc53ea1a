//! A client that sends when each request is due, whatever has become of the others.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::http::Request;
use clap::ValueEnum;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::sim::Noise;

/// A request waits for one of these, as it would in a proxy, and that counts towards its time.
const HTTP1_CONNECTIONS: usize = 2000;
const HTTP2_CONNECTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Transport {
    KeepAlive,
    Close,
    Http2,
}

/// A path, a plan and a tenant.
pub type Target = (String, &'static str, Rc<str>);

pub struct Client {
    address: SocketAddr,
    transport: Transport,
    idle: RefCell<Vec<TcpStream>>,
    connections: Semaphore,
    streams: Vec<http2::SendRequest<Body>>,
}

/// One request. Times are in seconds, from when it was due so that a late client hides no delay.
pub struct Sent {
    pub due: f64,
    pub tenant: Rc<str>,
    /// Whether it was served, and when. Without this, the caller gave up.
    pub answer: Option<(bool, f64)>,
}

async fn connect(address: SocketAddr) -> Result<TcpStream, BoxError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    // No port then waits for a minute after its use.
    stream.set_zero_linger()?;
    Ok(stream)
}

impl Client {
    pub async fn new(address: SocketAddr, transport: Transport) -> Result<Rc<Self>, BoxError> {
        let mut streams = Vec::new();
        while transport == Transport::Http2 && streams.len() < HTTP2_CONNECTIONS {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(connect(address).await?))
                    .await?;
            tokio::spawn(connection);
            streams.push(sender);
        }
        Ok(Rc::new(Self {
            address,
            transport,
            idle: RefCell::default(),
            connections: Semaphore::new(HTTP1_CONNECTIONS),
            streams,
        }))
    }

    /// Each response here is small enough to come in one piece.
    async fn exchange(&self, request: &str) -> Result<String, BoxError> {
        let _connection = self.connections.acquire().await?;
        let idle = self.idle.borrow_mut().pop();
        let mut stream =
            if let Some(stream) = idle { stream } else { connect(self.address).await? };
        stream.write_all(request.as_bytes()).await?;
        let mut buffer = Vec::with_capacity(512);
        stream.read_buf(&mut buffer).await?;
        if self.transport != Transport::Close {
            self.idle.borrow_mut().push(stream);
        }
        Ok(String::from_utf8(buffer)?)
    }

    pub async fn is_served(&self, (path, plan, tenant): &Target) -> Result<bool, BoxError> {
        if self.transport == Transport::Http2 {
            let request = Request::get(format!("http://localhost{path}"))
                .header("x-plan", *plan)
                .header("x-tenant", &**tenant);
            let mut sender = self.streams[fastrand::usize(..self.streams.len())].clone();
            return Ok(sender.send_request(request.body(Body::empty())?).await?.status() == 200);
        }
        let request = format!(
            "GET {path} HTTP/1.1\r\nhost: localhost\r\nx-plan: {plan}\r\nx-tenant: {tenant}\r\n\r\n"
        );
        Ok(self.exchange(&request).await?.get(9..12).ok_or("no response")? == "200")
    }

    /// Gets a number from the server.
    pub async fn read(&self, path: &str) -> Result<f64, BoxError> {
        let response =
            self.exchange(&format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n")).await?;
        Ok(response.lines().last().ok_or("no response")?.parse()?)
    }

    /// Sends a Poisson stream at each rate for so many seconds.
    pub async fn offer(
        self: &Rc<Self>,
        phases: &[(f64, f64)],
        patience: Duration,
        seed: u64,
        mut target: impl FnMut(&mut fastrand::Rng) -> Target,
    ) -> Vec<Sent> {
        let (mut rng, start, mut calls, mut sent) =
            (fastrand::Rng::with_seed(seed), Instant::now(), JoinSet::new(), Vec::new());
        let (mut due, mut end) = (0.0, 0.0);
        for (rate, seconds) in phases {
            end += seconds;
            while due < end {
                let (client, target, time) =
                    (self.clone(), target(&mut rng), start + Duration::from_secs_f64(due));
                if Instant::now() < time {
                    sleep_until(time).await;
                }
                calls.spawn_local(async move {
                    let answer = timeout_at(time + patience, client.is_served(&target))
                        .await
                        .ok()
                        .and_then(Result::ok);
                    Sent {
                        due,
                        tenant: target.2,
                        answer: answer.map(|it| (it, time.elapsed().as_secs_f64())),
                    }
                });
                sent.extend(std::iter::from_fn(|| calls.try_join_next()).flatten());
                due += Noise::Exponential.draw(&mut rng).1 / rate;
            }
        }
        sent.extend(calls.join_all().await);
        sent
    }
}
