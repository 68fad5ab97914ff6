//! Plain Python values as Arrow arrays, with no library needed.
//!
//! Each value is read as the type that holds it exactly, and `conform` later fits it to its column.
//! The column's type is only a hint here: it tells a map from a struct, and says where values of
//! several Python types meet.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::*;
use pyo3::{IntoPyObjectExt, intern};
use skep::arrow::array::*;
use skep::arrow::buffer::OffsetBuffer;
use skep::arrow::compute::interleave;
use skep::arrow::datatypes::{DataType, Field};
use skep::{MAX_TYPE_DEPTH, Precision, Type, Value, conform, same_name};

use crate::error::{Failure, Fallible};
use crate::to_python::EPOCH_ORDINAL;

pub type Object<'py> = Bound<'py, PyAny>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Bool,
    Int,
    Decimal,
    Float,
    Text,
    Bytes,
    Date,
    Timestamp,
    Instant,
    Time,
    Duration,
    List,
    Dict,
}

/// One array of all the `values`.
pub fn array(values: Vec<Object<'_>>, hint: Option<&Type>) -> Fallible<ArrayRef> {
    array_at(values, hint, 0)
}

fn array_at(values: Vec<Object<'_>>, hint: Option<&Type>, depth: usize) -> Fallible<ArrayRef> {
    if depth > MAX_TYPE_DEPTH {
        return Err(Failure::invalid(format!(
            "the value is nested more than {MAX_TYPE_DEPTH} levels deep; flatten it"
        )));
    }
    // Each row's part and place in it. Part 0 is the one NULL.
    let mut places = Vec::with_capacity(values.len());
    let mut groups: Vec<(Kind, Vec<Object<'_>>)> = Vec::new();
    for value in values {
        let Some((kind, value)) = classify(value)? else {
            places.push((0, 0));
            continue;
        };
        let group = groups.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            groups.push((kind, Vec::new()));
            groups.len() - 1
        });
        places.push((group + 1, groups[group].1.len()));
        groups[group].1.push(value);
    }
    let mut kinds: Vec<Kind> = groups.iter().map(|(kind, _)| *kind).collect();
    let parts = groups.iter().map(|(kind, values)| array_of_kind(*kind, values, hint, depth));
    let mut parts = parts.collect::<Fallible<Vec<_>>>()?;
    match parts.as_slice() {
        [] => return Ok(new_null_array(&DataType::Null, places.len())),
        [whole] if whole.len() == places.len() => return Ok(whole.clone()),
        [_] => {}
        _ => {
            let part = |kind| kinds.iter().position(|k| *k == kind).map(|at| parts[at].data_type());
            let inferred =
                part(Kind::Float).or(part(Kind::Decimal)).or(part(Kind::Timestamp)).cloned();
            kinds.sort();
            let related = |low, high| kinds.iter().all(|kind| (low..=high).contains(kind));
            let related = related(Kind::Int, Kind::Float) || related(Kind::Date, Kind::Timestamp);
            let common = match (hint, inferred) {
                (Some(hint), _) => hint.clone(),
                (None, Some(inferred)) if related => Type::from_arrow(&inferred)?,
                _ => {
                    let found =
                        format!("{:?} and {:?}", kinds[0], kinds[kinds.len() - 1]).to_lowercase();
                    return Err(Failure::invalid(format!(
                        "it mixes {found} values; give them one type"
                    )));
                }
            };
            parts = parts.iter().map(|part| conform(part, &common)).collect::<skep::Result<_>>()?;
        }
    }
    parts.insert(0, new_null_array(parts[0].data_type(), 1));
    Ok(interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?)
}

