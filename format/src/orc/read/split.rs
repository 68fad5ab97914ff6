//! Reads some row groups of one stripe: the tested columns first, and the rest only for survivors.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, UInt64Array,
};
use arrow::compute::filter;
use foldhash::HashMap;
use skep_types::{Error, Result, Type};

use super::bytes::BitRuns;
use super::column::{Decoder, Opener, Selection};
use super::plan::{Plan, Rows, runs_within};
use super::span::{Keep, Limits, Span, push_span};
use super::stripe::Stripe;
use crate::orc::bits::Bits;
use crate::orc::kernels::compact;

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

    /// Decodes the rows on the calling thread. No batch is empty, and none follows an error.
    pub fn read(self) -> impl Iterator<Item = Result<RecordBatch>> + Send + 'static {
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

/// Wanted rows within one row group. The first and the last are kept.
struct Piece {
    start: u64,
    span: Span,
}

impl Piece {
    /// The rows from `start` on that `mask` keeps, if there are any.
    fn masked(start: u64, mask: &Bits) -> Option<Self> {
        let extent = mask.extent()?;
        let keep = match mask.count_ones() == extent.len() {
            true => Keep::All,
            false => Keep::Some(mask.slice(extent.clone())),
        };
        Some(Self {
            start: start + extent.start as u64,
            span: Span { seek: None, len: extent.len(), keep },
        })
    }
}

fn kept(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.span.kept()).sum()
}

/// One field of the root, and how far into the stripe it has been read.
struct Cursor {
    /// The `PRESENT` streams of the structs around it.
    outer: Vec<BitRuns>,
    decoder: Box<Decoder>,
    row: u64,
    can_seek: bool,
}

impl Cursor {
    fn open(split: &Split, position: usize, end_group: usize) -> Result<Self> {
        let mut opener = Opener::new(&split.stripe, end_group)?;
        let lineage = split.plan.lineage(position);
        let (column, structs) = (lineage[lineage.len() - 1], &lineage[..lineage.len() - 1]);
        let mut outer = Vec::new();
        for column in structs {
            outer.extend(opener.enter(column.id)?);
        }
        let decoder = Decoder::open(&mut opener, column, &column.data_type.to_arrow())?;
        opener.leave();
        Ok(Self { outer, decoder, row: 0, can_seek: opener.can_seek })
    }

    /// `pieces` lie at or after the cursor.
    fn read(&mut self, pieces: &[Piece], stride: u64, limits: Limits) -> Result<ArrayRef> {
        let mut spans = Vec::with_capacity(2 * pieces.len());
        for Piece { start, span } in pieces {
            let group = start / stride;
            let seek = (self.can_seek && group * stride > self.row).then_some(group as usize);
            let from = if seek.is_some() { group * stride } else { self.row };
            push_span(&mut spans, Span { seek, len: (start - from) as usize, keep: Keep::None });
            push_span(&mut spans, span.clone());
            self.row = start + span.len as u64;
        }
        let mut selection = Selection::new(&spans);
        for present in &mut self.outer {
            selection.narrow(present)?;
        }
        self.decoder.read(selection, limits)
    }
}

struct Reader {
    split: Split,
    end_group: usize,
    batch_rows: usize,
    batches_since_cut: usize,
    /// By position in the root.
    cursors: HashMap<usize, Cursor>,
}

