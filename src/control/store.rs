use super::table::Table;
use crate::clock::Nanos;
use crate::sync::Mutex;

/// A rule's allowances: one for all requests, or one for each key.
pub(crate) enum Store<S> {
    Shared(Mutex<S>),
    Keyed(Table<S>),
}

/// What a table needs to know from the rule, whose settings can change while the table lives.
pub(crate) trait Keeper<S> {
    fn max_keys(&self) -> u32;

    fn is_idle(&self, state: &S, now: Nanos) -> bool;

    fn overflowed(&self, now: Nanos);
}

impl<S: Default> Store<S> {
    pub(crate) fn new(keyed: bool) -> Self {
        if keyed { Self::Keyed(Table::default()) } else { Self::Shared(Mutex::default()) }
    }

    /// Locks the allowance of `key`, and passes it on with the time to use for it.
    #[inline]
    pub(crate) fn with<R>(
        &self,
        key: u64,
        now: Nanos,
        keeper: &impl Keeper<S>,
        work: impl FnOnce(&mut S, Nanos) -> R,
    ) -> R {
        match self {
            Self::Shared(state) => work(&mut state.lock(), now),
            Self::Keyed(table) => table.with(key, now, keeper, work),
        }
    }
}
