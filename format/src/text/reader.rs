//! Reads a text file as batches, and says where it is wrong.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::zip::zip;
use skep_storage::ReadFile;
use skep_types::{Error, Field, Result, Type, Value, arrow_schema, fold_name};

use super::block::Block;
use super::chunks::{BatchIterator, Body, Chunk, Framing};
use super::column::ColumnParser;
use super::csv::{Head, Row};
use super::format::{COMMON_DELIMITERS, OnError, Spelling, TextFormat, show_cell};
use super::moment::{DateOrder, Moment};
use super::number::{Marks, Parts, respell};
use super::source::Source;
use super::tokenizer::Cell;
use crate::{Pool, Split};

/// A text file whose columns are known. Clones share what was learned of it.
#[derive(Clone, Debug)]
pub struct TextFile {
    pub(super) body: Arc<Body>,
    pub(super) format: Arc<TextFormat>,
    pub(super) fields: Arc<[Field]>,
    /// For each field.
    pub(super) spellings: Arc<[Spelling]>,
}

impl TextFile {
    /// Opens a file whose cells are `fields`, by position. It may be compressed.
    pub fn open(file: Arc<dyn ReadFile>, fields: &[Field], format: &TextFormat) -> Result<Self> {
        fields.iter().try_for_each(|field| format.check_depth(&field.data_type))?;
        let source = Source::open(file, format.encoding)?;
        let start = source.after_lines(format.header_lines)?;
        let mut format = format.clone();
        if format.syntax.quote.is_some() {
            format.is_padded =
                header(&source, &format)?.is_some_and(|row| row.is_padded == Some(true));
            // A spreadsheet's empty row. No table's writer leaves the cell of a number empty.
            format.skips_empty_rows = format.on_error == OnError::Fail
                && !format.nulls.contains(&String::new())
                && fields.len() > 1
                && fields.iter().any(|field| field.data_type.to_arrow().is_primitive());
        }
        Ok(Self {
            body: Body::new(source, Framing::Lines(format.syntax), start, format.footer_lines),
            spellings: vec![format.spelling.clone(); fields.len()].into(),
            format: Arc::new(format),
            fields: fields.into(),
        })
    }

    /// Like [`open`](Self::open), but where `format` names no delimiter, takes the common one
    /// that gives the first row a cell for each field.
    pub fn open_with_any_delimiter(
        file: Arc<dyn ReadFile>,
        fields: &[Field],
        format: &TextFormat,
    ) -> Result<Self> {
        let opened = Self::open(file.clone(), fields, format)?;
        if format.has_chosen_delimiter || fields.len() == 1 {
            return Ok(opened);
        }
        let head = Head::read(&opened.body.source, opened.body.start)?;
        let formats = COMMON_DELIMITERS.map(|delimiter| format.clone().with_delimiter(delimiter));
        let first_rows = formats.map(|format| {
            let first = head.rows(format.syntax).into_iter().find(|row| !row.is_blank());
            (first.map(|row| row.cells).unwrap_or_default(), format)
        });
        let fits = |(cells, _): &&(Vec<Vec<u8>>, _)| {
            cells.get(fields.len()..).is_some_and(|surplus| surplus.iter().all(Vec::is_empty))
        };
        if let Some((_, format)) = first_rows.iter().find(fits) {
            return Self::open(file, fields, format);
        }
        // Under Hive's own delimiter, each line would go whole into the first column.
        let [(own, _), others @ ..] = &first_rows;
        match others.iter().max_by_key(|(cells, _)| cells.len()) {
            Some((cells, format)) if own.len() == 1 && cells.len() > 1 => {
                Self::open(file, fields, &format.clone().with_full_rows())
            }
            _ => Ok(opened),
        }
    }

    /// Gives each field a value for the rows that end before it, as those do that are older than it.
    #[must_use]
    pub fn with_missing_values(mut self, values: impl IntoIterator<Item = Value>) -> Self {
        for (spelling, value) in Arc::make_mut(&mut self.spellings).iter_mut().zip(values) {
            spelling.missing_value = Some(value).filter(|value| !value.is_null());
        }
        self
    }

