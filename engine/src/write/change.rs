//! Changes to rows that a scan has named.

use std::collections::BTreeMap;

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
    // Comparing two empty strings calls `memcmp` on no memory, which some CPUs take very long over.
    let is_same = |a: &str, b: &str| a.len() == b.len() && (a.is_empty() || a == b);
    let (mut rows, mut by_partition) = (rows.peekable(), BTreeMap::<_, Vec<_>>::new());
    while let Some(&(partition, _)) = rows.peek() {
        let together = std::iter::from_fn(|| rows.next_if(|(other, _)| is_same(other, partition)));
        by_partition.entry(partition).or_default().extend(together.map(|(_, key)| key));
    }
    for (partition, keys) in by_partition {
        to.entry(partition.into()).or_default().extend(keys);
    }
}
