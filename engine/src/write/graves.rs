//! Orders the events of an upsert against the deletes that came before it.

use arrow::array::ArrayRef;
use skep_format::index::KeyList;
use skep_txn::{Tombstone, Tombstones};
use skep_types::{Column, Result, Value};

use crate::{Table, Transaction};

/// The tombstones of one batch's keys. Rows are given by their numbers in the batch.
pub(super) struct Graves<'a> {
    pub table: &'a Table,
    /// The column that orders the events.
    pub column: &'a Column,
    pub keys: &'a KeyList,
}

impl Graves<'_> {
    /// Those of `rows`, which ascend by key, that come after their key's tombstone. A delete that
    /// is merely repeated does not.
    pub fn outliving(
        &self,
        txn: &Transaction,
        rows: Vec<u32>,
        sequences: &KeyList,
        is_delete: impl Fn(usize) -> bool,
    ) -> Result<Vec<u32>> {
        let (view, none) = (&self.table.view, Tombstones::default());
        let own =
            txn.snapshot.work.tables.get(&view.entry.id).map_or(&none, |work| &work.tombstones);
        let keys = rows.iter().map(|row| self.keys.get(*row as usize));
        let tombstones = view.store.catalog.tombstones(&view.pin, view.entry.id, own, keys)?;
        let mut later = Vec::with_capacity(rows.len());
        for (row, tombstone) in rows.into_iter().zip(tombstones) {
            if let Some(tombstone) = tombstone.filter(|found| found.column == self.column.id) {
                let buried =
                    KeyList::of(&[tombstone.sequence.to_array(&self.column.data_type, 1)?])?;
                let order = sequences.get(row as usize).cmp(buried.get(0));
                if order.is_lt() || order.is_eq() && is_delete(row as usize) {
                    continue;
                }
            }
            later.push(row);
        }
        Ok(later)
    }

    /// Leaves a tombstone for each of `rows`.
    pub fn bury(
        &self,
        txn: &mut Transaction,
        rows: impl Iterator<Item = usize>,
        sequences: &ArrayRef,
    ) -> Result<()> {
        let work = txn.table_work(self.table)?;
        for row in rows {
            let sequence = Value::from_array(sequences, row)?;
            work.bury(self.keys.get(row), Tombstone { column: self.column.id, sequence });
        }
        Ok(())
    }
}
