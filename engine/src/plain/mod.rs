//! Plain and external tables, whose rows are whatever files their directories hold; and `LOAD DATA`.
//!
//! A statement changes no visible file. It stages new files under a hidden name and lists the old
//! ones to remove (`work`); the commit then makes all of those changes, or none (`publish`).
//!
//! Invariant: a file is removed only by the one table that reads it, never through a link, and from
//! an external table only by an overwrite.

mod columns;
mod ddl;
mod journal;
mod load;
mod lock;
mod publish;
mod read;
mod repair;
mod staging;
mod work;
mod write;

pub(crate) use ddl::{
    add_partition, alter, convert, create, drop, drop_partitions, is_conversion, relocate,
};
pub(crate) use journal::{Journal, last_change};
pub use load::{LoadData, Loaded};
pub(crate) use publish::{commit_with_files, settle_files, while_settled, witness};
pub(crate) use read::{splits, splits_by_file, statistics};
pub use repair::{Repair, RepairReport};
use skep_types::{FileFormat, TableDefinition, TableKind};
pub(crate) use work::FileWork;
pub(crate) use write::write;

/// The format of a plain or external table's files.
pub(crate) fn file_format(definition: &TableDefinition) -> Option<FileFormat> {
    match definition.kind {
        TableKind::Plain(format) | TableKind::External(format) => Some(format),
        TableKind::Transactional | TableKind::View { .. } => None,
    }
}

/// Whether a table's files match its columns by name, as ORC and Parquet do and text does not.
fn matches_by_name(definition: &TableDefinition) -> bool {
    matches!(file_format(definition), Some(FileFormat::Orc | FileFormat::Parquet))
}
