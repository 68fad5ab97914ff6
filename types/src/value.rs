//! Single values: literals in predicates, statistics, defaults and partition values.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, take};
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use chrono::{Datelike, NaiveDate, NaiveDateTime};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Type, conform};

/// One value of a type that is not nested.
///
/// A variant serves a family of types in one unit, so widening a column changes no `Value`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// SQL's NULL.
    Null,
    /// A boolean.
    Boolean(bool),
    /// An integer of any width or sign.
    Int(i128),
    /// A float of either width.
    Float(#[serde(with = "float_bits")] f64),
    /// An unscaled number and its scale.
    Decimal(i128, u8),
    /// Text.
    String(String),
    /// Bytes.
    Binary(Vec<u8>),
    /// Days since 1970-01-01.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    /// Nanoseconds.
    Duration(i128),
    /// Nanoseconds since 1970: of the wall clock or, for a zoned column, of UTC.
    Timestamp(i128),
}

/// JSON has no NaN and no infinity.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}

/// Maps every NaN to one NaN and -0.0 to 0.0, after which the total order of floats is SQL's.
pub(crate) fn canonical_float(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

impl Value {
    /// Whether this is NULL.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Orders two values of one family, or gives `None`. NaN equals itself and tops every number.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b))
            | (Self::Duration(a), Self::Duration(b))
            | (Self::Timestamp(a), Self::Timestamp(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => canonical_float(*a).total_cmp(&canonical_float(*b)),
            (Self::Decimal(a, a_scale), Self::Decimal(b, b_scale)) if a_scale == b_scale => {
                a.cmp(b)
            }
            (Self::Decimal(a, a_scale), Self::Decimal(b, b_scale)) => {
                let scaled = |value: i128, by: u8| {
                    i256::from_i128(value).checked_mul(i256::from_i128(10).checked_pow(by.into())?)
                };
                scaled(*a, *b_scale)?.cmp(&scaled(*b, *a_scale)?)
            }
            (Self::String(a), Self::String(b)) => a.cmp(b),
            (Self::Binary(a), Self::Binary(b)) => a.cmp(b),
            (Self::Date(a), Self::Date(b)) => a.cmp(b),
            (Self::Time(a), Self::Time(b)) => a.cmp(b),
            _ => return None,
        })
    }

    /// The value at `row`. Fails for a nested type.
    pub fn from_array(array: &dyn Array, row: usize) -> Result<Self> {
        macro_rules! at {
            ($arrow:ty) => {
                array.as_primitive::<$arrow>().value(row).into()
            };
        }
        if array.is_null(row) || array.data_type() == &DataType::Null {
            return Ok(Self::Null);
        }
        let nanos = |unit: &TimeUnit| -> Result<i128> {
            let steps = cast(&array.slice(row, 1), &DataType::Int64)?;
            let nanos_per_step = match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1000,
                TimeUnit::Nanosecond => 1,
            };
            Ok(i128::from(steps.as_primitive::<Int64Type>().value(0)) * nanos_per_step)
        };
        Ok(match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Int8 => Self::Int(at!(Int8Type)),
            DataType::Int16 => Self::Int(at!(Int16Type)),
            DataType::Int32 => Self::Int(at!(Int32Type)),
            DataType::Int64 => Self::Int(at!(Int64Type)),
            DataType::UInt8 => Self::Int(at!(UInt8Type)),
            DataType::UInt16 => Self::Int(at!(UInt16Type)),
            DataType::UInt32 => Self::Int(at!(UInt32Type)),
            DataType::UInt64 => Self::Int(at!(UInt64Type)),
            DataType::Float32 => Self::Float(at!(Float32Type)),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(_, scale @ 0..) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().value(row), *scale as u8)
            }
            DataType::Utf8 => Self::String(array.as_string::<i32>().value(row).into()),
            DataType::Binary => Self::Binary(array.as_binary::<i32>().value(row).into()),
            DataType::FixedSizeBinary(_) => {
                Self::Binary(array.as_fixed_size_binary().value(row).into())
            }
            DataType::Date32 => Self::Date(array.as_primitive::<Date32Type>().value(row)),
            DataType::Time64(unit) => Self::Time(nanos(unit)? as i64),
            DataType::Duration(unit) => Self::Duration(nanos(unit)?),
            DataType::Timestamp(unit, _) => Self::Timestamp(nanos(unit)?),
            other => {
                let data_type = Type::from_arrow(other)?;
                if data_type.is_nested() {
                    return Err(Error::invalid(format!("a {data_type} is not a single value")));
                }
                Self::from_array(&conform(&array.slice(row, 1), &data_type)?, 0)?
            }
        })
    }

    /// An array of `data_type` that repeats this value. Fails if the type cannot hold it exactly.
    pub fn to_array(&self, data_type: &Type, row_count: usize) -> Result<ArrayRef> {
        if self.is_null() {
            return Ok(new_null_array(&data_type.to_arrow(), row_count));
        }
        let one = conform(&self.natural_array(data_type)?, data_type)?;
        Ok(match (row_count, one.as_string_opt::<i32>()) {
            (1, _) => one,
            (_, Some(text)) => Arc::new(StringArray::new_repeated(text.value(0), row_count)),
            _ => take(&one, &UInt32Array::from_value(0, row_count), None)?,
        })
    }

    /// This value as `data_type` holds it. Fails if the type cannot hold it exactly.
    pub fn cast(&self, data_type: &Type) -> Result<Self> {
        Self::from_array(&self.to_array(data_type, 1)?, 0)
    }

    /// One row of the Arrow type that is closest to this value, for use as `target`.
    fn natural_array(&self, target: &Type) -> Result<ArrayRef> {
        let micros = |nanos: i128| i64::try_from(nanos / 1000).ok().filter(|_| nanos % 1000 == 0);
        let exact = |nanos: i128| {
            i64::try_from(nanos).map_err(|_| Error::invalid(format!("{nanos} ns is out of range")))
        };
        let zone = match target {
            Type::TimestampTz(_, zone) => Some(zone.as_str()),
            _ => None,
        };
        let decimal = |unscaled: i128, scale: u8| -> Result<ArrayRef> {
            let array = Decimal128Array::from_value(unscaled, 1);
            Ok(Arc::new(array.with_precision_and_scale(38, scale as i8)?))
        };
        Ok(match self {
            Self::Null => Arc::new(NullArray::new(1)),
            Self::Boolean(value) => Arc::new(BooleanArray::from(vec![*value])),
            Self::Int(value) => match i64::try_from(*value) {
                Ok(value) => Arc::new(Int64Array::from_value(value, 1)),
                Err(_) => decimal(*value, 0)?,
            },
            Self::Float(value) => Arc::new(Float64Array::from_value(*value, 1)),
            Self::Decimal(unscaled, scale) => decimal(*unscaled, *scale)?,
            Self::String(value) => Arc::new(StringArray::from_iter_values([value])),
            Self::Binary(value) => Arc::new(BinaryArray::from_iter_values([value])),
            Self::Date(days) => Arc::new(Date32Array::from_value(*days, 1)),
            Self::Time(nanos) => Arc::new(Time64NanosecondArray::from_value(*nanos, 1)),
            Self::Duration(nanos) => match micros(*nanos) {
                Some(micros) => Arc::new(DurationMicrosecondArray::from_value(micros, 1)),
                None => Arc::new(DurationNanosecondArray::from_value(exact(*nanos)?, 1)),
            },
            Self::Timestamp(nanos) => match micros(*nanos) {
                Some(micros) => Arc::new(
                    TimestampMicrosecondArray::from_value(micros, 1).with_timezone_opt(zone),
                ),
                None => Arc::new(
                    TimestampNanosecondArray::from_value(exact(*nanos)?, 1).with_timezone_opt(zone),
                ),
            },
        })
    }
}

/// Writes the value for a message: text is quoted.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown =
            || Ok::<_, Error>(array_value_to_string(&self.natural_array(&Type::String)?, 0)?);
        match self {
            Self::Null => f.write_str("NULL"),
            Self::String(text) => write!(f, "'{}'", text.escape_debug()),
            _ => match shown() {
                Ok(text) => f.write_str(&text),
                Err(_) => write!(f, "{self:?}"),
            },
        }
    }
}

macro_rules! value_from {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(Boolean: bool);
value_from!(Int: i8, i16, i32, i64, i128, u8, u16, u32, u64);
value_from!(Float: f32, f64);
value_from!(String: &str, String);
value_from!(Binary: &[u8], Vec<u8>);

impl From<NaiveDate> for Value {
    fn from(date: NaiveDate) -> Self {
        const DAYS_BEFORE_1970: i32 = 719_163;
        Self::Date(date.num_days_from_ce() - DAYS_BEFORE_1970)
    }
}

impl From<NaiveDateTime> for Value {
    fn from(time: NaiveDateTime) -> Self {
        let time = time.and_utc();
        let nanos = i128::from(time.timestamp()) * 1_000_000_000;
        Self::Timestamp(nanos + i128::from(time.timestamp_subsec_nanos()))
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
