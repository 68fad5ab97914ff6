//! Brings any Arrow array to a column's type.
//!
//! Invariant: a value comes through with its meaning, or the array is refused with that value named.
//! The one rounding allowed is of a fraction to the nearest float, which is what a float column is for.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, nullif, take};
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;

use crate::{Error, Precision, Result, Type, same_name};

/// 0001-01-01 and 9999-12-31.
const DAYS: (i32, i32) = (-719_162, 2_932_896);
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Converts `array` to the Arrow form of `to`, and checks the type's limits.
pub fn conform(array: &ArrayRef, to: &Type) -> Result<ArrayRef> {
    let target = to.to_arrow();
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            return conform(&take(dictionary.values(), dictionary.keys(), None)?, to);
        }
        DataType::RunEndEncoded(_, values) => {
            return conform(&cast(array, values.data_type())?, to);
        }
        DataType::LargeUtf8 => return conform(&narrow::<LargeUtf8Type, Utf8Type>(array)?, to),
        DataType::LargeBinary => {
            return conform(&narrow::<LargeBinaryType, BinaryType>(array)?, to);
        }
        DataType::BinaryView => return conform(&cast(array, &DataType::Binary)?, to),
        from if from != &target && array.logical_null_count() == array.len() => {
            return Ok(new_null_array(&target, array.len()));
        }
        _ => {}
    }
    match (to, &target) {
        (Type::Array(item), DataType::List(field)) => {
            let (offsets, values, nulls) = list_parts(array, to)?;
            let values = conform(&values, item)?;
            Ok(Arc::new(ListArray::try_new(field.clone(), offsets, values, nulls)?))
        }
        (Type::FixedArray(item, _), DataType::FixedSizeList(..)) => {
            let lists = conform(array, &Type::Array(item.clone()))?;
            checked_cast(&lists, to, &target)
        }
        (Type::Map(key, value), DataType::Map(entries, _)) => {
            conform_map(array, to, key, value, entries)
        }
        (Type::Struct(fields), DataType::Struct(arrow_fields)) => {
            conform_struct(array, to, fields, arrow_fields)
        }
        (Type::Union(variants), DataType::Union(fields, _)) => {
            conform_union(array, to, variants, fields)
        }
        _ if array.data_type() == &target => check_limits(array.clone(), to),
        _ => check_limits(convert_leaf(array, to, &target)?, to),
    }
}

/// Gives large text or bytes 32-bit offsets, with no copy of the values. Unlike Arrow's cast, it
/// works on a slice from anywhere in an array of over 2 GiB.
fn narrow<From, To>(array: &ArrayRef) -> Result<ArrayRef>
where
    From: ByteArrayType<Offset = i64>,
    To: ByteArrayType<Offset = i32, Native = From::Native>,
{
    let (offsets, values, nulls) = array.as_bytes::<From>().clone().into_parts();
    let (first, length) = (offsets[0], offsets[offsets.len() - 1] - offsets[0]);
    if length > i32::MAX.into() {
        return Err(Error::invalid("one batch holds over 2 GiB of it; write smaller batches"));
    }
    let offsets = OffsetBuffer::new(offsets.iter().map(|offset| (offset - first) as i32).collect());
    let values = values.slice_with_length(first as usize, length as usize);
    Ok(Arc::new(GenericByteArray::<To>::try_new(offsets, values, nulls)?))
}

fn convert_leaf(array: &ArrayRef, to: &Type, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let from = array.data_type();
    let is_binary =
        |t: &DataType| matches!(t, Binary | LargeBinary | BinaryView | FixedSizeBinary(_));
    let is_moment = |t: &DataType| matches!(t, Date32 | Date64 | Timestamp(..));
    let is_time = |t: &DataType| matches!(t, Time32(_) | Time64(_));
    if from.is_string() {
        let text = cast(array, &Utf8)?;
        return match target {
            Utf8 => Ok(text),
            _ => parse_text(&text, to, target),
        };
    }
    if let (Timestamp(unit, Some(_)), Timestamp(_, None) | Date32) = (from, target) {
        // An instant goes into a column with no zone as its time in UTC.
        let steps = cast(array, &Int64)?;
        return convert_leaf(&cast(&steps, &Timestamp(*unit, None))?, to, target);
    }
    let related = from.is_numeric() && target.is_numeric()
        || is_binary(from) && (is_binary(target) || to.is_text())
        || is_moment(from) && is_moment(target)
        || is_time(from) && is_time(target)
        || matches!((from, target), (Duration(_), Duration(_)));
    if !related {
        return Err(wrong_type(array, to));
    }
    let converted = checked_cast(array, to, target)?;
    if target.is_floating() && !from.is_integer() {
        let infinite = |array: &ArrayRef| -> Result<BooleanArray> {
            let wide = cast(array, &Float64)?;
            Ok(BooleanArray::from_unary(wide.as_primitive::<Float64Type>(), f64::is_infinite))
        };
        refuse_first(array, &distinct(&infinite(array)?, &infinite(&converted)?)?, to)?;
    } else if !(is_binary(from) || from.is_integer() && target.is_integer()) {
        refuse_changed(array, array, &cast(&converted, from)?, to)?;
    }
    Ok(converted)
}

