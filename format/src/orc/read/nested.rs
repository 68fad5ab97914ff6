//! Decodes structs, lists, maps and unions.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, ListArray, MapArray, StructArray, UnionArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields, UnionFields};
use skep_types::{Error, Result};

use super::bytes::ByteRuns;
use super::column::{Decoder, Opener, Selection, malformed};
use super::span::{BLOCK_VALUES, Budget, Keep, Source, Span, push_span};
use super::strings::Lengths;
use crate::orc::bits::Bits;
use crate::orc::kernels::{compact, offsets, spread};
use crate::orc::proto::stream;
use crate::orc::schema::Column;

pub struct Nested {
    shape: Shape,
    #[expect(
        clippy::vec_box,
        reason = "decoders are large, and deep types must not fill the stack"
    )]
    children: Vec<Box<Decoder>>,
}

enum Shape {
    Struct(Fields),
    List(Box<Lengths>, FieldRef),
    FixedList(Box<Lengths>, FieldRef, i32),
    Map(Box<Lengths>, FieldRef, Fields),
    Union(Box<ByteRuns>, UnionFields),
}

impl Shape {
    fn open(opener: &mut Opener, data_type: &DataType) -> (Self, Vec<FieldRef>) {
        let mut lengths = || Box::new(Lengths(opener.integers(stream::LENGTH, false)));
        match data_type {
            DataType::Struct(fields) => (Self::Struct(fields.clone()), fields.to_vec()),
            DataType::List(item) => (Self::List(lengths(), item.clone()), vec![item.clone()]),
            DataType::FixedSizeList(item, size) => {
                (Self::FixedList(lengths(), item.clone(), *size), vec![item.clone()])
            }
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                (Self::Map(lengths(), entries.clone(), pair.clone()), pair.to_vec())
            }
            DataType::Union(fields, _) => {
                let tags = Box::new(ByteRuns::new(opener.input(stream::DATA, 1)));
                (Self::Union(tags, fields.clone()), fields.iter().map(|(_, f)| f.clone()).collect())
            }
            other => unreachable!("no nested type is held as {other}"),
        }
    }
}

impl Nested {
    pub fn open(opener: &mut Opener, column: Column, data_type: &DataType) -> Result<Box<Decoder>> {
        let present = opener.enter(column.id)?;
        let (shape, fields) = Shape::open(opener, data_type);
        let mut children = Vec::with_capacity(fields.len());
        for (child, field) in column.children().into_iter().zip(fields) {
            children.push(Decoder::open(opener, child, field.data_type())?);
        }
        Ok(Decoder::nested(present, Self { shape, children }, data_type))
    }

    pub fn read(&mut self, selection: Selection, budget: &Budget) -> Result<ArrayRef> {
        let (spans, valid) = (&*selection.spans, selection.valid.as_deref());
        let (lengths, inner) = match &mut self.shape {
            Shape::Struct(_) => (Vec::new(), selection.borrowed()),
            Shape::List(lengths, _) | Shape::Map(lengths, ..) => {
                let (lengths, spans) = lengths.gather(spans, valid, budget)?;
                (lengths, Selection { spans: spans.into(), valid: None })
            }
            Shape::FixedList(lengths, _, size) => {
                (Vec::new(), fixed_elements(lengths, *size, &selection, budget)?)
            }
            Shape::Union(tags, fields) => {
                return read_union(tags, fields, &mut self.children, selection, budget);
            }
        };
        let mut children = Vec::with_capacity(self.children.len());
        for child in &mut self.children {
            children.push(child.read(inner.borrowed(), budget)?);
        }
        self.assemble(&lengths, children, selection).map_err(malformed)
    }

    fn assemble(
        &self,
        lengths: &[i32],
        mut children: Vec<ArrayRef>,
        selection: Selection,
    ) -> arrow::error::Result<ArrayRef> {
        let len = selection.slot_count();
        let nulls = selection.into_nulls();
        let offsets = || OffsetBuffer::new(offsets(lengths).into());
        Ok(match &self.shape {
            Shape::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, len)?)
            }
            Shape::List(_, item) => {
                Arc::new(ListArray::try_new(item.clone(), offsets(), children.remove(0), nulls)?)
            }
            Shape::FixedList(_, item, size) => Arc::new(FixedSizeListArray::try_new(
                item.clone(),
                *size,
                children.remove(0),
                nulls,
            )?),
            Shape::Map(_, entries, pair) => {
                let pairs = StructArray::try_new(pair.clone(), children, None)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets(), pairs, nulls, false)?)
            }
            Shape::Union(..) => unreachable!("a union assembles itself"),
        })
    }
}

