//! Text for people: what is safe to show, and standard error.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;

use skep::Error;

/// `text` with an escape in place of each character that could steer a terminal, except `kept`.
pub fn printable<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let steers = |character: char| {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        (character.is_control() || reorders) && !kept.contains(&character)
    };
    if !text.contains(steers) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown.into()
}

/// Writes a line to standard error.
pub fn say(message: impl Display) {
    say_under("", message);
}

/// Writes a line to standard error after `label`, which alone may be styled.
pub fn say_under(label: impl Display, message: impl Display) {
    let line = format!("{label}{}\n", printable(&message.to_string(), &['\n']));
    // Losing a message is no reason to stop the work.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A count with its thousands marked, and its noun.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn rows(count: u64) -> String {
    counted(count, "row")
}

/// Names what the system refused. `action` completes "cannot …".
pub fn cannot(action: &str, source: io::Error) -> Error {
    Error::Io { action: action.into(), source: Arc::new(source) }
}
