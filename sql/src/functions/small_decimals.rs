//! Sums, differences and products of decimals that fit 64 bits, as nearly all do. Those cannot
//! overflow 38 digits, so they need no check for each row.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::logical_expr::Operator;

/// `left op right` as `result`, unless it needs the general way.
pub(super) fn compute(
    left: &dyn Datum,
    op: Operator,
    right: &dyn Datum,
    result: &DataType,
) -> Option<ArrayRef> {
    let DataType::Decimal128(_, scale) = result else { return None };
    let (left, right) = (Operand::of(left)?, Operand::of(right)?);
    let factor =
        |side: &Operand| 10_i64.checked_pow((scale - side.values.scale()).try_into().ok()?);
    let product = |a: i64, b: i64| i128::from(a) * i128::from(b);
    let values = match op {
        Operator::Multiply => each_row(&left, &right, product),
        Operator::Plus | Operator::Minus => {
            let (up, signed_up) =
                (factor(&left)?, factor(&right)? * if op == Operator::Minus { -1 } else { 1 });
            each_row(&left, &right, |a, b| product(a, up) + product(b, signed_up))
        }
        _ => None,
    };
    let nulls = NullBuffer::union(left.values.nulls(), right.values.nulls());
    Some(Arc::new(Decimal128Array::new(values?.into(), nulls).with_data_type(result.clone())))
}

struct Operand<'a> {
    values: &'a Decimal128Array,
    is_constant: bool,
}

impl<'a> Operand<'a> {
    fn of(datum: &'a dyn Datum) -> Option<Self> {
        let (values, is_constant) = datum.get();
        let values = values.as_primitive_opt::<Decimal128Type>()?;
        (!is_constant || values.nulls().is_none()).then_some(Self { values, is_constant })
    }
}

fn each_row(
    left: &Operand,
    right: &Operand,
    operate: impl Fn(i64, i64) -> i128,
) -> Option<Vec<i128>> {
    let is_small = |side: &Operand| {
        let beyond = |value: &i128| (value >> 64) as i64 ^ (*value as i64 >> 63);
        side.values.values().iter().fold(0, |bits, value| bits | beyond(value)) == 0
    };
    let operate = |a: i128, b: i128| operate(a as i64, b as i64);
    (is_small(left) && is_small(right)).then(|| {
        match (&left.values.values()[..], &right.values.values()[..]) {
            (&[a], all) if left.is_constant => all.iter().map(|b| operate(a, *b)).collect(),
            (all, &[b]) if right.is_constant => all.iter().map(|a| operate(*a, b)).collect(),
            (left, right) => left.iter().zip(right).map(|(a, b)| operate(*a, *b)).collect(),
        }
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Scalar;
    use datafusion::arrow::compute::kernels::numeric;

    use super::*;

    #[test]
    fn it_agrees_with_arrow_or_declines() {
        let small = [0, 1, -1, 12_345, i64::MAX.into(), i64::MIN.into()].map(Some);
        let decimals = |values: &[Option<i128>], scale| {
            Decimal128Array::from(values.to_vec()).with_precision_and_scale(20, scale).unwrap()
        };
        for (op, general) in [
            (Operator::Plus, numeric::add as fn(&dyn Datum, &dyn Datum) -> _),
            (Operator::Minus, numeric::sub),
            (Operator::Multiply, numeric::mul),
        ] {
            for (value, scale) in small.iter().flat_map(|value| [(*value, 0), (*value, 18)]) {
                let all = decimals(&[&small[..], &[None]].concat(), 2);
                let (same, constant) =
                    (decimals(&[value; 7], scale), Scalar::new(decimals(&[value], scale)));
                for (left, right) in [
                    (&all as &dyn Datum, &same as &dyn Datum),
                    (&all, &constant),
                    (&constant, &all),
                ] {
                    let expected = general(left, right).unwrap();
                    assert_eq!(compute(left, op, right, expected.data_type()), Some(expected));
                }
            }
            let large = decimals(&[Some(1 << 63)], 0);
            assert_eq!(compute(&large, op, &large, large.data_type()), None);
        }
    }
}
