//! From a request's name to its plan, through a cache that each thread has to itself.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use foldhash::HashMap;
use thread_local::ThreadLocal;

use super::events::EventBus;
use super::matcher::Ids;
use super::permits::Threads;
use super::plan::{Matches, Plan, Steps};
use super::recent::Recent;
use super::registry::Registry;
use super::rule_set::{Effect, RuleSet};
use super::{Attributes, DiagnosticKind, Name};
use crate::clock::Clock;
use crate::rule::{Methods, PathView, Pattern};
use crate::stats::Resource;
use crate::sync::Mutex;

/// The resource of whatever has no name of its own and matches no pattern but `*`.
const OTHER: &str = "<other>";

/// Odd paths can match overlapping patterns in many combinations.
const MAX_CACHED_MATCHES: usize = 65_536;

/// The rules in force, and each thread's plans for them.
pub(super) struct Plans {
    /// Goes up when the rules change or resources retire, for threads to check their caches by.
    generation: AtomicU64,
    caches: ThreadLocal<RefCell<PlanCache>>,
    pub(super) clock: Clock,
    pub(super) threads: Arc<Threads>,
    pub(super) resources: Registry,
    rules: Mutex<Arc<RuleSet>>,
    events: Arc<EventBus>,
}

/// Aligned, because the threads' caches lie side by side and borrowing one writes to it.
#[derive(Default)]
#[repr(align(64))]
struct PlanCache {
    generation: u64,
    recent: Recent,
    routes: HashMap<Arc<str>, Arc<Plan>>,
    names: HashMap<Arc<str>, Arc<Plan>>,
    set: Arc<RuleSet>,
    steps: HashMap<Matches, Arc<Steps>>,
    /// By the catch-all route that they are below, if any.
    paths: HashMap<(Option<usize>, Matches), Arc<Plan>>,
    /// For each route that ends in `{*rest}`: a number.
    catch_alls: HashMap<Box<str>, usize>,
}

impl Plans {
    pub(super) fn new(clock: Clock, resources: Registry, events: Arc<EventBus>) -> Self {
        let (generation, caches, threads, rules) = Default::default();
        Self { generation, caches, clock, threads, resources, rules, events }
    }

    pub(super) fn rules(&self) -> Arc<RuleSet> {
        self.rules.lock().clone()
    }

    pub(super) fn set_rules(&self, rules: Arc<RuleSet>) {
        *self.rules.lock() = rules;
        self.generation.fetch_add(1, Release);
    }

    #[inline(always)]
    pub(super) fn get(&self, request: &impl Attributes) -> Arc<Plan> {
        let name = request.name();
        if let Some(cache) = self.caches.get() {
            let cache = cache.borrow();
            if let Some(plan) = cache.recent.get(name)
                && cache.generation == self.generation.load(Acquire)
            {
                return plan.clone();
            }
        }
        self.find(name, if matches!(name, Name::Route(_)) { request.path() } else { None })
    }

    #[inline(never)]
    fn find(&self, name: Name<'_>, path: Option<&str>) -> Arc<Plan> {
        let mut cache = self.caches.get_or_default().borrow_mut();
        let generation = self.generation.load(Acquire);
        if cache.generation != generation {
            cache.refresh(generation, self.rules());
        }
        let known = match name {
            Name::Route(route) => cache.routes.get(route),
            Name::Given(name) => cache.names.get(name),
            Name::Path(_) => None,
        };
        let plan = match (known, name) {
            (Some(plan), _) => plan.clone(),
            (_, Name::Path(path)) => {
                let matches = cache.matches(path, None);
                cache.for_matches(self, None, matches)
            }
            // Rules on the path apply too, because such a route hides others, such as the methods
            // of a gRPC service.
            (_, Name::Route(route)) if route.contains("{*") => {
                let matches = cache.matches(path.unwrap_or(route), None);
                return cache.for_matches(self, Some(route), matches);
            }
            (_, Name::Route(route)) => {
                let matches =
                    Matches { targets: cache.set.matcher.find_route(route), method: None };
                let plan = cache.plan(self, self.resources.fixed(route, self.clock.now()), matches);
                cache.routes.entry(plan.resource().clone()).or_insert(plan).clone()
            }
            (_, Name::Given(name)) => {
                let matches = match Pattern::split_methods(name) {
                    Ok((methods, rest)) if methods != Methods::ALL => {
                        cache.matches(rest, Some(methods))
                    }
                    _ => cache.matches(name, None),
                };
                let retired = || _ = self.generation.fetch_add(1, Release);
                let Some(resource) = self.resources.if_room(name, self.clock.now(), retired) else {
                    let plan = cache.for_matches(self, None, matches);
                    // The event runs the application's code, which may enter the engine.
                    drop(cache);
                    self.note_too_many_resources();
                    return plan;
                };
                let plan = cache.plan(self, resource, matches);
                cache.names.entry(plan.resource().clone()).or_insert(plan).clone()
            }
        };
        cache.recent.put(name, &plan);
        plan
    }

