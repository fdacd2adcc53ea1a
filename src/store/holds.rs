//! The holds of any number of keys in bounded memory, which may end too late but never too early.
//!
//! A key has three cells, shared with other keys, and is held until the earliest of their times.

use crate::clock::Nanos;

#[derive(Clone, Default)]
#[cfg_attr(feature = "state", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Holds {
    pub(super) cells: Box<[Nanos]>,
    pub(super) latest: Nanos,
}

impl Holds {
    fn cells_of(&self, key: u64) -> [usize; 3] {
        super::sketch::spread(key, self.cells.len() as u64).map(|cell| cell as usize)
    }

    pub(super) fn until(&self, key: u64) -> Nanos {
        self.cells_of(key).iter().filter_map(|at| self.cells.get(*at).copied()).min().unwrap_or(0)
    }

    /// `bytes` is the size of all the cells, if there are none yet.
    pub(super) fn hold(&mut self, key: u64, until: Nanos, bytes: usize) {
        if self.cells.is_empty() {
            self.cells = vec![0; (bytes / size_of::<Nanos>()).max(1)].into();
        }
        for at in self.cells_of(key) {
            self.cells[at] = self.cells[at].max(until);
        }
        self.latest = self.latest.max(until);
    }
}