/// A NULL list of a fixed size still takes that many slots.
fn fixed_elements(
    lengths: &mut Lengths,
    size: i32,
    selection: &Selection,
    budget: &Budget,
) -> Result<Selection<'static>> {
    let (lengths, spans) = lengths.gather(&selection.spans, None, budget)?;
    if lengths.iter().any(|length| *length != size) {
        return Err(Error::corrupt("a list of a fixed size has another size"));
    }
    let mut slots = None;
    if let Some(valid) = &selection.valid {
        budget.spend((valid.len() - lengths.len()) * size as usize, 1)?;
        let slots = slots.insert(Bits::default());
        (0..valid.len()).for_each(|row| slots.push_repeated(valid.get(row), size as usize));
    }
    Ok(Selection { spans: spans.into(), valid: slots.map(Cow::Owned) })
}

/// Arrow's unions have no validity, so a NULL one becomes a NULL of the first variant.
fn read_union(
    source: &mut ByteRuns,
    fields: &UnionFields,
    children: &mut [Box<Decoder>],
    selection: Selection,
    budget: &Budget,
) -> Result<ArrayRef> {
    let (mut tags, spans) = gather_tags(source, &selection.spans, children.len())?;
    let mut first_valid = None;
    if let Some(valid) = &selection.valid {
        tags = spread(&tags, valid.words(), valid.len(), 0);
        first_valid = Some(Cow::Owned(valid.extract(&has_tag(&tags, 0))));
    }
    let mut counts = vec![0; children.len()];
    let offsets = tags.iter().map(|tag| {
        counts[usize::from(*tag)] += 1;
        counts[usize::from(*tag)] - 1
    });
    let offsets = Some(offsets.collect());
    let mut arrays = Vec::with_capacity(children.len());
    for (child, spans) in children.iter_mut().zip(spans) {
        arrays.push(
            child.read(Selection { spans: spans.into(), valid: first_valid.take() }, budget)?,
        );
    }
    let tags = bytemuck::cast_vec::<u8, i8>(tags).into();
    Ok(Arc::new(UnionArray::try_new(fields.clone(), tags, offsets, arrays).map_err(malformed)?))
}

fn has_tag(tags: &[u8], tag: usize) -> Bits {
    Bits::from(&BooleanBuffer::collect_bool(tags.len(), |row| usize::from(tags[row]) == tag))
}

/// The tags that `spans` keep, and the spans of each variant.
fn gather_tags(
    source: &mut ByteRuns,
    spans: &[Span],
    variant_count: usize,
) -> Result<(Vec<u8>, Vec<Vec<Span>>)> {
    let (mut tags, mut block) = (Vec::new(), Vec::new());
    let mut variants = vec![Vec::new(); variant_count];
    for Span { seek, len, keep } in spans {
        if let Some(group) = seek {
            source.seek(*group)?;
            variants
                .iter_mut()
                .for_each(|v| v.push(Span { seek: *seek, len: 0, keep: Keep::None }));
        }
        for start in (0..*len).step_by(BLOCK_VALUES) {
            block.clear();
            source.read(BLOCK_VALUES.min(len - start), &mut block)?;
            if block.iter().any(|tag| usize::from(*tag) >= variant_count) {
                return Err(Error::corrupt("a union's tag names no variant"));
            }
            match keep {
                Keep::All => tags.extend(&block),
                Keep::None => {}
                Keep::Some(mask) => compact(&block, &mask.words()[start / 64..], &mut tags),
            }
            for (tag, spans) in variants.iter_mut().enumerate() {
                let own = has_tag(&block, tag);
                let keep = match keep {
                    Keep::Some(mask) => {
                        Keep::Some(mask.slice(start..start + block.len()).extract(&own))
                    }
                    whole => whole.clone(),
                };
                push_span(spans, Span { seek: None, len: own.count_ones(), keep });
            }
        }
    }
    Ok((tags, variants))
}
