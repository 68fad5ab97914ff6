//! The rows of a stripe that a batch is to have.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};

use super::plan::{Rows, runs_within};
use super::span::{Keep, Span};
use crate::orc::bits::Bits;
use crate::orc::kernels::compact;

/// Wanted rows within one row group. The first and the last are kept.
pub struct Piece {
    pub start: u64,
    pub span: Span,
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

pub fn kept(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.span.kept()).sum()
}

/// Those of a stripe's `rows` that `wanted` has.
pub fn piece_of(wanted: &Rows, first_row: u64, rows: Range<u64>) -> Option<Piece> {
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
pub fn narrow(pieces: Vec<Piece>, passed: &Bits) -> Vec<Piece> {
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

pub fn positions(pieces: &[Piece], first_row: u64) -> ArrayRef {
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
