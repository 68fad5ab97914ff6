//! Finds a file's delimiter, title and header from its first rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use skep_storage::ReadFile;
use skep_types::{Error, Field, Result, Type, fold_name};

use super::CsvOptions;
use super::evidence::{Kind, kind_of};
use crate::text::chunks::{Body, Framing, MAX_RECORD_BYTES};
use crate::text::format::{COMMON_DELIMITERS, Spelling, TextFormat, show_cell, show_delimiter};
use crate::text::reader::TextFile;
use crate::text::source::Source;
use crate::text::syntax::Syntax;
use crate::text::tokenizer::Tokenizer;

const HEAD_BYTES: usize = 64 << 10;
const HEAD_LINES: usize = 20;
const HEAD_ROWS: usize = 200;
/// As many as a table may have.
const MAX_COLUMNS: usize = 20_000;

/// The start of a file.
pub(in crate::text) struct Head {
    offset: u64,
    bytes: Vec<u8>,
    is_whole_file: bool,
}

/// A record of a [`Head`].
pub(in crate::text) struct Row {
    pub cells: Vec<Vec<u8>>,
    /// Where it starts and ends in the file, without its line end.
    span: (u64, u64),
    /// Whether a space starts every cell without quotes but the first, if it has such a cell.
    pub is_padded: Option<bool>,
}

impl Head {
    pub fn read(source: &Source, offset: u64) -> Result<Self> {
        let (mut stream, mut bytes) = (source.stream(offset)?, Vec::new());
        loop {
            let is_whole_file = !stream.append(HEAD_BYTES.max(bytes.len()), &mut bytes)?;
            let has_enough = memchr::memchr2_iter(b'\n', b'\r', &bytes).nth(HEAD_LINES).is_some();
            if is_whole_file || has_enough || bytes.len() >= MAX_RECORD_BYTES {
                return Ok(Self { offset, bytes, is_whole_file });
            }
        }
    }

    pub fn rows(&self, syntax: Syntax) -> Vec<Row> {
        let whole = if self.is_whole_file { 0 } else { syntax.whole_records(&self.bytes) };
        let length = if whole == 0 { self.bytes.len() } else { whole };
        let mut tokenizer = Tokenizer::new(self.bytes[..length].to_vec(), syntax);
        let next = || {
            let mut cells = Vec::new();
            let record =
                tokenizer.record(|at, cell| cells.extend((at <= MAX_COLUMNS).then_some(cell)))?;
            let bytes = tokenizer.bytes();
            let mut later = cells[1..].iter().filter(|cell| cell.len() > 0 && !cell.is_quoted());
            let is_padded =
                later.clone().next().map(|_| later.all(|cell| bytes[cell.start()] == b' '));
            let cells = cells.iter().map(|cell| cell.text(bytes).trim_ascii().to_vec()).collect();
            let span = (self.offset + record.start as u64, self.offset + record.end as u64);
            Some(Row { cells, span, is_padded })
        };
        std::iter::from_fn(next).take(HEAD_ROWS).collect()
    }
}

impl Row {
    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(Vec::is_empty)
    }

    /// An unnamed first column, as data frames write their index, counts as filled.
    fn filled(&self) -> usize {
        1 + self.cells[1..].iter().filter(|cell| !cell.is_empty()).count()
    }

    fn kinds(&self, options: &CsvOptions) -> Vec<Kind> {
        self.cells.iter().map(|cell| kind_of(cell, options)).collect()
    }
}

/// A file whose columns have names, but are all still text.
pub(super) struct Layout {
    pub file: TextFile,
    /// How many of the last columns the header leaves without a name.
    pub unnamed_tail: usize,
    pub notes: Vec<String>,
}

