//! The join operator. It gathers its build side, tells the scans of its probe side which keys it has,
//! and only then starts that side and decides how to join.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, NullEquality, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricValue, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream, execute_stream_partitioned,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::Plan;
use super::estimate::rows;
use super::hash::{self, TABLE_BYTES_PER_ROW, cost_bytes, gather, sendable, swapped};
use super::narrow::{column_of, narrowed};
use super::spill::Spilling;
use crate::scan::{KeyFilter, KeySet, Runs, row_bytes};

/// A larger build side might have more text in one column than an array can hold.
const MAX_BUILD_BYTES: usize = u32::MAX as usize;
/// One thread hashes fewer rows than this before others could be started.
const PARALLEL_BUILD_ROWS: usize = 1 << 17;

/// The stream of each partition, until it is taken.
type Outputs = Arc<Mutex<Vec<Option<SendableRecordBatchStream>>>>;
type Start = Shared<BoxFuture<'static, Result<Outputs, Arc<DataFusionError>>>>;

pub(super) struct JoinExec {
    /// Says what to join. It is never run itself.
    pub join: Arc<HashJoinExec>,
    pub estimated_rows: f64,
    probe_rows: f64,
    /// For some keys of the build side, where scans await their values.
    key_filters: Vec<(Arc<dyn PhysicalExpr>, Arc<KeyFilter>)>,
    properties: Arc<PlanProperties>,
    runs: Runs<Start>,
    metrics: ExecutionPlanMetricsSet,
}

impl JoinExec {
    /// The operator for `join`, which builds on its smaller side.
    pub(super) fn plan(join: &HashJoinExec, estimated_rows: f64) -> Result<Plan> {
        let size =
            |side: &Plan| rows(side) * (row_bytes(&side.schema()) + TABLE_BYTES_PER_ROW) as f64;
        let swapped = (size(join.left()) > size(join.right())).then(|| swapped(join)).flatten();
        let join = swapped.as_deref().unwrap_or(join);

        let (mut probe, mut key_filters) = (join.right().clone(), Vec::new());
        let drops_unmatched = join.join_type().on_lr_is_preserved().1
            && !join.null_aware
            && join.null_equality() == NullEquality::NullEqualsNothing;
        for (build_key, probe_key) in join.on().iter().filter(|_| drops_unmatched) {
            let keys = Arc::default();
            if KeySet::suits(&probe_key.data_type(&probe.schema())?)
                && !is_volatile(build_key)
                && let Some(column) = column_of(probe_key, &probe)
                && let Some(narrowed) = narrowed(&probe, column, &keys)?
            {
                probe = narrowed;
                key_filters.push((build_key.clone(), keys));
            }
        }
        let probe_rows = rows(&probe);
        let builder = join.builder().with_partition_mode(PartitionMode::CollectLeft);
        let join = builder.with_new_children(vec![join.left().clone(), probe])?.build()?;
        Ok(Arc::new(Self::new(join, estimated_rows, probe_rows, key_filters)))
    }

