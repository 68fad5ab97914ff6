//! Tables, files and callers' batches, as DataFusion reads them.

mod computed;
mod estimate;
mod exec;
mod filter;
mod keys;
mod relation;
mod runs;
mod table;

pub(crate) use computed::with_columns;
pub(crate) use estimate::{Domain, UNKNOWN_ROWS, row_bytes};
pub(crate) use exec::ScanExec;
pub(crate) use filter::{single_value, to_predicate};
pub(crate) use keys::{KeyFilter, KeySet, is_integer_key};
pub(crate) use relation::{Origin, ROW_ID, ROW_PARTITION, Relation, ScanOptions};
pub(crate) use runs::Runs;
pub use table::SkepTable;