impl Layout {
    /// `None` for a file with no rows.
    pub fn of(file: Arc<dyn ReadFile>, options: &CsvOptions) -> Result<Option<Self>> {
        let source = Source::open(file, options.encoding)?;
        let skipped = options.skip_lines.unwrap_or(0);
        let mut head = Head::read(&source, source.after_lines(skipped)?)?;
        let mut delimiter = options.delimiter;
        // Excel's way to name the delimiter.
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = head.bytes[..] {
            delimiter = delimiter.or(Some(named));
            head = Head::read(&source, source.after_lines(skipped + 1)?)?;
        }
        refuse_binary(&head, &source)?;
        let syntax_with = |delimiter| Syntax::new(delimiter, options.quote.unwrap_or(Some(b'"')));
        let delimiter = delimiter.unwrap_or_else(|| {
            let score = |delimiter: u8| {
                Some((score(&head.rows(syntax_with(delimiter)), options)?, delimiter))
            };
            let scores = COMMON_DELIMITERS.into_iter().rev().filter_map(score);
            scores.max_by_key(|(score, _)| *score).map_or(b',', |(_, delimiter)| delimiter)
        });
        let mut format = TextFormat::csv(delimiter);
        format.syntax = syntax_with(delimiter);
        format.check_distinct()?;
        format.nulls.extend(options.nulls.iter().cloned());
        format.on_error = options.on_error;
        // Control-A means Hive's own text, which no spreadsheet wrote.
        let is_hive = delimiter == 1;
        format.skips_empty_rows = !options.keeps_empty_rows && !is_hive;
        if is_hive {
            format.nulls = [&[r"\N".to_owned()], &options.nulls[..]].concat();
            format.syntax.quote = options.quote.flatten();
        }
        let rows = head.rows(format.syntax);
        let header_rows = options.header_rows.or(is_hive.then_some(0));
        Finder { source, options, header_rows, all_rows: &rows, notes: Vec::new() }.finish(format)
    }
}

fn refuse_binary(head: &Head, source: &Source) -> Result<()> {
    let start = &head.bytes[..head.bytes.len().min(64)];
    let remedy = match start {
        [b'P', b'A', b'R', b'1', 0..0x20, ..] => "it is Parquet, so use read_parquet",
        [b'O', b'R', b'C', ..] if start.contains(&0) => "it is ORC, so use read_orc",
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive or a workbook, so unpack it or save it as CSV"
        }
        _ if start.iter().filter(|byte| **byte == 0).count() > start.len() / 4 => {
            "if it is text, name its encoding, as in encoding => 'utf-16le'"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("`{}` is not UTF-8 text; {remedy}", source.path().display())))
}

/// The commonest number of cells above one, and how many rows have it. The earlier wins a tie.
fn usual_width<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    for (at, row) in rows.enumerate().filter(|(_, row)| row.cells.len() > 1) {
        counts.entry(row.cells.len()).or_insert((0, std::cmp::Reverse(at))).0 += 1;
    }
    counts.into_iter().max_by_key(|(_, rank)| *rank).map(|(width, (count, _))| (width, count))
}

/// How well a delimiter splits rows: evenly, then into values that mean something, then finely.
fn score(rows: &[Row], options: &CsvOptions) -> Option<(usize, usize, usize)> {
    let rows: Vec<&Row> =
        rows.iter().filter(|row| row.cells.len() > 1 || !row.is_blank()).collect();
    let (width, count) = usual_width(rows.iter().copied())?;
    if 2 * count < rows.len() && rows.last()?.cells.len() != width {
        return None;
    }
    let kinds: Vec<Kind> =
        rows.iter().rev().take(HEAD_LINES).flat_map(|row| row.kinds(options)).collect();
    let typed = kinds.iter().filter(|kind| **kind == Kind::Typed).count();
    Some((1000 * count / rows.len(), 1000 * typed / kinds.len(), width))
}

struct Finder<'a> {
    source: Source,
    options: &'a CsvOptions,
    header_rows: Option<usize>,
    all_rows: &'a [Row],
    notes: Vec<String>,
}

