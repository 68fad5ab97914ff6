//! Delimited text: the files of Hive's text tables, and CSV as people save it. Also JSON.
//!
//! Invariant: a cell is read as the value that it spells, or is an error that gives its file, line
//! and column. A value is written so that it reads back the same, or is refused.
//!
//! A file is cut into chunks at record ends (`chunks`), so that each core takes its own. A chunk is
//! split into cells (`tokenizer`), and these become Arrow arrays a column at a time (`column`).

mod block;
mod cells;
mod chunks;
mod column;
mod csv;
mod format;
mod json;
mod moment;
mod number;
mod pattern;
mod reader;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod tokenizer;
mod values;
mod writer;

pub use cells::spell_cells;
pub use csv::{CsvFiles, CsvOptions};
pub use format::{OnError, TextFormat};
pub use json::JsonFiles;
pub use pattern::DatePattern;
pub use reader::TextFile;
pub use source::Packing;
pub use writer::TextWriter;
