//! Help while typing: completing words, and knowing when Enter ends the entry.

use std::borrow::Cow;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};
use skep_sql::{Session, quote_name};

use crate::commands::{self, Command};
use crate::script::Script;
use crate::terminal::printable;

/// The words that a table's name follows.
const BEFORE_TABLES: [&str; 7] =
    ["from", "join", "into", "update", "table", "describe", "!describe"];

pub struct Assistant {
    session: Session,
}

impl Assistant {
    pub fn new(session: Session) -> Self {
        Self { session }
    }

    fn words(&self, before: &str, typed: &str) -> Vec<String> {
        let known = self.session.completions();
        let matching = |words: &[String]| {
            let typed = typed.to_lowercase();
            words
                .iter()
                .filter(|word| word.to_lowercase().starts_with(&typed))
                .cloned()
                .collect::<Vec<_>>()
        };
        let names = |words| matching(words).into_iter().map(|name| quote_name(&name));
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        let mut words: Vec<_> = match previous.as_str() {
            _ if typed.starts_with('!') => return matching(&commands::NAMES.map(String::from)),
            _ if before.ends_with('.') => {
                names(&known.columns).chain(names(&known.tables)).collect()
            }
            "use" => names(&known.databases).collect(),
            _ if BEFORE_TABLES.contains(&previous.as_str()) => names(&known.tables).collect(),
            _ => Vec::new(),
        };
        if words.is_empty() {
            let is_lowercase = typed.contains(char::is_lowercase);
            let as_typed =
                |word: String| if is_lowercase { word.to_lowercase() } else { word.to_uppercase() };
            words.extend(matching(&known.keywords).into_iter().map(as_typed));
            if !previous.is_empty() {
                words.extend(matching(&known.functions).into_iter().map(as_typed));
                words.extend(
                    [&known.databases, &known.tables, &known.columns]
                        .into_iter()
                        .flat_map(|all| names(all)),
                );
            }
        }
        words.sort();
        words.dedup();
        words
    }
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let is_word =
            |character: char| character.is_alphanumeric() || matches!(character, '_' | '!');
        let (typed, before) = (&line[..at], line[..at].trim_end_matches(is_word));
        let is_path = typed.matches('\'').count() % 2 == 1
            || ["!sh ", "!run ", "source "]
                .iter()
                .any(|start| typed.to_lowercase().starts_with(start));
        let (start, mut found) = if is_path {
            FilenameCompleter::new().complete_path(line, at)?
        } else {
            let words = self.words(before, &typed[before.len()..]).into_iter();
            (
                before.len(),
                words.map(|word| Pair { display: word.clone(), replacement: word }).collect(),
            )
        };
        found.retain(|pair| printable(&pair.replacement, &[]) == pair.replacement);
        Ok((start, found))
    }
}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let typed = context.input();
        let is_bare_word =
            matches!(Command::parse(typed.trim()), Ok(Some(Command::Quit | Command::Help)));
        Ok(match Script::is_unfinished(typed) && !is_bare_word {
            true => ValidationResult::Incomplete,
            false => ValidationResult::Valid(None),
        })
    }
}

/// Shown on the empty next line of an unfinished statement. No key inserts it.
pub struct Reminder;

impl Hint for Reminder {
    fn display(&self) -> &str {
        "  -- `;` ends the statement"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Assistant {
    type Hint = Reminder;

    fn hint(&self, line: &str, _: usize, _: &Context<'_>) -> Option<Reminder> {
        (line.ends_with('\n') && Script::is_unfinished(line)).then_some(Reminder)
    }
}

impl Highlighter for Assistant {
    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        console::style(hint).dim().for_stderr().to_string().into()
    }
}

impl Helper for Assistant {}
