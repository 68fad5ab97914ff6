//! The types that values take when they meet, where HiveQL differs from DataFusion.
//!
//! - A decimal that meets a float becomes a float, not the reverse, which fails on NaN.
//! - Text or a date that meets a timestamp takes its precision, not nanoseconds, which end in 2262.
//! - Text that is compared with a number is read as one, with all its digits.
//! - Text that is one choice of a result makes text of the others.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, lit};

use super::type_name;
use crate::functions::{Failure, Typed, parse, text};
use crate::syntax::has_nanoseconds;

pub(super) fn meeting_type<'a>(
    types: impl Iterator<Item = &'a DataType> + Clone,
) -> Option<DataType> {
    let any = |test: fn(&DataType) -> bool| types.clone().any(test);
    if any(DataType::is_decimal) && any(DataType::is_floating) {
        let is_wide = any(|t| *t == DataType::Float64);
        return Some(if is_wide { DataType::Float64 } else { DataType::Float32 });
    }
    let timestamps = types.clone().filter(|t| matches!(t, DataType::Timestamp(..)));
    timestamps.max().cloned().filter(|_| any(|t| t.is_string() || *t == DataType::Date32))
}

/// The type in which values of these types are compared.
pub(super) fn comparison_type<'a>(
    types: impl Iterator<Item = &'a DataType> + Clone,
) -> Result<Option<DataType>> {
    let find = |test: fn(&DataType) -> bool| types.clone().find(|own| test(own));
    let is_moment = |t: &DataType| matches!(t, DataType::Date32 | DataType::Timestamp(..));
    let is_wide = |t: &DataType| match t {
        DataType::Decimal128(precision, scale) => *scale > 18 || *precision as i8 - scale > 20,
        other => other.is_decimal(),
    };
    Ok(match (find(DataType::is_string), find(DataType::is_numeric), find(is_moment)) {
        (_, Some(number), Some(moment)) => {
            let (moment, number) = (type_name(moment), type_name(number));
            return plan_err!(
                "a {moment} cannot be compared with a {number}; write a date as '2024-01-31'"
            );
        }
        (Some(_), Some(_), _) if find(DataType::is_floating).is_some() => Some(DataType::Float64),
        (Some(_), Some(_), _) if find(is_wide).is_some() => Some(DataType::Decimal256(76, 38)),
        (Some(_), Some(_), _) => Some(DataType::Decimal128(38, 18)),

        _ => meeting_type(types),
    })
}

/// Values that are compared with each other.
pub(crate) fn comparable(mut values: Vec<Typed>) -> Result<Vec<Expr>> {
    if values.iter().any(|value| value.data_type.is_numeric()) {
        // As a number, a literal leaves the other side as it is, and so can prune a scan.
        for value in &mut values {
            if let Some(number) = literal_text(&value.expr).and_then(spelled_number) {
                *value = Typed { data_type: number.data_type(), expr: lit(number) };
            }
        }
    }
    Ok(match comparison_type(values.iter().map(|value| &value.data_type))? {
        Some(to) if !to.is_temporal() => {
            values.into_iter().map(|value| compared_as(value, &to)).collect()
        }
        _ => aligned(values),
    })
}

pub(super) fn compared_as(value: Typed, to: &DataType) -> Expr {
    match value.data_type.is_string() && !to.is_temporal() {
        true => parse(text(value), to, Failure::BadComparison),
        false => value.cast(to),
    }
}

fn literal_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn spelled_number(text: &str) -> Option<ScalarValue> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    if let (Ok(integer), "") = (whole.parse::<i64>(), fraction) {
        return Some(integer.into());
    }
    let digits = whole.trim_start_matches(['-', '+']).len() + fraction.len();
    match format!("{whole}{fraction}").parse::<i128>() {
        Ok(unscaled) if digits <= 38 && !fraction.starts_with(['-', '+']) => {
            Some(ScalarValue::Decimal128(Some(unscaled), digits as u8, fraction.len() as i8))
        }
        _ => text.trim().parse::<f64>().ok().map(ScalarValue::from),
    }
}

/// Values that are the choices of one result, or the items of one array.
pub(crate) fn alike(values: Vec<Typed>) -> Vec<Expr> {
    let any = |test: fn(&DataType) -> bool| values.iter().any(|value| test(&value.data_type));
    let is_no_text =
        |t: &DataType| t.is_nested() || t.is_binary() || matches!(t, DataType::Timestamp(..));
    match any(DataType::is_string) && !any(is_no_text) {
        true => values.into_iter().map(text).collect(),
        false => aligned(values),
    }
}

fn aligned(values: Vec<Typed>) -> Vec<Expr> {
    let mut meeting = meeting_type(values.iter().map(|value| &value.data_type));
    if let Some(DataType::Timestamp(unit, _)) = &mut meeting
        && values.iter().filter_map(|value| literal_text(&value.expr)).any(has_nanoseconds)
    {
        *unit = TimeUnit::Nanosecond;
    }
    let align = |value: Typed| match &meeting {
        Some(meeting) if meeting.is_numeric() == value.data_type.is_numeric() => {
            value.cast(meeting)
        }
        _ => value.expr,
    };
    values.into_iter().map(align).collect()
}
