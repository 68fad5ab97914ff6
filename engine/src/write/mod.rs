//! Writing to one table within a transaction.

mod archive;
mod change;
mod graves;
mod input;
mod overwrite;
mod pack;
mod restore;
mod rewrite;
mod step;
mod upsert;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
pub use change::{Change, RowIds};
pub(crate) use input::{Input, default_value};
pub use overwrite::Overwrite;
use overwrite::Replaced;
pub(crate) use overwrite::overwritten_scope;
use skep_format::Batches;
use skep_format::hive::partition_name;
use skep_txn::{Scope, Tombstones, UpdateImages, WriteCounts};
use skep_types::{Error, Predicate, Result, TableKind, Value, Version};
use step::Keys;
pub use upsert::{RowTest, UpsertOptions};

use crate::{ReadClaim, Table, Transaction, plain};

/// Writes to one table. Each call either succeeds or changes nothing.
///
/// The columns of the data match by name, in any case and order. A value that its column cannot hold
/// exactly is refused.
#[derive(Debug)]
pub struct TableWriter<'t> {
    pub(crate) txn: &'t mut Transaction,
    table: Table,
}

impl<'t> TableWriter<'t> {
    pub(crate) fn new(txn: &'t mut Transaction, table: Table) -> Self {
        Self { txn, table }
    }

    /// The table as the transaction sees it now.
    pub fn table(&self) -> Table {
        self.txn.refreshed(&self.table)
    }

