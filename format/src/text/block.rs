//! Decides which records are rows, and lays their cells out by column.

use skep_types::{Error, Result};

use super::chunks::Chunk;
use super::format::{COMMON_DELIMITERS, OnError, Owner, show_cell, show_delimiter};
use super::reader::TextFile;
use super::tokenizer::{Cell, Flaw, Record, Tokenizer};

const MAX_BATCH_ROWS: usize = 16 << 10;
const MAX_BATCH_CELLS: usize = 1 << 20;

/// The cells of some rows of a chunk, a column after another.
pub(super) struct Block {
    pub offset: u64,
    tokenizer: Tokenizer,
    cells: Vec<Cell>,
    /// The rows that there is room for. It is odd, so that columns fall on different cache sets.
    stride: usize,
    row_starts: Vec<u32>,
    /// Rows of only delimiters that were left out.
    pub empty_rows: usize,
}

impl Block {
    pub fn new(chunk: Chunk, file: &TextFile) -> Self {
        let (width, lines) = (file.fields.len(), memchr::memchr_iter(b'\n', &chunk.bytes).count());
        let rows = if lines == 0 { chunk.bytes.len() / 16 } else { lines + 1 };
        let stride = rows.min(MAX_BATCH_ROWS).min(MAX_BATCH_CELLS / width.max(1)) | 1;
        Self {
            offset: chunk.offset,
            tokenizer: Tokenizer::new(chunk.bytes, file.format.syntax),
            cells: vec![Cell::new(0, 0); stride * width],
            stride,
            row_starts: Vec::with_capacity(stride),
            empty_rows: 0,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.tokenizer.bytes()
    }

    pub fn row_count(&self) -> usize {
        self.row_starts.len()
    }

    pub fn column(&self, column: usize) -> &[Cell] {
        &self.cells[column * self.stride..][..self.row_count()]
    }

    pub fn row_of(&self, cell: Cell) -> usize {
        self.row_starts.partition_point(|start| *start as usize <= cell.start()) - 1
    }

    /// Whether no cell of the first row starts with a digit.
    pub fn has_only_words(&self, width: usize) -> bool {
        let first_bytes =
            (0..width).filter_map(|column| self.column(column)[0].text(self.bytes()).first());
        first_bytes.into_iter().all(|byte| !byte.is_ascii_digit())
    }

    /// Takes the next rows of the chunk, and says whether there were any.
    pub fn refill(&mut self, file: &TextFile) -> Result<bool> {
        let (width, stride) = (file.fields.len(), self.stride);
        self.row_starts.clear();
        while self.row_count() < stride {
            let (row, cells) = (self.row_count(), &mut self.cells[..]);
            let record = self.tokenizer.record(|column, cell| {
                if let Some(slot) = cells.get_mut(column * stride + row) {
                    *slot = cell;
                }
            });
            let Some(record) = record else { break };
            // A cell for each column, and more in them than quotes: nothing needs a second look.
            let is_usual = record.cell_count == width
                && record.flaw.is_none()
                && record.end - record.start > 3 * width;
            if is_usual || self.admits(record, file)? {
                self.row_starts.push(record.start as u32);
            }
        }
        if file.format.is_padded {
            self.strip_padding(width);
        }
        Ok(self.row_count() > 0)
    }

    /// Whether an unusual record is a row. If so, it is given a cell for each column.
    fn admits(&mut self, record: Record, file: &TextFile) -> Result<bool> {
        let (format, width, row) = (&*file.format, file.fields.len(), self.row_count());
        let (bytes, count) = (self.tokenizer.bytes(), record.cell_count);
        let line = &bytes[record.start..record.end];
        let is_filler = |byte: &u8| {
            [format.syntax.delimiter, b' '].contains(byte) || Some(*byte) == format.syntax.quote
        };
        let has_surplus = count > width
            && !bytes[self.cells[(width - 1) * self.stride + row].end()..record.end]
                .iter()
                .all(is_filler);
        let is_blank = |column: usize| {
            let cell = self.cells[column * self.stride + row];
            cell.text(bytes).trim_ascii().is_empty()
        };
        // Some writers quote every cell, but one quoted among unquoted is an empty string.
        let quoted = (0..count.min(width))
            .filter(|column| self.cells[column * self.stride + row].is_quoted());
        let has_empty_string = || (1..width.max(2)).contains(&quoted.count());
        if count == 1 && width > 1 && line.trim_ascii().is_empty() {
            return Ok(false);
        }
        // A table's short row may be one of empty strings, from before a column was added.
        if format.skips_empty_rows
            && (count >= width || !format.allows_short_rows)
            && !has_surplus
            && (0..count.min(width)).all(is_blank)
            && !has_empty_string()
        {
            self.empty_rows += 1;
            return Ok(false);
        }
        let takes_rest = format.last_column_takes_rest && count > width;
        if let Some(problem) = row_problem(record, line, has_surplus && !takes_rest, file) {
            if format.on_error == OnError::Fail || record.flaw == Some(Flaw::Unclosed) {
                let place = file.body.source.place(self.offset + record.start as u64);
                return Err(Error::invalid(format!("{place}: {problem}")));
            }
            if format.on_error == OnError::Skip {
                return Ok(false);
            }
        }
        if takes_rest {
            let last = &mut self.cells[(width - 1) * self.stride + row];
            *last = Cell::new(last.start() - usize::from(last.is_quoted()), record.end);
        }
        (count..width).for_each(|column| self.cells[column * self.stride + row] = Cell::MISSING);
        Ok(true)
    }

    fn strip_padding(&mut self, width: usize) {
        let (bytes, rows) = (self.tokenizer.bytes(), self.row_starts.len());
        for column in 1..width {
            for cell in &mut self.cells[column * self.stride..][..rows] {
                if !cell.is_quoted() && cell.text(bytes).starts_with(b" ") {
                    *cell = Cell::new(cell.start() + 1, cell.end());
                }
            }
        }
    }
}

/// What is wrong with a record as a whole, and the remedy.
fn row_problem(record: Record, line: &[u8], has_surplus: bool, file: &TextFile) -> Option<String> {
    let (format, width, count) = (&*file.format, file.fields.len(), record.cell_count);
    if let Some(flaw) = record.flaw {
        let problem = match flaw {
            Flaw::Stray => "text follows a closing quote",
            Flaw::Unclosed => "a quote opens a cell and none closes it",
        };
        let no_quoting =
            format.remedy("set the table property 'skep.text.quoting'='false'", "give quote => ''");
        return Some(format!(
            "{problem} in {}; double each quote within a quoted cell or, if quotes are only text \
             in this file, {no_quoting}",
            show_cell(line)
        ));
    }
    let splits_well = |delimiter: &u8| {
        *delimiter != format.syntax.delimiter
            && line.iter().filter(|byte| *byte == delimiter).count() >= width - 1
    };
    if format.owner == Owner::Table
        && count == 1
        && width > 1
        && let Some(other) = COMMON_DELIMITERS.into_iter().find(splits_well).map(show_delimiter)
    {
        return Some(format!(
            "the table's cells end at {}, but those of {} seem to end at {other}; \
             declare ROW FORMAT DELIMITED FIELDS TERMINATED BY {other}",
            show_delimiter(format.syntax.delimiter),
            show_cell(line)
        ));
    }
    let remedy = format.remedy(
        "correct the line or the table's columns, or set the table property \
         'skep.text.on_error'='null' to drop surplus cells and read missing ones as NULL",
        "correct the line, leave out lines that are not data with skip => or footer =>, \
         or give on_error => 'null' or 'skip'",
    );
    (has_surplus || count < width && !format.allows_short_rows).then(|| {
        format!("{} has {count} cells, but there are {width} columns; {remedy}", show_cell(line))
    })
}
