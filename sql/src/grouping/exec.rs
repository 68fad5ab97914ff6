//! The operator of the first stage.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

use super::reducer::Reducer;

#[derive(Debug)]
pub(super) struct GroupingExec {
    /// Says what to compute. It is never run itself.
    stage: Arc<AggregateExec>,
    metrics: ExecutionPlanMetricsSet,
}

impl GroupingExec {
    pub(super) fn new(stage: AggregateExec) -> Self {
        Self { stage: Arc::new(stage), metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl DisplayAs for GroupingExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let keys: Vec<_> =
            self.stage.group_expr().expr().iter().map(|(key, _)| key.to_string()).collect();
        let calls: Vec<_> = self.stage.aggr_expr().iter().map(|call| call.name()).collect();
        write!(f, "Grouping: keys=[{}], aggregates=[{}]", keys.join(", "), calls.join(", "))
    }
}

impl ExecutionPlan for GroupingExec {
    fn name(&self) -> &str {
        "Grouping"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stage.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.stage.children()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stage.apply_expressions(f)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let stage = replace_children_if_necessary(self.stage.clone(), children)?;
        let stage = stage
            .downcast_ref()
            .cloned()
            .ok_or_else(|| internal_datafusion_err!("not an aggregate"))?;
        Ok(Arc::new(Self::new(stage)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let memory =
            MemoryConsumer::new("Grouping").with_can_spill(true).register(context.memory_pool());
        let reducer =
            Reducer::new(self.stage.clone(), memory, context.session_config().batch_size())?;
        let input = Some(self.stage.input().execute(partition, context)?);
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let output = stream::try_unfold(
            (reducer, input, metrics),
            |(mut reducer, mut input, metrics)| async {
                while let (true, Some(rows)) = (reducer.output.is_empty(), &mut input) {
                    let batch = rows.try_next().await?;
                    let _timer = metrics.elapsed_compute().timer();
                    match batch {
                        Some(batch) => reducer.add(&batch)?,
                        None => {
                            input = None;
                            reducer.flush()?;
                        }
                    }
                }
                let next = reducer
                    .output
                    .pop_front()
                    .inspect(|batch| metrics.record_output(batch.num_rows()));
                Ok(next.map(|batch| (batch, (reducer, input, metrics))))
            },
        );
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
