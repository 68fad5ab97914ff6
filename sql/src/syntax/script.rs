//! Cuts a script into statements without parsing them, so that those before a mistake still run.

use datafusion::sql::sqlparser::tokenizer::Location;

/// A place in a script. Both numbers start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: usize,
    /// The character within the line.
    pub column: usize,
}

impl Position {
    /// The first character of a script.
    pub const START: Self = Self { line: 1, column: 1 };

    /// The tokenizer's location, unless it belongs to a token that nobody typed.
    pub(crate) fn of(location: Location) -> Option<Self> {
        let (line, column) = (location.line as usize, location.column as usize);
        (line > 0).then_some(Self { line, column })
    }

    /// This position within a statement, as one within the script where that begins at `start`.
    pub fn counted_from(self, start: Self) -> Self {
        match self.line {
            1 => Self { line: start.line, column: start.column + self.column - 1 },
            line => Self { line: start.line + line - 1, column: self.column },
        }
    }

    /// The position just past `text`, which starts at this one.
    pub fn after(self, text: &str) -> Self {
        text.chars().fold(self, |Self { line, column }, character| match character {
            '\n' => Self { line: line + 1, column: 1 },
            _ => Self { line, column: column + 1 },
        })
    }
}

/// The text of one statement, and where it begins in its script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statement<'a> {
    /// The statement.
    pub text: &'a str,
    /// The place of its first character.
    pub start: Position,
}

impl<'a> From<&'a str> for Statement<'a> {
    fn from(text: &'a str) -> Self {
        Self { text, start: Position::START }
    }
}

impl<'a> From<&'a String> for Statement<'a> {
    fn from(text: &'a String) -> Self {
        text.as_str().into()
    }
}

/// The statements of `script`, which end at each `;` outside quotes and comments.
///
/// ```
/// let statements: Vec<_> = skep_sql::split("SELECT ';'; -- why;\n  SELECT 2").collect();
/// assert_eq!(statements[0].text, "SELECT ';'");
/// assert_eq!((statements[1].start.line, statements[1].start.column), (2, 3));
/// ```
pub fn split(script: &str) -> impl Iterator<Item = Statement<'_>> {
    statements(script).map(|(statement, _)| statement)
}

/// Whether nothing but blanks and comments follows the last `;` of what was typed.
pub fn is_complete(typed: &str) -> bool {
    statements(typed).all(|(_, ended)| ended)
}

/// Each statement, and whether a `;` ends it.
fn statements(script: &str) -> impl Iterator<Item = (Statement<'_>, bool)> {
    let mut rest = script.strip_prefix('\u{feff}').unwrap_or(script);
    let mut position = Position::START;
    std::iter::from_fn(move || {
        let mut code: Option<(usize, usize)> = None;
        let mut offset = 0;
        while offset < rest.len() && !(code.is_some() && rest[offset..].starts_with(';')) {
            let (length, is_code) = next_piece(&rest[offset..]);
            if is_code {
                code = Some((code.map_or(offset, |(first, _)| first), offset + length));
            }
            offset += length;
        }
        let (first, end) = code?;
        let start = position.after(&rest[..first]);
        let found = (Statement { text: &rest[first..end], start }, offset < rest.len());
        position = start.after(&rest[first..offset]);
        rest = &rest[offset..];
        Some(found)
    })
}

/// The length of the comment, quoted text or single character that starts `text`, and whether it
/// is part of a statement. What is never closed is, so that it gets an error.
pub(super) fn next_piece(text: &str) -> (usize, bool) {
    match text.as_bytes() {
        [b'-', b'-', ..] => (text.find('\n').unwrap_or(text.len()), false),
        [b'/', b'*', ..] => text[2..].find("*/").map_or((text.len(), true), |end| (end + 4, false)),
        bytes @ [quote @ (b'\'' | b'"' | b'`'), ..] => {
            let mut at = 1;
            while at < bytes.len() && bytes[at] != *quote {
                at += if bytes[at] == b'\\' && *quote != b'`' { 2 } else { 1 };
            }
            (bytes.len().min(at + 1), true)
        }
        _ => {
            let first = text.chars().next().unwrap_or(' ');
            (first.len_utf8(), first != ';' && !first.is_whitespace())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_only_outside_quotes_and_comments() {
        let script = "\u{feff};a 'x\\';' ;\r\n/* ; */ b `;\\` \"é;\"; -- c;\n\n  é ;;d -- e";
        let found: Vec<_> = split(script).map(|s| (s.text, s.start.line, s.start.column)).collect();
        assert_eq!(
            found,
            [("a 'x\\';'", 1, 2), ("b `;\\` \"é;\"", 2, 9), ("é", 4, 3), ("d", 4, 7)]
        );
    }

    #[test]
    fn input_is_complete_after_a_semicolon() {
        for typed in ["", " -- a", "a;", "a; /* b */ -- c"] {
            assert!(is_complete(typed), "{typed}");
        }
        for typed in ["a", "a; b", "a ';", "a -- ;", "a; /* ;", "a '\\"] {
            assert!(!is_complete(typed), "{typed}");
        }
    }
}
