//! Runs DataFusion's hash join over streams, with a build side that was already found to fit.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, Result};
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    EmptyRecordBatchStream, ExecutionPlan, Partitioning, execute_stream_partitioned,
};
use futures::{Stream, TryStreamExt, stream};
use parking_lot::Mutex;
use skep::batch_bytes;

use super::Plan;

/// What the hash table needs for each row.
pub(super) const TABLE_BYTES_PER_ROW: usize = 40;

/// The memory that joining needs for a batch of the build side, which it copies once.
pub(super) fn cost_bytes(batch: &RecordBatch) -> usize {
    2 * batch_bytes(batch) + TABLE_BYTES_PER_ROW * batch.num_rows()
}

/// Reads `rows` until `has_room` refuses a batch, which is the last. Says whether that never happened.
pub(super) async fn gather(
    rows: &mut SendableRecordBatchStream,
    mut has_room: impl FnMut(&RecordBatch) -> bool,
) -> Result<(Vec<RecordBatch>, bool)> {
    let mut batches = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        let fits = has_room(&batch);
        batches.push(batch);
        if !fits {
            return Ok((batches, false));
        }
    }
    Ok((batches, true))
}

pub(super) fn sendable(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// The same join with its sides exchanged, if there is one.
pub(super) fn swapped(join: &HashJoinExec) -> Option<Arc<HashJoinExec>> {
    let is_anti = matches!(join.join_type(), JoinType::LeftAnti | JoinType::RightAnti);
    if !join.join_type().supports_swap() || join.null_aware && !is_anti {
        return None;
    }
    // With a projection of its own, it needs no other operator to keep the order of its columns.
    let projected = join.with_projection(Some((0..join.schema().fields().len()).collect())).ok()?;
    let swapped = projected.swap_inputs(PartitionMode::CollectLeft).ok()?;
    swapped.downcast_ref::<HashJoinExec>()?.builder().build().ok().map(Arc::new)
}

/// The join of `build` with all of `probes`, as one stream for each of them, and its operator.
pub(super) fn run(
    join: &HashJoinExec,
    mode: PartitionMode,
    build: Vec<RecordBatch>,
    probes: Vec<SendableRecordBatchStream>,
    context: &TaskContext,
) -> Result<(Vec<SendableRecordBatchStream>, Plan)> {
    let (build_schema, count) = (join.left().schema(), probes.len());
    let build = sendable(build_schema.clone(), stream::iter(build.into_iter().map(Ok)));
    let mut sides = vec![fed(build_schema, vec![build])?, fed(join.right().schema(), probes)?];
    if mode == PartitionMode::Partitioned {
        let keys: (Vec<_>, Vec<_>) = join.on().iter().cloned().unzip();
        for (side, keys) in sides.iter_mut().zip([keys.0, keys.1]) {
            *side =
                Arc::new(RepartitionExec::try_new(side.clone(), Partitioning::Hash(keys, count))?);
        }
    }
    let operator = join
        .builder()
        .reset_state()
        .with_partition_mode(mode)
        .with_new_children(sides)?
        .build_exec()?;
    // Its memory was reserved by the caller.
    let environment = RuntimeEnv {
        memory_pool: Arc::new(UnboundedMemoryPool::default()),
        ..(*context.runtime_env()).clone()
    };
    let (config, (scalar, higher_order, aggregate, window)) =
        (context.session_config().clone(), Default::default());
    let context = TaskContext::new(
        None,
        String::new(),
        config,
        scalar,
        higher_order,
        aggregate,
        window,
        Arc::new(environment),
    );
    Ok((execute_stream_partitioned(operator.clone(), Arc::new(context))?, operator))
}

/// An operator whose partitions give these streams.
fn fed(schema: SchemaRef, streams: Vec<SendableRecordBatchStream>) -> Result<Plan> {
    let feeds =
        streams.into_iter().map(|rows| Arc::new(Feed(schema.clone(), Mutex::new(Some(rows)))) as _);
    Ok(Arc::new(StreamingTableExec::try_new(
        schema.clone(),
        feeds.collect(),
        None,
        [],
        false,
        None,
    )?))
}

struct Feed(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.1
            .lock()
            .take()
            .unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(self.0.clone())))
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Feed")
    }
}
