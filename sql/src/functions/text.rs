//! Recipes for text. As in Hive, a value of any simple type is taken as its text.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit, when};
use regex::Regex;

use super::kernel::kernel;
use super::{Call, Recipe, library};

pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("concat", all_as_text),
    ("concat_ws", all_as_text),
    ("instr", all_as_text),
    ("length", first_as_text),
    ("locate", locate),
    ("lpad", first_as_text),
    ("regexp_extract", regexp_extract),
    ("regexp_replace", regexp_replace),
    ("rlike", |call| {
        call.takes(2..=2).map(|_| binary_expr(call.text(0), Operator::RegexMatch, call.text(1)))
    }),
    ("rpad", first_as_text),
    ("split", split),
    ("substring", first_as_text),
];

fn as_text(call: &Call, at: usize) -> Expr {
    let data_type = call.type_of(at);
    if data_type.is_nested() || data_type.is_binary() { call.raw(at) } else { call.text(at) }
}

fn all_as_text(call: &Call) -> Result<Expr> {
    Ok(library(call.name, (0..call.takes(1..=usize::MAX)?).map(|at| as_text(call, at))))
}

fn first_as_text(call: &Call) -> Result<Expr> {
    call.takes(1..=3)?;
    Ok(library(call.name, [as_text(call, 0)].into_iter().chain(call.all_raw().split_off(1))))
}

fn locate(call: &Call) -> Result<Expr> {
    if call.takes(2..=3)? == 2 {
        return Ok(library("strpos", [call.text(1), call.text(0)]));
    }
    let start = call.cast(2, DataType::Int64);
    let found =
        library("strpos", [library("substring", [call.text(1), start.clone()]), call.text(0)]);
    let is_missing = start.clone().lt(lit(1_i64)).or(found.clone().eq(lit(0)));
    when(is_missing, lit(0_i64)).otherwise(found + start - lit(1_i64))
}

/// Calls `visit` with each row's number, and with its text and compiled pattern unless one is NULL.
fn with_patterns(
    arguments: &[ArrayRef],
    mut visit: impl FnMut(usize, Option<(&str, &Regex)>) -> Result<()>,
) -> Result<()> {
    let mut compiled: Option<Regex> = None;
    let rows = arguments[0].as_string::<i32>().iter().zip(arguments[1].as_string::<i32>());
    for (row, (text, pattern)) in rows.enumerate() {
        if let Some(pattern) =
            pattern.filter(|pattern| compiled.as_ref().is_none_or(|last| last.as_str() != *pattern))
        {
            let regex = Regex::new(pattern).map_err(|error| exec_datafusion_err!("{error}"))?;
            compiled = Some(regex);
        }
        visit(row, text.zip(pattern.and(compiled.as_ref())))?;
    }
    Ok(())
}

fn split(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    let returns = DataType::new_list(DataType::Utf8, true);
    Ok(kernel("split", returns, [call.text(0), call.text(1)], |arguments| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        with_patterns(arguments, |_, row| {
            lists.append_option(row.map(|(text, regex)| {
                // An empty pattern also matches before the first character and after the last.
                let parts = regex
                    .split(text)
                    .filter(|part| !(regex.as_str().is_empty() && part.is_empty()));
                parts.map(Some).collect::<Vec<_>>()
            }));
            Ok(())
        })?;
        Ok(Arc::new(lists.finish()))
    }))
}

fn regexp_extract(call: &Call) -> Result<Expr> {
    let group = if call.takes(2..=3)? == 3 { call.cast(2, DataType::Int64) } else { lit(1_i64) };
    Ok(kernel("regexp_extract", DataType::Utf8, [call.text(0), call.text(1), group], |arguments| {
        let groups: Vec<_> = arguments[2].as_primitive::<Int64Type>().iter().collect();
        let mut found = StringBuilder::new();
        with_patterns(arguments, |at, row| {
            match row.zip(groups[at]) {
                Some(((_, regex), group)) if group as usize >= regex.captures_len() => {
                    return exec_err!(
                        "the pattern '{regex}' has no group {group}; group 0 is the whole match"
                    );
                }
                Some(((text, regex), group)) => {
                    let part = regex.captures(text).and_then(|groups| groups.get(group as usize));
                    found.append_value(part.map_or("", |part| part.as_str()));
                }
                None => found.append_null(),
            }
            Ok(())
        })?;
        Ok(Arc::new(found.finish()))
    }))
}

fn regexp_replace(call: &Call) -> Result<Expr> {
    call.takes(3..=3)?;
    Ok(kernel("regexp_replace", DataType::Utf8, [0, 1, 2].map(|at| call.text(at)), |arguments| {
        let replacements: Vec<_> = arguments[2].as_string::<i32>().iter().collect();
        let mut replaced = Vec::with_capacity(replacements.len());
        with_patterns(arguments, |at, row| {
            let replace = |((text, regex), with): ((&str, &Regex), &str)| {
                regex.replace_all(text, from_java_replacement(with)).into_owned()
            };
            replaced.push(row.zip(replacements[at]).map(replace));
            Ok(())
        })?;
        Ok(Arc::new(StringArray::from(replaced)))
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
