//! Reads some row groups of one stripe: the tested columns first, and the rest only for survivors.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use foldhash::HashMap;
use skep_types::{Error, Result, Type};

use super::Rows;
use super::column::{Decoder, Selection};
use super::cursor::Cursor;
use super::piece::{Piece, kept, narrow, piece_of, positions};
use super::plan::Plan;
use super::prune::{Pruner, Verdict};
use super::span::Budget;
use super::stage::Stage;
use super::stripe::Stripe;
use crate::orc::bits::Bits;
use crate::orc::select::select;

/// After a batch was too large, this many smaller ones are read before a larger is tried.
const BATCHES_BEFORE_GROWING: usize = 8;

/// A few row groups of a file, which can be read independently of the others.
pub struct Split {
    plan: Arc<Plan>,
    pub(super) stripe: Arc<Stripe>,
    /// The position in the file of the stripe's first row.
    first_row: u64,
    /// Rows of the stripe, ascending. Each range lies within one row group.
    pub(super) groups: VecDeque<Range<u64>>,
    pub(super) row_count: u64,
    /// False if statistics show that the predicate holds for every row.
    needs_testing: bool,
    /// The rows to consider, if they were not known when it was planned.
    rows: Option<Rows>,
}

impl Split {
    pub(super) fn new(plan: Arc<Plan>, stripe: Arc<Stripe>, first_row: u64) -> Self {
        Self {
            plan,
            stripe,
            first_row,
            groups: VecDeque::new(),
            row_count: 0,
            needs_testing: false,
            rows: None,
        }
    }

    pub(super) fn push(&mut self, rows: Range<u64>, candidates: u64, all_match: bool) {
        self.groups.push_back(rows);
        self.row_count += candidates;
        self.needs_testing |= !all_match;
    }

    /// The most rows that it can give.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    /// Makes a split that was planned for all rows consider only `rows`.
    #[must_use]
    pub fn narrowed(self, rows: Rows) -> Self {
        debug_assert!(matches!(self.plan.read.rows, Rows::All));
        Self { rows: Some(rows), ..self }
    }

    /// Drops the row groups that a predicate has come to rule out since they were planned.
    fn prune_again(&mut self) {
        let (pruner, stride) = (Pruner::new(&self.plan), self.stripe.stride());
        let planned = self.groups.len();
        let numbers = self.groups.iter().map(|rows| (rows.start / stride) as usize);
        // Statistics that cannot be read rule nothing out.
        let mut verdicts =
            pruner.judge_groups(&self.stripe, numbers).unwrap_or_default().into_iter();
        self.groups.retain(|_| verdicts.next() != Some(Verdict::NoRow));
        if let Some(counters) = &self.plan.read.counters {
            let dropped = (planned - self.groups.len()) as u64;
            counters.row_groups_read.fetch_sub(dropped, Ordering::Relaxed);
            counters.row_groups_skipped.fetch_add(dropped, Ordering::Relaxed);
        }
    }

    /// Decodes the rows on the calling thread. No batch is empty, and none follows an error.
    pub fn read(mut self) -> impl Iterator<Item = Result<RecordBatch>> + Send + 'static {
        if self.plan.read.pruning && self.plan.read.predicate.tightens() {
            self.prune_again();
        }
        let end_row = self.groups.back().map_or(0, |rows| rows.end);
        Reader {
            end_group: end_row.div_ceil(self.stripe.stride()) as usize,
            batch_rows: self.plan.batch_rows,
            batches_since_cut: 0,

            cursors: HashMap::default(),
            split: self,
        }
    }
}

/// A field that is tested on its dictionary has a second cursor for that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Values,
    Codes,
}

/// What one batch has decoded.
struct Arrays {
    /// By position in the root. Each has just the rows of the current pieces.
    held: HashMap<usize, ArrayRef>,
    budget: Budget,
}

struct Reader {
    split: Split,
    end_group: usize,
    batch_rows: usize,
    batches_since_cut: usize,

    /// By position in the root.
    cursors: HashMap<(usize, Purpose), Cursor>,
}

impl Iterator for Reader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.split.groups.is_empty() {
            let unread = self.split.groups.clone();
            let pieces = self.take_pieces();
            let row_count = kept(&pieces);
            let budget = match row_count {
                1 => Budget::for_whole(&self.split.stripe.container),
                _ => Budget::for_batch(),
            };
            match self.read_batch(pieces, budget) {
                Ok(None) => {}
                Ok(Some(batch)) => {
                    self.batches_since_cut += 1;
                    if self.batches_since_cut.is_multiple_of(BATCHES_BEFORE_GROWING) {
                        self.batch_rows = self.split.plan.batch_rows.min(2 * self.batch_rows);
                    }
                    return Some(Ok(batch));
                }
                Err(Error::InvalidInput(_)) if row_count > 1 => {
                    (self.batch_rows, self.batches_since_cut) = (row_count / 2, 0);
                    self.split.groups = unread;
                    self.cursors.clear();
                }
                Err(error) => {
                    self.split.groups.clear();
                    let error = match error {
                        Error::InvalidInput(message) => Error::Corruption(message),
                        other => other,
                    };
                    return Some(Err(self.split.stripe.container.named(error)));
                }
            }
        }
        None
    }
}

impl Reader {
    /// The next rows that the read considers: at most `batch_rows` of them.
    fn take_pieces(&mut self) -> Vec<Piece> {
        let Split { plan, groups, first_row, rows: narrowed, .. } = &mut self.split;
        let wanted = narrowed.as_ref().unwrap_or(&plan.read.rows);
        let (mut pieces, mut room) = (Vec::new(), self.batch_rows);
        while let Some(group) = groups.front_mut() {
            let rows = group.start..group.end.min(group.start + self.batch_rows as u64);
            let piece = piece_of(wanted, *first_row, rows.clone());
            let Some(left) = room.checked_sub(piece.as_ref().map_or(0, |piece| piece.span.kept()))
            else {
                break;
            };
            room = left;
            pieces.extend(piece);
            group.start = rows.end;
            groups.pop_front_if(|group| group.is_empty());
        }
        pieces
    }

