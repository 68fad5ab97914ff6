//! Arithmetic that gives the true value or an error: it never wraps, and never turns into NULL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Decimal128Array, Float64Array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast_with_options, try_binary};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, i256};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, binary_expr, cast, lit};
use datafusion::physical_expr_common::datum::apply;

use super::kernel::{function, kernel};
use super::{Typed, small_decimals};
use crate::plan::type_name;

pub(crate) const CANONICAL_FLOAT: &str = "canonical";
const MAX_PRECISION: u8 = 38;
/// Hive keeps at least this many digits after the point when it has to round.
const MIN_SCALE: u8 = 6;

type Outcome<T> = std::result::Result<T, ArrowError>;
type Operation = fn(&dyn Datum, &dyn Datum) -> Outcome<ArrayRef>;

/// `left op right`, for `+`, `-`, `*`, `/`, `%` and DIV.
pub(crate) fn arithmetic(left: Typed, op: Operator, right: Typed) -> Result<Expr> {
    let is_number = |t: &DataType| t.is_numeric() || t.is_string() || t.is_null();
    if !is_number(&left.data_type) || !is_number(&right.data_type) {
        return super::intervals::arithmetic(left, op, right);
    }
    let either = |test: fn(&DataType) -> bool| test(&left.data_type) || test(&right.data_type);
    let is_float = either(DataType::is_floating) || either(DataType::is_string);
    if is_float && op == Operator::IntegerDivide {
        return plan_err!("DIV takes integers and decimals; use floor(a / b), or cast");
    }
    if is_float || op == Operator::Divide && !either(DataType::is_decimal) {
        let is_narrow =
            op != Operator::Divide && !either(|t| *t == DataType::Float64 || t.is_string());
        let float = if is_narrow { DataType::Float32 } else { DataType::Float64 };
        let (left, mut right) = (left.cast(&float), right.cast(&float));
        if matches!(op, Operator::Divide | Operator::Modulo) {
            right = kernel("nonzero", float, [right], |arguments| Ok(nonzero(&arguments[0])?));
        }
        return Ok(binary_expr(left, op, right));
    }
    // Only a decimal holds both a BIGINT UNSIGNED and a negative number.
    let mixes_signs = either(|t| *t == DataType::UInt64) && either(DataType::is_signed_integer);
    let (left, right) = match either(DataType::is_decimal) || mixes_signs {
        true => (as_decimal(left)?, as_decimal(right)?),
        false => (typed_null(left), typed_null(right)),
    };
    let plain = if op == Operator::IntegerDivide { Operator::Divide } else { op };
    if let (Operator::Divide, DataType::Decimal128(p1, s1), DataType::Decimal128(p2, s2)) =
        (plain, &left.data_type, &right.data_type)
    {
        let sizes = ((*p1, *s1 as u8), (*p2, *s2 as u8));
        return Ok(divide_decimals(left.expr, right.expr, sizes, op == Operator::IntegerDivide));
    }
    if let (Operator::Multiply, DataType::Decimal128(p1, s1), DataType::Decimal128(p2, s2)) =
        (op, &left.data_type, &right.data_type)
        && let (exact, room) = ((s1 + s2) as u8, scale_room((p1 + p2 + 1) - (s1 + s2) as u8))
        && room < exact
    {
        // As in Hive, the last digits give way, so that the whole part has room.
        let wide =
            |expr, precision: &u8, scale: &i8| cast(expr, DataType::Decimal256(*precision, *scale));
        let factors = [wide(left.expr, p1, s1), wide(right.expr, p2, s2)];
        let rounded = DataType::Decimal128(MAX_PRECISION, room as i8);
        return Ok(kernel("multiply", rounded.clone(), factors, move |factors| {
            let options = CastOptions { safe: false, ..CastOptions::default() };
            let product = numeric::mul(&factors[0], &factors[1])?;
            Ok(cast_with_options(&product, &rounded, &options).map_err(|_| too_many_digits())?)
        }));
    }
    let coercer = BinaryTypeCoercer::new(&left.data_type, &plain, &right.data_type);
    let ((left_type, right_type), result) =
        (coercer.get_input_types()?, coercer.get_result_type()?);
    let (name, operate): (_, Operation) = match plain {
        Operator::Plus => ("add", numeric::add),
        Operator::Minus => ("subtract", numeric::sub),
        Operator::Multiply => ("multiply", numeric::mul),
        Operator::Divide => ("div", numeric::div),
        _ => ("remainder", numeric::rem),
    };
    let returns = result.clone();
    let run = move |values: &[ColumnarValue]| {
        apply(&values[0], &values[1], |left, right| {
            let quick = small_decimals::compute(left, op, right, &result);
            quick.map_or_else(|| within_precision(operate(left, right)?), Ok)
        })
    };
    Ok(function(name.into(), returns, run)
        .call(vec![left.cast(&left_type), right.cast(&right_type)]))
}

/// The digits that are left for after the point.
fn scale_room(integer_digits: u8) -> u8 {
    MAX_PRECISION.saturating_sub(integer_digits).max(MIN_SCALE)
}

fn typed_null(value: Typed) -> Typed {
    match value.data_type {
        DataType::Null => Typed { expr: value.cast(&DataType::Int64), data_type: DataType::Int64 },
        _ => value,
    }
}

