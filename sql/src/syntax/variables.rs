//! Hive's `${name}`, for front ends that run scripts.
//!
//! Invariant: within quotes a value is text, whatever it holds. Outside them it is SQL.

use skep::Error;

use super::script::next_piece;
use crate::{Position, Session, SqlError};

/// A statement with its variables filled in.
#[derive(Debug)]
pub struct Substituted {
    /// The statement.
    pub text: String,
    /// What looked like a variable within quotes, but was none, and so stayed as typed.
    pub notes: Vec<String>,
}

impl Session {
    /// Replaces each `${name}`, `${hivevar:name}`, `${hiveconf:key}` and `${env:NAME}` outside
    /// comments. `SET hivevar:name=value` defines a variable.
    pub fn substitute(&self, statement: &str) -> Result<Substituted, SqlError> {
        let mut filled =
            Substituted { text: String::with_capacity(statement.len()), notes: Vec::new() };
        let mut offset = 0;
        // Where the comment or quoted text that encloses `offset` ends, and its quote.
        let (mut piece_end, mut quote) = (0, None);
        while offset < statement.len() {
            let rest = &statement[offset..];
            if offset >= piece_end {
                let (length, is_code) = next_piece(rest);
                if !is_code {
                    filled.text += &rest[..length];
                    offset += length;
                    continue;
                }
                (piece_end, quote) =
                    (offset + length, rest.chars().next().filter(|c| "'\"`".contains(*c)));
            }
            let mut length = rest.chars().next().map_or(1, char::len_utf8);
            match reference(rest).map(|name| (name, self.variable(name))) {
                Some((name, Some(value))) => {
                    filled.text += &escaped(&value, quote);
                    length = name.len() + "${}".len();
                }
                Some((name, None)) => {
                    let problem = format!("the variable `{name}` is not defined");
                    if quote.is_none() || name.starts_with("hivevar:") {
                        let remedy =
                            "define it with --hivevar NAME=VALUE or SET hivevar:NAME=VALUE";
                        let position = Some(Position::START.after(&statement[..offset]));
                        return Err(SqlError {
                            error: Error::NotFound(format!("{problem}; {remedy}")),
                            position,
                        });
                    }
                    if filled.notes.is_empty() {
                        filled.notes.push(format!("{problem}, so `${{{name}}}` stays as typed"));
                    }
                    filled.text += &rest[..length];
                }
                None => filled.text += &rest[..length],
            }
            offset += length;
        }
        Ok(filled)
    }

    fn variable(&self, name: &str) -> Option<String> {
        match name.split_once(':') {
            Some(("env", name)) => std::env::var(name).ok(),
            Some(("hiveconf", key)) => self.setting(key).map(Into::into),
            Some(("hivevar", name)) => self.setting(&format!("hivevar:{name}")).map(Into::into),
            _ => self.setting(&format!("hivevar:{name}")).map(Into::into),
        }
    }
}

/// The name in the `${name}` that starts `text`.
fn reference(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("${")?;
    let length = rest.find(|c: char| !c.is_alphanumeric() && !"_.:-".contains(c))?;
    (length > 0 && rest[length..].starts_with('}')).then(|| &rest[..length])
}

fn escaped(value: &str, quote: Option<char>) -> String {
    match quote {
        None => value.into(),
        Some('`') => value.replace('`', "``"),
        Some(quote) => value.replace('\\', r"\\").replace(quote, &format!("\\{quote}")),
    }
}
