//! The bounded set of resources that have statistics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use foldhash::HashMap;

use crate::clock::{Nanos, SECOND};
use crate::stats::Resource;
use crate::window::Geometry;

const MAX_NAME_LENGTH: usize = 256;
/// Few enough that the request that does it does not notice.
const RETIRED_AT_ONCE: usize = 128;

/// Each resource, and whether its name is fixed.
type Resources = HashMap<Arc<str>, (Arc<Resource>, bool)>;

pub(super) struct Registry {
    resources: RwLock<Resources>,
    pub(super) max_resources: usize,
    short_window: Geometry,
    /// No resource is looked at for being idle before this.
    retires_at: AtomicU64,
}

impl Registry {
    pub(super) fn new(max_resources: usize, short_window: Geometry) -> Self {
        Self { resources: RwLock::default(), max_resources, short_window, retires_at: 0.into() }
    }

    fn read(&self) -> RwLockReadGuard<'_, Resources> {
        self.resources.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Resources> {
        self.resources.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Resource>> {
        self.read().get(name).map(|(resource, _)| resource.clone())
    }

    fn add(&self, name: &str, is_fixed: bool, now: Nanos) -> Arc<Resource> {
        if let Some((known, _)) = self.read().get(name).filter(|(_, fixed)| *fixed >= is_fixed) {
            return known.clone();
        }
        let new = Arc::new(Resource::new(name.into(), self.short_window, now));
        let mut resources = self.write();
        let (resource, fixed) = resources.entry(new.name.clone()).or_insert((new, is_fixed));
        *fixed |= is_fixed;
        resource.clone()
    }

    /// For a name from a route or a rule. Clients can't make those up, so there is always room.
    pub(super) fn fixed(&self, name: &str, now: Nanos) -> Arc<Resource> {
        self.add(name, true, now)
    }

    /// For a name that a client may have chosen. `retired` is called if others had to go for it.
    pub(super) fn if_room(
        &self,
        name: &str,
        now: Nanos,
        retired: impl Fn(),
    ) -> Option<Arc<Resource>> {
        let resources = self.read();
        let (is_known, is_full) =
            (resources.contains_key(name), resources.len() >= self.max_resources);
        drop(resources);
        let has_room = || !is_full || self.retire_idle(now).then(retired).is_some();
        (is_known || name.len() <= MAX_NAME_LENGTH && has_room())
            .then(|| self.add(name, false, now))
    }

    /// Says whether it found any.
    fn retire_idle(&self, now: Nanos) -> bool {
        if now < self.retires_at.load(Relaxed) {
            return false;
        }
        let mut resources = self.write();
        let idle =
            resources.extract_if(|_, (resource, is_fixed)| !*is_fixed && resource.is_idle(now));
        let idle: Vec<_> = idle.take(RETIRED_AT_ONCE).map(|(_, (resource, _))| resource).collect();
        drop(resources);
        if idle.len() < RETIRED_AT_ONCE {
            self.retires_at.store(now + SECOND, Relaxed);
        }
        idle.iter().for_each(|resource| resource.is_retired.store(true, Relaxed));
        !idle.is_empty()
    }

    pub(super) fn all(&self) -> Vec<Arc<Resource>> {
        let mut all: Vec<_> = self.read().values().map(|(resource, _)| resource.clone()).collect();
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }
}
