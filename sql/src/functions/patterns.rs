//! Recipes that take a regular expression, which is written as in Java.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ListBuilder, MapBuilder, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use regex::Regex;

use super::kernel::kernel;
use super::rows::{Compiled, rows, with_pattern};
use super::{Call, Recipe};

pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("regexp_extract", regexp_extract),
    ("regexp_replace", regexp_replace),
    ("rlike", rlike),
    ("split", split),
    ("str_to_map", str_to_map),
];

const POSIX_CLASSES: [&str; 13] = [
    "Alnum", "Alpha", "ASCII", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct",
    "Space", "Upper", "XDigit",
];

/// Respells the escapes that mean something else to the `regex` crate, or nothing.
fn from_java(java: &str) -> String {
    let (is_unicode, mut pattern) = (java.starts_with("(?U)"), String::new());
    let mut rest = java.strip_prefix("(?U)").unwrap_or(java);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        pattern += plain;
        let Some(letter) = escaped.chars().next() else { return pattern + "\\" };
        rest = &escaped[letter.len_utf8()..];
        let not = if letter.is_ascii_uppercase() { "^" } else { "" };
        let class = rest.strip_prefix('{').and_then(|braced| braced.split_once('}'));
        pattern += &match letter {
            'd' | 'D' if !is_unicode => format!("[{not}0-9]"),
            'w' | 'W' if !is_unicode => format!("[{not}0-9A-Za-z_]"),
            's' | 'S' if !is_unicode => format!("[{not}[:space:]]"),
            'h' | 'H' => format!(r"[{not}\t\p{{Zs}}]"),
            'p' | 'P'
                if let Some((name, after)) = class.filter(|c| POSIX_CLASSES.contains(&c.0)) =>
            {
                rest = after;
                format!("[{not}[:{}:]]", name.to_lowercase())
            }
            'Q' => {
                let quoted;
                (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                regex::escape(quoted)
            }
            '0' => {
                let digits = rest.bytes().take(3).take_while(|digit| matches!(digit, b'0'..=b'7'));
                let (code, length) = digits
                    .fold((0, 0), |(code, n), digit| (8 * code + u32::from(digit - b'0'), n + 1));
                rest = &rest[length..];
                format!(r"\x{{{code:x}}}")
            }
            'e' => r"\x1b".into(),
            'R' => r"(?:\r\n|[\n-\r\x85\u2028\u2029])".into(),
            'Z' => r"\n?\z".into(),
            _ if letter.is_ascii_alphanumeric() => format!("\\{letter}"),
            _ => regex::escape(letter.encode_utf8(&mut [0; 4])),
        };
    }
    pattern + rest
}

fn compile(java: &str) -> Result<Regex> {
    Regex::new(&from_java(java)).map_err(|error| {
        let text = error.to_string();
        let cause = text.rsplit("error: ").next().unwrap_or(&text);
        exec_datafusion_err!("'{java}' cannot be used as a regular expression: {cause}")
    })
}

fn rlike(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    // The optimizer turns simple patterns into comparisons, which can prune a scan.
    if let Ok(pattern) = call.constant_text(1) {
        let pattern = lit(compile(pattern)?.as_str());
        return Ok(binary_expr(call.text(0), Operator::RegexMatch, pattern));
    }
    Ok(with_pattern("rlike", [call.text(0), call.text(1)], |row, last| {
        Ok(Some(last.get(row.text(1), compile)?.is_match(row.text(0))))
    }))
}

fn split(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    let returns = DataType::new_list(DataType::Utf8, true);
    Ok(kernel("split", returns, [call.text(0), call.text(1)], |arguments| {
        let (mut lists, mut last) = (ListBuilder::new(StringBuilder::new()), Compiled::default());
        for row in rows(arguments) {
            if let Some(row) = row {
                // An empty pattern also matches before the first character and after the last.
                let parts = last.get(row.text(1), compile)?.split(row.text(0));
                let parts = parts.filter(|part| !(row.text(1).is_empty() && part.is_empty()));
                lists.values().extend(parts.map(Some));
            }
            lists.append(row.is_some());
        }
        Ok(Arc::new(lists.finish()))
    }))
}

/// The last value of a key wins, and a key alone has NULL.
fn str_to_map(call: &Call) -> Result<Expr> {
    let count = call.takes(1..=3)?;
    let delimiter = |at, default| if at < count { call.text(at) } else { lit(default) };
    let builder = || MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    let (returns, given) = (
        builder().finish().data_type().clone(),
        [call.text(0), delimiter(1, ","), delimiter(2, ":")],
    );
    Ok(kernel("str_to_map", returns, given, move |arguments| {
        let (mut maps, mut between, mut within) =
            (builder(), Compiled::default(), Compiled::default());
        for row in rows(arguments) {
            if let Some(row) = row {
                let within = within.get(row.text(2), compile)?;
                let mut pairs: Vec<_> =
                    between.get(row.text(1), compile)?.split(row.text(0)).collect();
                while pairs.len() > 1 && pairs.pop_if(|last| last.is_empty()).is_some() {}
                let (mut entries, mut places) = (Vec::new(), std::collections::HashMap::new());
                for mut parts in pairs.into_iter().map(|pair| within.splitn(pair, 2)) {
                    let key = parts.next().unwrap_or_default();
                    let at = *places.entry(key).or_insert(entries.len());
                    entries.resize(entries.len().max(at + 1), (key, None));
                    entries[at].1 = parts.next();
                }
                for (key, value) in entries {
                    maps.keys().append_value(key);
                    maps.values().append_option(value);
                }
            }
            maps.append(row.is_some())?;
        }
        Ok(Arc::new(maps.finish()))
    }))
}

fn regexp_extract(call: &Call) -> Result<Expr> {
    let group = if call.takes(2..=3)? == 3 { call.integer(2)? } else { lit(1_i64) };
    Ok(with_pattern("regexp_extract", [call.text(0), call.text(1), group], |row, last| {
        let (regex, group) = (last.get(row.text(1), compile)?, row.integer(2));
        if group as usize >= regex.captures_len() {
            let pattern = row.text(1);
            return exec_err!(
                "the pattern '{pattern}' has no group {group}; group 0 is the whole match"
            );
        }
        let part = regex.captures(row.text(0)).and_then(|groups| groups.get(group as usize));
        Ok(Some(part.map_or("", |part| part.as_str()).to_owned()))
    }))
}

fn regexp_replace(call: &Call) -> Result<Expr> {
    call.takes(3..=3)?;
    Ok(with_pattern("regexp_replace", [0, 1, 2].map(|at| call.text(at)), |row, last| {
        let (regex, with) = (last.get(row.text(1), compile)?, from_java_replacement(row.text(2)));
        Ok(Some(regex.replace_all(row.text(0), with).into_owned()))
    }))
}

/// In Java, `$1x` is group 1 and then `x`, and a backslash makes the next character plain.
fn from_java_replacement(java: &str) -> String {
    let (mut characters, mut template) = (java.chars().peekable(), String::new());
    while let Some(character) = characters.next() {
        match character {
            '$' if let Some(group) = characters.next_if(char::is_ascii_digit) => {
                template.extend(['$', '{', group, '}']);
            }
            '$' if characters.peek() == Some(&'{') => template.push('$'),
            _ => {
                let plain =
                    if character == '\\' { characters.next().unwrap_or('\\') } else { character };
                template.extend(std::iter::repeat_n(plain, if plain == '$' { 2 } else { 1 }));
            }
        }
    }
    template
}
