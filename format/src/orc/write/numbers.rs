//! Encodes integers, floats, decimals, dates and timestamps.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, downcast_primitive_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use bytemuck::{Pod, cast_slice};
use skep_types::{Precision, Result, Type};

use super::column::{Encoder, Position, Values, value_count};
use super::runs::write_bytes;
use super::sink::Sink;
use super::statistics::Summary;
use super::stripe::Group;
use crate::orc::bloom;
use crate::orc::kernels::{
    Lane, extend_with, extremes, map, push_wide_varint, vectorized, write_varints,
};
use crate::orc::proto::{self, encoding, stream};
use crate::orc::schema::EPOCH_SECONDS;

/// The bloom filter hashes of a row group's values, in their stored form.
pub type Hasher = fn(&Type, &Group) -> Vec<u64>;

/// Widens the types that no kernel takes.
pub fn to_stored(data_type: &Type, groups: Vec<Group>) -> Result<Vec<Group>> {
    let wider = match data_type {
        Type::SmallInt | Type::UTinyInt | Type::USmallInt => DataType::Int32,
        Type::UInt => DataType::Int64,
        Type::UBigInt => DataType::Decimal128(20, 0),
        _ => return Ok(groups),
    };
    let widen = |group: Group| group.iter().map(|piece| Ok(cast(piece, &wider)?)).collect();
    groups.into_iter().map(widen).collect()
}

fn slice<T: Pod>(piece: &ArrayRef) -> &[T] {
    let piece: &dyn Array = piece;
    cast_slice(downcast_primitive_array!(
        piece => piece.values().inner().as_slice(),
        other => unreachable!("the writer checked that {other} is not this column's type")
    ))
}

fn values<T: Pod>(group: &Group) -> Cow<'_, [T]> {
    match &group[..] {
        [only] => slice(only).into(),
        pieces => pieces.iter().map(slice).collect::<Vec<_>>().concat().into(),
    }
}

pub fn encode(encoder: &Encoder, data_type: &Type, groups: &[Group]) -> Values {
    match data_type {
        Type::TinyInt => tiny_integers(encoder, groups),
        Type::Float => floats::<f32>(encoder, groups),
        Type::Double => floats::<f64>(encoder, groups),
        Type::Decimal(_, scale) => decimals(encoder, groups, *scale),
        Type::UBigInt => decimals(encoder, groups, 0),
        Type::Timestamp(precision) | Type::TimestampTz(precision, _) => match precision {
            Precision::Micros => timestamps::<1_000_000>(encoder, groups),
            Precision::Nanos => timestamps::<1_000_000_000>(encoder, groups),
        },
        _ if is_narrow(data_type) => integers::<i32>(encoder, groups),
        _ => integers::<i64>(encoder, groups),
    }
}

fn is_narrow(data_type: &Type) -> bool {
    matches!(data_type, Type::SmallInt | Type::Int | Type::UTinyInt | Type::USmallInt | Type::Date)
}

pub fn hashes(data_type: &Type, group: &Group) -> Vec<u64> {
    match data_type {
        Type::TinyInt => map(&values(group), |n: i8| bloom::hash_integer(n.into())),
        Type::Float => map(&values(group), |n: f32| bloom::hash_float(n.into())),
        Type::Double => map(&values(group), bloom::hash_float),
        Type::Decimal(_, scale) => map(&values(group), |n| bloom::hash_decimal(n, *scale)),
        Type::UBigInt => map(&values(group), |n| bloom::hash_decimal(n, 0)),
        Type::Timestamp(precision) | Type::TimestampTz(precision, _) => {
            let step = i128::from(precision.nanos_per_step());
            map(&values(group), |steps: i64| bloom::hash_timestamp(i128::from(steps) * step))
        }
        _ if is_narrow(data_type) => map(&values(group), |n: i32| bloom::hash_integer(n.into())),
        _ => map(&values(group), bloom::hash_integer),
    }
}

fn tiny_integers(encoder: &Encoder, groups: &[Group]) -> Values {
    encoder.sections(encoding::DIRECT, [(stream::DATA, Position::Runs)], groups, |group, sink| {
        let values = values::<i8>(group);
        sink.push(0, |out| write_bytes(cast_slice(&values), out));
        Summary::whole(extremes(&map(&values, i32::from)), values.len())
    })
}

fn integers<T: Lane>(encoder: &Encoder, groups: &[Group]) -> Values {
    encoder.sections(
        encoding::DIRECT_V2,
        [(stream::DATA, Position::Runs)],
        groups,
        |group, sink| {
            let values = values::<T>(group);
            let summary = Summary::whole(extremes(&values), values.len());
            sink.push_integers(0, &values, true);
            summary
        },
    )
}

fn floats<T: Pod + Into<f64>>(encoder: &Encoder, groups: &[Group]) -> Values {
    encoder.sections(encoding::DIRECT, [(stream::DATA, Position::Bytes)], groups, |group, sink| {
        let values = values::<T>(group);
        let summary = float_summary(&values);
        sink.writers[0].push_group(cast_slice(&values));
        summary
    })
}

