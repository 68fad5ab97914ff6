//! Hides the fields that a struct gained after the version that is being read.
//!
//! Compaction rewrites old rows with the newest columns, and old versions still read those rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::{DataType, Field as ArrowField};
use skep_types::{Field, Result, Type};

/// `array` is of a type that `old` widens to. The result is ready to be conformed to `old`.
pub(super) fn without_later_fields(array: &ArrayRef, old: &Type) -> Result<ArrayRef> {
    let field =
        |name: &str, values: &ArrayRef| ArrowField::new(name, values.data_type().clone(), true);
    Ok(match (old, array.data_type()) {
        (Type::Struct(kept), DataType::Struct(_)) => {
            let (mut fields, mut columns) = (Vec::new(), Vec::new());
            for (old, values) in kept.iter().zip(array.as_struct().columns()) {
                let values = without_later_fields(values, &old.data_type)?;
                fields.push(field(&old.name, &values));
                columns.push(values);
            }
            let nulls = array.nulls().cloned();
            Arc::new(StructArray::try_new_with_length(fields.into(), columns, nulls, array.len())?)
        }
        (Type::Array(item) | Type::FixedArray(item, _), DataType::List(_)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = without_later_fields(&values, item)?;
            Arc::new(ListArray::try_new(field("item", &values).into(), offsets, values, nulls)?)
        }
        (Type::Map(key, value), DataType::Map(..)) => {
            let pair = vec![Field::new("key", *key.clone()), Field::new("value", *value.clone())];
            let pairs: ArrayRef = Arc::new(ListArray::from(array.as_map().clone()));
            without_later_fields(&pairs, &Type::Array(Type::Struct(pair).into()))?
        }
        _ => array.clone(),
    })
}
