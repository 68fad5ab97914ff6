//! Inserts or replaces rows by primary key, at a cost that follows the input.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use skep_format::index::KeyList;
use skep_format::{Batches, batch_bytes};
use skep_table::{Hit, scan_of};
use skep_txn::WriteCounts;
use skep_types::{Column, Error, Predicate, Result, Type, same_name};

use super::Input;
use super::graves::Graves;
use super::step::Keys;
use crate::{Alteration, ReadClaim, Table, Transaction};

/// Picks rows of a batch of input. NULL is false.
pub type RowTest = Arc<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync>;

/// How [`TableWriter::upsert_with`](crate::TableWriter::upsert_with) treats its input.
#[derive(Clone, Default)]
pub struct UpsertOptions {
    /// The column whose highest value wins a key, against the stored row too, and against the delete
    /// of the key for as long as the table keeps that version. Without it, or on a tie, the last row
    /// of the input wins.
    pub sequence_by: Option<String>,
    /// Picks the rows of the input that delete their key.
    pub delete_when: Option<RowTest>,
    /// Columns of the input that the table need not have, such as those that `delete_when` reads.
    pub ignore_columns: Vec<String>,
    /// Adds the input's other columns to the table, and widens those that it has in a wider type.
    pub merge_schema: bool,
}

impl fmt::Debug for UpsertOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UpsertOptions")
            .field("sequence_by", &self.sequence_by)
            .finish_non_exhaustive()
    }
}

pub(super) fn upsert(
    txn: &mut Transaction,
    table: &Table,
    data: Batches,
    options: &UpsertOptions,
) -> Result<WriteCounts> {
    table.primary_key("an upsert")?;
    let mut upsert = Upsert { txn, table: table.clone(), options, counts: WriteCounts::default() };
    upsert.chunk(&RecordBatch::new_empty(data.schema()))?;
    let limit = table.warehouse.store().write_budget() / 4;
    let (mut chunk, mut bytes) = (Vec::<RecordBatch>::new(), 0);
    for batch in data {
        let batch = batch?;
        // A single batch can be larger than a chunk.
        let rows_per_piece = (batch.num_rows() / (batch_bytes(&batch) / limit + 1)).max(1);
        for start in (0..batch.num_rows()).step_by(rows_per_piece) {
            let piece = batch.slice(start, rows_per_piece.min(batch.num_rows() - start));
            if let Some(first) = chunk.first().filter(|first| {
                bytes >= limit || first.schema_ref().fields() != piece.schema_ref().fields()
            }) {
                upsert.chunk(&concat_batches(&first.schema(), &std::mem::take(&mut chunk))?)?;
                bytes = 0;
            }
            bytes += batch_bytes(&piece) + 64 * piece.num_rows();
            chunk.push(piece);
        }
    }
    match &chunk[..] {
        [] => {}
        [only] => upsert.chunk(only)?,
        [first, ..] => upsert.chunk(&concat_batches(first.schema_ref(), &chunk)?)?,
    }
    Ok(upsert.counts)
}

struct Upsert<'a> {
    txn: &'a mut Transaction,
    table: Table,
    options: &'a UpsertOptions,
    counts: WriteCounts,
}

