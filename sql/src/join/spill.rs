//! Joins two sides that do not fit in memory.
//!
//! Both are scattered into piles on disk by the hash of their keys, and each pair of piles is joined
//! by itself, after more scattering if need be. Where hashing cannot help, as with one very common key
//! or with NOT IN, one pile is joined a block at a time with the whole of the other.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{DataFusionError, JoinType, Result};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan, SpillManager};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::hash::{self, cost_bytes, gather, sendable, swapped};

const PILES: usize = 32;
const MAX_LEVELS: u64 = 3;
/// Rows are scattered this much at a time, so that each pile's share makes a batch worth writing.
const SCATTER_BYTES: usize = 16 << 20;

type Rows = BoxStream<'static, Result<RecordBatch>>;

/// Rows of one side, on disk.
#[derive(Clone)]
struct Pile {
    manager: SpillManager,
    file: Option<Arc<dyn SpillFile>>,
    cost_bytes: usize,
}

impl Pile {
    fn read(&self) -> Result<SendableRecordBatchStream> {
        match &self.file {
            Some(file) => self.manager.read_spill_as_stream_unbuffered(file.clone(), None),
            None => Ok(Box::pin(EmptyRecordBatchStream::new(self.manager.schema().clone()))),
        }
    }
}

pub(super) struct Spilling {
    pub join: Arc<HashJoinExec>,
    pub context: Arc<TaskContext>,
    pub metrics: SpillMetrics,
    /// What each stream of the result may hold.
    pub room_bytes: usize,
}

impl Spilling {
    /// Reads both sides, and gives the result as `count` streams.
    pub(super) async fn run(
        self,
        sides: [SendableRecordBatchStream; 2],
        count: usize,
    ) -> Result<Vec<SendableRecordBatchStream>> {
        let pairs = Arc::new(Mutex::new(self.scatter_both(sides, 0).await?));
        let spilling = Arc::new(self);
        let streams = (0..count).map(|_| {
            let (pairs, spilling, schema) =
                (pairs.clone(), spilling.clone(), spilling.join.schema());
            let taken = stream::iter(std::iter::from_fn(move || pairs.lock().pop()));
            sendable(schema, taken.flat_map(move |pair| spilling.clone().join_piles(pair, 1)))
        });
        Ok(streams.collect())
    }

    async fn scatter_both(
        &self,
        [build, probe]: [SendableRecordBatchStream; 2],
        level: u64,
    ) -> Result<Vec<[Pile; 2]>> {
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = self.join.on().iter().cloned().unzip();
        let build = self.scatter(build, &build_keys, level).await?;
        let probe = self.scatter(probe, &probe_keys, level).await?;
        Ok(build.into_iter().zip(probe).map(<[Pile; 2]>::from).collect())
    }

    async fn scatter(
        &self,
        mut rows: SendableRecordBatchStream,
        keys: &[Arc<dyn PhysicalExpr>],
        level: u64,
    ) -> Result<Vec<Pile>> {
        // For NOT IN, a NULL on one side concerns every row of the other.
        let count = if self.join.null_aware { 1 } else { PILES };
        let manager =
            SpillManager::new(self.context.runtime_env(), self.metrics.clone(), rows.schema());
        let piles = (0..count).map(|_| Ok((manager.create_in_progress_file("a join")?, 0)));
        let mut piles = piles.collect::<Result<Vec<_>>>()?;
        let mut is_done = false;
        while !is_done {
            let batches;
            (batches, is_done) =
                gather(&mut rows, within(SCATTER_BYTES.min(self.room_bytes / 2))).await?;
            let batch = concat_batches(manager.schema(), &batches)?;
            drop(batches);
            let (keys, mut hashes) =
                (evaluate_expressions_to_arrays(keys, &batch)?, vec![0; batch.num_rows()]);
            create_hashes(&keys, &RandomState::with_seed(level + 1), &mut hashes)?;
            let mut shares = vec![Vec::new(); count];
            (0..)
                .zip(hashes)
                .for_each(|(row, hash)| shares[(hash >> 32) as usize % count].push(row));
            for ((file, cost), share) in
                piles.iter_mut().zip(shares).filter(|(_, share)| !share.is_empty())
            {
                let share = take_record_batch(&batch, &UInt32Array::from(share))?;
                *cost += cost_bytes(&share);
                file.append_batch(&share)?;
            }
        }
        let finished = piles.into_iter().map(|(mut file, cost_bytes)| {
            Ok(Pile { manager: manager.clone(), file: file.finish()?, cost_bytes })
        });
        finished.collect()
    }

