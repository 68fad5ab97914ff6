//! Anything that yields rows in independent splits.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use skep::{
    Batches, ColumnId, Error, Field, FileSource, Predicate, ReadClaim, ReadCounters, Result, Scan,
    Split, Table, TableDefinition, Type, conform,
};

use super::computed::static_test;
use super::{ScanExec, to_predicate};
use crate::Progress;
use crate::error::carried;

/// The two columns that together name a row, as queries spell them.
pub(crate) const ROW_ID: &str = "row__id";
pub(crate) const ROW_PARTITION: &str = "row__partition";

/// A caller's batch is cut to this size, so that several threads can work on it.
const ROWS_PER_SPLIT: usize = 65_536;

#[derive(Clone)]
pub(crate) enum Origin {
    Table {
        table: Table,
        row_ids: bool,
    },
    Files(FileSource),
    Memory(SchemaRef, Arc<[RecordBatch]>),
    /// Gives the same rows each time that it is called.
    Stream(SchemaRef, Arc<dyn Fn() -> Result<Batches> + Send + Sync>),
}

#[derive(Clone)]
pub(crate) struct ScanOptions {
    pub pushdown: bool,
    pub pruning: bool,
    pub progress: Progress,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self { pushdown: true, pruning: true, progress: Progress::default() }
    }
}

#[derive(Clone)]
pub(crate) struct Relation {
    pub label: String,
    pub origin: Origin,
    /// The origin's columns under the names that the plan uses.
    schema: SchemaRef,
    /// The columns that the origin can filter, under its own names.
    fields: Arc<[Field]>,
    /// Narrows every scan of a table, on top of the plan's filters.
    restriction: Option<ReadClaim>,
    options: ScanOptions,
}

impl Relation {
    /// `rename` gives the plan's name for each column.
    pub(crate) fn new(
        label: String,
        origin: Origin,
        options: ScanOptions,
        mut rename: impl FnMut(&str) -> String,
    ) -> Result<Self> {
        let (schema, fields) = match &origin {
            Origin::Table { table, row_ids: false } => {
                (table.schema(), table.definition().fields())
            }
            Origin::Table { table, row_ids: true } => {
                (table.scan().with_row_ids().schema()?, table.definition().fields())
            }
            Origin::Files(files) => (files.schema(), files.fields().into()),
            Origin::Memory(schema, _) | Origin::Stream(schema, _) => (schema.clone(), Vec::new()),
        };
        let is_foreign = matches!(origin, Origin::Memory(..) | Origin::Stream(..));
        let columns = schema.fields().iter().map(|field| {
            let own = Type::from_arrow(field.data_type());
            let data_type = match own {
                Ok(own) if is_foreign && field.data_type() != &DataType::Null => own.to_arrow(),
                _ => field.data_type().clone(),
            };
            ArrowField::new(rename(field.name()), data_type, true)
        });
        let schema = Arc::new(Schema::new(columns.collect::<Vec<_>>()));
        Ok(Self { label, origin, schema, fields: fields.into(), restriction: None, options })
    }