    /// Its columns.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// What looks like a mistake in how the file is read, in words for the user.
    pub fn advice(&self) -> Result<Option<String>> {
        let rows = Head::read(&self.body.source, self.body.start)?.rows(self.format.syntax);
        let names = rows.first().map_or(0, |row| self.fields_named(row).flatten().count());
        let is_padded = rows.iter().filter_map(|row| row.is_padded).min() == Some(true);
        let header = header(&self.body.source, &self.format)?;
        let is_shifted = header.is_some_and(|header| {
            self.fields_named(&header)
                .enumerate()
                .any(|(at, field)| field.is_some_and(|own| own != at))
        });
        let advice = if 2 * names > self.fields.len() {
            "its first row looks like a header, but is read as data; to leave such a line out, \
             set the table property 'skip.header.line.count'='1'"
        } else if is_shifted {
            "its header has some of the table's columns at other places, but cells go by position; \
             INSERT … BY NAME with read_csv matches names"
        } else if is_padded && !self.format.is_padded {
            "a space follows each delimiter, and stays part of the text; read_csv leaves it out"
        } else {
            return Ok(None);
        };
        Ok(Some(format!("`{}`: {advice}", self.body.source.path().display())))
    }

    /// Puts the fields in the order of the header, if that names each of them once.
    pub fn in_header_order(mut self) -> Result<Self> {
        let Some(header) = header(&self.body.source, &self.format)? else { return Ok(self) };
        let order: Vec<usize> = self.fields_named(&header).map_while(|position| position).collect();
        let mut sorted = order.clone();
        sorted.sort_unstable();
        if sorted.into_iter().eq(0..self.fields.len()) {
            self.fields = order.iter().map(|at| self.fields[*at].clone()).collect();
            self.spellings = order.iter().map(|at| self.spellings[*at].clone()).collect();
        }
        Ok(self)
    }

    /// For each cell of a row, the field whose name it is.
    fn fields_named(&self, row: &Row) -> impl Iterator<Item = Option<usize>> {
        let positions: HashMap<_, _> =
            self.fields.iter().map(|field| as_name(field.name.as_bytes())).zip(0..).collect();
        row.cells.iter().map(move |cell| positions.get(&as_name(cell)).copied())
    }

    /// The rows, with the fields at `columns`, in order.
    pub fn splits(&self, columns: &[usize], pool: &Pool) -> Vec<Split> {
        let (file, columns) = (self.clone(), Arc::<[usize]>::from(columns));
        self.body.splits(pool, move |chunk| file.clone().batches(chunk, columns.clone()))
    }

    fn batches(self, chunk: Chunk, columns: Arc<[usize]>) -> BatchIterator {
        let mut block = Some(Block::new(chunk, &self));
        Box::new(std::iter::from_fn(move || {
            let mut current = block.take()?;
            match current.refill(&self) {
                Ok(false) => None,
                Ok(true) => {
                    let batch = self.batch(&current, &columns);
                    block = batch.is_ok().then_some(current);
                    Some(batch)
                }
                Err(error) => Some(Err(error)),
            }
        }))
    }

