//! What the shell answers itself, and does not hand to SQL.

use std::path::Path;

use clap::ValueEnum;
use skep::{Error, Result, suggestion};

use crate::arguments::Format;

pub const NAMES: [&str; 8] =
    ["!describe", "!format", "!help", "!maxrows", "!quit", "!run", "!sh", "!tables"];

pub const HELP: &str = "\
A statement may take several lines, and ends with `;`. Tab completes names,
the arrow keys and Ctrl-R recall history, and Ctrl-C cancels.
A command takes one line:

  !tables            list the tables of this database
  !describe TABLE    list a table's columns
  !format FORMAT     print results as table, csv, tsv or jsonl
  !maxrows N         show at most N rows in a boxed table; 0 for all
  !run FILE          run a script, as `SOURCE FILE;` does
  !sh COMMAND        run a command of the system's shell
  !quit              leave, as Ctrl-D does";

pub enum Command<'a> {
    /// Short for this statement.
    Sql(String),
    Format(Format),
    MaxRows(usize),
    Run(&'a Path),
    System(&'a str),
    Help,
    Quit,
}

impl<'a> Command<'a> {
    /// The command that `text` is, or `None` if it is SQL.
    pub fn parse(text: &'a str) -> Result<Option<Self>> {
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let name = word.trim_end_matches(';').to_ascii_lowercase();
        let argument = rest.trim().trim_end_matches(';').trim_end();
        let usage = |form: &str| Error::invalid(format!("write it as `{name} {form}`"));
        Ok(Some(match (name.as_str(), argument) {
            ("!quit" | "!q" | "!exit" | "quit" | "exit", "") => Self::Quit,
            ("!help" | "!?" | "help", "") => Self::Help,
            ("!tables", pattern) => Self::Sql(format!("SHOW TABLES {pattern}")),
            ("!describe" | "!columns", "") => return Err(usage("TABLE")),
            ("!describe" | "!columns", table) => Self::Sql(format!("DESCRIBE {table}")),
            ("!format" | "!outputformat", format) => Self::Format(
                Format::from_str(format, true).map_err(|_| usage("table|csv|tsv|jsonl"))?,
            ),
            ("!maxrows", count) => Self::MaxRows(count.parse().map_err(|_| usage("NUMBER"))?),
            ("!run" | "source", "") => return Err(usage("FILE")),
            ("!run" | "source", path) => Self::Run(Path::new(path.trim_matches(['\'', '"']))),
            ("!sh", "") => return Err(usage("COMMAND")),
            ("!sh", _) => Self::System(rest),
            ("!set", _) => return Self::parse_setting(argument),
            _ if name.starts_with('!') => return Err(unknown(text.trim_end(), &name)),
            _ => return Ok(None),
        }))
    }

    /// Beeline's `!set outputformat csv`.
    fn parse_setting(setting: &str) -> Result<Option<Self>> {
        let format = setting.to_ascii_lowercase();
        let format = format.strip_prefix("outputformat").map(str::trim);
        match format.and_then(|format| Format::from_str(format, true).ok()) {
            Some(format) => Ok(Some(Self::Format(format))),
            None => Err(Error::invalid("`!set` takes only `outputformat table|csv|tsv|jsonl`")),
        }
    }
}

fn unknown(text: &str, name: &str) -> Error {
    let near = suggestion(name, NAMES.into_iter().filter(|known| *known != name));
    Error::invalid(format!("`{text}` is not a command (`!help` lists them){near}"))
}