/// Sums in fixed lanes, so that the loop is vectorized and still gives one result on every CPU.
fn float_summary<T: Pod + Into<f64>>(values: &[T]) -> Summary {
    const LANES: usize = 16;
    let (mut mins, mut maxes) = ([f64::INFINITY; LANES], [f64::NEG_INFINITY; LANES]);
    let mut sums = [0.0; LANES];
    vectorized(
        #[inline(always)]
        || {
            let mut add = |step: &[T]| {
                for (lane, value) in step.iter().enumerate() {
                    let value: f64 = (*value).into();
                    mins[lane] = if value < mins[lane] { value } else { mins[lane] };
                    maxes[lane] = if value > maxes[lane] { value } else { maxes[lane] };
                    sums[lane] += value;
                }
            };
            let (steps, rest) = values.as_chunks::<LANES>();
            steps.iter().for_each(|step| add(step));
            add(rest);
        },
    );
    let sum: f64 = sums.iter().sum();
    Summary::Float {
        min: mins.into_iter().fold(f64::INFINITY, f64::min),
        max: maxes.into_iter().fold(f64::NEG_INFINITY, f64::max),
        sum,
        has_nan: sum.is_nan() && values.iter().any(|value| (*value).into().is_nan()),
    }
}

fn decimals(encoder: &Encoder, groups: &[Group], scale: u8) -> Values {
    let streams = [(stream::DATA, Position::Bytes), (stream::SECONDARY, Position::Runs)];
    encoder.sections(encoding::DIRECT_V2, streams, groups, |group, sink| {
        let count = value_count(group);
        let summary = match narrow_decimals(group) {
            Some(narrow) => {
                sink.push(0, |out| write_varints(&narrow, out));
                Summary::whole(extremes(&narrow), count)
            }
            None => wide_decimals(&values(group), sink),
        };
        sink.push_integers(1, &vec![i32::from(scale); count], true);
        summary
    })
}

/// The unscaled values, if all fit 64 bits.
fn narrow_decimals(group: &Group) -> Option<Vec<i64>> {
    let mut narrow = Vec::with_capacity(value_count(group));
    let mut lost_bits = 0;
    for piece in group {
        lost_bits |= vectorized(
            #[inline(always)]
            || {
                let mut lost_bits = 0;
                extend_with(&mut narrow, slice::<[i64; 2]>(piece).iter(), |[low, high]| {
                    lost_bits |= high ^ low >> 63;
                    *low
                });
                lost_bits
            },
        );
    }
    (lost_bits == 0).then_some(narrow)
}

fn wide_decimals(values: &[i128], sink: &mut Sink<2>) -> Summary {
    let zigzag = |value: i128| (value << 1 ^ value >> 127) as u128;
    sink.push(0, |out| values.iter().for_each(|value| push_wide_varint(zigzag(*value), out)));
    let extend = |(min, max): (i128, i128), value: &i128| (min.min(*value), max.max(*value));
    let (min, max) = values.iter().fold((i128::MAX, i128::MIN), extend);
    Summary::Whole { min, max, sum: None }
}

fn timestamps<const STEPS_PER_SECOND: i64>(encoder: &Encoder, groups: &[Group]) -> Values {
    let (nanos_per_step, steps_per_milli) =
        (1_000_000_000 / STEPS_PER_SECOND, STEPS_PER_SECOND / 1000);
    let streams = [(stream::DATA, Position::Runs), (stream::SECONDARY, Position::Runs)];
    let mut encoded = encoder.sections(encoding::DIRECT_V2, streams, groups, |group, sink| {
        let values = values::<i64>(group);
        let mut seconds = Vec::with_capacity(values.len());
        let mut nanos = Vec::with_capacity(values.len());
        extend_with(&mut seconds, values.iter(), |value| {
            let (second, steps) =
                (value.div_euclid(STEPS_PER_SECOND), value.rem_euclid(STEPS_PER_SECOND));
            nanos.push((steps * nanos_per_step) as u32);
            second + i64::from(second < 0 && steps >= steps_per_milli) - EPOCH_SECONDS
        });
        sink.push_integers(0, &seconds, true);
        sink.push_integers(1, &map(&nanos, stored_nanos), false);
        let range = extremes(&values);
        let [min, max] =
            [range.min, range.max].map(|steps| i128::from(steps) * i128::from(nanos_per_step));
        Summary::Whole { min, max, sum: None }
    });

    let late = steps_per_milli - STEPS_PER_SECOND..0;
    let mut marks = proto::LateSeconds::default();
    let mut ordinal = 0;
    for (group, summary) in groups.iter().zip(&encoded.summaries) {
        marks.group_starts.push(ordinal);
        if matches!(summary, Summary::Whole { min: ..0, max: -1_000_000_000.., .. }) {
            let values = group.iter().flat_map(slice::<i64>).zip(ordinal..);
            marks.ordinals.extend(values.filter(|(value, _)| late.contains(value)).map(|(_, n)| n));
        }
        ordinal += value_count(group) as i64;
    }
    encoded.encoding.late_seconds = (!marks.ordinals.is_empty()).then(|| marks.into());
    encoded
}

/// The low three bits count dropped zeros, less one. Any true count is valid, so only whole
/// milliseconds and microseconds drop theirs.
#[inline(always)]
fn stored_nanos(nanos: u32) -> i64 {
    let (digits, zeros) = match nanos {
        0 => (0, 0),
        _ if nanos.is_multiple_of(1_000_000) => (nanos / 1_000_000, 5),
        _ if nanos.is_multiple_of(1000) => (nanos / 1000, 2),
        _ => (nanos, 0),
    };
    i64::from(digits) << 3 | zeros
}
