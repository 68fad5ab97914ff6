//! Tables, files and callers' batches, as DataFusion reads them.

mod exec;
mod filter;
mod relation;
mod table;

pub(crate) use filter::{single_value, to_predicate};
pub(crate) use relation::{Origin, ROW_ID, ROW_PARTITION, Relation, ScanOptions};
pub use table::SkepTable;
