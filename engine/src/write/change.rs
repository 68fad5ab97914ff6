//! Changes to rows that a scan has named.

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use skep_format::acid::{KeyColumns, ROW_ID, ROW_PARTITION};
use skep_table::RowsByPartition;
use skep_types::{Error, Result, RowKey};

/// One piece of an `UPDATE`, `DELETE` or `MERGE`.
#[derive(Clone, Debug)]
pub enum Change {
    /// Adds rows. An omitted column takes its default.
    Insert(RecordBatch),
    /// Removes rows.
    Delete(RowIds),
    /// Replaces rows with these, one for one. The batch has every column.
    Update(RowIds, RecordBatch),
}

/// The rows that a [scan with row ids](crate::Scan::with_row_ids) gave.
#[derive(Clone, Debug)]
pub struct RowIds {
    keys: KeyColumns,
    partitions: StringArray,
}

impl RowIds {
    /// Reads the two row id columns of `batch`.
    pub fn from_batch(batch: &RecordBatch) -> Result<Self> {
        let column = |name| {
            let found = batch.column_by_name(name).filter(|column| column.null_count() == 0);
            found.ok_or_else(|| {
                Error::invalid(format!(
                    "the rows need a {name} that is not NULL; scan the table with row ids"
                ))
            })
        };
        let partitions = cast(column(ROW_PARTITION)?, &DataType::Utf8)?.as_string().clone();
        Ok(Self { keys: KeyColumns::from_struct(column(ROW_ID)?)?, partitions })
    }

    /// How many rows it names.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether it names none.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, RowKey)> {
        (0..self.len()).map(|row| self.partitions.value(row)).zip(self.keys.iter())
    }

    pub(crate) fn add_to(&self, rows: &mut RowsByPartition) {
        add_rows(rows, self.iter());
    }
}

pub(crate) fn add_rows<'a>(
    to: &mut RowsByPartition,
    rows: impl Iterator<Item = (&'a str, RowKey)>,
) {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|(partition, _)| *partition);
    for together in rows.chunk_by(|a, b| a.0 == b.0) {
        to.entry(together[0].0.into())
            .or_default()
            .add(&together.iter().map(|(_, key)| *key).collect());
    }
}
