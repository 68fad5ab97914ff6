//! Recipes for text. As in Hive, a value of any simple type is taken as its text.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, cast, lit, when};

use super::kernel::kernel;
use super::rows::by_row;
use super::{Call, Recipe, library};

pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("#text", |call| call.takes(1..=1).map(|_| call.text_or_bytes(0))),
    ("chr", character),
    ("decode", decode),
    ("elt", choose_text),
    ("encode", encode),
    ("field", field),
    ("initcap", capitalize),
    ("locate", locate),
    ("mask", |call| mask(call, None)),
    ("mask_first_n", |call| mask(call, Some(|at, _, n| at < n))),
    ("mask_hash", |call| call.takes(1..=1).map(|_| library("sha2", [call.text(0), lit(256)]))),
    ("mask_last_n", |call| mask(call, Some(|at, length, n| length - at <= n))),
    ("mask_show_first_n", |call| mask(call, Some(|at, _, n| at >= n))),
    ("mask_show_last_n", |call| mask(call, Some(|at, length, n| length - at > n))),
    ("substring", substring),
];

/// A start before the first character gives nothing.
fn substring(call: &Call) -> Result<Expr> {
    let (count, text, start) = (call.takes(2..=3)?, call.text_or_bytes(0), call.integer(1)?);
    let length = (count == 3).then(|| call.integer(2)).transpose()?;
    if call.type_of(0).is_binary() || call.constant_integer(1).is_ok_and(|start| start >= 0) {
        return Ok(library("substring", [text, start].into_iter().chain(length)));
    }
    Ok(by_row("substring", [call.text(0), start, length.unwrap_or(lit(i64::MAX))], |row| {
        let (text, start, length) = (row.text(0), row.integer(1), row.integer(2).max(0));
        let skipped =
            if start < 0 { text.chars().count() as i64 + start } else { (start - 1).max(0) };
        let skipped = usize::try_from(skipped).unwrap_or(usize::MAX);
        Ok(Some(text.chars().skip(skipped).take(length as usize).collect::<String>()))
    }))
}

fn locate(call: &Call) -> Result<Expr> {
    if call.takes(2..=3)? == 2 {
        return Ok(library("strpos", [call.text(1), call.text(0)]));
    }
    let start = call.integer(2)?;
    let found =
        library("strpos", [library("substring", [call.text(1), start.clone()]), call.text(0)]);
    let is_missing = start.clone().lt(lit(1_i64)).or(found.clone().eq(lit(0)));
    when(is_missing, lit(0_i64)).otherwise(found + start - lit(1_i64))
}

fn character(call: &Call) -> Result<Expr> {
    call.takes(1..=1)?;
    Ok(library("char", [call.integer(0)?]))
}

/// Only white space ends a word.
fn capitalize(call: &Call) -> Result<Expr> {
    call.takes(1..=1)?;
    Ok(by_row("initcap", [call.text(0)], |row| {
        let words = row.text(0).split_inclusive(char::is_whitespace).map(|word| {
            let (first, rest) = word.split_at(word.ceil_char_boundary(1));
            first.to_uppercase() + &rest.to_lowercase()
        });
        Ok(Some(words.collect::<String>()))
    }))
}

/// The argument with that number, or NULL if there is none.
fn choose_text(call: &Call) -> Result<Expr> {
    let choices = (1..call.takes(2..=usize::MAX)?).map(|at| call.text(at));
    let arguments = [call.integer(0)?].into_iter().chain(choices);
    Ok(kernel("elt", DataType::Utf8, arguments, |arguments| {
        let chosen =
            arguments[0].as_primitive::<Int64Type>().iter().enumerate().map(|(row, at)| {
                let choice = arguments.get(usize::try_from(at?).ok().filter(|at| *at > 0)?)?;
                choice.is_valid(row).then(|| choice.as_string::<i32>().value(row))
            });
        Ok(Arc::new(chosen.collect::<StringArray>()))
    }))
}

/// The number of the first later argument that equals the first, or 0.
fn field(call: &Call) -> Result<Expr> {
    let mut case = when(call.raw(0).is_null(), lit(0));
    for at in 1..call.takes(2..=usize::MAX)? {
        case = case.when(call.raw(0).eq(call.raw(at)), lit(at as i32));
    }
    case.otherwise(lit(0))
}

/// Whether to hide the character at a position, given the text's length and the caller's number.
type Hides = fn(i64, i64, i64) -> bool;

