//! The dialects of text, and the table properties that describe them.

use std::str::FromStr;

use encoding_rs::Encoding;
use skep_types::{Error, FileFormat, Result, TableDefinition, TableKind, Type, Value, same_name};

use super::moment::DateOrder;
use super::number::Marks;
use super::pattern::DatePattern;
use super::syntax::{Syntax, is_line_end};

/// Hive's separators for each level of nesting: the control bytes that text seldom holds.
const NESTED_SEPARATORS: &[u8] = b"\x02\x03\x04\x05\x06\x07\x08\x0b\x0e\x0f\x10\x11\x12\x13\x14\
                                   \x15\x16\x17\x18\x19\x1a\x1c\x1d\x1e\x1f";

/// The delimiters that files are tried for, the least likely to be mere text first.
pub(super) const COMMON_DELIMITERS: [u8; 5] = *b"\x01\t;|,";

/// What to do with a cell that its column cannot hold, or a row with the wrong number of cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// Stop, naming the place.
    #[default]
    Fail,
    /// Read the cell as NULL and drop surplus cells, as Hive does.
    Null,
    /// Leave the row out.
    Skip,
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "fail" => Ok(Self::Fail),
            "null" => Ok(Self::Null),
            "skip" => Ok(Self::Skip),
            _ => Err(Error::invalid(format!("'{text}' is not 'fail', 'null' or 'skip'"))),
        }
    }
}

/// Whose file it is, which decides how nested values and remedies are spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// A table's.
    Table,
    /// Nobody's: it is read by `read_csv`, or written by an export.
    Loose,
}

/// How one column spells its values.
#[derive(Clone, Debug, Default)]
pub(super) struct Spelling {
    pub marks: Marks,
    pub order: Option<DateOrder>,
    pub patterns: Vec<DatePattern>,
    /// Whether words such as `NA` mean NULL.
    pub has_missing_words: bool,
    /// What a row that lacks the cell reads as, if not NULL.
    pub missing_value: Option<Value>,
}

/// How rows are spelled as text.
#[derive(Clone, Debug)]
pub struct TextFormat {
    pub(super) owner: Owner,
    pub(super) syntax: Syntax,
    /// Between the items of nested values, outermost first.
    pub(super) separators: Vec<u8>,
    /// The cells that mean NULL. The first is the one that is written.
    pub(super) nulls: Vec<String>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) header_lines: usize,
    pub(super) footer_lines: usize,
    pub(super) on_error: OnError,
    pub(super) spelling: Spelling,
    /// Whether the escape and `n` or `r` stand for a line end.
    pub(super) escapes_line_ends: bool,
    pub(super) last_column_takes_rest: bool,
    pub(super) quotes_everything: bool,
    /// Whether a row may lack its last cells.
    pub(super) allows_short_rows: bool,
    /// Whether a space follows each delimiter.
    pub(super) is_padded: bool,
    /// Whether a row of only delimiters is left out.
    pub(super) skips_empty_rows: bool,
    /// Whether someone chose the delimiter, or it is only Hive's default.
    pub(super) has_chosen_delimiter: bool,
}

impl TextFormat {
    /// Hive's default: control bytes between cells and items, `\N` for NULL, and no quoting.
    pub fn hive() -> Self {
        Self {
            owner: Owner::Table,
            syntax: Syntax::new(1, None),
            separators: NESTED_SEPARATORS.into(),
            nulls: vec![r"\N".into()],
            encoding: None,
            header_lines: 0,
            footer_lines: 0,
            on_error: OnError::Fail,
            spelling: Spelling::default(),
            escapes_line_ends: false,
            last_column_takes_rest: false,
            quotes_everything: false,
            allows_short_rows: true,
            is_padded: false,
            skips_empty_rows: false,
            has_chosen_delimiter: false,
        }
    }

