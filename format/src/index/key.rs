//! Keys as bytes that compare as the keys do.
//!
//! The bytes depend on a value and not on its width, so widening a column changes no key.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::{eq, lt};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type};
use skep_types::{Error, Result};

/// The longest key, once encoded.
pub const MAX_KEY_BYTES: usize = 16 << 10;

/// A stable hash of an encoded key.
pub fn hash_key(key: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(key)
}

enum Values {
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Int128(ScalarBuffer<i128>),
    Float(ScalarBuffer<f64>),
    Bytes(arrow::array::BinaryArray),
}

/// Encodes the rows of some key columns.
pub struct KeyEncoder {
    columns: Vec<Values>,
    nulls: Option<NullBuffer>,
    row_count: usize,
}

impl KeyEncoder {
    /// An encoder for one or more columns, none of them nested.
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        let values = |array: &ArrayRef| -> Result<Values> {
            use DataType::*;
            Ok(match array.data_type() {
                Boolean | Int8 | Int16 | Int32 | UInt8 | UInt16 | Date32 => {
                    Values::Int32(cast(array, &Int32)?.as_primitive::<Int32Type>().values().clone())
                }
                UInt64 => Values::Int128(
                    cast(array, &Decimal128(20, 0))?
                        .as_primitive::<Decimal128Type>()
                        .values()
                        .clone(),
                ),
                Decimal128(..) => {
                    Values::Int128(array.as_primitive::<Decimal128Type>().values().clone())
                }
                Float32 | Float64 => Values::Float(
                    cast(array, &Float64)?.as_primitive::<Float64Type>().values().clone(),
                ),
                Utf8 | Binary | FixedSizeBinary(_) => {
                    Values::Bytes(cast(array, &Binary)?.as_binary().clone())
                }
                _ => {
                    Values::Int64(cast(array, &Int64)?.as_primitive::<Int64Type>().values().clone())
                }
            })
        };
        Ok(Self {
            columns: columns.iter().map(values).collect::<Result<_>>()?,
            nulls: columns
                .iter()
                .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls())),
            row_count: columns.first().map_or(0, Array::len),
        })
    }

    /// The rows that have a key: those with no NULL in any column.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.row_count).filter(|row| self.has_key(*row))
    }

    /// Whether no column of `row` is NULL.
    pub fn has_key(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// Appends the key of `row` to `out`.
    #[inline]
    pub fn encode(&self, row: usize, out: &mut Vec<u8>) {
        self.encode_from(0, row, out);
    }

    #[inline]
    fn encode_from(&self, first_column: usize, row: usize, out: &mut Vec<u8>) {
        for (number, column) in self.columns.iter().enumerate().skip(first_column) {
            match column {
                Values::Int32(values) => encode_integer(values[row].into(), out),
                Values::Int64(values) => encode_integer(values[row].into(), out),
                Values::Int128(values) => encode_integer(values[row], out),
                Values::Float(values) => {
                    let bits =
                        if values[row].is_nan() { f64::NAN } else { values[row] + 0.0 }.to_bits();
                    out.extend((bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)).to_be_bytes());
                }
                Values::Bytes(values) if number + 1 == self.columns.len() => {
                    out.extend_from_slice(values.value(row))
                }
                // Each zero byte is followed by 1, and the end is two zeros, which sort before anything.
                Values::Bytes(values) => {
                    for part in values.value(row).split(|byte| *byte == 0) {
                        out.extend_from_slice(part);
                        out.extend([0, 1]);
                    }
                    out.pop();
                    out.push(0);
                }
            }
        }
    }

    /// The one of `rows`, whose keys ascend, that has `key`.
    pub fn search(&self, mut rows: Range<usize>, mut key: &[u8]) -> Option<usize> {
        fn equal<T: Ord + TryFrom<i128>>(
            values: &[T],
            rows: Range<usize>,
            key: &mut &[u8],
        ) -> Option<Range<usize>> {
            let wanted = T::try_from(decode_integer(key)?).ok()?;
            let start = rows.start + values[rows.clone()].partition_point(|value| *value < wanted);
            Some(start..start + values[start..rows.end].partition_point(|value| *value == wanted))
        }
        // Leading integers are searched for as they are, which needs no encoding and no branch.
        let mut searched = 0;
        for column in &self.columns {
            rows = match column {
                Values::Int32(values) => equal(values, rows, &mut key)?,
                Values::Int64(values) => equal(values, rows, &mut key)?,
                Values::Int128(values) => equal(values, rows, &mut key)?,
                _ => break,
            };
            searched += 1;
        }
        if searched == self.columns.len() {
            return rows.next();
        }
        let mut rest = Vec::new();
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            rest.clear();
            self.encode_from(searched, middle, &mut rest);
            match rest[..].cmp(key) {
                Ordering::Less => rows.start = middle + 1,
                Ordering::Equal => return Some(middle),
                Ordering::Greater => rows.end = middle,
            }
        }
        None
    }

    /// The key of `row`.
    pub fn key(&self, row: usize) -> Vec<u8> {
        let mut key = Vec::new();
        self.encode(row, &mut key);
        key
    }
}

