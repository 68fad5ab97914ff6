//! CAST and TRY_CAST. Arrow does the work, except where Hive or a type's limits ask for more.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, new_null_array};
use datafusion::arrow::compute::{CastOptions, can_cast_types, cast_with_options, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::FormatOptions;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, cast, lit, try_cast};
use skep::{Type, conform};

use super::kernel::kernel;
use super::{Typed, library};
use crate::plan::{evaluate, type_name};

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
        _ if !can_cast_types(&from, &target) => {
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
        _ => plain(value.expr),
    };
    // As a literal it can prune a scan without the optimizer. A failure waits until it is reached.
    Ok(match is_literal.then(|| evaluate(converted.clone())) {
        Some(Ok(constant)) => lit(constant),
        _ => converted,
    })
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
