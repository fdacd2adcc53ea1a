//! One version of the rules, ready to be matched.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::AllowanceError;
use super::active::ActiveRule;
use super::cluster::{Ledger, Link, Periods};
use super::events::EventBus;
use super::hasher::KeyHasher;
use super::inherit::predecessors;
use super::matcher::Matcher;
use super::rule_state::{Flag, RuleState};
use super::selector::Selector;
use super::setup::Setup;
use crate::clock::{Clock, Nanos, nanos};
use crate::rule::{
    Fault, Identity, KeyValue, Override, Pattern, Rule, RuleError, Rules, Segment, Tail,
};
use crate::store::Budget;

/// A request holds a lock, and a stack frame, for each of its rules.
const MAX_RULES_FOR_ONE_REQUEST: usize = 256;

const MAX_REMOVED: usize = 10_000;

/// What all the rules of an engine share.
pub(super) struct Services {
    pub(super) budget: Arc<Budget>,
    /// For the lists of the fullest clients. It is their own, so that they never crowd out a key.
    pub(super) name_budget: Arc<Budget>,
    pub(super) events: Arc<EventBus>,
    pub(super) link: Option<Arc<Link>>,
    pub(super) periods: Option<Periods>,
}

impl Services {
    /// What all replicas know a client by, given its key in a table and what that was hashed from.
    pub(super) fn client_id(&self, key: u64, value: &KeyValue) -> u128 {
        self.link.as_ref().map_or(key.into(), |link| link.client_id(&value.0))
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.link.iter().for_each(|link| link.retire());
    }
}

#[derive(Default)]
pub(super) struct RuleSet {
    pub(super) version: u64,
    /// The same for all versions.
    pub(super) key_hasher: KeyHasher,
    pub(super) rules: Vec<Arc<ActiveRule>>,
    /// The rules that were removed lately, newest first, each with the time until which it keeps its
    /// counts in case it comes back.
    pub(super) removed: Vec<(Arc<ActiveRule>, Nanos)>,
    /// Made when an operator first asks for a rule.
    by_name: OnceLock<HashMap<Arc<str>, usize>>,
    pub(super) exempt: Vec<String>,
    /// The rules as they were loaded, if operators' overrides lie on top of them.
    pub(super) base: Option<Rules>,
    /// In the order in which they apply, with those that don't fit.
    pub(super) overrides: Vec<Override>,
    /// The numbers that any rule has as its cost.
    pub(super) costs: Arc<foldhash::HashSet<String>>,
    pub(super) matcher: Matcher,
    /// What each of the matcher's ids stands for.
    pub(super) targets: Vec<Target>,
}

pub(super) struct Target {
    pub(super) effect: Effect,
    pub(super) pattern: Pattern,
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
    /// The version before the first, which has no rules.
    #[cfg(feature = "state")]
    pub(super) fn empty(key_hasher: KeyHasher) -> Self {
        Self { key_hasher, ..Self::default() }
    }

    /// The version that follows this one. Making it changes nothing, so it may fail at any point.
    pub(super) fn next(
        &self,
        rules: Rules,
        services: &Services,
        clock: &Clock,
    ) -> Result<Self, RuleError> {
        let now = clock.now();
        let (Rules { rules, exempt }, version) = (rules, self.version + 1);
        let mut set = Self { version, key_hasher: self.key_hasher.clone(), ..Self::default() };
        let patterns = set.add_patterns(&rules, &exempt)?;
        set.costs = Arc::new(rules.iter().filter_map(Rule::cost).map(str::to_owned).collect());
        let identities: Vec<_> =
            rules.iter().zip(&patterns).map(|(rule, it)| Identity::of(rule, &it[0])).collect();
        let old = self.if_removed(now);
        let candidates: Vec<_> = old.iter().map(|(rule, _)| &***rule).collect();
        let earlier = predecessors(&candidates, self.rules.len(), &rules, &identities);
        let taken: HashSet<_> = earlier.iter().flatten().map(|it| it.state.load_order).collect();
        let left =
            old.iter().filter(|(it, _)| !taken.contains(&it.state.load_order) && it.has_state());
        set.removed = left.take(MAX_REMOVED).map(|&(rule, until)| (rule.clone(), until)).collect();

        let in_cluster = |at: usize| {
            let limit = rules[at].limit().filter(|limit| limit.cluster)?;
            Some((&identities[at], limit, earlier[at].and_then(|it| it.ledger.as_deref())))
        };
        let in_cluster: Vec<_> = (0..rules.len()).filter_map(in_cluster).collect();
        let mut ledgers = services.link.iter().flat_map(|it| Ledger::all(it, version, &in_cluster));
        let ledgers: Vec<_> =
            rules.iter().map(|it| it.is_cluster().then(|| ledgers.next())?).collect();

        let algorithms: Vec<_> = identities.iter().map(|it| it.algorithm).collect();
        let names = names(&rules, &earlier);
        let parts = rules.into_iter().zip(patterns).zip(names).zip(ledgers).zip(earlier);
        for (index, ((((rule, patterns), name), ledger), earlier)) in parts.enumerate() {
            let blame = |fault: Fault| fault.in_rule(index, &rule);
            let same = earlier.filter(|it| it.algorithm == algorithms[index]);
            let (budget, gate) = (&services.budget, same.map(|it| &*it.gate));
            let setup = Setup {
                rule: &rule,
                version,
                clock,
                budget,
                earlier: gate,
                ledger: ledger.as_ref(),
            };
            let new_state = || {
                let counts = earlier.map(|it| it.state.counts.clone()).unwrap_or_default();
                RuleState { load_order: (version, index), counts, ..RuleState::default() }.into()
            };
            set.rules.push(Arc::new(ActiveRule {
                name,
                selector: Selector::new(&rule, &self.key_hasher).map_err(blame)?,
                gate: setup.gate().map_err(blame)?,
                algorithm: algorithms[index],
                is_replaced: Flag::default(),
                state: same.map_or_else(new_state, |it| it.state.clone()),
                has_matched: earlier.map(|it| it.has_matched(&patterns)).unwrap_or_default(),
                events: services.events.clone(),
                ledger,
                patterns,
                rule,
            }));
        }
        Ok(Self { exempt, ..set })
    }

