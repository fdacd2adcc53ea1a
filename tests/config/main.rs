//! Rules as files, their sources, reload and the import of Java Sentinel's rules.

#![cfg(feature = "config")]

mod errors;
mod format;
mod import;
mod properties;
mod reload;
mod sources;

use std::path::PathBuf;
use std::time::Duration;

use tower_sentinel::{ManualClock, Rules, Sentinel};

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/config/fixtures", name].iter().collect()
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Rules for the resource `job`, each given as the other fields of an inline table.
fn job_rules(rules: &[&str]) -> Rules {
    let tables: Vec<_> = rules.iter().map(|it| format!("{{ resource = 'job', {it} }}")).collect();
    Rules::from_toml(&format!("rule = [{}]", tables.join(","))).unwrap()
}

fn engine(rules: Rules) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    (Sentinel::builder(rules).key("user").clock(clock.clone()).build().unwrap(), clock)
}
