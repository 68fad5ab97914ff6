//! Statistics of a row group, stripe or file.

use bytes::Bytes;
use prost::Message;
use skep_types::Type;

use crate::orc::bloom::decimal_text;
use crate::orc::kernels::Extremes;
use crate::orc::proto;

/// A longer extreme leaves the range out, as Hive 3.1 would take a shortened one for "all NULL".
const MAX_EXTREME_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub struct Statistics {
    /// The values that are not NULL.
    pub count: u64,
    pub has_null: bool,
    pub summary: Summary,
}

/// What is known of the values. It means nothing if there are none.
#[derive(Clone, Default)]
pub enum Summary {
    #[default]
    Nothing,
    /// Integers, days, unscaled decimals, nanoseconds, or the lengths of lists.
    Whole {
        min: i128,
        max: i128,
        sum: Option<i128>,
    },
    Float {
        min: f64,
        max: f64,
        sum: f64,
        has_nan: bool,
    },
    Text {
        min: Vec<u8>,
        max: Vec<u8>,
        total_bytes: u64,
    },
    /// The bytes of binary values, or the booleans that are true.
    Total(u64),
}

impl Summary {
    pub fn whole(Extremes { min, max, sum }: Extremes, count: usize) -> Self {
        let cannot_wrap = (min.unsigned_abs().max(max.unsigned_abs()).checked_mul(count as u64))
            .is_some_and(|bound| i64::try_from(bound).is_ok());
        Self::Whole { min: min.into(), max: max.into(), sum: cannot_wrap.then_some(sum.into()) }
    }

    /// One byte past the limit is enough to order an extreme, and to know that it is too long.
    pub fn text(min: &[u8], max: &[u8], total_bytes: u64) -> Self {
        let cut = |text: &[u8]| text[..text.len().min(MAX_EXTREME_BYTES + 1)].to_vec();
        Self::Text { min: cut(min), max: cut(max), total_bytes }
    }

    fn add(&mut self, other: &Self) {
        match (self, other) {
            (Self::Whole { min, max, sum }, Self::Whole { min: low, max: high, sum: more }) => {
                (*min, *max) = (*low.min(min), *high.max(max));
                *sum = sum.zip(*more).and_then(|(sum, more)| sum.checked_add(more));
            }
            (
                Self::Float { min, max, sum, has_nan },
                Self::Float { min: low, max: high, sum: more, has_nan: adds_nan },
            ) => {
                (*min, *max) = (min.min(*low), max.max(*high));
                *sum += more;
                *has_nan |= adds_nan;
            }
            (
                Self::Text { min, max, total_bytes },
                Self::Text { min: low, max: high, total_bytes: more },
            ) => {
                if low < min {
                    min.clone_from(low);
                }
                if high > max {
                    max.clone_from(high);
                }
                *total_bytes += more;
            }
            (Self::Total(total), Self::Total(more)) => *total += more,
            _ => {}
        }
    }
}

impl Statistics {
    pub fn add(&mut self, other: &Self) {
        match (self.count, other.count) {
            (_, 0) => {}
            (0, _) => self.summary.clone_from(&other.summary),
            _ => self.summary.add(&other.summary),
        }
        self.count += other.count;
        self.has_null |= other.has_null;
    }

    /// The `ColumnStatistics` message of a column of `data_type`.
    pub fn encode(&self, data_type: &Type) -> Bytes {
        let mut message = proto::ColumnStatistics {
            number_of_values: Some(self.count),
            has_null: Some(self.has_null),
            ..Default::default()
        };
        match &self.summary {
            _ if self.count == 0 => {
                // Hive casts the statistics of its row key columns, even in an empty file.
                if matches!(data_type, Type::Int | Type::BigInt) {
                    message.integer = Some(Default::default());
                }
            }
            Summary::Whole { min, max, sum } => {
                set_whole(&mut message, data_type, *min, *max, *sum)
            }
            Summary::Float { min, max, sum, has_nan: false } => {
                // Java orders the zeros, so the range must hold both.
                let minimum = Some(if *min == 0.0 { -0.0 } else { *min });
                let (maximum, sum) = (Some(max + 0.0), Some(*sum));
                message.double = Some(proto::DoubleStatistics { minimum, maximum, sum });
            }
            Summary::Text { min, max, total_bytes }
                if min.len().max(max.len()) <= MAX_EXTREME_BYTES =>
            {
                message.string = Some(proto::StringStatistics {
                    minimum: Some(min.clone()),
                    maximum: Some(max.clone()),
                    sum: Some(*total_bytes as i64),
                    ..Default::default()
                });
            }
            Summary::Total(total) if *data_type == Type::Boolean => {
                message.bucket = Some(proto::BucketStatistics { count: vec![*total] });
            }
            Summary::Total(total) => {
                message.binary = Some(proto::BinaryStatistics { sum: Some(*total as i64) });
            }
            _ => {}
        }
        message.encode_to_vec().into()
    }
}

fn set_whole(
    message: &mut proto::ColumnStatistics,
    data_type: &Type,
    min: i128,
    max: i128,
    sum: Option<i128>,
) {
    let integer = |sum: Option<i128>| proto::IntegerStatistics {
        minimum: Some(min as i64),
        maximum: Some(max as i64),
        sum: sum.and_then(|sum| sum.try_into().ok()),
    };
    let decimal = |scale| proto::DecimalStatistics {
        minimum: Some(decimal_text(min, scale)),
        maximum: Some(decimal_text(max, scale)),
        sum: sum.map(|sum| decimal_text(sum, scale)),
    };
    match data_type {
        Type::Date => message.date = Some(integer(None)),
        Type::Decimal(_, scale) => message.decimal = Some(decimal(*scale)),
        Type::UBigInt => message.decimal = Some(decimal(0)),
        Type::Timestamp(_) | Type::TimestampTz(..) => {
            let millis = |nanos: i128| Some(nanos.div_euclid(1_000_000) as i64);
            let rest = |nanos: i128| Some(nanos.rem_euclid(1_000_000) as i32 + 1);
            message.timestamp = Some(proto::TimestampStatistics {
                minimum_utc: millis(min),
                maximum_utc: millis(max),
                minimum_nanos: rest(min),
                maximum_nanos: rest(max),
                ..Default::default()
            });
        }
        Type::Array(_) | Type::FixedArray(..) | Type::Map(..) => {
            message.collection = Some(proto::CollectionStatistics {
                min_children: Some(min as u64),
                max_children: Some(max as u64),
                total_children: sum.map(|sum| sum as u64),
            });
        }
        _ => message.integer = Some(integer(sum)),
    }
}