    fn batch(&self, block: &Block, columns: &[usize]) -> Result<RecordBatch> {
        let mut refused = Vec::new();
        let mut parse = |column: usize| {
            let mut parser =
                ColumnParser::new(block.bytes(), &self.format, &self.spellings[column]);
            let (cells, data_type) = (block.column(column), &self.fields[column].data_type);
            let array = parser.parse(cells, data_type, 0)?;
            refused.extend(parser.refused.into_iter().map(|(cell, to)| (cell, to, column)));
            let Some(value) = &self.spellings[column].missing_value else { return Ok(array) };
            let is_missing: BooleanArray =
                cells.iter().map(|cell| Some(cell.is_missing())).collect();
            Ok::<_, Error>(zip(&is_missing, &value.to_array(data_type, cells.len())?, &array)?)
        };
        let arrays = columns.iter().map(|column| parse(*column)).collect::<Result<_>>()?;
        if self.format.on_error == OnError::Skip {
            // Which rows there are must not depend on which columns are asked for.
            for column in (0..self.fields.len()).filter(|column| !columns.contains(column)) {
                parse(column)?;
            }
        }
        let fields: Vec<_> = columns.iter().map(|column| self.fields[*column].clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(block.row_count()));
        let batch = RecordBatch::try_new_with_options(arrow_schema(&fields), arrays, &options)?;
        match (refused.iter().min_by_key(|(cell, ..)| cell.start()), self.format.on_error) {
            (None, _) | (_, OnError::Null) => Ok(batch),
            (Some((cell, to, column)), OnError::Fail) => {
                Err(self.bad_cell(block, *cell, to, *column))
            }
            (Some(_), OnError::Skip) => {
                let mut kept = vec![true; block.row_count()];
                refused.iter().for_each(|(cell, ..)| kept[block.row_of(*cell)] = false);
                Ok(filter_record_batch(&batch, &BooleanArray::from(kept))?)
            }
        }
    }

    fn bad_cell(&self, block: &Block, cell: Cell, to: &Type, column: usize) -> Error {
        let (text, format, name) =
            (cell.text(block.bytes()), &self.format, &self.fields[column].name);
        let is_first_row = block.offset == self.body.start && block.row_of(cell) == 0;
        let is_word = text.iter().any(u8::is_ascii_alphabetic) && !to.is_text();
        let is_number = |marks| respell(text, marks).is_some_and(|text| Parts::of(&text).is_some());
        let is_date = |order| Moment::read(text, order, &[]).is_some();
        let orders = [DateOrder::DayFirst, DateOrder::MonthFirst].map(Some);
        let mut problem = format!("does not fit {to}");
        let remedy = if str::from_utf8(text).is_err() || text.contains(&0) && !to.is_text() {
            problem = "is not UTF-8 text".into();
            format.remedy(
                "name the file's encoding in the table property 'serialization.encoding'",
                "name the file's encoding, as in encoding => 'windows-1252'",
            )
        } else if as_name(text) == as_name(name.as_bytes())
            || is_first_row && is_word && block.has_only_words(self.fields.len())
        {
            format.remedy(
                "if this line is a header, set the table property 'skip.header.line.count' to its \
                 line number, as in 'skip.header.line.count'='1'",
                "if this line is a header, give header => true",
            )
        } else if !is_date(None) && orders.into_iter().any(is_date) {
            format.remedy(
                "say how dates are written, as in the table property 'timestamp.formats'='dd/MM/yyyy'",
                "say how dates are written, as in date_format => '%d/%m/%Y'",
            )
        } else if is_number(Marks::Point) != is_number(Marks::Comma) && text.contains(&b',') {
            format.remedy(
                "name the decimal mark in the table property 'skep.text.decimal', as '.' or ','",
                "name the decimal mark, with decimal => '.' or decimal => ','",
            )
        } else {
            format.remedy(
                "correct it, change the column's type, or set the table property \
                 'skep.text.on_error'='null' to read such cells as NULL",
                "correct it, or give the column's type in types =>, the text that means NULL in \
                 nulls =>, or on_error => 'null' or 'skip'",
            )
        };
        let place = self.body.source.place(block.offset + cell.start() as u64);
        let (number, shown) = (column + 1, show_cell(text));
        Error::invalid(format!("{place}, column {number} (`{name}`): {shown} {problem}; {remedy}"))
    }
}

/// The last of the lines that are skipped.
fn header(source: &Source, format: &TextFormat) -> Result<Option<Row>> {
    let Some(above) = format.header_lines.checked_sub(1) else { return Ok(None) };
    Ok(Head::read(source, source.after_lines(above)?)?.rows(format.syntax).into_iter().next())
}

/// A header's cell as the name of a column would be compared.
fn as_name(cell: &[u8]) -> String {
    fold_name(String::from_utf8_lossy(cell).trim()).replace(' ', "_")
}