impl Upsert<'_> {
    fn chunk(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_columns() == 0 && batch.num_rows() == 0 {
            return Ok(());
        }
        if self.options.merge_schema {
            self.merge_schema(batch)?;
        }
        let table = self.txn.refreshed(&self.table);
        let (definition, primary) = (table.definition(), table.primary_key("an upsert")?);
        let input = Input::new(&table, batch.schema_ref(), &self.options.ignore_columns)?;
        let key_columns = input.given_all(batch, &primary.columns)?;
        for (column, values) in
            definition.columns_by_id(&primary.columns).into_iter().zip(&key_columns)
        {
            input.refuse_nulls(column, values)?;
        }
        let sequence_column =
            self.options.sequence_by.as_ref().map(|name| definition.column(name)).transpose()?;
        let sequences = sequence_column
            .map(|column| sequences(column, input.given(batch, column)?))
            .transpose()?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let deletes = self.options.delete_when.as_ref().map(|test| test(batch)).transpose()?;
        if deletes.as_ref().is_some_and(|deletes| deletes.len() != batch.num_rows()) {
            return Err(Error::invalid("`delete_when` must give one answer for each row"));
        }
        let is_delete = |row: usize| {
            deletes.as_ref().is_some_and(|deletes| {
                arrow::array::Array::is_valid(deletes, row) && deletes.value(row)
            })
        };

        let keys = KeyList::of(&key_columns)?;
        let sequence = |row: u32| sequences.as_ref().map(|sequences| sequences.get(row as usize));
        let order = keys.order();
        let of_one_key = order.chunk_by(|a, b| keys.get(*a as usize) == keys.get(*b as usize));
        let mut winners: Vec<u32> = of_one_key
            .filter_map(|rows| rows.iter().copied().max_by_key(|row| sequence(*row)))
            .collect();
        let mut hits = table.view.find_ordered(primary, &keys, &winners)?;
        let mut is_stored = vec![false; batch.num_rows()];
        hits.iter().for_each(|hit| is_stored[hit.key] = true);
        winners.retain(|row| !is_stored[*row as usize]);
        let graves = sequence_column.map(|column| Graves { table: &table, column, keys: &keys });
        if let Some((graves, sequences)) = graves.as_ref().zip(sequences.as_ref()) {
            winners = graves.outliving(self.txn, winners, sequences, is_delete)?;
        }
        winners.sort_unstable();
        let mut unchanged = Vec::new();
        if let Some(column) = sequence_column.filter(|_| !hits.is_empty()) {
            let stored = read(&table, [column], &hits)?;
            let encoder = skep_format::index::KeyEncoder::new(stored.columns())?;
            let mut rows = 0..;
            let is_late = |hit: &mut Hit| {
                rows.next().is_some_and(|row| {
                    encoder.has_key(row) && Some(&encoder.key(row)[..]) > sequence(hit.key as u32)
                })
            };
            unchanged.extend(hits.extract_if(.., is_late).map(|hit| hit.key as u32));
        }
        let (removed, replaced): (Vec<_>, Vec<_>) =
            hits.into_iter().partition(|hit| is_delete(hit.key));
        let (absent_deletes, added): (Vec<_>, Vec<_>) =
            winners.into_iter().partition(|row| is_delete(*row as usize));
        if let Some(graves) = &graves
            && let Some(sequences) = input.given(batch, graves.column)?
        {
            let absent = absent_deletes.iter().map(|row| *row as usize);
            graves.bury(self.txn, removed.iter().map(|hit| hit.key).chain(absent), &sequences)?;
        }
        // These keys were decided on but not written, so no footprint would show a race on them.
        unchanged.extend(absent_deletes);
        if !unchanged.is_empty() {
            let names =
                definition.columns_by_id(&primary.columns).into_iter().map(|column| &column.name);
            let claimed = pick(&RecordBatch::try_from_iter(names.zip(key_columns))?, unchanged)?;
            self.txn.reads.add(&table, ReadClaim::Keys(claimed))?;
        }

        let omitted: Vec<_> = definition.columns().filter(|column| !input.has(column)).collect();
        let mut step = self.txn.step(&table)?;
        step.delete(removed.iter().map(place))?;
        if !replaced.is_empty() {
            let kept =
                (!omitted.is_empty()).then(|| read(&table, omitted, &replaced)).transpose()?;
            let given = pick(batch, replaced.iter().map(|hit| hit.key as u32).collect())?;
            let rows = input
                .complete(&given, |column| kept.as_ref()?.column_by_name(&column.name).cloned())?;
            step.update(replaced.iter().map(place), &rows)?;
        }
        if !added.is_empty() {
            step.insert(&input.complete(&pick(batch, added)?, |_| None)?)?;
        }
        let finished = step.finish(&BTreeSet::new())?;
        self.counts += self.txn.table_work(&table)?.apply(finished, Keys::Distinct)?;
        Ok(())
    }

    fn merge_schema(&mut self, batch: &RecordBatch) -> Result<()> {
        let table = self.txn.refreshed(&self.table);
        for field in batch.schema_ref().fields() {
            let name = field.name();
            let given = || {
                Type::from_arrow(field.data_type())
                    .map_err(|error| error.at(format_args!("column `{name}`")))
            };
            let alteration = match table.definition().column(name) {
                Err(_)
                    if self
                        .options
                        .ignore_columns
                        .iter()
                        .any(|ignored| same_name(ignored, name)) =>
                {
                    continue;
                }
                Err(_) => Alteration::AddColumn(Column::new(name, given()?)),
                // Arrow has no text with a limit, and no type for a column of only NULLs.
                Ok(column) if column.data_type.is_text() || field.data_type().is_null() => continue,
                Ok(column) => match given()? {
                    to if to != column.data_type && column.data_type.widens_to(&to) => {
                        Alteration::ChangeType { column: name.clone(), to }
                    }
                    _ => continue,
                },
            };
            match (self.txn.alter_table(table.name(), alteration.clone()), alteration) {
                // A column whose type the layout fixes still takes the values that fit it.
                (Err(Error::InvalidInput(_)), Alteration::ChangeType { .. }) => {}
                (result, _) => result?,
            }
        }
        Ok(())
    }
}

fn place(hit: &Hit) -> (&str, skep_types::RowKey) {
    (&hit.partition.partition.name, hit.row)
}

fn sequences(column: &Column, values: Option<ArrayRef>) -> Result<KeyList> {
    match values.filter(|values| values.null_count() == 0 && !column.data_type.is_nested()) {
        Some(values) => KeyList::of(&[values]),
        None => Err(Error::invalid(format!(
            "`{}` orders the upsert, so every row must have a simple value for it",
            column.name
        ))),
    }
}

fn read<'a>(
    table: &'a Table,
    columns: impl IntoIterator<Item = &'a Column>,
    hits: &[Hit],
) -> Result<RecordBatch> {
    table.view.read_hits(&scan_of(table.definition(), columns, &Predicate::TRUE)?, hits)
}

fn pick(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    if rows.iter().copied().eq(0..batch.num_rows() as u32) {
        return Ok(batch.clone());
    }
    Ok(take_record_batch(batch, &UInt32Array::from(rows))?)
}