/// A byte that gives the sign and the length, then the significant bytes, high first.
#[inline]
fn encode_integer(value: i128, out: &mut Vec<u8>) {
    let length = 16 - (value ^ (value >> 127)).leading_zeros() as usize / 8;
    out.push(if value < 0 { 0x7f - length } else { 0x80 + length } as u8);
    // A copy of a fixed length, cut afterwards, is faster than one of a varying length.
    out.extend((value as u128).unbounded_shl(8 * (16 - length as u32)).to_be_bytes());
    out.truncate(out.len() - (16 - length));
}

/// Takes what [`encode_integer`] wrote off the front of `key`.
#[inline]
fn decode_integer(key: &mut &[u8]) -> Option<i128> {
    let first = usize::from(*key.split_off_first()?);
    let (length, sign) = if first < 0x80 { (0x7f - first, -1) } else { (first - 0x80, 0) };
    Some(key.split_off(..length)?.iter().fold(sign, |value, byte| value << 8 | i128::from(*byte)))
}

/// Whether every row has a key, and each is greater than the one before. It encodes none of them.
pub fn ascends(columns: &[ArrayRef]) -> Result<bool> {
    // Arrow orders some floats apart that are one key.
    if columns.iter().any(|column| column.null_count() > 0 || column.data_type().is_floating()) {
        return Ok(false);
    }
    let pairs = columns.first().map_or(0, Array::len).saturating_sub(1);
    let mut ascending = BooleanBuffer::new_unset(pairs);
    for column in columns.iter().rev().filter(|_| pairs > 0) {
        let (before, after) = (column.slice(0, pairs), column.slice(1, pairs));
        let bits = |compared: BooleanArray| compared.into_parts().0;
        ascending = &bits(lt(&before, &after)?) | &(&bits(eq(&before, &after)?) & &ascending);
    }
    Ok(ascending.count_set_bits() == pairs)
}

/// Many keys in one allocation.
#[derive(Clone, Debug, Default)]
pub struct KeyList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyList {
    /// The key of each row of `columns` that has one.
    pub fn of(columns: &[ArrayRef]) -> Result<Self> {
        let (encoder, mut keys) = (KeyEncoder::new(columns)?, Self::default());
        encoder.rows().for_each(|row| keys.push_row(&encoder, row));
        Ok(keys)
    }

    /// The keys, by number.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|number| self.get(number))
    }

    /// Appends the key of one row.
    pub fn push_row(&mut self, encoder: &KeyEncoder, row: usize) {
        encoder.encode(row, &mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    /// Appends an encoded key.
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    /// The key with this number.
    pub fn get(&self, number: usize) -> &[u8] {
        &self.bytes[number.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[number]]
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// About how much memory it holds.
    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }

    /// The keys' numbers, in the order of the keys. Equal keys stay in the order of their numbers.
    pub fn order(&self) -> Vec<u32> {
        order(self.len(), |number| self.get(number as usize)).0
    }
}

/// The numbers of `count` keys as in [`KeyList::order`], and whether two keys are equal.
pub(super) fn order<'a>(count: usize, key: impl Fn(u32) -> &'a [u8]) -> (Vec<u32>, bool) {
    let mut entries: Vec<(u64, u32)> = (0..count as u32).map(|number| (0, number)).collect();
    let mut repeats_a_key = false;
    // Sorts by eight bytes at a time, so that comparing two entries follows no pointer.
    let mut pending = vec![(0..count, 0)];
    while let Some((range, depth)) = pending.pop() {
        let mut start = range.start;
        let part = &mut entries[range];
        let rest = |number: u32| key(number).get(depth..).unwrap_or_default();
        if part.len() < 16 || part.iter().all(|(_, number)| rest(*number).is_empty()) {
            part.sort_unstable_by_key(|(_, number)| (key(*number), *number));
            repeats_a_key |= part.array_windows().any(|[a, b]| key(a.1) == key(b.1));
            continue;
        }
        for (word, number) in part.iter_mut() {
            let rest = rest(*number);
            let padded = || std::array::from_fn(|byte| rest.get(byte).copied().unwrap_or(0));
            *word = u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded));
        }
        part.sort_unstable_by_key(|(word, _)| *word);
        for tie in part.chunk_by(|a, b| a.0 == b.0) {
            if tie.len() > 1 {
                pending.push((start..start + tie.len(), depth + 8));
            }
            start += tie.len();
        }
    }
    (entries.into_iter().map(|(_, number)| number).collect(), repeats_a_key)
}

