//! Hive's two bucket hashes.
//!
//! Invariant: these equal Hive's bit for bit, oddities included, because Hive prunes buckets by
//! them. All arithmetic wraps at 32 bits, and NULL hashes to 0.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::*;
use skep_types::{Error, Result, Type};

/// The hash that a table's `bucketing_version` selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BucketHash {
    /// Java's `hashCode`, which tables from before Hive 3 use.
    V1,
    /// Murmur3.
    #[default]
    V2,
}

/// The bucket of each row, out of `count`. Each column has the Arrow form of its type.
///
/// A type that Hive lacks hashes as the type that stores it. As in Hive, 0.0 and -0.0 may land in
/// different buckets, and so may one value before and after its column is widened.
pub fn bucket_numbers(
    columns: &[(ArrayRef, Type)],
    count: u16,
    hash: BucketHash,
) -> Result<Vec<u16>> {
    if count == 0 {
        return Err(Error::invalid("the number of buckets must be at least 1"));
    }
    // Lemire's remainder by multiplication, exact for 32-bit operands.
    let inverse = (u64::MAX / u64::from(count)).wrapping_add(1);
    let bucket = |hash: i32| {
        let fraction = inverse.wrapping_mul((hash & i32::MAX) as u64);
        ((u128::from(fraction) * u128::from(count)) >> 64) as u16
    };
    Ok(row_hashes(columns, hash)?.into_iter().map(bucket).collect())
}

/// The hash of each row, as Hive's `hash` and `murmur_hash` give it.
pub fn row_hashes(columns: &[(ArrayRef, Type)], hash: BucketHash) -> Result<Vec<i32>> {
    let row_count = columns.first().map_or(0, |(array, _)| array.len());
    hash_rows(columns.iter().map(|(array, data_type)| (array, data_type)), row_count, hash)
}

fn hash_rows<'a>(
    columns: impl Iterator<Item = (&'a ArrayRef, &'a Type)>,
    row_count: usize,
    version: BucketHash,
) -> Result<Vec<i32>> {
    let mut rows = vec![0; row_count];
    for (array, data_type) in columns {
        for (row, hash) in rows.iter_mut().zip(hash_column(array, data_type, version)?) {
            *row = step(*row, hash);
        }
    }
    Ok(rows)
}

fn hash_column(array: &ArrayRef, data_type: &Type, version: BucketHash) -> Result<Vec<i32>> {
    if !array.data_type().equals_datatype(&data_type.to_arrow()) {
        return Err(Error::invalid(format!("{} values are not {data_type}", array.data_type())));
    }
    let mut hashes = match data_type.is_nested() {
        true => hash_nested(array, data_type, version)?,
        false => hash_leaf(array, data_type, version)?,
    };
    if let Some(nulls) = array.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = 0);
    }
    Ok(hashes)
}

