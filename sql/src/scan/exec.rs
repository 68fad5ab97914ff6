//! The scan operator. Its partitions pull splits from one queue, so none waits while work remains.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::catalog::TableProvider;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use parking_lot::Mutex;
use skep::{Comparison, Predicate, ReadClaim, ReadCounters, Split};

use super::{Origin, Relation};
use crate::error::carried;

/// Fewer rows than this are not worth a second thread.
const ROWS_PER_PARTITION: u64 = 16_384;
/// What a value of no fixed width is taken to need.
const GUESSED_WIDTH_BYTES: usize = 24;

#[derive(Debug)]
struct Request {
    relation: Relation,
    columns: Vec<usize>,
    filter: Predicate,
    limit: Option<usize>,
    row_count: Precision<usize>,
    counters: Arc<ReadCounters>,
}

/// The splits that one run of the operator has not read yet. They are listed at the first pull.
#[derive(Default)]
struct Queue(Mutex<Option<std::vec::IntoIter<Split>>>);

impl Queue {
    fn pull(&self, request: &Request) -> skep::Result<Option<Split>> {
        let mut splits = self.0.lock();
        if splits.is_none() {
            *splits = Some(Vec::new().into_iter());
            let counters = Some(request.counters.clone());
            *splits = Some(
                request.relation.splits(&request.columns, &request.filter, counters)?.into_iter(),
            );
        }
        Ok(splits.as_mut().and_then(Iterator::next))
    }
}

#[derive(Default)]
struct Run {
    queue: Arc<Queue>,
    /// A partition that starts a second time starts a new run.
    started: Vec<usize>,
}

pub(super) struct ScanExec {
    request: Arc<Request>,
    properties: Arc<PlanProperties>,
    run: Mutex<Run>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(super) fn new(
        relation: Relation,
        columns: Vec<usize>,
        filter: Predicate,
        limit: Option<usize>,
        threads: usize,
    ) -> Result<Self> {
        let passing = |rows: u64, filter| {
            Precision::Inexact((rows as f64 * selectivity(filter)).ceil() as usize)
        };
        let (total, restriction) = (relation.row_count(), relation.restriction());
        let row_count = match (total, restriction) {
            (_, Some(ReadClaim::Keys(keys))) => Precision::Inexact(keys.num_rows()),
            (Some(rows), Some(ReadClaim::Rows(restriction))) => passing(rows, restriction),
            (Some(rows), None) if filter == Predicate::TRUE && limit.is_none() => {
                Precision::Exact(rows as usize)
            }
            (Some(rows), None) => passing(rows, &filter),
            (None, _) => Precision::Absent,
        };
        let partitions = match (&relation.origin, total) {
            (Origin::Stream(..), _) => 1,
            (_, Some(rows)) => threads.min(rows.div_ceil(ROWS_PER_PARTITION) as usize).max(1),
            (_, None) => threads,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(relation.schema().project(&columns)?)),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let request =
            Request { relation, columns, filter, limit, row_count, counters: Arc::default() };
        Ok(Self::unstarted(Arc::new(request), Arc::new(properties)))
    }

    fn unstarted(request: Arc<Request>, properties: Arc<PlanProperties>) -> Self {
        Self { request, properties, run: Mutex::default(), metrics: ExecutionPlanMetricsSet::new() }
    }
}

/// The textbook guess at the share of rows that pass, which picks the sides of joins.
fn selectivity(filter: &Predicate) -> f64 {
    match filter {
        Predicate::Always(constant) => f64::from(*constant),
        Predicate::Compare(_, Comparison::Eq, _) | Predicate::IsNull(_) => 0.1,
        Predicate::Compare(_, Comparison::NotEq, _) | Predicate::Not(_) => 0.9,
        Predicate::Compare(..) => 0.4,
        Predicate::In(..) => 0.2,
        Predicate::And(terms) => terms.iter().map(selectivity).product(),
        Predicate::Or(terms) => terms.iter().map(selectivity).sum::<f64>().min(1.0),
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Request { relation, filter, limit, counters, .. } = &*self.request;
        let schema = self.schema();
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "Scan: {}, columns=[{}]", relation.label, columns.join(", "))?;
        let mut filter = filter.clone();
        match relation.restriction() {
            Some(ReadClaim::Rows(rows)) => filter = filter.and(rows.clone()),
            Some(ReadClaim::Keys(keys)) => write!(f, ", keys={}", keys.num_rows())?,
            None => {}
        }
        if filter != Predicate::TRUE {
            write!(f, ", filter={filter}")?;
        }
        if let Some(limit) = limit {
            write!(f, ", limit={limit}")?;
        }
        if self.run.lock().started.is_empty() || !matches!(relation.origin, Origin::Table { .. }) {
            return Ok(());
        }
        let count = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        for (unit, read, skipped) in [
            ("stripes", &counters.stripes_read, &counters.stripes_skipped),
            ("row_groups", &counters.row_groups_read, &counters.row_groups_skipped),
        ] {
            write!(f, ", {unit}_read={}, {unit}_skipped={}", count(read), count(skipped))?;
        }
        write!(f, ", bytes_read={}", count(&counters.bytes_read))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::unstarted(self.request.clone(), self.properties.clone())))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut run = self.run.lock();
        if run.started.contains(&partition) {
            *run = Run::default();
        }
        run.started.push(partition);
        let (queue, request) = (run.queue.clone(), self.request.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let mut wanted = request.limit.unwrap_or(usize::MAX);
        let splits = std::iter::from_fn(move || queue.pull(&request).transpose());
        let mut batches = splits.flat_map(|split| match split {
            Ok(split) => split.read(),
            Err(error) => Box::new(std::iter::once(Err(error))),
        });
        let limited = std::iter::from_fn(move || {
            let _timer = metrics.elapsed_compute().timer();
            let batch = (wanted > 0).then(|| batches.next())??;
            Some(batch.map_err(carried).map(|batch| {
                let batch = batch.slice(0, batch.num_rows().min(wanted));
                wanted -= batch.num_rows();
                metrics.record_output(batch.num_rows());
                batch
            }))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(limited))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let schema = self.schema();
        let partitions = self.properties.partitioning.partition_count();
        let rows = match args.partition() {
            Some(_) if partitions > 1 => {
                self.request.row_count.map(|rows| rows / partitions).to_inexact()
            }
            _ => self.request.row_count,
        };
        let widths = schema.fields().iter().map(|field| field.data_type().primitive_width());
        let row_bytes: usize = widths.map(|width| width.unwrap_or(GUESSED_WIDTH_BYTES)).sum();
        let size_bytes = rows.map(|rows| rows.saturating_mul(row_bytes)).to_inexact();
        Ok(Arc::new(
            Statistics::new_unknown(&schema).with_num_rows(rows).with_total_byte_size(size_bytes),
        ))
    }
}
