//! Exports the engine's statistics through the `metrics` facade, to whichever recorder is installed.
//!
//! The facade has no callback at collection time, so a task copies the engine's counts on a timer.
//! Requests pay nothing for it.
//!
//! ```sh
//! cargo run --example metrics_facade
//! curl 'http://127.0.0.1:3000/orders/[1-5]'
//! ```

use std::time::Duration;

use axum::routing::get;
use axum::{BoxError, Router};
use metrics::{counter, gauge};
use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use tokio::net::TcpListener;
use tower_sentinel::{Limit, Sentinel, SentinelLayer};

/// Copies the statistics to the recorder. The engine's counts are totals, hence `absolute`.
///
/// A counter in the facade never goes down. If you name more resources than `max_resources`, one
/// that is retired and comes back starts from zero, so its counters stall until it has caught up.
fn publish(sentinel: &Sentinel) {
    for stats in sentinel.all_stats() {
        let (resource, total) = (stats.resource, stats.total);
        for (outcome, count) in [("pass", total.pass), ("block", total.block)] {
            counter!("sentinel_requests_total", "resource" => resource.clone(), "outcome" => outcome)
                .absolute(count);
        }
        let labels = [("resource", resource)];
        counter!("sentinel_exceptions_total", &labels).absolute(total.exception);
        gauge!("sentinel_requests_in_flight", &labels).set(stats.in_flight as f64);
        // The facade's histograms take single samples, which the engine does not keep.
        let p99 = stats.minute_rt.percentile(99.0).unwrap_or_default();
        gauge!("sentinel_response_time_p99_seconds", &labels).set(p99);
    }
    for rule in sentinel.rule_status() {
        counter!("sentinel_rule_refusals_total", "rule" => rule.name).absolute(rule.refused);
    }
}

fn app(sentinel: &Sentinel) -> Router {
    Router::new()
        .route("/orders/{id}", get("an order\n"))
        .layer(SentinelLayer::with_sentinel(sentinel.clone()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Install your exporter's recorder in the place of this one.
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install()?;

    let sentinel = Sentinel::new(Limit::per_minute(3).name("orders"))?;
    let app = app(&sentinel);
    tokio::spawn(async move {
        let mut ticks = tokio::time::interval(Duration::from_secs(5));
        loop {
            ticks.tick().await;
            publish(&sentinel);
            println!("{}\n", lines(&snapshotter).join("\n"));
        }
    });

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// Stands in for an exporter: one line for each series.
fn lines(snapshotter: &Snapshotter) -> Vec<String> {
    let mut lines = Vec::new();
    for (series, _, _, value) in snapshotter.snapshot().into_vec() {
        let value = match value {
            DebugValue::Counter(count) => count.to_string(),
            DebugValue::Gauge(level) => level.to_string(),
            DebugValue::Histogram(_) => continue,
        };
        let key = series.key();
        let labels: Vec<_> =
            key.labels().map(|it| format!("{}={}", it.key(), it.value())).collect();
        lines.push(format!("{}{{{}}} {value}", key.name(), labels.join(",")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::http::Request;
    use tower::ServiceExt;
    use tower_sentinel::{ManualClock, Outcome, Rules};

    use super::*;

    #[tokio::test]
    async fn the_recorder_gets_the_engines_totals() -> Result<(), BoxError> {
        let rules = Rules::builder().rule("/orders/*", Limit::per_minute(3).name("orders"));
        let clock = ManualClock::new();
        let sentinel = Sentinel::builder(rules).clock(clock.clone()).build()?;
        let recorder = DebuggingRecorder::new();
        for id in 0..5 {
            let request = Request::get(format!("/orders/{id}")).body(Body::empty())?;
            app(&sentinel).oneshot(request).await?;
            // Publishing again and again counts nothing twice.
            metrics::with_local_recorder(&recorder, || publish(&sentinel));
        }
        let failing = sentinel.enter("db")?;
        clock.advance(Duration::from_secs(2));
        failing.finish(Outcome::Exception);
        let _running = sentinel.enter("db")?;
        metrics::with_local_recorder(&recorder, || publish(&sentinel));

        let lines = lines(&recorder.snapshotter());
        let value = |series: &str| -> f64 {
            let value = lines.iter().find_map(|line| line.strip_prefix(series));
            value.expect(series).trim().parse().unwrap()
        };
        assert_eq!(value("sentinel_requests_total{resource=/orders/{id},outcome=pass}"), 3.0);
        assert_eq!(value("sentinel_requests_total{resource=/orders/{id},outcome=block}"), 2.0);
        assert_eq!(value("sentinel_rule_refusals_total{rule=orders}"), 2.0);
        assert_eq!(value("sentinel_exceptions_total{resource=db}"), 1.0);
        assert_eq!(value("sentinel_requests_in_flight{resource=db}"), 1.0);
        // A percentile is an estimate, within 16%.
        assert!((1.68..=2.32).contains(&value("sentinel_response_time_p99_seconds{resource=db}")));
        Ok(())
    }
}
