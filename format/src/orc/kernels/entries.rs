//! Builds Arrow's byte arrays: from a dictionary, or from bytes that were read as they are.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::{
    compact, extremes, look_up, map, offsets, push_lengths, running_sum, spread, vectorized,
};
use crate::orc::bits::Bits;

/// Short entries are copied with one move of a fixed size, which may overshoot by this much.
const SLACK: usize = 64;

/// Byte strings, end to end.
///
/// Invariant: the offsets ascend from 0 to the length of the bytes. If `is_text`, the bytes between
/// any two offsets are UTF-8.
pub struct Entries {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
    is_text: bool,
}

impl Entries {
    /// Bytes with this much spare capacity become a dictionary without being copied.
    pub const SPARE_BYTES: usize = SLACK;

    /// `None` if the lengths do not add up to the bytes, or if text is not UTF-8.
    pub fn new(lengths: &[i32], bytes: Vec<u8>, is_text: bool) -> Option<Self> {
        let lengths_range = extremes(lengths);
        if lengths_range.min < 0 || lengths_range.sum != i64::from(i32::try_from(bytes.len()).ok()?)
        {
            return None;
        }
        let offsets = offsets(lengths);
        let is_ascii = || {
            vectorized(
                #[inline(always)]
                || bytes.iter().fold(0, |all, byte| all | byte) < 0x80,
            )
        };
        if is_text && !is_ascii() {
            let text = simdutf8::basic::from_utf8(&bytes).ok()?;
            offsets.iter().all(|offset| text.is_char_boundary(*offset as usize)).then_some(())?;
        }
        Some(Self { offsets, bytes, is_text })
    }

    /// The values whose bit is set. They are whole, so they are still UTF-8.
    pub fn select(text: &StringArray, mask: &Bits) -> Self {
        let (ends, mut lengths) = (text.value_offsets(), Vec::new());
        assert_eq!(mask.len() + 1, ends.len());
        push_lengths(ends, &mut lengths);
        let mut offsets = Vec::with_capacity(mask.count_ones() + 1);
        offsets.push(0);
        compact(&lengths, mask.words(), &mut offsets);
        running_sum(&mut offsets[1..], 0);
        let mut bytes = Vec::with_capacity(offsets[offsets.len() - 1] as usize);
        for run in mask.runs() {
            bytes.extend_from_slice(
                &text.value_data()[ends[run.start] as usize..ends[run.end] as usize],
            );
        }
        Self { offsets, bytes, is_text: true }
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// A `Utf8` or `Binary` array. `nulls` has a bit for each entry.
    pub fn into_array(self, nulls: Option<NullBuffer>) -> ArrayRef {
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() + 1 == self.offsets.len()));
        // SAFETY: the type's invariant and the assertion are all that the checked forms test.
        unsafe {
            let offsets = OffsetBuffer::new_unchecked(self.offsets.into());
            match self.is_text {
                true => Arc::new(StringArray::new_unchecked(offsets, self.bytes.into(), nulls)),
                false => Arc::new(BinaryArray::new_unchecked(offsets, self.bytes.into(), nulls)),
            }
        }
    }

    pub fn into_dictionary(mut self) -> Dictionary {
        let lengths = self.offsets.windows(2).map(|pair| pair[1] - pair[0]);
        let lengths: Vec<i32> = lengths.chain([0]).collect();
        self.bytes.extend([0; SLACK]);
        let longest = extremes(&lengths).max as usize;
        Dictionary {
            starts: self.offsets,
            lengths,
            longest,
            bytes: self.bytes,
            is_text: self.is_text,
        }
    }
}

/// [`Entries`] to pick from, with one more, empty, for NULL. `SLACK` bytes follow the last.
pub struct Dictionary {
    starts: Vec<i32>,
    lengths: Vec<i32>,
    longest: usize,
    bytes: Vec<u8>,
    is_text: bool,
}

