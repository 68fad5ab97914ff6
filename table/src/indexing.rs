//! Index entries for rows that are already stored.

use std::sync::Arc;

use arrow::array::AsArray;
use skep_format::acid::{Inserts, KeyColumns, RowScan};
use skep_format::index::{KeyEncoder, RunBuilder};
use skep_format::orc::Rows;
use skep_format::{Batches, Split};
use skep_types::{Index, Predicate, Result};

use crate::{TableView, Within, scan_of};

impl TableView {
    /// The entries of `index` for some rows, each lot with its partition.
    pub fn index_rows(
        &self,
        index: &Index,
        rows: &[(Arc<str>, Arc<Inserts>)],
    ) -> Result<RunBuilder> {
        self.index_splits(index, |scan| {
            let (schema, mut splits) = (scan.schema(), Vec::new());
            for (name, inserts) in rows {
                splits.extend(scan.plan(
                    &schema,
                    &self.partition_named(name)?,
                    inserts,
                    Rows::All,
                )?);
            }
            Ok(splits)
        })
    }

    /// The entries of `index` for every live row.
    pub fn index_all_rows(&self, index: &Index) -> Result<RunBuilder> {
        self.index_splits(index, |scan| self.splits(scan, Within::Table))
    }

    fn index_splits(
        &self,
        index: &Index,
        plan: impl FnOnce(&RowScan) -> Result<Vec<Split>>,
    ) -> Result<RunBuilder> {
        let (definition, pool) = (&self.entry.definition, &self.store.pool);
        let keys = scan_of(definition, definition.columns_by_id(&index.columns), &Predicate::TRUE)?;
        let scan = RowScan { row_ids: true, ..keys };
        let mut builder = self.store.run_builder(pool);
        for batch in Batches::from_splits(scan.schema(), plan(&scan)?, pool) {
            let batch = batch?;
            // A batch comes from one partition.
            if let [keys @ .., row_ids, partitions] = batch.columns()
                && let Some(Some(partition)) = partitions.as_string::<i32>().iter().next()
            {
                let row_ids = KeyColumns::from_struct(row_ids)?;
                builder.extend(
                    &KeyEncoder::new(keys)?,
                    &partition.into(),
                    row_ids.iter().enumerate(),
                )?;
            }
        }
        Ok(builder)
    }
}