    /// CSV as RFC 4180 has it, with a header. NULL is an empty cell, and the empty string is `""`.
    /// Nested values are written as JSON.
    pub fn csv(delimiter: u8) -> Self {
        Self {
            owner: Owner::Loose,
            syntax: Syntax::new(delimiter, Some(b'"')),
            nulls: vec![String::new()],
            header_lines: 1,
            allows_short_rows: false,
            has_chosen_delimiter: true,
            ..Self::hive()
        }
    }

    /// The format that a table's `ROW FORMAT` and properties describe.
    pub fn of_table(table: &TableDefinition) -> Result<Self> {
        let settings = Settings(table);
        let mut format = match table.kind {
            TableKind::Plain(FileFormat::OpenCsv) | TableKind::External(FileFormat::OpenCsv) => {
                Self::open_csv(&settings)?
            }
            _ => Self::delimited(&settings)?,
        };
        if let Some(null) = settings.text("serialization.null.format") {
            format.nulls = vec![null.into()];
        }
        format.header_lines = settings.get("skip.header.line.count", count)?.unwrap_or(0);
        format.footer_lines = settings.get("skip.footer.line.count", count)?.unwrap_or(0);
        format.on_error = settings.get("skep.text.on_error", str::parse)?.unwrap_or_default();
        format.encoding = settings.get("serialization.encoding", encoding)?;
        format.spelling.marks = settings.get("skep.text.decimal", str::parse)?.unwrap_or_default();
        let patterns = |list: &str| list.split(',').map(|text| text.trim().parse()).collect();
        format.spelling.patterns = settings.get("timestamp.formats", patterns)?.unwrap_or_default();
        format.check_distinct()?;
        for column in table.file_columns().filter(|_| !table.is_transactional()) {
            let place = format!("column `{}`", column.name);
            format.check_depth(&column.data_type).map_err(|error| error.at(place))?;
        }
        Ok(format)
    }

    fn delimited(settings: &Settings) -> Result<Self> {
        let mut format = Self::hive();
        let delimiter = settings.get("field.delim", hive_byte)?;
        if let Some(delimiter) = delimiter.or(settings.get("serialization.format", hive_byte)?) {
            format = format.with_delimiter(delimiter);
        }
        if let Some(quoting) = settings.get("skep.text.quoting", flag)? {
            format.syntax.quote = quoting.then_some(b'"');
        }
        format.syntax.escape = settings.get("escape.delim", hive_byte)?;
        if format.syntax.escape == format.syntax.quote {
            format.syntax.escape = None;
        }
        // Hive 2 and its tables misspell the first of these.
        for (key, level) in [("colelction.delim", 0), ("collection.delim", 0), ("mapkey.delim", 1)]
        {
            if let Some(separator) = settings.get(key, hive_byte)? {
                format.separators[level] = separator;
            }
        }
        if settings.text("line.delim").is_some_and(|end| !["\n", "\r\n", "10"].contains(&end)) {
            return Err(Error::unsupported(r"lines can only be terminated by '\n'"));
        }
        format.escapes_line_ends = settings.get("serialization.escape.crlf", flag)? == Some(true);
        format.last_column_takes_rest =
            settings.get("serialization.last.column.takes.rest", flag)? == Some(true);
        Ok(format)
    }

    fn open_csv(settings: &Settings) -> Result<Self> {
        let quote = settings.get("quoteChar", byte)?.unwrap_or(b'"');
        let escape = settings.get("escapeChar", byte)?.unwrap_or(b'\\');
        let syntax = Syntax {
            delimiter: settings.get("separatorChar", byte)?.unwrap_or(b','),
            quote: Some(quote),
            escape: Some(escape).filter(|escape| *escape != quote),
            escapes_anything: false,
        };
        Ok(Self {
            owner: Owner::Table,
            syntax,
            quotes_everything: true,
            allows_short_rows: true,
            ..Self::csv(b',')
        })
    }

    /// Makes a row that lacks its last cells an error. Otherwise they are NULL, as in Hive.
    #[must_use]
    pub fn with_full_rows(self) -> Self {
        Self { allows_short_rows: false, ..self }
    }

