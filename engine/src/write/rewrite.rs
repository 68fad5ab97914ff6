//! Overwrites of a table with its own rows.

use skep_format::Batches;
use skep_txn::WriteCounts;
use skep_types::{Error, Predicate, Result};

use super::{Overwrite, TableWriter, overwritten_scope};

impl TableWriter<'_> {
    /// Writes the rows of some partitions again, into files of even size. `sorted` must be exactly
    /// those rows, in the order in which to store them.
    ///
    /// Rows get new row ids, and it conflicts as an overwrite does. It adds nothing to the table's
    /// [changes](crate::Table::changes).
    pub fn rebalance(&mut self, partitions: &Predicate, sorted: Option<Batches>) -> Result<()> {
        let done = self.statement("REBALANCE", |writer, table| {
            table.transactional("rebalanced")?;
            let rows = sorted.map_or_else(|| table.scan().filter(partitions.clone()).run(), Ok)?;
            let replaced = overwritten_scope(table, Overwrite::Partitions(partitions.clone()))?;
            let WriteCounts { inserted, deleted, .. } = writer.replace(table, rows, replaced)?;
            if inserted != deleted {
                return Err(Error::invalid(format!(
                    "a rebalance of {deleted} rows of `{}` was given {inserted}; give it the same rows, or overwrite",
                    table.name()
                )));
            }
            Ok(WriteCounts::default())
        });
        done.map(drop)
    }

    /// Writes the rows of some partitions of a plain table again, into one file for each bucket.
    pub(crate) fn concatenate(&mut self, partitions: &Predicate) -> Result<()> {
        let done = self.statement("CONCATENATE", |writer, table| {
            let rows = table.scan().filter(partitions.clone()).run()?;
            writer.put(table, rows, Some(Overwrite::Partitions(partitions.clone())))
        });
        done.map(drop)
    }
}