/// Arrow's parsers drop digits that the target has no room for, so the text is also read more finely.
fn parse_text(text: &ArrayRef, to: &Type, target: &DataType) -> Result<ArrayRef> {
    let parsed = checked_cast(text, to, target)?;
    let finer = match target {
        DataType::Decimal128(..) => DataType::Decimal256(76, 38),
        DataType::Date32 => DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())
        }
        DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
        _ => return Ok(parsed),
    };
    let fine = cast(text, &finer)?;
    let coarse = nullif(&cast(&parsed, &finer)?, &arrow::compute::is_null(&fine)?)?;
    refuse_changed(text, &fine, &coarse, to)?;
    Ok(parsed)
}

fn checked_cast(array: &ArrayRef, to: &Type, target: &DataType) -> Result<ArrayRef> {
    let converted = cast(array, target).map_err(|_| wrong_type(array, to))?;
    if converted.null_count() > array.null_count() {
        let lost = |row| converted.is_null(row) && array.is_valid(row);
        refuse_first(array, &BooleanBuffer::collect_bool(array.len(), lost).into(), to)?;
    }
    Ok(converted)
}

fn refuse_changed(shown: &ArrayRef, before: &ArrayRef, after: &ArrayRef, to: &Type) -> Result<()> {
    let mut changed = distinct(before, after)?;
    if before.data_type().is_floating() {
        // -0.0 is zero, although Arrow orders it apart.
        let before = cast(before, &DataType::Float64)?;
        let nonzero = BooleanArray::from_unary(before.as_primitive::<Float64Type>(), |v| v != 0.0);
        changed = (changed.values() & nonzero.values()).into();
    }
    refuse_first(shown, &changed, to)
}

fn refuse_first(array: &ArrayRef, bad: &BooleanArray, to: &Type) -> Result<()> {
    match bad.values().set_indices().find(|row| array.is_valid(*row)) {
        Some(row) => Err(Error::invalid(format!(
            "the value {} does not fit {to}; correct or cast the value, or use a wider type",
            show(array, row)
        ))),
        None => Ok(()),
    }
}

fn wrong_type(array: &ArrayRef, to: &Type) -> Error {
    let from = Type::from_arrow(array.data_type())
        .map_or_else(|_| array.data_type().to_string(), |from| from.to_string());
    let example = (0..array.len()).find(|row| array.is_valid(*row));
    let example = example.map_or_else(String::new, |row| format!(" {}", show(array, row)));
    Error::invalid(format!("the {from} value{example} is not a {to}; cast it first"))
}

fn show(array: &ArrayRef, row: usize) -> String {
    const SHOWN_CHARS: usize = 60;
    let text = array_value_to_string(array, row).unwrap_or_else(|_| format!("in row {row}"));
    let head: String = text.chars().take(SHOWN_CHARS).collect();
    let more = if head.len() < text.len() { "…" } else { "" };
    format!("'{}{more}'", head.escape_debug())
}

fn check_limits(array: ArrayRef, to: &Type) -> Result<ArrayRef> {
    match to {
        Type::Decimal(precision, _) => {
            let greatest = 10_i128.pow((*precision).into()) - 1;
            check_range::<Decimal128Type>(&array, (-greatest, greatest), to)?;
        }
        Type::Date => check_range::<Date32Type>(&array, DAYS, to)?,
        Type::Timestamp(Precision::Micros) | Type::TimestampTz(Precision::Micros, _) => {
            let (first, last) = (i64::from(DAYS.0), i64::from(DAYS.1));
            let range = (first * MICROS_PER_DAY, (last + 1) * MICROS_PER_DAY - 1);
            check_range::<TimestampMicrosecondType>(&array, range, to)?;
        }
        Type::Varchar(length) => check_length(&array, *length, to)?,
        Type::Char(length) => {
            let text = array.as_string::<i32>().iter();
            let trimmed: StringArray = text.map(|text| Some(text?.trim_end_matches(' '))).collect();
            let trimmed: ArrayRef = Arc::new(trimmed);
            check_length(&trimmed, *length, to)?;
            return Ok(trimmed);
        }
        _ => {}
    }
    Ok(array)
}

