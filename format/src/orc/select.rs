//! Picks rows of an Arrow array by a mask, with the vector kernels where they suit its type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, make_array};
use arrow::buffer::Buffer;
use arrow::compute::filter;
use arrow::datatypes::{ArrowNativeType, DataType};
use bytemuck::Pod;
use skep_types::Result;

use super::bits::Bits;
use super::kernels::{Entries, compact};
use crate::batch_of;

/// `batch` without the rows at these places, none of which is listed twice.
pub fn without_rows(batch: &RecordBatch, places: &[u32]) -> Result<RecordBatch> {
    let mut mask = Bits::default();
    mask.push_repeated(true, batch.num_rows());
    places.iter().for_each(|place| mask.flip(*place as usize..*place as usize + 1));
    let columns = batch.columns().iter().map(|column| select(column, &mask));
    batch_of(batch.schema(), columns.collect::<Result<_>>()?, mask.count_ones())
}

/// The rows of `array` whose bit is set.
pub fn select(array: &ArrayRef, mask: &Bits) -> Result<ArrayRef> {
    let nulls = || array.nulls().map(|nulls| Bits::from(nulls.inner()).extract(mask).into());
    let compacted = match (array.data_type(), array.data_type().primitive_width()) {
        (_, Some(4)) => compacted::<i32>,
        (_, Some(8)) => compacted::<i64>,
        (_, Some(16)) => compacted::<i128>,
        (DataType::Utf8, _) => {
            return Ok(Entries::select(array.as_string(), mask).into_array(nulls()));
        }
        (DataType::Struct(fields), _) => {
            let columns = array.as_struct().columns().iter().map(|column| select(column, mask));
            let (columns, count) = (columns.collect::<Result<_>>()?, mask.count_ones());
            return Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                nulls(),
                count,
            )?));
        }
        _ => return Ok(filter(array, &BooleanArray::new(mask.clone().into(), None))?),
    };
    let (data, count) = (array.to_data(), mask.count_ones());
    let values = compacted(&data.buffers()[0], mask, count);
    Ok(make_array(data.into_builder().len(count).buffers(vec![values]).nulls(nulls()).build()?))
}

fn compacted<T: Pod + ArrowNativeType>(values: &Buffer, mask: &Bits, count: usize) -> Buffer {
    let mut kept = Vec::<T>::with_capacity(count);
    compact(values.typed_data(), mask.words(), &mut kept);
    kept.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skep_types::testing;

    use super::*;

    proptest! {
        #![proptest_config(testing::config(200))]

        #[test]
        fn agrees_with_arrow(mut random in testing::generator(), rows in 0..300_usize, odds in 2..40_usize) {
            let data_type = random.data_type(2);
            let array = random.array(&data_type, rows + 3).slice(3, rows);
            let mask: BooleanArray = (0..rows).map(|_| Some(random.below(odds) > 0)).collect();
            let selected = select(&array, &mask.values().into()).unwrap();
            selected.to_data().validate_full().unwrap();
            prop_assert_eq!(selected.to_data(), filter(&array, &mask).unwrap().to_data());
        }
    }
}
