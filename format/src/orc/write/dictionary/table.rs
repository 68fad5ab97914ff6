//! Numbers the distinct values of a column.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::orc::kernels::{extend_with, vectorized};
use crate::orc::write::strings::Strings;

/// The bytes of a value that are compared without a branch.
pub const HEAD_BYTES: usize = 32;

/// A value's first bytes, padded with zeros.
pub type Head = [u64; HEAD_BYTES / 8];

static HEAD_MASKS: [u8; 2 * HEAD_BYTES] = {
    let mut masks = [0; 2 * HEAD_BYTES];
    let mut index = 0;
    while index < HEAD_BYTES {
        masks[index] = u8::MAX;
        index += 1;
    }
    masks
};

/// All ones in the first `length` bytes.
#[inline(always)]
pub fn head_mask(length: usize) -> Head {
    bytemuck::pod_read_unaligned(&HEAD_MASKS[HEAD_BYTES - length..][..HEAD_BYTES])
}

#[inline(always)]
pub fn head(bytes: &[u8], start: usize, end: usize) -> Head {
    let length = (end - start).min(HEAD_BYTES);
    let Some(whole) = bytes.get(start..start + HEAD_BYTES) else {
        let mut padded = [0; HEAD_BYTES];
        padded[..length].copy_from_slice(&bytes[start..][..length]);
        return bytemuck::cast(padded);
    };
    let whole: Head = bytemuck::pod_read_unaligned(whole);
    let mask = head_mask(length);
    [whole[0] & mask[0], whole[1] & mask[1], whole[2] & mask[2], whole[3] & mask[3]]
}

struct Entry<'a> {
    head: Head,
    value: &'a [u8],
}

/// An open hash table that numbers values as it first meets them. It is kept sparse, because a
/// second probe is a mispredicted branch.
pub struct Table<'a> {
    /// Codes, or `EMPTY`. The length is a power of two.
    slots: Vec<u32>,
    entries: Vec<Entry<'a>>,
    seeds: Head,
    hasher: RandomState,
}

const EMPTY: u32 = u32::MAX;

impl<'a> Table<'a> {
    pub fn new() -> Self {
        let hasher = RandomState::default();
        let seeds = std::array::from_fn(|index| hasher.hash_one(index));
        Self { slots: vec![EMPTY; 1024], entries: Vec::new(), seeds, hasher }
    }

    /// The values, in the order of their codes.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.entries.iter().map(|entry| entry.value)
    }

    pub fn push_codes(&mut self, strings: Strings<'a>, codes: &mut Vec<i32>) {
        vectorized(
            #[inline(always)]
            || {
                extend_with(
                    codes,
                    strings.ranges(),
                    #[inline(always)]
                    |(start, end)| {
                        let head = head(strings.bytes, start, end);
                        self.code(Entry { head, value: &strings.bytes[start..end] })
                    },
                );
            },
        );
    }

    #[inline(always)]
    fn first_slot(&self, Entry { head, value }: &Entry) -> usize {
        let fold = |a: u64, b: u64| {
            let product = u128::from(a) * u128::from(b);
            product as u64 ^ (product >> 64) as u64
        };
        let [a, b, c, d] = self.seeds;
        let hash = match value.len() {
            ..=HEAD_BYTES => fold(head[0] ^ a, head[1] ^ b) ^ fold(head[2] ^ c, head[3] ^ d),
            _ => self.hasher.hash_one(value),
        };
        (hash ^ hash >> 32) as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn code(&mut self, wanted: Entry<'a>) -> i32 {
        let mut slot = self.first_slot(&wanted);
        while let Some(entry) = self.entries.get(self.slots[slot] as usize) {
            let length = wanted.value.len();
            let difference = (0..4)
                .fold((entry.value.len() ^ length) as u64, |difference, word| {
                    difference | entry.head[word] ^ wanted.head[word]
                });
            if difference == 0 && (length <= HEAD_BYTES || entry.value == wanted.value) {
                return self.slots[slot] as i32;
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        self.insert(slot, wanted)
    }

    #[cold]
    fn insert(&mut self, slot: usize, entry: Entry<'a>) -> i32 {
        let code = self.entries.len();
        self.slots[slot] = code as u32;
        self.entries.push(entry);
        if 4 * self.entries.len() > self.slots.len() {
            self.slots = vec![EMPTY; 4 * self.slots.len()];
            for (entry, code) in self.entries.iter().zip(0..) {
                let mut slot = self.first_slot(entry);
                while self.slots[slot] != EMPTY {
                    slot = (slot + 1) & (self.slots.len() - 1);
                }
                self.slots[slot] = code;
            }
        }
        code as i32
    }
}
