//! Fits a predicate to a schema without changing which rows it selects.
//!
//! Afterwards each column has its exact name, each literal is a value of its column's type and not
//! NULL, and negation stands only around `In` and `IsNull`. Unknown then counts as false everywhere.

use std::cmp::Ordering;

use super::{Comparison, Predicate, col};
use crate::value::canonical_float;
use crate::{Error, Field, Result, Type, Value, same_name, suggestion};

pub(super) const MAX_DEPTH: usize = 256;

/// Where a literal lies among the values of a type.
enum Fit {
    Exact(Value),
    /// Strictly between this value and the next.
    JustAbove(Value),
    /// Beyond every value, which all stand in this order to it.
    Beyond(Ordering),
}

impl Predicate {
    /// Resolves names against `fields`, and converts literals to their columns' types.
    ///
    /// A literal that its column cannot hold still compares by its true value: on an integer column,
    /// `x < 1.5` becomes `x <= 1`.
    pub fn bind(&self, fields: &[Field]) -> Result<Self> {
        bind(self, fields, false, 0)
    }
}

fn bind(predicate: &Predicate, fields: &[Field], negate: bool, depth: usize) -> Result<Predicate> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format!(
            "the filter is nested more than {MAX_DEPTH} levels deep"
        )));
    }
    let negated = |test: Predicate| if negate { !test } else { test };
    Ok(match predicate {
        Predicate::Always(constant) => Predicate::Always(*constant != negate),
        Predicate::Not(inner) => bind(inner, fields, !negate, depth + 1)?,
        Predicate::And(terms) | Predicate::Or(terms) => {
            let terms = terms.iter().map(|term| bind(term, fields, negate, depth + 1));
            let is_and = matches!(predicate, Predicate::And(_)) != negate;
            Predicate::join(terms.collect::<Result<Vec<_>>>()?, is_and)
        }
        Predicate::Custom(custom) if negate || custom.names().next().is_none() => {
            return Err(Error::invalid(format!(
                "the custom filter `{custom}` must read a column, and cannot be negated"
            )));
        }
        Predicate::Custom(custom) => {
            let names = custom.names().map(|name| Ok(find(fields, name)?.name.clone()));
            Predicate::Custom(custom.with_names(names.collect::<Result<Vec<_>>>()?))
        }
        Predicate::IsNull(name) => negated(col(&find(fields, name)?.name).is_null()),
        Predicate::Compare(name, comparison, value) => {
            let comparison = if negate { comparison.negated() } else { *comparison };
            bind_comparison(find(fields, name)?, comparison, value)?
        }
        Predicate::In(name, values) => {
            let field = find(fields, name)?;
            let mut exact = Vec::with_capacity(values.len());
            for value in values.iter().filter(|value| !value.is_null()) {
                if let Fit::Exact(value) = fit(value, field)? {
                    exact.push(value);
                }
            }
            exact.sort_by(|a, b| a.compare(b).unwrap_or(Ordering::Equal));
            exact.dedup_by(|a, b| a.compare(b) == Some(Ordering::Equal));
            match (negate, exact.is_empty()) {
                (true, _) if values.is_empty() => Predicate::TRUE,
                (true, _) if values.iter().any(Value::is_null) => Predicate::FALSE,
                (true, true) => col(&field.name).is_not_null(),
                (false, true) => Predicate::FALSE,
                (_, false) => negated(Predicate::In(field.name.clone(), exact.into())),
            }
        }
    })
}

fn find<'a>(fields: &'a [Field], name: &str) -> Result<&'a Field> {
    let exact = fields.iter().find(|field| field.name == name);
    exact.or_else(|| fields.iter().find(|field| same_name(&field.name, name))).ok_or_else(|| {
        let hint = suggestion(name, fields.iter().map(|field| field.name.as_str()));
        Error::NotFound(format!("the filter names `{name}`, which is not a column{hint}"))
    })
}

