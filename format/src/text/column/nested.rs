//! Nested cells: each level splits at its own separator, and its items are parsed as a column.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray, UnionArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, filter, is_not_null};
use arrow::datatypes::{DataType, Field};
use skep_types::{Result, Type};

use super::{ColumnParser, nulls_at};
use crate::text::tokenizer::Cell;

impl<'a> ColumnParser<'a> {
    /// The part of `cell` before the first separator of `level`, and the rest if there is one.
    fn split_once(&self, cell: Cell, level: usize) -> (Cell, Cell) {
        let (text, mut at) = (cell.text(self.bytes), 0);
        while at < text.len() {
            if text[at] == self.format.separators[level] {
                let at = cell.start() + at;
                return (Cell::new(cell.start(), at), Cell::new(at + 1, cell.end()));
            }
            at += 1 + usize::from(self.format.syntax.escapes_next(text, at));
        }
        (Cell::new(cell.start(), cell.end()), Cell::MISSING)
    }

    fn split(&self, mut rest: Cell, level: usize) -> Vec<Cell> {
        let next = || {
            let first;
            (first, rest) = self.split_once(Some(rest).filter(|rest| !rest.is_missing())?, level);
            Some(first)
        };
        std::iter::from_fn(next).collect()
    }

    /// The items of each cell, how many each has, and which cells are NULL.
    fn items(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        level: usize,
    ) -> (Vec<Cell>, Vec<usize>, Option<NullBuffer>) {
        let (mut items, mut lengths, mut absent) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &cell) in cells.iter().enumerate() {
            let own = if cell.len() == 0 { Vec::new() } else { self.split(cell, level) };
            let fits = !matches!(to, Type::FixedArray(_, length) if *length as usize != own.len());
            let own = self.checked(cell, to, fits.then_some(own)).unwrap_or_else(|| {
                absent.push(row);
                Vec::new()
            });
            lengths.push(own.len());
            items.extend(own);
        }
        (items, lengths, nulls_at(&absent, cells.len()))
    }

    pub(super) fn lists(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        item: &'a Type,
        level: usize,
    ) -> Result<ArrayRef> {
        let (items, lengths, nulls) = self.items(cells, to, level);
        let field = Arc::new(Field::new_list_field(item.to_arrow(), true));
        let items = self.parse(&items, item, level + 1)?;
        let lists = ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), items, nulls)?;
        Ok(cast(&lists, &to.to_arrow())?)
    }

    pub(super) fn maps(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        (key, value): (&'a Type, &'a Type),
        level: usize,
    ) -> Result<ArrayRef> {
        let (entries, lengths, nulls) = self.items(cells, to, level);
        let pairs = entries.iter().map(|entry| self.split_once(*entry, level + 1));
        let (keys, values): (Vec<_>, Vec<_>) = pairs.unzip();
        let (keys, values) =
            (self.parse(&keys, key, level + 2)?, self.parse(&values, value, level + 2)?);
        // An entry without a key cannot stay.
        let has_key = is_not_null(&keys)?;
        self.refused.extend((!has_key.values()).set_indices().map(|at| (entries[at], to)));
        let mut flags = has_key.values().iter();
        let kept =
            lengths.iter().map(|length| flags.by_ref().take(*length).filter(|has| *has).count());
        let offsets = OffsetBuffer::from_lengths(kept);
        let DataType::Map(field, _) = to.to_arrow() else { unreachable!("the type is a map") };
        let DataType::Struct(pair) = field.data_type().clone() else { unreachable!("of pairs") };
        let pairs = vec![filter(&keys, &has_key)?, filter(&values, &has_key)?];
        let pairs = StructArray::try_new(pair, pairs, None)?;
        Ok(Arc::new(MapArray::try_new(field, offsets, pairs, nulls, false)?))
    }

    pub(super) fn structs(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        level: usize,
    ) -> Result<ArrayRef> {
        let types = to.children();
        let (mut columns, mut absent) =
            (vec![vec![Cell::MISSING; cells.len()]; types.len()], Vec::new());
        for (row, &cell) in cells.iter().enumerate() {
            if self.is_null(cell) {
                absent.push(row);
                continue;
            }
            let parts = self.split(cell, level);
            if parts.iter().skip(types.len()).any(|surplus| surplus.len() > 0) {
                self.refused.push((cell, to));
            }
            columns.iter_mut().zip(parts).for_each(|(column, part)| column[row] = part);
        }
        let parse = |(cells, to): (&Vec<Cell>, _)| self.parse(cells, to, level + 1);
        let arrays = columns.iter().zip(types).map(parse).collect::<Result<_>>()?;
        let DataType::Struct(fields) = to.to_arrow() else { unreachable!("the type is a struct") };
        let nulls = nulls_at(&absent, cells.len());
        Ok(Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, cells.len())?))
    }

    /// A union has no NULL of its own, so that is a NULL of its first variant.
    pub(super) fn unions(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        variants: &'a [Type],
        level: usize,
    ) -> Result<ArrayRef> {
        let mut members = vec![Vec::new(); variants.len()];
        let (mut tags, mut offsets) = (Vec::new(), Vec::new());
        for &cell in cells {
            let (tag, member) = self.split_once(cell, level);
            let tag = str::from_utf8(tag.text(self.bytes)).ok().and_then(|tag| tag.parse().ok());
            let tagged = tag.filter(|tag: &usize| *tag < variants.len()).map(|tag| (tag, member));
            let (tag, member) = self.checked(cell, to, tagged).unwrap_or((0, Cell::MISSING));
            tags.push(tag as i8);
            offsets.push(members[tag].len() as i32);
            members[tag].push(member);
        }
        let parse = |(cells, to): (&Vec<Cell>, _)| self.parse(cells, to, level + 1);
        let arrays = members.iter().zip(variants).map(parse).collect::<Result<_>>()?;
        let DataType::Union(fields, _) = to.to_arrow() else { unreachable!("the type is a union") };
        Ok(Arc::new(UnionArray::try_new(fields, tags.into(), Some(offsets.into()), arrays)?))
    }
}
