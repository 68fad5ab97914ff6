//! Finds the group of each row. Short keys are packed into one number, which is hashed and compared at once.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::{concat, take_arrays};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{HashMap, Result};

/// A lone number below this is its own place in a table.
const DIRECT_KEYS: u128 = 1 << 20;

/// For each key, the first of its bits in a packed row, and their number.
pub(super) struct Layout(Vec<(u32, u32)>);

impl Layout {
    /// A number takes its width and a bit for NULL. Texts share the rest, each with a byte for its length.
    pub(super) fn of<'a>(types: impl Iterator<Item = &'a DataType> + Clone) -> Option<Self> {
        let number_bits = |data_type: &DataType| {
            let bytes =
                data_type.primitive_width().filter(|bytes| *bytes <= 8 && !data_type.is_floating());
            bytes.map(|bytes| 8 * bytes as u32 + 1)
        };
        let is_text = |data_type: &&DataType| **data_type == DataType::Utf8;
        let numbers = types.clone().filter(|data_type| !is_text(data_type)).map(number_bits);
        let spare_bits = u128::BITS.checked_sub(numbers.sum::<Option<u32>>()?)?;
        let text_bytes = (spare_bits / 8).checked_div(types.clone().filter(is_text).count() as u32);
        let mut used = 0;
        let places = types.map(|data_type| {
            let bits = number_bits(data_type)
                .or(text_bytes.filter(|bytes| *bytes >= 2).map(|bytes| 8 * bytes))?;
            used += bits;
            Some((used - bits, bits))
        });
        places.collect::<Option<Vec<_>>>().filter(|places| !places.is_empty()).map(Self)
    }

    /// False if a text is too long.
    fn pack(&self, keys: &[ArrayRef], rows: &mut Vec<u128>) -> bool {
        rows.clear();
        rows.resize(keys[0].len(), 0);
        for (key, &(shift, bits)) in keys.iter().zip(&self.0) {
            match key.data_type().primitive_width() {
                Some(1) => pack_numbers::<u8>(key, shift, rows),
                Some(2) => pack_numbers::<u16>(key, shift, rows),
                Some(4) => pack_numbers::<u32>(key, shift, rows),
                Some(_) => pack_numbers::<u64>(key, shift, rows),
                None if pack_texts(key, shift, bits as usize / 8 - 1, rows) => {}
                None => return false,
            }
            // No value has all of its bits set.
            if let Some(nulls) = key.nulls() {
                let null = u128::MAX >> (u128::BITS - bits) << shift;
                (!nulls.inner()).set_indices().for_each(|row| rows[row] |= null);
            }
        }
        true
    }
}

fn pack_numbers<T: ArrowNativeType + Into<u128>>(key: &ArrayRef, shift: u32, rows: &mut [u128]) {
    let data = key.to_data();
    rows.iter_mut()
        .zip(data.buffer::<T>(0))
        .for_each(|(row, value)| *row |= (*value).into() << shift);
}

fn pack_texts(key: &ArrayRef, shift: u32, most_bytes: usize, rows: &mut [u128]) -> bool {
    let (offsets, bytes) =
        (key.as_string::<i32>().value_offsets(), key.as_string::<i32>().value_data());
    let longest =
        offsets.iter().zip(&offsets[1..]).fold(0, |most, (start, end)| most.max(end - start));
    if longest as usize > most_bytes {
        return false;
    }
    let masks: [u128; 16] = std::array::from_fn(|length| (1 << (8 * length)) - 1);
    for (row, ends) in rows.iter_mut().zip(offsets.windows(2)) {
        let (rest, length) = (&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize % 16);
        let text = match rest.first_chunk() {
            Some(sixteen) => u128::from_le_bytes(*sixteen),
            None => rest.iter().rev().fold(0, |text, byte| text << 8 | u128::from(*byte)),
        };
        *row |= ((text & masks[length]) << 8 | length as u128) << shift;
    }
    true
}

