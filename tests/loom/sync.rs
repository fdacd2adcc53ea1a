//! Stands in for `src/sync.rs`.

pub(crate) use loom::sync::MutexGuard;
use loom::sync::atomic;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release};

macro_rules! atomics {
    ($($name:ident($value:ty),)*) => {$(
        /// Loom compares a write only with the last access before it, so a writer that reads first
        /// hides its race with other readers. A relaxed write beside every access shows loom the
        /// race, and orders nothing.
        #[derive(Debug, Default)]
        pub(crate) struct $name {
            value: atomic::$name,
            accesses: atomic::AtomicU64,
        }

        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                Self { value: value.into(), accesses: 0.into() }
            }
        }

        impl From<$value> for $name {
            fn from(value: $value) -> Self {
                Self::new(value)
            }
        }

        impl std::ops::Deref for $name {
            type Target = atomic::$name;

            fn deref(&self) -> &Self::Target {
                self.accesses.fetch_add(1, Relaxed);
                &self.value
            }
        }
    )*};
}

atomics! {
    AtomicBool(bool),
    AtomicU16(u16),
    AtomicU32(u32),
    AtomicU64(u64),
    AtomicUsize(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

/// Loom has none. The flag lets it choose when other threads see the value.
pub(crate) struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    is_set: AtomicBool,
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self { value: std::sync::OnceLock::new(), is_set: false.into() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get().unwrap())
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let value = self.value.get_or_init(make);
        self.is_set.store(true, Release);
        value
    }
}
