//! Maps Skep's types to ORC's type tree and back.
//!
//! A type that ORC lacks is stored as the nearest lossless one, with the attribute `skep.type`.
//! Its values are a stored format: they never change.

use skep_types::{Error, Field, MAX_TYPE_DEPTH, Precision, Result, Type};

use super::proto;

const ATTRIBUTE: &[u8] = b"skep.type";

/// The root struct, and the `row` of an ACID file, stand above a table's own types.
const MAX_DEPTH: usize = MAX_TYPE_DEPTH + 2;

/// The seconds from 1970 to 2015, from which ORC counts timestamps.
pub const EPOCH_SECONDS: i64 = 1_420_070_400;

/// Values of `proto::Type::kind`.
pub mod kind {
    pub const BOOLEAN: u32 = 0;
    pub const BYTE: u32 = 1;
    pub const SHORT: u32 = 2;
    pub const INT: u32 = 3;
    pub const LONG: u32 = 4;
    pub const FLOAT: u32 = 5;
    pub const DOUBLE: u32 = 6;
    pub const STRING: u32 = 7;
    pub const BINARY: u32 = 8;
    pub const TIMESTAMP: u32 = 9;
    pub const LIST: u32 = 10;
    pub const MAP: u32 = 11;
    pub const STRUCT: u32 = 12;
    pub const UNION: u32 = 13;
    pub const DECIMAL: u32 = 14;
    pub const DATE: u32 = 15;
    pub const VARCHAR: u32 = 16;
    pub const CHAR: u32 = 17;
    pub const INSTANT: u32 = 18;
    pub const GEOMETRY: u32 = 19;
    pub const GEOGRAPHY: u32 = 20;
}

/// A node of a file's type tree.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    /// Its number, in pre-order.
    pub id: u32,
    pub data_type: &'a Type,
    types: &'a [proto::Type],
}

impl<'a> Column<'a> {
    /// `types` is the stored form of `data_type`.
    pub fn root(data_type: &'a Type, types: &'a [proto::Type]) -> Self {
        Self { id: 0, data_type, types }
    }

    pub fn stored(&self) -> &'a proto::Type {
        &self.types[self.id as usize]
    }

    pub fn children(&self) -> Vec<Self> {
        let children = self.stored().subtypes.iter().zip(self.data_type.children());
        children.map(|(id, data_type)| Self { id: *id, data_type, ..*self }).collect()
    }

    /// The field at `position`, if this is a struct that has one.
    pub fn field(&self, position: usize) -> Option<Self> {
        let Type::Struct(fields) = self.data_type else { return None };
        let data_type = &fields.get(position)?.data_type;
        Some(Self { id: self.stored().subtypes[position], data_type, ..*self })
    }
}

/// The type tree that stores `root`.
pub fn to_stored(root: &Type) -> Result<Vec<proto::Type>> {
    let mut types = Vec::new();
    push_stored(root, 0, &mut types)?;
    Ok(types)
}

fn push_stored(data_type: &Type, depth: usize, types: &mut Vec<proto::Type>) -> Result<u32> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(too_deep()));
    }
    let id = types.len();
    types.push(stored_node(data_type));
    for child in data_type.children() {
        let child = push_stored(child, depth + 1, types)?;
        types[id].subtypes.push(child);
    }
    Ok(id as u32)
}

fn too_deep() -> String {
    format!("the schema is nested more than {MAX_TYPE_DEPTH} levels deep")
}

