//! Replays traces that were recorded from Java Sentinel; see `tests/traces/README.md`.
//!
//! Set `SENTINEL_TRACES` to replay another folder.

#![cfg(feature = "config")]

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{env, fs};

use serde::Deserialize;
use serde_json::Value;
use tower_sentinel::config::{Import, Kind};
use tower_sentinel::{
    Blocked, Counts, Entry, Geometry, ManualClock, Outcome, RuleKind, Sentinel, Window,
};

const MICROSECOND: Duration = Duration::from_micros(1);

#[derive(Deserialize)]
struct Header {
    start_ms: u64,
    sample_count: u32,
    interval_ms: u64,
    rules: HashMap<String, Vec<Value>>,
}

#[derive(Deserialize)]
struct Event {
    t: u64,
    #[serde(flatten)]
    op: Op,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Op {
    Enter(Enter),
    Exit {
        id: u64,
        #[serde(default)]
        error: bool,
    },
    Stats {
        resource: String,
        #[serde(flatten)]
        counts: HashMap<String, u64>,
    },
    Breaker {
        resource: String,
        #[serde(default)]
        index: usize,
        state: String,
    },
}

#[derive(Deserialize)]
struct Enter {
    id: u64,
    resource: String,
    origin: Option<String>,
    param: Option<String>,
    count: Option<u32>,
    result: String,
    #[serde(default)]
    wait_us: u64,
}

struct Trace {
    header: Header,
    events: Vec<Event>,
}

impl Trace {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let mut lines = text.lines();
        let header = serde_json::from_str(lines.next().unwrap()).unwrap();
        Self { header, events: lines.map(|line| serde_json::from_str(line).unwrap()).collect() }
    }

    fn enters(&self) -> impl Iterator<Item = &Enter> {
        self.events.iter().filter_map(|it| if let Op::Enter(it) = &it.op { Some(it) } else { None })
    }

    /// Java's rates for a parameter, and its warm-up with pacing, decide by accidents of rounding
    /// and refilling. For those only the number admitted is compared.
    fn rests_on_accidents(&self) -> bool {
        let rules = &self.header.rules;
        rules["paramFlow"].iter().any(|rule| rule["grade"] != 0)
            || rules["flow"].iter().any(|rule| rule["controlBehavior"] == 3)
    }

    /// Java counts permits where we count requests, and counts a wait as part of the call.
    fn has_comparable_counts(&self) -> bool {
        self.enters().all(|enter| enter.wait_us == 0 && enter.count.unwrap_or(1) == 1)
    }

    fn engine(&self, clock: &ManualClock) -> Sentinel {
        let Header { sample_count: buckets, interval_ms, rules, .. } = &self.header;
        let mut import = Import::new().window(Window::Sentinel { buckets: *buckets });
        for (name, rules) in rules {
            let kind = if name == "paramFlow" { Kind::Param } else { name.parse().unwrap() };
            import = import.text(kind, serde_json::to_string(rules).unwrap());
        }
        let bucket = Duration::from_millis(*interval_ms) / *buckets;
        let builder = Sentinel::builder(import.load().unwrap().rules).key("origin").key("param0");
        let builder = builder.short_window(Geometry::new(*buckets, bucket).unwrap());
        builder.clock(clock.clone()).build().unwrap()
    }
}

type Call<'a> = Pin<Box<dyn Future<Output = Result<Entry, Blocked>> + 'a>>;

fn poll(call: &mut Call<'_>) -> Poll<Result<Entry, Blocked>> {
    call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// Enters as the trace says, and returns the result with the wait.
///
/// In the recording, a sleep did not move the clock. So here the clock runs ahead, a microsecond
/// at a time, until the call starts, and is then put back. The wait is thus rounded up.
fn enter(
    sentinel: &Sentinel,
    clock: &ManualClock,
    enter: &Enter,
) -> (Result<Entry, Blocked>, Duration) {
    let mut call = sentinel.call(&enter.resource).cost(enter.count.unwrap_or(1));
    for (key, value) in [("origin", &enter.origin), ("param0", &enter.param)] {
        if let Some(value) = value {
            call = call.key(key, value);
        }
    }
    let mut call: Call<'_> = Box::pin(call.enter_async());
    let arrival = clock.now();
    // One long step first: a call that is ready by then shows a wait 2 µs short, and so fails.
    let mut step = Duration::from_micros(enter.wait_us.saturating_sub(2)).max(MICROSECOND);
    loop {
        if let Poll::Ready(result) = poll(&mut call) {
            let wait = clock.now() - arrival;
            clock.set(arrival);
            return (result, wait);
        }
        clock.advance(step);
        // Once the wait is clearly not Java's, its exact length no longer matters.
        let is_late = clock.now() - arrival > Duration::from_micros(enter.wait_us + 2);
        step = if is_late { Duration::from_millis(1) } else { MICROSECOND };
    }
}

/// Java's name for the kind of rule that refused.
fn refused_by(sentinel: &Sentinel, blocked: &Blocked) -> &'static str {
    let rule = sentinel.rule_status().into_iter().find(|rule| &*rule.name == blocked.rule());
    match blocked.kind() {
        RuleKind::Deny => "authority",
        RuleKind::Breaker => "degrade",
        _ if rule.unwrap().description.contains("by key:param") => "paramFlow",
        _ => "flow",
    }
}

