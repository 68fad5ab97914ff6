//! Intervals, and arithmetic on dates and times.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use skep::Type;

use super::kernel::{TIMESTAMP, kernel};
use super::{Call, Recipe, Typed, convert};
use crate::plan::type_name;

pub(super) const RECIPES: &[(&str, Recipe)] = &[("#interval", multiple)];

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// Starts the name of a call that gives whole days or months.
const WHOLE_DAYS: &str = "days_or_months";

/// `INTERVAL n DAY`, where `n` is not a literal. The second argument is one unit.
fn multiple(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    let Some(&ScalarValue::IntervalMonthDayNano(Some(unit))) = call.arguments[1].expr.as_literal()
    else {
        return plan_err!("an interval needs a unit, such as DAY");
    };
    if !call.type_of(0).is_integer() && !call.type_of(0).is_null() {
        return plan_err!("an interval counts whole units; cast the number to INT");
    }
    let IntervalMonthDayNano { months, days, nanoseconds } = unit;
    let kind = if nanoseconds == 0 { WHOLE_DAYS } else { "interval" };
    let name = format!("{kind}_{months}_{days}_{nanoseconds}");
    Ok(kernel(name, INTERVAL, [call.integer(0)?], move |arguments| {
        let times = |count: i64| {
            let part = |own: i32| i32::try_from(count.checked_mul(own.into())?).ok();
            Some(IntervalMonthDayNano::new(
                part(months)?,
                part(days)?,
                count.checked_mul(nanoseconds)?,
            ))
        };
        let checked = |count| {
            times(count).ok_or_else(|| exec_datafusion_err!("an interval of {count} is too long"))
        };
        let counts = arguments[0].as_primitive::<Int64Type>();
        Ok(Arc::new(counts.try_unary::<_, IntervalMonthDayNanoType, _>(checked)?))
    }))
}

fn is_whole_days(interval: &Expr) -> bool {
    match interval {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(own)), _) => own.nanoseconds == 0,
        Expr::ScalarFunction(call) => call.name().starts_with(WHOLE_DAYS),
        Expr::Negative(inner) => is_whole_days(inner),
        _ => false,
    }
}

/// `left op right`, where one side is not a number. A date that gains a time becomes a timestamp.
pub(super) fn arithmetic(left: Typed, op: Operator, right: Typed) -> Result<Expr> {
    let beside = |own: &Typed, other: &Typed| {
        let is_span = matches!(other.data_type, DataType::Interval(_) | DataType::Duration(_));
        let loses_time = own.data_type == DataType::Date32 && !is_whole_days(&other.expr);
        let is_timed = matches!(other.data_type, DataType::Timestamp(..));
        let needs_time = is_span && (loses_time || own.data_type.is_string())
            || is_timed && own.data_type == DataType::Date32;
        Result::<_>::Ok(match needs_time {
            true => {
                Typed { expr: convert(own.clone(), &Type::TIMESTAMP, false)?, data_type: TIMESTAMP }
            }
            false => own.clone(),
        })
    };
    let (left, right) = (beside(&left, &right)?, beside(&right, &left)?);
    if BinaryTypeCoercer::new(&left.data_type, &op, &right.data_type).get_result_type().is_err() {
        let (left, right) = (type_name(&left.data_type), type_name(&right.data_type));
        return plan_err!("there is no {left} {op} {right}; cast one side");
    }
    Ok(binary_expr(left.expr, op, right.expr))
}