fn stored_node(data_type: &Type) -> proto::Type {
    let unit = |precision: &Precision| match precision {
        Precision::Micros => "us",
        Precision::Nanos => "ns",
    };
    let (kind, attribute) = match data_type {
        Type::Boolean => (kind::BOOLEAN, None),
        Type::TinyInt => (kind::BYTE, None),
        Type::SmallInt => (kind::SHORT, None),
        Type::Int => (kind::INT, None),
        Type::BigInt => (kind::LONG, None),
        Type::UTinyInt => (kind::SHORT, Some("unsigned".into())),
        Type::USmallInt => (kind::INT, Some("unsigned".into())),
        Type::UInt => (kind::LONG, Some("unsigned".into())),
        Type::UBigInt => (kind::DECIMAL, Some("unsigned".into())),
        Type::Float => (kind::FLOAT, None),
        Type::Double => (kind::DOUBLE, None),
        Type::Decimal(..) => (kind::DECIMAL, None),
        Type::String => (kind::STRING, None),
        Type::Varchar(_) => (kind::VARCHAR, None),
        Type::Char(_) => (kind::CHAR, None),
        Type::Binary => (kind::BINARY, None),
        Type::FixedBinary(length) => (kind::BINARY, Some(format!("fixed {length}"))),
        Type::Date => (kind::DATE, None),
        Type::Time(precision) => (kind::LONG, Some(format!("time {}", unit(precision)))),
        Type::Duration(precision) => (kind::LONG, Some(format!("duration {}", unit(precision)))),
        Type::Timestamp(precision) => {
            (kind::TIMESTAMP, Some(format!("timestamp {}", unit(precision))))
        }
        Type::TimestampTz(precision, zone) => {
            (kind::TIMESTAMP, Some(format!("timestamp {} {zone}", unit(precision))))
        }
        Type::Array(_) => (kind::LIST, None),
        Type::FixedArray(_, length) => (kind::LIST, Some(format!("fixed {length}"))),
        Type::Map(..) => (kind::MAP, None),
        Type::Struct(_) => (kind::STRUCT, None),
        Type::Union(_) => (kind::UNION, None),
    };
    let attribute =
        attribute.map(|value| proto::Pair { key: ATTRIBUTE.into(), value: value.into() });
    let mut node = proto::Type {
        kind: Some(kind),
        attributes: attribute.into_iter().collect(),
        ..Default::default()
    };
    match data_type {
        Type::UBigInt => (node.precision, node.scale) = (Some(20), Some(0)),
        Type::Decimal(precision, scale) => {
            (node.precision, node.scale) = (Some((*precision).into()), Some((*scale).into()));
        }
        Type::Varchar(length) | Type::Char(length) => node.maximum_length = Some(*length),
        Type::Struct(fields) => {
            node.field_names = fields.iter().map(|field| field.name.clone()).collect();
        }
        _ => {}
    }
    node
}

/// What only a file's values can tell about a column's type.
pub trait Survey {
    /// Whether the type attributes are Skep's own, rather than copied by another writer.
    fn has_own_attributes(&self) -> bool;
    /// The finest precision whose range holds a timestamp column.
    fn timestamp_precision(&self, id: u32) -> Result<Precision>;
    /// The scale that holds every digit of a decimal column that declares none.
    fn decimal_scale(&self, id: u32) -> Result<u8>;
}

/// The type that a stored tree describes.
pub fn from_stored(types: &[proto::Type], survey: &impl Survey) -> Result<Type> {
    let mut next_id = 0;
    let root = parse(types, &mut next_id, 0, survey)?;
    if next_id as usize != types.len() {
        return Err(damaged());
    }
    Ok(root)
}

fn damaged() -> Error {
    Error::corrupt("the schema is damaged")
}

fn parse(
    types: &[proto::Type],
    next_id: &mut u32,
    depth: usize,
    survey: &impl Survey,
) -> Result<Type> {
    if depth > MAX_DEPTH {
        return Err(Error::unsupported(too_deep()));
    }
    let id = *next_id;
    let node = types.get(id as usize).ok_or_else(damaged)?;
    *next_id += 1;
    let mut children = Vec::with_capacity(node.subtypes.len());
    for child in &node.subtypes {
        if child != next_id {
            return Err(damaged());
        }
        children.push(parse(types, next_id, depth + 1, survey)?);
    }
    let attribute = node.attributes.iter().find(|pair| pair.key == ATTRIBUTE);
    match attribute.filter(|_| survey.has_own_attributes()) {
        Some(pair) => restore(node.kind(), &String::from_utf8_lossy(&pair.value), children),
        None if children.is_empty() && node.kind() != kind::STRUCT => leaf(id, node, survey),
        None => nested(node, children),
    }
}

