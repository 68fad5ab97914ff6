//! Recipes for dates and times. Each takes text too, and the session's zone is UTC.

use chrono::{DateTime, Datelike, Months, NaiveDateTime};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, Operator, cast, lit, when};
use skep::{DatePattern, Type};

use super::numbers::{Rounding, round};
use super::rows::{by_row, with_pattern};
use super::{Call, Recipe, Typed, arithmetic, convert, library};
use crate::error::carried;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("#extract", extract),
    ("#floor", |call| call.takes(2..=2).and_then(|_| floor(call, call.constant_text(1)?))),
    ("add_months", add_months),
    ("current_date", |call| now(call).map(|now| cast(now, DataType::Date32))),
    ("current_timestamp", now),
    ("date", |call| call.takes(1..=1).and_then(|_| call.date(0))),
    ("date_add", |call| shift(call, Operator::Plus)),
    ("date_format", date_format),
    ("date_sub", |call| shift(call, Operator::Minus)),
    ("datediff", |call| {
        call.takes(2..=2).and_then(|_| Ok(cast(call.date(0)? - call.date(1)?, DataType::Int32)))
    }),
    ("day", |call| part(call, "day")),
    ("dayofweek", |call| Ok(part(call, "dow")? + lit(1))),
    ("dayofyear", |call| part(call, "doy")),
    ("floor_day", floor_to_name),
    ("floor_hour", floor_to_name),
    ("floor_minute", floor_to_name),
    ("floor_month", floor_to_name),
    ("floor_quarter", floor_to_name),
    ("floor_second", floor_to_name),
    ("floor_week", floor_to_name),
    ("floor_year", floor_to_name),
    ("from_unixtime", from_unixtime),
    ("hour", clock_part),
    ("last_day", |call| call.takes(1..=1).and_then(|_| Ok(library("last_day", [call.date(0)?])))),
    ("minute", clock_part),
    ("month", |call| part(call, "month")),
    ("months_between", months_between),
    ("quarter", |call| part(call, "quarter")),
    ("second", clock_part),
    ("to_date", to_date),
    ("trunc", trunc),
    ("unix_timestamp", unix_timestamp),
    ("weekofyear", |call| part(call, "week")),
    ("year", |call| part(call, "year")),
];

fn now(call: &Call) -> Result<Expr> {
    call.takes(0..=0)?;
    Ok(lit(ScalarValue::TimestampMicrosecond(Some(call.binder.now_micros()), None)))
}

fn part_of(moment: Expr, unit: &str) -> Expr {
    library("date_part", [lit(unit), moment])
}

fn part(call: &Call, unit: &str) -> Result<Expr> {
    call.takes(1..=1)?;
    let is_typed = call.type_of(0).is_temporal();
    Ok(part_of(if is_typed { call.raw(0) } else { call.timestamp(0)? }, unit))
}

/// Also of text that is only a time.
fn clock_part(call: &Call) -> Result<Expr> {
    if call.takes(1..=1).map(|_| !call.type_of(0).is_string())? {
        return part(call, call.name);
    }
    let dated = by_row("dated", [call.text(0)], |row| {
        let is_time = row.text(0).bytes().take(3).any(|byte| byte == b':');
        Ok(Some(format!("{}{}", if is_time { "1970-01-01 " } else { "" }, row.text(0))))
    });
    let dated = Typed { expr: dated, data_type: DataType::Utf8 };
    Ok(part_of(convert(dated, &Type::TIMESTAMP, false)?, call.name))
}

fn extract(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    let (unit, moment) = (call.constant_text(1)?, call.of("extract", call.arguments[..1].into()));
    match unit {
        "dayofweek" => Ok(part(&moment, "dow")? + lit(1)),
        "dayofyear" => part(&moment, "doy"),
        _ => part(&moment, unit),
    }
}

fn floor(call: &Call, unit: &str) -> Result<Expr> {
    Ok(library("date_trunc", [lit(unit), call.timestamp(0)?]))
}

fn floor_to_name(call: &Call) -> Result<Expr> {
    call.takes(1..=1)?;
    floor(call, call.name.trim_start_matches("floor_"))
}

/// The last day of a month stays the last.
fn add_months(call: &Call) -> Result<Expr> {
    let count = call.takes(2..=3)?;
    let moved = by_row("add_months", [call.timestamp(0)?, call.integer(1)?], |row| {
        let (from, count) = (row.zoned(0)?.naive_local(), row.integer(1));
        let moved = || -> Option<NaiveDateTime> {
            let months = Months::new(count.unsigned_abs().try_into().ok()?);
            let to = if count < 0 {
                from.checked_sub_months(months)
            } else {
                from.checked_add_months(months)
            }?;
            let is_last = from.day() == u32::from(from.num_days_in_month());
            if is_last { to.with_day(to.num_days_in_month().into()) } else { Some(to) }
        };
        let outside = || exec_datafusion_err!("{count} months from {from} is outside the calendar");
        moved().map(Some).ok_or_else(outside)
    });
    Ok(if count == 3 { formatted(moved, call.text(2)) } else { cast(moved, DataType::Date32) })
}

