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
use super::csv::Head;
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
        Ok(Self {
            body: Body::new(source, Framing::Lines(format.syntax), start, format.footer_lines),
            format: Arc::new(format.clone()),
            fields: fields.into(),
            spellings: vec![format.spelling.clone(); fields.len()].into(),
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
        let fits = |format: &&TextFormat| {
            head.rows(format.syntax).iter().find(|row| !row.is_blank()).is_some_and(|row| {
                let surplus = row.cells.get(fields.len()..);
                surplus.is_some_and(|surplus| surplus.iter().all(Vec::is_empty))
            })
        };
        formats.iter().find(fits).map_or(Ok(opened), |format| Self::open(file, fields, format))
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

    /// Whether the first row is the names of the columns, and so is hardly meant as data.
    pub fn starts_with_its_names(&self) -> Result<bool> {
        let named = self.fields_named_at(self.body.start)?;
        Ok(2 * named.iter().flatten().count() > self.fields.len())
    }

    /// The position of the field that each cell of the header names, if it names each of them once.
    pub fn header_order(&self) -> Result<Option<Vec<usize>>> {
        let Some(above) = self.format.header_lines.checked_sub(1) else { return Ok(None) };
        let named = self.fields_named_at(self.body.source.after_lines(above)?)?;
        let order: Vec<usize> = named.into_iter().map_while(|position| position).collect();
        let mut sorted = order.clone();
        sorted.sort_unstable();
        Ok(sorted.into_iter().eq(0..self.fields.len()).then_some(order))
    }

    /// For each cell of the row at `offset`, the field whose name it is.
    fn fields_named_at(&self, offset: u64) -> Result<Vec<Option<usize>>> {
        let rows = Head::read(&self.body.source, offset)?.rows(self.format.syntax);
        let positions: HashMap<_, _> =
            self.fields.iter().map(|field| as_name(field.name.as_bytes())).zip(0..).collect();
        let position = |cell: &Vec<u8>| positions.get(&as_name(cell)).copied();
        Ok(rows.iter().take(1).flat_map(|row| &row.cells).map(position).collect())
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

/// A header's cell as the name of a column would be compared.
fn as_name(cell: &[u8]) -> String {
    fold_name(String::from_utf8_lossy(cell).trim()).replace(' ', "_")
}
