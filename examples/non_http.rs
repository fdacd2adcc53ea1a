//! Limits for a tower service that has nothing to do with HTTP.
//!
//! ```sh
//! cargo run --example non_http
//! ```

use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_sentinel::{Blocked, Limit, Rules, SentinelLayer};

struct Job {
    queue: &'static str,
    recipients: u32,
}

async fn send(job: Job) -> Result<String, std::io::Error> {
    Ok(format!("sent {} to {} recipients", job.queue, job.recipients))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let rules = Rules::builder()
        .rule("mail", Limit::per_minute(100))
        .rule("sms", Limit::per_minute(10))
        .build()?;
    let layer = SentinelLayer::new(rules)
        .for_requests(|job: &Job| job.queue.into())
        .cost(|job| job.recipients);
    let mut worker = ServiceBuilder::new().layer(layer).service_fn(send);

    for (queue, recipients) in [("mail", 80), ("sms", 8), ("mail", 30), ("mail", 20)] {
        match worker.ready().await?.call(Job { queue, recipients }).await {
            Ok(receipt) => println!("{receipt}"),
            // A refusal is a `Blocked`; any other error is the service's own.
            Err(error) => println!("{}", error.downcast::<Blocked>()?),
        }
    }
    Ok(())
}
