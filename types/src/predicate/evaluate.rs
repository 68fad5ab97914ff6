//! Applies a bound predicate to rows.

use std::collections::HashSet;
use std::hash::Hash;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::*;

use super::{Comparison, Predicate};
use crate::value::canonical_float;
use crate::{Error, Result, Value};

/// Up to this many listed values, a pass over the column for each beats a hash set.
const SHORT_LIST: usize = 8;
/// Most rows are not listed, and a nearly empty set says so without a mispredicted branch.
const SPARSENESS: usize = 16;
const MAX_SPARSE_SLOTS: usize = 1 << 14;

/// What is asked of each value that is not NULL.
#[derive(Clone, Copy)]
enum Test<'a> {
    Compare(Comparison, &'a Value),
    In(&'a [Value]),
}

impl Predicate {
    /// Which rows of `batch` a bound predicate selects. The batch has each of its
    /// [`columns`](Self::columns) by exact name.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let row_count = batch.num_rows();
        let column = |name: &str| column(batch, name);
        let valid = |name: &str| -> Result<BooleanBuffer> {
            let nulls = column(name)?.logical_nulls();
            Ok(nulls.map_or_else(|| BooleanBuffer::new_set(row_count), |nulls| nulls.into_inner()))
        };
        let tested = |name: &str, test| -> Result<BooleanBuffer> {
            let array = column(name)?;
            let passed = test_values(array, test).ok_or_else(|| {
                Error::invalid(format!("the filter `{self}` does not suit a {}", array.data_type()))
            })?;
            Ok(match array.nulls() {
                Some(nulls) => &passed & nulls.inner(),
                None => passed,
            })
        };
        Ok(match self {
            Self::Always(true) => BooleanBuffer::new_set(row_count),
            Self::Always(false) => BooleanBuffer::new_unset(row_count),
            Self::Compare(name, comparison, value) => {
                tested(name, Test::Compare(*comparison, value))?
            }
            Self::In(name, values) => tested(name, Test::In(values))?,
            Self::IsNull(name) => !&valid(name)?,
            Self::Custom(custom) => custom.evaluate(batch)?,
            Self::Not(inner) => match &**inner {
                Self::IsNull(name) => valid(name)?,
                Self::In(name, _) => &!&inner.evaluate(batch)? & &valid(name)?,
                _ => return Err(Error::invalid("the filter was not bound to a schema")),
            },
            Self::And(terms) => {
                terms.iter().try_fold(BooleanBuffer::new_set(row_count), |all, term| {
                    term.evaluate(batch).map(|selected| &all & &selected)
                })?
            }
            Self::Or(terms) => {
                terms.iter().try_fold(BooleanBuffer::new_unset(row_count), |any, term| {
                    term.evaluate(batch).map(|selected| &any | &selected)
                })?
            }
        })
    }

    /// The rows of `batch` that a bound predicate selects.
    pub fn filter(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let selected = BooleanArray::from(self.evaluate(batch)?);
        Ok(arrow::compute::filter_record_batch(batch, &selected)?)
    }
}

pub(super) fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    let missing = || Error::NotFound(format!("the filter's column `{name}` was not read"));
    batch.column_by_name(name).ok_or_else(missing)
}

