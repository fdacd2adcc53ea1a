//! The table of keys under floods, reloads and a shortage of memory.
//!
//! These run unoptimised, so most scale the keys, `max_keys` and the memory down together.

mod budget;
mod closures;
mod controls;
mod floods;
mod memory;
mod model;
mod names;
mod subscribers;
mod support;
