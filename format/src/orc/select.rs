//! Picks rows of an Arrow array by a mask, with the vector kernels where they suit its type.

use arrow::array::{Array, ArrayRef, BooleanArray, make_array};
use arrow::buffer::Buffer;
use arrow::compute::filter;
use arrow::datatypes::ArrowNativeType;
use bytemuck::Pod;
use skep_types::Result;

use super::bits::Bits;
use super::kernels::compact;

/// The rows of `array` whose bit is set.
pub fn select(array: &ArrayRef, mask: &Bits) -> Result<ArrayRef> {
    let compacted = match array.data_type().primitive_width() {
        Some(4) => compacted::<i32>,
        Some(8) => compacted::<i64>,
        Some(16) => compacted::<i128>,
        _ => return Ok(filter(array, &BooleanArray::new(mask.clone().into(), None))?),
    };
    let (data, count) = (array.to_data(), mask.count_ones());
    let values = compacted(&data.buffers()[0], mask, count);
    let nulls = array.nulls().map(|nulls| Bits::from(nulls.inner()).extract(mask).into());
    Ok(make_array(data.into_builder().len(count).buffers(vec![values]).nulls(nulls).build()?))
}

fn compacted<T: Pod + ArrowNativeType>(values: &Buffer, mask: &Bits, count: usize) -> Buffer {
    let mut kept = Vec::<T>::with_capacity(count);
    compact(values.typed_data(), mask.words(), &mut kept);
    kept.into()
}
