//! Translates DataFusion's filters into [`Predicate`]s.
//!
//! Invariant: a translation selects exactly the same rows. Whatever is in doubt is not translated.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, Like, Operator};
use skep::{Comparison, Field, Precision, Predicate, Type, Value, col};

use crate::functions::CANONICAL_FLOAT;

type Fields<'a, 'b> = &'b dyn Fn(&str) -> Option<&'a Field>;

/// `filter` may be typed already, or be as the user wrote it.
pub(crate) fn to_predicate<'a>(filter: &Expr, fields: Fields<'a, '_>) -> Option<Predicate> {
    let negated = |test: Predicate, negated: bool| if negated { !test } else { test };
    Some(match filter {
        Expr::Literal(ScalarValue::Boolean(Some(constant)), _) => Predicate::Always(*constant),
        Expr::Column(_) => {
            compare(filter, Operator::Eq, &Expr::Literal(true.into(), None), fields)?
        }
        Expr::Not(inner) => !to_predicate(inner, fields)?,
        Expr::IsNull(inner) => col(&column(inner, fields)?.0.name).is_null(),
        Expr::IsNotNull(inner) => col(&column(inner, fields)?.0.name).is_not_null(),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => to_predicate(left, fields)?.and(to_predicate(right, fields)?),
            Operator::Or => to_predicate(left, fields)?.or(to_predicate(right, fields)?),
            _ => compare(left, *op, right, fields)
                .or_else(|| compare(right, op.swap()?, left, fields))?,
        },
        Expr::Between(Between { expr, negated: not, low, high }) => {
            let from = compare(expr, Operator::GtEq, low, fields)?;
            negated(from.and(compare(expr, Operator::LtEq, high, fields)?), *not)
        }
        Expr::InList(list) => {
            let (field, seen_as) = column(&list.expr, fields)?;
            let values = list.list.iter().map(|item| literal(item, &seen_as));
            negated(col(&field.name).is_in(values.collect::<Option<Vec<_>>>()?), list.negated)
        }
        Expr::Like(like) => negated(prefix_range(like, fields)?, like.negated),
        _ => return None,
    })
}

fn compare<'a>(
    left: &Expr,
    op: Operator,
    right: &Expr,
    fields: Fields<'a, '_>,
) -> Option<Predicate> {
    let (field, seen_as) = column(left, fields)?;
    let (name, value) = (&field.name, literal(right, &seen_as)?);
    let comparison = match op {
        Operator::Eq => Comparison::Eq,
        Operator::NotEq => Comparison::NotEq,
        Operator::Lt => Comparison::Lt,
        Operator::LtEq => Comparison::LtEq,
        Operator::Gt => Comparison::Gt,
        Operator::GtEq => Comparison::GtEq,
        Operator::IsNotDistinctFrom if value.is_null() => return Some(col(name).is_null()),
        Operator::IsNotDistinctFrom => {
            return Some(col(name).eq(value).and(col(name).is_not_null()));
        }
        _ => return None,
    };
    Some(Predicate::Compare(name.clone(), comparison, value))
}

/// `LIKE 'abc%'` is the range from `abc` to just below `abd`.
fn prefix_range<'a>(like: &Like, fields: Fields<'a, '_>) -> Option<Predicate> {
    let (field, _) = column(&like.expr, fields)?;
    let prefix = like.pattern.as_literal()?.try_as_str()??.strip_suffix('%')?;
    let is_plain =
        !like.case_insensitive && like.escape_char.is_none() && !prefix.contains(['%', '_', '\\']);
    if !is_plain || !matches!(field.data_type, Type::String | Type::Varchar(_)) {
        return None;
    }
    let mut beyond = prefix.to_owned();
    let last = beyond.pop()?;
    beyond.push(char::from_u32(last as u32 + 1)?);
    Some(col(&field.name).gt_eq(prefix).and(col(&field.name).lt(beyond)))
}

/// The column under casts that change no value, and the type that it is compared as.
fn column<'a>(expr: &Expr, fields: Fields<'a, '_>) -> Option<(&'a Field, Type)> {
    match expr {
        Expr::Column(column) => fields(&column.name).map(|field| (field, field.data_type.clone())),
        Expr::ScalarFunction(call) if call.name() == CANONICAL_FLOAT => {
            column(&call.args[0], fields)
        }
        Expr::Cast(Cast { expr, field: target }) => {
            let (field, from) = column(expr, fields)?;
            let to = Type::from_arrow(target.data_type()).ok()?;
            let is_exact = match (&from, target.data_type()) {
                // Other units and widths have no `Type` of their own, so `to` would hide their loss.
                (_, data_type) if !data_type.is_string() && *data_type != to.to_arrow() => false,
                (Type::Date | Type::Timestamp(Precision::Micros), DataType::Timestamp(_, None)) => {
                    true
                }
                _ => {
                    from.widens_to(&to)
                        && (to.to_arrow().is_floating() == from.to_arrow().is_floating())
                }
            };
            is_exact.then_some((field, to))
        }
        _ => None,
    }
}

/// A literal, as the value that SQL would compare a column of `data_type` with.
fn literal(expr: &Expr, data_type: &Type) -> Option<Value> {
    let value = single_value(expr.as_literal()?)?;
    let is_exact_number =
        data_type.integer_range().is_some() || matches!(data_type, Type::Decimal(..));
    match (&value, data_type) {
        (Value::Null, _)
        | (Value::Boolean(_), Type::Boolean)
        | (Value::Binary(_), Type::Binary | Type::FixedBinary(_))
        | (Value::Float(_), Type::Float | Type::Double)
        | (Value::Date(_) | Value::Timestamp(_), Type::Date | Type::Timestamp(_))
        | (Value::Time(_), Type::Time(_))
        | (Value::Duration(_), Type::Duration(_)) => {
            let is_zoned =
                matches!(expr.as_literal()?.data_type(), DataType::Timestamp(_, Some(_)));
            (!is_zoned).then_some(value)
        }
        (Value::Timestamp(_), Type::TimestampTz(..)) => {
            matches!(expr.as_literal()?.data_type(), DataType::Timestamp(_, Some(_)))
                .then_some(value)
        }
        (Value::Int(_) | Value::Decimal(..), _) if is_exact_number => Some(value),
        // The engine would ignore the spaces of a CHAR's literal, where a projection would not.
        (Value::String(text), Type::Char(_)) => (!text.ends_with(' ')).then_some(value),
        (Value::String(_), Type::String | Type::Varchar(_)) => Some(value),
        (Value::Int(_) | Value::Decimal(..), Type::Float | Type::Double)
        | (Value::String(_), Type::Date | Type::Timestamp(_)) => value.cast(data_type).ok(),
        _ => None,
    }
}

/// The engine's form of a scalar that is not nested.
pub(crate) fn single_value(scalar: &ScalarValue) -> Option<Value> {
    match scalar {
        ScalarValue::Int64(number) => Some((*number).into()),
        ScalarValue::Utf8(text) => Some(text.clone().into()),
        _ => Value::from_array(&scalar.to_array().ok()?, 0).ok(),
    }
}
