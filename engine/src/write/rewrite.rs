//! Overwrites of a table with its own rows: as they are, or as they were.

use std::collections::BTreeSet;
use std::sync::Arc;

use skep_format::Batches;
use skep_txn::{TableEntry, WriteCounts};
use skep_types::{Column, Error, Predicate, Result, TableDefinition, Version};

use super::{Overwrite, TableWriter};
use crate::transaction::follow_columns;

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
            let WriteCounts { inserted, deleted, .. } =
                writer.replace(table, rows, Overwrite::Partitions(partitions.clone()))?;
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

    /// Gives the table the rows, columns, buckets and partitions that it had at `version`. Its name,
    /// properties and history stay. It conflicts as an overwrite does.
    pub fn restore(&mut self, version: Version) -> Result<WriteCounts> {
        self.statement("RESTORE", |writer, table| {
            table.transactional("restored")?;
            let old = table.at(version)?;
            let definition = restored(table.definition(), old.definition());
            if definition != *table.definition() {
                let work = writer.txn.table_work(table)?;
                for index in table
                    .definition()
                    .indexes
                    .iter()
                    .filter(|index| !definition.indexes.contains(index))
                {
                    work.own_mut().drop_index(index.id);
                    work.dropped_indexes.push(index.id);
                }
                work.redefine(TableEntry {
                    definition: Arc::new(definition),
                    ..table.view.entry.clone()
                });
            }
            let counts = writer.replace(&writer.table(), old.scan().run()?, Overwrite::Table)?;

            let names = |table: &crate::Table| -> Result<BTreeSet<String>> {
                Ok(table.partitions()?.into_iter().map(|partition| partition.name).collect())
            };
            let (wanted, present) = (names(&old)?, names(&writer.table())?);
            for name in wanted.difference(&present) {
                writer.txn.table_work(table)?.extend_partition(name)?;
            }
            writer.forget_partitions(present.difference(&wanted).cloned().collect())?;
            Ok(counts)
        })
    }
}

/// Files match columns by position, so a column that was added since keeps its slot, as a dropped one.
fn restored(now: &TableDefinition, then: &TableDefinition) -> TableDefinition {
    let restore = |column: &Column| {
        let names_rows = now.partition_by.contains(&column.id)
            || now.indexes.iter().any(|index| index.columns.contains(&column.id));
        match then.columns().find(|old| old.id == column.id) {
            // The keys and partition names of the versions in between may need the wider type.
            Some(old) if names_rows => Column {
                data_type: column.data_type.clone(),
                initial_value: column.initial_value.clone(),
                ..old.clone()
            },
            Some(old) => old.clone(),
            None => Column { dropped: true, ..column.clone() },
        }
    };
    let mut definition = TableDefinition {
        all_columns: now.all_columns.iter().map(restore).collect(),
        bucketing: then.bucketing.clone(),
        ..now.clone()
    };
    definition
        .indexes
        .retain(|index| index.columns.iter().all(|id| then.columns().any(|old| old.id == *id)));
    follow_columns(now, &mut definition);
    definition
}
