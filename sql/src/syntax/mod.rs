//! From text to a [`Command`].
//!
//! Statements are parsed here. Queries and expressions are left to `sqlparser`, under our dialect.
//! Text is never rewritten, so every position in an error is one that the user typed.

mod alter;
mod build;
mod clauses;
mod command;
mod create;
mod dialect;
mod inspect;
mod parser;
mod script;
mod tokens;
mod types;
mod variables;
mod words;
mod write;

pub(crate) use build::{alias, call, relation, select_all, string};
pub(crate) use command::*;
pub(crate) use datafusion::sql::sqlparser::ast;
pub use parser::parse_type;
pub(crate) use parser::{Reader, parse_columns, parse_query, parse_table_name};
pub use script::{Position, Statement, is_complete, split};
pub(crate) use types::has_nanoseconds;
pub use variables::Substituted;
pub use words::quote_name;
pub(crate) use words::{KEYWORDS, from_home, quote_text};