/// Why codes could not be looked up.
#[derive(Debug, PartialEq)]
pub enum PickError {
    NoSuchEntry,
    TooManyBytes,
}

impl Dictionary {
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + 8 * self.starts.len()
    }

    /// The entries, not counting the one for NULL.
    pub fn entry_count(&self) -> usize {
        self.lengths.len() - 1
    }

    /// The codes, with the one after the last entry's wherever `valid` is not set.
    pub fn check(&self, codes: Vec<i32>, valid: Option<&Bits>) -> Result<Vec<i32>, PickError> {
        let null_code = self.entry_count();
        let greatest = vectorized(
            #[inline(always)]
            || codes.iter().fold(0, |greatest, code| (*code as u32).max(greatest)),
        );
        if !codes.is_empty() && greatest as usize >= null_code {
            return Err(PickError::NoSuchEntry);
        }

        Ok(match valid {
            Some(valid) => spread(&codes, valid.words(), valid.len(), null_code as i32),
            None => codes,
        })
    }

    /// The entry of each code, and an empty one wherever `valid` is not set.
    pub fn pick(
        &self,
        codes: Vec<i32>,
        valid: Option<&Bits>,
        max_bytes: usize,
    ) -> Result<Entries, PickError> {
        let codes = self.check(codes, valid)?;
        let mut offsets = Vec::with_capacity(codes.len() + 1);
        offsets.push(0);
        look_up(&self.lengths, &codes, &mut offsets);
        let max_bytes = max_bytes.min(i32::MAX as usize);
        if self.longest * codes.len() > max_bytes && extremes(&offsets).sum as usize > max_bytes {
            return Err(PickError::TooManyBytes);
        }
        running_sum(&mut offsets[1..], 0);
        let total = offsets[codes.len()] as usize;
        let bytes = match self.longest {
            1 if total == codes.len() => self.pick_single_bytes(&codes),
            ..=8 => self.copy::<8>(&codes, &offsets),
            9..=16 => self.copy::<16>(&codes, &offsets),
            17..=32 => self.copy::<32>(&codes, &offsets),
            _ => self.copy::<SLACK>(&codes, &offsets),
        };
        Ok(Entries { offsets, bytes, is_text: self.is_text })
    }

    fn pick_single_bytes(&self, codes: &[i32]) -> Vec<u8> {
        let table = map(&self.starts, |start| i32::from(self.bytes[start as usize]));
        let mut picked = Vec::new();
        look_up(&table, codes, &mut picked);
        map(&picked, |byte| byte as u8)
    }

    /// `codes` are within the dictionary, and `offsets` are the running sum of their lengths. No
    /// entry is longer than `STEP`, unless that is `SLACK`.
    fn copy<const STEP: usize>(&self, codes: &[i32], offsets: &[i32]) -> Vec<u8> {
        let total = offsets[codes.len()] as usize;
        let mut out = Vec::<u8>::with_capacity(total + STEP);
        let (from, to, starts) = (self.bytes.as_ptr(), out.as_mut_ptr(), &self.starts[..]);
        vectorized(
            #[inline(always)]
            move || {
                for (code, (offset, end)) in codes.iter().zip(offsets.iter().zip(&offsets[1..])) {
                    let length = (end - offset) as usize;
                    // SAFETY: the code has a start. Each copy is of the entry, or of `STEP` bytes
                    // from its start, and both buffers have that many to spare at their ends.
                    unsafe {
                        let from = from.add(*starts.get_unchecked(*code as usize) as usize);
                        let to = to.add(*offset as usize);
                        match STEP == SLACK && length > STEP {
                            true => from.copy_to_nonoverlapping(to, length),
                            false => from.copy_to_nonoverlapping(to, STEP),
                        }
                    }
                }
            },
        );
        // SAFETY: the entries were written in order, with no gap, up to `total`.
        unsafe { out.set_len(total) };
        out
    }
}
