//! Where allowances are kept: one bounded [`Table`] for each rule.

mod allowance;
mod budget;
mod count;
mod history;
mod holds;
mod loan;
mod overflow;
mod policy;
#[cfg(feature = "state")]
mod saved;
mod shard;
mod sketch;
mod table;
mod top;
mod tree;

pub(crate) use allowance::{Allowance, Extension, State};
pub(crate) use budget::{Budget, Room};
pub(crate) use count::Count;
pub(crate) use history::History;
pub(crate) use loan::{Loan, LoanSlot, Loans, Terms, Uses};
pub(crate) use policy::{Lookup, Place, Policy, SketchWindow, Spent, Visit, Wrapper};
#[cfg(feature = "state")]
pub(crate) use saved::{SavedKey, SavedTable};
pub(crate) use table::{COMMON_KEY, SWEEP_EVERY, Table, table_key};
pub(crate) use top::{ClientName, Fullest, MostRefused};
