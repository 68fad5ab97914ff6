//! Where Hive's aggregate and window functions differ from DataFusion's.
//!
//! The planner shows nobody the types of such a call's arguments. So the call is wrapped in
//! [`ADAPTED`], which is planned after it, and rewrites it.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Decimal128Array};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type, i256};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{
    Expr, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast, lit, when,
};

use super::arithmetic::{too_many_digits, within_precision};
use super::kernel::kernel;
use super::{AGGREGATES, cast::number, library};
use crate::plan::{evaluate, settle, typed};

pub(crate) const ADAPTED: &str = "#adapted";

/// The aggregates that take text for a number.
const OF_NUMBERS: [&str; 12] = [
    "approx_percentile_cont",
    "avg",
    "corr",
    "covar_pop",
    "covar_samp",
    "median",
    "percentile_cont",
    "stddev",
    "stddev_pop",
    "sum",
    "var",
    "var_pop",
];

pub(crate) fn adapt(call: Expr, input: &DFSchema) -> Result<Expr> {
    let mut call = call.unalias();
    let name = match &call {
        Expr::AggregateFunction(aggregate) => aggregate.func.name().to_owned(),
        Expr::WindowFunction(window) => window.fun.name().to_owned(),
        _ => return Ok(call),
    };
    count_range_in_days(&mut call, input)?;
    let mut given = arguments(&mut call).clone();
    for argument in &mut given {
        if OF_NUMBERS.contains(&name.as_str()) {
            let value = typed(argument.clone(), input)?;
            if value.data_type.is_string() {
                *argument = number(value)?.expr;
            }
        }
        // A cast is left out of the call's name, which another call may then have too.
        if matches!(argument, Expr::Cast(_) | Expr::TryCast(_)) && argument.any_column_refs() {
            *argument = argument.clone().alias(argument.to_string());
        }
    }
    arguments(&mut call).clone_from(&given);
    let with = |new: Vec<Expr>| {
        let mut call = call.clone();
        *arguments(&mut call) = new;
        call
    };
    Ok(match (name.as_str(), &given[..]) {
        ("avg", [value]) => match typed(value.clone(), input)?.data_type {
            DataType::Decimal128(precision, scale) => average(&call, precision, scale),
            _ => call,
        },
        ("count", [_, _, ..]) => {
            let present = given.iter().cloned().map(Expr::is_not_null).reduce(Expr::and);
            let row = when(present.unwrap_or(lit(true)), library("struct", given)).end()?;
            with(vec![row])
        }
        ("percentile_cont" | "approx_percentile_cont", [_, fractions, ..])
            if let Ok(ScalarValue::List(fractions)) = evaluate(fractions.clone()) =>
        {
            let fractions = fractions.value(0);
            let each = (0..fractions.len()).map(|at| {
                let mut given = given.clone();
                given[1] = lit(ScalarValue::try_from_array(&fractions, at)?);
                Ok(with(given))
            });
            library("make_array", each.collect::<Result<Vec<_>>>()?)
        }
        ("first_value" | "last_value", [value, skips_nulls]) => {
            match (with(vec![value.clone()]), skips_nulls.as_literal()) {
                (Expr::WindowFunction(mut window), Some(ScalarValue::Boolean(Some(skips)))) => {
                    window.params.null_treatment = skips.then_some(NullTreatment::IgnoreNulls);
                    Expr::WindowFunction(window)
                }
                _ => return plan_err!("{name} takes a value, then true to skip NULLs, and OVER"),
            }
        }
        ("lag" | "lead", [value, offset, default]) if default.as_literal().is_none() => {
            let is_outside = with(vec![lit(true), offset.clone()]).is_null();
            let shifted = with(vec![value.clone(), offset.clone()]);
            settle(when(is_outside, default.clone()).otherwise(shifted)?, input)?
        }
        ("row_number" | "rank" | "dense_rank" | "ntile", _) => cast(call, DataType::Int64),
        _ => call,
    })
}

fn arguments(call: &mut Expr) -> &mut Vec<Expr> {
    match call {
        Expr::WindowFunction(window) => &mut window.params.args,
        Expr::AggregateFunction(aggregate) => &mut aggregate.params.args,
        _ => unreachable!("only such calls are adapted"),
    }
}

/// DataFusion would take the 7 of `RANGE 7 PRECEDING` for months. Over timestamps it is seconds.
fn count_range_in_days(call: &mut Expr, input: &DFSchema) -> Result<()> {
    let Expr::WindowFunction(window) = call else { return Ok(()) };
    let (frame, order) = (&mut window.params.window_frame, &window.params.order_by);
    let Some(key) = order.first().filter(|_| frame.units == WindowFrameUnits::Range) else {
        return Ok(());
    };
    let unit = match typed(key.expr.clone(), input)?.data_type {
        DataType::Date32 => " days",
        DataType::Timestamp(..) => " seconds",
        _ => return Ok(()),
    };
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        if let WindowFrameBound::Preceding(ScalarValue::Utf8(Some(amount)))
        | WindowFrameBound::Following(ScalarValue::Utf8(Some(amount))) = bound
            && amount.parse::<f64>().is_ok()
        {
            *amount += unit;
        }
    }
    Ok(())
}

/// The mean of decimals, with four more places, rounded half up where DataFusion's would be cut.
fn average(call: &Expr, precision: u8, scale: i8) -> Expr {
    let as_call_of = |name: &str| {
        let (mut call, function) = (call.clone(), AGGREGATES[name].clone());
        match &mut call {
            Expr::WindowFunction(window) => {
                window.fun = WindowFunctionDefinition::AggregateUDF(function)
            }
            Expr::AggregateFunction(aggregate) => aggregate.func = function,
            _ => {}
        }
        call
    };
    let finer = (scale + 4).min(38);
    let result = DataType::Decimal128((precision + 4).min(38), finer);
    kernel("mean", result.clone(), ["sum", "count"].map(as_call_of), move |arguments| {
        let sums = arguments[0].as_primitive::<Decimal128Type>();
        let unit = i256::from_i128(10_i128.pow(finer.abs_diff(sums.scale()).into()));
        let divide = |sum: i128, count: i64| {
            let half = i256::from_i128(sum.signum() * i128::from(count / 2));
            let mean = (i256::from_i128(sum) * unit + half) / i256::from_i128(count.max(1).into());
            mean.to_i128().ok_or_else(too_many_digits)
        };
        let means: Decimal128Array =
            try_binary(sums, arguments[1].as_primitive::<Int64Type>(), divide)?;
        Ok(within_precision(Arc::new(means.with_data_type(result.clone())))?)
    })
}