fn counts(sentinel: &Sentinel, resource: &str) -> HashMap<String, u64> {
    let stats = sentinel.stats(resource);
    let rt_sum = stats.second.rt_sum.as_millis() as u64;
    let mut all = HashMap::from([("in_flight".into(), stats.in_flight), ("rt_sum".into(), rt_sum)]);
    for (prefix, window) in [("", stats.second), ("minute_", stats.minute)] {
        let Counts { pass, block, complete, exception, .. } = window;
        let named =
            [("pass", pass), ("block", block), ("complete", complete), ("exception", exception)];
        all.extend(named.map(|(name, count)| (format!("{prefix}{name}"), count)));
    }
    all
}

/// Returns a summary, or the first difference from Java.
fn replay(trace: &Trace) -> Result<String, String> {
    let clock = ManualClock::new();
    let sentinel = trace.engine(&clock);
    let (exact, with_counts) = (!trace.rests_on_accidents(), trace.has_comparable_counts());
    let mut running = HashMap::new();
    let mut admitted = 0;

    for (event, line) in trace.events.iter().zip(2..) {
        clock.set(Duration::from_millis(trace.header.start_ms + event.t));
        let differs = |ours: String, java: String| Err(format!("line {line}: {ours}, Java {java}"));
        match &event.op {
            Op::Enter(java) => {
                let (entered, wait) = enter(&sentinel, &clock, java);
                let result =
                    entered.as_ref().map_or_else(|it| refused_by(&sentinel, it), |_| "pass");
                let same_wait = wait.abs_diff(Duration::from_micros(java.wait_us)) <= MICROSECOND;
                if exact && (result != java.result || !same_wait) {
                    let java = format!("{} after {}µs", java.result, java.wait_us);
                    return differs(format!("{result} after {wait:?}"), java);
                }
                admitted += usize::from(entered.is_ok());
                // A call that Java refused has no exit, so it ends here.
                if let (Ok(entry), "pass") = (entered, java.result.as_str()) {
                    running.insert(java.id, entry);
                }
            }
            Op::Exit { id, error } => {
                if let Some(entry) = running.remove(id) {
                    entry.finish(if *error { Outcome::Exception } else { Outcome::Success });
                }
            }
            Op::Stats { resource, counts: java } => {
                let ours = counts(&sentinel, resource);
                if exact && with_counts && ours != *java {
                    return differs(format!("{ours:?}"), format!("{java:?}"));
                }
            }
            Op::Breaker { resource, index, state } => {
                let rules =
                    sentinel.rule_status().into_iter().filter(|it| it.resource == *resource);
                let ours = rules.filter_map(|rule| rule.breaker).nth(*index).unwrap().to_string();
                if exact && ours != *state {
                    return differs(ours, state.clone());
                }
            }
        }
    }

    let java = trace.enters().filter(|enter| enter.result == "pass").count();
    let compared = match (exact, with_counts) {
        (true, true) => "decisions and counts",
        (true, false) => "decisions and waits",
        (false, _) => "the total",
    };
    let summary = format!("admitted {admitted}, Java {java}; compared {compared}");
    if admitted.abs_diff(java) * 100 <= java * 15 { Ok(summary) } else { Err(summary) }
}

#[test]
fn every_trace_from_java_sentinel_replays() {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces");
    let folder = env::var_os("SENTINEL_TRACES").map_or_else(own, PathBuf::from);
    let mut paths: Vec<_> = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "jsonl"));
    paths.sort();
    assert!(!paths.is_empty(), "no traces in {}", folder.display());

    let mut failures = Vec::new();
    for path in paths {
        let name = path.file_stem().unwrap().display();
        match replay(&Trace::read(&path)) {
            Ok(summary) => println!("{name}: {summary}"),
            Err(difference) => failures.push(format!("{name}: {difference}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
