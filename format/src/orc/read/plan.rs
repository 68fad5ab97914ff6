//! Turns a read into splits: prunes stripes and row groups, and shares out the rest.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use roaring::RoaringTreemap;
use skep_types::{Error, Field, Predicate, Result, Type};

use super::prune::{Pruner, Verdict};
use super::stage::{Stage, stages};
use super::stripe::Stripe;
use super::{OrcFile, Split};
use crate::orc::proto;
use crate::orc::schema::Column;

/// A batch's columns together, and its rows. Each column then stays in the CPU's cache while it
/// passes from one kernel to the next.
const BATCH_BYTES: u64 = 8 << 20;
const MAX_BATCH_ROWS: u64 = 1 << 16;

/// Other writers' chunks span row groups, and each split expands its first and last anew.
const FOREIGN_BATCHES_PER_SPLIT: u64 = 4;

/// Even a few rows cost a chunk for each group that they lie in.
const MAX_SPLIT_GROUPS: usize = 64;

/// A read of at most one part in this many of a file's rows caches its chunks, unless the rows
/// lie in so many groups that they would only push each other out.
const SELECTIVE_SHARE: u64 = 16;
const MAX_SELECTIVE_GROUPS: usize = 256;

/// What to read from a file. The default is everything.
#[derive(Clone, Debug)]
pub struct Read {
    /// The positions that lead to the struct whose fields `columns` and `predicate` mean: none for
    /// the file itself.
    pub root: Vec<usize>,
    /// The fields to give, in this order. With none, batches carry only a row count.
    pub columns: Option<Vec<usize>>,
    /// The rows to give, exactly. It is bound to the root's fields. `CHAR` values are tested
    /// without their padding.
    pub predicate: Predicate,
    /// The rows to consider.
    pub rows: Rows,
    /// Adds a last `UInt64` column with each row's position in the file.
    pub positions: bool,
    /// Whether statistics and bloom filters are used. The answer is the same either way.
    pub pruning: bool,
    /// Where to count the work done.
    pub counters: Option<Arc<ReadCounters>>,
}

impl Default for Read {
    fn default() -> Self {
        Self {
            root: Vec::new(),
            columns: None,
            predicate: Predicate::TRUE,
            rows: Rows::All,
            positions: false,
            pruning: true,
            counters: None,
        }
    }
}

/// Rows, by their positions in a file.
#[derive(Clone, Debug, Default)]
pub enum Rows {
    /// Every row.
    #[default]
    All,
    /// These rows.
    Only(Arc<RoaringTreemap>),
    /// All but these rows.
    Except(Arc<RoaringTreemap>),
}

/// The runs of consecutive positions that `set` has within `range`.
pub fn runs_within(set: &RoaringTreemap, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    set.bitmaps().flat_map(move |(high, bitmap)| {
        let base = u64::from(high) << 32;
        let first = u32::try_from(range.start.saturating_sub(base)).ok();
        let last = range.end.checked_sub(base + 1).map(|last| last.min(u32::MAX.into()) as u32);
        let mut lows = first.zip(last).filter(|(a, b)| a <= b).map(|(a, b)| bitmap.range(a..=b));
        std::iter::from_fn(move || {
            let run = lows.as_mut()?.next_range()?;
            Some(base + u64::from(*run.start())..base + u64::from(*run.end()) + 1)
        })
    })
}

/// The work of reads. Stripes and row groups are counted when a read is planned.
#[derive(Debug, Default)]
pub struct ReadCounters {
    /// Stripes of which some rows are read.
    pub stripes_read: AtomicU64,
    /// Stripes of which none is.
    pub stripes_skipped: AtomicU64,
    /// Row groups of which some rows are read.
    pub row_groups_read: AtomicU64,
    /// Row groups of which none is, those of skipped stripes included.
    pub row_groups_skipped: AtomicU64,
    /// Stored bytes of stripes, not counting what the cache had.
    pub bytes_read: AtomicU64,
}

/// What all splits of a read share.
pub struct Plan {
    pub file: Arc<OrcFile>,
    pub read: Read,
    pub schema: SchemaRef,
    /// The positions, in the root, of the fields to give and of those that the predicate tests.
    pub output: Vec<usize>,
    pub tested: Vec<usize>,
    pub stages: Vec<Stage>,
    pub batch_rows: usize,
}

impl Plan {
    fn new(file: &Arc<OrcFile>, read: Read) -> Result<Self> {
        let missing =
            |what: String| file.container.named(Error::invalid(format!("it has no {what}")));
        let fields = file
            .fields_at(&read.root)
            .ok_or_else(|| missing(format!("struct at {:?}", read.root)))?;
        let output = read.columns.clone().unwrap_or_else(|| (0..fields.len()).collect());
        let field = |position: &usize| {
            fields
                .get(*position)
                .map(Field::to_arrow)
                .ok_or_else(|| missing(format!("column {position}")))
        };
        let mut schema: Vec<ArrowField> = output.iter().map(field).collect::<Result<_>>()?;
        schema.extend(
            read.positions.then(|| ArrowField::new("ROW__POSITION", DataType::UInt64, false)),
        );
        let position = |name: &str| {
            fields
                .iter()
                .position(|field| field.name == name)
                .ok_or_else(|| missing(format!("column `{name}`")))
        };
        let positions =
            |predicate: &Predicate| predicate.columns().into_iter().map(position).collect();
        let (tested, stages) = (positions(&read.predicate)?, stages(&read.predicate, positions)?);
        let schema = Arc::new(Schema::new(schema));
        let mut plan =
            Self { file: file.clone(), read, schema, output, tested, stages, batch_rows: 0 };
        plan.batch_rows = plan.rows_per_batch() as usize;
        Ok(plan)
    }