fn hash_leaf(array: &ArrayRef, data_type: &Type, version: BucketHash) -> Result<Vec<i32>> {
    use BucketHash::{V1, V2};
    fn each<T: ArrowPrimitiveType>(array: &ArrayRef, hash: impl Fn(T::Native) -> i32) -> Vec<i32> {
        array.as_primitive::<T>().values().iter().map(|value| hash(*value)).collect()
    }
    let stored_as = |stored: Type| hash_leaf(&cast(array, &stored.to_arrow())?, &stored, version);
    let of_bytes = |seed: i32, bytes: &[u8]| match version {
        V1 => bytes.iter().fold(seed, |hash, byte| step(hash, (*byte as i8).into())),
        V2 => murmur(bytes),
    };
    let rows = 0..array.len();
    Ok(match (data_type, version) {
        (Type::Boolean, _) => array.as_boolean().values().iter().map(i32::from).collect(),
        (Type::TinyInt, _) => each::<Int8Type>(array, i32::from),
        (Type::SmallInt, V1) => each::<Int16Type>(array, i32::from),
        (Type::SmallInt, V2) => each::<Int16Type>(array, |value| murmur(&value.to_be_bytes())),
        (Type::Int, V1) => each::<Int32Type>(array, |value| value),
        (Type::Int, V2) => each::<Int32Type>(array, |value| murmur(&value.to_be_bytes())),
        (Type::BigInt, V1) => each::<Int64Type>(array, fold),
        (Type::BigInt, V2) => each::<Int64Type>(array, |value| murmur(&value.to_be_bytes())),
        (Type::Float, _) => each::<Float32Type>(array, |value| {
            let bits = if value.is_nan() { 0x7fc0_0000 } else { value.to_bits() as i32 };
            // Version 2 takes the bits for a number, and hashes the float nearest to that.
            if version == V1 { bits } else { murmur(&(bits as f32).to_be_bytes()) }
        }),
        (Type::Double, _) => each::<Float64Type>(array, |value| {
            let bits = if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() as i64 };
            if version == V1 { fold(bits) } else { murmur(&(bits as f64).to_be_bytes()) }
        }),
        (Type::Decimal(_, scale), _) => {
            each::<Decimal128Type>(array, |value| hash_decimal(value, *scale, version))
        }
        (Type::String | Type::Varchar(_), _) => {
            let (text, seed) = (array.as_string::<i32>(), i32::from(data_type != &Type::String));
            rows.map(|row| of_bytes(seed, text.value(row).as_bytes())).collect()
        }
        (Type::Char(_), _) => {
            let text = array.as_string::<i32>();
            rows.map(|row| of_bytes(1, text.value(row).trim_end_matches(' ').as_bytes())).collect()
        }
        (Type::Binary, _) => {
            let bytes = array.as_binary::<i32>();
            rows.map(|row| of_bytes(1, bytes.value(row))).collect()
        }
        (Type::Timestamp(precision) | Type::TimestampTz(precision, _), _) => {
            let nanos_per_step = precision.nanos_per_step();
            let per_second = 1_000_000_000 / nanos_per_step;
            each::<Int64Type>(&cast(array, &DataType::Int64)?, |steps| {
                let nanos = steps.rem_euclid(per_second) * nanos_per_step;
                hash_timestamp(steps.div_euclid(per_second), nanos, version)
            })
        }
        (Type::UTinyInt, _) => stored_as(Type::SmallInt)?,
        (Type::USmallInt | Type::Date, _) => stored_as(Type::Int)?,
        (Type::UBigInt, _) => stored_as(Type::Decimal(20, 0))?,
        (Type::FixedBinary(_), _) => stored_as(Type::Binary)?,
        _ => stored_as(Type::BigInt)?,
    })
}

fn hash_nested(array: &ArrayRef, data_type: &Type, version: BucketHash) -> Result<Vec<i32>> {
    let sequence = |hashes: &[i32]| hashes.iter().copied().fold(0, step);
    let ranges = |offsets: &[i32], hash: &dyn Fn(std::ops::Range<usize>) -> i32| {
        offsets.windows(2).map(|pair| hash(pair[0] as usize..pair[1] as usize)).collect()
    };
    Ok(match data_type {
        Type::Array(item) => {
            let lists = array.as_list::<i32>();
            let items = hash_column(lists.values(), item, version)?;
            ranges(lists.offsets(), &|range| sequence(&items[range]))
        }
        Type::FixedArray(item, length) => {
            let items = hash_column(array.as_fixed_size_list().values(), item, version)?;
            items.chunks(*length as usize).map(sequence).collect()
        }
        Type::Map(key, value) => {
            let maps = array.as_map();
            let keys = hash_column(maps.keys(), key, version)?;
            // Hive hashes a map's values with version 1 whatever the table says.
            let values = hash_column(maps.values(), value, BucketHash::V1)?;
            let add = |sum: i32, entry: usize| sum.wrapping_add(keys[entry] ^ values[entry]);
            ranges(maps.offsets(), &|range| range.fold(0, add))
        }
        Type::Union(variants) => {
            let unions = array.as_union();
            let hash_variant = |(tag, variant)| hash_column(unions.child(tag), variant, version);
            let members = (0..=i8::MAX).zip(variants).map(hash_variant);
            let members = members.collect::<Result<Vec<_>>>()?;
            let member = |row| members[unions.type_id(row) as usize][unions.value_offset(row)];
            (0..array.len()).map(member).collect()
        }
        _ => {
            let fields = array.as_struct().columns().iter().zip(data_type.children());
            hash_rows(fields, array.len(), version)?
        }
    })
}

