//! Where allowances are kept: one bounded [`Table`] for each rule.

mod allowance;
mod batch;
mod budget;
mod count;
mod history;
mod overflow;
mod policy;
mod shard;
mod sketch;
mod table;
mod tree;

pub(crate) use allowance::{Allowance, Extension, State};
pub(crate) use batch::{Batch, Loan, Loans, Terms};
pub(crate) use budget::{Budget, Room};
pub(crate) use count::Count;
pub(crate) use history::History;
pub(crate) use policy::{Counting, Lookup, Place, Policy, Spent, Visit, Wrapper};
pub(crate) use table::{COMMON_KEY, SWEEP_EVERY, Table, table_key};
