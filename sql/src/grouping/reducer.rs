//! One thread's share of the first stage.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;

use super::keys::{Layout, PackedGroups, steps};

/// If nearly all of this many rows had a group to themselves, the rest are passed on as they are.
const TRIAL_ROWS: usize = 100_000;
/// Groups are numbered in 32 bits, and their keys must fit one array.
const MAX_HELD_BYTES: usize = 1 << 30;

type Accumulators = Vec<Box<dyn GroupsAccumulator>>;

enum Groups {
    Packed(PackedGroups),
    General(Box<dyn GroupValues>),
    /// Each row is a group.
    Bypassed,
}

pub(super) struct Reducer {
    stage: Arc<AggregateExec>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    arguments: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    groups: Groups,
    accumulators: Accumulators,
    /// The group of each row of a batch.
    row_groups: Vec<usize>,
    /// The rows that the held groups stand for.
    held_rows: usize,
    memory: MemoryReservation,
    batch_rows: usize,
    /// Keys and states for the next stage.
    pub output: VecDeque<RecordBatch>,
}

impl Reducer {
    pub(super) fn new(
        stage: Arc<AggregateExec>,
        memory: MemoryReservation,
        batch_rows: usize,
    ) -> Result<Self> {
        let (keys, schema) = (stage.group_expr().input_exprs(), stage.schema());
        let layout = Layout::of(schema.fields()[..keys.len()].iter().map(|key| key.data_type()));
        Ok(Self {
            groups: layout.map_or_else(
                || general(&stage),
                |layout| Ok(Groups::Packed(PackedGroups::new(layout))),
            )?,
            keys,
            arguments: stage.aggr_expr().iter().map(|call| call.expressions()).collect(),
            accumulators: accumulators(&stage)?,
            stage,
            row_groups: Vec::new(),
            held_rows: 0,
            memory,
            batch_rows,
            output: VecDeque::new(),
        })
    }

    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        let arguments =
            self.arguments.iter().map(|arguments| evaluate_expressions_to_arrays(arguments, batch));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        if let Some(keys) = steps(&keys, &mut self.row_groups)? {
            let mut accumulators = accumulators(&self.stage)?;
            update(&mut accumulators, &arguments, &self.row_groups, keys[0].len())?;
            return self.emit(keys, states(&mut accumulators)?);
        }
        let Some((count, key_bytes)) = self.intern(&keys)? else {
            let each = self.accumulators.iter().zip(&arguments);
            let states =
                each.map(|(accumulator, arguments)| accumulator.convert_to_state(arguments, None));
            return self.emit(keys, states.collect::<Result<_>>()?);
        };
        update(&mut self.accumulators, &arguments, &self.row_groups, count)?;
        self.held_rows += batch.num_rows();
        let size_bytes =
            key_bytes + self.accumulators.iter().map(|held| held.size()).sum::<usize>();
        if self.held_rows >= TRIAL_ROWS && count > self.held_rows / 5 * 4 {
            self.flush()?;
            self.groups = Groups::Bypassed;
        } else if size_bytes > MAX_HELD_BYTES || self.memory.try_resize(size_bytes).is_err() {
            self.flush()?;
        }
        Ok(())
    }

    /// Finds each row's group, and gives the number of groups and the size of their keys.
    fn intern(&mut self, keys: &[ArrayRef]) -> Result<Option<(usize, usize)>> {
        match &mut self.groups {
            Groups::Packed(groups) => {
                if groups.intern(keys, &mut self.row_groups)? {
                    return Ok(Some((groups.len(), groups.size_bytes())));
                }
                self.flush()?;
                self.groups = general(&self.stage)?;
                self.intern(keys)
            }
            Groups::General(groups) => {
                groups.intern(keys, &mut self.row_groups)?;
                Ok(Some((groups.len(), groups.size())))
            }
            Groups::Bypassed => Ok(None),
        }
    }

    /// Moves the groups that are held to the output.
    pub(super) fn flush(&mut self) -> Result<()> {
        let keys = match &mut self.groups {
            Groups::Packed(groups) if groups.len() > 0 => groups.take()?,
            Groups::General(groups) if !groups.is_empty() => {
                let keys = groups.emit(EmitTo::All)?;
                self.groups = general(&self.stage)?;
                keys
            }
            _ => return Ok(()),
        };
        let states =
            states(&mut std::mem::replace(&mut self.accumulators, accumulators(&self.stage)?))?;
        self.held_rows = 0;
        self.memory.free();
        self.emit(keys, states)
    }

    fn emit(&mut self, mut columns: Vec<ArrayRef>, states: Vec<Vec<ArrayRef>>) -> Result<()> {
        columns.extend(states.into_iter().flatten());
        let all = RecordBatch::try_new(self.stage.schema(), columns)?;
        for start in (0..all.num_rows()).step_by(self.batch_rows) {
            self.output.push_back(all.slice(start, self.batch_rows.min(all.num_rows() - start)));
        }
        Ok(())
    }
}

fn general(stage: &AggregateExec) -> Result<Groups> {
    let keys = stage.group_expr().group_schema(&stage.input().schema())?;
    new_group_values(keys, &GroupClustering::None).map(Groups::General)
}

fn accumulators(stage: &AggregateExec) -> Result<Accumulators> {
    stage.aggr_expr().iter().map(|call| call.create_groups_accumulator()).collect()
}

fn update(
    accumulators: &mut Accumulators,
    arguments: &[Vec<ArrayRef>],
    groups: &[usize],
    count: usize,
) -> Result<()> {
    let mut each = accumulators.iter_mut().zip(arguments);
    each.try_for_each(|(accumulator, arguments)| {
        accumulator.update_batch(arguments, groups, None, count)
    })
}

fn states(accumulators: &mut Accumulators) -> Result<Vec<Vec<ArrayRef>>> {
    accumulators.iter_mut().map(|accumulator| accumulator.state(EmitTo::All)).collect()
}
