//! The values of an array, ready to be spelled one row at a time.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::DateTime;
use skep_types::{Error, Precision, Result, Type};

pub(super) struct Values<'a> {
    nulls: Option<&'a NullBuffer>,
    pub shape: Shape<'a>,
}

pub(super) enum Shape<'a> {
    Leaf(Leaf<'a>),
    List(Ranges<'a>, Box<Values<'a>>),
    Map(Ranges<'a>, Box<Values<'a>>, Box<Values<'a>>),
    Struct(Vec<(&'a str, Values<'a>)>),
    Union(&'a UnionArray, Vec<Values<'a>>),
}

/// Where each row's items lie.
pub(super) enum Ranges<'a> {
    Offsets(&'a [i32]),
    Fixed(usize),
}

impl Ranges<'_> {
    pub fn of(&self, row: usize) -> Range<usize> {
        match self {
            Self::Offsets(offsets) => offsets[row] as usize..offsets[row + 1] as usize,
            Self::Fixed(length) => row * length..(row + 1) * length,
        }
    }
}

pub(super) enum Leaf<'a> {
    Text(&'a StringArray),
    Binary(BinaryArray),
    /// A boolean or a number.
    Literal(ArrayFormatter<'a>),
    /// A date or a time of day.
    Calendar(ArrayFormatter<'a>),
    /// The last part is the zone's suffix.
    Timestamp(Int64Array, Precision, &'static str),
    Duration(Int64Array, Precision),
}

impl<'a> Values<'a> {
    /// `array` has the Arrow form of `data_type`.
    pub fn new(array: &'a ArrayRef, data_type: &'a Type) -> Result<Self> {
        if !array.data_type().equals_datatype(&data_type.to_arrow()) {
            return Err(Error::invalid(format!(
                "{} values are not {data_type}",
                array.data_type()
            )));
        }
        let inner = |array, data_type| Self::new(array, data_type).map(Box::new);
        let shape = match data_type {
            Type::Array(item) => {
                let lists = array.as_list::<i32>();
                Shape::List(Ranges::Offsets(lists.offsets()), inner(lists.values(), item)?)
            }
            Type::FixedArray(item, length) => {
                let items = array.as_fixed_size_list().values();
                Shape::List(Ranges::Fixed(*length as usize), inner(items, item)?)
            }
            Type::Map(key, value) => {
                let maps = array.as_map();
                let ranges = Ranges::Offsets(maps.offsets());
                Shape::Map(ranges, inner(maps.keys(), key)?, inner(maps.values(), value)?)
            }
            Type::Struct(fields) => {
                let fields =
                    fields.iter().zip(array.as_struct().columns()).map(|(field, array)| {
                        Ok((field.name.as_str(), Self::new(array, &field.data_type)?))
                    });
                Shape::Struct(fields.collect::<Result<_>>()?)
            }
            Type::Union(variants) => {
                let unions = array.as_union();
                let members =
                    (0..=i8::MAX).zip(variants).map(|(tag, to)| Self::new(unions.child(tag), to));
                Shape::Union(unions, members.collect::<Result<_>>()?)
            }
            _ => Shape::Leaf(Leaf::new(array, data_type)?),
        };
        Ok(Self { nulls: array.nulls(), shape })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }
}

impl<'a> Leaf<'a> {
    fn new(array: &'a ArrayRef, data_type: &Type) -> Result<Self> {
        const OPTIONS: FormatOptions<'static> = FormatOptions::new().with_display_error(false);
        let steps =
            || Ok::<_, Error>(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone());
        Ok(match data_type {
            Type::String | Type::Varchar(_) | Type::Char(_) => Self::Text(array.as_string()),
            Type::Binary | Type::FixedBinary(_) => {
                Self::Binary(cast(array, &DataType::Binary)?.as_binary().clone())
            }
            Type::Date | Type::Time(_) => Self::Calendar(ArrayFormatter::try_new(array, &OPTIONS)?),
            Type::Timestamp(precision) => Self::Timestamp(steps()?, *precision, ""),
            Type::TimestampTz(precision, _) => Self::Timestamp(steps()?, *precision, "Z"),
            Type::Duration(precision) => Self::Duration(steps()?, *precision),
            _ => Self::Literal(ArrayFormatter::try_new(array, &OPTIONS)?),
        })
    }

    /// The text of the value at `row`, which may be built in `scratch`.
    pub fn spell<'s>(&'s self, row: usize, scratch: &'s mut String) -> Result<&'s str> {
        let out_of_range = || Error::invalid("a time is beyond the years that text can hold");
        scratch.clear();
        match self {
            Self::Text(strings) => return Ok(strings.value(row)),
            Self::Binary(bytes) => BASE64.encode_string(bytes.value(row), scratch),
            Self::Literal(values) | Self::Calendar(values) => {
                values.value(row).write(scratch)?;
                if let Some(sign) = scratch.strip_suffix("inf") {
                    *scratch = format!("{sign}Infinity");
                }
            }
            Self::Timestamp(steps, precision, zone) => {
                let time = match precision {
                    Precision::Micros => DateTime::from_timestamp_micros(steps.value(row)),
                    Precision::Nanos => Some(DateTime::from_timestamp_nanos(steps.value(row))),
                };
                let time = time.ok_or_else(out_of_range)?.naive_utc();
                write!(scratch, "{time}{zone}").map_err(|_| out_of_range())?;
            }
            Self::Duration(steps, precision) => {
                let per_second = 1_000_000_000 / precision.nanos_per_step() as u64;
                let (sign, steps) =
                    (if steps.value(row) < 0 { "-" } else { "" }, steps.value(row).unsigned_abs());
                let (seconds, rest, digits) =
                    (steps / per_second, steps % per_second, per_second.ilog10() as usize);
                write!(scratch, "{sign}{seconds}.{rest:0digits$}").map_err(|_| out_of_range())?;
            }
        }
        Ok(scratch)
    }
}