    pub fn fields(&self) -> &[Field] {
        self.file.fields_at(&self.read.root).unwrap_or_default()
    }

    /// The stored columns from the file's root down to the field at `position` of the read's root.
    pub fn lineage(&self, position: usize) -> Vec<Column<'_>> {
        let path = [&self.read.root[..], &[position]].concat();
        self.file.lineage(&path).expect("the plan checked its columns")
    }

    pub fn column(&self, position: usize) -> Column<'_> {
        self.lineage(position).pop().expect("a lineage ends in its column")
    }

    fn rows_per_batch(&self) -> u64 {
        let (footer, row_count) = (&self.file.container.footer, self.file.row_count());
        if row_count <= 1024 {
            return MAX_BATCH_ROWS;
        }
        let mut pending: Vec<Column> =
            self.output.iter().map(|position| self.column(*position)).collect();
        let mut total_bytes = 1_u64;
        while let Some(column) = pending.pop() {
            let statistics = footer.statistics.get(column.id as usize).cloned().unwrap_or_default();
            total_bytes =
                total_bytes.saturating_add(decoded_bytes(column.data_type, statistics, row_count));
            pending.extend(column.children());
        }
        let rows = (BATCH_BYTES / total_bytes.div_ceil(row_count)).clamp(1, MAX_BATCH_ROWS);
        match u64::from(footer.row_index_stride()) {
            stride @ 1.. if stride <= rows => rows / stride * stride,
            _ => rows,
        }
    }

    /// How many of the file's rows in `range` the read considers, at most.
    fn candidates(&self, range: Range<u64>) -> u64 {
        match &self.read.rows {
            Rows::Only(set) => set.range_cardinality(range),
            Rows::Except(set) if set.contains(range.start) && set.contains_range(range.clone()) => {
                0
            }
            _ => range.end - range.start,
        }
    }
}

/// About how much a column takes in Arrow, without its children.
fn decoded_bytes(data_type: &Type, statistics: bytes::Bytes, row_count: u64) -> u64 {
    let statistics: proto::ColumnStatistics = proto::decode(statistics, "").unwrap_or_default();
    let count = statistics.number_of_values().max(row_count);
    let total = statistics.string.and_then(|s| s.sum).or(statistics.binary.and_then(|b| b.sum));
    let width = match data_type {
        Type::Struct(_) => 0,
        _ if data_type.is_nested() || total.is_some() => 4,
        _ => data_type.to_arrow().primitive_width().unwrap_or(16),
    };
    count.saturating_mul(width as u64).saturating_add(total.unwrap_or(0).unsigned_abs())
}

impl OrcFile {
    /// Prunes the file, and gives the rest as splits, in the file's order.
    pub fn plan(self: &Arc<Self>, read: Read) -> Result<Vec<Split>> {
        let plan = Arc::new(Plan::new(self, read)?);
        let splits = splits(&plan).map_err(|error| self.container.named(error))?;
        let row_count: u64 = splits.iter().map(Split::row_count).sum();
        let few_rows = (self.row_count() / SELECTIVE_SHARE)
            .max(self.container.footer.row_index_stride().into());
        let group_count: usize = splits.iter().map(|split| split.groups.len()).sum();
        let is_selective = row_count <= few_rows && group_count <= MAX_SELECTIVE_GROUPS;
        for split in &splits {
            split.stripe.is_selective.get_or_init(|| is_selective);
        }
        Ok(splits)
    }
}

fn splits(plan: &Arc<Plan>) -> Result<Vec<Split>> {
    let container = &plan.file.container;
    let pruner = Pruner::new(plan);
    let batches = if container.is_own() { 1 } else { FOREIGN_BATCHES_PER_SPLIT };
    let (mut splits, mut first_row) = (Vec::<Split>::new(), 0);
    for number in 0..container.footer.stripes.len() {
        let stripe = Stripe::new(container, number, plan.read.counters.clone());
        let (stride, row_count) = (stripe.stride(), stripe.row_count());
        let rows = |group: usize| group as u64 * stride..row_count.min((group as u64 + 1) * stride);
        let in_file = |rows: Range<u64>| first_row + rows.start..first_row + rows.end;
        let verdicts = match row_count > 0 && plan.candidates(in_file(0..row_count)) > 0 {
            true => pruner.groups(&stripe, number)?,
            false => Vec::new(),
        };
        let (first_split, mut groups_read) = (splits.len(), 0);
        for (group, verdict) in
            verdicts.into_iter().enumerate().filter(|(_, v)| *v != Verdict::NoRow)
        {
            let candidates = plan.candidates(in_file(rows(group)));
            if candidates == 0 {
                continue;
            }
            let has_room = |split: &Split| {
                split.row_count + candidates <= batches * plan.batch_rows as u64
                    && split.groups.len() < MAX_SPLIT_GROUPS
            };
            if !splits[first_split..].last().is_some_and(has_room) {
                splits.push(Split::new(plan.clone(), stripe.clone(), first_row));
            }
            let last = splits.len() - 1;
            splits[last].push(rows(group), candidates, verdict == Verdict::EveryRow);
            groups_read += 1;
        }
        if let Some(counters) = &plan.read.counters {
            let stripes =
                if groups_read > 0 { &counters.stripes_read } else { &counters.stripes_skipped };
            stripes.fetch_add(1, Ordering::Relaxed);
            counters.row_groups_read.fetch_add(groups_read, Ordering::Relaxed);
            counters
                .row_groups_skipped
                .fetch_add(stripe.group_count() as u64 - groups_read, Ordering::Relaxed);
        }
        first_row += row_count;
    }
    Ok(splits)
}
