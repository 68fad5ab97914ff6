//! Reading a table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use skep_format::acid::RowScan;
use skep_format::index::KeyList;
use skep_format::orc::ReadCounters;
use skep_format::{Batches, Split};
use skep_table::{RowsByPartition, Survey, Within, scan_of};
use skep_types::{CancelToken, Error, Index, Predicate, Result, TableKind};

use crate::write::Input;
use crate::{ReadClaim, RowIds, Table, plain};

/// A read of some columns and rows of a [`Table`]. Rows come in no promised order.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    table: Table,
    columns: Option<Vec<String>>,
    predicate: Predicate,
    keys: Option<RecordBatch>,
    limit: Option<usize>,
    row_ids: bool,
    pruning: bool,
    counters: Option<Arc<ReadCounters>>,
    cancel: Option<CancelToken>,
}

impl Scan {
    pub(crate) fn new(table: Table) -> Self {
        Self {
            table,
            columns: None,
            predicate: Predicate::TRUE,
            keys: None,
            limit: None,
            row_ids: false,
            pruning: true,
            counters: None,
            cancel: None,
        }
    }

    /// Gives only these columns, in this order. With none, batches carry only their number of rows.
    pub fn columns(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { columns: Some(names.into_iter().map(|name| name.as_ref().into()).collect()), ..self }
    }

    /// Gives only the rows that `predicate` selects, as well as any earlier filter. Partitions,
    /// buckets, indexes and statistics keep the other rows from being read.
    pub fn filter(self, predicate: Predicate) -> Self {
        Self { predicate: self.predicate.and(predicate), ..self }
    }

    /// Gives only the rows that have these primary keys. `keys` has the key's columns, by name.
    pub fn keys(self, keys: RecordBatch) -> Self {
        Self { keys: Some(keys), ..self }
    }

    /// Gives at most this many rows. [`splits`](Self::splits) may give more, for their reader to drop.
    pub fn limit(self, row_count: usize) -> Self {
        Self { limit: Some(row_count), ..self }
    }

    /// Adds two last columns, [`ROW_ID`](crate::ROW_ID) and [`ROW_PARTITION`](crate::ROW_PARTITION),
    /// which name each row for [`TableWriter::apply`](crate::TableWriter::apply).
    pub fn with_row_ids(self) -> Self {
        Self { row_ids: true, ..self }
    }

    /// With `false`, the filter is applied to every row. The answer is the same.
    pub fn pruning(self, pruning: bool) -> Self {
        Self { pruning, ..self }
    }

    /// Adds what is read and skipped to `counters`.
    pub fn counters(self, counters: Arc<ReadCounters>) -> Self {
        Self { counters: Some(counters), ..self }
    }

    /// Ends the scan with an error once `cancel` is set.
    pub fn cancel(self, cancel: CancelToken) -> Self {
        Self { cancel: Some(cancel), ..self }
    }

