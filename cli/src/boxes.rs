//! Boxed tables. To fit a terminal, text wraps; numbers and dates never do. When that is not
//! enough, each row gets a box of its own, with a line for each column. No value is cut short.

use comfy_table::presets::ASCII_FULL_CONDENSED;
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, LineStyle, Table, Width};
use skep::Batches;
use skep::arrow::datatypes::Schema;

use crate::terminal::printable;

/// A longer result is drawn as several boxes, so that it streams.
const PAGE_ROWS: usize = 10_000;
const PAGE_BYTES: usize = 16 << 20;
/// Longer lines are broken even with no terminal to fit: a box cannot be much wider, and the time
/// to wrap a word grows with the square of its length.
const MAX_LINE_BYTES: usize = 4096;
/// Text is not wrapped into a narrower column than this.
const LEAST_TEXT_WIDTH: u16 = 16;

pub struct Shown {
    pub row_count: usize,
    pub has_more: bool,
}

/// Hands `write` the boxes for at most `limit` rows, fitted to `width` if there is one.
pub fn draw(
    batches: Batches,
    limit: usize,
    width: Option<u16>,
    mut write: impl FnMut(&str) -> skep::Result<()>,
) -> skep::Result<Shown> {
    let schema = batches.schema();
    let (mut page, mut shown) = (Vec::new(), Shown { row_count: 0, has_more: false });
    let mut page_bytes = 0;
    for batch in batches {
        let batch = batch?;
        let taken = batch.num_rows().min(limit - shown.row_count);
        let columns = skep::spell_batch(&batch.slice(0, taken))?;
        let mut columns: Vec<_> = columns.iter().map(|column| column.iter().map(cell)).collect();
        for _ in 0..taken {
            if page.len() == PAGE_ROWS || page_bytes > PAGE_BYTES {
                write(&boxed(&schema, &page, shown.row_count - page.len(), width))?;
                page.clear();
                page_bytes = 0;
            }
            let row: Vec<_> = columns.iter_mut().filter_map(Iterator::next).collect();
            page_bytes += row.iter().map(String::len).sum::<usize>();
            page.push(row);
            shown.row_count += 1;
        }
        if taken < batch.num_rows() {
            shown.has_more = true;
            break;
        }
    }
    write(&boxed(&schema, &page, shown.row_count - page.len(), width))?;
    Ok(shown)
}

fn cell(text: Option<&str>) -> String {
    let text = printable(text.unwrap_or("NULL"), &['\n']);
    let mut lines = Vec::new();
    for mut line in text.split('\n') {
        while line.len() > MAX_LINE_BYTES {
            let (first, rest) = line.split_at(line.floor_char_boundary(MAX_LINE_BYTES));
            lines.push(first);
            line = rest;
        }
        lines.push(line);
    }
    lines.join("\n")
}

fn boxed(schema: &Schema, page: &[Vec<String>], rows_before: usize, width: Option<u16>) -> String {
    let names: Vec<_> = schema.fields().iter().map(|field| cell(Some(field.name()))).collect();
    let mut table = new_table(width);
    table.set_header(&names).add_rows(page);

    let widths = table.column_max_content_widths();
    let mut needed = 1;
    for ((column, field), natural) in table.column_iter_mut().zip(schema.fields()).zip(widths) {
        let is_whole = field.data_type().is_primitive();
        if field.data_type().is_numeric() {
            column.set_cell_alignment(CellAlignment::Right);
        }
        let least = if is_whole { natural } else { natural.min(LEAST_TEXT_WIDTH) };
        let padded = least.saturating_add(column.padding_width());
        column.set_constraint(match least == natural {
            true => ColumnConstraint::ContentWidth,
            false => ColumnConstraint::LowerBoundary(Width::Fixed(padded)),
        });
        needed += usize::from(padded) + 1;
    }
    if page.is_empty() || width.is_none_or(|width| needed <= width.into()) {
        return format!("{table}\n");
    }

    let records = page.iter().zip(rows_before + 1..).map(|(row, number)| {
        let mut record = new_table(width);
        record.set_header([format!("row {number}"), String::new()]);
        record.add_rows(names.iter().zip(row).map(|(name, value)| [name, value]));
        format!("{record}\n")
    });
    records.collect()
}

fn new_table(width: Option<u16>) -> Table {
    let mut table = Table::new();
    let rule = LineStyle::new('+', '-', '+', '+');
    table.load_style(ASCII_FULL_CONDENSED.header_separator(rule));
    if let Some(width) = width {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    table
}