    /// The relation behind a scan of the plan, if it is one of ours.
    pub(crate) fn of(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    #[must_use]
    pub(crate) fn restricted_to(self, restriction: Option<ReadClaim>) -> Self {
        Self { restriction, ..self }
    }

    /// The same filter for the origin to apply, if it can.
    pub(crate) fn predicate(&self, filter: &Expr) -> Option<Predicate> {
        let field = |name: &str| self.fields.get(self.schema.index_of(name).ok()?);
        let can_filter = self.options.pushdown && !self.fields.is_empty();
        can_filter.then(|| to_predicate(filter, &field)?.bind(&self.fields).ok()).flatten()
    }

    /// The same for a filter that is typed already, which DataFusion may compute for the origin.
    fn test(&self, filter: &Expr) -> Option<Predicate> {
        self.predicate(filter).or_else(|| static_test(filter, self))
    }

    /// The conjunction of filters that were accepted for pushdown.
    pub(crate) fn pushed(&self, filters: &[Expr]) -> Result<Predicate> {
        let terms = filters.iter().map(|filter| {
            self.test(filter).ok_or_else(|| {
                Error::unsupported(format!("a scan cannot apply the filter {filter}"))
            })
        });
        Ok(Predicate::all(terms.collect::<Result<Vec<_>>>()?))
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.schema.index_of(name).ok()
    }

    /// A column as the origin knows it, unless it is a row id or a caller's.
    pub(super) fn field(&self, at: usize) -> Option<&Field> {
        self.fields.get(at)
    }

    /// Some columns as the origin and as the plan know them, if the origin is to filter by them.
    pub(super) fn filterable(&self, columns: &[usize]) -> Option<(Vec<Field>, SchemaRef)> {
        let fields = columns.iter().map(|at| self.field(*at).cloned()).collect::<Option<_>>()?;
        let schema = Arc::new(self.schema.project(columns).ok()?);
        (self.options.pushdown && !columns.is_empty()).then_some((fields, schema))
    }

    /// Whether one of the lists of columns that `lists` picks from a table's definition is just `field`.
    fn is_alone_in(&self, field: &Field, lists: fn(&TableDefinition) -> Vec<&[ColumnId]>) -> bool {
        let Origin::Table { table, .. } = &self.origin else { return false };
        let definition = table.definition();
        definition
            .column(&field.name)
            .is_ok_and(|column| lists(definition).contains(&&[column.id][..]))
    }

    pub(super) fn is_unique(&self, field: &Field) -> bool {
        self.is_alone_in(field, |table| {
            table.primary_key().iter().map(|key| &key.columns[..]).collect()
        })
    }

    /// Whether an index or the buckets lead from values of a column to their rows.
    pub(super) fn can_look_up(&self, field: &Field) -> bool {
        self.is_alone_in(field, |table| {
            let buckets = table.bucketing.iter().map(|bucketing| &bucketing.columns[..]);
            table.indexes.iter().map(|index| &index.columns[..]).chain(buckets).collect()
        })
    }

    /// The engine's scan of those `columns` that are not row ids, if the origin is a table.
    pub(super) fn table_scan(&self, columns: &[usize], filter: &Predicate) -> Option<Scan> {
        let Origin::Table { table, .. } = &self.origin else { return None };
        Some(self.scan_of(table, columns, filter))
    }

    fn scan_of(&self, table: &Table, columns: &[usize], filter: &Predicate) -> Scan {
        let names = columns.iter().filter_map(|at| Some(&self.field(*at)?.name));
        table.scan().columns(names).filter(filter.clone()).pruning(self.options.pruning)
    }

    /// Some values of a column: from all over a transactional table, and otherwise the first `rows`.
    pub(super) fn sample(&self, column: usize, rows: usize) -> Option<ArrayRef> {
        let batch = match (&self.origin, self.table_scan(&[column], &Predicate::TRUE)) {
            (Origin::Stream(..), _) => return None,
            (Origin::Table { table, .. }, Some(scan)) if table.definition().is_transactional() => {
                scan.sample().ok()?.0
            }
            _ => {
                let unobserved = Self { options: ScanOptions::default(), ..self.clone() };
                let splits = unobserved.splits(&[column], &Predicate::TRUE, None, None).ok()?;
                let first = splits.into_iter().flat_map(Split::read).next()?.ok()?;
                first.slice(0, first.num_rows().min(rows))
            }
        };
        batch.columns().first().cloned()
    }

    /// The rows that `filter` selects, in order, with the columns at these distinct positions.
    /// Those beyond `limit` may be left out.
    pub(crate) fn splits(
        &self,
        columns: &[usize],
        filter: &Predicate,
        limit: Option<usize>,
        counters: Option<Arc<ReadCounters>>,
    ) -> Result<Vec<Split>> {
        let mut picks: Vec<usize> = (0..columns.len()).collect();
        let splits = match &self.origin {
            Origin::Table { table, .. } => {
                let mut scan = self.scan_of(table, columns, filter);
                let stored_count = columns.iter().filter_map(|at| self.field(*at)).count();
                if stored_count < columns.len() {
                    scan = scan.with_row_ids();
                    let mut next_stored = 0..;
                    let pick = |at: &usize| match at.checked_sub(self.fields.len()) {
                        Some(virtual_column) => stored_count + virtual_column,
                        None => next_stored.next().unwrap_or_default(),
                    };
                    picks = columns.iter().map(pick).collect();
                }
                if let Some(limit) = limit {
                    scan = scan.limit(limit);
                }
                if let Some(counters) = counters {
                    scan = scan.counters(counters);
                }
                match self.restriction.clone() {
                    Some(ReadClaim::Rows(rows)) => scan.filter(rows).splits()?,
                    Some(ReadClaim::Keys(keys)) => scan.keys(keys).splits()?,
                    None => scan.splits()?,
                }
            }
            Origin::Files(files) => files.splits(columns, filter)?,
            Origin::Memory(_, batches) => {
                picks = columns.into();
                batches.iter().flat_map(cut).collect()
            }
            Origin::Stream(_, open) => {
                picks = columns.into();
                let batches = open()?;
                vec![Split::new(0, move || batches)]
            }
        };
        let shape = Arc::new((Arc::new(self.schema.project(columns)?), picks));
        let shaped = |split: Split| {
            let (shape, progress) = (shape.clone(), self.options.progress.clone());
            let row_count = split.row_count();
            progress.expect(row_count);
            Split::new(row_count, move || {
                let mut tally = progress.tally(row_count);
                split.read().map(move |batch| {
                    let batch = batch?;
                    tally.add(batch.num_rows());
                    reshape(&batch, &shape.0, &shape.1)
                })
            })
        };
        Ok(splits.into_iter().map(shaped).collect())
    }

    pub(super) fn restriction(&self) -> Option<&ReadClaim> {
        self.restriction.as_ref()
    }
}

fn cut(batch: &RecordBatch) -> impl Iterator<Item = Split> {
    (0..batch.num_rows()).step_by(ROWS_PER_SPLIT).map(|start| {
        let part = batch.slice(start, ROWS_PER_SPLIT.min(batch.num_rows() - start));
        Split::new(part.num_rows() as u64, move || std::iter::once(Ok(part)))
    })
}

fn reshape(batch: &RecordBatch, schema: &SchemaRef, picks: &[usize]) -> Result<RecordBatch> {
    let columns = picks.iter().zip(schema.fields()).map(|(at, field)| {
        let column = batch.columns().get(*at);
        let column =
            column.ok_or_else(|| Error::invalid("a batch does not have its stream's columns"))?;
        if column.data_type() == field.data_type() {
            return Ok(column.clone());
        }
        conform(column, &Type::from_arrow(field.data_type())?)
            .map_err(|error| error.at(format_args!("column `{}`", field.name())))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

#[async_trait]
impl TableProvider for Relation {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let verdict = |filter: &&Expr| match self.test(filter) {
            Some(_) => TableProviderFilterPushDown::Exact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(verdict).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.map_or_else(|| (0..self.schema.fields().len()).collect(), Vec::from);
        let filter = self.pushed(filters).map_err(carried)?;
        let threads = state.config().target_partitions();
        Ok(Arc::new(ScanExec::new(self.clone(), columns, filter, limit, threads)?))
    }
}
