//! Recipes for dates and times. Each takes text too, and the session's zone is UTC.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, Operator, cast, lit, when};

use super::kernel::TIMESTAMP;
use super::{Call, Recipe, Typed, arithmetic, library};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("add_months", |call| {
        call.takes(2..=2)
            .and_then(|_| Ok(library("add_months", [call.date(0)?, call.cast(1, DataType::Int32)])))
    }),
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
    ("from_unixtime", from_unixtime),
    ("hour", |call| part(call, "hour")),
    ("last_day", |call| call.takes(1..=1).and_then(|_| Ok(library("last_day", [call.date(0)?])))),
    ("minute", |call| part(call, "minute")),
    ("month", |call| part(call, "month")),
    ("months_between", months_between),
    ("quarter", |call| part(call, "quarter")),
    ("second", |call| part(call, "second")),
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

fn shift(call: &Call, direction: Operator) -> Result<Expr> {
    call.takes(2..=2)?;
    let days = |expr| Typed { expr: cast(expr, DataType::Int32), data_type: DataType::Int32 };
    Ok(cast(arithmetic(days(call.date(0)?), direction, days(call.raw(1)))?, DataType::Date32))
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
        return Ok(datafusion::functions::math::trunc().call(call.all_raw()));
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

fn formatted(moment: Expr, pattern: &str) -> Result<Expr> {
    Ok(library("to_char", [moment, lit(from_java_pattern(pattern)?)]))
}

fn date_format(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    formatted(call.timestamp(0)?, call.constant_text(1)?)
}

fn from_unixtime(call: &Call) -> Result<Expr> {
    let pattern = if call.takes(1..=2)? == 2 { call.constant_text(1)? } else { DEFAULT_PATTERN };
    formatted(
        cast(call.cast(0, DataType::Int64), DataType::Timestamp(TimeUnit::Second, None)),
        pattern,
    )
}

fn parsed(call: &Call) -> Result<Expr> {
    let pattern = lit(from_java_pattern(call.constant_text(1)?)?);
    Ok(cast(library("to_timestamp_micros", [call.text(0), pattern]), TIMESTAMP))
}

fn unix_timestamp(call: &Call) -> Result<Expr> {
    let moment = match call.takes(0..=2)? {
        0 => now(call)?,
        2 if !call.type_of(0).is_temporal() => parsed(call)?,
        _ => call.timestamp(0)?,
    };
    Ok(library("to_unixtime", [moment]))
}

fn to_date(call: &Call) -> Result<Expr> {
    if call.takes(1..=2)? == 1 { call.date(0) } else { Ok(cast(parsed(call)?, DataType::Date32)) }
}

/// Translates a pattern of Java's, such as `yyyy-MM-dd`, into one for `strftime`.
fn from_java_pattern(java: &str) -> Result<String> {
    let (mut characters, mut pattern, mut is_quoted) =
        (java.chars().peekable(), String::new(), false);
    while let Some(letter) = characters.next() {
        if letter == '\'' && characters.next_if_eq(&'\'').is_none() {
            is_quoted = !is_quoted;
        } else if is_quoted || !letter.is_ascii_alphabetic() {
            pattern.extend(std::iter::repeat_n(letter, if letter == '%' { 2 } else { 1 }));
        } else {
            let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count();
            pattern += match (letter, count) {
                ('y', 2) => "%y",
                ('y', _) => "%Y",
                ('M', 1) => "%-m",
                ('M', 2) => "%m",
                ('M', 3) => "%b",
                ('M', _) => "%B",
                ('d', 1) => "%-d",
                ('d', _) => "%d",
                ('D', 1) => "%-j",
                ('D', _) => "%j",
                ('E', 1..=3) => "%a",
                ('E', _) => "%A",
                ('u', 1) => "%u",
                ('H', 1) => "%-H",
                ('H', _) => "%H",
                ('h', 1) => "%-I",
                ('h', _) => "%I",
                ('m', 1) => "%-M",
                ('m', _) => "%M",
                ('s', 1) => "%-S",
                ('s', _) => "%S",
                ('S', 3) => "%3f",
                ('S', 6) => "%6f",
                ('S', 9) => "%9f",
                ('a', _) => "%p",
                _ => {
                    let letters = letter.to_string().repeat(count);
                    return plan_err!(
                        "`{letters}` in the pattern '{java}' is not supported; \
                         write it like '{DEFAULT_PATTERN}.SSS'"
                    );
                }
            };
        }
    }
    Ok(pattern)
}
