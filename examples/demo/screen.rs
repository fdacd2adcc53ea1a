//! The last second's traffic: a live table on a terminal, and plain lines anywhere else.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use clap::builder::styling::{AnsiColor, Style};
use tower_sentinel::{BreakerState, Counts, DiagnosticKind, Sentinel, Stats};

use crate::tour::Narration;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const RED: Style = AnsiColor::Red.on_default();

/// Requests a second that one cell of a bar stands for.
const CELL: u64 = 15;
const WIDEST_BAR: u64 = 20;

/// On a terminal the table would wipe out the log, so it shows the diagnostics instead.
pub(crate) fn show_logs() {
    if !io::stdout().is_terminal() {
        tracing_subscriber::fmt().with_ansi(false).with_writer(io::stderr).init();
    }
}

/// Runs on a thread of its own, so that a slow or closed output does not stop the shop.
pub(crate) fn start(
    sentinel: Sentinel,
    address: SocketAddr,
    token: Option<&str>,
    story: Receiver<Narration>,
) {
    let local = crate::over_loopback(address).unwrap_or(address);
    let mut heading = format!(
        "listening on http://{address}\n\
         dashboard:   http://{local}/sentinel\n\
         metrics:     http://{local}/metrics\n"
    );
    if let Some(token) = token {
        heading +=
            &format!("operator token: {token} (the password for \"Sign in\", under any name)\n");
    }
    let screen = Screen { sentinel, heading, story };
    thread::spawn(move || if io::stdout().is_terminal() { screen.table() } else { screen.lines() });
}

struct Screen {
    sentinel: Sentinel,
    heading: String,
    story: Receiver<Narration>,
}

impl Screen {
    fn lines(&self) -> io::Result<()> {
        let mut out = io::stdout();
        out.write_all(self.heading.as_bytes())?;
        loop {
            self.wait_for_next_second();
            for (stats, second) in self.last_second() {
                let Counts { pass, block, exception, .. } = second;
                if second != Counts::default() {
                    let (time, name) = (self.sentinel.now().as_secs(), &stats.resource);
                    let counts = format!("pass={pass} block={block} exception={exception}");
                    writeln!(out, "{time}s {name} {counts} in_flight={}", stats.in_flight)?;
                }
            }
            for narration in self.story.try_iter() {
                match narration {
                    Narration::Scene(story) => writeln!(out, "== {story}")?,
                    Narration::Result(result) => writeln!(out, "-- {result}")?,
                }
            }
        }
    }

    fn table(&self) -> io::Result<()> {
        let mut scene = "Waiting for requests.";
        let mut results = Vec::new();
        write!(io::stdout(), "\x1b[2J")?;
        loop {
            for narration in self.story.try_iter() {
                match narration {
                    Narration::Scene(story) => scene = story,
                    Narration::Result(result) => results.push(format!("{DIM}{result}{DIM:#}")),
                }
            }
            results.drain(..results.len().saturating_sub(4));

            let mut lines: Vec<String> = self.heading.lines().map(str::to_owned).collect();
            lines.push(format!("\n{BOLD}{scene}{BOLD:#}\n"));
            lines.push(format!(
                "{DIM}{:<14}{:>7}{:>8}{:>7}{:>10}{:>10}{DIM:#}",
                "resource", "pass/s", "block/s", "fail/s", "in flight", "mean RT"
            ));
            lines.extend(self.last_second().map(|(stats, second)| row(&stats, second)));
            lines.push(String::new());
            lines.extend(self.warnings());
            lines.extend_from_slice(&results);

            // Each line is written over the last frame's, which does not flicker.
            let frame = lines.join("\n").replace('\n', "\x1b[K\n");
            writeln!(io::stdout(), "\x1b[H{frame}\x1b[J")?;
            self.wait_for_next_second();
        }
    }

    fn wait_for_next_second(&self) {
        let into_second = Duration::from_nanos(self.sentinel.now().subsec_nanos().into());
        thread::sleep(Duration::from_millis(1_020) - into_second);
    }

    /// Every resource, with its counts in the last second that is over.
    fn last_second(&self) -> impl Iterator<Item = (Stats, Counts)> {
        let now = self.sentinel.now().as_secs();
        self.sentinel.all_stats().into_iter().map(move |stats| {
            let history = self.sentinel.history(&stats.resource);
            let last = history.iter().find(|bucket| bucket.start.as_secs() + 1 == now);
            (stats, last.map(|bucket| bucket.counts).unwrap_or_default())
        })
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let breakers = self.sentinel.rule_status().into_iter().filter_map(|rule| {
            let state = rule.breaker?;
            let color = if state == BreakerState::Closed { GREEN } else { RED };
            Some(format!("breaker {:?} is {color}{state}{color:#}", rule.name))
        });
        let diagnostics = self.sentinel.diagnostics().into_iter();
        let faults = diagnostics.filter(|it| it.kind != DiagnosticKind::NeverMatched);
        breakers.chain(faults.map(|fault| format!("{YELLOW}{fault}{YELLOW:#}")))
    }
}

fn row(stats: &Stats, second: Counts) -> String {
    let Counts { pass, block, exception, .. } = second;
    let rt = second.mean_rt().map_or("-".to_owned(), |rt| format!("{rt:.1?}"));
    let cell = CELL.max((pass + block).div_ceil(WIDEST_BAR));
    let bar = [(GREEN, pass.saturating_sub(exception)), (RED, exception), (YELLOW, block)]
        .map(|(color, count)| format!("{color}{}{color:#}", "■".repeat(count.div_ceil(cell) as _)))
        .concat();
    let (name, in_flight) = (&stats.resource, stats.in_flight);
    format!("{name:<14}{pass:>7}{block:>8}{exception:>7}{in_flight:>10}{rt:>10}  {bar}")
}