impl Finder<'_> {
    fn finish(mut self, mut format: TextFormat) -> Result<Option<Layout>> {
        let rows: Vec<&Row> = self.all_rows.iter().filter(|row| !row.is_blank()).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let rows = &rows[self.title_rows(&rows, format.syntax.delimiter)?..];
        let width = rows[0].cells.len();
        if width > MAX_COLUMNS {
            return Err(self.refusal(rows[0], &format!("has more than {MAX_COLUMNS} columns")));
        }
        let header_rows = self.header_rows.map_or_else(|| self.guess_header(rows), Ok)?;
        let header = if header_rows > 0 { &rows[0].cells[..] } else { &[] };
        let names = column_names(header, width).ok_or_else(|| {
            self.refusal(
                rows[0],
                "is not UTF-8; name the encoding, as in encoding => 'windows-1252'",
            )
        })?;
        let start = match header_rows.min(rows.len()).checked_sub(1) {
            Some(last) => self.after(rows[last]),
            None => Ok(self.all_rows[0].span.0),
        };
        format.is_padded = rows.iter().filter_map(|row| row.is_padded).min() == Some(true);
        let footer_lines = self.options.footer_lines.unwrap_or(0);
        let is_hive = format.syntax.delimiter == 1;
        let file = TextFile {
            body: Body::new(
                self.source.clone(),
                Framing::Lines(format.syntax),
                start?,
                footer_lines,
            ),
            format: Arc::new(format),
            fields: names.into_iter().map(|name| Field::new(name, Type::String)).collect(),
            spellings: vec![Spelling::default(); width].into(),
        };
        let named = header.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1);
        Ok(Some(Layout {
            file,
            unnamed_tail: if is_hive { 0 } else { width - named },
            notes: self.notes,
        }))
    }

    /// The offset after the line end of `row`.
    fn after(&self, row: &Row) -> Result<u64> {
        let mut end = Vec::new();
        self.source.stream(row.span.1)?.append(2, &mut end)?;
        Ok(row.span.1 + if end == b"\r\n" { 2 } else { end.len().min(1) as u64 })
    }

    /// How many rows stand above the table. They are left out only if a header clearly follows.
    fn title_rows(&mut self, rows: &[&Row], delimiter: u8) -> Result<usize> {
        let is_told = self.options.skip_lines.is_some() || self.header_rows == Some(0);
        let width = usual_width(rows.iter().copied()).filter(|_| !is_told).map(|(width, _)| width);
        let is_full_width = |row: &&Row| Some(row.cells.len()) == width;
        let most_filled = rows.iter().copied().filter(is_full_width).map(Row::filled).max();
        let starts_table = |row: &&Row| is_full_width(row) && Some(2 * row.filled()) > most_filled;
        let Some(first @ 1..) = rows.iter().position(starts_table) else { return Ok(0) };
        // A first row with as much in it as the others is no title, and what differs is an error.
        if rows[0].filled() > 1
            && Some(2 * rows[0].filled()) > most_filled
            && !self.follows_blank(rows[first])
        {
            return Ok(0);
        }
        let is_all_words = !rows[first].kinds(self.options).contains(&Kind::Typed);
        let is_comment = rows[..first].iter().all(|row| row.cells[0].starts_with(b"#"));
        let is_set_apart = self.follows_blank(rows[first]) || is_comment;
        let line = self.source.line_at(rows[first].span.0)?;
        if is_all_words && (is_set_apart || self.words_over_values(&rows[first..]) > 0) {
            let path = self.source.path().display();
            self.notes.push(format!(
                "`{path}`: took line {line} for the header, and left out what stands above it; \
                 skip => 0 keeps that"
            ));
            return Ok(first);
        }
        if is_full_width(&rows[0]) {
            let problem = format!(
                "has too few cells filled to be a header; if it is a title, give skip => {}, \
                 and else header => true or false",
                line - 1
            );
            let is_doubtful =
                self.header_rows.is_none() && !rows[0].kinds(self.options).contains(&Kind::Typed);
            return if is_doubtful { Err(self.refusal(rows[0], &problem)) } else { Ok(0) };
        }
        let problem = format!(
            "is not split at {} into {} cells, as line {line} is; if it is a title, give \
             skip => {}, and else the right delimiter =>",
            show_delimiter(delimiter),
            rows[first].cells.len(),
            line - 1
        );
        Err(self.refusal(rows[0], &problem))
    }

    fn follows_blank(&self, row: &Row) -> bool {
        self.all_rows.windows(2).any(|pair| pair[0].is_blank() && pair[1].span == row.span)
    }

    /// In how many columns the first of `rows` has a word where the others have numbers or dates.
    fn words_over_values(&self, rows: &[&Row]) -> usize {
        let kinds: Vec<Vec<Kind>> = rows.iter().map(|row| row.kinds(self.options)).collect();
        let count = |column: usize, kind| {
            kinds[1..].iter().filter(|row| row.get(column) == Some(&kind)).count()
        };
        let is_over_values =
            |column: &usize| count(*column, Kind::Typed) > count(*column, Kind::Word);
        (0..kinds[0].len())
            .filter(|column| kinds[0][*column] == Kind::Word)
            .filter(is_over_values)
            .count()
    }

    fn guess_header(&mut self, rows: &[&Row]) -> Result<usize> {
        let is_all_words = |row: &Row| !row.kinds(self.options).contains(&Kind::Typed);
        if rows.len() > 2
            && is_all_words(rows[0])
            && is_all_words(rows[1])
            && self.words_over_values(&rows[1..]) > 1
        {
            let skip = self.source.line_at(rows[1].span.0)? - 1;
            let problem = format!(
                "has words where numbers or dates belong, like a second header; give header => 2 \
                 if it holds units, skip => {skip} if it holds the names, or header => true if it is data"
            );
            return Err(self.refusal(rows[1], &problem));
        }
        // A header may have numbers, as years are; but one odd word does not make a header of data.
        let (words_over_values, kinds) =
            (self.words_over_values(rows), rows[0].kinds(self.options));
        let typed: Vec<&Vec<u8>> = rows[0]
            .cells
            .iter()
            .zip(kinds)
            .filter(|(_, kind)| *kind == Kind::Typed)
            .map(|(cell, _)| cell)
            .collect();
        let is_series =
            typed.windows(2).all(|pair| pair[0].len() == pair[1].len() && pair[0] < pair[1]);
        let has_header = typed.is_empty()
            || words_over_values > 0 && (is_series || words_over_values >= typed.len());
        let is_proven = words_over_values > 0 && typed.is_empty();
        let (path, first) = (self.source.path().display(), show_row(rows[0]));
        if !has_header {
            let note =
                format!("`{path}`: took {first} for data; header => true makes it the header");
            self.notes.push(note);
        } else if !is_proven && rows.len() > 1 {
            let note =
                format!("`{path}`: took {first} for the header; header => false makes it data");
            self.notes.push(note);
        }
        Ok(usize::from(has_header))
    }

    fn refusal(&self, row: &Row, problem: &str) -> Error {
        Error::invalid(format!("{}: {} {problem}", self.source.place(row.span.0), show_row(row)))
    }
}

fn show_row(row: &Row) -> String {
    show_cell(&row.cells.join(&b", "[..]))
}

/// A distinct name for each column. `None` if the header is not UTF-8.
fn column_names(header: &[Vec<u8>], width: usize) -> Option<Vec<String>> {
    let mut taken = HashSet::new();
    let name = |position: usize| {
        let given = str::from_utf8(header.get(position).map_or(&[], Vec::as_slice)).ok()?.trim();
        let mut name = if given.is_empty() { format!("_c{position}") } else { given.to_owned() };
        while !taken.insert(fold_name(&name)) {
            name = format!("{name}_{position}");
        }
        Some(name)
    };
    (0..width).map(name).collect()
}