fn bind_comparison(field: &Field, comparison: Comparison, value: &Value) -> Result<Predicate> {
    if value.is_null() {
        return Ok(Predicate::FALSE);
    }
    let column = col(&field.name);
    Ok(match fit(value, field)? {
        Fit::Exact(value) => Predicate::Compare(field.name.clone(), comparison, value),
        Fit::Beyond(ordering) if comparison.holds(ordering) => column.is_not_null(),
        Fit::Beyond(_) => Predicate::FALSE,
        Fit::JustAbove(floor) => match comparison {
            Comparison::Eq => Predicate::FALSE,
            Comparison::NotEq => column.is_not_null(),
            Comparison::Lt | Comparison::LtEq => column.lt_eq(floor),
            Comparison::Gt | Comparison::GtEq => column.gt(floor),
        },
    })
}

fn fit(value: &Value, field: &Field) -> Result<Fit> {
    let data_type = &field.data_type;
    let steps = |nanos: i128, precision: &crate::Precision, make: fn(i128) -> Value| {
        let step = i128::from(precision.nanos_per_step());
        let floor = Some((nanos.div_euclid(step), nanos % step == 0));
        on_grid(floor, nanos < 0, (i64::MIN.into(), i64::MAX.into()), |steps| make(steps * step))
    };
    Ok(match (value, data_type) {
        (Value::String(text), Type::Char(_)) => Fit::Exact(text.trim_end_matches(' ').into()),
        (Value::String(_), Type::String | Type::Varchar(_))
        | (Value::Binary(_), Type::Binary | Type::FixedBinary(_))
        | (Value::Boolean(_), Type::Boolean)
        | (Value::Date(_), Type::Date) => Fit::Exact(value.clone()),
        (Value::Float(float), Type::Double) => Fit::Exact(canonical_float(*float).into()),
        (Value::Float(float), Type::Float) => {
            let (float, nearest) = (canonical_float(*float), *float as f32);
            match f64::from(nearest).partial_cmp(&float) {
                Some(Ordering::Less) => Fit::JustAbove(nearest.into()),
                Some(Ordering::Greater) => Fit::JustAbove(nearest.next_down().into()),
                _ => Fit::Exact(float.into()),
            }
        }
        (Value::Int(int), Type::Float | Type::Double) => fit(&Value::Float(*int as f64), field)?,
        (Value::Decimal(..), Type::Float | Type::Double) => {
            fit(&value.cast(&Type::Double)?, field)?
        }
        (Value::Int(_) | Value::Decimal(..) | Value::Float(_), Type::Decimal(precision, scale)) => {
            let greatest = 10_i128.pow((*precision).into()) - 1;
            let (floor, negative) = scaled_floor(value, *scale);
            on_grid(floor, negative, (-greatest, greatest), |unscaled| {
                Value::Decimal(unscaled, *scale)
            })
        }
        (Value::Int(_) | Value::Decimal(..) | Value::Float(_), _)
            if let Some(range) = data_type.integer_range() =>
        {
            let (floor, negative) = scaled_floor(value, 0);
            on_grid(floor, negative, range, Value::Int)
        }
        (Value::Timestamp(nanos), Type::Timestamp(precision) | Type::TimestampTz(precision, _)) => {
            steps(*nanos, precision, Value::Timestamp)
        }
        (Value::Duration(nanos), Type::Duration(precision)) => {
            steps(*nanos, precision, Value::Duration)
        }
        (Value::Time(nanos), Type::Time(precision)) => {
            steps((*nanos).into(), precision, |nanos| Value::Time(nanos as i64))
        }
        (Value::Timestamp(nanos), Type::Date) => {
            const DAY: i128 = 86_400_000_000_000;
            let floor = Some((nanos.div_euclid(DAY), nanos % DAY == 0));
            on_grid(floor, *nanos < 0, (i32::MIN.into(), i32::MAX.into()), |days| {
                Value::Date(days as i32)
            })
        }
        _ if data_type.is_nested() => {
            return Err(Error::invalid(format!(
                "`{}` is a {data_type}, which a filter can only test for NULL",
                field.name
            )));
        }
        _ => {
            let cast = value.cast(data_type);
            fit(
                &cast.map_err(|error| error.at(format_args!("the filter on `{}`", field.name)))?,
                field,
            )?
        }
    })
}