/// The kind of a value, or `None` for a missing one.
fn classify(value: Object<'_>) -> Fallible<Option<(Kind, Object<'_>)>> {
    let py = value.py();
    let kind = if value.is_none() {
        return Ok(None);
    } else if value.is_instance_of::<PyBool>() {
        Kind::Bool
    } else if value.is_instance_of::<PyInt>() {
        Kind::Int
    } else if value.is_instance_of::<PyString>() {
        Kind::Text
    } else if value.is_instance_of::<PyFloat>() {
        Kind::Float
    } else if value.is_instance_of::<PyBytes>() {
        Kind::Bytes
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        Kind::List
    } else if value.is_instance_of::<PyDict>() {
        Kind::Dict
    } else if let Some(common) = classify_common(&value)? {
        return Ok(Some(common));
    } else {
        let described = helper(py, intern!(py, "describe"))?.call1((value,))?;
        let (kind, plain): (String, Object<'_>) = described.extract()?;
        let kind = match kind.as_str() {
            "decimal" => Kind::Decimal,
            "date" => Kind::Date,
            "timestamp" => Kind::Timestamp,
            "instant" => Kind::Instant,
            "time" => Kind::Time,
            "duration" => Kind::Duration,
            "plain" => return classify(plain),
            _ => return Err(Failure::invalid(plain.to_string())),
        };
        return Ok(Some((kind, plain)));
    };
    Ok(Some((kind, value)))
}

/// What `describe` would say of a plain date, datetime or decimal, without running any Python.
fn classify_common<'py>(value: &Object<'py>) -> PyResult<Option<(Kind, Object<'py>)>> {
    let py = value.py();
    Ok(if value.is_exact_instance_of::<PyDate>() {
        Some((Kind::Date, value.call_method0(intern!(py, "toordinal"))?.sub(EPOCH_ORDINAL)?))
    } else if value.is_exact_instance_of::<PyDateTime>()
        && value.getattr(intern!(py, "tzinfo"))?.is_none()
    {
        let elapsed = value.sub(helper(py, intern!(py, "EPOCH"))?)?;
        Some((
            Kind::Timestamp,
            elapsed.floor_div(helper(py, intern!(py, "MICROSECOND"))?)?.mul(1000)?,
        ))
    } else if value.is_exact_instance(&helper(py, intern!(py, "Decimal"))?) {
        let text = value.str()?;
        let text = Some(text.to_str()?).filter(|text| text.len() <= 38);
        let number = text.and_then(|text| {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            Some(([whole, fraction].concat().parse::<i128>().ok()?, fraction.len()))
        });
        number
            .map(|number| Ok::<_, PyErr>((Kind::Decimal, number.into_bound_py_any(py)?)))
            .transpose()?
    } else {
        None
    })
}

fn helper<'py>(py: Python<'py>, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
    static VALUES: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    VALUES
        .get_or_try_init(py, || py.import("skep._values").map(Bound::unbind))?
        .bind(py)
        .getattr(name)
}

