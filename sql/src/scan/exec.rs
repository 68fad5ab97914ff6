//! The scan operator. Its partitions pull splits from one queue, so none waits while work remains.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    SortOrderPushdownResult, apply_expression_roots,
};
use parking_lot::Mutex;
use skep::{Field, Predicate, ReadClaim, ReadCounters, Split};

use super::computed::dynamic_test;
use super::estimate::Estimates;
use super::{Domain, KeyFilter, Origin, Relation, Runs};
use crate::error::carried;

/// Fewer rows than this are not worth a second thread.
const ROWS_PER_PARTITION: usize = 16_384;

#[derive(Clone)]
struct Request {
    relation: Relation,
    columns: Vec<usize>,
    filter: Predicate,
    limit: Option<usize>,
    estimates: Arc<Estimates>,
    /// Like the dynamic filters, they only spare the operators above rows that those would drop.
    key_filters: Vec<(Field, Arc<KeyFilter>)>,
    dynamic_filters: Vec<(Arc<dyn PhysicalExpr>, Predicate)>,
    /// Whether the rows go to a descending sort.
    is_descending: bool,
    counters: Arc<ReadCounters>,
}

impl Request {
    fn splits(&self) -> skep::Result<Vec<Split>> {
        let keys = self.key_filters.iter().map(|(field, keys)| {
            keys.predicate(
                field,
                self.estimates.total().filter(|_| self.relation.can_look_up(field)),
            )
        });
        let dynamic = self.dynamic_filters.iter().map(|(_, test)| test.clone());
        let filter = self.filter.clone().and(Predicate::all(keys.chain(dynamic)));
        let mut splits = self.relation.splits(
            &self.columns,
            &filter,
            self.limit,
            Some(self.counters.clone()),
        )?;
        // Times and ids grow with their rows' age. A top-k that starts at the right end skips the rest.
        if self.is_descending && !self.dynamic_filters.is_empty() {
            splits.reverse();
        }
        Ok(splits)
    }
}

/// The splits that one run of the operator has not read yet. They are listed at the first pull.
#[derive(Default)]
struct Queue(Mutex<Option<std::vec::IntoIter<Split>>>);

impl Queue {
    fn pull(&self, request: &Request) -> skep::Result<Option<Split>> {
        let mut splits = self.0.lock();
        if splits.is_none() {
            *splits = Some(Vec::new().into_iter());
            *splits = Some(request.splits()?.into_iter());
        }
        Ok(splits.as_mut().and_then(Iterator::next))
    }
}

