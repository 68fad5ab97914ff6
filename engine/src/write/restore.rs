//! Takes a table back to an older version, by a new commit.
//!
//! A row key is never revived, so a row that comes back is written again. A row that has stayed as it
//! was keeps its key and its file.

use std::collections::BTreeSet;
use std::sync::Arc;

use skep_format::Batches;
use skep_table::{RowsByPartition, TableView, Within, scan_of};
use skep_txn::{TableEntry, Tombstones, WriteCounts};
use skep_types::{Column, Predicate, Result, RowSet, TableDefinition, Version};

use super::overwrite::Replaced;
use super::step::Keys;
use super::{Overwrite, TableWriter, overwritten_scope};
use crate::Table;
use crate::transaction::follow_columns;

/// Deleted rows are handed over this many at a time.
const DELETES_AT_A_TIME: usize = 1 << 16;

impl TableWriter<'_> {
    /// Gives the table the rows, columns, buckets and partitions that it had at `version`. Its name,
    /// properties and history stay. It conflicts with every concurrent write to the table.
    ///
    /// It writes only the rows that differ, unless the columns or buckets do, or most rows.
    pub fn restore(&mut self, version: Version) -> Result<WriteCounts> {
        self.statement("RESTORE", |writer, table| {
            table.transactional("restored")?;
            let old = table.at(version)?;
            let definition = restored(table.definition(), old.definition());
            let is_untouched = !writer.txn.snapshot.work.tables.contains_key(&table.id());
            let difference = match is_untouched && definition == *table.definition() {
                true => Difference::between(&old.view, &table.view)?,
                false => None,
            };
            let work = writer.txn.table_work(table)?;
            let indexes = table.definition().indexes.iter();
            for index in indexes.filter(|index| !definition.indexes.contains(index)) {
                work.own_mut().drop_index(index.id);
                work.dropped_indexes.push(index.id);
            }
            work.redefine(TableEntry {
                definition: Arc::new(definition),
                ..table.view.entry.clone()
            });
            work.tombstones = Tombstones::as_of(version);
            let counts = match difference {
                Some(difference) => writer.undo(&old, &difference)?,
                None => {
                    let table = writer.table();
                    let everything = overwritten_scope(&table, Overwrite::Table)?;
                    writer.replace(&table, old.scan().run()?, everything)?
                }
            };

            let names = |table: &Table| -> Result<BTreeSet<String>> {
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

    fn undo(&mut self, old: &Table, difference: &Difference) -> Result<WriteCounts> {
        let Difference { added, removed, new_partitions } = difference;
        let mut counts = WriteCounts::default();
        if !new_partitions.is_empty() {
            let replaced = Replaced::named(new_partitions.clone());
            counts = self.replace(&self.table(), Vec::new().into(), replaced)?;
        }
        let table = self.table();
        let mut step = self.txn.step(&table)?;
        for (partition, rows) in added {
            let mut rows = rows.iter().map(|row| (partition.as_str(), row)).peekable();
            while rows.peek().is_some() {
                step.delete(rows.by_ref().take(DELETES_AT_A_TIME))?;
            }
        }
        let scan = scan_of(old.definition(), old.definition().columns(), &Predicate::TRUE)?;
        let splits = old.view.splits(&scan, Within::Rows(removed))?;
        let rows = Batches::from_splits(scan.schema(), splits, table.warehouse.pool());
        super::fitted(&table, rows)?.try_for_each(|rows| step.insert(&rows?))?;
        let finished = step.finish(&BTreeSet::new())?;
        counts += self.txn.table_work(&table)?.apply(finished, Keys::Unchecked)?;
        Ok(counts)
    }
}

/// What has happened to a table's rows since a version.
#[derive(Default)]
struct Difference {
    /// Live rows that it did not have, outside the new partitions.
    added: RowsByPartition,
    /// Its rows that are no longer live.
    removed: RowsByPartition,
    new_partitions: BTreeSet<String>,
}

impl Difference {
    /// `None` if more rows would have to be deleted than can stay, so that a copy costs less.
    fn between(old: &TableView, now: &TableView) -> Result<Option<Self>> {
        let (mut difference, mut kept_rows) = (Self::default(), 0);
        let changed = old.partitions_changed_since()?;
        for name in &changed {
            if !old.has_partition(name)? {
                difference.new_partitions.extend(now.has_partition(name)?.then(|| name.clone()));
                continue;
            }
            let live = |view: &TableView| {
                view.partition(Arc::new(view.partition_named(name)?))?.live_rows()
            };
            let (before, after) = (live(old)?, live(now)?);
            let removed = before.without(&after);
            kept_rows += before.len() - removed.len();
            difference.added.insert(name.clone(), after.without(&before));
            difference.removed.insert(name.clone(), removed);
        }
        let mut partitions = now.partitions()?;
        for partition in &partitions {
            if !changed.contains(&partition.name) && !old.has_partition(&partition.name)? {
                difference.new_partitions.insert(partition.name.clone());
            }
        }
        partitions.retain(|partition| !changed.contains(&partition.name));
        kept_rows += now.statistics(partitions)?.row_count.unwrap_or(0);
        let deletes: u64 = difference.added.values().map(RowSet::len).sum();
        Ok((deletes < kept_rows).then_some(difference))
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
