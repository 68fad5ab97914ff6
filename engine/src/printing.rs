//! Results as text, for a front end to print. Values are spelled as exports spell them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use skep_format::text::{Packing, TextFormat, TextWriter, spell_cells};
use skep_format::{Batches, batch_of};
use skep_storage::WriteFile;
use skep_types::{Field, Result, Type, arrow_schema, conform};

use crate::Warehouse;

/// How [`write_text`] lays rows out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextLayout {
    /// A header, then cells between commas. NULL is an empty cell, and the empty string is `""`.
    Csv,
    /// The same with tabs.
    Tsv,
    /// A JSON object on each line.
    JsonLines,
}

/// Streams `batches` into `out`, and counts the rows. Each write is a run of whole rows, and a
/// stream that fails at once writes nothing.
pub fn write_text(
    warehouse: &Warehouse,
    mut batches: Batches,
    layout: TextLayout,
    out: Box<dyn WriteFile>,
) -> Result<u64> {
    let columns = batches.schema().fields().clone();
    let fields: Vec<_> = columns
        .iter()
        .map(|field| Field::new(field.name(), shown_type(field.data_type())))
        .collect();
    let first = batches.next().transpose()?;
    let pool = warehouse.pool().clone();
    let mut writer = match layout {
        TextLayout::Csv => {
            TextWriter::new(out, &fields, &TextFormat::csv(b','), Packing::None, pool)
        }
        TextLayout::Tsv => {
            TextWriter::new(out, &fields, &TextFormat::csv(b'\t'), Packing::None, pool)
        }
        TextLayout::JsonLines => TextWriter::json_lines(out, &fields, Packing::None, pool),
    }?;
    let (schema, mut row_count) = (arrow_schema(&fields), 0);
    for batch in first.map(Ok).into_iter().chain(batches) {
        let batch = batch?;
        let columns = batch.columns().iter().map(shown_form).collect::<Result<_>>()?;
        writer.write(&batch_of(schema.clone(), columns, batch.num_rows())?)?;
        row_count += batch.num_rows() as u64;
    }
    writer.finish()?;
    Ok(row_count)
}

/// The text of each value of `batch`, column by column. Nested values are JSON.
pub fn spell_batch(batch: &RecordBatch) -> Result<Vec<StringArray>> {
    let spell =
        |column: &ArrayRef| spell_cells(&shown_form(column)?, &shown_type(column.data_type()));
    batch.columns().iter().map(spell).collect()
}

/// What a query can give but no table can hold, such as an interval, is shown as text.
fn shown_type(data_type: &DataType) -> Type {
    Type::from_arrow(data_type).unwrap_or(Type::String)
}

fn shown_form(column: &ArrayRef) -> Result<ArrayRef> {
    match Type::from_arrow(column.data_type()) {
        Ok(data_type) if data_type.to_arrow() == *column.data_type() => Ok(column.clone()),
        Ok(data_type) => conform(column, &data_type),
        Err(_) => {
            let values = ArrayFormatter::try_new(column, &FormatOptions::new())?;
            let texts = (0..column.len())
                .map(|row| column.is_valid(row).then(|| values.value(row).to_string()));
            Ok(Arc::new(texts.collect::<StringArray>()))
        }
    }
}
