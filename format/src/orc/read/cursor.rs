//! Moves one field's decoder forward through a stripe.

use std::sync::Arc;

use skep_types::Result;

use super::bytes::BitRuns;
use super::column::{Decoder, Opener, Selection};
use super::piece::Piece;
use super::span::{Keep, Span, push_span};
use super::stripe::Stripe;
use crate::orc::schema::Column;

pub struct Cursor {
    /// The `PRESENT` streams of the structs around the field.
    outer: Vec<BitRuns>,
    decoder: Box<Decoder>,
    /// The next row of the stripe.
    row: u64,
    stride: u64,
    can_seek: bool,
}

impl Cursor {
    /// `lineage` leads from the file's root to the field, which is not read from `end_group` on.
    pub fn open(stripe: &Arc<Stripe>, lineage: &[Column], end_group: usize) -> Result<Self> {
        let mut opener = Opener::new(stripe, end_group)?;
        let (column, structs) = (lineage[lineage.len() - 1], &lineage[..lineage.len() - 1]);
        let mut outer = Vec::new();
        for column in structs {
            outer.extend(opener.enter(column.id)?);
        }
        let decoder = Decoder::open(&mut opener, column, &column.data_type.to_arrow())?;
        opener.leave();
        Ok(Self { outer, decoder, row: 0, stride: stripe.stride(), can_seek: opener.can_seek })
    }

    /// Has `decode` read `pieces`, which lie at or after the cursor.
    pub fn read<T>(
        &mut self,
        pieces: &[Piece],
        decode: impl FnOnce(&mut Decoder, Selection) -> Result<T>,
    ) -> Result<T> {
        let mut spans = Vec::with_capacity(2 * pieces.len());
        for Piece { start, span } in pieces {
            let group = start / self.stride;
            let seek = (self.can_seek && group * self.stride > self.row).then_some(group as usize);
            let from = if seek.is_some() { group * self.stride } else { self.row };
            push_span(&mut spans, Span { seek, len: (start - from) as usize, keep: Keep::None });
            push_span(&mut spans, span.clone());
            self.row = start + span.len as u64;
        }
        let mut selection = Selection::new(&spans);
        for present in &mut self.outer {
            selection.narrow(present)?;
        }
        decode(&mut self.decoder, selection)
    }
}
