//! Plain and external tables, whose rows are whatever files their directories hold.

use skep_format::acid::RowScan;
use skep_format::{Batches, Split};
use skep_table::TableStatistics;
use skep_txn::WriteCounts;
use skep_types::{Error, Result, TableDefinition, TableName};

use crate::{Overwrite, Table, TableWriter, Transaction};

fn unsupported<T>() -> Result<T> {
    Err(Error::unsupported("only transactional tables are supported"))
}

/// Checks a new table's format, fixes its location, and makes its directory.
pub(crate) fn create(_: &mut Transaction, _: &TableName, _: &mut TableDefinition) -> Result<()> {
    unsupported()
}

/// Arranges for the files that a dropped table owns to go after the commit.
pub(crate) fn drop(_: &mut Transaction, _: &Table) -> Result<()> {
    unsupported()
}

pub(crate) fn splits(_: &Table, _: &RowScan) -> Result<Vec<Split>> {
    unsupported()
}

pub(crate) fn statistics(_: &Table) -> Result<TableStatistics> {
    unsupported()
}

/// Adds rows, after replacing what `overwrite` says.
pub(crate) fn write(
    _: &mut TableWriter<'_>,
    _: Batches,
    _: Option<Overwrite>,
) -> Result<WriteCounts> {
    unsupported()
}

/// Removes the rows of the named partitions, if the table owns them.
pub(crate) fn remove_partitions(_: &mut TableWriter<'_>, _: &[String]) -> Result<()> {
    unsupported()
}