fn array_of_kind(
    kind: Kind,
    values: &[Object<'_>],
    hint: Option<&Type>,
    depth: usize,
) -> Fallible<ArrayRef> {
    Ok(match kind {
        Kind::Bool => Arc::new(BooleanArray::from(extract::<bool>(values)?)),
        Kind::Int => match (extract::<i64>(values), || extract::<u64>(values)) {
            (Ok(signed), _) => Arc::new(Int64Array::from(signed)),
            (_, unsigned) => match unsigned() {
                Ok(unsigned) => Arc::new(UInt64Array::from(unsigned)),
                Err(_) => decimals(extract::<i128>(values)?.into_iter().map(|n| (n, 0)).collect())?,
            },
        },
        Kind::Decimal => decimals(extract(values)?)?,
        Kind::Float => Arc::new(Float64Array::from(extract::<f64>(values)?)),
        Kind::Text => {
            let mut texts = LargeStringBuilder::new();
            for value in values {
                let text = value.extract::<&str>();
                texts.append_value(text.map_err(|error| Failure::invalid(error.to_string()))?);
            }
            conform(&(Arc::new(texts.finish()) as ArrayRef), &Type::String)?
        }
        Kind::Bytes => {
            let bytes = values.iter().map(|value| Ok(value.extract::<&[u8]>()?));
            let bytes = LargeBinaryArray::from_vec(bytes.collect::<PyResult<_>>()?);
            conform(&(Arc::new(bytes) as ArrayRef), &Type::Binary)?
        }
        Kind::Date => Arc::new(Date32Array::from(extract::<i32>(values)?)),
        Kind::Time => steps(values, Type::Time)?,
        Kind::Duration => steps(values, Type::Duration)?,
        Kind::Timestamp => steps(values, Type::Timestamp)?,
        Kind::Instant => steps(values, |precision| Type::TimestampTz(precision, "UTC".into()))?,
        Kind::List | Kind::Dict => nested(kind, values, hint, depth + 1)?,
    })
}

fn extract<'py, T: FromPyObjectOwned<'py>>(values: &[Object<'py>]) -> Fallible<Vec<T>> {
    let too_large = |_| Failure::invalid("a number has more than 38 digits; store it as text");
    values.iter().map(|value| value.extract::<T>().map_err(too_large)).collect()
}

/// Unscaled numbers and their scales, brought to the largest scale.
fn decimals(numbers: Vec<(i128, u8)>) -> Fallible<ArrayRef> {
    let scale = numbers.iter().map(|(_, scale)| *scale).max().unwrap_or(0);
    let rescale = |&(unscaled, own): &(i128, u8)| {
        let scaled =
            10_i128.checked_pow((scale - own).into()).and_then(|by| unscaled.checked_mul(by));
        scaled.filter(|scaled| scaled.unsigned_abs() < 10_u128.pow(38)).ok_or_else(|| {
            let value = Value::Decimal(unscaled, own);
            Failure::invalid(format!(
                "{value} needs more than 38 digits at scale {scale}; round it"
            ))
        })
    };
    let numbers = Decimal128Array::from(numbers.iter().map(rescale).collect::<Fallible<Vec<_>>>()?);
    Ok(Arc::new(numbers.with_precision_and_scale(38, scale as i8)?))
}

/// Counts of nanoseconds, in microseconds if that loses nothing.
fn steps(values: &[Object<'_>], data_type: impl Fn(Precision) -> Type) -> Fallible<ArrayRef> {
    let nanos = extract::<i128>(values)?;
    let whole = nanos.iter().all(|nanos| nanos % 1000 == 0);
    let precision = if whole { Precision::Micros } else { Precision::Nanos };
    let data_type = data_type(precision);
    let step = |nanos: &i128| {
        i64::try_from(nanos / i128::from(precision.nanos_per_step()))
            .map_err(|_| Failure::invalid(format!("{nanos} nanoseconds do not fit {data_type}")))
    };
    let steps = Int64Array::from(nanos.iter().map(step).collect::<Fallible<Vec<_>>>()?);
    Ok(make_array(steps.into_data().into_builder().data_type(data_type.to_arrow()).build()?))
}

fn nested(
    kind: Kind,
    values: &[Object<'_>],
    hint: Option<&Type>,
    depth: usize,
) -> Fallible<ArrayRef> {
    let pair_hints = match hint {
        Some(Type::Map(key, value)) => Some((Some(&**key), Some(&**value))),
        None if kind == Kind::Dict && !has_text_keys(values) => Some((None, None)),
        _ => None,
    };
    if kind == Kind::Dict && pair_hints.is_none() {
        let hints = match hint {
            Some(Type::Struct(fields)) => fields.as_slice(),
            _ => &[],
        };
        let Records { fields, columns, .. } = records(values, hints, depth)?;
        return Ok(Arc::new(StructArray::try_new_with_length(
            fields.into(),
            columns,
            None,
            values.len(),
        )?));
    }
    let (mut items, mut lengths) = (Vec::new(), Vec::new());
    for value in values {
        let before = items.len();
        match value.cast::<PyDict>() {
            Ok(dict) => items.extend(dict.items()),
            Err(_) => items.extend(value.try_iter()?.collect::<PyResult<Vec<_>>>()?),
        }
        lengths.push(items.len() - before);
    }
    let offsets = OffsetBuffer::from_lengths(lengths);
    let Some((key_hint, value_hint)) = pair_hints else {
        let item_hint = match hint {
            Some(Type::Array(item) | Type::FixedArray(item, _)) => Some(&**item),
            _ => None,
        };
        let items = array_at(items, item_hint, depth)?;
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        return Ok(Arc::new(ListArray::try_new(item, offsets, items, None)?));
    };
    let not_a_pair = |_| Failure::invalid("a map is a dict, or a list of (key, value) tuples");
    let pairs =
        items.iter().map(|pair| pair.extract::<(Object<'_>, Object<'_>)>().map_err(not_a_pair));
    let (keys, mapped) = pairs.collect::<Fallible<(Vec<_>, Vec<_>)>>()?;
    let (keys, mapped) = (array_at(keys, key_hint, depth)?, array_at(mapped, value_hint, depth)?);
    let map_type = Type::Map(
        Box::new(key_hint.cloned().map_or_else(|| Type::from_arrow(keys.data_type()), Ok)?),
        Box::new(value_hint.cloned().map_or_else(|| Type::from_arrow(mapped.data_type()), Ok)?),
    );
    let fields = vec![
        Field::new("key", keys.data_type().clone(), true),
        Field::new("value", mapped.data_type().clone(), true),
    ];
    let pairs = StructArray::try_new(fields.into(), vec![keys, mapped], None)?;
    let pair = Arc::new(Field::new_list_field(pairs.data_type().clone(), true));
    let lists: ArrayRef = Arc::new(ListArray::try_new(pair, offsets, Arc::new(pairs), None)?);
    Ok(conform(&lists, &map_type)?)
}

fn has_text_keys(dicts: &[Object<'_>]) -> bool {
    let mut keys =
        dicts.iter().filter_map(|dict| dict.cast::<PyDict>().ok()).flat_map(|dict| dict.keys());
    keys.all(|key| key.is_instance_of::<PyString>())
}

/// Dicts as columns: one for every key that any of them has, in the order of first sight.
pub struct Records {
    pub fields: Vec<Field>,
    pub columns: Vec<ArrayRef>,
    /// For each column, which dicts have its key.
    pub present: Vec<Vec<bool>>,
}

pub fn records(dicts: &[Object<'_>], hints: &[skep::Field], depth: usize) -> Fallible<Records> {
    let mut columns: Vec<(String, Vec<Option<Object<'_>>>)> = Vec::new();
    let mut slots: HashMap<String, usize> = HashMap::new();
    for (row, dict) in dicts.iter().enumerate() {
        let not_a_dict =
            |_| Failure::invalid(format!("row {row} is not a dict of columns and values"));
        for (key, value) in dict.cast::<PyDict>().map_err(not_a_dict)? {
            let not_a_name = |_| Failure::invalid(format!("the name {key} is not text"));
            let name = key.extract::<&str>().map_err(not_a_name)?;
            let slot = slots.get(name).copied().unwrap_or_else(|| {
                let known = columns.iter().position(|(known, _)| same_name(known, name));
                let slot = known.unwrap_or_else(|| {
                    columns.push((name.into(), vec![None; dicts.len()]));
                    columns.len() - 1
                });
                slots.insert(name.into(), slot);
                slot
            });
            if columns[slot].1[row].replace(value).is_some() {
                return Err(Failure::invalid(format!(
                    "`{name}` is given twice; names match in any case"
                )));
            }
        }
    }
    let mut records = Records { fields: Vec::new(), columns: Vec::new(), present: Vec::new() };
    for (name, values) in columns {
        let py = dicts[0].py();
        records.present.push(values.iter().map(Option::is_some).collect());
        let values =
            values.into_iter().map(|value| value.unwrap_or_else(|| py.None().into_bound(py)));
        let place = |failure: Failure| match depth {
            0 => failure.in_column(&name),
            _ => Failure(failure.0.at(format_args!("field `{name}`"))),
        };
        let column = array_at(values.collect(), hint_for(&name, hints), depth).map_err(place)?;
        records.fields.push(Field::new(name, column.data_type().clone(), true));
        records.columns.push(column);
    }
    Ok(records)
}

pub fn hint_for<'a>(name: &str, hints: &'a [skep::Field]) -> Option<&'a Type> {
    hints.iter().find(|field| same_name(&field.name, name)).map(|field| &field.data_type)
}
