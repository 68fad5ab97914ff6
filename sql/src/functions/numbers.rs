//! Recipes for numbers. As in Hive, text is taken as a DOUBLE.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Decimal128Array, Float64Array};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, Operator, cast, lit, when};
use parking_lot::Mutex;

use super::arithmetic::{too_many_digits, within_precision};
use super::kernel::kernel;
use super::rows::by_row;
use super::{Call, Recipe, Typed, arithmetic, library};
use crate::plan::type_name;

pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("bround", |call| round(call, Rounding::HalfEven)),
    ("ceil", |call| whole_number(call, "ceil")),
    ("conv", convert_base),
    ("e", |call| call.takes(0..=0).map(|_| lit(std::f64::consts::E))),
    ("factorial", factorial),
    ("floor", |call| whole_number(call, "floor")),
    ("format_number", format_number),
    ("ln", |call| on_domain(call, |x| (x > 0.0).then(|| x.ln()))),
    ("log", logarithm),
    ("log10", |call| on_domain(call, |x| (x > 0.0).then(|| x.log10()))),
    ("log2", |call| on_domain(call, |x| (x > 0.0).then(|| x.log2()))),
    ("mod", remainder),
    ("negative", |call| call.takes(1..=1).and_then(|_| Ok(-signed(call)?))),
    ("positive", |call| call.takes(1..=1).and_then(|_| signed(call))),
    ("power", power),
    ("rand", random),
    ("round", |call| round(call, Rounding::HalfUp)),
    ("sqrt", |call| on_domain(call, |x| (x >= 0.0 || x.is_nan()).then(|| x.sqrt()))),
];

fn signed(call: &Call) -> Result<Expr> {
    match call.type_of(0) {
        DataType::Interval(_) | DataType::Duration(_) => Ok(call.raw(0)),
        DataType::UInt64 => Ok(call.cast(0, DataType::Decimal128(20, 0))),
        narrow if narrow.is_unsigned_integer() => Ok(call.cast(0, DataType::Int64)),
        _ => Ok(call.number(0)?.expr),
    }
}

