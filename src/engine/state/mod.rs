//! Counts that survive a restart, in a file.
//!
//! The engine's clock goes on from the time in the file, plus the time spent down. So every time in
//! a table means what it did, and nothing has to be converted.

mod file;
mod rules;
mod saver;

pub use file::StateError;
pub(super) use saver::StateFile;