pub(crate) struct ScanExec {
    request: Arc<Request>,
    properties: Arc<PlanProperties>,
    runs: Runs<Arc<Queue>>,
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
        let estimates = Arc::new(Estimates::new(&relation, &columns, &filter));
        let partitions = match (&relation.origin, estimates.total()) {
            (Origin::Stream(..), _) => 1,
            (_, Some(rows)) => threads.min(rows.div_ceil(ROWS_PER_PARTITION)).max(1),
            (_, None) => threads,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(relation.schema().project(&columns)?)),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let request = Request {
            relation,
            columns,
            filter,
            limit,
            estimates,
            key_filters: Vec::new(),
            dynamic_filters: Vec::new(),
            is_descending: false,
            counters: Arc::default(),
        };
        Ok(Self::unstarted(request, Arc::new(properties)))
    }

    fn unstarted(request: Request, properties: Arc<PlanProperties>) -> Self {
        let (runs, metrics) = Default::default();
        Self { request: Arc::new(request), properties, runs, metrics }
    }

    fn changed(&self, change: impl FnOnce(&mut Request)) -> Arc<dyn ExecutionPlan> {
        let mut request = (*self.request).clone();
        change(&mut request);
        Arc::new(Self::unstarted(request, self.properties.clone()))
    }

    /// About how many rows it gives.
    pub(crate) fn estimated_rows(&self) -> f64 {
        self.request.estimates.rows().min(self.request.limit.map_or(f64::MAX, |limit| limit as f64))
    }

    pub(crate) fn domain(&self, column: usize) -> Option<Domain> {
        self.request.estimates.domain(column)
    }

    /// The same scan, but free to leave out rows whose `column` is none of `keys`.
    pub(crate) fn narrowed(
        &self,
        column: usize,
        keys: &Arc<KeyFilter>,
    ) -> Option<Arc<dyn ExecutionPlan>> {
        let Request { relation, columns, limit, .. } = &*self.request;
        let (mut fields, _) = relation.filterable(&[columns[column]])?;
        let field = fields.pop().filter(|_| limit.is_none() && relation.restriction().is_none())?;
        Some(self.changed(|request| request.key_filters.push((field, keys.clone()))))
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Request { relation, filter, limit, key_filters, dynamic_filters, counters, .. } =
            &*self.request;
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
        if !key_filters.is_empty() {
            let names: Vec<_> = key_filters.iter().map(|(field, _)| field.name.as_str()).collect();
            write!(f, ", join_keys=[{}]", names.join(", "))?;
        }
        dynamic_filters.iter().try_for_each(|(_, test)| write!(f, ", {test}"))?;
        if let Some(limit) = limit {
            write!(f, ", limit={limit}")?;
        }
        if !self.runs.has_started() || !matches!(relation.origin, Origin::Table { .. }) {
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
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.request.dynamic_filters.iter().map(|(filter, _)| filter), f)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.changed(|_| {}))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let Request { relation, columns, limit, .. } = &*self.request;
        let taken = offered.parent_filters.iter().filter(|_| limit.is_none()).filter_map(|offer| {
            Some((offer.filter.clone(), dynamic_test(&offer.filter, relation, columns)?))
        });
        let taken: Vec<_> = taken.collect();
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        Ok(match taken.is_empty() {
            true => answer,
            false => answer
                .with_updated_node(self.changed(|request| request.dynamic_filters.extend(taken))),
        })
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Arc<dyn ExecutionPlan>>> {
        Ok(match order.first().is_some_and(|key| key.options.descending) {
            true => SortOrderPushdownResult::Inexact {
                inner: self.changed(|request| request.is_descending = true),
            },
            false => SortOrderPushdownResult::Unsupported,
        })
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (queue, request) = (self.runs.enter(partition, Arc::default), self.request.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (mut wanted, batch_rows) =
            (request.limit.unwrap_or(usize::MAX), context.session_config().batch_size());
        let splits = std::iter::from_fn(move || queue.pull(&request).transpose());
        let mut batches = splits.flat_map(|split| match split {
            Ok(split) => split.read(),
            Err(error) => Box::new(std::iter::once(Err(error))),
        });
        // Operators get slices, so that what they compute of each stays in the CPU's cache. But one
        // that keeps a slice is charged for the whole batch, so under a low limit they get copies.
        let most_shared_bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes / context.session_config().target_partitions() / 8,
            _ => usize::MAX,
        };
        let mut rest: Option<RecordBatch> = None;
        let mut slices = std::iter::from_fn(move || {
            let _timer = metrics.elapsed_compute().timer();
            let batch = (wanted > 0).then(|| rest.take().map(Ok).or_else(|| batches.next()))??;
            Some(batch.map_err(carried).and_then(|batch| {
                let (length, taken) =
                    (batch.num_rows(), batch.num_rows().min(wanted).min(batch_rows));
                rest = (taken < length).then(|| batch.slice(taken, length - taken));
                wanted -= taken;
                metrics.record_output(taken);
                Ok(match batch.get_array_memory_size() > most_shared_bytes {
                    true => {
                        take_record_batch(&batch, &UInt32Array::from_iter_values(0..taken as u32))?
                    }
                    false => batch.slice(0, taken),
                })
            }))
        });
        // Tokio keeps a task that this one has just woken for this thread, where it would wait for as
        // long as a filter passes no row. Stepping back once lets another thread take one of the two.
        let mut steps_back = self.properties.partitioning.partition_count() > 1;
        let slices = futures::stream::poll_fn(move |task| {
            if std::mem::take(&mut steps_back) {
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            Poll::Ready(slices.next())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), slices)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut all = self.request.estimates.statistics(&self.schema());
        let sharers =
            args.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        if sharers > 1 || self.request.limit.is_some() {
            all = all.to_inexact();
            all.num_rows =
                all.num_rows.map(|rows| (rows / sharers).min(self.request.limit.unwrap_or(rows)));
            all.total_byte_size = all.total_byte_size.map(|bytes| bytes / sharers);
        }
        Ok(Arc::new(all))
    }
}
