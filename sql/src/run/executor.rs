//! Runs DataFusion's operators on threads of our own, behind a blocking iterator.
//!
//! The caller only ever waits on a plain channel, so it may itself be inside any async runtime.

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result as PlanResult};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use skep::{CancelToken, Error, Result, Warehouse};
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use super::memory::OperatorMemory;
use super::spill::SpillDirectory;
use crate::error::{carried, cause};
use crate::functions;
use crate::grouping::PlanGrouping;
use crate::join::PlanJoins;
use crate::plan::{analyzer_rules, options};

const BYTES_PER_BATCH_ROW: usize = 8 << 10;
const CANCEL_POLL: Duration = Duration::from_millis(20);
/// Plans and expressions are walked by recursion, to the depth that the parser allows.
const STACK_BYTES: usize = 32 << 20;

pub(crate) struct Executor {
    state: SessionState,
    /// Operators get half of the memory limit. The engine's writers and caches need the rest.
    budget_bytes: usize,
    threads: usize,
    runtime: OnceLock<std::result::Result<Runtime, Error>>,
    process: u32,
}

impl Executor {
    pub(crate) fn new(warehouse: &Warehouse) -> PlanResult<Self> {
        let (threads, budget_bytes) = (warehouse.threads(), warehouse.memory_limit() / 2);
        let mut config =
            SessionConfig::from(options().as_ref().clone()).with_target_partitions(threads);
        let execution = &mut config.options_mut().execution;
        execution.sort_spill_reservation_bytes =
            execution.sort_spill_reservation_bytes.min(budget_bytes / threads / 16);
        // Under a low limit, smaller batches leave room for the several that each operator holds.
        let batch_rows = (budget_bytes / threads / BYTES_PER_BATCH_ROW).clamp(256, 8192);
        let config = config.with_batch_size(batch_rows);
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(OperatorMemory::new(budget_bytes, threads)))
            .with_disk_manager_builder(DiskManagerBuilder::default().with_temp_file_factory(
                Arc::new(SpillDirectory(warehouse.spill_directory().into())),
            ))
            .build_arc()?;
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(environment)
            .with_analyzer_rules(analyzer_rules())
            .with_physical_optimizer_rules(physical_rules())
            .with_aggregate_functions(functions::used_by_optimizer())
            .build();
        Ok(Self {
            state,
            budget_bytes,
            threads,
            runtime: OnceLock::new(),
            process: std::process::id(),
        })
    }

    pub(crate) fn state(&self) -> &SessionState {
        &self.state
    }

    pub(crate) fn budget_bytes(&self) -> usize {
        self.budget_bytes
    }

    /// The batches of an optimized plan.
    pub(crate) fn run(
        self: &Arc<Self>,
        plan: Arc<LogicalPlan>,
        cancel: CancelToken,
    ) -> Result<Stream> {
        let executor = self.clone();
        let first = self.spawn(async move {
            let operators = executor.operators(&plan).await?;
            step(execute_stream(operators, executor.state.task_ctx())?).await
        })?;
        Ok(Stream { executor: self.clone(), cancel, next: Some(first) })
    }

    /// The operators of an optimized plan, one a line. To `analyze` is to run them first.
    pub(crate) fn explain(
        self: &Arc<Self>,
        plan: LogicalPlan,
        analyze: bool,
        cancel: &CancelToken,
    ) -> Result<String> {
        let executor = self.clone();
        let explained = self.spawn(async move {
            let operators = executor.operators(&plan).await?;
            if !analyze {
                return Ok(DisplayableExecutionPlan::new(operators.as_ref())
                    .indent(false)
                    .to_string());
            }
            let mut batches = execute_stream(operators.clone(), executor.state.task_ctx())?;
            while batches.next().await.transpose()?.is_some() {}
            let shown = ["output_rows", "elapsed_compute", "spilled_bytes"].map(String::from);
            let display = DisplayableExecutionPlan::with_metrics(operators.as_ref());
            Ok(display.set_metric_names(shown.into()).indent(false).to_string())
        })?;
        explained.wait(cancel).map_err(cause)
    }

    async fn operators(&self, plan: &LogicalPlan) -> PlanResult<Arc<dyn ExecutionPlan>> {
        self.state.query_planner().create_physical_plan(plan, &self.state).await
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = PlanResult<T>> + Send + 'static,
    ) -> Result<Pending<T>> {
        if std::process::id() != self.process {
            return Err(Error::invalid("this session belongs to the parent process; connect anew"));
        }
        let runtime = self.runtime.get_or_init(|| {
            let mut builder = Builder::new_multi_thread();
            builder
                .worker_threads(self.threads)
                .thread_name("skep-sql")
                .thread_stack_size(STACK_BYTES);
            let built = builder.enable_time().build();
            built.map_err(|source| Error::Io {
                action: "start threads".into(),
                source: source.into(),
            })
        });
        let (sender, result) = sync_channel(1);
        let task = runtime
            .as_ref()
            .map_err(Error::clone)?
            .spawn(async move { sender.send(work.await).is_ok() });
        Ok(Pending { result, task: task.abort_handle() })
    }
}

/// DataFusion's rules and ours. Joins are planned before it would pick their sides.
fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    let place = rules.iter().take_while(|rule| rule.name() != "join_selection").count();
    rules.insert(place, Arc::new(PlanJoins));
    rules.push(Arc::new(PlanGrouping));
    rules
}

impl Drop for Executor {
    fn drop(&mut self) {
        match self.runtime.take() {
            // A plain drop would wait for the threads, which panics inside another runtime.
            Some(Ok(runtime)) if std::process::id() == self.process => {
                runtime.shutdown_background()
            }
            // A forked child has none of the threads, and their locks may be held for good.
            inherited => std::mem::forget(inherited),
        }
    }
}

/// A task's result. Dropping it stops the task.
struct Pending<T> {
    result: Receiver<PlanResult<T>>,
    task: AbortHandle,
}

impl<T> Pending<T> {
    fn wait(self, cancel: &CancelToken) -> PlanResult<T> {
        loop {
            cancel.check().map_err(carried)?;
            match self.result.recv_timeout(CANCEL_POLL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(DataFusionError::Execution(
                        "the query failed inside DataFusion".into(),
                    ));
                }
            }
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

type Step = Option<(RecordBatch, SendableRecordBatchStream)>;

async fn step(mut batches: SendableRecordBatchStream) -> PlanResult<Step> {
    Ok(batches.next().await.transpose()?.map(|batch| (batch, batches)))
}

/// Works one batch ahead of its reader.
pub(crate) struct Stream {
    executor: Arc<Executor>,
    cancel: CancelToken,
    next: Option<Pending<Step>>,
}

impl Stream {
    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        let Some(next) = self.next.take() else { return Ok(None) };
        let Some((batch, rest)) = next.wait(&self.cancel).map_err(cause)? else { return Ok(None) };
        self.next = Some(self.executor.spawn(step(rest))?);
        Ok(Some(batch))
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
