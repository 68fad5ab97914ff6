//! Writes batches as delimited text or as lines of JSON, spelling them on all cores.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use encoding_rs::UTF_8;
use skep_storage::WriteFile;
use skep_types::{Error, Field, Result};

use super::chunks::MAX_RECORD_BYTES;
use super::format::{Owner, TextFormat, show_cell, show_delimiter};
use super::json;
use super::number::Marks;
use super::source::Packing;
use super::syntax::is_line_end;
use super::values::{Leaf, Shape, Values};
use crate::{Pool, Task};

const PIECE_ROWS: usize = 8192;
/// A reader takes this for no part of the text when it starts a file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A text file being written.
pub struct TextWriter {
    file: Box<dyn WriteFile>,
    encoder: Arc<Encoder>,
    pool: Pool,
    pieces: VecDeque<Task<Result<Vec<u8>>>>,
}

impl TextWriter {
    /// Starts a file of rows in `format`. It gets the header and footer that the format skips.
    pub fn new(
        file: Box<dyn WriteFile>,
        fields: &[Field],
        format: &TextFormat,
        packing: Packing,
        pool: Pool,
    ) -> Result<Self> {
        if format.owner == Owner::Table {
            fields.iter().try_for_each(|field| format.check_depth(&field.data_type))?;
        }
        Self::start(
            file,
            Encoder { fields: fields.into(), format: Some(format.clone()), packing },
            pool,
        )
    }

    /// Starts a file with a JSON object on each line.
    pub fn json_lines(
        file: Box<dyn WriteFile>,
        fields: &[Field],
        packing: Packing,
        pool: Pool,
    ) -> Result<Self> {
        Self::start(file, Encoder { fields: fields.into(), format: None, packing }, pool)
    }

    fn start(mut file: Box<dyn WriteFile>, encoder: Encoder, pool: Pool) -> Result<Self> {
        file.write(&encoder.pack(encoder.header()?)?)?;
        Ok(Self { file, encoder: Arc::new(encoder), pool, pieces: VecDeque::new() })
    }

    /// Adds rows, whose columns have the Arrow forms of the fields.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(PIECE_ROWS) {
            let piece = batch.slice(start, PIECE_ROWS.min(batch.num_rows() - start));
            let encoder = self.encoder.clone();
            self.pieces.push_back(self.pool.spawn(move || encoder.pack(encoder.rows(&piece)?)));
            self.drain(self.pool.threads())?;
        }
        Ok(())
    }

    /// Completes and syncs the file.
    pub fn finish(mut self) -> Result<()> {
        self.drain(0)?;
        let footer_lines = self.encoder.format.as_ref().map_or(0, |format| format.footer_lines);
        if footer_lines > 0 {
            self.file.write(&self.encoder.pack(b"end\n".repeat(footer_lines))?)?;
        }
        self.file.finish()
    }

    fn drain(&mut self, most_left: usize) -> Result<()> {
        while self.pieces.len() > most_left
            && let Some(piece) = self.pieces.pop_front()
        {
            self.file.write(&piece.wait()?)?;
        }
        Ok(())
    }
}

struct Encoder {
    fields: Vec<Field>,
    /// `None` for JSON.
    format: Option<TextFormat>,
    packing: Packing,
}

impl Encoder {
    fn header(&self) -> Result<Vec<u8>> {
        let Some(format) = self.format.as_ref().filter(|format| format.header_lines > 0) else {
            return Ok(Vec::new());
        };
        let mut line = Line::new(format);
        for (position, field) in self.fields.iter().enumerate() {
            line.cell(position, |line| line.text(field.name.as_bytes()))?;
        }
        line.out.extend(b"\n".repeat(format.header_lines));
        Ok(line.out)
    }

    fn rows(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let columns =
            self.fields.iter().zip(batch.columns()).map(|(field, array)| {
                Ok((field.name.as_str(), Values::new(array, &field.data_type)?))
            });
        let (columns, mut scratch) = (columns.collect::<Result<Vec<_>>>()?, String::new());
        let Some(format) = &self.format else {
            let mut out = Vec::new();
            for row in 0..batch.num_rows() {
                json::write_object(&columns, row, &mut scratch, &mut out)?;
                out.push(b'\n');
            }
            return Ok(out);
        };
        let mut line = Line::new(format);
        for row in 0..batch.num_rows() {
            let start = line.out.len();
            for (position, (name, values)) in columns.iter().enumerate() {
                let written = line.column(position, values, row, &mut scratch);
                written.map_err(|error| error.at(format_args!("column `{name}`")))?;
            }
            if line.out.len() - start >= MAX_RECORD_BYTES {
                let megabytes = MAX_RECORD_BYTES >> 20;
                return Err(Error::invalid(format!(
                    "a row of text may take {megabytes} MB; store it as ORC"
                )));
            }
            line.out.push(b'\n');
        }
        Ok(line.out)
    }

