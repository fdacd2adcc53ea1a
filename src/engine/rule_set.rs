//! One version of the rules, ready to be matched.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::active::{ActiveRule, Life};
use super::matcher::Matcher;
use super::sentinel::Engine;
use crate::rule::{Fault, Methods, Pattern, Rule, RuleError, Rules, Segment, Tail};

/// A request holds a lock, and a stack frame, for each of its rules.
const MAX_RULES_FOR_ONE_REQUEST: usize = 256;

#[derive(Default)]
pub(super) struct RuleSet {
    pub(super) version: u64,
    pub(super) rules: Vec<Arc<ActiveRule>>,
    pub(super) exempt: Vec<String>,
    pub(super) matcher: Matcher,
    /// What each of the matcher's ids stands for.
    pub(super) targets: Vec<Target>,
}

pub(super) struct Target {
    pub(super) effect: Effect,
    pub(super) methods: Methods,
    pub(super) text: String,
    /// Of the patterns that match a path, the one with the most of this names its resource.
    pub(super) closeness: (bool, usize, usize, usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Rule(usize),
    RelatedTo(usize),
    Exempt,
}

impl RuleSet {
    /// `lives` has an entry for each rule: the state that it takes over, if any.
    pub(super) fn new(
        engine: &Engine,
        Rules { rules, exempt }: Rules,
        lives: Vec<Option<Arc<Life>>>,
        version: u64,
    ) -> Result<Self, RuleError> {
        let mut set = Self { version, ..Self::default() };
        let names = names(&rules);
        let mut active = Vec::with_capacity(rules.len());
        for (index, ((rule, life), name)) in rules.into_iter().zip(lives).zip(names).enumerate() {
            let new_life = || Arc::new(Life::new((version, index)));
            let rule =
                ActiveRule::new(engine, version, index, rule, name, life.unwrap_or_else(new_life))?;
            let effects = [Effect::Rule(index), Effect::RelatedTo(index)];
            rule.patterns
                .iter()
                .zip(effects)
                .for_each(|(pattern, effect)| set.add(pattern, effect));
            active.push(rule);
        }
        set.check_overlap(&active)?;
        for text in &exempt {
            let pattern = Pattern::parse(text).map_err(|why| Fault::new("exempt", why))?;
            set.add(&pattern, Effect::Exempt);
        }
        // Last, because it changes what the rules keep and so nothing may fail after it.
        #[cfg(feature = "redis")]
        super::cluster::connect(engine, &mut active);
        Ok(Self { exempt, rules: active.into_iter().map(Arc::new).collect(), ..set })
    }

    fn add(&mut self, pattern: &Pattern, effect: Effect) {
        let segments = &pattern.segments;
        let literals = segments.iter().filter(|it| matches!(it, Segment::Literal(_))).count();
        let tail = if let Tail::Prefix(text) = &pattern.tail { text.len() } else { 0 };
        self.matcher.insert(pattern, self.targets.len() as u32);
        self.targets.push(Target {
            effect,
            methods: pattern.methods,
            text: pattern.text.clone(),
            closeness: (matches!(pattern.tail, Tail::Nothing), segments.len(), literals, tail),
        });
    }

    fn check_overlap(&self, rules: &[ActiveRule]) -> Result<(), RuleError> {
        let (most, last) = self.matcher.most_matches();
        if most > MAX_RULES_FOR_ONE_REQUEST
            && let Effect::Rule(index) | Effect::RelatedTo(index) =
                self.targets[last as usize].effect
        {
            let problem = format!(
                "is matched together with {} other rules, but one request may have at most \
                 {MAX_RULES_FOR_ONE_REQUEST}; one rule with `by` and `tier` can give any number \
                 of clients their own limits",
                most - 1
            );
            return Err(Fault::new("resource", problem).in_rule(index, &rules[index].rule));
        }
        Ok(())
    }

    pub(super) fn to_rules(&self) -> Rules {
        let rules = self.rules.iter().map(|active| active.rule.clone()).collect();
        Rules { rules, exempt: self.exempt.clone() }
    }
}

/// A distinct name for each rule: its own, or else its resource, numbered from the second on.
fn names(rules: &[Rule]) -> Vec<Arc<str>> {
    let mut taken: HashSet<Arc<str>> =
        rules.iter().filter_map(|rule| rule.scope.name.as_deref()).map(Arc::from).collect();
    let mut uses: HashMap<&str, u32> = HashMap::new();
    let mut names = Vec::with_capacity(rules.len());
    for rule in rules {
        let resource = rule.resource.trim();
        names.push(rule.scope.name.as_deref().map_or_else(
            || loop {
                let number = uses.entry(resource).or_default();
                *number += 1;
                let name: Arc<str> = match *number {
                    1 => resource.into(),
                    number => format!("{resource} #{number}").into(),
                };
                if taken.insert(name.clone()) {
                    break name;
                }
            },
            Arc::from,
        ));
    }
    names
}