    fn note_too_many_resources(&self) {
        self.events.note_once(DiagnosticKind::TooManyResources, || {
            format!(
                "There are more than {} resource names, or some are over 256 bytes. Rules still \
                 apply to them, but they share their statistics. Name resources by route, not by \
                 URL, or raise `max_resources`.",
                self.resources.max_resources
            )
        });
    }
}

impl PlanCache {
    fn refresh(&mut self, generation: u64, set: Arc<RuleSet>) {
        if !Arc::ptr_eq(&self.set, &set) {
            *self = Self { set, ..Self::default() };
        }
        self.names.retain(|_, plan| !plan.recorder.resource.is_retired.load(Relaxed));
        self.recent.clear();
        self.generation = generation;
    }

    fn matches(&self, name: &str, method: Option<Methods>) -> Matches {
        let is_normal = PathView::is_normal(name);
        let mut targets = Ids::new();
        self.set.matcher.find(name, is_normal, &mut targets);
        if !is_normal {
            // The service may take `/healthz/../login` for either of the two.
            targets.retain(|id| self.set.targets[*id as usize].effect != Effect::Exempt);
        }
        Matches { targets, method }
    }

    fn plan(&mut self, plans: &Plans, resource: Arc<Resource>, matches: Matches) -> Arc<Plan> {
        if self.steps.len() >= MAX_CACHED_MATCHES {
            self.steps.clear();
        }
        let steps = self.steps.entry(matches).or_insert_with_key(|matches| {
            Steps::new(&self.set, matches, plans.clock.clone(), plans.threads.clone()).into()
        });
        let recorder = resource.recorder(plans.threads.current().number);
        Arc::new(Plan { recorder, steps: steps.clone() })
    }

    /// Without a route, the request is counted under the closest pattern that it matches.
    fn for_matches(&mut self, plans: &Plans, route: Option<&str>, matches: Matches) -> Arc<Plan> {
        let number = route.map(|route| match self.catch_alls.get(route) {
            Some(number) => *number,
            None => {
                let next = self.catch_alls.len();
                *self.catch_alls.entry(route.into()).or_insert(next)
            }
        });
        let key = (number, matches);
        if let Some(plan) = self.paths.get(&key) {
            return plan.clone();
        }
        let mut matches = key.1.clone();
        let name = match route {
            Some(route) => {
                matches.targets.extend(self.set.matcher.find_route(route));
                route
            }
            None => {
                let targets =
                    matches.targets.iter().map(|id| (*id, &self.set.targets[*id as usize]));
                let closest = targets
                    .filter(|(_, it)| it.text != "*")
                    .max_by_key(|(id, it)| (it.closeness, Reverse(*id)));
                closest.map_or(OTHER, |(_, it)| &it.text)
            }
        };
        let plan = self.plan(plans, plans.resources.fixed(name, plans.clock.now()), matches);
        if self.paths.len() >= MAX_CACHED_MATCHES {
            self.paths.clear();
        }
        self.paths.entry(key).or_insert(plan).clone()
    }
}