fn shift(call: &Call, direction: Operator) -> Result<Expr> {
    call.takes(2..=2)?;
    let days = |expr| Typed { expr: cast(expr, DataType::Int32), data_type: DataType::Int32 };
    Ok(cast(arithmetic(days(call.date(0)?), direction, days(call.integer(1)?))?, DataType::Date32))
}

/// Whole months if the days agree or both end their month; otherwise a month counts 31 days.
fn months_between(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    let measure = |at| {
        let (moment, date) = (call.timestamp(at)?, call.date(at)?);
        let number = |unit| cast(part_of(moment.clone(), unit), DataType::Float64);
        let months = number("year") * lit(12.0) + number("month");
        let days = number("day")
            + number("hour") / lit(24.0)
            + number("minute") / lit(1440.0)
            + number("second") / lit(86_400.0);
        Result::<_>::Ok((months, days, number("day"), library("last_day", [date.clone()]).eq(date)))
    };
    let (later, earlier) = (measure(0)?, measure(1)?);
    let months = later.0 - earlier.0;
    let fractional = months.clone() + (later.1 - earlier.1) / lit(31.0);
    when(later.2.eq(earlier.2).or(later.3.and(earlier.3)), months)
        .otherwise(library("round", [fractional, lit(8)]))
}

fn trunc(call: &Call) -> Result<Expr> {
    let count = call.takes(1..=2)?;
    if call.type_of(0).is_numeric() {
        return round(call, Rounding::Down);
    }
    let unit = match (count == 2)
        .then(|| call.constant_text(1))
        .transpose()?
        .map(str::to_uppercase)
        .as_deref()
    {
        Some("YEAR" | "YYYY" | "YY") => "year",
        Some("QUARTER" | "Q") => "quarter",
        Some("MONTH" | "MON" | "MM") => "month",
        Some("WEEK") => "week",
        _ => return plan_err!("trunc cuts a date to 'YEAR', 'QUARTER', 'MONTH' or 'WEEK'"),
    };
    Ok(library("trunc", [call.date(0)?, lit(unit)]))
}

fn compile(pattern: &str) -> Result<DatePattern> {
    DatePattern::java(pattern).map_err(carried)
}

fn formatted(moment: Expr, pattern: Expr) -> Expr {
    with_pattern("date_format", [moment, pattern], |row, last| {
        Ok(Some(last.get(row.text(1), compile)?.spell(row.zoned(0)?)))
    })
}

fn date_format(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    if call.constant_text(1).is_ok_and(|pattern| pattern.contains("%Y") || pattern.contains("%m")) {
        return plan_err!(
            "date_format takes a pattern like '{DEFAULT_PATTERN}'; to_char takes `%`"
        );
    }
    Ok(formatted(call.timestamp(0)?, call.text(1)))
}

fn from_unixtime(call: &Call) -> Result<Expr> {
    let pattern = if call.takes(1..=2)? == 2 { call.text(1) } else { lit(DEFAULT_PATTERN) };
    let moment = by_row("from_seconds", [call.integer(0)?], |row| {
        let seconds = row.integer(0);
        match DateTime::from_timestamp(seconds, 0).filter(|at| (1..=9999).contains(&at.year())) {
            Some(at) => Ok(Some(at.naive_utc())),
            None => plan_err!(
                "{seconds} seconds from 1970 is outside the years 1 to 9999; \
                 if these are milliseconds, divide by 1000"
            ),
        }
    });
    Ok(formatted(moment, pattern))
}

fn parsed(call: &Call) -> Expr {
    with_pattern("parse_time", [call.text(0), call.text(1)], |row, last| {
        let (text, pattern) = (row.text(0), row.text(1));
        let mismatch = || exec_datafusion_err!("'{text}' does not match the pattern '{pattern}'");
        last.get(pattern, compile)?.parse(text).map(Some).ok_or_else(mismatch)
    })
}

fn unix_timestamp(call: &Call) -> Result<Expr> {
    let moment = match call.takes(0..=2)? {
        0 => now(call)?,
        2 if !call.type_of(0).is_temporal() => parsed(call),
        _ => call.timestamp(0)?,
    };
    Ok(library("to_unixtime", [moment]))
}

fn to_date(call: &Call) -> Result<Expr> {
    if call.takes(1..=2)? == 1 { call.date(0) } else { Ok(cast(parsed(call), DataType::Date32)) }
}
