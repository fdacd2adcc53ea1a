//! From a request's name to its plan, through a cache that each thread has to itself.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::ThreadId;

use foldhash::HashMap;
use thread_local::ThreadLocal;

use super::events::EventBus;
use super::matcher::{Ids, Paths};
use super::permits::Threads;
use super::plan::{Matches, Plan, Steps, ValidFor};
use super::recent::Recent;
use super::registry::Registry;
use super::rule_set::{Effect, RuleSet};
use super::{Attributes, DiagnosticKind, Name};
use crate::clock::Clock;
use crate::per_thread;
use crate::rule::{Methods, PathView, Pattern, Route};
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
    /// A thread that starts is handed the cache of one that has ended, whose plans it can't use.
    owner: Option<ThreadId>,
    recent: Recent,
    routes: HashMap<Arc<str>, Arc<Plan>>,
    names: HashMap<Arc<str>, Arc<Plan>>,
    set: Arc<RuleSet>,
    steps: HashMap<Matches, Arc<Steps>>,
    paths: HashMap<(Option<ViaRoute>, Matches), Arc<Plan>>,
}

/// The route that a path has led to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ViaRoute {
    resource: usize,
    /// Whether the path may mean another, as `/static/..%2Fadmin` does.
    is_odd: bool,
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
                && cache.owner.is_some_and(per_thread::is_current)
                && plan.is_valid_for(request)
            {
                return plan.clone();
            }
        }
        self.find(name, request)
    }

    #[inline(never)]
    fn find(&self, name: Name<'_>, request: &impl Attributes) -> Arc<Plan> {
        let mut cache = self.caches.get_or_default().borrow_mut();
        let generation = self.generation.load(Acquire);
        if cache.generation != generation || !cache.owner.is_some_and(per_thread::is_current) {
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
                cache.for_matches(self, matches)
            }
            (_, Name::Route(route)) => {
                let plan = cache.for_route(self, route, request.path() != request.local_path());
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
                    let plan = cache.for_matches(self, matches);
                    // The event runs the application's code, which may enter the engine.
                    drop(cache);
                    self.note_too_many_resources();
                    return plan;
                };
                let plan = cache.plan(self, resource, matches, ValidFor::AllPaths);
                cache.names.entry(plan.resource().clone()).or_insert(plan).clone()
            }
        };
        cache.recent.put(name, &plan);
        match (!plan.is_valid_for(request)).then(|| request.path()).flatten() {
            Some(path) => cache.for_path_of_route(self, &plan, path),
            None => plan,
        }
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
        let owner = Some(per_thread::current_id());
        if !Arc::ptr_eq(&self.set, &set) || self.owner != owner {
            *self = Self { set, owner, ..Self::default() };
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
            // The service may take `/healthz/../login` for either of the two, and need not decode
            // `/%68ealthz`. But `/static/a%20b` is below `/static` to all.
            let mut as_written = Ids::new();
            if !PathView::may_differ(name) && !name.ends_with('/') {
                self.set.matcher.find(name, true, &mut as_written);
            }
            targets.retain(|id| {
                self.set.targets[*id as usize].effect != Effect::Exempt || as_written.contains(id)
            });
        }
        Matches { targets, method }
    }

    fn plan(
        &mut self,
        plans: &Plans,
        resource: Arc<Resource>,
        matches: Matches,
        is_valid_for: ValidFor,
    ) -> Arc<Plan> {
        if self.steps.len() >= MAX_CACHED_MATCHES {
            self.steps.clear();
        }
        let steps = self.steps.entry(matches).or_insert_with_key(|matches| {
            Steps::new(&self.set, matches, plans.clock.clone(), plans.threads.clone()).into()
        });
        let recorder = resource.recorder(plans.threads.current().number);
        Arc::new(Plan { recorder, steps: steps.clone(), is_valid_for })
    }

    /// Adds the patterns that all of a route's paths match.
    fn add_route(&self, route: &Route, targets: &mut Ids, may_exempt: bool) {
        let is_exemption = |id: &u32| self.set.targets[*id as usize].effect == Effect::Exempt;
        let found = self.set.matcher.find_route(route, Paths::Every).into_iter();
        targets.extend(found.filter(|id| may_exempt || !is_exemption(id)));
        // Whoever exempts the route `/{page}` does not mean the route `/login`.
        targets.retain(|id| {
            !is_exemption(id) || !route.is_special_case_of(&self.set.targets[*id as usize].pattern)
        });
    }

    fn for_route(&mut self, plans: &Plans, template: &str, is_nested: bool) -> Arc<Plan> {
        let route = Route::parse(template);
        let [sure, possible] =
            [Paths::Every, Paths::Any].map(|paths| self.set.matcher.find_route(&route, paths));
        // Then no path can add a rule, or lose an exemption.
        let has_all = sure.len() == self.set.targets.len() && self.set.exempt.is_empty();
        let is_valid_for = match () {
            () if !route.has_parameters() || has_all => ValidFor::AllPaths,
            () if !route.has_rest && sure == possible => ValidFor::PlainPaths { is_nested },
            () => ValidFor::NoPath,
        };
        let mut matches = Matches { targets: Ids::new(), method: None };
        self.add_route(&route, &mut matches.targets, true);
        self.plan(plans, plans.resources.fixed(template, plans.clock.now()), matches, is_valid_for)
    }

    /// The request is counted under its route, and gets the rules of its path too.
    fn for_path_of_route(&mut self, plans: &Plans, route: &Plan, path: &str) -> Arc<Plan> {
        let via = ViaRoute { resource: route.resource_id(), is_odd: PathView::may_differ(path) };
        self.for_path(plans, (Some(via), self.matches(path, None)), |cache, matches| {
            cache.add_route(&Route::parse(route.resource()), &mut matches.targets, !via.is_odd);
            route.recorder.resource.clone()
        })
    }

    /// Without a route, the request is counted under the closest pattern that it matches.
    fn for_matches(&mut self, plans: &Plans, matches: Matches) -> Arc<Plan> {
        self.for_path(plans, (None, matches), |cache, matches| {
            let targets = matches.targets.iter().map(|id| (*id, &cache.set.targets[*id as usize]));
            let closest = targets
                .filter(|(_, it)| it.pattern.text != "*")
                .max_by_key(|(id, it)| (it.closeness, Reverse(*id)));
            let name = closest.map_or(OTHER, |(_, it)| &it.pattern.text);
            plans.resources.fixed(name, plans.clock.now())
        })
    }

    /// For a new plan, `complete` adds any further patterns, and gives the resource.
    fn for_path(
        &mut self,
        plans: &Plans,
        key: (Option<ViaRoute>, Matches),
        complete: impl FnOnce(&Self, &mut Matches) -> Arc<Resource>,
    ) -> Arc<Plan> {
        if let Some(plan) = self.paths.get(&key) {
            return plan.clone();
        }
        let mut matches = key.1.clone();
        let resource = complete(self, &mut matches);
        let plan = self.plan(plans, resource, matches, ValidFor::AllPaths);
        if self.paths.len() >= MAX_CACHED_MATCHES {
            self.paths.clear();
        }
        self.paths.entry(key).or_insert(plan).clone()
    }
}
