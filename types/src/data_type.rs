//! Column types. Each has exactly one Arrow form, which is what every layer below the API sees.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{
    DataType, Field as ArrowField, Schema, SchemaRef, TimeUnit, UnionFields, UnionMode,
};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, fold_name};

/// The deepest nesting of arrays, maps, structs and unions that a type may have.
pub const MAX_TYPE_DEPTH: usize = 128;

/// The smallest step of a timestamp, time or duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Precision {
    /// Microseconds.
    Micros,
    /// Nanoseconds.
    Nanos,
}

impl Precision {
    /// Nanoseconds in one step.
    pub fn nanos_per_step(self) -> i64 {
        match self {
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }

    fn unit(self) -> TimeUnit {
        match self {
            Self::Micros => TimeUnit::Microsecond,
            Self::Nanos => TimeUnit::Nanosecond,
        }
    }

    fn holding(unit: TimeUnit) -> Self {
        match unit {
            TimeUnit::Nanosecond => Self::Nanos,
            _ => Self::Micros,
        }
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Micros => "",
            Self::Nanos => "(9)",
        }
    }
}

/// The type of a column: Hive's types, and the Arrow types whose meaning Hive's cannot carry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// True or false.
    Boolean,
    /// A signed 8-bit integer.
    TinyInt,
    /// A signed 16-bit integer.
    SmallInt,
    /// A signed 32-bit integer.
    Int,
    /// A signed 64-bit integer.
    BigInt,
    /// An unsigned 8-bit integer.
    UTinyInt,
    /// An unsigned 16-bit integer.
    USmallInt,
    /// An unsigned 32-bit integer.
    UInt,
    /// An unsigned 64-bit integer.
    UBigInt,
    /// A 32-bit float.
    Float,
    /// A 64-bit float.
    Double,
    /// A number with a precision (1 to 38 digits) and a scale (the digits after the point).
    Decimal(u8, u8),
    /// Text of any length.
    String,
    /// Text of at most this many characters.
    Varchar(u32),
    /// Text of at most this many characters, whose trailing spaces mean nothing.
    Char(u32),
    /// Bytes.
    Binary,
    /// Exactly this many bytes.
    FixedBinary(u32),
    /// A day of the proleptic Gregorian calendar.
    Date,
    /// A time of day.
    Time(Precision),
    /// A length of time.
    Duration(Precision),
    /// A wall-clock time with no zone.
    Timestamp(Precision),
    /// An instant, shown in the named zone.
    TimestampTz(Precision, String),
    /// A list.
    Array(Box<Type>),
    /// A list of exactly this many elements.
    FixedArray(Box<Type>, u32),
    /// Keys, which are never NULL, and their values.
    Map(Box<Type>, Box<Type>),
    /// Named fields.
    Struct(Vec<Field>),
    /// A value of one of several types.
    Union(Vec<Type>),
}

/// A name and a type: a column of a file, or a field of a struct. Any field may hold NULL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    /// The name, in the case that it was given.
    pub name: String,
    /// The type.
    pub data_type: Type,
}

impl Field {
    /// A field called `name`.
    pub fn new(name: impl Into<String>, data_type: Type) -> Self {
        Self { name: name.into(), data_type }
    }

    /// The nullable Arrow field that holds this one.
    pub fn to_arrow(&self) -> ArrowField {
        ArrowField::new(&self.name, self.data_type.to_arrow(), true)
    }
}

/// The Arrow schema of batches that have these fields.
pub fn arrow_schema(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>()))
}

/// The fields that hold the columns of `schema` without loss.
pub fn fields_from_arrow(schema: &Schema) -> Result<Vec<Field>> {
    let convert = |field: &Arc<ArrowField>| {
        let data_type = Type::from_arrow(field.data_type())
            .map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        Ok(Field::new(field.name(), data_type))
    };
    schema.fields().iter().map(convert).collect()
}

impl Type {
    /// `TIMESTAMP`: microseconds, with no zone.
    pub const TIMESTAMP: Self = Self::Timestamp(Precision::Micros);