    /// Both kinds of compression allow pieces that were packed apart to follow each other.
    fn pack(&self, mut text: Vec<u8>) -> Result<Vec<u8>> {
        let encoding = self.format.as_ref().and_then(|format| format.encoding);
        if let Some(encoding) = encoding.filter(|encoding| *encoding != UTF_8) {
            let unicode = String::from_utf8_lossy(&text);
            let (bytes, used, lost_some) = encoding.encode(&unicode);
            if lost_some || used != encoding {
                return Err(Error::invalid(format!(
                    "the rows cannot be written in {}; unset the property 'serialization.encoding'",
                    encoding.name()
                )));
            }
            text = bytes.into_owned();
        }
        let packed = match self.packing {
            Packing::None => Ok(text),
            Packing::Zstd => zstd::bulk::compress(&text, 0),
            Packing::Gzip => {
                let mut gzip =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                gzip.write_all(&text).and_then(|()| gzip.finish())
            }
        };
        packed.map_err(|source| Error::Io { action: "compress text".into(), source: source.into() })
    }
}

/// Delimited text being spelled.
struct Line<'a> {
    format: &'a TextFormat,
    out: Vec<u8>,
    /// The bytes that text cannot hold as they are: those of the syntax, and the separators of
    /// the values that enclose the present one, which `enclosing` lists.
    is_special: [bool; 256],
    enclosing: Vec<u8>,
    /// Whether the present cell is whole only within quotes.
    needs_quotes: bool,
}

impl<'a> Line<'a> {
    fn new(format: &'a TextFormat) -> Self {
        let (syntax, mut is_special) = (format.syntax, [false; 256]);
        let bytes = [Some(syntax.delimiter), Some(b'\n'), Some(b'\r'), syntax.quote, syntax.escape];
        bytes.into_iter().flatten().for_each(|byte| is_special[usize::from(byte)] = true);
        Self { format, out: Vec::new(), is_special, enclosing: Vec::new(), needs_quotes: false }
    }

    fn column(
        &mut self,
        position: usize,
        values: &Values,
        row: usize,
        scratch: &mut String,
    ) -> Result<()> {
        if values.is_null(row) {
            self.out.extend((position > 0).then_some(self.format.syntax.delimiter));
            self.out.extend(self.format.nulls[0].as_bytes());
            return Ok(());
        }
        if self.format.owner == Owner::Loose && !matches!(values.shape, Shape::Leaf(_)) {
            let mut text = Vec::new();
            json::write_value(values, row, scratch, &mut text)?;
            return self.cell(position, |line| line.text(&text));
        }
        self.cell(position, |line| line.value(values, row, 0, scratch))
    }

    fn cell(&mut self, position: usize, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.out.extend((position > 0).then_some(self.format.syntax.delimiter));
        let start = self.out.len();
        self.needs_quotes = self.format.quotes_everything;
        write(self)?;
        let text = &self.out[start..];
        // Of a file's only column, a cell of spaces would pass for a blank line.
        let looks_blank =
            position == 0 && self.format.owner == Owner::Loose && text.trim_ascii().is_empty();
        let is_mistakable = looks_blank || self.is_null(start) || text.starts_with(BYTE_ORDER_MARK);
        match self.format.syntax.quote {
            Some(quote) if self.needs_quotes || is_mistakable => {
                self.out.insert(start, quote);
                self.out.push(quote);
                Ok(())
            }
            None if is_mistakable => self.disguise(start),
            _ => Ok(()),
        }
    }

    fn is_null(&self, start: usize) -> bool {
        self.format.nulls.iter().any(|null| null.as_bytes() == &self.out[start..])
    }

    /// Keeps the text from `start` from being read as NULL, by escaping its first byte.
    fn disguise(&mut self, start: usize) -> Result<()> {
        let syntax = self.format.syntax;
        let can_escape = |first: &u8| {
            syntax.escapes_anything && Some(*first) != syntax.escape && !b"nr".contains(first)
        };
        match syntax.escape.filter(|_| self.out.get(start).is_some_and(can_escape)) {
            Some(escape) => self.out.insert(start, escape),
            None => return Err(self.refusal(start, "would not be read back as it is")),
        }
        Ok(())
    }

    fn refusal(&self, start: usize, problem: &str) -> Error {
        Error::invalid(format!(
            "the value {} {problem}; use ORC, Parquet or CSV, or a table with other delimiters, \
             ESCAPED BY '\\\\' and the property 'serialization.escape.crlf'='true'",
            show_cell(&self.out[start..])
        ))
    }

