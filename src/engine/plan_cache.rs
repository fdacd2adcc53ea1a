//! From a request's name to its plan, through a cache that each thread has to itself.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use foldhash::HashMap;
use thread_local::ThreadLocal;

use super::events::EventBus;
use super::extras::Threads;
use super::matcher::Ids;
use super::plan::{Matches, Plan, Steps};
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

/// How many paths a thread remembers, and the longest.
const RECENT_PATHS: (usize, usize) = (256, 128);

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
    routes: HashMap<Arc<str>, Arc<Plan>>,
    names: HashMap<Arc<str>, Arc<Plan>>,
    set: Arc<RuleSet>,
    steps: HashMap<Matches, Arc<Steps>>,
    /// By the catch-all route that they are below, if any.
    paths: HashMap<(Option<usize>, Matches), Arc<Plan>>,
    /// For each route that ends in `{*rest}`: its number, and what the route itself matches.
    catch_alls: HashMap<Box<str>, (usize, Ids)>,
    /// By the path's hash. gRPC has few paths, and this saves matching them.
    recent: Vec<RecentPath>,
}

#[derive(Clone, Default)]
struct RecentPath {
    path: String,
    found: Option<(Option<usize>, Arc<Plan>)>,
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

    #[inline]
    pub(super) fn get(&self, name: Name<'_>, request: &impl Attributes) -> Arc<Plan> {
        if let Some(cache) = self.caches.get() {
            let cache = cache.borrow();
            let cached = match name {
                Name::Route(route) => cache.routes.get(route),
                Name::Given(name) => cache.names.get(name),
                Name::Path(_) => None,
            };
            if let Some(plan) = cached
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
        match name {
            Name::Path(path) => cache.for_path(self, None, path),
            Name::Route(route) if route.ends_with('}') && route.contains("{*") => {
                cache.for_path(self, Some(route), path.unwrap_or(route))
            }
            Name::Route(route) => {
                let matches =
                    Matches { targets: cache.set.matcher.find_route(route), method: None };
                let plan = cache.plan(self, self.resources.fixed(route, self.clock.now()), matches);
                cache.routes.entry(plan.resource().clone()).or_insert(plan).clone()
            }
            Name::Given(name) => {
                let matches = match Pattern::split_methods(name) {
                    Ok((methods, rest)) if methods != Methods::ALL => {
                        cache.matches(rest, Some(methods))
                    }
                    _ => cache.matches(name, None),
                };
                let retired = || _ = self.generation.fetch_add(1, Release);
                if let Some(resource) = self.resources.if_room(name, self.clock.now(), retired) {
                    let plan = cache.plan(self, resource, matches);
                    return cache.names.entry(plan.resource().clone()).or_insert(plan).clone();
                }
                let plan = cache.for_matches(self, None, matches);
                // The event runs the application's code, which may enter the engine.
                drop(cache);
                self.events.note_once(DiagnosticKind::TooManyResources, || {
                    format!(
                        "There are more than {} resource names, or some are over 256 bytes. Rules \
                         still apply to them, but they share their statistics. Name resources by \
                         route, not by URL, or raise `max_resources`.",
                        self.resources.max_resources
                    )
                });
                plan
            }
        }
    }
}

impl PlanCache {
    fn refresh(&mut self, generation: u64, set: Arc<RuleSet>) {
        if !Arc::ptr_eq(&self.set, &set) {
            *self = Self { set, ..Self::default() };
        }
        self.names.retain(|_, plan| !plan.recorder.resource.is_retired.load(Relaxed));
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

    /// The plan for a path with no route, or below a catch-all. Rules on the path apply there too,
    /// because such a route hides others, such as the methods of a gRPC service.
    fn for_path(&mut self, plans: &Plans, route: Option<&str>, path: &str) -> Arc<Plan> {
        let number = route.map(|route| match self.catch_alls.get(route) {
            Some((number, _)) => *number,
            None => {
                let new = (self.catch_alls.len(), self.set.matcher.find_route(route));
                self.catch_alls.entry(route.into()).or_insert(new).0
            }
        });
        self.recent.resize_with(RECENT_PATHS.0, RecentPath::default);
        let slot = self.routes.hasher().hash_one(path) as usize % RECENT_PATHS.0;
        if let RecentPath { path: known, found: Some((below, plan)) } = &self.recent[slot]
            && (*below, known.as_str()) == (number, path)
        {
            return plan.clone();
        }

        let plan = self.for_matches(plans, route.zip(number), self.matches(path, None));
        if path.len() <= RECENT_PATHS.1 {
            let recent = &mut self.recent[slot];
            recent.path.clear();
            recent.path.reserve_exact(RECENT_PATHS.1);
            recent.path.push_str(path);
            recent.found = Some((number, plan.clone()));
        }
        plan
    }

    /// Without a route, the request is counted under the closest pattern that it matches.
    fn for_matches(
        &mut self,
        plans: &Plans,
        route: Option<(&str, usize)>,
        matches: Matches,
    ) -> Arc<Plan> {
        let key = (route.map(|(_, number)| number), matches);
        if let Some(plan) = self.paths.get(&key) {
            return plan.clone();
        }
        let mut matches = key.1.clone();
        let name = match route {
            Some((route, _)) => {
                matches.targets.extend_from_slice(&self.catch_alls[route].1);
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
