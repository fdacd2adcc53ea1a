//! Exports the engine's statistics through OpenTelemetry, as observable instruments.
//!
//! The SDK runs their callbacks when it collects, on a thread of its own. Requests pay nothing for it.
//!
//! ```sh
//! cargo run --example opentelemetry
//! curl 'http://127.0.0.1:3000/orders/[1-5]'
//! ```

use std::fmt::Display;
use std::time::Duration;

use axum::routing::get;
use axum::{BoxError, Router};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter, MeterProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData, ResourceMetrics};
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider, Temporality};
use tokio::net::TcpListener;
use tower_sentinel::{Limit, Sentinel, SentinelLayer, Stats};

/// Registers the instruments. The provider keeps their callbacks, so there is no handle to hold.
fn observe(meter: &Meter, sentinel: &Sentinel) {
    for (name, read) in [
        ("sentinel.requests.admitted", (|stats| stats.total.pass) as fn(&Stats) -> u64),
        ("sentinel.requests.refused", |stats| stats.total.block),
        ("sentinel.requests.failed", |stats| stats.total.exception),
    ] {
        meter.u64_observable_counter(name).with_callback(each_resource(sentinel, read)).build();
    }
    meter
        .i64_observable_up_down_counter("sentinel.requests.in_flight")
        .with_callback(each_resource(sentinel, |stats| stats.in_flight as i64))
        .build();
    // OpenTelemetry has no observable histogram, so a percentile goes out as a gauge.
    meter
        .f64_observable_gauge("sentinel.response_time.p99")
        .with_unit("s")
        .with_callback(each_resource(sentinel, |stats| {
            stats.minute_rt.percentile(99.0).unwrap_or_default().as_secs_f64()
        }))
        .build();

    let sentinel = sentinel.clone();
    meter
        .u64_observable_counter("sentinel.rule.refusals")
        .with_callback(move |counter| {
            for rule in sentinel.rule_status() {
                counter.observe(rule.refused, &[KeyValue::new("rule", rule.name)]);
            }
        })
        .build();
}

/// A callback that observes one figure of every resource.
fn each_resource<T>(
    sentinel: &Sentinel,
    read: fn(&Stats) -> T,
) -> impl Fn(&dyn AsyncInstrument<T>) + use<T> {
    let sentinel = sentinel.clone();
    move |instrument| {
        for stats in sentinel.all_stats() {
            instrument.observe(read(&stats), &[KeyValue::new("resource", stats.resource.clone())]);
        }
    }
}

fn app(sentinel: &Sentinel) -> Router {
    Router::new()
        .route("/orders/{id}", get("an order\n"))
        .layer(SentinelLayer::with_sentinel(sentinel.clone()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Put your exporter, such as that of `opentelemetry-otlp`, in the place of this one.
    let exporter = Lines(|line| println!("{line}"));
    let reader = PeriodicReader::builder(exporter).with_interval(Duration::from_secs(5)).build();
    let provider = SdkMeterProvider::builder().with_reader(reader).build();

    let sentinel = Sentinel::new(Limit::per_minute(3).name("orders"))?;
    observe(&provider.meter("tower-sentinel"), &sentinel);

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app(&sentinel)).await?)
}

/// Stands in for an exporter: it gives a closure one line for each series.
struct Lines<F>(F);

impl<F: Fn(String)> Lines<F> {
    fn write<T: Copy + Display>(&self, name: &str, data: &MetricData<T>) {
        let line = |attributes: Vec<&KeyValue>, value: T| {
            let pairs: Vec<_> =
                attributes.iter().map(|it| format!("{}={}", it.key, it.value)).collect();
            self.0(format!("{name}{{{}}} {value}", pairs.join(",")));
        };
        match data {
            MetricData::Sum(sum) => {
                sum.data_points().for_each(|it| line(it.attributes().collect(), it.value()));
            }
            MetricData::Gauge(gauge) => {
                gauge.data_points().for_each(|it| line(it.attributes().collect(), it.value()));
            }
            _ => {}
        }
    }
}

impl<F: Fn(String) + Send + Sync + 'static> PushMetricExporter for Lines<F> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        for metric in metrics.scope_metrics().flat_map(|scope| scope.metrics()) {
            match metric.data() {
                AggregatedMetrics::U64(data) => self.write(metric.name(), data),
                AggregatedMetrics::I64(data) => self.write(metric.name(), data),
                AggregatedMetrics::F64(data) => self.write(metric.name(), data),
            }
        }
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _timeout: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use axum::body::Body;
    use axum::http::Request;
    use tower::ServiceExt;
    use tower_sentinel::{ManualClock, Outcome, Rules};

    use super::*;

    #[tokio::test]
    async fn the_exporter_gets_the_engines_totals() -> Result<(), BoxError> {
        let (sender, exported) = mpsc::channel();
        let exporter = Lines(move |line| sender.send(line).unwrap());
        let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter).build();
        let rules = Rules::builder().rule("/orders/*", Limit::per_minute(3).name("orders"));
        let clock = ManualClock::new();
        let sentinel = Sentinel::builder(rules).clock(clock.clone()).build()?;
        observe(&provider.meter("test"), &sentinel);

        for id in 0..5 {
            let request = Request::get(format!("/orders/{id}")).body(Body::empty())?;
            app(&sentinel).oneshot(request).await?;
            // Collecting again and again counts nothing twice.
            provider.force_flush()?;
        }
        let failing = sentinel.enter("db")?;
        clock.advance(Duration::from_secs(2));
        failing.finish(Outcome::Exception);
        let _running = sentinel.enter("db")?;
        provider.shutdown()?; // which collects once more

        let lines: Vec<_> = exported.try_iter().collect();
        let value = |series: &str| -> f64 {
            let latest = lines.iter().rev().find_map(|line| line.strip_prefix(series));
            latest.expect(series).trim().parse().unwrap()
        };
        assert_eq!(value("sentinel.requests.admitted{resource=/orders/{id}}"), 3.0);
        assert_eq!(value("sentinel.requests.refused{resource=/orders/{id}}"), 2.0);
        assert_eq!(value("sentinel.rule.refusals{rule=orders}"), 2.0);
        assert_eq!(value("sentinel.requests.failed{resource=db}"), 1.0);
        assert_eq!(value("sentinel.requests.in_flight{resource=db}"), 1.0);
        // A percentile is an estimate, within 16%.
        assert!((1.68..=2.32).contains(&value("sentinel.response_time.p99{resource=db}")));
        Ok(())
    }
}
