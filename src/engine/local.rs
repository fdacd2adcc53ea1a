//! From a request's name to its plan, through a cache that each thread has to itself.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use foldhash::HashMap;

use super::matcher::Ids;
use super::plan::{Matches, Plan};
use super::rule_set::{Effect, RuleSet};
use super::sentinel::Engine;
use super::{Attributes, DiagnosticKind};
use crate::rule::{Methods, PathView, Pattern};

/// The resource of whatever has no name of its own and matches no pattern but `*`.
const OTHER: &str = "<other>";

/// Odd paths can match overlapping patterns in many combinations.
const MAX_CACHED_MATCHES: usize = 65_536;

/// What a request is called, and how far that can be trusted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Name<'a> {
    /// A router's template. There are only as many as the application has routes.
    Route(&'a str),
    /// A name from the application, which may well have taken it from the client.
    Given(&'a str),
    /// The path of a request. The closest pattern that it matches names its resource.
    Path(&'a str),
}

type Plans = HashMap<Matches, Arc<Plan>>;

/// Aligned, because the threads' caches lie side by side and borrowing one writes to it.
#[repr(align(64))]
pub(super) struct Local {
    thread: usize,
    version: u64,
    set: Arc<RuleSet>,
    routes: HashMap<Box<str>, Arc<Plan>>,
    names: HashMap<Box<str>, Arc<Plan>>,
    nameless: Plans,
    /// For each route that ends in `{*rest}`: what the route itself matches, and its plans.
    catch_alls: HashMap<Box<str>, (Ids, Plans)>,
}

impl Engine {
    #[inline]
    pub(super) fn plan(&self, name: Name<'_>, request: &impl Attributes) -> Arc<Plan> {
        if let Some(local) = self.locals.get() {
            let local = local.borrow();
            let cached = match name {
                Name::Route(route) => local.routes.get(route),
                Name::Given(name) => local.names.get(name),
                Name::Path(_) => None,
            };
            if let Some(plan) = cached
                && local.version == self.version.load(Acquire)
            {
                return plan.clone();
            }
        }
        self.find_plan(name, request)
    }

    #[inline(never)]
    fn find_plan(&self, name: Name<'_>, request: &impl Attributes) -> Arc<Plan> {
        let local = self.locals.get_or(|| {
            let thread = *self.thread_numbers.get_or(|| self.threads_seen.fetch_add(1, Relaxed));
            RefCell::new(Local::new(thread, self.current()))
        });
        let mut local = local.borrow_mut();
        if local.version != self.version.load(Acquire) {
            *local = Local::new(local.thread, self.current());
        }

        match name {
            Name::Route(route) if route.contains("{*") => {
                local.below(self, route, request.path().unwrap_or(route))
            }
            Name::Route(route) => {
                let matches =
                    Matches { targets: local.set.matcher.find_route(route), method: None };
                let resource = self.resources.fixed(route);
                let plan = Arc::new(Plan::new(self, &local.set, local.thread, resource, &matches));
                local.routes.insert(route.into(), plan.clone());
                plan
            }
            Name::Path(path) => {
                let matches = local.matches(path, None);
                local.nameless(self, matches)
            }
            Name::Given(name) => {
                let matches = match Pattern::split_methods(name) {
                    Ok((methods, rest)) if methods != Methods::ALL => {
                        local.matches(rest, Some(methods))
                    }
                    _ => local.matches(name, None),
                };
                let Some(resource) = self.resources.if_room(name) else {
                    let plan = local.nameless(self, matches);
                    // Logging runs the application's code, which may enter the engine.
                    drop(local);
                    self.note_too_many_resources();
                    return plan;
                };
                let plan = Arc::new(Plan::new(self, &local.set, local.thread, resource, &matches));
                local.names.insert(name.into(), plan.clone());
                plan
            }
        }
    }

    fn note_too_many_resources(&self) {
        self.notes.once(DiagnosticKind::TooManyResources, || {
            format!(
                "There are more than {} resource names, or some are over 256 bytes. Rules still \
                 apply to them, but they share their statistics. Name resources by route, not by \
                 URL, or raise `max_resources`.",
                self.resources.max_resources
            )
        });
    }
}

impl Local {
    fn new(thread: usize, set: Arc<RuleSet>) -> Self {
        let (routes, names, nameless, catch_alls) = Default::default();
        Self { thread, version: set.version, set, routes, names, nameless, catch_alls }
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

    /// The plan for a path below a catch-all route. Rules on the path apply too, because such a
    /// route hides others, such as the methods of a gRPC service.
    fn below(&mut self, engine: &Engine, route: &str, path: &str) -> Arc<Plan> {
        let mut matches = self.matches(path, None);
        let (of_route, plans) = match self.catch_alls.get_mut(route) {
            Some(known) => known,
            None => (self.catch_alls.entry(route.into()))
                .or_insert((self.set.matcher.find_route(route), Plans::default())),
        };
        if let Some(plan) = plans.get(&matches) {
            return plan.clone();
        }
        if plans.len() >= MAX_CACHED_MATCHES {
            plans.clear();
        }
        let cached = plans.entry(matches.clone());
        matches.targets.extend_from_slice(of_route);
        let resource = engine.resources.fixed(route);
        cached
            .or_insert(Plan::new(engine, &self.set, self.thread, resource, &matches).into())
            .clone()
    }

    /// The plan for a request that is counted under the closest pattern that it matches.
    fn nameless(&mut self, engine: &Engine, matches: Matches) -> Arc<Plan> {
        if let Some(plan) = self.nameless.get(&matches) {
            return plan.clone();
        }
        let targets = matches.targets.iter().map(|id| (*id, &self.set.targets[*id as usize]));
        let closest = targets
            .filter(|(_, it)| it.text != "*")
            .max_by_key(|(id, it)| (it.closeness, Reverse(*id)));
        let resource = engine.resources.fixed(closest.map_or(OTHER, |(_, it)| &it.text));
        let plan = Arc::new(Plan::new(engine, &self.set, self.thread, resource, &matches));
        if self.nameless.len() >= MAX_CACHED_MATCHES {
            self.nameless.clear();
        }
        self.nameless.insert(matches, plan.clone());
        plan
    }
}