    /// Commas and semicolons bring CSV's quoting with them; other delimiters are raw, as in Hive.
    pub(super) fn with_delimiter(mut self, delimiter: u8) -> Self {
        self.syntax.delimiter = delimiter;
        self.syntax.quote = self.syntax.quote.or(b",;".contains(&delimiter).then_some(b'"'));
        self.has_chosen_delimiter = true;
        self
    }

    pub(super) fn check_distinct(&self) -> Result<()> {
        let Syntax { delimiter, quote, escape, .. } = self.syntax;
        let mut bytes: Vec<u8> = [Some(delimiter), quote, escape].into_iter().flatten().collect();
        bytes.sort_unstable();
        if bytes.windows(2).any(|pair| pair[0] == pair[1])
            || bytes.iter().chain(&self.separators).copied().any(is_line_end)
        {
            return Err(Error::invalid(
                "the delimiter, the quote and the escape must differ, and none may be a line end",
            ));
        }
        Ok(())
    }

    pub(super) fn check_depth(&self, data_type: &Type) -> Result<()> {
        fn levels(data_type: &Type) -> usize {
            let own = usize::from(data_type.is_nested())
                + usize::from(matches!(data_type, Type::Map(..)));
            own + data_type.children().into_iter().map(levels).max().unwrap_or(0)
        }
        if levels(data_type) > self.separators.len() {
            return Err(Error::unsupported(format!(
                "text has separators for only {} levels of nesting; store it as ORC",
                self.separators.len()
            )));
        }
        Ok(())
    }

    /// The remedy that fits whose file it is.
    pub(super) fn remedy<'a>(&self, for_table: &'a str, for_read_csv: &'a str) -> &'a str {
        if self.owner == Owner::Table { for_table } else { for_read_csv }
    }
}

/// A table's properties over its SerDe's, as Hive merges them.
struct Settings<'a>(&'a TableDefinition);

impl Settings<'_> {
    fn text(&self, key: &str) -> Option<&str> {
        let mut all = self.0.properties.iter().chain(&self.0.serde_properties);
        all.find(|(name, _)| same_name(name, key)).map(|(_, value)| value.as_str())
    }

    fn get<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let parsed = self.text(key).map(parse).transpose();
        parsed.map_err(|error| error.at(format_args!("property '{key}'")))
    }
}

/// Hive takes a small number for the code of a byte.
fn hive_byte(text: &str) -> Result<u8> {
    text.parse::<i8>().map_or_else(|_| byte(text), |code| Ok(code as u8))
}

pub(super) fn byte(text: &str) -> Result<u8> {
    match text.as_bytes() {
        [byte] => Ok(*byte),
        br"\t" => Ok(b'\t'),
        _ => Err(Error::invalid(format!("'{}' is not one ASCII character", text.escape_debug()))),
    }
}

pub(super) fn count(text: &str) -> Result<usize> {
    text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a number of lines")))
}

pub(super) fn flag(text: &str) -> Result<bool> {
    let parsed = text.to_ascii_lowercase().parse();
    parsed.map_err(|_| Error::invalid(format!("'{text}' is not true or false")))
}

pub(super) fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid(format!(
            "'{label}' is not an encoding; some are utf-8, utf-16le, latin1 and shift_jis"
        ))
    })
}

/// A delimiter as a message shows it.
pub(super) fn show_delimiter(delimiter: u8) -> String {
    match delimiter {
        b'\t' => r"'\t'".into(),
        b' '..=b'~' => format!("'{}'", char::from(delimiter)),
        _ => format!(r"'\{delimiter:03o}'"),
    }
}

/// A cell as a message shows it.
pub(super) fn show_cell(text: &[u8]) -> String {
    const SHOWN_BYTES: usize = 60;
    let more = if text.len() > SHOWN_BYTES { "…" } else { "" };
    let head = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
    let visible = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    format!("'{}{more}'", head.chars().map(visible).collect::<String>())
}
