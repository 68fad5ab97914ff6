//! CAST and TRY_CAST. Arrow does the work, except where Hive or a type's limits ask for more.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray, new_null_array};
use datafusion::arrow::compute::{
    CastOptions, can_cast_types, cast as cast_array, cast_with_options, concat,
};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::FormatOptions;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{Expr, cast, lit, try_cast};
use regex::Regex;
use skep::{Type, conform};

use super::kernel::kernel;
use super::{Typed, library};
use crate::plan::{evaluate, type_name};
use crate::syntax::quote_text;

/// Values as Hive writes them: a timestamp has a space, not a `T`.
pub(crate) fn to_text(array: &ArrayRef) -> std::result::Result<ArrayRef, ArrowError> {
    let format_options = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    cast_with_options(array, &DataType::Utf8, &CastOptions { safe: false, format_options })
}

pub(crate) fn text(value: Typed) -> Expr {
    match value.data_type {
        DataType::Timestamp(..) => {
            kernel("to_text", DataType::Utf8, [value.expr], |a| Ok(to_text(&a[0])?))
        }
        _ => value.cast(&DataType::Utf8),
    }
}

/// Casts `value`. What does not fit is an error or, if `lenient`, NULL.
pub(crate) fn convert(value: Typed, to: &Type, lenient: bool) -> Result<Expr> {
    let (from, target) = (value.data_type.clone(), to.to_arrow());
    let is_literal = value.expr.as_literal().is_some();
    let plain =
        |expr| if lenient { try_cast(expr, target.clone()) } else { cast(expr, target.clone()) };
    let converted = match (&from, to) {
        (_, Type::Date | Type::Timestamp(_) | Type::TimestampTz(..)) if from.is_numeric() => {
            return plan_err!("a number is not a {to}; for seconds since 1970, use from_unixtime");
        }
        (DataType::Date32, _) if target.is_numeric() => {
            return plan_err!("a date is not a number; use datediff or unix_timestamp");
        }
        (DataType::Decimal128(..), Type::Boolean) => value.expr.not_eq(lit(0)),
        (DataType::Boolean, Type::Decimal(..)) => plain(cast(value.expr, DataType::Int8)),
        _ if !can_cast_types(&from, &target) || from.is_numeric() && target.is_binary() => {
            return plan_err!("a {} cannot be cast to {to}", type_name(&from));
        }
        (DataType::Timestamp(..), _) if target.is_integer() => {
            plain(library("to_unixtime", [value.expr]))
        }
        (DataType::Timestamp(..), _) if target.is_numeric() => {
            plain(library("date_part", [lit("epoch"), value.expr]))
        }
        (DataType::Timestamp(..), Type::String) => text(value),
        (DataType::Timestamp(..), Type::Varchar(_) | Type::Char(_)) => {
            within_limits(text(value), to, lenient)
        }
        (_, Type::Varchar(_) | Type::Char(_)) => within_limits(plain(value.expr), to, lenient),
        (DataType::Float64, Type::Float) => within_limits(value.expr, to, lenient),
        _ if from == target => value.expr,
        // Rounds the digits that the float is printed with, so that 1.005 is a tie.
        (_, Type::Decimal(..)) if from.is_floating() => {
            parse(text(value), &target, failure(lenient))
        }
        _ if from.is_string() && (target.is_primitive() || target == DataType::Boolean) => {
            parse(text(value), &target, failure(lenient))
        }
        _ => plain(value.expr),
    };
    // As a literal it can prune a scan without the optimizer. A failure waits until it is reached.
    Ok(match is_literal.then(|| evaluate(converted.clone())) {
        Some(Ok(constant)) => lit(constant),
        _ => converted,
    })
}

/// Text as a DOUBLE, and any other number as it is.
pub(super) fn number(value: Typed) -> Result<Typed> {
    Ok(match value.data_type.is_numeric() {
        true => value,
        false => {
            Typed { expr: convert(value, &Type::Double, false)?, data_type: DataType::Float64 }
        }
    })
}

/// What becomes of text that does not spell a value of its type.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    Null,
    BadCast,
    BadComparison,
}

fn failure(lenient: bool) -> Failure {
    if lenient { Failure::Null } else { Failure::BadCast }
}

/// Reads text as values of a simple type.
pub(crate) fn parse(text: Expr, to: &DataType, failure: Failure) -> Expr {
    let (name, to) = (format!("parse_or_{failure:?}").to_lowercase(), to.clone());
    kernel(name, to.clone(), [text], move |arguments| {
        let mut parsed = cast_array(&arguments[0], &to)?;
        if parsed.null_count() == arguments[0].null_count() {
            return Ok(parsed);
        }
        let texts = arguments[0].as_string::<i32>();
        let tidy: StringArray = texts.iter().map(|text| Some(respelled(text?, &to))).collect();
        parsed = cast_array(&tidy, &to)?;
        let bad = (0..texts.len()).find(|row| texts.is_valid(*row) && parsed.is_null(*row));
        let shown = |row| quote_text(&texts.value(row).chars().take(60).collect::<String>());
        match (bad.map(shown), failure) {
            (None, _) | (_, Failure::Null) => Ok(parsed),
            (Some(text), Failure::BadCast) => exec_err!(
                "the value {text} does not fit {}; correct it, or use TRY_CAST to get NULL instead",
                type_name(&to)
            ),
            (Some(text), Failure::BadComparison) => exec_err!(
                "the text {text} is compared with a number, but is not one; put the number in \
                 quotes, or use TRY_CAST to get NULL instead"
            ),
        }
    })
}

/// Hive also reads an integer that has a fraction, and a time whose parts have one digit.
fn respelled<'a>(text: &'a str, to: &DataType) -> Cow<'a, str> {
    static LONE_DIGIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([-: T])([0-9])\b").expect("the pattern is valid"));
    let text = text.trim();
    match text.split_once('.') {
        Some((whole, fraction))
            if to.is_integer() && fraction.bytes().all(|b| b.is_ascii_digit()) =>
        {
            whole.into()
        }
        _ if to.is_temporal() => LONE_DIGIT.replace_all(text, "${1}0$2"),
        _ => text.into(),
    }
}

fn within_limits(value: Expr, to: &Type, lenient: bool) -> Expr {
    let (name, to) =
        (format!("{}_{to}", if lenient { "try_fit" } else { "fit" }), Arc::new(to.clone()));
    kernel(name, to.to_arrow(), [value], move |arguments| match conform(&arguments[0], &to) {
        Ok(fitted) => Ok(fitted),
        Err(error) if !lenient => plan_err!("{error}, or TRY_CAST to get NULL"),
        Err(_) => {
            let fit = |row| {
                conform(&arguments[0].slice(row, 1), &to)
                    .unwrap_or_else(|_| new_null_array(&to.to_arrow(), 1))
            };
            let rows: Vec<_> = (0..arguments[0].len()).map(fit).collect();
            Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        }
    })
}
