//! Connecting to one server, and running a script there.

use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisResult};
use tokio::time::timeout;

use super::RedisStore;

/// How long a subscription may be silent before it is checked, and how long that may take.
const QUIET: Duration = Duration::from_secs(5);

pub(super) struct Script {
    text: &'static str,
    hash: String,
}

impl Script {
    pub(super) fn new(text: &'static str) -> Self {
        Self { text, hash: redis::Script::new(text).get_hash().to_owned() }
    }

    /// The first two words of its command. `redis::Script` would take another round trip to load it.
    pub(super) fn command(&self, is_loaded: bool) -> redis::Cmd {
        let (name, script) = if is_loaded { ("EVALSHA", &*self.hash) } else { ("EVAL", self.text) };
        let mut command = redis::Cmd::new();
        command.arg(name).arg(script);
        command
    }
}

/// A client for a server, with the store's certificates.
pub(super) fn client(store: &RedisStore, server: ConnectionInfo) -> RedisResult<Client> {
    // Naming the library takes two more commands, and a frozen server costs each its own timeout.
    let settings = server.redis_settings().clone().set_skip_set_lib_name();
    let server = server.set_redis_settings(settings);
    #[cfg(feature = "redis-tls")]
    if matches!(server.addr(), ConnectionAddr::TcpTls { .. }) {
        // `redis` panics if rustls has no provider. One that the application chose stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        return Client::build_with_tls(server, certificates(store));
    } else if store.root_certificate.is_some() {
        let problem = "a root certificate needs a `rediss://` URL";
        return Err((redis::ErrorKind::InvalidClientConfig, problem).into());
    }
    #[cfg(not(feature = "redis-tls"))]
    let _ = store;
    Client::open(server)
}

#[cfg(feature = "redis-tls")]
pub(super) fn certificates(store: &RedisStore) -> redis::TlsCertificates {
    redis::TlsCertificates { client_tls: None, root_cert: store.root_certificate.clone() }
}

/// The settings of `like` for another server. An empty host stands for the same one.
pub(super) fn at(like: &ConnectionInfo, new_host: &str, new_port: u16) -> ConnectionInfo {
    let mut address = like.addr().clone();
    let new_host = new_host.trim_matches(['[', ']']);
    match &mut address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            *port = new_port;
            if !new_host.is_empty() {
                *host = new_host.into();
            }
        }
        _ => address = ConnectionAddr::Tcp(new_host.into(), new_port),
    }
    like.clone().set_addr(address)
}

pub(super) async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    // The callers keep the time.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

pub(super) fn is_same_server(a: &ConnectionInfo, b: &ConnectionInfo) -> bool {
    a.addr().to_string() == b.addr().to_string()
}

pub(super) fn is(error: &redis::RedisError, kind: redis::ServerErrorKind) -> bool {
    error.kind() == redis::ErrorKind::Server(kind)
}

/// Passes on the messages of the channels that have these names, until the connection is lost.
pub(super) async fn subscribe(
    client: &Client,
    channels: &[String],
    is_ready: impl FnOnce(),
    mut each: impl FnMut(&redis::Msg),
) -> RedisResult<()> {
    let subscribing = async {
        let (mut commands, messages) = client.get_async_pubsub().await?.split();
        commands.subscribe(channels).await.map(|()| (commands, messages))
    };
    let (mut commands, mut messages) =
        timeout(QUIET, subscribing).await.map_err(std::io::Error::from)??;
    is_ready();
    loop {
        match timeout(QUIET, messages.next()).await {
            Ok(Some(message)) => each(&message),
            // A connection that has been cut in silence shows no other sign.
            Err(_) if timeout(QUIET, commands.ping::<redis::Value>()).await.is_ok() => {}
            _ => return Ok(()),
        }
    }
}