fn whole_number(call: &Call, direction: &str) -> Result<Expr> {
    call.takes(1..=1)?;
    Ok(match call.type_of(0) {
        integer if integer.is_integer() => call.raw(0),
        DataType::Decimal128(precision, scale) => {
            let digits = precision.saturating_sub(scale.unsigned_abs()) + u8::from(*scale > 0);
            cast(library(direction, [call.raw(0)]), DataType::Decimal128(digits, 0))
        }
        _ => cast(library(direction, [call.double(0)?]), DataType::Int64),
    })
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Rounding {
    HalfUp,
    HalfEven,
    Down,
}

impl Rounding {
    /// `value` without its last `digits`.
    fn shed(self, value: i128, digits: i64) -> i128 {
        let Some(unit) = 10_i128.checked_pow(digits.clamp(0, 99) as u32) else { return 0 };
        let (kept, twice_rest) = (value / unit, 2 * (value % unit).unsigned_abs());
        let goes_up = match self {
            Self::HalfUp => twice_rest >= unit as u128,
            Self::HalfEven => twice_rest + (kept & 1) as u128 > unit as u128,
            Self::Down => false,
        };
        kept + value.signum() * i128::from(goes_up)
    }

    /// Rounds the digits that `value` is printed with, so that 1.005 is a tie.
    fn float(self, value: f64, places: i64) -> f64 {
        if (0..=15).contains(&places) && !matches!(self, Self::Down) {
            let unit = 10_f64.powi(places as i32);
            let scaled = value * unit;
            if scaled.abs() < 1e12 && (scaled.fract().abs() - 0.5).abs() > 0.01 {
                return scaled.round() / unit + 0.0;
            }
        }
        let slowly = || {
            let printed = format!("{value:e}");
            let (digits, exponent) = printed.split_once('e')?;
            let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
            let shed = (scale - exponent.parse::<i64>().ok()?).saturating_sub(places);
            let kept = self.shed(digits.replace('.', "").parse().ok()?, shed);
            format!("{kept}e{}", places.saturating_neg()).parse().ok().filter(|_| shed > 0)
        };
        slowly().unwrap_or(value)
    }
}

pub(super) fn round(call: &Call, rounding: Rounding) -> Result<Expr> {
    let places = if call.takes(1..=2)? == 2 { call.integer(1)? } else { lit(0_i64) };
    Ok(rounded(call.number(0)?, places, rounding))
}

/// A decimal comes out with only the digits that were kept.
fn rounded(value: Typed, places: Expr, rounding: Rounding) -> Expr {
    let (name, given) = (format!("round_{rounding:?}").to_lowercase(), value.data_type.clone());
    let constant = places.as_literal().and_then(|places| i64::try_from(places.clone()).ok());
    let (precision, scale) = match given {
        DataType::Decimal128(precision, scale) => (precision, scale),
        _ if given.is_integer() => (20, 0),
        _ => {
            let arguments = [value.cast(&DataType::Float64), places];
            let result = by_row(name, arguments, move |row| {
                Ok(Some(rounding.float(row.double(0), row.integer(1))))
            });
            return if given == DataType::Float32 { cast(result, given) } else { result };
        }
    };
    if constant.is_some_and(|places| places >= scale.into()) {
        return value.expr;
    }
    let kept = constant.map_or(scale, |places| places.max(0) as i8);
    let result = DataType::Decimal128((precision + 1 - scale.abs_diff(kept)).min(38), kept);
    let arguments = [value.cast(&DataType::Decimal128(precision, scale)), places];
    let rounded = kernel(name, result.clone(), arguments, move |arguments| {
        let values = arguments[0].as_primitive::<Decimal128Type>();
        let round = |value: i128, places: i64| {
            let places = places.clamp(-99, values.scale().into());
            match rounding.shed(value, i64::from(values.scale()) - places) {
                0 => Ok(0),
                digits => 10_i128
                    .checked_pow((i64::from(kept) - places) as u32)
                    .and_then(|unit| digits.checked_mul(unit))
                    .ok_or_else(too_many_digits),
            }
        };
        let rounded: Decimal128Array =
            try_binary(values, arguments[1].as_primitive::<Int64Type>(), round)?;
        Ok(within_precision(Arc::new(rounded.with_data_type(result.clone())))?)
    });
    if given.is_integer() { cast(rounded, given) } else { rounded }
}

/// A function that is NULL where it is not defined.
fn on_domain(call: &Call, function: fn(f64) -> Option<f64>) -> Result<Expr> {
    call.takes(1..=1)?;
    Ok(by_row(call.name, [call.double(0)?], move |row| Ok(function(row.double(0)))))
}

fn logarithm(call: &Call) -> Result<Expr> {
    if call.takes(1..=2)? == 1 {
        return super::expand(&call.of("ln", call.arguments.clone()));
    }
    Ok(by_row("log", [call.double(0)?, call.double(1)?], |row| {
        let (base, value) = (row.double(0), row.double(1));
        Ok((base > 1.0 && value > 0.0).then(|| value.ln() / base.ln()))
    }))
}

fn power(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    let arguments = [call.double(0)?, call.double(1)?];
    Ok(by_row("power", arguments, |row| Ok(Some(row.double(0).powf(row.double(1))))))
}

fn remainder(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    arithmetic(call.arguments[0].clone(), Operator::Modulo, call.arguments[1].clone())
}

fn factorial(call: &Call) -> Result<Expr> {
    call.takes(1..=1)?;
    let number = call.integer(0)?;
    when(number.clone().gt_eq(lit(0_i64)), library("factorial", [number])).end()
}

/// With a seed, the numbers are those of Java's generator, in the order in which rows arrive.
fn random(call: &Call) -> Result<Expr> {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    let unseeded = library("random", []);
    if call.takes(0..=1)? == 0 {
        return Ok(unseeded);
    }
    let seed = call.constant_integer(0)?;
    let state = Mutex::new(seed as u64 ^ MULTIPLIER);
    // The argument only makes the call volatile, and gives it a number of rows.
    Ok(kernel(format!("rand_{seed}"), DataType::Float64, [unseeded], move |arguments| {
        let mut state = state.lock();
        let mut bits = |count: u32| {
            *state = state.wrapping_mul(MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
            *state >> (48 - count)
        };
        let next = |_| ((bits(26) << 27) + bits(27)) as f64 / (1_u64 << 53) as f64;
        Ok(Arc::new(Float64Array::from_iter_values((0..arguments[0].len()).map(next))))
    }))
}

/// The number has 64 bits, and is signed only if the base of the result is negative.
fn convert_base(call: &Call) -> Result<Expr> {
    call.takes(3..=3)?;
    Ok(by_row("conv", [call.text(0), call.integer(1)?, call.integer(2)?], |row| {
        let (text, from, to) = (row.text(0).trim(), row.integer(1), row.integer(2));
        if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to.unsigned_abs()) {
            return Ok(None);
        }
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let mut digits = unsigned.chars().map_while(|digit| digit.to_digit(from as u32));
        let push = |sum: u64, digit| sum.checked_mul(from as u64)?.checked_add(u64::from(digit));
        let Some(mut number) = digits.try_fold(0, push) else {
            return plan_err!("conv takes a number of at most 64 bits, not '{text}'");
        };
        if unsigned.len() < text.len() {
            number = number.wrapping_neg();
        }
        let is_negative = to < 0 && (number as i64) < 0;
        let (magnitude, base) =
            (if is_negative { number.wrapping_neg() } else { number }, to.unsigned_abs());
        let rests =
            std::iter::successors(Some(magnitude), |rest| (*rest >= base).then(|| rest / base));
        let digits = rests.filter_map(|rest| char::from_digit((rest % base) as u32, base as u32));
        let backwards: Vec<_> = digits.chain(is_negative.then_some('-')).collect();
        Ok(Some(backwards.iter().rev().map(char::to_ascii_uppercase).collect::<String>()))
    }))
}

/// `format_number(x, 2)` is `format_number(x, '#,##0.00')`.
fn format_number(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    let pattern = match call.type_of(1) {
        text if text.is_string() => call.constant_text(1)?.to_owned(),
        other if !other.is_integer() => {
            return plan_err!("format_number takes a number of places, not a {}", type_name(other));
        }
        _ => match call.constant_integer(1)? {
            places @ 0..=340 => format!("#,##0.{}", "0".repeat(places as usize)),
            places => return plan_err!("format_number takes 0 to 340 places, not {places}"),
        },
    };
    let (whole, fraction) = pattern.split_once('.').unwrap_or((&pattern, ""));
    if whole.contains(|c| !"#0,".contains(c)) || fraction.contains(|c| !"#0".contains(c)) {
        return plan_err!("a pattern of format_number has only `#`, `0`, `,` and one `.`");
    }
    let (least, most) = (fraction.matches('0').count(), fraction.len());
    let (width, group) = (whole.matches('0').count(), whole.rsplit_once(',').map(|(_, g)| g.len()));
    let value = call.number(0)?;
    let digits = if value.data_type.is_floating() {
        let print = move |row: super::rows::Row| Ok(Some(format!("{:.most$}", row.double(0))));
        by_row(format!("with_{most}_places"), [value.cast(&DataType::Float64)], print)
    } else {
        cast(rounded(value, lit(most as i64), Rounding::HalfEven), DataType::Utf8)
    };
    Ok(by_row(format!("format_number_{pattern}"), [digits], move |row| {
        let (text, unsigned) = (row.text(0), row.text(0).trim_start_matches('-'));
        if unsigned.contains(char::is_alphabetic) {
            return Ok(Some(text.to_owned()));
        }
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (whole, mut shown) =
            (format!("{whole:0>width$}"), text[..text.len() - unsigned.len()].to_owned());
        for (at, digit) in whole.char_indices() {
            let starts_group = |size| at > 0 && (whole.len() - at).checked_rem(size) == Some(0);
            shown.extend(group.is_some_and(starts_group).then_some(',').into_iter().chain([digit]));
        }
        let fraction = format!("{:0<least$}", fraction.trim_end_matches('0'));
        Ok(Some(if fraction.is_empty() { shown } else { format!("{shown}.{fraction}") }))
    }))
}
