//! Encodes text and binary values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use skep_types::{Result, Type};

use super::column::{Encoder, Position, Values, value_count};
use super::dictionary;
use super::statistics::Summary;
use super::stripe::Group;
use crate::orc::bits::Bits;
use crate::orc::bloom;
use crate::orc::kernels::{compact, extremes, offsets, push_lengths};
use crate::orc::proto::{encoding, stream};

/// The offsets and bytes of a `Utf8` or `Binary` array.
#[derive(Clone, Copy)]
pub struct Strings<'a> {
    pub offsets: &'a [i32],
    pub bytes: &'a [u8],
}

impl<'a> Strings<'a> {
    pub fn of(piece: &'a ArrayRef) -> Self {
        match piece.as_string_opt::<i32>() {
            Some(text) => Self { offsets: text.value_offsets(), bytes: text.value_data() },
            None => {
                let binary = piece.as_binary::<i32>();
                Self { offsets: binary.value_offsets(), bytes: binary.value_data() }
            }
        }
    }

    /// All of the values, end to end.
    pub fn joined(self) -> &'a [u8] {
        &self.bytes[self.offsets[0] as usize..self.offsets[self.offsets.len() - 1] as usize]
    }

    #[inline(always)]
    pub fn ranges(self) -> impl ExactSizeIterator<Item = (usize, usize)> {
        self.offsets
            .iter()
            .zip(&self.offsets[1..])
            .map(|(start, end)| (*start as usize, *end as usize))
    }

    fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        self.ranges().map(move |(start, end)| &self.bytes[start..end])
    }
}

/// The valid values of a piece whose NULLs have no bytes, as is usual. No byte is copied.
pub fn without_empty_nulls(data_type: &Type, piece: &ArrayRef, valid: &Bits) -> Option<ArrayRef> {
    matches!(data_type, Type::String | Type::Varchar(_) | Type::Binary).then_some(())?;
    let strings = Strings::of(piece);
    let (mut all, mut kept) = (Vec::new(), Vec::new());
    push_lengths(strings.offsets, &mut all);
    compact(&all, valid.words(), &mut kept);
    (extremes(&kept).sum as usize == strings.joined().len()).then_some(())?;
    let bytes = piece.to_data().buffers()[1].slice(strings.offsets[0] as usize);
    Some(Arc::new(BinaryArray::new(OffsetBuffer::new(offsets(&kept).into()), bytes, None)))
}

/// Pads `CHAR` values, and gives fixed-size ones offsets.
pub fn to_stored(data_type: &Type, groups: Vec<Group>) -> Result<Vec<Group>> {
    let convert = |piece: ArrayRef| -> Result<ArrayRef> {
        Ok(match data_type {
            Type::FixedBinary(_) => cast(&piece, &DataType::Binary)?,
            Type::Char(length) => {
                let texts = piece.as_string::<i32>().iter().flatten();
                let padded = texts.map(|text| format!("{text:<0$}", *length as usize));
                Arc::new(StringArray::from_iter_values(padded))
            }
            _ => piece,
        })
    };
    groups.into_iter().map(|group| group.into_iter().map(convert).collect()).collect()
}

pub fn hashes(_: &Type, group: &Group) -> Vec<u64> {
    group.iter().flat_map(|piece| Strings::of(piece).iter()).map(bloom::hash_bytes).collect()
}

pub fn encode(encoder: &Encoder, data_type: &Type, groups: &[Group]) -> Values {
    let is_text = data_type.is_text();
    if is_text && let Some(values) = dictionary::encode(encoder, groups) {
        return values;
    }
    let streams = [(stream::DATA, Position::Bytes), (stream::LENGTH, Position::Runs)];
    encoder.sections(encoding::DIRECT_V2, streams, groups, |group, sink| {
        let pieces: Vec<Strings> = group.iter().map(Strings::of).collect();
        let mut lengths = Vec::with_capacity(value_count(group));
        pieces.iter().for_each(|piece| push_lengths(piece.offsets, &mut lengths));
        let total_bytes = pieces.iter().map(|piece| piece.joined().len() as u64).sum();
        let summary = match is_text {
            true => text_summary(&pieces, total_bytes),
            false => Summary::Total(total_bytes),
        };
        match &pieces[..] {
            [only] => sink.writers[0].push_group(only.joined()),
            _ => sink.push(0, |out| pieces.iter().for_each(|p| out.extend_from_slice(p.joined()))),
        }
        sink.push_integers(1, &lengths, false);
        summary
    })
}

/// The first eight bytes of a value as a number, which orders values unless it ties.
#[inline(always)]
fn prefix(bytes: &[u8], start: usize, end: usize) -> u64 {
    let Some(eight) = bytes[start..].first_chunk() else {
        let value = &bytes[start..end];
        return u64::from_be_bytes(std::array::from_fn(|at| value.get(at).copied().unwrap_or(0)));
    };
    u64::from_be_bytes(*eight) & !u64::MAX.unbounded_shr(8 * (end - start).min(8) as u32)
}

fn text_summary(pieces: &[Strings], total_bytes: u64) -> Summary {
    let Some(first) = pieces.iter().find_map(|piece| piece.iter().next()) else {
        return Summary::Nothing;
    };
    let first = (prefix(first, 0, first.len()), first);
    let (mut min, mut max) = (first, first);
    for piece in pieces {
        for (start, end) in piece.ranges() {
            let prefix = prefix(piece.bytes, start, end);
            if prefix <= min.0 || prefix >= max.0 {
                let value = (prefix, &piece.bytes[start..end]);
                (min, max) = (min.min(value), max.max(value));
            }
        }
    }
    Summary::text(min.1, max.1, total_bytes)
}