/// `None` if a literal is not of the array's family.
fn test_values(array: &dyn Array, test: Test<'_>) -> Option<BooleanBuffer> {
    let length = array.len();
    macro_rules! integers {
        ($arrow:ty, $nanos_per_step:literal) => {{
            let values = array.as_primitive::<$arrow>().values();
            let literal = |value: &Value| (whole_number(value)? / $nanos_per_step).try_into().ok();
            run_on_slice(values, |value| value, literal, test)
        }};
    }
    // Flipping the magnitude of negative floats makes their bits order as the numbers do.
    let float_order = |float: f64| {
        let bits = canonical_float(float).to_bits() as i64;
        bits ^ ((bits >> 63) as u64 >> 1) as i64
    };
    let float_literal = |value: &Value| match value {
        Value::Float(float) => Some(float_order(*float)),
        _ => None,
    };
    match array.data_type() {
        DataType::Int8 => integers!(Int8Type, 1),
        DataType::Int16 => integers!(Int16Type, 1),
        DataType::Int32 => integers!(Int32Type, 1),
        DataType::Int64 => integers!(Int64Type, 1),
        DataType::UInt8 => integers!(UInt8Type, 1),
        DataType::UInt16 => integers!(UInt16Type, 1),
        DataType::UInt32 => integers!(UInt32Type, 1),
        DataType::UInt64 => integers!(UInt64Type, 1),
        DataType::Decimal128(..) => integers!(Decimal128Type, 1),
        DataType::Date32 => integers!(Date32Type, 1),
        DataType::Time64(TimeUnit::Microsecond) => integers!(Time64MicrosecondType, 1000),
        DataType::Time64(TimeUnit::Nanosecond) => integers!(Time64NanosecondType, 1),
        DataType::Duration(TimeUnit::Microsecond) => integers!(DurationMicrosecondType, 1000),
        DataType::Duration(TimeUnit::Nanosecond) => integers!(DurationNanosecondType, 1),
        DataType::Timestamp(TimeUnit::Microsecond, _) => integers!(TimestampMicrosecondType, 1000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => integers!(TimestampNanosecondType, 1),
        DataType::Float32 => {
            let values = array.as_primitive::<Float32Type>().values();
            run_on_slice(values, |float| float_order(float.into()), float_literal, test)
        }
        DataType::Float64 => run_on_slice(
            array.as_primitive::<Float64Type>().values(),
            float_order,
            float_literal,
            test,
        ),
        DataType::Boolean => {
            let values = array.as_boolean();
            run_on_rows(length, |row| i128::from(values.value(row)), whole_number, test)
        }
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            run_on_rows(length, |row| values.value(row).as_bytes(), bytes, test)
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            run_on_rows(length, |row| values.value(row), bytes, test)
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            run_on_rows(length, |row| values.value(row), bytes, test)
        }
        _ => None,
    }
}

fn whole_number(value: &Value) -> Option<i128> {
    match value {
        Value::Boolean(flag) => Some((*flag).into()),
        Value::Int(n) | Value::Decimal(n, _) | Value::Duration(n) | Value::Timestamp(n) => Some(*n),
        Value::Date(days) => Some((*days).into()),
        Value::Time(nanos) => Some((*nanos).into()),
        _ => None,
    }
}

fn bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::String(text) => Some(text.as_bytes()),
        Value::Binary(bytes) => Some(bytes),
        _ => None,
    }
}

/// A column of comparable keys, which can mark those that pass a test.
trait Keys<K> {
    fn mark(&self, passes: impl Fn(K) -> bool) -> BooleanBuffer;
}

struct SliceKeys<'a, T, F>(&'a [T], F);

impl<T: Copy, K, F: Fn(T) -> K> Keys<K> for SliceKeys<'_, T, F> {
    /// Whole words of a slice, with no bounds checks inside, compile to vector compares.
    fn mark(&self, passes: impl Fn(K) -> bool) -> BooleanBuffer {
        let word = |values: &[T]| {
            let mut flags = [0_u8; 64];
            for (flag, value) in flags.iter_mut().zip(values) {
                *flag = passes(self.1(*value)).into();
            }
            // The product gathers the low bit of each of eight bytes into its top byte.
            let gather = |eight: &[u8; 8]| {
                (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
            };
            let eights = flags.as_chunks::<8>().0;
            u64::from_ne_bytes(std::array::from_fn(|byte| gather(&eights[byte])))
        };
        let (whole, rest) = self.0.as_chunks::<64>();
        let words: Vec<u64> = whole.iter().map(|values| word(values)).chain([word(rest)]).collect();
        BooleanBuffer::new(words.into(), 0, self.0.len())
    }
}

struct RowKeys<F>(usize, F);

impl<K, F: Fn(usize) -> K> Keys<K> for RowKeys<F> {
    fn mark(&self, passes: impl Fn(K) -> bool) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.0, |row| passes(self.1(row)))
    }
}