/// An integer as a decimal. A literal takes only the digits that it has, which keeps results narrow.
fn as_decimal(value: Typed) -> Result<Typed> {
    if let Some(ScalarValue::Int64(Some(number))) = value.expr.as_literal() {
        let digits = number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
        let literal = ScalarValue::Decimal128(Some((*number).into()), digits, 0);
        return Ok(Typed { data_type: literal.data_type(), expr: lit(literal) });
    }
    let digits = match value.data_type {
        DataType::Decimal128(_, 0..) => return Ok(value),
        DataType::Null | DataType::Int8 | DataType::UInt8 => 3,
        DataType::Int16 | DataType::UInt16 => 5,
        DataType::Int32 | DataType::UInt32 => 10,
        DataType::Int64 => 19,
        DataType::UInt64 => 20,
        _ => {
            return plan_err!(
                "a {} is too wide for arithmetic; cast it to DOUBLE",
                type_name(&value.data_type)
            );
        }
    };
    let data_type = DataType::Decimal128(digits, 0);
    Ok(Typed { expr: value.cast(&data_type), data_type })
}

fn nonzero(divisor: &ArrayRef) -> Outcome<ArrayRef> {
    let wide = datafusion::arrow::compute::cast(divisor, &DataType::Float64)?;
    let values: &Float64Array = wide.as_primitive();
    match values.values().contains(&0.0) && values.iter().any(|value| value == Some(0.0)) {
        true => Err(ArrowError::DivideByZero),
        false => Ok(divisor.clone()),
    }
}

/// Arrow checks against the range of an `i128`, which reaches a little past 38 digits.
pub(super) fn within_precision(result: ArrayRef) -> Outcome<ArrayRef> {
    match result.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) if decimals.precision() == MAX_PRECISION => {
            let checked = decimals.validate_decimal_precision(MAX_PRECISION);
            checked.map_err(|_| too_many_digits()).map(|()| result)
        }
        _ => Ok(result),
    }
}

pub(super) fn too_many_digits() -> ArrowError {
    ArrowError::ComputeError(
        "decimal overflow: the result has over 38 digits; cast to DOUBLE".into(),
    )
}

/// The quotient at Hive's precision and scale, rounded half up, or else only its `whole` part.
fn divide_decimals(left: Expr, right: Expr, sizes: ((u8, u8), (u8, u8)), whole: bool) -> Expr {
    let ((p1, s1), (p2, s2)) = sizes;
    let integer_digits = p1.saturating_sub(s1) + s2;
    let scale =
        if whole { 0 } else { (s1 + p2 + 1).max(MIN_SCALE).min(scale_room(integer_digits)) };
    let result =
        DataType::Decimal128((integer_digits + scale).clamp(1, MAX_PRECISION), scale as i8);
    let shift = i32::from(scale) + i32::from(s2) - i32::from(s1);
    let power = |exponent: i32| i256::from_i128(10).wrapping_pow(exponent.max(0).unsigned_abs());
    let (up, down, returns) = (power(shift), power(-shift), result.clone());
    let divide = move |a: i128, b: i128| {
        let a = i256::from_i128(a).checked_mul(up).ok_or_else(too_many_digits)?;
        let b = i256::from_i128(b).wrapping_mul(down);
        let mut quotient = a.checked_div(b).ok_or(ArrowError::DivideByZero)?;
        let left_over = a.wrapping_sub(quotient.wrapping_mul(b)).wrapping_abs();
        if !whole && left_over.wrapping_add(left_over) >= b.wrapping_abs() {
            quotient = quotient.wrapping_add(a.signum().wrapping_mul(b.signum()));
        }
        quotient.to_i128().ok_or_else(too_many_digits)
    };
    let quotient =
        kernel(if whole { "div" } else { "divide" }, returns, [left, right], move |arguments| {
            let [left, right] = [0, 1].map(|at| arguments[at].as_primitive::<Decimal128Type>());
            let quotients: Decimal128Array = try_binary(left, right, divide)?;
            Ok(within_precision(Arc::new(quotients.with_data_type(result.clone())))?)
        });
    if whole { cast(quotient, DataType::Int64) } else { quotient }
}

/// `-value` for an integer, whose least value has no opposite.
pub(crate) fn negative(value: Typed) -> Expr {
    kernel("negative", value.data_type, [value.expr], |arguments| Ok(numeric::neg(&arguments[0])?))
}

/// Makes every NaN one NaN, and -0.0 zero. Arrow's order of bits is then SQL's order of floats.
pub(crate) fn canonical_float(value: Typed) -> Expr {
    kernel(CANONICAL_FLOAT, value.data_type, [value.expr], |arguments| {
        Ok(match arguments[0].as_primitive_opt::<Float32Type>() {
            Some(narrow) => Arc::new(
                narrow.unary::<_, Float32Type>(|v| if v.is_nan() { f32::NAN } else { v + 0.0 }),
            ),
            None => {
                let wide = arguments[0].as_primitive::<Float64Type>();
                Arc::new(
                    wide.unary::<_, Float64Type>(|v| if v.is_nan() { f64::NAN } else { v + 0.0 }),
                )
            }
        })
    })
}