    fn text(&mut self, text: &[u8]) -> Result<()> {
        let (syntax, start) = (self.format.syntax, self.out.len());
        if !text.iter().any(|byte| self.is_special[usize::from(*byte)]) {
            self.out.extend(text);
            return Ok(());
        }
        for &byte in text {
            let ends_cell = syntax.ends_cell(byte);
            match syntax.escape {
                _ if !self.is_special[usize::from(byte)] => self.out.push(byte),
                Some(escape) if is_line_end(byte) && self.format.escapes_line_ends => {
                    self.out.extend([escape, if byte == b'\n' { b'n' } else { b'r' }]);
                }
                Some(escape) if escape == byte || syntax.escapes_anything && !is_line_end(byte) => {
                    self.out.extend([escape, byte]);
                }
                _ if Some(byte) == syntax.quote => {
                    self.out.extend([byte, byte]);
                    self.needs_quotes = true;
                }
                _ if ends_cell && syntax.quote.is_some() && !self.enclosing.contains(&byte) => {
                    self.out.push(byte);
                    self.needs_quotes = true;
                }
                _ => {
                    self.out.splice(start.., text.iter().copied());
                    let held =
                        if is_line_end(byte) { "a line end".into() } else { show_delimiter(byte) };
                    return Err(self.refusal(start, &format!("holds {held}, which would split it")));
                }
            }
        }
        Ok(())
    }

    fn value(
        &mut self,
        values: &Values,
        row: usize,
        level: usize,
        scratch: &mut String,
    ) -> Result<()> {
        let start = self.out.len();
        let item_count = match &values.shape {
            Shape::Leaf(leaf @ (Leaf::Literal(_) | Leaf::Duration(..)))
                if self.format.spelling.marks == Marks::Comma =>
            {
                return self.text(leaf.spell(row, scratch)?.replace('.', ",").as_bytes());
            }
            Shape::Leaf(leaf) => return self.text(leaf.spell(row, scratch)?.as_bytes()),
            Shape::List(ranges, items) => self.join(level, ranges.of(row), |line, item| {
                line.item(items, item, level + 1, scratch)
            })?,
            Shape::Map(ranges, keys, values) => {
                self.join(level, ranges.of(row), |line, entry| {
                    line.join(level + 1, [entry], |line, key| {
                        line.item(keys, key, level + 2, scratch)
                    })?;
                    line.separator(level + 1)?;
                    line.item(values, entry, level + 2, scratch)
                })?
            }
            Shape::Struct(fields) => {
                self.join(level, fields, |line, (_, field)| {
                    line.item(field, row, level + 1, scratch)
                })?;
                0
            }
            Shape::Union(unions, members) => {
                let (tag, offset) = (unions.type_id(row), unions.value_offset(row));
                self.out.extend(tag.to_string().as_bytes());
                self.separator(level)?;
                return self.item(&members[tag as usize], offset, level + 1, scratch);
            }
        };
        // An array of one empty string is spelled like an empty array, and of one NULL like NULL.
        let can_be_quoted = level == 0 && self.format.syntax.quote.is_some();
        if item_count > 0 && self.out.len() == start || self.is_null(start) && !can_be_quoted {
            return Err(
                self.refusal(start, "is all that text keeps of a nested value with one item")
            );
        }
        Ok(())
    }

    fn item(
        &mut self,
        values: &Values,
        row: usize,
        level: usize,
        scratch: &mut String,
    ) -> Result<()> {
        let start = self.out.len();
        if values.is_null(row) {
            self.out.extend(self.format.nulls[0].as_bytes());
            return Ok(());
        }
        self.value(values, row, level, scratch)?;
        if self.is_null(start) { self.disguise(start) } else { Ok(()) }
    }

    /// Writes `items` with the separator of `level` between them, and counts them.
    fn join<T>(
        &mut self,
        level: usize,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<usize> {
        let (separator, mut count) = (self.format.separators[level], 0);
        for item in items {
            if count > 0 {
                self.separator(level)?;
            }
            let was_special = std::mem::replace(&mut self.is_special[usize::from(separator)], true);
            self.enclosing.push(separator);
            write(self, item)?;
            self.enclosing.pop();
            self.is_special[usize::from(separator)] = was_special;
            count += 1;
        }
        Ok(count)
    }

    fn separator(&mut self, level: usize) -> Result<()> {
        let (separator, syntax) = (self.format.separators[level], self.format.syntax);
        let quotes_help = separator == syntax.delimiter && syntax.quote.is_some();
        if self.enclosing.contains(&separator)
            || self.is_special[usize::from(separator)] && !quotes_help
        {
            return Err(Error::invalid(format!(
                "{} separates two levels of the value; give each level its own delimiter",
                show_delimiter(separator)
            )));
        }
        self.needs_quotes |= quotes_help;
        self.out.push(separator);
        Ok(())
    }
}