fn step(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn fold(value: i64) -> i32 {
    (value ^ value >> 32) as i32
}

/// MurmurHash3 for x86, with Hive's seed. Unlike the original, it sign-extends the tail's bytes.
#[inline(always)]
fn murmur(bytes: &[u8]) -> i32 {
    let mix = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(104_729_u32, |hash, word| {
        let mixed = hash ^ mix(u32::from_le_bytes(*word));
        mixed.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    hash ^= mix(tail.iter().rev().fold(0, |word, byte| word << 8 ^ *byte as i8 as u32));
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    (hash ^ hash >> 16) as i32
}

fn hash_decimal(mut unscaled: i128, mut scale: u8, version: BucketHash) -> i32 {
    while scale > 0 && unscaled % 10 == 0 {
        (unscaled, scale) = (unscaled / 10, scale - 1);
    }
    match version {
        BucketHash::V1 => {
            let words = [96, 64, 32, 0].map(|shift| (unscaled.unsigned_abs() >> shift) as i32);
            let magnitude = words.into_iter().fold(0, step);
            step(magnitude.wrapping_mul(unscaled.signum() as i32), scale.into())
        }
        BucketHash::V2 => {
            let sign_bits = (unscaled ^ unscaled >> 127).leading_zeros() as usize;
            murmur(&unscaled.to_be_bytes()[(sign_bits - 1) / 8..])
        }
    }
}

fn hash_timestamp(seconds: i64, nanos: i64, version: BucketHash) -> i32 {
    if version == BucketHash::V1 {
        return fold(seconds << 30 | nanos);
    }
    let reverse = |(reversed, rest): (i64, i64), _| (reversed * 10 + rest % 10, rest / 10);
    let (reversed, _) = (0..9).fold((0, nanos), reverse);
    let is_wide = seconds >> 31 != 0;
    let has_more = is_wide || reversed != 0;
    let head = seconds as u32 & 0x7fff_ffff | u32::from(has_more) << 31;
    if !has_more {
        return murmur(&head.to_be_bytes());
    }
    let mut packed = Vec::with_capacity(22);
    packed.extend(head.to_be_bytes());
    if is_wide {
        push_hadoop_varint(&mut packed, -reversed - 1);
        push_hadoop_varint(&mut packed, seconds >> 31);
    } else {
        push_hadoop_varint(&mut packed, reversed);
    }
    murmur(&packed)
}

fn push_hadoop_varint(bytes: &mut Vec<u8>, value: i64) {
    if (-112..=127).contains(&value) {
        return bytes.push(value as u8);
    }
    let (magnitude, marker) = if value < 0 { (!value, -120) } else { (value, -112) };
    let unused = magnitude.leading_zeros() as usize / 8;
    bytes.push((marker - (8 - unused as i32)) as u8);
    bytes.extend(&magnitude.to_be_bytes()[unused..]);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use skep_types::{Value, conform};

    use super::*;

    fn both(columns: &[(ArrayRef, Type)]) -> [i32; 2] {
        let hash = |version| hash_rows(columns.iter().map(|(a, t)| (a, t)), 1, version).unwrap()[0];
        [BucketHash::V1, BucketHash::V2].map(hash)
    }

    fn single(value: impl Into<Value>, data_type: Type) -> (ArrayRef, Type) {
        (value.into().to_array(&data_type, 1).unwrap(), data_type)
    }

    #[test]
    fn single_values_hash_as_in_hive() {
        let decimal = Type::Decimal(38, 10);
        let cases = [
            (single(-128, Type::TinyInt), [-128, -128]),
            (single(300, Type::SmallInt), [300, 2107031704]),
            (single(-32768, Type::SmallInt), [-32768, 1342976838]),
            (single(32767, Type::SmallInt), [32767, -684075052]),
            (single(300000, Type::Int), [300000, -678663480]),
            (single(i32::MIN, Type::Int), [i32::MIN, 1194881028]),
            (single(300000000000_i64, Type::BigInt), [-647710651, -888935297]),
            (single(i64::MAX, Type::BigInt), [i32::MIN, -536577852]),
            (single(12.34_f32, Type::Float), [1095069860, -381747602]),
            (single(f32::NEG_INFINITY, Type::Float), [-8388608, -1433270801]),
            (single(-f32::NAN, Type::Float), [2143289344, -480354314]),
            (single(12.34, Type::Double), [986311098, -2070733568]),
            (single(f64::MIN, Type::Double), [1048576, 14392725]),
            (single(f64::NAN, Type::Double), [2146959360, 1138026565]),
            (single("", Type::String), [0, -965378730]),
            (single("test string", Type::String), [-318923937, -138301454]),
            (single("test string", Type::Varchar(20)), [-189841218, -138301454]),
            (single("test string ", Type::Char(20)), [-189841218, -138301454]),
            (single("强大的Trino引擎", Type::String), [1688501507, 1784416344]),
            (single("2015-11-19", Type::Date), [16758, 8542395]),
            (single("1950-11-19", Type::Date), [-6983, -431619185]),
            (single("-18", decimal.clone()), [-558, -1099625357]),
            (single("0", decimal.clone()), [0, 500407381]),
            (single("123456.12", decimal.clone()), [382713974, -1235430]),
            (single("123456.123456789", decimal.clone()), [1871500252, 82495668]),
            (single("-18446744073709001000", decimal), [17070057, -127144624]),
            (single("2017-02-24 10:56:29", Type::TIMESTAMP), [1445725271, 1588831921]),
            (single("2017-02-24 10:56:29.111111", Type::TIMESTAMP), [1353936655, -1586128064]),
            (single(300, Type::USmallInt), both(&[single(300, Type::Int)])),
            (single(Value::Null, Type::String), [0, 0]),
        ];
        for (column, expected) in cases {
            assert_eq!(both(std::slice::from_ref(&column)), expected, "{column:?}");
        }
    }

    #[test]
    fn nested_values_and_rows_hash_as_in_hive() {
        let list = ListArray::from_iter_primitive::<Int16Type, _, _>([Some([5, 8, 13].map(Some))]);
        let list = (Arc::new(list) as ArrayRef, Type::Array(Box::new(Type::SmallInt)));
        let map =
            MapArray::new_from_strings(["key"].into_iter(), &Int64Array::from(vec![123]), &[0, 1]);
        let map_type = Type::Map(Box::new(Type::String), Box::new(Type::BigInt));
        let map = (conform(&(Arc::new(map.unwrap()) as ArrayRef), &map_type).unwrap(), map_type);
        let null = single(Value::Null, Type::Double);

        assert_eq!(both(std::slice::from_ref(&list)), [5066, -905011156]);
        let three = [single(12.34_f32, Type::Float), list.clone(), map.clone()];
        assert_eq!(both(&three), [95411006, 932898434]);
        assert_eq!(both(&[null.clone(), list, null.clone(), map, null]), [154207826, -1120812524]);
    }

    #[test]
    fn the_bucket_is_the_remainder_of_the_hash_without_its_sign_bit() {
        let values: Vec<i32> = (-500..500).map(|n: i32| n.wrapping_mul(97_654_321)).collect();
        let columns = [(Arc::new(Int32Array::from(values.clone())) as ArrayRef, Type::Int)];
        for count in [1, 2, 7, 10, 4095, 4096] {
            let expected = values.iter().map(|v| ((v & i32::MAX) % i32::from(count)) as u16);
            let buckets = bucket_numbers(&columns, count, BucketHash::V1).unwrap();
            assert_eq!(buckets, expected.collect::<Vec<_>>());
        }
        let rocks = [single("Trino rocks", Type::String)];
        assert_eq!(bucket_numbers(&rocks, 4, BucketHash::V2).unwrap(), [1]);
    }
}