    fn read_field<T>(
        &mut self,
        (position, purpose): (usize, Purpose),
        pieces: &[Piece],
        decode: impl FnOnce(&mut Decoder, Selection) -> Result<T>,
    ) -> Result<T> {
        let Split { plan, stripe, groups, .. } = &self.split;
        let read = || {
            let mut cursor = match self.cursors.remove(&(position, purpose)) {
                Some(cursor) => cursor,
                None => Cursor::open(stripe, &plan.lineage(position), self.end_group)?,
            };
            let decoded = cursor.read(pieces, decode)?;
            // The buffers of a finished column are worth more to the next one.
            if !groups.is_empty() && !stripe.container.holdings.are_large() {
                self.cursors.insert((position, purpose), cursor);
            }
            Ok(decoded)
        };
        read().map_err(|error: Error| {
            error.at(format_args!("column `{}`", plan.fields()[position].name))
        })
    }

    fn array(
        &mut self,
        position: usize,
        pieces: &[Piece],
        arrays: &mut Arrays,
    ) -> Result<ArrayRef> {
        if let Some(array) = arrays.held.get(&position) {
            return Ok(array.clone());
        }
        let decode =
            |decoder: &mut Decoder, selection: Selection| decoder.read(selection, &arrays.budget);
        let array = self.read_field((position, Purpose::Values), pieces, decode)?;
        arrays.held.insert(position, array.clone());
        Ok(array)
    }

    /// A bit for each row of the pieces.
    fn test(&mut self, stage: &Stage, pieces: &[Piece], arrays: &mut Arrays) -> Result<Bits> {
        let plan = self.split.plan.clone();
        let evaluate = |arrays: Vec<ArrayRef>| {
            let fields = stage.tested.iter().map(|position| &plan.fields()[*position]);
            let columns =
                fields.zip(arrays).map(|(f, array)| (&f.name, unpadded(array, &f.data_type)));
            // A predicate that is not bound to these types must not pass for a batch too large.
            let passed = stage.predicate.evaluate(&RecordBatch::try_from_iter(columns)?);
            passed.map_err(|error| Error::unsupported(error.to_string()))
        };
        if let [position] = stage.tested[..]
            && let column = plan.column(position)
            && column.data_type.is_text()
            && let Some(entry_count) = self.split.stripe.footer()?.dictionary_size(column.id)
            && entry_count as usize <= kept(pieces) / 2
        {
            return self.read_field((position, Purpose::Codes), pieces, |decoder, selection| {
                decoder.test(selection, &|entries| evaluate(vec![entries]))
            });
        }
        let tested = stage.tested.iter().map(|position| self.array(*position, pieces, arrays));
        Ok(Bits::from(&evaluate(tested.collect::<Result<_>>()?)?))
    }

    fn costliest_first<'p>(&self, plan: &'p Plan) -> Result<Vec<&'p Stage>> {
        const PLAIN_TEXT_COST: u64 = 10;
        let footer = self.split.stripe.footer()?;
        let cost = |position: &usize| match plan.column(*position) {
            column if column.data_type.to_arrow().is_primitive() => 1,
            column if footer.dictionary_size(column.id).is_some() => 1,
            _ => PLAIN_TEXT_COST,
        };
        let mut stages: Vec<_> = plan.stages.iter().collect();
        stages.sort_by_cached_key(|stage| {
            stage.cost_of_failing_a_row(stage.tested.iter().map(cost).sum())
        });
        stages.reverse();
        Ok(stages)
    }

    fn read_batch(
        &mut self,
        mut pieces: Vec<Piece>,
        budget: Budget,
    ) -> Result<Option<RecordBatch>> {
        let plan = self.split.plan.clone();
        let mut arrays = Arrays { held: HashMap::default(), budget };
        let mut stages =
            if self.split.needs_testing { self.costliest_first(&plan)? } else { Vec::new() };
        while let Some(stage) = stages.pop().filter(|_| !pieces.is_empty()) {
            let passed = self.test(stage, &pieces, &mut arrays)?;
            arrays.held.retain(|position, _| {
                plan.output.contains(position)
                    || stages.iter().any(|later| later.tested.contains(position))
            });
            let passed_count = passed.count_ones();
            stage.record(passed.len(), passed_count);
            if passed_count < passed.len() {
                pieces = narrow(pieces, &passed);
                for array in arrays.held.values_mut() {
                    *array = select(array, &passed)?;
                }
            }
        }
        if pieces.is_empty() {
            return Ok(None);
        }
        let columns =
            plan.output.iter().map(|position| self.array(*position, &pieces, &mut arrays));
        let mut columns: Vec<ArrayRef> = columns.collect::<Result<_>>()?;
        columns.extend(plan.read.positions.then(|| positions(&pieces, self.split.first_row)));
        let options = RecordBatchOptions::new().with_row_count(Some(kept(&pieces)));
        Ok(Some(RecordBatch::try_new_with_options(plan.schema.clone(), columns, &options)?))
    }
}

fn unpadded(array: ArrayRef, data_type: &Type) -> ArrayRef {
    if !matches!(data_type, Type::Char(_)) {
        return array;
    }
    let texts = array.as_string::<i32>().iter();
    Arc::new(texts.map(|text| Some(text?.trim_end_matches(' '))).collect::<StringArray>())
}
