//! Which rule of a new list takes over the state of which rule of the old one.

use std::hash::Hash;
use std::mem::{self, Discriminant};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::active::{ActiveRule, Life};
use crate::rule::{Action, Key, Pattern, Rule, RuleKind, Trigger};

/// What two rules must have in common for one to take over the other's state.
#[derive(PartialEq, Eq, Hash)]
struct Shape<'a> {
    kind: RuleKind,
    paced: bool,
    by: Option<&'a Key>,
    relate: Option<&'a str>,
    trigger: Option<Discriminant<Trigger>>,
}

impl<'a> Shape<'a> {
    fn of(rule: &'a Rule) -> Self {
        Self {
            kind: rule.kind(),
            paced: rule.limit().is_some_and(|limit| limit.is_paced()),
            by: rule.scope.by.as_ref(),
            relate: rule.limit().and_then(|limit| limit.relate.as_deref()),
            trigger: match &rule.action {
                Action::Breaker(breaker) => Some(mem::discriminant(&breaker.trigger)),
                _ => None,
            },
        }
    }
}

/// Pairs each new rule with the old one that it most likely stands for.
pub(super) fn inherit(old: &[Arc<ActiveRule>], new: &[Rule]) -> Vec<Option<Arc<Life>>> {
    let old = old.iter().map(|active| (Side::of(&active.rule), &active.life)).collect();
    let mut heirs = Heirs { old, new: Vec::new(), lives: vec![None; new.len()] };
    if !heirs.old.is_empty() {
        heirs.new = new.iter().map(Side::of).enumerate().collect();
    }
    let tests = |side: &Side<'_>| (side.rule.scope.when.clone(), side.rule.scope.unless.clone());

    heirs.pair(|side| side.rule.scope.name.clone());
    heirs.pair(|side| {
        Some((side.place(), tests(side), side.rule.is_shadow(), side.rule.to_string()))
    });
    heirs.pair(|side| Some((side.place(), tests(side), side.rule.is_shadow(), side.period())));
    heirs.pair(|side| Some((side.place(), tests(side), side.period())));
    heirs.pair(|side| Some((side.place(), side.period())));
    heirs.pair(|side| Some((side.place(), tests(side))));
    heirs.pair(|side| Some(side.place()));
    heirs.lives
}

struct Side<'a> {
    rule: &'a Rule,
    place: Arc<str>,
}

impl<'a> Side<'a> {
    fn of(rule: &'a Rule) -> Self {
        let place = Pattern::parse(&rule.resource).map(|pattern| pattern.canonical());
        Self { rule, place: place.unwrap_or_default().into() }
    }

    fn place(&self) -> Arc<str> {
        self.place.clone()
    }

    fn period(&self) -> Option<Duration> {
        self.rule.limit()?.period
    }
}

/// The rules that are not paired yet.
struct Heirs<'a> {
    old: Vec<(Side<'a>, &'a Arc<Life>)>,
    new: Vec<(usize, Side<'a>)>,
    lives: Vec<Option<Arc<Life>>>,
}

impl Heirs<'_> {
    /// Pairs the rules of one shape that have the same `likeness`, in the order written.
    fn pair<L: Hash + Eq>(&mut self, likeness: impl Fn(&Side<'_>) -> Option<L>) {
        let mut waiting: HashMap<_, Vec<usize>> = HashMap::default();
        for (at, (side, _)) in self.old.iter().enumerate().rev() {
            if let Some(likeness) = likeness(side) {
                waiting.entry((Shape::of(side.rule), likeness)).or_default().push(at);
            }
        }
        let mut paired = vec![false; self.old.len()];
        self.new.retain(|(index, side)| {
            let found =
                likeness(side).and_then(|it| waiting.get_mut(&(Shape::of(side.rule), it))?.pop());
            if let Some(at) = found {
                self.lives[*index] = Some(self.old[at].1.clone());
                paired[at] = true;
            }
            found.is_none()
        });
        let mut paired = paired.into_iter();
        self.old.retain(|_| paired.next() == Some(false));
    }
}