    /// The rules in force and then those removed before, as they would be kept if removed now.
    fn if_removed(&self, now: Nanos) -> Vec<(&Arc<ActiveRule>, Nanos)> {
        let until = |it: &ActiveRule| now + nanos(it.rule.memory());
        let removed = self.removed.iter().map(|(rule, until)| (rule, *until));
        let in_force = self.rules.iter().map(|rule| (rule, until(rule)));
        in_force.chain(removed.filter(|(_, until)| now < *until)).collect()
    }

    /// The rules in force, and then the removed ones.
    pub(super) fn with_tables(&self) -> impl Iterator<Item = &Arc<ActiveRule>> {
        self.rules.iter().chain(self.removed.iter().map(|(rule, _)| rule))
    }

    /// Fills the matcher, and returns each rule's patterns.
    fn add_patterns(
        &mut self,
        rules: &[Rule],
        exempt: &[String],
    ) -> Result<Vec<Vec<Pattern>>, RuleError> {
        let mut all = Vec::with_capacity(rules.len());
        for (index, rule) in rules.iter().enumerate() {
            let patterns = rule.patterns().map_err(|fault| fault.in_rule(index, rule))?;
            let effects = [Effect::Rule(index), Effect::RelatedTo(index)];
            patterns.iter().zip(effects).for_each(|(pattern, effect)| self.add(pattern, effect));
            all.push(patterns);
        }
        self.check_overlap(rules)?;
        for text in exempt {
            let pattern = Pattern::parse(text).map_err(|why| Fault::new("exempt", why))?;
            self.add(&pattern, Effect::Exempt);
        }
        Ok(all)
    }

    fn add(&mut self, pattern: &Pattern, effect: Effect) {
        let segments = &pattern.segments;
        let literals = segments.iter().filter(|it| matches!(it, Segment::Literal(_))).count();
        let tail = if let Tail::Prefix(text) = &pattern.tail { text.len() } else { 0 };
        self.matcher.insert(pattern, self.targets.len() as u32, effect != Effect::Exempt);
        self.targets.push(Target {
            effect,
            pattern: pattern.clone(),
            closeness: (matches!(pattern.tail, Tail::Nothing), segments.len(), literals, tail),
        });
    }

    fn check_overlap(&self, rules: &[Rule]) -> Result<(), RuleError> {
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
            return Err(Fault::new("resource", problem).in_rule(index, &rules[index]));
        }
        Ok(())
    }

    pub(super) fn named(&self, name: &str) -> Option<&Arc<ActiveRule>> {
        let index = || self.rules.iter().map(|rule| rule.name.clone()).zip(0..).collect();
        self.by_name.get_or_init(index).get(name).map(|at| &self.rules[*at])
    }

    pub(super) fn find(&self, name: &str) -> Result<&Arc<ActiveRule>, AllowanceError> {
        self.named(name)
            .ok_or_else(|| AllowanceError::unknown_rule(name, self.rules.iter().map(|it| &it.name)))
    }

    /// The rules without any overrides.
    pub(super) fn loaded(&self) -> Rules {
        self.base.clone().unwrap_or_else(|| self.to_rules())
    }

    pub(super) fn to_rules(&self) -> Rules {
        let rules = self.rules.iter().map(|active| active.rule.clone()).collect();
        Rules { rules, exempt: self.exempt.clone() }
    }
}

/// A distinct name for each rule: its own, or else its resource, numbered from the second on. A
/// rule keeps its number through a reload, whichever others come and go.
fn names(rules: &[Rule], earlier: &[Option<&ActiveRule>]) -> Vec<Arc<str>> {
    let mut names: Vec<Option<Arc<str>>> =
        rules.iter().map(|it| it.name().map(Arc::from)).collect();
    let mut taken: HashSet<Arc<str>> = names.iter().flatten().cloned().collect();
    for ((name, rule), earlier) in names.iter_mut().zip(rules).zip(earlier) {
        let alike =
            earlier.filter(|it| it.rule.name().is_none() && it.rule.resource == rule.resource);
        if name.is_none() {
            *name = alike.map(|it| it.name.clone()).filter(|it| taken.insert(it.clone()));
        }
    }
    let mut uses: HashMap<&str, u32> = HashMap::new();
    let mut numbered = |resource| loop {
        let name: Arc<str> = match *uses.entry(resource).and_modify(|it| *it += 1).or_insert(1) {
            1 => resource.into(),
            number => format!("{resource} #{number}").into(),
        };
        if taken.insert(name.clone()) {
            break name;
        }
    };
    let all = names.into_iter().zip(rules);
    all.map(|(name, rule)| name.unwrap_or_else(|| numbered(rule.resource.trim()))).collect()
}
