//! One column of `INSERT … VALUES`.
//!
//! Planning an expression costs many times more than reading a literal. So the common literals are
//! read here, and the values of each kind are converted together.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::prelude::ident;
use skep::{Column, Type};

use super::assign::{Destination, batch, is_computed, value_for};
use crate::error::SqlResult;
use crate::functions::{Typed, convert};
use crate::plan::{Binder, compile_alone};
use crate::syntax::ast::{self, Expr, TimezoneInfo, UnaryOperator, Value};
use crate::syntax::has_nanoseconds;

const MAX_DIGITS: u8 = 38;

/// What becomes of a value on its way to the column.
#[derive(PartialEq)]
enum Way {
    Given,
    Computed,
    /// It is the text of a literal of this type.
    Spelled(Type),
}

pub(super) fn column_of_values<'a>(
    binder: &Binder,
    column: &Column,
    cells: impl Iterator<Item = &'a Expr>,
) -> SqlResult<ArrayRef> {
    let (mut kinds, mut places) = (Vec::<(Way, DataType, Vec<ScalarValue>)>::new(), Vec::new());
    for cell in cells {
        let (way, value) = literal(cell).map_or_else(|| planned(binder, column, cell), Ok)?;
        let data_type = value.data_type();
        let alike = (!data_type.is_nested())
            .then(|| kinds.iter().position(|(a, b, _)| (a, b) == (&way, &data_type)));
        let kind = alike.flatten().unwrap_or_else(|| {
            kinds.push((way, data_type, Vec::new()));
            kinds.len() - 1
        });
        places.push((kind, kinds[kind].2.len()));
        kinds[kind].2.push(value);
    }
    let fitted = kinds.into_iter().map(|(way, _, values)| {
        let mut values = ScalarValue::iter_to_array(values)?;
        if let Way::Spelled(data_type) = &way {
            values = cast_texts(values, data_type)?;
        }
        Ok(Destination::new(column, way == Way::Computed).fit(&values)?)
    });
    Ok(match &fitted.collect::<SqlResult<Vec<_>>>()?[..] {
        [only] => only.clone(),
        all => interleave(&all.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &places)?,
    })
}

fn planned(binder: &Binder, column: &Column, cell: &Expr) -> SqlResult<(Way, ScalarValue)> {
    let planned = value_for(binder, column, cell, &DFSchema::empty())?;
    Ok((if is_computed(&planned) { Way::Computed } else { Way::Given }, binder.scalar(planned)?))
}

fn literal(cell: &Expr) -> Option<(Way, ScalarValue)> {
    let given = match cell {
        Expr::Value(literal) => match &literal.value {
            Value::Null => ScalarValue::Null,
            Value::Boolean(flag) => (*flag).into(),
            Value::SingleQuotedString(text) => text.as_str().into(),
            Value::Number(digits, _) => number(digits, 1)?,
            _ => return None,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
            Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => {
                number(digits, -1)?
            }
            _ => return None,
        },
        Expr::TypedString(typed) if let Value::SingleQuotedString(text) = &typed.value.value => {
            let data_type = match typed.data_type {
                ast::DataType::Date => Type::Date,
                ast::DataType::Timestamp(None, TimezoneInfo::None) if !has_nanoseconds(text) => {
                    Type::TIMESTAMP
                }
                _ => return None,
            };
            return Some((Way::Spelled(data_type), text.as_str().into()));
        }
        _ => return None,
    };
    Some((Way::Given, given))
}

/// A BIGINT, or a decimal with digits on both sides of its point.
fn number(digits: &str, sign: i8) -> Option<ScalarValue> {
    let Some((whole, fraction)) = digits.split_once('.') else {
        return Some((digits.parse::<i64>().ok()? * i64::from(sign)).into());
    };
    if whole.is_empty() || fraction.is_empty() || digits.len() > MAX_DIGITS.into() {
        return None;
    }
    let mut all = whole.chars().chain(fraction.chars());
    let unscaled =
        all.try_fold(0, |sum, digit| Some(10 * sum + i128::from(digit.to_digit(10)?)))?;
    Some(ScalarValue::Decimal128(
        Some(unscaled * i128::from(sign)),
        MAX_DIGITS,
        fraction.len() as i8,
    ))
}

fn cast_texts(texts: ArrayRef, data_type: &Type) -> SqlResult<ArrayRef> {
    let texts = batch(["text"], vec![texts.clone()], texts.len())?;
    let cast = convert(Typed { expr: ident("text"), data_type: DataType::Utf8 }, data_type, false)?;
    let cast = compile_alone(cast, &DFSchema::try_from(texts.schema())?)?;
    Ok(cast.evaluate(&texts)?.into_array(texts.num_rows())?)
}