    /// The one Arrow type that holds values of this type.
    pub fn to_arrow(&self) -> DataType {
        let element =
            |element: &Self| Arc::new(ArrowField::new_list_field(element.to_arrow(), true));
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::UTinyInt => DataType::UInt8,
            Self::USmallInt => DataType::UInt16,
            Self::UInt => DataType::UInt32,
            Self::UBigInt => DataType::UInt64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::String | Self::Varchar(_) | Self::Char(_) => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::FixedBinary(length) => DataType::FixedSizeBinary(*length as i32),
            Self::Date => DataType::Date32,
            Self::Time(precision) => DataType::Time64(precision.unit()),
            Self::Duration(precision) => DataType::Duration(precision.unit()),
            Self::Timestamp(precision) => DataType::Timestamp(precision.unit(), None),
            Self::TimestampTz(precision, zone) => {
                DataType::Timestamp(precision.unit(), Some(zone.as_str().into()))
            }
            Self::Array(item) => DataType::List(element(item)),
            Self::FixedArray(item, length) => {
                DataType::FixedSizeList(element(item), *length as i32)
            }
            Self::Map(key, value) => {
                let pair = vec![
                    ArrowField::new("key", key.to_arrow(), false),
                    ArrowField::new("value", value.to_arrow(), true),
                ];
                let entries = ArrowField::new("entries", DataType::Struct(pair.into()), false);
                DataType::Map(Arc::new(entries), false)
            }
            Self::Struct(fields) => DataType::Struct(fields.iter().map(Field::to_arrow).collect()),
            Self::Union(variants) => {
                let fields = variants.iter().enumerate().map(|(tag, variant)| {
                    let field = ArrowField::new(format!("_union_{tag}"), variant.to_arrow(), true);
                    (tag as i8, Arc::new(field))
                });
                DataType::Union(fields.collect::<UnionFields>(), UnionMode::Dense)
            }
        }
    }

    /// The nearest type that holds every value of `data_type`. A column of only NULLs is text.
    pub fn from_arrow(data_type: &DataType) -> Result<Self> {
        let converted = Self::from_arrow_at(data_type, 0)?;
        converted.validate()?;
        Ok(converted)
    }

    fn from_arrow_at(data_type: &DataType, depth: usize) -> Result<Self> {
        if depth > MAX_TYPE_DEPTH {
            return Err(too_deep(MAX_TYPE_DEPTH));
        }
        let child = |field: &ArrowField| Self::from_arrow_at(field.data_type(), depth + 1);
        Ok(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int8 => Self::TinyInt,
            DataType::Int16 => Self::SmallInt,
            DataType::Int32 => Self::Int,
            DataType::Int64 => Self::BigInt,
            DataType::UInt8 => Self::UTinyInt,
            DataType::UInt16 => Self::USmallInt,
            DataType::UInt32 => Self::UInt,
            DataType::UInt64 => Self::UBigInt,
            DataType::Float16 | DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale) => match u8::try_from(*scale) {
                Ok(scale) => Self::Decimal(*precision, scale),
                Err(_) => Self::Decimal(precision.saturating_add(scale.unsigned_abs()), 0),
            },
            DataType::Null | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                Self::String
            }
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Binary,
            DataType::FixedSizeBinary(length) => Self::FixedBinary(length.unsigned_abs()),
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Time32(unit) | DataType::Time64(unit) => {
                Self::Time(Precision::holding(*unit))
            }
            DataType::Duration(unit) => Self::Duration(Precision::holding(*unit)),
            DataType::Timestamp(unit, None) => Self::Timestamp(Precision::holding(*unit)),
            DataType::Timestamp(unit, Some(zone)) => {
                Self::TimestampTz(Precision::holding(*unit), zone.to_string())
            }
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::ListView(item)
            | DataType::LargeListView(item) => Self::Array(Box::new(child(item)?)),
            DataType::FixedSizeList(item, length) => {
                Self::FixedArray(Box::new(child(item)?), length.unsigned_abs())
            }
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    Self::Map(Box::new(child(&pair[0])?), Box::new(child(&pair[1])?))
                }
                _ => return Err(Error::invalid("a map's entries must be key and value pairs")),
            },
            DataType::Struct(fields) => Self::Struct(
                fields
                    .iter()
                    .map(|field| Ok(Field::new(field.name(), child(field)?)))
                    .collect::<Result<_>>()?,
            ),
            DataType::Union(variants, _) => {
                Self::Union(variants.iter().map(|(_, field)| child(field)).collect::<Result<_>>()?)
            }
            DataType::Dictionary(_, values) => Self::from_arrow_at(values, depth + 1)?,
            DataType::RunEndEncoded(_, values) => child(values)?,
            DataType::Interval(_) => {
                return Err(Error::invalid(
                    "an interval of months and days cannot be stored; cast it to a duration or text",
                ));
            }
        })
    }

    /// Refuses a type whose parameters or nesting are out of range.
    pub fn validate(&self) -> Result<()> {
        self.validate_to_depth(MAX_TYPE_DEPTH)
    }

    pub(crate) fn validate_to_depth(&self, limit: usize) -> Result<()> {
        let mut pending = vec![(self, 0)];
        while let Some((data_type, depth)) = pending.pop() {
            if depth > limit {
                return Err(too_deep(limit));
            }
            if let Some(rule) = data_type.broken_rule() {
                return Err(Error::invalid(format!("{data_type} cannot be stored: {rule}")));
            }
            pending.extend(data_type.children().into_iter().map(|child| (child, depth + 1)));
        }
        Ok(())
    }

    fn broken_rule(&self) -> Option<&'static str> {
        let (holds, rule) = match self {
            Self::Decimal(precision, scale) => (
                (1..=38).contains(precision) && scale <= precision,
                "the precision must be 1 to 38, and the scale no larger",
            ),
            Self::Varchar(length) => {
                ((1..=65535).contains(length), "the length must be 1 to 65535; use string for more")
            }
            Self::Char(length) => ((1..=255).contains(length), "the length must be 1 to 255"),
            Self::FixedBinary(length) | Self::FixedArray(_, length) => {
                ((1..=1 << 24).contains(length), "the length must be 1 to 16777216")
            }
            Self::TimestampTz(_, zone) => (
                zone.parse::<arrow::array::timezone::Tz>().is_ok(),
                "the zone is unknown; use a name such as Europe/Paris, or an offset",
            ),
            Self::Union(variants) => {
                ((1..=128).contains(&variants.len()), "a union has 1 to 128 variants")
            }
            Self::Struct(fields) => {
                let mut seen = HashSet::new();
                let distinct = fields.iter().all(|field| seen.insert(fold_name(&field.name)));
                (distinct, "two fields have the same name")
            }
            _ => return None,
        };
        (!holds).then_some(rule)
    }

    /// The types directly inside this one.
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Array(item) | Self::FixedArray(item, _) => vec![item],
            Self::Map(key, value) => vec![key, value],
            Self::Struct(fields) => fields.iter().map(|field| &field.data_type).collect(),
            Self::Union(variants) => variants.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether this is an array, map, struct or union.
    pub fn is_nested(&self) -> bool {
        matches!(
            self,
            Self::Array(_)
                | Self::FixedArray(..)
                | Self::Map(..)
                | Self::Struct(_)
                | Self::Union(_)
        )
    }

    /// Whether its values can name partitions.
    pub fn can_partition(&self) -> bool {
        !self.is_nested()
            && !matches!(self, Self::Binary | Self::FixedBinary(_) | Self::Duration(_))
    }

    /// Whether this is `string`, `varchar` or `char`.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Varchar(_) | Self::Char(_))
    }

    /// The least and greatest value of an integer type.
    pub fn integer_range(&self) -> Option<(i128, i128)> {
        Some(match self {
            Self::TinyInt => (i8::MIN.into(), i8::MAX.into()),
            Self::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            Self::Int => (i32::MIN.into(), i32::MAX.into()),
            Self::BigInt => (i64::MIN.into(), i64::MAX.into()),
            Self::UTinyInt => (0, u8::MAX.into()),
            Self::USmallInt => (0, u16::MAX.into()),
            Self::UInt => (0, u32::MAX.into()),
            Self::UBigInt => (0, u64::MAX.into()),
            _ => return None,
        })
    }

    /// Whether `wider` holds every value of this type, so that a column can change to it without
    /// a rewrite.
    pub fn widens_to(&self, wider: &Self) -> bool {
        if let Some((least, greatest)) = self.integer_range() {
            return match wider {
                Self::Decimal(precision, scale) => {
                    greatest.ilog10() < u32::from(precision.saturating_sub(*scale))
                }
                Self::Float => greatest < 1 << 24,
                Self::Double => greatest < 1 << 53,
                _ => wider
                    .integer_range()
                    .is_some_and(|(low, high)| low <= least && greatest <= high),
            };
        }
        match (self, wider) {
            (Self::Float, Self::Double)
            | (Self::Varchar(_) | Self::Char(_), Self::String)
            | (Self::FixedBinary(_), Self::Binary) => true,
            (Self::Decimal(p, s), Self::Decimal(wide_p, wide_s)) => {
                s <= wide_s && p - s <= wide_p.saturating_sub(*wide_s)
            }
            (Self::Varchar(length) | Self::Char(length), Self::Varchar(wide))
            | (Self::Char(length), Self::Char(wide)) => length <= wide,
            (Self::Array(item) | Self::FixedArray(item, _), Self::Array(wide)) => {
                item.widens_to(wide)
            }
            (Self::Map(key, value), Self::Map(wide_key, wide_value)) => {
                key.widens_to(wide_key) && value.widens_to(wide_value)
            }
            (Self::Struct(fields), Self::Struct(wide)) => {
                fields.len() <= wide.len()
                    && fields.iter().zip(wide).all(|(field, wide)| {
                        crate::same_name(&field.name, &wide.name)
                            && field.data_type.widens_to(&wide.data_type)
                    })
            }
            _ => self == wider,
        }
    }
}

