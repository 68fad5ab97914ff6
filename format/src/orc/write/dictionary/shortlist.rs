//! Codes values without a branch, while a dictionary is small and its entries are short.
//!
//! A few bytes of a value pick the one entry that it can be. The whole value is then compared with
//! that entry, and any difference sends the batch to the hash table.

use super::table::{HEAD_BYTES, Head, head, head_mask};
use crate::orc::kernels::{extend_with, map, vectorized};
use crate::orc::write::strings::Strings;

const MAX_ENTRIES: usize = 64;
const SLOT_BITS: u32 = 12;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Entry {
    head: Head,
    mask: Head,
}

pub struct Shortlist {
    multiplier: u64,
    /// Codes. A slot that no entry has holds any code, which the comparison then rejects.
    slots: [u8; 1 << SLOT_BITS],
    entries: [Entry; MAX_ENTRIES],
    /// No value has the length of an unused entry.
    lengths: [usize; MAX_ENTRIES],
    /// For flags of one byte: each byte's code, or `UNLISTED`.
    byte_codes: [u8; 256],
}

const UNLISTED: u8 = u8::MAX;

static FIRST_WORD_MASKS: [u64; 64] = {
    let mut masks = [u64::MAX; 64];
    let mut length = 0;
    while length < 8 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

/// `bytes` start with a value of this length. A longer value than any entry gets some slot.
#[inline(always)]
fn slot(bytes: &[u8; HEAD_BYTES], length: usize, multiplier: u64) -> usize {
    let first: u64 = bytemuck::pod_read_unaligned(&bytes[..8]);
    let last = if length == 0 { 0 } else { bytes[(length - 1) % HEAD_BYTES] };
    let marks = (first & FIRST_WORD_MASKS[length % 64]).wrapping_add(u64::from(last) << 16);
    (marks.wrapping_add(length as u64).wrapping_mul(multiplier) >> (64 - SLOT_BITS)) as usize
}

impl Shortlist {
    /// `None` if the values, whose codes are their places, are too many, too long or too alike.
    pub fn new<'a>(values: impl ExactSizeIterator<Item = &'a [u8]>) -> Option<Box<Self>> {
        let count = Some(values.len()).filter(|count| *count <= MAX_ENTRIES)?;
        let (mut entries, mut lengths) =
            ([Entry::default(); MAX_ENTRIES], [usize::MAX; MAX_ENTRIES]);
        let mut byte_codes = [UNLISTED; 256];
        for (code, value) in values.enumerate() {
            if let [byte] = value {
                byte_codes[usize::from(*byte)] = code as u8;
            }
            lengths[code] = Some(value.len()).filter(|length| *length <= HEAD_BYTES)?;
            entries[code] =
                Entry { head: head(value, 0, value.len()), mask: head_mask(value.len()) };
        }
        (1..=8).find_map(|attempt| {
            let multiplier = 0x9e37_79b9_7f4a_7c15_u64.wrapping_pow(attempt);
            let slot =
                |code: usize| slot(&bytemuck::cast(entries[code].head), lengths[code], multiplier);
            let mut slots = [0; 1 << SLOT_BITS];
            (0..count).for_each(|code| slots[slot(code)] = code as u8);
            let is_perfect = (0..count).all(|code| usize::from(slots[slot(code)]) == code);
            is_perfect.then(|| Box::new(Self { multiplier, slots, entries, lengths, byte_codes }))
        })
    }

    /// The codes, if every value is one listed byte.
    fn flag_codes(&self, strings: Strings) -> Option<Vec<u8>> {
        let Strings { offsets, .. } = strings;
        let are_bytes = strings.joined().len() + 1 == offsets.len()
            && vectorized(
                #[inline(always)]
                || {
                    offsets
                        .iter()
                        .zip(&offsets[1..])
                        .fold(true, |all, (start, end)| all & (end - start == 1))
                },
            );
        let codes =
            are_bytes.then(|| map(strings.joined(), |byte| self.byte_codes[usize::from(byte)]))?;
        memchr::memchr(UNLISTED, &codes).is_none().then_some(codes)
    }

    /// Appends the codes of the first values, and says how many: none if one is not listed.
    pub fn push_codes(&self, strings: Strings, codes: &mut Vec<i32>) -> usize {
        if let Some(flags) = self.flag_codes(strings) {
            vectorized(
                #[inline(always)]
                || extend_with(codes, flags.iter(), |code| (*code).into()),
            );
            return flags.len();
        }
        let Strings { offsets, bytes } = strings;
        let starts = &offsets[..offsets.len() - 1];
        let count = starts.partition_point(|start| *start as usize + HEAD_BYTES <= bytes.len());
        let all_match = vectorized(
            #[inline(always)]
            || {
                let (mut differences, mut length_differences) = (Head::default(), 0);
                extend_with(
                    codes,
                    Strings { offsets: &offsets[..=count], bytes }.ranges(),
                    #[inline(always)]
                    |(start, end)| {
                        let whole = &bytes[start..start + HEAD_BYTES].as_chunks().0[0];
                        let code = self.slots[slot(whole, end - start, self.multiplier)];
                        let code = usize::from(code) % MAX_ENTRIES;
                        let (words, entry): (Head, _) =
                            (bytemuck::cast(*whole), &self.entries[code]);
                        for word in 0..words.len() {
                            differences[word] |= words[word] & entry.mask[word] ^ entry.head[word];
                        }
                        length_differences |= self.lengths[code] ^ (end - start);
                        code as i32
                    },
                );
                differences == Head::default() && length_differences == 0
            },
        );
        if !all_match {
            codes.truncate(codes.len() - count);
            return 0;
        }
        count
    }
}
