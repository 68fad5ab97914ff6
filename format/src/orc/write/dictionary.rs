//! Encodes text as a sorted dictionary and codes, where few enough values are distinct.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::column::{DataStream, Encoder, Position, Values, value_count};
use super::runs::write_integers;
use super::statistics::Summary;
use super::stream::StreamWriter;
use super::strings::Strings;
use super::stripe::Group;
use crate::orc::kernels::{extend_with, extremes, look_up, vectorized};
use crate::orc::proto::{encoding, stream};

/// Fewer values are not worth a second stream.
const MIN_VALUES: usize = 32;

/// The values between two looks at whether to give up.
const STEP_VALUES: usize = 4096;

/// The bytes of a value that are compared without a branch.
const HEAD_BYTES: usize = 32;

/// `None` if too many of the values are distinct.
pub fn encode(encoder: &Encoder, groups: &[Group]) -> Option<Values> {
    let total: usize = groups.iter().map(value_count).sum();
    if total < MIN_VALUES {
        return None;
    }
    let mut table = Table::new();
    let mut seen = 0;
    let mut coded = Vec::with_capacity(groups.len());
    for group in groups {
        let mut codes = Vec::with_capacity(value_count(group));
        for piece in group.iter().map(Strings::of) {
            for start in (0..piece.offsets.len() - 1).step_by(STEP_VALUES) {
                let offsets =
                    &piece.offsets[start..piece.offsets.len().min(start + STEP_VALUES + 1)];
                table.push_codes(Strings { offsets, ..piece }, &mut codes);
                seen += offsets.len() - 1;
                if is_hopeless(table.entries.len(), seen, total) {
                    return None;
                }
            }
        }
        let total_bytes: u64 = group.iter().map(|p| Strings::of(p).joined().len() as u64).sum();
        coded.push((codes, total_bytes));
    }

    let mut sorted: Vec<(&[u8], usize)> = table.entries.iter().map(|e| e.value).zip(0..).collect();
    sorted.sort_unstable();
    let mut ranks = vec![0; sorted.len()];
    sorted.iter().zip(0..).for_each(|((_, code), rank)| ranks[*code] = rank);
    let streams = [(stream::DATA, Position::Runs)];
    let mut values = encoder.sections(encoding::DICTIONARY_V2, streams, &coded, |group, sink| {
        let mut ranked = Vec::new();
        look_up(&ranks, &group.0, &mut ranked);
        sink.push(0, |out| write_integers(&ranked, false, out));
        let range = extremes(&ranked);
        Summary::text(sorted[range.min as usize].0, sorted[range.max as usize].0, group.1)
    });

    let entries: Vec<&[u8]> = sorted.iter().map(|(value, _)| *value).collect();
    let mut lengths = Vec::new();
    write_integers(
        &entries.iter().map(|e| e.len() as i32).collect::<Vec<_>>(),
        false,
        &mut lengths,
    );
    for (kind, bytes) in [(stream::DICTIONARY_DATA, entries.concat()), (stream::LENGTH, lengths)] {
        let mut writer = StreamWriter::new(encoder.codec);
        writer.push_group(&bytes);
        values.streams.push(DataStream { kind, position: Position::None, writer });
    }
    values.encoding.dictionary_size = Some(entries.len() as u32);
    Some(values)
}

/// A dictionary pays if it has at most one entry for three values. Draws from that many entries
/// would by now have repeated about `seen² / (2 × entries)` times, so far fewer repeats settle it.
fn is_hopeless(distinct: usize, seen: usize, total: usize) -> bool {
    let most_entries = total / 3;
    let expected_repeats = (seen * seen / (2 * most_entries)).min(seen / 2);
    distinct > most_entries || (seen >= STEP_VALUES && seen - distinct < expected_repeats / 2)
}

/// A value's first bytes, padded with zeros.
type Head = [u64; HEAD_BYTES / 8];

static HEAD_MASKS: [u8; 2 * HEAD_BYTES] = {
    let mut masks = [0; 2 * HEAD_BYTES];
    let mut index = 0;
    while index < HEAD_BYTES {
        masks[index] = u8::MAX;
        index += 1;
    }
    masks
};

#[inline(always)]
fn head(bytes: &[u8], start: usize, end: usize) -> Head {
    let length = (end - start).min(HEAD_BYTES);
    let Some(whole) = bytes.get(start..start + HEAD_BYTES) else {
        let mut padded = [0; HEAD_BYTES];
        padded[..length].copy_from_slice(&bytes[start..][..length]);
        return bytemuck::cast(padded);
    };
    let whole: Head = bytemuck::pod_read_unaligned(whole);
    let mask: Head = bytemuck::pod_read_unaligned(&HEAD_MASKS[HEAD_BYTES - length..][..HEAD_BYTES]);
    [whole[0] & mask[0], whole[1] & mask[1], whole[2] & mask[2], whole[3] & mask[3]]
}

struct Entry<'a> {
    head: Head,
    value: &'a [u8],
}

/// An open hash table that numbers values as it first meets them. It is kept sparse, because a
/// second probe is a mispredicted branch.
struct Table<'a> {
    /// Codes, or `EMPTY`. The length is a power of two.
    slots: Vec<u32>,
    entries: Vec<Entry<'a>>,
    seeds: Head,
    hasher: RandomState,
}

const EMPTY: u32 = u32::MAX;

impl<'a> Table<'a> {
    fn new() -> Self {
        let hasher = RandomState::default();
        let seeds = std::array::from_fn(|index| hasher.hash_one(index));
        Self { slots: vec![EMPTY; 1024], entries: Vec::new(), seeds, hasher }
    }

    fn push_codes(&mut self, strings: Strings<'a>, codes: &mut Vec<i32>) {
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
