//! Checks the concurrent code under interleavings with up to three preemptions.
//!
//! The modules with a path are the crate's own files, compiled here against the loom types in
//! `sync`. The tests reach the engine only through `harness`.

#![allow(
    dead_code,
    unfulfilled_lint_expectations,
    unreachable_pub,
    unused_imports,
    reason = "the rest of the crate is absent"
)]

#[path = "../../src/clock.rs"]
mod clock;
#[path = "../../src/control/mod.rs"]
mod control;
#[path = "../../src/per_thread.rs"]
mod per_thread;
#[path = "../../src/rare.rs"]
mod rare;
#[path = "../../src/rule/mod.rs"]
mod rule;
#[path = "../../src/stats/mod.rs"]
mod stats;
#[path = "../../src/store/mod.rs"]
mod store;
#[path = "../../src/throttle.rs"]
mod throttle;
#[path = "../../src/window/mod.rs"]
mod window;

mod harness;
mod model;
mod sync;

mod chains;
mod counters;
mod keys;
mod loans;
mod ring;
mod waits;
