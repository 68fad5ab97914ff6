//! Dicts that do not all have the same keys.
//!
//! A key that is left out is not a NULL: it takes the column's default on insert and keeps the
//! stored value on update. Arrow cannot say that of one row, so the rows are regrouped into batches
//! that each have exactly their rows' columns.

use std::collections::HashMap;

use skep::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use skep::arrow::compute::take_record_batch;
use skep::arrow::row::{RowConverter, Rows, SortField};
use skep::{Column, Result, TableDefinition, conform, same_name};

pub struct Ragged {
    /// Every column of any row, with NULL where a row lacks it.
    pub batch: RecordBatch,
    /// For each column, which rows have it.
    pub present: Vec<Vec<bool>>,
}

impl Ragged {
    /// Batches to insert. Only the absence of a column with a default sets rows apart.
    pub fn for_insert(&self, table: &TableDefinition) -> Result<Vec<RecordBatch>> {
        let has_default =
            |name: &str| table.column(name).is_ok_and(|column| column.default.is_some());
        let fields = self.batch.schema_ref().fields().iter();
        let matters: Vec<bool> = fields.map(|field| has_default(field.name())).collect();
        self.regroup(0..self.batch.num_rows(), &matters, None)
    }

    /// Batches to upsert one after another. The rows of each key keep their order, which is that
    /// of `sequence_by` if there is one. Every batch has the columns `whole`.
    pub fn for_upsert(
        &self,
        table: &TableDefinition,
        sequence_by: Option<&str>,
        whole: &[String],
    ) -> Result<Vec<RecordBatch>> {
        let mut order: Vec<usize> = (0..self.batch.num_rows()).collect();
        if let Some(sequence) = self.comparable(table, sequence_by)? {
            order.sort_by_key(|row| sequence.row(*row));
        }
        let key = table.primary_key().map(|key| table.columns_by_id(&key.columns));
        let key = key.iter().flatten().map(|column| column.name.as_str());
        let keys = self.comparable(table, key)?;
        let fields = self.batch.schema_ref().fields().iter();
        let matters: Vec<bool> = fields.map(|field| !whole.contains(field.name())).collect();
        self.regroup(order, &matters, keys.as_ref())
    }

    /// The values of those of these columns that are there. The engine refuses what is missing.
    fn comparable<'a>(
        &self,
        table: &TableDefinition,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Option<Rows>> {
        let values = |name: &str| -> Option<Result<ArrayRef>> {
            let fields = self.batch.schema_ref().fields();
            let array = self.batch.column(fields.iter().position(|f| same_name(f.name(), name))?);
            let fit = |column: &Column| conform(array, &column.data_type);
            let fitted = table.column(name).map_or_else(|_| Ok(array.clone()), fit);
            Some(fitted.map_err(|error| error.at(format_args!("column `{name}`"))))
        };
        let columns = names.into_iter().filter_map(values).collect::<Result<Vec<_>>>()?;
        if columns.is_empty() {
            return Ok(None);
        }
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        Ok(Some(RowConverter::new(fields.collect())?.convert_columns(&columns)?))
    }

    /// Puts each row in the first batch of its shape that is no earlier than its key's last row.
    fn regroup(
        &self,
        order: impl IntoIterator<Item = usize>,
        matters: &[bool],
        keys: Option<&Rows>,
    ) -> Result<Vec<RecordBatch>> {
        let mut groups: Vec<(Vec<usize>, Vec<u32>)> = Vec::new();
        let mut groups_of_shape: HashMap<Vec<usize>, Vec<usize>> = HashMap::new();
        let mut last_group_of_key = HashMap::new();
        for row in order {
            let shape: Vec<usize> =
                (0..matters.len()).filter(|at| self.present[*at][row] || !matters[*at]).collect();
            let earliest = last_group_of_key.entry(keys.map(|keys| keys.row(row))).or_insert(0);
            let candidates = groups_of_shape.entry(shape.clone()).or_default();
            let at = candidates.partition_point(|group| group < earliest);
            if at == candidates.len() {
                candidates.push(groups.len());
                groups.push((shape, Vec::new()));
            }
            groups[candidates[at]].1.push(row as u32);
            if keys.is_some() {
                *earliest = candidates[at];
            }
        }
        let batch = |(shape, rows): (Vec<usize>, Vec<u32>)| {
            Ok(take_record_batch(&self.batch, &UInt32Array::from(rows))?.project(&shape)?)
        };
        groups.into_iter().map(batch).collect()
    }
}