/// Later arguments replace capitals, small letters, digits and all else; -1 keeps them.
fn mask(call: &Call, part: Option<Hides>) -> Result<Expr> {
    let first_mark = 1 + usize::from(part.is_some());
    let count = call.takes(1..=first_mark + 4)?;
    if !call.type_of(0).is_string() && !call.type_of(0).is_null() {
        return plan_err!("{} takes text; cast the value to STRING", call.name);
    }
    let number = if part.is_some() && count > 1 { call.integer(1)? } else { lit(4_i64) };
    let marks = (first_mark..).zip(["X", "x", "n", "-1"]);
    let marks = marks.map(|(at, default)| if at < count { call.text(at) } else { lit(default) });
    Ok(by_row(call.name, [call.text(0), number].into_iter().chain(marks), move |row| {
        let length = row.text(0).chars().count() as i64;
        let masked = (0..).zip(row.text(0).chars()).map(|(at, own)| {
            let kinds = [own.is_uppercase(), own.is_lowercase(), own.is_numeric()];
            let mark = row.text(2 + kinds.iter().position(|is| *is).unwrap_or(3));
            let is_hidden =
                mark != "-1" && part.is_none_or(|hides| hides(at, length, row.integer(1)));
            mark.chars().next().filter(|_| is_hidden).unwrap_or(own)
        });
        Ok(Some(masked.collect::<String>()))
    }))
}

/// The character sets that Hive has.
#[derive(Clone, Copy, Debug)]
enum Charset {
    Utf8,
    /// The first code points, up to this one.
    Bytes(u8),
    Utf16 {
        is_little_endian: bool,
        has_mark: bool,
    },
}

/// Nothing for DataFusion's `base64` and `hex`.
fn charset(call: &Call) -> Result<Option<Charset>> {
    call.takes(2..=2)?;
    let name = call.constant_text(1)?;
    Ok(Some(match name.to_uppercase().replace('-', "").as_str() {
        "BASE64" | "BASE64PAD" | "HEX" => return Ok(None),
        "UTF8" => Charset::Utf8,
        "USASCII" | "ASCII" => Charset::Bytes(0x7f),
        "ISO88591" | "LATIN1" => Charset::Bytes(0xff),
        own @ ("UTF16" | "UTF16BE" | "UTF16LE") => {
            Charset::Utf16 { is_little_endian: own == "UTF16LE", has_mark: own == "UTF16" }
        }
        _ => {
            return plan_err!(
                "{} takes UTF-8, UTF-16, UTF-16BE, UTF-16LE, ISO-8859-1, US-ASCII, base64 or hex, \
                 not '{name}'",
                call.name
            );
        }
    }))
}

fn encode(call: &Call) -> Result<Expr> {
    let Some(charset) = charset(call)? else { return Ok(library("encode", call.all_raw())) };
    Ok(by_row("encode", [call.text(0), call.text(1)], move |row| {
        let text = row.text(0);
        let bytes: Option<Vec<u8>> = match charset {
            Charset::Utf8 => Some(text.into()),
            Charset::Bytes(last) => text
                .chars()
                .map(|own| u8::try_from(own).ok().filter(|byte| *byte <= last))
                .collect(),
            Charset::Utf16 { is_little_endian, has_mark } => {
                let units = has_mark.then_some(0xfeff).into_iter().chain(text.encode_utf16());
                let order = if is_little_endian { u16::to_le_bytes } else { u16::to_be_bytes };
                Some(units.flat_map(order).collect())
            }
        };
        bytes.map(Some).ok_or_else(|| exec_datafusion_err!("{} cannot hold '{text}'", row.text(1)))
    }))
}

fn decode(call: &Call) -> Result<Expr> {
    let Some(charset) = charset(call)? else { return Ok(library("decode", call.all_raw())) };
    Ok(by_row("decode", [cast(call.raw(0), DataType::Binary), call.text(1)], move |row| {
        let bytes = row.bytes(0);
        let text = match charset {
            Charset::Utf8 => String::from_utf8(bytes.into()).ok(),
            Charset::Bytes(last) => {
                bytes.iter().map(|byte| (*byte <= last).then_some(char::from(*byte))).collect()
            }
            Charset::Utf16 { is_little_endian, has_mark } => {
                let (bytes, is_little_endian) = match bytes {
                    [0xff, 0xfe, rest @ ..] if has_mark => (rest, true),
                    [0xfe, 0xff, rest @ ..] if has_mark => (rest, false),
                    _ => (bytes, is_little_endian),
                };
                let order = if is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                let (pairs, odd) = bytes.as_chunks();
                let text = char::decode_utf16(pairs.iter().copied().map(order));
                text.collect::<Result<String, _>>().ok().filter(|_| odd.is_empty())
            }
        };
        text.map(Some).ok_or_else(|| exec_datafusion_err!("the bytes are not {}", row.text(1)))
    }))
}
