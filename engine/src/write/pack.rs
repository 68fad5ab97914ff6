//! Writes a transaction's rows in memory again as one write: for the commit, or to make room.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::BooleanArray;
use skep_format::Split;
use skep_format::acid::RowScan;
use skep_table::{PROVISIONAL_WRITE_IDS, Source, Within, scan_of};
use skep_types::{Predicate, Result};

use crate::transaction::TableWork;
use crate::{RowIds, Table, Transaction};

impl Transaction {
    /// Between statements, moves rows to files where a table has too many in memory.
    pub(crate) fn relieve_memory(&mut self) -> Result<()> {
        let limit = self.warehouse().store().write_budget() / 8;
        self.pack_memory(|work| work.view.own.memory_bytes() > limit)
    }

    pub(crate) fn pack_memory(&mut self, wanted: impl Fn(&TableWork) -> bool) -> Result<()> {
        let work = self.snapshot.work.clone();
        for table in work.tables.values().filter(|table| !table.dropped && wanted(table)) {
            self.pack(
                &Table {
                    warehouse: self.warehouse().clone(),
                    view: table.view.clone(),
                    reads: None,
                    files: work.files.clone(),
                },
                false,
            )?;
        }
        Ok(())
    }

    pub(crate) fn move_memory_to_files(&mut self, table: &Table) -> Result<()> {
        if table.view.own.partitions_in_memory().is_empty() {
            Ok(())
        } else {
            self.pack(table, true)
        }
    }

    fn pack(&mut self, table: &Table, to_files: bool) -> Result<()> {
        let (view, definition) = (&table.view, table.definition());
        let (partitions, mut write_ids) = (view.own.partitions_in_memory(), BTreeSet::new());
        for name in &partitions {
            for source in &view.partition(Arc::new(view.partition_named(name)?))?.sources {
                if let Source::Memory(inserts) = source {
                    write_ids.extend(inserts.keys()?.stretches().map(|(first, _)| first.write_id));
                }
            }
        }
        let write_ids = write_ids.split_off(&PROVISIONAL_WRITE_IDS);
        let scan = RowScan {
            row_ids: true,
            ..scan_of(definition, definition.columns(), &Predicate::TRUE)?
        };
        let splits = view.splits(&scan, Within::Writes(&write_ids, &partitions))?;
        let updated = self.table_work(table)?.updates.after.clone();

        let mut step = self.step(table)?;
        if to_files {
            step.rows.use_files()?;
        }
        let table_columns: Vec<_> = (0..scan.columns.len()).collect();
        for batch in splits.into_iter().flat_map(Split::read) {
            let batch = batch?;
            let row_ids = RowIds::from_batch(&batch)?;
            let marks = row_ids.iter().map(|(partition, key)| {
                Some(updated.get(partition).is_some_and(|rows| rows.contains(key)))
            });
            step.push_marked(&batch.project(&table_columns)?, &marks.collect::<BooleanArray>())?;
        }
        let written = step.finish(&BTreeSet::new())?.written;

        let work = self.table_work(table)?;
        work.packed = Some(Vec::new());
        work.own_mut().clear_memory();
        for rows in work.own_mut().deleted.values_mut().map(Arc::make_mut) {
            drop(rows.split_off(PROVISIONAL_WRITE_IDS));
        }
        for rows in work.updates.after.values_mut() {
            drop(rows.split_off(PROVISIONAL_WRITE_IDS));
        }
        work.add(written).map(drop)
    }
}