fn check_range<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    (least, greatest): (T::Native, T::Native),
    to: &Type,
) -> Result<()> {
    let typed = array.as_primitive::<T>();
    let outside = |value: T::Native| (value < least) | (value > greatest);
    // A fold has no early exit, so it compiles to vector code.
    if typed.values().iter().fold(false, |any, value| any | outside(*value)) {
        refuse_first(array, &BooleanArray::from_unary(typed, outside), to)?;
    }
    Ok(())
}

fn check_length(array: &ArrayRef, length: u32, to: &Type) -> Result<()> {
    let length = length as usize;
    let too_long = |text: &str| text.len() > length && text.chars().count() > length;
    refuse_first(array, &BooleanArray::from_unary(array.as_string::<i32>(), too_long), to)
}

type ListParts = (OffsetBuffer<i32>, ArrayRef, Option<NullBuffer>);

/// The offsets, elements and validity of any kind of list, without elements that no row shows.
fn list_parts(array: &ArrayRef, to: &Type) -> Result<ListParts> {
    let item = match array.data_type() {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => item,
        _ => return Err(wrong_type(array, to)),
    };
    let lists = match array.as_map_opt() {
        Some(map) => ListArray::from(map.clone()),
        None => cast(array, &DataType::List(item.clone()))?.as_list::<i32>().clone(),
    };
    let (_, offsets, values, nulls) = lists.into_parts();
    let hides_elements = |nulls: &&NullBuffer| {
        let mut rows = nulls.iter().zip(offsets.lengths());
        rows.any(|(valid, length)| !valid && length > 0)
    };
    if let Some(valid) = nulls.as_ref().filter(hides_elements) {
        let shown = valid.valid_indices().flat_map(|row| offsets[row]..offsets[row + 1]);
        let values = take(&values, &Int32Array::from_iter_values(shown), None)?;
        let lengths =
            offsets.lengths().zip(valid).map(|(length, valid)| length * usize::from(valid));
        return Ok((OffsetBuffer::from_lengths(lengths), values, nulls));
    }
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    let values = values.slice(first as usize, (last - first) as usize);
    let offsets = match first {
        0 => offsets,
        _ => OffsetBuffer::from_lengths(offsets.lengths()),
    };
    Ok((offsets, values, nulls))
}

fn conform_map(
    array: &ArrayRef,
    to: &Type,
    key: &Type,
    value: &Type,
    entries: &FieldRef,
) -> Result<ArrayRef> {
    let (offsets, pairs, nulls) = list_parts(array, to)?;
    let (Some([keys, values]), DataType::Struct(pair)) =
        (pairs.as_struct_opt().map(StructArray::columns), entries.data_type())
    else {
        return Err(wrong_type(array, to));
    };
    if keys.logical_null_count() > 0 {
        return Err(Error::invalid("a map key cannot be NULL; leave that entry out"));
    }
    let columns = vec![conform(keys, key)?, conform(values, value)?];
    let pairs = StructArray::try_new(pair.clone(), columns, None)?;
    Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?))
}

fn conform_struct(
    array: &ArrayRef,
    to: &Type,
    fields: &[crate::Field],
    target: &Fields,
) -> Result<ArrayRef> {
    let given = array.as_struct_opt().ok_or_else(|| wrong_type(array, to))?;
    let mut columns: Vec<Option<ArrayRef>> = vec![None; fields.len()];
    for (given_field, values) in given.fields().iter().zip(given.columns()) {
        let name = given_field.name();
        let slot = fields.iter().position(|field| same_name(&field.name, name));
        let Some(slot) = slot.filter(|slot| columns[*slot].is_none()) else {
            return Err(Error::invalid(format!("{to} has no room for the field `{name}`")));
        };
        let data_type = &fields[slot].data_type;
        // What lies under a NULL struct is no value, so it must not be refused.
        let conformed = conform(values, data_type).or_else(|error| match given.nulls() {
            Some(valid) => conform(&nullif(values, &(!valid.inner()).into())?, data_type),
            None => Err(error),
        });
        columns[slot] = Some(conformed.map_err(|error| error.at(format_args!("field `{name}`")))?);
    }
    let columns = columns.into_iter().zip(target).map(|(column, field)| {
        column.unwrap_or_else(|| new_null_array(field.data_type(), array.len()))
    });
    let nulls = given.nulls().cloned();
    let rebuilt =
        StructArray::try_new_with_length(target.clone(), columns.collect(), nulls, array.len());
    Ok(Arc::new(rebuilt?))
}

