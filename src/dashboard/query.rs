//! Which part of the engine's state a client asks for.
//!
//! The server filters, sorts and pages, so that an answer stays small however many resources and
//! rules there are.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::Range;
use super::journal::Date;
use crate::{BreakerState, RuleStatus, Stats};

/// A rule counts as refusing for this long after a refusal.
const LATELY: Duration = Duration::from_secs(10);

pub(super) fn is_open(rule: &RuleStatus) -> bool {
    rule.breaker.is_some_and(|state| state != BreakerState::Closed)
}

pub(super) fn is_refusing(rule: &RuleStatus) -> bool {
    rule.last_refusal.is_some_and(|ago| ago < LATELY)
}

/// Unknown parameters are let through, because an application may authenticate by one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    /// The resource to chart, instead of all together.
    pub(super) resource: Option<String>,
    /// A rule to give besides those of the list.
    pub(super) rule: Option<String>,
    /// The replica to show, instead of all together.
    pub(super) replica: Option<String>,
    pub(super) range: Range,
    filter: Filter,
    rule_filter: Filter,
    pub(super) rule_state: Option<StateFilter>,
    /// The resource whose rules to list.
    pub(super) rules_for: Option<String>,
    pub(super) events_before: Option<Date>,
    sort: Column,
    order: Option<Order>,
    limit: Option<usize>,
    pub(super) resources_offset: usize,
    pub(super) rules_offset: usize,
    pub(super) diagnostics_offset: usize,
    pub(super) events_offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StateFilter {
    /// Breakers that are open or half-open.
    Open,
    Refusing,
    Shadow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Column {
    Name,
    #[default]
    Requests,
    Pass,
    Block,
    Exception,
    InFlight,
    MeanRt,
    P99Rt,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Asc,
    Desc,
}

/// Text to look for, whatever its letter case and the spaces around it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "String")]
struct Filter(String);

impl From<String> for Filter {
    fn from(text: String) -> Self {
        Self(text.trim().to_lowercase())
    }
}

impl Filter {
    fn finds(&self, text: &str) -> bool {
        self.0.is_empty() || text.to_lowercase().contains(&self.0)
    }
}

/// A stretch of a list.
#[derive(Debug, Serialize)]
pub(super) struct Page<T> {
    total: usize,
    matching: usize,
    offset: usize,
    pub(super) items: Vec<T>,
}

impl<T> Page<T> {
    pub(super) fn with_items<V>(self, items: Vec<V>) -> Page<V> {
        Page { total: self.total, matching: self.matching, offset: self.offset, items }
    }
}

impl Selection {
    const DEFAULT_LIMIT: usize = 100;
    const MAX_LIMIT: usize = 10_000;

    /// `all` is ordered by name, which settles ties.
    pub(super) fn resources<'a>(&self, all: &'a [Stats]) -> Vec<&'a Stats> {
        let found = all.iter().filter(|stats| self.filter.finds(&stats.resource)).enumerate();
        let mut ranked: Vec<_> = found.map(|(at, it)| (self.sort.rank(at, it), it)).collect();
        let usual = if self.sort == Column::Name { Order::Asc } else { Order::Desc };
        match self.order.unwrap_or(usual) {
            Order::Asc => ranked.sort_by_key(|(rank, _)| *rank),
            Order::Desc => ranked.sort_by_key(|(rank, _)| Reverse(*rank)),
        }
        ranked.into_iter().map(|(_, stats)| stats).collect()
    }

    pub(super) fn rules<'a>(&self, all: &'a [RuleStatus]) -> Vec<&'a RuleStatus> {
        let finds = |text: &str| self.rule_filter.finds(text);
        let found = all.iter().filter(|rule| {
            [&*rule.name, &rule.resource, &rule.description].into_iter().any(finds)
                || rule.breaker.is_some_and(|state| finds(&state.to_string()))
        });
        let is_in_state = |rule: &&RuleStatus| match self.rule_state {
            Some(StateFilter::Open) => is_open(rule),
            Some(StateFilter::Refusing) => is_refusing(rule),
            Some(StateFilter::Shadow) => rule.shadow,
            None => true,
        };
        found.filter(is_in_state).collect()
    }

    /// How many items a list needs for the page at `offset`.
    pub(super) fn end(&self, offset: usize) -> usize {
        offset.saturating_add(self.limit.unwrap_or(Self::DEFAULT_LIMIT).min(Self::MAX_LIMIT))
    }

    /// `first` are the first of the items that match, of which there are at least `matching`.
    pub(super) fn page<T>(
        &self,
        [total, matching]: [usize; 2],
        first: Vec<T>,
        offset: usize,
    ) -> Page<T> {
        let matching = matching.max(first.len());
        let items = first.into_iter().take(self.end(offset)).skip(offset).collect();
        Page { total: total.max(matching), matching, offset, items }
    }
}

impl Column {
    fn rank(self, place_by_name: usize, stats: &Stats) -> u128 {
        let nanos = |time: Option<Duration>| time.map_or(0, |time| time.as_nanos() + 1);
        let minute = &stats.minute;
        match self {
            Self::Name => place_by_name as u128,
            Self::Requests => u128::from(minute.pass) + u128::from(minute.block),
            Self::Pass => minute.pass.into(),
            Self::Block => minute.block.into(),
            Self::Exception => minute.exception.into(),
            Self::InFlight => stats.in_flight.into(),
            Self::MeanRt => nanos(minute.mean_rt()),
            Self::P99Rt => nanos(stats.minute_rt.percentile(99.0)),
        }
    }
}
