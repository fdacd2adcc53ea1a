//! The metrics and their documentation, as Prometheus's own programs read them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tower_sentinel::{Breaker, Key, Limit, Rules};

use crate::metrics::scrape;
use crate::programs::Program;
use crate::support::{AWKWARD_NAMES, Engine, encoded, eventually, get, send, serve};

const MANUAL: &str = include_str!("../../docs/observability.md");

pub(crate) struct Prometheus {
    program: Program,
    _folder: TempDir,
}

impl Prometheus {
    pub(crate) async fn scraping(target: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let job = json!({ "job_name": "test", "static_configs": [{ "targets": [target] }] });
        let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();

        let mut command = Command::new("prometheus");
        command.current_dir(&folder).args([
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]);
        let program = Program::start(command, r#"msg="Listening on" address="#);
        let ready = format!("http://{}/-/ready", program.announced);
        eventually(async || send(get(&ready)).await.status, 200).await;
        Self { program, _folder: folder }
    }

    async fn query(&self, query: &str) -> Vec<Value> {
        let url =
            format!("http://{}/api/v1/query?query={}", self.program.announced, encoded(query));
        serde_json::from_value(send(get(&url)).await.json()["data"]["result"].take()).unwrap()
    }

    pub(crate) async fn finds(&self, query: &str, value: usize) {
        let values = async || -> Vec<Value> {
            self.query(query).await.iter().map(|sample| sample["value"][1].clone()).collect()
        };
        eventually(values, [value.to_string()]).await;
    }
}

/// An engine that has a sample for every metric but the cluster's.
fn varied_engine() -> Engine {
    let rules = Rules::builder()
        .rule("*", Limit::per_second(50).name(AWKWARD_NAMES[1]))
        .rule("*", Limit::per_second(50).by(Key::Resource))
        .rule("*", Breaker::error_ratio(0.5))
        .rule("/unused", Limit::in_flight(1));
    let engine = Engine::new(rules);
    AWKWARD_NAMES.iter().for_each(|name| engine.call(name, 2));
    engine
}

async fn every_kind_of_scrape() -> Vec<String> {
    vec![
        scrape(&Engine::new(Rules::builder()).sentinel).await,
        scrape(&varied_engine().sentinel).await,
        #[cfg(feature = "redis")]
        scrape(&crate::support::cut_off_from_redis().await.0).await,
    ]
}

fn blocks_in_manual(language: &str) -> Vec<&'static str> {
    let blocks: Vec<_> = MANUAL.split("```").filter_map(|it| it.strip_prefix(language)).collect();
    assert!(!blocks.is_empty());
    blocks
}

fn assert_promtool_accepts(arguments: &[&str], text: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let mut command = Command::new("promtool");
    match arguments {
        ["check", "metrics"] => command.args(arguments).stdin(file.reopen().unwrap()),
        _ => command.args(arguments).arg(file.path()),
    };
    let output = command.output().expect("promtool should be on the PATH");
    assert!(output.status.success(), "{}\n{text}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics() {
    for text in every_kind_of_scrape().await {
        assert_promtool_accepts(&["check", "metrics"], &text);
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_alerts_in_the_manual() {
    for alerts in blocks_in_manual("yaml") {
        assert_promtool_accepts(&["check", "rules"], alerts);
    }
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn the_manual_names_every_metric_and_no_other() {
    let scrapes = every_kind_of_scrape().await.concat();
    let types = scrapes.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let served: BTreeSet<_> = types.filter_map(|line| line.split(' ').next()).collect();

    let words = MANUAL.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named = words.filter(|word| word.starts_with("sentinel_")).map(|name| {
        ["_bucket", "_sum", "_count"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name)
    });
    assert_eq!(named.collect::<BTreeSet<_>>(), served);
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn prometheus_reads_any_name_back_and_answers_the_queries_in_the_manual() {
    let address = serve(varied_engine().app()).await;
    let prometheus = Prometheus::scraping(&address.to_string()).await;
    prometheus.finds("sum(sentinel_requests_total)", 2 * AWKWARD_NAMES.len()).await;

    let samples = prometheus.query("sentinel_exceptions_total").await;
    let names = samples.iter().map(|sample| sample["metric"]["resource"].as_str().unwrap());
    assert_eq!(names.collect::<BTreeSet<_>>(), BTreeSet::from(AWKWARD_NAMES));

    for query in blocks_in_manual("promql").iter().flat_map(|block| block.split("\n\n")) {
        eventually(async || (query, prometheus.query(query).await.is_empty()), (query, false))
            .await;
    }
}
