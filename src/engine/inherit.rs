//! Which rule of a new list takes over the state of which rule of the old one.

use std::hash::Hash;
use std::mem::{self, Discriminant};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use super::active::{ActiveRule, Life};
use crate::rule::{Action, BreakerSpec, Condition, Key, Pattern, Rule, RuleKind, Trigger};

/// What two rules must have in common for one to take over the other's state.
#[derive(PartialEq, Eq, Hash)]
struct Shape<'a> {
    kind: RuleKind,
    by: Option<&'a Key>,
    relate: Option<&'a str>,
    counts_slow_calls: bool,
}

impl<'a> Shape<'a> {
    fn of(rule: &'a Rule) -> Self {
        Self {
            kind: rule.kind(),
            by: rule.scope.by.as_ref(),
            relate: rule.limit().and_then(|limit| limit.relate.as_deref()),
            counts_slow_calls: matches!(
                rule.action,
                Action::Breaker(BreakerSpec { trigger: Trigger::SlowRatio { .. }, .. })
            ),
        }
    }
}

/// How a rule counts, whatever its threshold.
#[derive(PartialEq, Eq, Hash)]
enum Manner {
    Limit { period: Option<Duration>, paced: bool, only_failures: bool },
    Breaker { over: Duration, trigger: Discriminant<Trigger> },
    Other,
}

fn manner(rule: &Rule) -> Manner {
    match &rule.action {
        Action::Limit(it) => Manner::Limit {
            period: it.period,
            paced: it.is_paced(),
            only_failures: it.only_failures,
        },
        Action::Breaker(it) => {
            Manner::Breaker { over: it.over, trigger: mem::discriminant(&it.trigger) }
        }
        _ => Manner::Other,
    }
}

fn tests(rule: &Rule) -> (&[Condition], &[Condition]) {
    (&rule.scope.when, &rule.scope.unless)
}

/// Pairs each new rule with the old one that it most likely stands for.
pub(super) fn inherit(old: &[Arc<ActiveRule>], new: &[Rule]) -> Vec<Option<Arc<Life>>> {
    let mut heirs = Heirs {
        old: old.iter().map(|active| &active.rule).enumerate().map(Side::new).collect(),
        new: new.iter().enumerate().map(Side::new).collect(),
        pairs: vec![None; new.len()],
    };
    heirs.pair(|side| side.rule.scope.name.as_deref(), |_, _| true);
    heirs.pair(|side| Some(side.rule.resource.as_str()), Rule::eq);
    heirs.pair(|side| Some(side.rule.resource.as_str()), differ_in_numbers_alone);

    // Most reloads have few rules left by now, so only those have their patterns parsed.
    if !heirs.is_done() {
        heirs.old.iter_mut().chain(&mut heirs.new).for_each(Side::find_place);
    }
    heirs.pair_in_place(|_| (), differ_in_numbers_alone);
    heirs.pair_in_place(|it| (tests(it), manner(it)), |_, _| true);
    heirs.pair_in_place(manner, shares_a_value);
    heirs.pair_in_place(|it| (tests(it), it.is_shadow()), |_, _| true);
    heirs.pair_in_place(tests, |_, _| true);
    heirs.pair_in_place(manner, |_, _| true);
    heirs.pair_in_place(|_| (), |_, _| true);
    heirs.pairs.into_iter().map(|at| Some(old[at?].life.clone())).collect()
}

fn differ_in_numbers_alone(a: &Rule, b: &Rule) -> bool {
    a.is_shadow() == b.is_shadow() && manner(a) == manner(b) && tests(a) == tests(b)
}

/// Whether one rule's `when` looks like the other's with values added or removed.
fn shares_a_value(a: &Rule, b: &Rule) -> bool {
    let mut both = a.scope.when.iter().zip(&b.scope.when);
    both.any(|(a, b)| a.key == b.key && !a.values.is_disjoint(&b.values))
}

struct Side<'a> {
    index: usize,
    rule: &'a Rule,
    /// The rule's pattern, however it is spelt.
    place: Option<Arc<str>>,
}

impl<'a> Side<'a> {
    fn new((index, rule): (usize, &'a Rule)) -> Self {
        Self { index, rule, place: None }
    }

    fn find_place(&mut self) {
        self.place = Pattern::parse(&self.rule.resource).ok().map(|it| it.canonical().into());
    }
}

struct Heirs<'a> {
    /// The rules that are not paired yet.
    old: Vec<Side<'a>>,
    new: Vec<Side<'a>>,
    /// For each new rule, the position of its old one.
    pairs: Vec<Option<usize>>,
}

impl<'a> Heirs<'a> {
    fn is_done(&self) -> bool {
        self.old.is_empty() || self.new.is_empty()
    }

    fn pair_in_place<L: Hash + Eq>(
        &mut self,
        likeness: impl Fn(&'a Rule) -> L,
        fits: impl Fn(&Rule, &Rule) -> bool,
    ) {
        self.pair(|side| Some((side.place.clone()?, likeness(side.rule))), fits);
    }

    /// Pairs the rules of one shape that have the same `likeness` and fit, in the order written.
    ///
    /// The search among those alike is short, since one place has a bounded number of old rules.
    fn pair<L: Hash + Eq>(
        &mut self,
        likeness: impl Fn(&Side<'a>) -> Option<L>,
        fits: impl Fn(&Rule, &Rule) -> bool,
    ) {
        if self.is_done() {
            return;
        }
        let group = |side: &Side<'a>| Some((likeness(side)?, Shape::of(side.rule)));
        let mut waiting: HashMap<_, SmallVec<[usize; 2]>> = HashMap::with_capacity(self.old.len());
        for (at, side) in self.old.iter().enumerate() {
            if let Some(group) = group(side) {
                waiting.entry(group).or_default().push(at);
            }
        }
        let mut paired = vec![false; self.old.len()];
        self.new.retain(|side| {
            let found = group(side).and_then(|group| {
                let alike = waiting.get_mut(&group)?;
                let first = alike.iter().position(|at| fits(self.old[*at].rule, side.rule))?;
                Some(alike.remove(first))
            });
            if let Some(at) = found {
                self.pairs[side.index] = Some(self.old[at].index);
                paired[at] = true;
            }
            found.is_none()
        });
        let mut paired = paired.into_iter();
        self.old.retain(|_| paired.next() == Some(false));
    }
}