pub(super) fn check_length(key: &[u8]) -> Result<()> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::invalid(format!(
            "a key of {} bytes is over the limit of {MAX_KEY_BYTES}; use a hash of it as the key",
            key.len()
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Float64Array, Int8Array, Int64Array, StringArray};

    use super::*;

    fn keys(columns: &[ArrayRef]) -> Vec<Vec<u8>> {
        let encoder = KeyEncoder::new(columns).unwrap();
        encoder.rows().map(|row| encoder.key(row)).collect()
    }

    #[test]
    fn bytes_order_as_values_do() {
        let numbers = [i128::MIN + 1, -257, -256, -2, -1, 0, 1, 255, 256, i128::MAX];
        let floats = [
            f64::NEG_INFINITY,
            -1.5,
            -1.0,
            -1e-300,
            0.0,
            1e-300,
            2.0,
            1e300,
            f64::INFINITY,
            f64::NAN,
        ];
        let text = ["", "\0", "\0\0", "\0a", "a", "a\0", "a\u{1}", "ab", "b", "é"];
        let falling: ArrayRef = Arc::new(Int64Array::from_iter_values((0..10).rev()));
        let columns: [ArrayRef; 3] = [
            Arc::new(Decimal128Array::from_iter_values(numbers)),
            Arc::new(Float64Array::from_iter_values(floats)),
            Arc::new(StringArray::from_iter_values(text)),
        ];
        for column in columns {
            assert!(keys(&[column.clone(), falling.clone()]).is_sorted_by(|a, b| a < b));
            assert!(keys(std::slice::from_ref(&column)).is_sorted_by(|a, b| a < b));
            let sevens: ArrayRef = Arc::new(Int8Array::from_value(-7, 10));
            let all = [sevens, column.clone(), falling.clone()];
            let stored = KeyEncoder::new(&all).unwrap();
            for (row, key) in keys(&all).iter().enumerate() {
                assert_eq!(stored.search(2..9, key), (2..9).contains(&row).then_some(row));
            }
            assert!(!ascends(&[falling.clone(), column.clone()]).unwrap());
            assert_eq!(
                ascends(&[column.clone(), falling.clone()]).unwrap(),
                !column.data_type().is_floating()
            );
        }
    }

    #[test]
    fn equal_values_are_one_key() {
        assert_eq!(
            keys(&[Arc::new(Int8Array::from(vec![-3]))]),
            keys(&[Arc::new(Int64Array::from(vec![-3]))])
        );
        let floats = |values: [f64; 2]| keys(&[Arc::new(Float64Array::from_iter_values(values))]);
        assert_eq!(floats([0.0, f64::NAN]), floats([-0.0, -f64::NAN]));
    }

    #[test]
    fn order_is_a_stable_sort() {
        let mut list = KeyList::default();
        for n in 0..3000_usize {
            let mut key = format!("a long shared prefix {}", n * 7919 % 401).into_bytes();
            key.truncate(n * 31 % 40);
            key.resize(key.len() + n % 3, 0);
            list.push(&key);
        }
        let mut expected: Vec<u32> = (0..3000).collect();
        expected.sort_by_key(|number| list.get(*number as usize));
        assert_eq!(list.order(), expected);
    }
}
