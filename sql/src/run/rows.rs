//! The result of a query.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use skep::{Batches, CancelToken, Result};

use super::{CacheKey, Pipeline};
use crate::plan::Context;
use crate::session::Shared;

#[derive(Clone)]
pub(crate) enum Work {
    Done(Arc<[RecordBatch]>),
    Pipeline(Arc<Pipeline>),
    Plan(Arc<LogicalPlan>),
}

/// The rows of a query. They are computed when read, always at the snapshot that the query took.
#[derive(Clone)]
pub struct Rows {
    pub(crate) shared: Arc<Shared>,
    pub(crate) schema: SchemaRef,
    pub(crate) work: Work,
    pub(crate) cancel: CancelToken,
    /// Where a complete read leaves its batches.
    pub(crate) cache_key: Option<CacheKey>,
}

impl Rows {
    pub(crate) fn new(context: &Context, schema: SchemaRef, work: Work) -> Self {
        Self {
            shared: context.shared.clone(),
            schema,
            work,
            cancel: context.cancel.clone(),
            cache_key: None,
        }
    }

    pub(crate) fn ready(context: &Context, batch: RecordBatch) -> Self {
        Self::new(context, batch.schema(), Work::Done([batch].into()))
    }

    /// The names and types of the columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Runs the query. Dropping the batches stops it.
    pub fn read(&self) -> Result<Batches> {
        self.read_with(self.cancel.clone())
    }

    /// Runs the query under another token than its statement's.
    pub fn read_with(&self, cancel: CancelToken) -> Result<Batches> {
        cancel.check()?;
        let mut batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send> = match &self.work {
            Work::Done(batches) => Box::new(Vec::from(&batches[..]).into_iter().map(Ok)),
            Work::Pipeline(pipeline) => {
                Box::new(pipeline.run(&self.shared.warehouse, self.schema(), &cancel)?)
            }
            Work::Plan(plan) => {
                Box::new(self.shared.executor()?.run(plan.clone(), cancel.clone())?)
            }
        };
        if let Some(key) = &self.cache_key {
            batches = Box::new(self.shared.cache.fill(key.clone(), batches));
        }
        // The session's temporary tables must outlive the read.
        let rows = self.clone();
        let batches = batches.filter(|batch| !matches!(batch, Ok(batch) if batch.num_rows() == 0));
        Ok(Batches::new(self.schema(), batches.map(move |batch| rows.relabel(&batch?))))
    }

    /// Runs the query to its end.
    pub fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.read()?.collect()
    }

    fn relabel(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = batch.columns().iter().zip(self.schema.fields()).map(|(column, field)| {
            match column.data_type() == field.data_type() {
                true => Ok(column.clone()),
                false => Ok(cast(column, field.data_type())?),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.schema(),
            columns.collect::<Result<_>>()?,
            &options,
        )?)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("schema", &self.schema).finish_non_exhaustive()
    }
}
