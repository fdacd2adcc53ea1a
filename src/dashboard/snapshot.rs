//! Everything that the page shows, read in one go.

use serde::Serialize;

use super::query::{Page, Selection};
use super::views::{ClusterView, DiagnosticView, History, RuleView, Traffic};
use crate::{BreakerState, Sentinel, Stats};

#[derive(Debug, Serialize)]
pub(super) struct Snapshot {
    uptime_seconds: f64,
    traffic: Traffic,
    resources: Page<Traffic>,
    rules: Page<RuleView>,
    diagnostics: Page<DiagnosticView>,
    open_breakers: usize,
    reload_failures: u64,
    cluster: Option<ClusterView>,
}

impl Snapshot {
    pub(super) fn take(sentinel: &Sentinel, selection: &Selection) -> Self {
        let now = sentinel.now();
        let (stats, rules) = (sentinel.all_stats(), sentinel.rule_status());
        let diagnostics = sentinel.diagnostics();

        let traffic = |name: Option<&str>, parts: &[Stats]| {
            let active = parts.iter().filter(|stats| stats.minute != Default::default());
            let buckets = active.flat_map(|stats| sentinel.history(&stats.resource));
            Traffic::new(name, parts, History::new(now, buckets))
        };
        let is_open = |state: &BreakerState| *state != BreakerState::Closed;
        Self {
            uptime_seconds: now.as_secs_f64(),
            traffic: match selection.resource.as_deref() {
                Some(name) => traffic(Some(name), &[sentinel.stats(name)]),
                None => traffic(None, &stats),
            },
            resources: selection.page(
                stats.len(),
                selection.resources(&stats),
                selection.resources_offset,
                |stats| traffic(Some(&stats.resource), std::slice::from_ref(stats)),
            ),
            rules: selection.page(
                rules.len(),
                selection.rules(&rules),
                selection.rules_offset,
                RuleView::from,
            ),
            diagnostics: selection.page(
                diagnostics.len(),
                diagnostics,
                selection.diagnostics_offset,
                DiagnosticView::from,
            ),
            open_breakers: rules.iter().filter_map(|rule| rule.breaker).filter(is_open).count(),
            reload_failures: sentinel.reload_failures(),
            cluster: sentinel.cluster_status().map(ClusterView::from),
        }
    }
}