    /// Runs `calls` as one statement, and notes it in the table's history if it changed anything.
    pub(crate) fn statement(
        &mut self,
        operation: &'static str,
        calls: impl FnOnce(&mut TableWriter<'_>, &Table) -> Result<WriteCounts>,
    ) -> Result<WriteCounts> {
        let table = self.table();
        self.txn.write(|txn| {
            let counts = calls(&mut TableWriter::new(txn, table.clone()), &table)?;
            let work = txn.table_work(&table)?;
            work.refuse_archived()?;
            work.did(operation, counts);
            Ok(counts)
        })
    }

    /// Adds rows. An omitted column takes its default.
    pub fn insert(&mut self, data: impl Into<Batches>) -> Result<WriteCounts> {
        self.statement("INSERT", |writer, table| writer.put(table, data.into(), None))
    }

    /// Adds rows to a table of any kind, in place of what `overwrite` says.
    pub(crate) fn put(
        &mut self,
        table: &Table,
        data: Batches,
        overwrite: Option<Overwrite>,
    ) -> Result<WriteCounts> {
        if is_plain(table) {
            return plain::write(self, data, overwrite);
        }
        if let Some(overwrite) = overwrite {
            let replaced = overwritten_scope(table, overwrite)?;
            // A table that starts over takes its change stream from the start too.
            if replaced.scope.whole_table {
                self.txn.table_work(table)?.tombstones = Tombstones::as_of(Version(0));
            }
            return self.replace(table, data, replaced);
        }
        table.transactional("written to")?;
        let mut step = self.txn.step(table)?;
        fitted(table, data)?.try_for_each(|rows| step.insert(&rows?))?;
        let finished = step.finish(&BTreeSet::new())?;
        self.txn.table_work(table)?.apply(finished, Keys::Unchecked)
    }

    /// Adds rows, replacing those with the same primary key. The last row of a key wins. An omitted
    /// column keeps its value in a row that is replaced, and takes its default in a new one.
    pub fn upsert(&mut self, data: impl Into<Batches>) -> Result<WriteCounts> {
        self.upsert_with(data, UpsertOptions::default())
    }

    /// [`upsert`](Self::upsert), with options.
    pub fn upsert_with(
        &mut self,
        data: impl Into<Batches>,
        options: UpsertOptions,
    ) -> Result<WriteCounts> {
        self.statement("UPSERT", |writer, table| {
            upsert::upsert(writer.txn, table, data.into(), &options)
        })
    }

    /// Removes the rows that `predicate` selects.
    pub fn delete(&mut self, predicate: Predicate) -> Result<WriteCounts> {
        let rows = self.table().scan().columns([""; 0]).filter(predicate).with_row_ids().run()?;
        self.apply_as("DELETE", rows.map(|batch| RowIds::from_batch(&batch?).map(Change::Delete)))
    }

    /// Applies changes to rows that a scan of this transaction's snapshot named. No row may be named
    /// twice. Primary keys are checked after the last change.
    pub fn apply(
        &mut self,
        changes: impl IntoIterator<Item = Result<Change>>,
    ) -> Result<WriteCounts> {
        self.apply_as("MERGE", changes)
    }

    /// [`apply`](Self::apply), under the name that the table's history shows, such as `UPDATE`.
    pub fn apply_as(
        &mut self,
        operation: &'static str,
        changes: impl IntoIterator<Item = Result<Change>>,
    ) -> Result<WriteCounts> {
        self.statement(operation, |writer, table| {
            table.transactional("updated, deleted from or merged into")?;
            let mut input = Input::new(table, &table.schema(), &[])?;
            let mut step = writer.txn.step(table)?;
            for change in changes {
                match change? {
                    Change::Insert(rows) => step.insert(&input.fit(table, &rows)?)?,
                    Change::Delete(old) => step.delete(old.iter())?,
                    Change::Update(old, new) => {
                        let rows = input.fit(table, &new)?;
                        if let Some(column) =
                            table.definition().columns().find(|column| !input.has(column))
                        {
                            return Err(Error::invalid(format!(
                                "an update must give every column, and `{}` is missing",
                                column.name
                            )));
                        }
                        step.update(old.iter(), &rows)?;
                    }
                }
            }
            let finished = step.finish(&BTreeSet::new())?;
            writer.txn.table_work(table)?.apply(finished, Keys::Unchecked)
        })
    }

    /// Makes the commit fail with a conflict if another adds or removes a row that `claim` covers.
    pub fn watch(&mut self, claim: ReadClaim) -> Result<()> {
        let table = self.table();
        table.transactional("merged into")?;
        self.txn.reads.add(&table, claim)
    }

    /// Replaces every row.
    pub fn overwrite(&mut self, data: impl Into<Batches>) -> Result<WriteCounts> {
        self.overwrite_with(data, Overwrite::Table)
    }

    /// Replaces the rows that `overwrite` says. It conflicts with any concurrent write to them.
    pub fn overwrite_with(
        &mut self,
        data: impl Into<Batches>,
        overwrite: Overwrite,
    ) -> Result<WriteCounts> {
        self.statement("OVERWRITE", |writer, table| writer.put(table, data.into(), Some(overwrite)))
    }

    /// Removes every row of the partitions that `partitions` selects, at a cost that does not depend
    /// on their number of rows.
    pub fn truncate(&mut self, partitions: &Predicate) -> Result<WriteCounts> {
        self.statement("TRUNCATE", |writer, table| {
            if matches!(table.definition().kind, TableKind::External(_)) {
                table.transactional("truncated")?;
            }
            writer.empty(table, partitions)
        })
    }

    /// Makes an empty partition with these values of the partition columns.
    pub fn add_partition(&mut self, values: &[Value]) -> Result<()> {
        let added = self.statement("ADD PARTITION", |writer, table| {
            let fields = table.view.partition_fields();
            if fields.is_empty() || fields.len() != values.len() {
                return Err(Error::invalid(format!(
                    "`{}` has {} partition columns; give a value for each",
                    table.name(),
                    fields.len()
                )));
            }
            let values = values
                .iter()
                .zip(&fields)
                .map(|(value, field)| value.cast(&field.data_type))
                .collect::<Result<Vec<_>>>()?;
            let name = partition_name(&fields, &values)?;
            match writer.txn.table_work(table)?.extend_partition(&name)? {
                true if is_plain(table) => {
                    plain::add_partition(writer.txn, table, &name).map(|()| WriteCounts::default())
                }
                true => Ok(WriteCounts::default()),
                false => Err(Error::AlreadyExists(format!(
                    "`{}` already has the partition {name}",
                    table.name()
                ))),
            }
        });
        added.map(drop)
    }

    /// Drops the partitions that `partitions` selects, with the rows that the table owns. Gives how
    /// many there were.
    pub fn drop_partitions(&mut self, partitions: &Predicate) -> Result<usize> {
        let mut count = 0;
        self.statement("DROP PARTITION", |writer, table| {
            if table.definition().partition_by.is_empty() {
                return Err(Error::invalid(format!(
                    "`{}` is not partitioned; use TRUNCATE",
                    table.name()
                )));
            }
            let names = table.view.partitions_matching(partitions)?;
            count = names.len();
            let counts = if is_plain(table) {
                plain::drop_partitions(writer.txn, table, &names)
                    .map(|()| WriteCounts::default())?
            } else if names.is_empty() {
                WriteCounts::default()
            } else {
                writer.empty(table, partitions)?
            };
            writer.forget_partitions(names)?;
            Ok(counts)
        })?;
        Ok(count)
    }

    /// Takes partitions out of the catalog.
    pub(crate) fn forget_partitions(&mut self, names: Vec<String>) -> Result<()> {
        let work = self.txn.table_work(&self.table)?;
        work.set_archived(&names, false);
        let own = work.own_mut();
        own.added_partitions.retain(|name| !names.contains(name));
        own.dropped_partitions.extend(names.iter().cloned());
        // A transactional table has emptied them with bases, which must stay to hide their history.
        if is_plain(&self.table) {
            own.overwrite(Scope { partitions: names.into_iter().collect(), ..Scope::default() });
        }
        Ok(())
    }

    fn empty(&mut self, table: &Table, partitions: &Predicate) -> Result<WriteCounts> {
        self.put(table, Vec::new().into(), Some(Overwrite::Partitions(partitions.clone())))
    }

    /// Writes a base in each partition that is replaced.
    fn replace(&mut self, table: &Table, data: Batches, replaced: Replaced) -> Result<WriteCounts> {
        let view = table.transactional("overwritten")?;

        // A partition that it has dropped loses the base that hid its history, and needs another.
        let mut cleared = view.own.overwritten().partitions.clone();
        cleared.retain(|name| replaced.scope.covers(name));
        cleared.extend(replaced.scope.partitions.iter().cloned());

        // The new rows are indexed as in a table that the old ones have left.
        self.txn.table_work(table)?.own_mut().overwrite(replaced.scope.clone());
        let emptied = self.table();
        let mut step = self.txn.step(&emptied)?;
        step.rows.as_base()?;
        fitted(table, data)?.try_for_each(|rows| step.insert(&rows?))?;
        let finished = step.finish(&cleared)?;
        let scope = replaced.including(table, finished.written.partitions.iter().cloned())?;
        let partitions =
            scope.partitions.iter().map(|name| view.partition_named(name).map(Arc::new));
        let partitions = partitions.collect::<Result<Vec<_>>>()?;
        let deleted = view.statistics(partitions)?.row_count.unwrap_or(0);
        let work = self.txn.table_work(table)?;
        work.own_mut().overwrite(scope);
        work.packed.take_if(|writes| !writes.is_empty());
        work.updates = UpdateImages::default();
        Ok(WriteCounts { deleted, ..work.apply(finished, Keys::Unchecked)? })
    }
}

fn is_plain(table: &Table) -> bool {
    plain::file_format(table.definition()).is_some()
}

/// The batches of `data`, with exactly the table's schema.
pub(crate) fn fitted(
    table: &Table,
    data: Batches,
) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
    let mut input = Input::new(table, &data.schema(), &[])?;
    Ok(data.map(move |batch| input.fit(table, &batch?)))
}