    fn join_piles(self: Arc<Self>, [build, probe]: [Pile; 2], level: u64) -> Rows {
        let smaller_bytes = build.cost_bytes.min(probe.cost_bytes);
        later(async move {
            if smaller_bytes <= self.room_bytes || level >= MAX_LEVELS || self.join.null_aware {
                return self.join_whole(build, probe);
            }
            let pairs = self.scatter_both([build.read()?, probe.read()?], level).await?;
            let joined = stream::iter(pairs).flat_map(move |pair| {
                let has_shrunk = pair[0].cost_bytes.min(pair[1].cost_bytes) < smaller_bytes / 2;
                self.clone().join_piles(pair, if has_shrunk { level + 1 } else { MAX_LEVELS })
            });
            Ok(joined.boxed())
        })
    }

    fn join_whole(self: &Arc<Self>, build: Pile, probe: Pile) -> Result<Rows> {
        use JoinType::*;
        let join = &self.join;
        // Blocks of the build side can be joined one by one unless the probe's rows need to know
        // whether any block matched them.
        let can_join = |join: &HashJoinExec, build: &Pile| {
            build.cost_bytes <= self.room_bytes
                || matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark)
        };
        let other_way = swapped(join).map(|swapped| (swapped, &probe, &build));
        let ways = [(join.clone(), &build, &probe)].into_iter().chain(other_way);
        let ways = ways.filter(|(join, build, _)| can_join(join, build));
        if let Some((join, build, probe)) = ways.min_by_key(|(_, build, _)| build.cost_bytes) {
            return self.join_blocks(join, build, probe.clone());
        }

        // A full join is a left join, and the right rows that match nothing.
        let as_type = |join_type| join.builder().with_type(join_type);
        let anti = swapped(&as_type(RightAnti).with_projection(None).build()?)
            .filter(|_| *join.join_type() == Full);
        let anti =
            anti.ok_or_else(|| DataFusionError::ResourcesExhausted("a join cannot spill".into()))?;
        let (schema, full) = (join.schema(), join.clone());
        let left = self.join_blocks(Arc::new(as_type(Left).build()?), &build, probe.clone())?;
        let left = left.map(move |batch| {
            batch.and_then(|batch| labelled(&schema, batch.columns().into(), &batch))
        });
        let right = self.join_blocks(anti, &probe, build)?.map(move |batch| padded(&full, &batch?));
        Ok(left.chain(right).boxed())
    }

    fn join_blocks(
        self: &Arc<Self>,
        join: Arc<HashJoinExec>,
        build: &Pile,
        probe: Pile,
    ) -> Result<Rows> {
        let (context, room_bytes) = (self.context.clone(), self.room_bytes);
        let blocks = stream::try_unfold(Some(build.read()?), move |rest| async move {
            let Some(mut rest) = rest else { return Ok::<_, DataFusionError>(None) };
            let (block, is_last) = gather(&mut rest, within(room_bytes)).await?;
            Ok(Some((block, (!is_last).then_some(rest))))
        });
        let joined = blocks.map(move |block| {
            let probes = vec![probe.read()?];
            let (streams, _) =
                hash::run(&join, PartitionMode::CollectLeft, block?, probes, &context)?;
            Ok::<_, DataFusionError>(stream::iter(streams).flatten())
        });
        Ok(joined.try_flatten().boxed())
    }
}

fn later(rows: impl Future<Output = Result<Rows>> + Send + 'static) -> Rows {
    stream::once(rows).try_flatten().boxed()
}

/// Has room for batches until they cost more than `room_bytes`.
fn within(room_bytes: usize) -> impl FnMut(&RecordBatch) -> bool {
    let mut used_bytes = 0;
    move |batch| {
        used_bytes += cost_bytes(batch);
        used_bytes <= room_bytes
    }
}

/// Rows of the right side of a full join, as rows of its result.
fn padded(join: &HashJoinExec, right: &RecordBatch) -> Result<RecordBatch> {
    let left = join.left().schema();
    let nulls =
        left.fields().iter().map(|field| new_null_array(field.data_type(), right.num_rows()));
    let mut columns: Vec<_> = nulls.chain(right.columns().iter().cloned()).collect();
    if let Some(picked) = &join.projection {
        columns = picked.iter().map(|at| columns[*at].clone()).collect();
    }
    labelled(&join.schema(), columns, right)
}

fn labelled(schema: &SchemaRef, columns: Vec<ArrayRef>, like: &RecordBatch) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(like.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
