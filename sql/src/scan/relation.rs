//! Anything that yields rows in independent splits.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use skep::{
    Batches, Error, Field, FileSource, Predicate, ReadClaim, ReadCounters, Result, Split, Table,
    Type, conform,
};

use super::exec::ScanExec;
use super::to_predicate;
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

    /// The conjunction of filters that were accepted for pushdown.
    pub(crate) fn pushed(&self, filters: &[Expr]) -> Result<Predicate> {
        let terms = filters.iter().map(|filter| {
            self.predicate(filter).ok_or_else(|| {
                Error::unsupported(format!("a scan cannot apply the filter {filter}"))
            })
        });
        Ok(Predicate::all(terms.collect::<Result<Vec<_>>>()?))
    }

    /// The rows before any filter, if they are known exactly.
    pub(crate) fn row_count(&self) -> Option<u64> {
        match &self.origin {
            Origin::Table { table, .. } => table.statistics().ok()?.row_count,
            Origin::Files(files) => files.row_count(),
            Origin::Memory(_, batches) => Some(batches.iter().map(|b| b.num_rows() as u64).sum()),
            Origin::Stream(..) => None,
        }
    }

    /// The rows that `filter` selects, in order, with the columns at these distinct positions.
    pub(crate) fn splits(
        &self,
        columns: &[usize],
        filter: &Predicate,
        counters: Option<Arc<ReadCounters>>,
    ) -> Result<Vec<Split>> {
        let mut picks: Vec<usize> = (0..columns.len()).collect();
        let splits = match &self.origin {
            Origin::Table { table, .. } => {
                let stored: Vec<_> = columns.iter().filter_map(|at| self.fields.get(*at)).collect();
                let mut scan = table.scan().columns(stored.iter().map(|field| &field.name));
                if stored.len() < columns.len() {
                    scan = scan.with_row_ids();
                    let mut next_stored = 0..;
                    let pick = |at: &usize| match at.checked_sub(self.fields.len()) {
                        Some(virtual_column) => stored.len() + virtual_column,
                        None => next_stored.next().unwrap_or_default(),
                    };
                    picks = columns.iter().map(pick).collect();
                }
                if let Some(counters) = counters {
                    scan = scan.counters(counters);
                }
                scan = match self.restriction.clone() {
                    Some(ReadClaim::Rows(rows)) => scan.filter(rows),
                    Some(ReadClaim::Keys(keys)) => scan.keys(keys),
                    None => scan,
                };
                scan.filter(filter.clone()).pruning(self.options.pruning).splits()?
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
        let verdict = |filter: &&Expr| match self.predicate(filter) {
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
