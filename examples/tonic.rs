//! A limit for each client of a tonic server, and a client that runs into it.
//!
//! ```sh
//! cargo run --example tonic
//! ```

use tonic::transport::server::{TcpConnectInfo, TcpIncoming};
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::BoxError;
use tower_sentinel::{Key, Limit, Rules, SentinelLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // A gRPC method's path is `/package.Service/Method`.
    let rules = Rules::builder()
        .rule("/grpc.health.v1.Health/*", Limit::in_flight(100))
        .rule("/grpc.health.v1.Health/Check", Limit::per_minute(3).by(Key::ClientIp))
        .build()?;
    let layer = SentinelLayer::new(rules).peer_address(|request| {
        Some(request.extensions.get::<TcpConnectInfo>()?.remote_addr()?.ip())
    });

    let connections = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let endpoint = Endpoint::from_shared(format!("http://{}", connections.local_addr()?))?;
    let (_reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(
        Server::builder().layer(layer).add_service(health).serve_with_incoming(connections),
    );

    let mut client = HealthClient::new(endpoint.connect().await?);
    for _ in 0..4 {
        match client.check(HealthCheckRequest::default()).await {
            Ok(response) => println!("{:?}", response.into_inner().status()),
            Err(status) => println!("{:?}: {}", status.code(), status.message()),
        }
    }
    Ok(())
}
