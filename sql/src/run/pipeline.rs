//! Plans that are a straight line: one scan, then filters and projections, then perhaps a limit.
//!
//! Each split goes through every step on one thread, and the results keep the order of the splits.
//! So a file is loaded in its own order on all cores, and a lookup touches no other thread.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::Result as PlanResult;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType, TableScan};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use skep::{Batches, CancelToken, Predicate, Result, Split, Warehouse};

use crate::error::{cause, without_panic};
use crate::plan::compile;
use crate::scan::Relation;

enum Step {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Vec<Arc<dyn PhysicalExpr>>),
}

struct Scan {
    relation: Relation,
    columns: Vec<usize>,
    filter: Predicate,
}

pub(crate) struct Pipeline {
    /// None for the one row of a query with no FROM.
    scan: Option<Scan>,
    steps: Vec<(Step, SchemaRef)>,
    skip: usize,
    fetch: usize,
}

impl Pipeline {
    /// A plan that was not optimized, if it only picks columns and the scan can apply its filter.
    pub(crate) fn of_lookup(plan: &LogicalPlan) -> Option<Self> {
        let (plan, skip, fetch) = below_limit(plan)?;
        let LogicalPlan::Projection(projection) = plan else { return None };
        let (input, condition) = match &*projection.input {
            LogicalPlan::Filter(filter) => (&*filter.input, Some(&filter.predicate)),
            other => (other, None),
        };
        let relation = match input {
            LogicalPlan::SubqueryAlias(alias)
                if let LogicalPlan::TableScan(scan) = &*alias.input =>
            {
                Relation::of(scan)?
            }
            LogicalPlan::TableScan(scan) => Relation::of(scan)?,
            _ => return None,
        };
        let filter =
            condition.map_or(Some(Predicate::TRUE), |filter| relation.predicate(filter))?;
        let position = |expr: &Expr| {
            let expr = if let Expr::Alias(alias) = expr { &alias.expr } else { expr };
            relation.schema().index_of(&expr.try_as_col()?.name).ok()
        };
        let picked = projection.expr.iter().map(position).collect::<Option<Vec<_>>>()?;
        let mut columns = picked.clone();
        columns.sort_unstable();
        columns.dedup();
        let pick = |at: &usize| Arc::new(Column::new("", columns.partition_point(|c| c < at))) as _;
        let step = (Step::Project(picked.iter().map(pick).collect()), nullable(plan));
        Some(Self {
            scan: Some(Scan { relation, columns, filter }),
            steps: vec![step],
            skip,
            fetch,
        })
    }

    /// An optimized plan, if it is a straight line.
    pub(crate) fn of(plan: &LogicalPlan) -> Option<Self> {
        let mut pipeline = Self { scan: None, steps: Vec::new(), skip: 0, fetch: usize::MAX };
        let (mut plan, mut may_limit) = (plan, true);
        loop {
            plan = match plan {
                LogicalPlan::SubqueryAlias(alias) => &alias.input,
                LogicalPlan::Limit(_) if may_limit => {
                    let (input, skip, fetch) = below_limit(plan)?;
                    pipeline.fetch = pipeline.fetch.min(fetch.saturating_sub(pipeline.skip));
                    pipeline.skip += skip;
                    input
                }
                LogicalPlan::Filter(filter) => {
                    may_limit = false;
                    let test = compile(&filter.predicate, filter.input.schema()).ok()?;
                    pipeline.steps.push((Step::Filter(test), nullable(plan)));
                    &filter.input
                }
                LogicalPlan::Projection(projection) => {
                    let values =
                        projection.expr.iter().map(|e| compile(e, projection.input.schema()));
                    let values = values.collect::<PlanResult<_>>().ok()?;
                    pipeline.steps.push((Step::Project(values), nullable(plan)));
                    &projection.input
                }
                LogicalPlan::TableScan(scan) => {
                    pipeline.scan = Some(Scan::of(scan)?);
                    break;
                }
                LogicalPlan::EmptyRelation(empty) => {
                    pipeline.fetch = if empty.produce_one_row { pipeline.fetch } else { 0 };
                    break;
                }
                _ => return None,
            };
        }
        pipeline.steps.reverse();
        Some(pipeline)
    }

    pub(crate) fn run(
        self: &Arc<Self>,
        warehouse: &Warehouse,
        schema: SchemaRef,
        cancel: &CancelToken,
    ) -> Result<Batches> {
        let splits = match &self.scan {
            _ if self.fetch == 0 => Vec::new(),
            Some(scan) => scan.relation.splits(&scan.columns, &scan.filter, self.limit(), None)?,
            None => vec![Split::new(1, || std::iter::once(Ok(crate::plan::one_row())))],
        };
        let through_steps = |split: Split| {
            let (pipeline, cancel) = (self.clone(), cancel.clone());
            Split::new(split.row_count(), move || {
                split.read().map(move |batch| {
                    cancel.check()?;
                    let batch = batch?;
                    without_panic(|| pipeline.apply(batch))?.map_err(cause)
                })
            })
        };
        let splits = splits.into_iter().map(through_steps).collect();
        Ok(Batches::from_splits(schema, splits, warehouse.pool()).window(self.skip, self.fetch))
    }

    /// How many rows of the scan are enough, if the steps drop none.
    fn limit(&self) -> Option<usize> {
        let keeps_rows = self.steps.iter().all(|(step, _)| matches!(step, Step::Project(_)));
        (keeps_rows && self.fetch < usize::MAX).then(|| self.skip.saturating_add(self.fetch))
    }

    fn apply(&self, mut batch: RecordBatch) -> PlanResult<RecordBatch> {
        for (step, schema) in &self.steps {
            let rows = batch.num_rows();
            if rows == 0 {
                break;
            }
            batch = match step {
                Step::Filter(test) => filter_record_batch(
                    &batch,
                    test.evaluate(&batch)?.into_array(rows)?.as_boolean(),
                )?,
                Step::Project(values) => {
                    let columns =
                        values.iter().map(|value| value.evaluate(&batch)?.into_array(rows));
                    let options = RecordBatchOptions::new().with_row_count(Some(rows));
                    let columns = columns.collect::<PlanResult<_>>()?;
                    RecordBatch::try_new_with_options(schema.clone(), columns, &options)?
                }
            };
        }
        Ok(batch)
    }
}

impl Scan {
    fn of(scan: &TableScan) -> Option<Self> {
        let relation = Relation::of(scan)?;
        let all = || (0..relation.schema().fields().len()).collect();
        let columns = scan.projection.clone().unwrap_or_else(all);
        Some(Self { filter: relation.pushed(&scan.filters).ok()?, columns, relation })
    }
}

/// The input of a limit, and how many rows it skips and takes. Any other plan is its own input.
fn below_limit(plan: &LogicalPlan) -> Option<(&LogicalPlan, usize, usize)> {
    let LogicalPlan::Limit(limit) = plan else { return Some((plan, 0, usize::MAX)) };
    match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
        (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
            Some((&limit.input, skip, fetch.unwrap_or(usize::MAX)))
        }
        _ => None,
    }
}

fn nullable(plan: &LogicalPlan) -> SchemaRef {
    let fields =
        plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