fn too_deep(limit: usize) -> Error {
    Error::invalid(format!("the type is nested more than {limit} levels deep; flatten it"))
}

/// Writes the type as SQL spells it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("boolean"),
            Self::TinyInt => f.write_str("tinyint"),
            Self::SmallInt => f.write_str("smallint"),
            Self::Int => f.write_str("int"),
            Self::BigInt => f.write_str("bigint"),
            Self::UTinyInt => f.write_str("tinyint unsigned"),
            Self::USmallInt => f.write_str("smallint unsigned"),
            Self::UInt => f.write_str("int unsigned"),
            Self::UBigInt => f.write_str("bigint unsigned"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            Self::String => f.write_str("string"),
            Self::Varchar(length) => write!(f, "varchar({length})"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Binary => f.write_str("binary"),
            Self::FixedBinary(length) => write!(f, "binary({length})"),
            Self::Date => f.write_str("date"),
            Self::Time(precision) => write!(f, "time{}", precision.suffix()),
            Self::Duration(precision) => write!(f, "duration{}", precision.suffix()),
            Self::Timestamp(precision) => write!(f, "timestamp{}", precision.suffix()),
            Self::TimestampTz(precision, zone) => {
                write!(f, "timestamp{} with time zone", precision.suffix())?;
                if zone == "UTC" {
                    return Ok(());
                }
                write!(f, " '{zone}'")
            }
            Self::Array(item) => write!(f, "array<{item}>"),
            Self::FixedArray(item, length) => write!(f, "array<{item},{length}>"),
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => write_list(f, "struct", fields),
            Self::Union(variants) => write_list(f, "uniontype", variants),
        }
    }
}

/// Writes the field as it stands in `struct<…>`.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let starts_well = self.name.starts_with(|c: char| c.is_ascii_alphabetic());
        if starts_well && self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            write!(f, "{}:{}", self.name, self.data_type)
        } else {
            write!(f, "`{}`:{}", self.name.replace('`', "``"), self.data_type)
        }
    }
}

fn write_list(
    f: &mut fmt::Formatter<'_>,
    keyword: &str,
    items: &[impl fmt::Display],
) -> fmt::Result {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    write!(f, "{keyword}<{}>", items.join(","))
}
