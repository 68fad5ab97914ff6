//! The arguments of `read_csv`.

use encoding_rs::Encoding;
use skep_types::{Error, Result, Type, Value, suggestion};

use crate::text::format::{OnError, byte, count, encoding, flag};
use crate::text::number::Marks;
use crate::text::pattern::DatePattern;

const NAMES: [&str; 13] = [
    "header",
    "delimiter",
    "quote",
    "skip",
    "footer",
    "nulls",
    "encoding",
    "date_format",
    "decimal",
    "empty_rows",
    "on_error",
    "all_text",
    "types",
];

/// What is known of some CSV files. The rest is inferred.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// The types of some columns, by name.
    pub types: Vec<(String, Type)>,
    pub(super) header_rows: Option<usize>,
    pub(super) delimiter: Option<u8>,
    pub(super) quote: Option<Option<u8>>,
    pub(super) skip_lines: Option<usize>,
    pub(super) footer_lines: Option<usize>,
    pub(super) nulls: Vec<String>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) date_patterns: Vec<DatePattern>,
    pub(super) marks: Option<Marks>,
    pub(super) keeps_empty_rows: bool,
    pub(super) reads_all_as_text: bool,
    pub(super) on_error: OnError,
}

impl CsvOptions {
    /// Sets an option by its name in SQL. `nulls` and `date_format` add to a list.
    ///
    /// | Name | Value |
    /// |---|---|
    /// | `header` | true, false, or how many rows the header takes; the first has the names |
    /// | `delimiter`, `quote` | one character; `''` for no quote |
    /// | `skip`, `footer` | how many lines to leave out at the start, and at the end |
    /// | `nulls` | a text that means NULL, as an empty cell does |
    /// | `encoding` | such as `'latin1'` |
    /// | `date_format` | such as `'%d/%m/%Y'` or `'dd/MM/yyyy'` |
    /// | `decimal` | `'.'` or `','`; the other may then group thousands |
    /// | `empty_rows` | `'skip'` or `'keep'` |
    /// | `on_error` | `'fail'`, `'null'` or `'skip'` |
    /// | `all_text` | true makes text of every column that has no given type |
    pub fn set(&mut self, name: &str, value: &Value) -> Result<()> {
        let text = match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        self.set_text(&name.to_ascii_lowercase(), &text)
            .map_err(|error| error.at(format_args!("option `{name}`")))
    }

    fn set_text(&mut self, name: &str, text: &str) -> Result<()> {
        match name {
            "header" => {
                self.header_rows = Some(count(text).or_else(|_| flag(text).map(usize::from))?);
            }
            "delimiter" | "delim" | "sep" => self.delimiter = Some(byte(text)?),
            "quote" => self.quote = Some((!text.is_empty()).then(|| byte(text)).transpose()?),
            "skip" => self.skip_lines = Some(count(text)?),
            "footer" => self.footer_lines = Some(count(text)?),
            "nulls" => self.nulls.push(text.into()),
            "encoding" => self.encoding = Some(encoding(text)?),
            "date_format" => self.date_patterns.push(text.parse()?),
            "decimal" => self.marks = Some(text.parse()?),
            "empty_rows" if ["keep", "skip"].contains(&text) => {
                self.keeps_empty_rows = text == "keep"
            }
            "empty_rows" => {
                return Err(Error::invalid(format!("'{text}' is not 'keep' or 'skip'")));
            }
            "all_text" | "all_varchar" => self.reads_all_as_text = flag(text)?,
            "on_error" => self.on_error = text.parse()?,
            _ => {
                let (all, hint) = (NAMES.join(", "), suggestion(name, NAMES));
                return Err(Error::invalid(format!("read_csv takes only {all}{hint}")));
            }
        }
        Ok(())
    }
}