    /// The schema of its batches.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.bind()?.schema())
    }

    /// Runs the scan on all of the warehouse's threads, a little ahead of the caller.
    pub fn run(&self) -> Result<Batches> {
        let scan = self.bind()?;
        let mut batches =
            Batches::from_splits(scan.schema(), self.plan(&scan)?, self.table.warehouse.pool());
        if let Some(limit) = self.limit {
            batches = batches.window(0, limit);
        }
        Ok(match &self.cancel {
            Some(cancel) => batches.until_cancelled(cancel.clone()),
            None => batches,
        })
    }

    /// The scan in pieces, for callers that have threads of their own.
    pub fn splits(&self) -> Result<Vec<Split>> {
        let splits = self.plan(&self.bind()?)?;
        let watch = |split: Split, cancel: CancelToken| {
            split.map(move |batch| cancel.check().map(|()| batch))
        };
        Ok(match &self.cancel {
            Some(cancel) => splits.into_iter().map(|split| watch(split, cancel.clone())).collect(),
            None => splits,
        })
    }

    /// What the catalog and the files' statistics say of a scan of a transactional table. It is for
    /// planning, and does not count as a read: in a serializable transaction, nothing in it is exact.
    pub fn survey(&self) -> Result<Survey> {
        self.table.warehouse.store().catalog.check_process()?;
        let mut survey = self.table.transactional("surveyed")?.survey(&self.bind()?)?;
        if self.table.reads.is_some() || self.keys.is_some() {
            survey.is_exact = false;
            survey.are_attained.fill(false);
        }
        Ok(survey)
    }

    /// What the scan gives of about 2,000 rows from all over a transactional table, and how many rows
    /// that was. Like a [`survey`](Self::survey), it does not count as a read.
    pub fn sample(&self) -> Result<(RecordBatch, u64)> {
        self.table.warehouse.store().catalog.check_process()?;
        let scan = self.bind()?;
        let (splits, row_count) = self.table.transactional("sampled")?.sample(&scan)?;
        let batches = Batches::new(scan.schema(), splits.into_iter().flat_map(Split::read));
        Ok((batches.concat()?, row_count))
    }

    fn bind(&self) -> Result<RowScan> {
        let definition = self.table.definition();
        let columns = match &self.columns {
            Some(names) => {
                names.iter().map(|name| definition.column(name)).collect::<Result<_>>()?
            }
            None => definition.columns().collect::<Vec<_>>(),
        };
        let scan = scan_of(definition, columns, &self.predicate)?;
        Ok(RowScan {
            row_ids: self.row_ids,
            pruning: self.pruning,
            counters: self.counters.clone(),
            ..scan
        })
    }

    fn plan(&self, scan: &RowScan) -> Result<Vec<Split>> {
        let table = &self.table;
        table.warehouse.store().catalog.check_process()?;
        if let Some(keys) = &self.keys {
            return self.plan_keys(scan, keys);
        }
        if self.row_ids {
            table.transactional("updated, deleted from, merged into or read with row ids")?;
        }
        match table.definition().kind {
            TableKind::Transactional => {
                table.note_read(|| ReadClaim::Rows(scan.predicate.clone()))?;
                let first = self.limit.map(|limit| table.view.splits_of_first(scan, limit as u64));
                first
                    .and_then(Result::transpose)
                    .unwrap_or_else(|| table.view.splits(scan, Within::Table))
            }
            TableKind::Plain(_) | TableKind::External(_) => plain::splits(table, scan),
            TableKind::View { .. } => Err(Error::unsupported(format!(
                "`{}` is a view; read it through SQL",
                table.name()
            ))),
        }
    }

    fn plan_keys(&self, scan: &RowScan, given: &RecordBatch) -> Result<Vec<Split>> {
        let (table, view) = (&self.table, &self.table.view);
        let primary = table.primary_key("a lookup")?;
        let keys =
            Input::new(table, given.schema_ref(), &[])?.given_all(given, &primary.columns)?;
        table.note_read(|| ReadClaim::Keys(given.clone()))?;
        // An index forgets dead rows, so it cannot serve an old version.
        if view.pin.is_historical() || !self.pruning {
            return view.splits(scan, Within::Rows(&self.search(primary, &KeyList::of(&keys)?)?));
        }
        view.splits_of_keys(scan, primary, &keys)
    }

    /// Finds keys by reading the key columns of every row.
    fn search(&self, primary: &Index, keys: &KeyList) -> Result<RowsByPartition> {
        let wanted: HashSet<_> = keys.iter().collect();
        let names = self
            .table
            .definition()
            .columns_by_id(&primary.columns)
            .into_iter()
            .map(|column| &column.name);
        let mut rows = RowsByPartition::new();
        for batch in self.table.scan().columns(names).with_row_ids().run()? {
            let batch = batch?;
            let found = KeyList::of(&batch.columns()[..primary.columns.len()])?;
            let matches: BooleanArray =
                found.iter().map(|key| Some(wanted.contains(key))).collect();
            RowIds::from_batch(&filter_record_batch(&batch, &matches)?)?.add_to(&mut rows);
        }
        Ok(rows)
    }
}
