//! Running a test under every interleaving.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use loom::thread::JoinHandle;

/// Loom's own stacks are too small for a debug build.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(work).unwrap()
}

pub(crate) fn model(test: impl Fn() + Clone + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(3), 100_000);
    model.check(move || spawn(test.clone()).join().unwrap());
}

/// Every result that some interleaving gives, in order. A test that compares these also fails if
/// its race no longer happens.
pub(crate) fn outcomes<T: Ord + Send + 'static>(
    test: impl Fn() -> T + Clone + Send + Sync + 'static,
) -> Vec<T> {
    let all = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = all.clone();
    model(move || {
        let outcome = test();
        seen.lock().unwrap().insert(outcome);
    });
    std::mem::take(&mut *all.lock().unwrap()).into_iter().collect()
}

/// The outcomes of two requests of which either can pass, but never both or neither.
pub(crate) const EITHER: [(bool, bool); 2] = [(false, true), (true, false)];

/// Runs two pieces of work at once.
pub(crate) fn both<A: Send + 'static, B>(
    other: impl FnOnce() -> A + Send + 'static,
    here: impl FnOnce() -> B,
) -> (A, B) {
    let other = spawn(other);
    let here = here();
    (other.join().unwrap(), here)
}