/// The groups that have been seen, by their packed keys.
pub(super) struct PackedGroups {
    layout: Layout,
    numbers: HashMap<u128, u32>,
    /// In place of `numbers` for a lone number: one more than the number of its group, or zero.
    direct: Vec<u32>,
    count: u32,
    /// The keys of the groups that each batch added.
    keys: Vec<Vec<ArrayRef>>,
    rows: Vec<u128>,
}

impl PackedGroups {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout,
            numbers: HashMap::default(),
            direct: Vec::new(),
            count: 0,
            keys: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Sets `groups` to the number of each row's group. False, with no change, if a key is too large.
    pub(super) fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<bool> {
        if !self.layout.pack(keys, &mut self.rows) {
            return Ok(false);
        }
        let (mut firsts, rows) = (Vec::new(), self.rows.iter().zip(0..));
        let mut add = |row: u32| {
            firsts.push(row);
            self.count += 1;
            self.count - 1
        };
        groups.clear();
        if keys.len() == 1 && keys[0].data_type().is_primitive() {
            let greatest = self.rows.iter().fold(0, |bits, key| bits | key);
            if greatest >= DIRECT_KEYS {
                return Ok(false);
            }
            self.direct.resize(self.direct.len().max(greatest as usize + 1), 0);
            groups.extend(rows.map(|(key, row)| {
                let place = &mut self.direct[*key as usize];
                if *place == 0 {
                    *place = add(row) + 1;
                }
                *place as usize - 1
            }));
        } else {
            groups.extend(rows.map(|(key, row)| match self.numbers.get(key) {
                Some(number) => *number as usize,
                None => *self.numbers.entry(*key).or_insert(add(row)) as usize,
            }));
        }
        if !firsts.is_empty() {
            self.keys.push(take_arrays(keys, &UInt32Array::from(firsts), None)?);
        }
        Ok(true)
    }

    pub(super) fn len(&self) -> usize {
        self.count as usize
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.numbers.allocation_size()
            + size_of_val(&self.direct[..])
            + self.len() * 2 * size_of::<u128>()
    }

    /// The keys of the groups in their order, which are then forgotten.
    pub(super) fn take(&mut self) -> Result<Vec<ArrayRef>> {
        (self.numbers, self.direct, self.count) = Default::default();
        let parts = std::mem::take(&mut self.keys);
        let column = |at: usize| concat(&parts.iter().map(|keys| &*keys[at]).collect::<Vec<_>>());
        Ok((0..self.layout.0.len()).map(column).collect::<Result<_, _>>()?)
    }
}

/// If the one key is a number that ascends in many steps, sets `groups` to each row's step, and gives
/// the key of each. Such rows have most likely met all the others of their groups.
pub(super) fn steps(keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<Option<Vec<ArrayRef>>> {
    const FEWEST_STEPS: usize = 64;
    fn first_rows<T: ArrowNativeType + Ord>(
        key: &ArrayRef,
        groups: &mut Vec<usize>,
    ) -> Option<Vec<u32>> {
        let data = key.to_data();
        let values = data.buffer::<T>(0).get(..key.len()).filter(|values| values.is_sorted())?;
        let (mut last, mut group, mut firsts) = (*values.first()?, 0, vec![0; values.len() + 1]);
        groups.clear();
        groups.extend(values.iter().zip(0..).map(|(value, row)| {
            firsts[group + 1] = row;
            group += usize::from(*value != last);
            last = *value;
            group
        }));
        firsts.truncate(group + 1);
        Some(firsts)
    }
    let firsts = match keys {
        [key] if key.null_count() == 0 && key.data_type().primitive_width() == Some(4) => {
            first_rows::<i32>(key, groups)
        }
        [key] if key.null_count() == 0 && key.data_type().primitive_width() == Some(8) => {
            first_rows::<i64>(key, groups)
        }
        _ => None,
    };
    let firsts = firsts.filter(|firsts| firsts.len() >= FEWEST_STEPS).map(UInt32Array::from);
    Ok(firsts.map(|firsts| take_arrays(keys, &firsts, None)).transpose()?)
}