fn run_on_slice<T: Copy, K: Copy + Ord + Hash>(
    values: &[T],
    key: impl Fn(T) -> K,
    literal: impl Fn(&Value) -> Option<K>,
    test: Test<'_>,
) -> Option<BooleanBuffer> {
    let keys = SliceKeys(values, &key);
    let Test::In(listed) = test else {
        return run(&keys, literal, test);
    };
    // Only the listed values within this batch's range matter, and a long list often has few there.
    let first =
        values.first().map_or_else(|| literal(listed.first()?), |value| Some(key(*value)))?;
    let range = |(low, high): (K, K), value: &T| (low.min(key(*value)), high.max(key(*value)));
    let (low, high) = values.iter().fold((first, first), range);
    literal(listed.first()?)?;
    let listed = &listed[listed.partition_point(|value| literal(value) < Some(low))..];
    let listed = &listed[..listed.partition_point(|value| literal(value) <= Some(high))];
    run(&keys, literal, Test::In(listed))
}

fn run_on_rows<'a, K: Copy + Ord + Hash>(
    row_count: usize,
    key: impl Fn(usize) -> K,
    literal: impl Fn(&'a Value) -> Option<K>,
    test: Test<'a>,
) -> Option<BooleanBuffer> {
    run(&RowKeys(row_count, key), literal, test)
}

fn run<'a, K: Copy + Ord + Hash>(
    keys: &impl Keys<K>,
    literal: impl Fn(&'a Value) -> Option<K>,
    test: Test<'a>,
) -> Option<BooleanBuffer> {
    Some(match test {
        Test::Compare(comparison, value) => {
            let value = literal(value)?;
            match comparison {
                Comparison::Eq => keys.mark(|key| key == value),
                Comparison::NotEq => keys.mark(|key| key != value),
                Comparison::Lt => keys.mark(|key| key < value),
                Comparison::LtEq => keys.mark(|key| key <= value),
                Comparison::Gt => keys.mark(|key| key > value),
                Comparison::GtEq => keys.mark(|key| key >= value),
            }
        }
        Test::In(values) if values.len() <= SHORT_LIST => {
            let mut any = keys.mark(|_| false);
            for value in values {
                let value = literal(value)?;
                any = &any | &keys.mark(|key| key == value);
            }
            any
        }
        Test::In(values) => {
            let room = (values.len() * SPARSENESS).min(MAX_SPARSE_SLOTS).max(values.len());
            let hasher = foldhash::fast::RandomState::default();
            let mut listed = HashSet::with_capacity_and_hasher(room, hasher);
            for value in values {
                listed.insert(literal(value)?);
            }
            keys.mark(|key| listed.contains(&key))
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, Int32Array};

    use crate::{Predicate, col, fields_from_arrow};

    fn selected(values: ArrayRef, predicate: Predicate) -> Vec<usize> {
        let batch = arrow::array::RecordBatch::try_from_iter([("x", values)]).unwrap();
        let bound = predicate.bind(&fields_from_arrow(&batch.schema()).unwrap()).unwrap();
        bound.evaluate(&batch).unwrap().set_indices().collect()
    }

    #[test]
    fn null_is_never_selected_by_a_comparison() {
        let values = || Arc::new(Int32Array::from(vec![Some(1), Some(2), None]));
        assert_eq!(selected(values(), !col("x").eq(2)), [0]);
        assert_eq!(selected(values(), !col("x").is_in([2, 7])), [0]);
        assert_eq!(selected(values(), col("x").is_null().or(col("x").gt(1))), [1, 2]);
    }

    #[test]
    fn nan_is_the_greatest_float_and_zeros_are_equal() {
        let values = || Arc::new(Float64Array::from(vec![1.0, -f64::NAN, -0.0, -2.0]));
        assert_eq!(selected(values(), col("x").not_eq(1.0)), [1, 2, 3]);
        assert_eq!(selected(values(), col("x").gt(f64::INFINITY)), [1]);
        assert_eq!(selected(values(), col("x").eq(0.0)), [2]);
        assert_eq!(selected(values(), col("x").lt(-1)), [3]);
    }

    #[test]
    fn long_lists_and_long_columns_agree_with_a_loop() {
        let values = Arc::new(Int32Array::from_iter_values(100..300));
        let expected: Vec<usize> = (0..200).filter(|row| (row + 100) % 7 == 0).collect();
        assert_eq!(selected(values, col("x").is_in((0..100).map(|n| n * 7))), expected);
    }
}
