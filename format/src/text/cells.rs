//! Spells a column for people to read, as CSV would but with no quoting.

use arrow::array::{ArrayRef, StringArray, StringBuilder};
use skep_types::{Result, Type};

use super::json;
use super::values::{Shape, Values};

/// The text of each value of `array`, which has the Arrow form of `data_type`.
pub fn spell_cells(array: &ArrayRef, data_type: &Type) -> Result<StringArray> {
    let values = Values::new(array, data_type)?;
    let (mut cells, mut scratch) = (StringBuilder::new(), String::new());
    for row in 0..array.len() {
        match &values.shape {
            _ if values.is_null(row) => cells.append_null(),
            Shape::Leaf(leaf) => cells.append_value(leaf.spell(row, &mut scratch)?),
            _ => {
                let mut text = Vec::new();
                json::write_value(&values, row, &mut scratch, &mut text)?;
                cells.append_value(String::from_utf8_lossy(&text));
            }
        }
    }
    Ok(cells.finish())
}