    fn new(
        join: HashJoinExec,
        estimated_rows: f64,
        probe_rows: f64,
        key_filters: Vec<(Arc<dyn PhysicalExpr>, Arc<KeyFilter>)>,
    ) -> Self {
        // A join that spills keeps neither the order of its probe side nor its partitions.
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(join.schema()),
            Partitioning::UnknownPartitioning(join.right().output_partitioning().partition_count()),
            EmissionType::Both,
            Boundedness::Bounded,
        ));
        let (runs, metrics) = Default::default();
        Self {
            join: Arc::new(join),
            estimated_rows,
            probe_rows,
            key_filters,
            properties,
            runs,
            metrics,
        }
    }

    fn with_join(&self, join: HashJoinExec) -> Self {
        Self::new(join, self.estimated_rows, self.probe_rows, self.key_filters.clone())
    }

    fn start(
        &self,
        context: Arc<TaskContext>,
    ) -> impl Future<Output = Result<Vec<SendableRecordBatchStream>>> + use<> {
        let (join, key_filters, metrics) =
            (self.join.clone(), self.key_filters.clone(), self.metrics.clone());
        let (count, probe_rows) = (self.properties.partitioning.partition_count(), self.probe_rows);
        async move {
            let limit_bytes = match context.memory_pool().memory_limit() {
                MemoryLimit::Finite(limit_bytes) => limit_bytes,
                _ => usize::MAX,
            };
            let most_bytes = MAX_BUILD_BYTES.min(limit_bytes / 2);
            let memory = MemoryConsumer::new("Join").register(context.memory_pool());
            let mut build = execute_stream(join.left().clone(), context.clone())?;
            let has_room = |batch: &_| {
                memory.try_grow(cost_bytes(batch)).is_ok() && memory.size() <= most_bytes
            };
            let (batches, fits) = gather(&mut build, has_room).await?;
            for (key, filter) in &key_filters {
                let values =
                    batches.iter().map(|batch| key.evaluate(batch)?.into_array(batch.num_rows()));
                filter.publish(
                    fits.then(|| KeySet::new(values.collect::<Result<_>>()?)).transpose()?,
                );
            }

            let streams = if fits {
                // Hashing on all threads pays if it saves more than repartitioning both sides costs.
                let build_rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
                let is_parallel = build_rows >= PARALLEL_BUILD_ROWS
                    && (2 * build_rows * (count - 1)) as f64 > build_rows as f64 + probe_rows
                    && !join.null_aware;
                let mode = if is_parallel {
                    PartitionMode::Partitioned
                } else {
                    PartitionMode::CollectLeft
                };
                let probes = execute_stream_partitioned(join.right().clone(), context.clone())?;
                let (streams, operator) = hash::run(&join, mode, batches, probes, &context)?;
                let own = operator.metrics().unwrap_or_default();
                let times = own
                    .iter()
                    .filter(|metric| matches!(metric.value(), MetricValue::ElapsedCompute(_)));
                times.for_each(|time| metrics.register(time.clone()));
                streams
            } else {
                let build = sendable(build.schema(), stream::iter(batches).map(Ok).chain(build));
                let probe = execute_stream(join.right().clone(), context.clone())?;
                memory.resize(most_bytes / 2);
                let (metrics, room_bytes) =
                    (SpillMetrics::new(&metrics, 0), most_bytes / 2 / count);
                Spilling { join, context, metrics, room_bytes }.run([build, probe], count).await?
            };
            let memory = Arc::new(memory);
            let holding = streams.into_iter().map(|rows| {
                let memory = memory.clone();
                sendable(
                    rows.schema(),
                    rows.inspect(move |_| {
                        let _held = &memory;
                    }),
                )
            });
            Ok(holding.collect())
        }
    }
}

impl EmbeddedProjection for JoinExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> Result<Self> {
        Ok(self.with_join(self.join.with_projection(projection)?))
    }
}

impl fmt::Debug for JoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for JoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let on: Vec<_> =
            self.join.on().iter().map(|(left, right)| format!("{left} = {right}")).collect();
        write!(f, "Join: {}, on=[{}]", self.join.join_type(), on.join(", "))?;
        if let Some(filter) = self.join.filter() {
            write!(f, ", filter={filter}")?;
        }
        write!(f, ", estimated_rows={:.0}", self.estimated_rows)
    }
}

impl ExecutionPlan for JoinExec {
    fn name(&self) -> &str {
        "Join"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.join.children()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false, true]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(f)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let join =
            self.join.builder().recompute_properties().with_new_children(children)?.build()?;
        Ok(Arc::new(self.with_join(join)))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        try_embed_projection(projection, self)
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        self.join.gather_filters_for_pushdown(phase, filters, config)
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::if_any(result))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let start = self.runs.enter(partition, || {
            let outputs =
                |streams: Vec<_>| Arc::new(Mutex::new(streams.into_iter().map(Some).collect()));
            self.start(context).map_ok(outputs).map_err(Arc::new).boxed().shared()
        });
        let own =
            start.map_ok(move |outputs| stream::iter(outputs.lock()[partition].take()).flatten());
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let rows = own.map_err(DataFusionError::Shared).try_flatten_stream();
        Ok(sendable(self.schema(), rows.inspect_ok(move |batch| output_rows.add(batch.num_rows()))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let sharers =
            args.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        let (schema, rows) =
            (self.schema(), Precision::Inexact(self.estimated_rows as usize / sharers));
        let size_bytes = rows.map(|rows| rows.saturating_mul(row_bytes(&schema)));
        Ok(Arc::new(
            Statistics::new_unknown(&schema).with_num_rows(rows).with_total_byte_size(size_bytes),
        ))
    }
}