fn nested(node: &proto::Type, mut children: Vec<Type>) -> Result<Type> {
    Ok(match (node.kind(), children.len()) {
        (kind::LIST, 1) => Type::Array(children.remove(0).into()),
        (kind::MAP, 2) => Type::Map(children.remove(0).into(), children.remove(0).into()),
        (kind::STRUCT, count) if count == node.field_names.len() => {
            let fields = node.field_names.iter().zip(children);
            Type::Struct(fields.map(|(name, child)| Field::new(name, child)).collect())
        }
        (kind::UNION, ..=128) => Type::Union(children),
        (kind::UNION, _) => return Err(Error::unsupported("a union has over 128 variants")),
        _ => return Err(damaged()),
    })
}

fn leaf(id: u32, node: &proto::Type, survey: &impl Survey) -> Result<Type> {
    let limited = |make: fn(u32) -> Type| {
        let data_type = make(node.maximum_length());
        if data_type.validate().is_ok() { data_type } else { Type::String }
    };
    Ok(match node.kind() {
        kind::BOOLEAN => Type::Boolean,
        kind::BYTE => Type::TinyInt,
        kind::SHORT => Type::SmallInt,
        kind::INT => Type::Int,
        kind::LONG => Type::BigInt,
        kind::FLOAT => Type::Float,
        kind::DOUBLE => Type::Double,
        kind::STRING => Type::String,
        kind::VARCHAR => limited(Type::Varchar),
        kind::CHAR => limited(Type::Char),
        kind::BINARY | kind::GEOMETRY | kind::GEOGRAPHY => Type::Binary,
        kind::DATE => Type::Date,
        kind::TIMESTAMP => Type::Timestamp(survey.timestamp_precision(id)?),
        kind::INSTANT => Type::TimestampTz(survey.timestamp_precision(id)?, "UTC".into()),
        kind::DECIMAL => match (node.precision(), node.scale()) {
            (0, _) => Type::Decimal(38, survey.decimal_scale(id)?),
            (precision @ ..=38, scale) if scale <= precision => {
                Type::Decimal(precision as u8, scale as u8)
            }
            _ => return Err(damaged()),
        },
        kind::LIST | kind::MAP | kind::UNION => return Err(damaged()),
        other => return Err(Error::unsupported(format!("ORC type {other} is unknown"))),
    })
}

/// The type that [`stored_node`] gave this kind and attribute.
fn restore(kind: u32, attribute: &str, mut children: Vec<Type>) -> Result<Type> {
    let unknown = || Error::unsupported(format!("the type `{attribute}` needs a newer Skep"));
    let precision = |unit| match unit {
        "us" => Ok(Precision::Micros),
        "ns" => Ok(Precision::Nanos),
        _ => Err(unknown()),
    };
    let length = |text: &str| {
        text.parse().ok().filter(|length| (1..=1 << 24).contains(length)).ok_or_else(unknown)
    };
    let words: Vec<&str> = attribute.splitn(3, ' ').collect();
    Ok(match (kind, &words[..], children.len()) {
        (kind::SHORT, ["unsigned"], 0) => Type::UTinyInt,
        (kind::INT, ["unsigned"], 0) => Type::USmallInt,
        (kind::LONG, ["unsigned"], 0) => Type::UInt,
        (kind::DECIMAL, ["unsigned"], 0) => Type::UBigInt,
        (kind::BINARY, ["fixed", bytes], 0) => Type::FixedBinary(length(bytes)?),
        (kind::LIST, ["fixed", items], 1) => {
            Type::FixedArray(children.remove(0).into(), length(items)?)
        }
        (kind::LONG, ["time", unit], 0) => Type::Time(precision(unit)?),
        (kind::LONG, ["duration", unit], 0) => Type::Duration(precision(unit)?),
        (kind::TIMESTAMP, ["timestamp", unit], 0) => Type::Timestamp(precision(unit)?),
        (kind::TIMESTAMP, ["timestamp", unit, zone], 0) => {
            Type::TimestampTz(precision(unit)?, (*zone).into())
        }
        _ => return Err(unknown()),
    })
}