fn conform_union(
    array: &ArrayRef,
    to: &Type,
    variants: &[Type],
    target: &UnionFields,
) -> Result<ArrayRef> {
    let (Some(given), DataType::Union(fields, _)) = (array.as_union_opt(), array.data_type())
    else {
        return Err(wrong_type(array, to));
    };
    if fields.len() != variants.len() {
        return Err(wrong_type(array, to));
    }
    let (mut tags, mut offsets) = (vec![0; array.len()], vec![0; array.len()]);
    let mut children = Vec::with_capacity(variants.len());
    for (tag, ((given_tag, _), variant)) in fields.iter().zip(variants).enumerate() {
        let mut picked = Vec::new();
        for row in (0..array.len()).filter(|row| given.type_id(*row) == given_tag) {
            (tags[row], offsets[row]) = (tag as i8, picked.len() as i32);
            picked.push(given.value_offset(row) as u64);
        }
        let values = take(given.child(given_tag), &UInt64Array::from(picked), None)?;
        children.push(conform(&values, variant)?);
    }
    let union = UnionArray::try_new(target.clone(), tags.into(), Some(offsets.into()), children);
    Ok(Arc::new(union?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    fn refusal(value: impl Into<Value>, to: Type) -> String {
        value.into().cast(&to).unwrap_err().to_string()
    }

    #[test]
    fn values_that_fit_come_through() {
        let cast = |value: Value, to| value.cast(&to).unwrap();
        assert_eq!(cast(2.0.into(), Type::TinyInt), Value::Int(2));
        assert_eq!(cast((-0.0).into(), Type::Int), Value::Int(0));
        assert_eq!(cast(1.1.into(), Type::Decimal(5, 2)), Value::Decimal(110, 2));
        assert_eq!(cast(1.1.into(), Type::Float), Value::from(1.1_f32));
        assert_eq!(cast("1970-01-03".into(), Type::Date), Value::Date(2));
        assert_eq!(cast("ab  ".into(), Type::Char(2)), "ab".into());
        assert_eq!(cast(u64::MAX.into(), Type::UBigInt), u64::MAX.into());
        let year_one = Value::Timestamp(-62_135_596_800_000_000_000);
        assert_eq!(cast("0001-01-01 00:00:00".into(), Type::TIMESTAMP), year_one);
    }

    #[test]
    fn values_that_would_change_are_named() {
        assert!(refusal(300, Type::TinyInt).contains("'300' does not fit tinyint"));
        assert!(refusal(2.5, Type::Int).contains("'2.5'"));
        assert!(refusal(1e300, Type::Float).contains("does not fit float"));
        assert!(refusal((1_i64 << 53) + 1, Type::Double).contains("9007199254740993"));
        assert!(refusal("1.005", Type::Decimal(5, 2)).contains("'1.005'"));
        assert!(refusal(1000, Type::Decimal(5, 2)).contains("'1000'"));
        assert!(refusal("abc", Type::Varchar(2)).contains("'abc'"));
        assert!(refusal("x", Type::Int).contains("'x'"));
        assert!(refusal(Value::Timestamp(1), Type::TIMESTAMP).contains("000000001"));
        assert!(refusal("2020-01-01 00:00:00.0000001", Type::TIMESTAMP).contains("does not fit"));
        assert!(refusal(Value::Date(3_000_000), Type::Date).contains("does not fit date"));
        assert!(refusal(5, Type::Date).contains("is not a date"));
    }

    #[test]
    fn a_slice_from_far_into_a_large_array_is_narrowed() {
        let far = 1 << 31;
        // Zeroed pages that are never touched take no memory.
        let mut bytes = vec![0_u8; far + 3];
        bytes[far..].copy_from_slice(b"abc");
        let offsets = OffsetBuffer::from_lengths([far, 1, 2]);
        let large: ArrayRef = Arc::new(LargeBinaryArray::new(offsets, bytes.into(), None));
        let text = conform(&large.slice(1, 2), &Type::String).unwrap();
        assert_eq!(text.as_string::<i32>(), &StringArray::from(vec!["a", "bc"]));
        assert!(conform(&large, &Type::Binary).unwrap_err().to_string().contains("2 GiB"));
    }

    #[test]
    fn views_of_bytes_fit_a_fixed_length() {
        let views: ArrayRef = Arc::new(BinaryViewArray::from_iter_values([b"ab"]));
        let fixed = conform(&views, &Type::FixedBinary(2)).unwrap();
        assert_eq!(fixed.as_fixed_size_binary().value(0), b"ab");
        assert!(conform(&views, &Type::FixedBinary(3)).is_err());
    }

    #[test]
    fn elements_outside_a_slice_are_not_judged() {
        let lists = [Some(vec![Some(1000)]), Some(vec![Some(1), None]), None];
        let lists: ArrayRef =
            Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(lists));
        let to = Type::Array(Box::new(Type::TinyInt));
        let expected =
            ListArray::from_iter_primitive::<Int8Type, _, _>([Some(vec![Some(1), None]), None]);
        assert_eq!(conform(&lists.slice(1, 2), &to).unwrap().as_list::<i32>(), &expected);
        assert!(conform(&lists, &to).is_err());
    }
}