/// `floor` is the grid point at or below the literal and whether it is exact; `None` is overflow.
fn on_grid(
    floor: Option<(i128, bool)>,
    negative: bool,
    (least, greatest): (i128, i128),
    make: impl Fn(i128) -> Value,
) -> Fit {
    match floor {
        Some((floor, true)) if (least..=greatest).contains(&floor) => Fit::Exact(make(floor)),
        Some((floor, false)) if (least..=greatest).contains(&floor) => Fit::JustAbove(make(floor)),
        _ if negative => Fit::Beyond(Ordering::Greater),
        _ => Fit::Beyond(Ordering::Less),
    }
}

/// A number times `10^scale` for [`on_grid`], and whether it is negative.
fn scaled_floor(number: &Value, scale: u8) -> (Option<(i128, bool)>, bool) {
    let (unscaled, exponent) = match number {
        Value::Int(int) => (*int, 0),
        Value::Decimal(unscaled, own_scale) => (*unscaled, -i32::from(*own_scale)),
        Value::Float(float) => match shortest_decimal(*float) {
            Some(parts) => parts,
            None => return (None, *float < 0.0),
        },
        _ => return (None, false),
    };
    let shift = exponent + i32::from(scale);
    let power = 10_i128.checked_pow(shift.unsigned_abs());
    let floor = match (shift >= 0, power) {
        _ if unscaled == 0 => Some((0, true)),
        (true, _) => power.and_then(|power| Some((unscaled.checked_mul(power)?, true))),
        (false, Some(power)) => Some((unscaled.div_euclid(power), unscaled % power == 0)),
        (false, None) => Some((-i128::from(unscaled < 0), false)),
    };
    (floor, unscaled < 0)
}

/// The digits and power of ten that a float was typed as, so that 0.1 means one tenth.
fn shortest_decimal(float: f64) -> Option<(i128, i32)> {
    if float.fract() == 0.0 && float.abs() < 1e38 {
        return Some((float as i128, 0));
    }
    let text = format!("{float:e}");
    let (digits, exponent) = text.split_once('e')?;
    let decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len() as i32);
    Some((digits.replace('.', "").parse().ok()?, exponent.parse::<i32>().ok()? - decimals))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(predicate: Predicate, data_type: Type) -> String {
        predicate.bind(&[Field::new("x", data_type)]).unwrap().to_string()
    }

    #[test]
    fn literals_compare_by_their_true_value() {
        assert_eq!(bound(col("X").lt(1.5), Type::Int), "x <= 1");
        assert_eq!(bound(col("x").gt_eq(-1.5), Type::Int), "x > -2");
        assert_eq!(bound(col("x").eq(1.5), Type::Int), "false");
        assert_eq!(bound(col("x").lt(300), Type::TinyInt), "NOT (x IS NULL)");
        assert_eq!(bound(col("x").lt(-1), Type::UInt), "false");
        assert_eq!(bound(col("x").eq(0.1), Type::Decimal(5, 2)), "x = 0.10");
        assert_eq!(bound(col("x").gt(f64::NAN), Type::BigInt), "false");
        assert_eq!(bound(col("x").gt_eq("2020-02-01"), Type::Date), "x >= 2020-02-01");
    }

    #[test]
    fn negation_respects_null() {
        assert_eq!(bound(!col("x").eq(1).or(col("x").gt(5)), Type::Int), "(x <> 1 AND x <= 5)");
        assert_eq!(bound(!col("x").eq(Value::Null), Type::Int), "false");
        assert_eq!(bound(!col("x").is_in([Some(1), None]), Type::Int), "false");
        assert_eq!(
            bound(col("x").is_in([Some(2), None, Some(1), Some(2)]), Type::Int),
            "x IN (1, 2)"
        );
    }
}
