//! How much memory a slice of an array stands for.

use arrow::array::{Array, AsArray};
use skep_types::Type;

/// What an array costs beside its values.
const ARRAY_BYTES: usize = 128;

/// The bytes of the rows that `array` shows, in Arrow or padded for ORC, whichever is more.
pub fn held_bytes(array: &dyn Array, data_type: &Type) -> usize {
    let rows = array.len();
    let span = |offsets: &[i32]| (offsets[0] as usize, (offsets[rows] - offsets[0]) as usize);
    let value_bytes = match data_type {
        Type::Boolean => rows / 8,
        Type::String | Type::Varchar(_) => 4 * rows + span(array.as_string().value_offsets()).1,
        Type::Char(length) => {
            (4 + *length as usize) * rows + span(array.as_string().value_offsets()).1
        }
        Type::Binary => 4 * rows + span(array.as_binary().value_offsets()).1,
        Type::FixedBinary(length) => *length as usize * rows,
        Type::Array(item) => {
            let (start, length) = span(array.as_list().value_offsets());
            4 * rows + held_bytes(&array.as_list::<i32>().values().slice(start, length), item)
        }
        Type::FixedArray(item, _) => held_bytes(array.as_fixed_size_list().values(), item),
        Type::Map(key, value) => {
            let (start, length) = span(array.as_map().value_offsets());
            let entries = array.as_map().entries().slice(start, length);
            4 * rows + held_bytes(entries.column(0), key) + held_bytes(entries.column(1), value)
        }
        Type::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            columns.map(|(column, field)| held_bytes(column, &field.data_type)).sum()
        }
        Type::Union(variants) => {
            let union = array.as_union();
            let value = |row| held_bytes(&union.value(row), &variants[union.type_id(row) as usize]);
            (0..rows).map(|row| 5 + value(row) - ARRAY_BYTES).sum()
        }
        _ => array.data_type().primitive_width().unwrap_or(0) * rows,
    };
    ARRAY_BYTES + value_bytes
}
