//! The bounded set of resources that have statistics.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use foldhash::HashMap;

use crate::stats::Resource;
use crate::window::Geometry;

const MAX_NAME_LENGTH: usize = 256;

type Resources = HashMap<Arc<str>, Arc<Resource>>;

pub(super) struct Registry {
    resources: RwLock<Resources>,
    pub(super) max_resources: usize,
    short_window: Geometry,
}

impl Registry {
    pub(super) fn new(max_resources: usize, short_window: Geometry) -> Self {
        Self { resources: RwLock::default(), max_resources, short_window }
    }

    fn read(&self) -> RwLockReadGuard<'_, Resources> {
        self.resources.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Resource>> {
        self.read().get(name).cloned()
    }

    /// For a name from a route or a rule. Clients can't make those up, so there is always room.
    pub(super) fn fixed(&self, name: &str) -> Arc<Resource> {
        self.get(name).unwrap_or_else(|| {
            let name: Arc<str> = name.into();
            let new = Arc::new(Resource::new(name.clone(), self.short_window));
            let mut resources = self.resources.write().unwrap_or_else(PoisonError::into_inner);
            resources.entry(name).or_insert(new).clone()
        })
    }

    /// For a name that a client may have chosen.
    pub(super) fn if_room(&self, name: &str) -> Option<Arc<Resource>> {
        let resources = self.read();
        let welcome = resources.contains_key(name)
            || (resources.len() < self.max_resources && name.len() <= MAX_NAME_LENGTH);
        drop(resources);
        welcome.then(|| self.fixed(name))
    }

    pub(super) fn all(&self) -> Vec<Arc<Resource>> {
        let mut all: Vec<_> = self.read().values().cloned().collect();
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }
}
