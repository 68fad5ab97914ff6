//! Turns JSON values into Arrow arrays, a column at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StringBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use skep_types::{Error, Field, Result, Type};

use super::scan;
use super::shape::Names;
use crate::text::TextFormat;
use crate::text::column::{ColumnParser, nulls_at};
use crate::text::tokenizer::Cell;

pub(super) struct Builder<'a> {
    pub bytes: &'a [u8],
    /// The first value that its type could not hold.
    pub refused: Option<Cell>,
    /// How many more values structs may get; `None` once they have needed more. Each object gets
    /// every field that any has, so a little text can make a great many.
    pub values_left: Option<usize>,
}

impl Builder<'_> {
    /// The `wanted` fields of `objects`.
    pub fn fields(&mut self, objects: &[Cell], wanted: &[Field]) -> Result<Vec<ArrayRef>> {
        let count = objects.len().saturating_mul(wanted.len());
        self.values_left = self.values_left.and_then(|left| left.checked_sub(count));
        self.values_left.ok_or_else(|| Error::invalid("too many values"))?;
        let (names, mut columns) =
            (Names::of(wanted), vec![vec![Cell::MISSING; objects.len()]; wanted.len()]);
        for (row, object) in objects.iter().enumerate().filter(|_| !wanted.is_empty()) {
            for (likely, (key, value)) in scan::members(self.bytes, *object).enumerate() {
                if let Some(column) =
                    scan::text(self.bytes, key).and_then(|name| names.find(&name, likely))
                {
                    columns[column][row] = value;
                }
            }
        }
        columns
            .into_iter()
            .zip(wanted)
            .map(|(cells, field)| self.array(cells, &field.data_type))
            .collect()
    }

    fn array(&mut self, mut cells: Vec<Cell>, to: &Type) -> Result<ArrayRef> {
        let bytes = self.bytes;
        cells
            .iter_mut()
            .filter(|cell| cell.text(bytes) == b"null")
            .for_each(|cell| *cell = Cell::MISSING);
        let absent: Vec<usize> = (0..cells.len()).filter(|row| cells[*row].is_missing()).collect();
        let nulls = nulls_at(&absent, cells.len());
        let inside = |parts_per_item: usize| {
            let mut parts = Vec::new();
            let offsets = OffsetBuffer::from_lengths(cells.iter().map(|cell| {
                let before = parts.len();
                parts.extend(scan::inside(bytes, *cell));
                (parts.len() - before) / parts_per_item
            }));
            (offsets, parts)
        };
        Ok(match (to, to.to_arrow()) {
            (Type::Struct(fields), DataType::Struct(arrow)) => {
                Arc::new(StructArray::try_new(arrow, self.fields(&cells, fields)?, nulls)?)
            }
            (Type::Array(item), DataType::List(arrow)) => {
                let (offsets, items) = inside(1);
                Arc::new(ListArray::try_new(arrow, offsets, self.array(items, item)?, nulls)?)
            }
            (Type::Map(key, value), DataType::Map(entries, _)) => {
                let (offsets, parts) = inside(2);
                let (keys, values) = parts.chunks_exact(2).map(|pair| (pair[0], pair[1])).unzip();
                let DataType::Struct(pair) = entries.data_type().clone() else {
                    unreachable!("maps hold pairs")
                };
                let pairs = StructArray::try_new(
                    pair,
                    vec![self.array(keys, key)?, self.array(values, value)?],
                    None,
                )?;
                Arc::new(MapArray::try_new(entries, offsets, pairs, nulls, false)?)
            }
            (Type::String, _) => {
                let mut strings = StringBuilder::new();
                for cell in cells {
                    let text = scan::text(bytes, cell);
                    self.refused = self.refused.or(text.is_none().then_some(cell));
                    strings.append_option(text.filter(|_| !cell.is_missing()));
                }
                Arc::new(strings.finish())
            }
            _ => {
                cells.iter_mut().for_each(|cell| *cell = scan::unquoted(bytes, *cell));
                let format = TextFormat::csv(b',');
                let mut parser = ColumnParser::new(bytes, &format, &format.spelling);
                let array = parser.parse(&cells, to, 0)?;
                self.refused = self.refused.or(parser.refused.first().map(|(cell, _)| *cell));
                array
            }
        })
    }
}