impl Iterator for Reader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.split.groups.is_empty() {
            let unread = self.split.groups.clone();
            let pieces = self.take_pieces();
            let row_count = kept(&pieces);
            match self.read_batch(pieces, if row_count > 1 { Limits::BATCH } else { Limits::ROW }) {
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
        let Split { plan, groups, first_row, .. } = &mut self.split;
        let (mut pieces, mut room) = (Vec::new(), self.batch_rows);
        while let Some(group) = groups.front_mut() {
            let rows = group.start..group.end.min(group.start + self.batch_rows as u64);
            let piece = piece_of(&plan.read.rows, *first_row, rows.clone());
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

    fn read_field(
        &mut self,
        position: usize,
        pieces: &[Piece],
        limits: Limits,
    ) -> Result<ArrayRef> {
        let split = &self.split;
        let mut read = || {
            let mut cursor = match self.cursors.remove(&position) {
                Some(cursor) => cursor,
                None => Cursor::open(split, position, self.end_group)?,
            };
            let array = cursor.read(pieces, split.stripe.stride(), limits)?;
            // The buffers of a finished column are worth more to the next one.
            if !split.groups.is_empty() {
                self.cursors.insert(position, cursor);
            }
            Ok(array)
        };
        read().map_err(|error: Error| {
            error.at(format_args!("column `{}`", split.plan.fields()[position].name))
        })
    }

    fn read_batch(
        &mut self,
        mut pieces: Vec<Piece>,
        limits: Limits,
    ) -> Result<Option<RecordBatch>> {
        let plan = self.split.plan.clone();
        let mut arrays = HashMap::<usize, ArrayRef>::default();
        if self.split.needs_testing && !pieces.is_empty() {
            let mut tested = Vec::with_capacity(plan.tested.len());
            for position in &plan.tested {
                let (field, array) =
                    (&plan.fields()[*position], self.read_field(*position, &pieces, limits)?);
                tested.push((&field.name, unpadded(&array, &field.data_type)));
                arrays.extend(plan.output.contains(position).then_some((*position, array)));
            }
            let passed = plan.read.predicate.evaluate(&RecordBatch::try_from_iter(tested)?)?;
            pieces = narrow(pieces, &Bits::from(&passed));
            let passed = BooleanArray::from(passed);
            for array in arrays.values_mut() {
                *array = filter(array, &passed)?;
            }
        }
        if pieces.is_empty() {
            return Ok(None);
        }
        let mut columns = Vec::with_capacity(plan.schema.fields().len());
        for position in &plan.output {
            if !arrays.contains_key(position) {
                arrays.insert(*position, self.read_field(*position, &pieces, limits)?);
            }
            columns.push(arrays[position].clone());
        }
        columns.extend(plan.read.positions.then(|| positions(&pieces, self.split.first_row)));
        let options = RecordBatchOptions::new().with_row_count(Some(kept(&pieces)));
        Ok(Some(RecordBatch::try_new_with_options(plan.schema.clone(), columns, &options)?))
    }
}

/// Those of a stripe's `rows` that `wanted` has.
fn piece_of(wanted: &Rows, first_row: u64, rows: Range<u64>) -> Option<Piece> {
    let len = (rows.end - rows.start) as usize;
    let (set, listed_are_kept) = match wanted {
        Rows::All => return Some(Piece { start: rows.start, span: Span::all(len) }),
        Rows::Only(set) => (set, true),
        Rows::Except(set) => (set, false),
    };
    let (start, mut mask) = (first_row + rows.start, Bits::default());
    mask.push_repeated(!listed_are_kept, len);
    for run in runs_within(set, start..first_row + rows.end) {
        mask.flip((run.start - start) as usize..(run.end - start) as usize);
    }
    Piece::masked(rows.start, &mask)
}

/// `passed` has a bit for each row that the pieces keep.
fn narrow(pieces: Vec<Piece>, passed: &Bits) -> Vec<Piece> {
    let mut used = 0;
    let narrowed = pieces.into_iter().filter_map(|Piece { start, span }| {
        let own = passed.slice(used..used + span.kept());
        used += own.len();
        match &span.keep {
            Keep::Some(mask) => Piece::masked(start, &own.deposit(mask)),
            _ => Piece::masked(start, &own),
        }
    });
    narrowed.collect()
}

fn unpadded(array: &ArrayRef, data_type: &Type) -> ArrayRef {
    if !matches!(data_type, Type::Char(_)) {
        return array.clone();
    }
    let texts = array.as_string::<i32>().iter();
    Arc::new(texts.map(|text| Some(text?.trim_end_matches(' '))).collect::<StringArray>())
}

fn positions(pieces: &[Piece], first_row: u64) -> ArrayRef {
    let mut positions = Vec::with_capacity(kept(pieces));
    for Piece { start, span } in pieces {
        let all = first_row + start..first_row + start + span.len as u64;
        match &span.keep {
            Keep::Some(mask) => compact(&all.collect::<Vec<_>>(), mask.words(), &mut positions),
            _ => positions.extend(all),
        }
    }
    Arc::new(UInt64Array::from(positions))
}
